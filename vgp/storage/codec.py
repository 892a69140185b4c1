"""Conversion between Python values and JSON.

Tuples are JSON arrays. Any other value that JSON lacks is an object whose ``"$"`` key holds a tag.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vgp.errors import require
from vgp.expressions import Expression
from vgp.operators import Loss, Operator, get_loss, get_operator
from vgp.storage.registry import OptionalKey, RecordType, get_field_names
from vgp.storage.validation import check_keys, check_value

# The keys of each tag that is not a record's.
VALUE_KEYS: dict[str, dict[str, Any]] = {
    "float": {"text": str},
    "formula": {"text": str, "names": tuple[str, ...]},
    "operator": {"name": str},
    "loss": {"name": str},
    "list": {"items": tuple},
    "dict": {"items": tuple[tuple[Any, Any], ...]},
    "array": {"dtype": str, "shape": tuple[int, ...], "items": tuple[float, ...] | tuple[bool, ...]},
}


class Encoder:
    """Converts values to JSON.

    Parameters
    ----------
    record_types : iterable of RecordType
        The record classes that can be encoded.
    variable_names : sequence of str
        The default variables of formulas. A formula over these variables is stored without their names.
    """

    def __init__(self, record_types: Iterable[RecordType], variable_names: Sequence[str] = ()) -> None:
        self.record_types = {record_type.record_class: record_type for record_type in record_types}
        self.variable_names = tuple(variable_names)

    def encode(self, value: Any) -> Any:
        """Return `value` as JSON data."""
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"$": "float", "text": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Expression):
            for operator in {node for node in value.nodes if isinstance(node, Operator)}:
                operator.require_current()
            names = {} if value.names == self.variable_names else {"names": value.names}
            return {"$": "formula", "text": str(value)} | names
        if isinstance(value, Operator | Loss):
            return {"$": "operator" if isinstance(value, Operator) else "loss", "name": value.name}
        if (field_names := get_field_names(type(value))) is not None:
            record_type = self._get_record_type(type(value))
            if set(field_names) != record_type.keys.keys():
                raise TypeError(f"The registry entry {record_type.tag!r} must have the fields {field_names}.")
            items = {key: self.encode(getattr(value, name)) for name, key in record_type.keys.items()}
            return {"$": record_type.tag} | items
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, list):
            return {"$": "list", "items": self.encode(tuple(value))}
        if isinstance(value, dict):
            return {"$": "dict", "items": self.encode(tuple(value.items()))}
        raise TypeError(f"A value of type {type(value).__name__} cannot be saved.")

    def _get_record_type(self, record_class: type) -> RecordType:
        if record_class not in self.record_types:
            raise TypeError(f"{record_class.__name__} has no entry in vgp.storage.registry, so it cannot be saved.")
        return self.record_types[record_class]

    def _encode_array(self, array: np.ndarray[Any, Any] | np.generic) -> Any:
        if isinstance(array, np.generic):
            return self.encode(array.item())
        items = self.encode(tuple(array.ravel().tolist()))
        return {"$": "array", "dtype": array.dtype.str, "shape": array.shape, "items": items}


class Decoder:
    """Converts JSON to values. It builds no class other than those of `record_types`.

    Parameters
    ----------
    record_types : iterable of RecordType
        The record classes that can be decoded.
    variable_names : sequence of str
        The variables of a formula that is stored without their names.
    check_types : bool
        Whether to check the fields of each record against the annotations of its class.
    """

    value_keys = VALUE_KEYS

    def __init__(
        self, record_types: Iterable[RecordType], variable_names: Sequence[str] = (), check_types: bool = True
    ) -> None:
        self.record_types = {record_type.tag: record_type for record_type in record_types}
        self.variable_names, self.check_types = tuple(variable_names), check_types

    def decode(self, data: Any, location: str) -> Any:
        """Return the value of the JSON `data`. `location` is its path in the document, for error messages."""
        if isinstance(data, list):
            return tuple(self.decode(item, f"{location}[{index}]") for index, item in enumerate(data))
        if not isinstance(data, dict):
            return data
        check_value(isinstance(data.get("$"), str), f"{location}.$", "must be a string")
        tag = data["$"]
        require(self.has_tag(tag), f"{location} has the tag {tag!r}, which this version of vgp does not know.")
        items = {key: self.decode(value, f"{location}.{key}") for key, value in data.items() if key != "$"}
        if tag in self.record_types:
            return self._build_record(self.record_types[tag], items, location)
        defaults = {"names": self.variable_names} if tag == "formula" else {}
        check_keys(defaults | items, self.value_keys[tag], location)
        return self._build_value(tag, defaults | items)

    def has_tag(self, tag: str) -> bool:
        """Return whether objects with this tag can be decoded."""
        return tag in self.record_types or tag in self.value_keys

    def _build_record(self, record_type: RecordType, items: dict[str, Any], location: str) -> Any:
        keys = record_type.keys
        annotations = {key: record_type.annotations[name] if self.check_types else Any for name, key in keys.items()}
        check_keys(items, annotations, location, [key for key in keys.values() if isinstance(key, OptionalKey)])
        return record_type.record_class(**{name: items[key] for name, key in keys.items() if key in items})

    def _build_value(self, tag: str, items: dict[str, Any]) -> Any:
        match tag:
            case "float":
                return float(items["text"])
            case "formula":
                return Expression.parse(items["text"], items["names"])
            case "operator":
                return get_operator(items["name"])
            case "loss":
                return get_loss(items["name"])
            case "list":
                return list(items["items"])
            case "dict":
                return dict(items["items"])
        array = np.array(items["items"], items["dtype"]).reshape(items["shape"])
        has_item_type = all(isinstance(item, bool) == (array.dtype == bool) for item in items["items"][:1])
        check_value(has_item_type, "items", f"of an array must have the type {array.dtype}")
        return array
