"""Run-time checks of loaded values against type annotations."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np

from vgp.arrays import Floats, Ints, Mask

_DTYPE_KINDS = {Floats: "f", Ints: "i", Mask: "b"}


def matches_type(value: Any, annotation: Any) -> bool:
    """Return whether `value` has the type `annotation`, with the items of containers checked recursively.

    An integer counts as a float, a NumPy scalar as the Python one, and a boolean only as a boolean.
    """
    if annotation is Any:
        return True
    if annotation in _DTYPE_KINDS:
        return isinstance(value, np.ndarray) and value.dtype.kind == _DTYPE_KINDS[annotation]
    if isinstance(annotation, TypeAliasType):
        return matches_type(value, annotation.__value__)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Union:
        return any(matches_type(value, alternative) for alternative in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if isinstance(value, bool | np.bool_):
        return origin is bool
    if not isinstance(value, {int: Integral, float: Real}.get(origin, origin)):
        return False
    if not arguments:
        return True
    if origin is tuple and arguments[-1] is not Ellipsis:
        return len(value) == len(arguments) and all(map(matches_type, value, arguments))
    if origin in (dict, Mapping):
        return all(all(map(matches_type, item, arguments)) for item in value.items())
    return origin not in (tuple, list, Sequence) or all(matches_type(item, arguments[0]) for item in value)


def check_keys(data: Any, annotations: Mapping[str, Any], location: str, optional_keys: Collection[str] = ()) -> None:
    """Check that `data` is a dictionary with exactly the keys and value types of `annotations`.

    Parameters
    ----------
    data : object
        The loaded value.
    annotations : mapping
        The type of each key.
    location : str
        The path of `data` in its document, such as ``"model.front[0]"``; empty for the document itself.
    optional_keys : collection of str
        The keys that may be missing.

    Raises
    ------
    ValueError
        If a key is missing, unknown or of another type. The message has the key's path.
    """
    check_value(isinstance(data, dict), location, "must be an object")
    for key in data:
        check_value(key in annotations, _join_location(location, key), "is unknown")
    for key, annotation in annotations.items():
        check_value(key in data or key in optional_keys, _join_location(location, key), "is missing")
        if key in data and not matches_type(data[key], annotation):
            raise ValueError(f"key {_join_location(location, key)} has the wrong type: {reprlib.repr(data[key])}")


def check_value(is_valid: object, location: str, message: str) -> None:
    """Raise ValueError with the message "key `location` `message`" unless `is_valid`."""
    if not is_valid:
        raise ValueError(f"key {location} {message}")


def _join_location(location: str, key: str) -> str:
    """Return the path of `key` within the object at `location`."""
    return f"{location}.{key}" if location else key
