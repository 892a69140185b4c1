"""Conversion between dataclasses of options and the JSON data of config files and saved files."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from vgp.errors import InputError, require
from vgp.evaluation import Backend
from vgp.expressions import Expression
from vgp.operators import Loss, Operator
from vgp.search import ALGORITHMS, Algorithm, get_algorithm
from vgp.storage.validation import check_value, matches_type


def serialize_options(value: Any) -> Any:
    """Return `value` as JSON data, with operators, losses, back ends and other objects given by name."""
    if isinstance(value, Operator | Loss | Backend):
        return value.name
    if isinstance(value, Expression):
        return str(value)
    if is_dataclass(value) and not isinstance(value, type):
        options = {field.name: serialize_options(getattr(value, field.name)) for field in fields(value) if field.init}
        return {"name": value.name, **options} if isinstance(value, Algorithm) else options
    if isinstance(value, Mapping):
        return {str(key): serialize_options(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [serialize_options(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, int | float | str) else getattr(value, "__name__", str(value))


def select_displayed_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the serialized `settings` that are not None or False, and the algorithm's non-default options."""
    options = dict(settings["algorithm"])
    name = options.pop("name")
    defaults = serialize_options(ALGORITHMS[name]()) if name in ALGORITHMS else {}
    changed_options = {f"algorithm.{key}": value for key, value in options.items() if value != defaults.get(key)}
    set_options = {key: value for key, value in settings.items() if value is not None and value is not False}
    return {**set_options, "algorithm": name, **changed_options}


def deserialize_options[Options](defaults: Options, values: Mapping[str, Any], prefix: str = "") -> Options:
    """Return a copy of the dataclass instance `defaults` with the serialized `values` applied.

    Raises
    ------
    InputError
        If a key is unknown or its value has the wrong type. The message has `prefix` before the key.
    """
    check_option_types(type(defaults), values, prefix)
    field_names, changes = [field.name for field in fields(defaults)], {}  # type: ignore[arg-type]
    for key, value in values.items():
        if key not in field_names:
            raise build_unknown_key_error(f"{prefix}{key}", [prefix + name for name in field_names])
        if is_dataclass(default := getattr(defaults, key)) and isinstance(value, Mapping):
            value = deserialize_options(default, value, f"{prefix}{key}.")
        changes[key] = tuple(value) if isinstance(value, list) else value
    return replace(defaults, **changes)  # type: ignore[type-var]


def deserialize_algorithm(serialized: Mapping[str, Any]) -> Algorithm[Any]:
    """Return the algorithm ``serialized["name"]``, with the other keys of `serialized` as its options."""
    options = dict(serialized)
    return deserialize_options(get_algorithm(options.pop("name")), options, "algorithm.")


def check_option_types(options_class: type, values: Mapping[str, Any], prefix: str) -> None:
    """Raise InputError if a serialized option cannot stand for the type of its field in `options_class`.

    Only the outermost type is checked. The code that uses an option checks its contents.
    """
    for key, annotation in get_type_hints(options_class).items():
        if key in values:
            is_valid = _matches_serialized_type(values[key], annotation)
            require(is_valid, f"{prefix}{key} has the wrong type: {values[key]!r}.")


def check_named_group(options: Mapping[str, Any], group: str, location: str) -> None:
    """Raise ValueError unless ``options[group]`` is a dictionary with a name. `location` is the path of `options`."""
    has_name = isinstance(options.get(group), dict) and isinstance(options[group].get("name"), str)
    check_value(has_name, f"{location}.{group}", "must be an object with a name")


def _matches_serialized_type(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        return _matches_serialized_type(value, annotation.__value__)
    origin = get_origin(annotation) or annotation
    if origin is Union:
        return any(_matches_serialized_type(value, alternative) for alternative in get_args(annotation))
    if origin in (bool, int, float):  # a caller may pass 1 for True, or the reverse
        return isinstance(value, int) or matches_type(value, origin)
    if origin in (list, tuple, Sequence, Mapping):  # a string is YAML text or a single item
        return isinstance(value, str | Mapping if origin is Mapping else Sequence)
    is_group = is_dataclass(origin) and origin not in (Operator, Loss, Backend)
    return (is_group and isinstance(value, Mapping)) or matches_type(value, annotation)


def build_unknown_key_error(key: str, valid_keys: Sequence[str]) -> InputError:
    """Return the error for an unknown `key`, which suggests the closest of `valid_keys` or else lists them."""
    matches = get_close_matches(key, valid_keys, 1, 0.7)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"The keys are: {', '.join(valid_keys) or 'none'}."
    return InputError(f"Unknown key {key!r}. {hint}")
