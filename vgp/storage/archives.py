"""Values as a NumPy archive: one JSON document, and the arrays that it refers to."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vgp.arrays import Ints
from vgp.expressions import Population, Store
from vgp.storage.codec import VALUE_KEYS, Decoder, Encoder
from vgp.storage.formats import FileFormat
from vgp.storage.registry import CHECKPOINT_RECORDS, STATE_RECORDS, RecordType, get_field_names
from vgp.storage.trees import SerializedStore, deserialize_store, serialize_store
from vgp.storage.validation import check_value, matches_type
from vgp.storage.version1 import upgrade_checkpoint as upgrade_version1
from vgp.storage.version2 import upgrade_checkpoint as upgrade_version2

CHECKPOINT_FORMAT = FileFormat("checkpoint", upgrades=(upgrade_version1, upgrade_version2))


def encode_archive(values: Mapping[str, Any]) -> tuple[bytes, list[type]]:
    """Return an archive with `values` as keys of its document, and the unregistered record classes among them.

    The state of a user's own algorithm may hold such classes. `decode_archive` restores them only if it is given them.
    """
    encoder = _ArchiveEncoder()
    document = CHECKPOINT_FORMAT.header | {key: encoder.encode(value) for key, value in values.items()}
    document["stores"] = encoder.encode(tuple(serialize_store(*item) for item in encoder.root_arrays.items()))
    buffer, document_bytes = io.BytesIO(), np.frombuffer(json.dumps(document).encode(), np.uint8)
    np.savez(buffer, *encoder.arrays, allow_pickle=False, document=document_bytes)
    return buffer.getvalue(), encoder.unregistered_classes


def decode_archive(content: bytes, unregistered_classes: Iterable[type] | None = None) -> dict[str, Any]:
    """Return the values of an archive of any format version.

    Parameters
    ----------
    content : bytes
        The archive.
    unregistered_classes : iterable of type, optional
        The classes that `encode_archive` returned with `content`. Types are then not checked.
    """
    with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
        document = CHECKPOINT_FORMAT.upgrade_document(json.loads(arrays["document"].tobytes()))
        decoder = _ArchiveDecoder(arrays, unregistered_classes)
        stores = decoder.decode(document.pop("stores", None), "stores")
        check_value(matches_type(stores, tuple[SerializedStore, ...]), "stores", "must be a list of stores")
        decoder.stores = [deserialize_store(store) for store in stores]
        return {key: decoder.decode(data, key) for key, data in document.items()}


class _ArchiveEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__((*CHECKPOINT_RECORDS, *STATE_RECORDS))
        self.arrays: list[Any] = []
        self.root_arrays: dict[Store, list[Ints]] = {}  # by store, so that populations share it again when decoded
        self.unregistered_classes: list[type] = []

    def encode(self, value: Any) -> Any:
        if not isinstance(value, Population):
            return super().encode(value)
        root_arrays = self.root_arrays.setdefault(value.store, [])
        root_arrays.append(value.roots)
        store_index = list(self.root_arrays).index(value.store)
        return {"$": "population", "store": store_index, "roots": len(root_arrays) - 1, "names": value.names}

    def _encode_array(self, array: np.ndarray[Any, Any] | np.generic) -> Any:
        self.arrays.append(array)
        return {"$": "scalar" if isinstance(array, np.generic) else "array", "member": f"arr_{len(self.arrays) - 1}"}

    def _get_record_type(self, record_class: type) -> RecordType:
        if record_class not in self.record_types:
            self.record_types[record_class] = _build_record_type(len(self.unregistered_classes), record_class)
            self.unregistered_classes.append(record_class)
        return self.record_types[record_class]


class _ArchiveDecoder(Decoder):
    value_keys = VALUE_KEYS | {
        "array": {"member": str},
        "scalar": {"member": str},
        "population": {"store": int, "roots": int, "names": tuple[str, ...]},
    }

    def __init__(self, arrays: Mapping[str, Any], unregistered_classes: Iterable[type] | None) -> None:
        record_types = [_build_record_type(*item) for item in enumerate(unregistered_classes or ())]
        super().__init__((*CHECKPOINT_RECORDS, *STATE_RECORDS, *record_types), check_types=unregistered_classes is None)
        self.arrays = arrays
        self.stores: list[tuple[Store, list[Ints]]] = []

    def decode(self, data: Any, location: str) -> Any:
        if isinstance(data, dict) and data.get("$") == "search" and "state" in data:
            data = data | {"state": self._discard_unknown_state(data["state"])}
        return super().decode(data, location)

    def _discard_unknown_state(self, state: Any) -> Any:
        """Return the JSON `state`, or only its populations if it holds a tag that is not in the registry."""
        objects = list(_iterate_tagged_objects(state))
        if all(self.has_tag(item["$"]) for item in objects):
            return state
        return {"$": "discarded_state", "populations": [item for item in objects if item["$"] == "population"]}

    def _build_record(self, record_type: RecordType, items: dict[str, Any], location: str) -> Any:
        if self.check_types and "state" in items:  # annotated as Any, since each algorithm has its own class
            is_unstarted = items["state"] is None and items.get("generation") == -1
            is_valid = is_unstarted or get_field_names(type(items["state"]))
            check_value(is_valid, f"{location}.state", "must be an algorithm's state")
        return super()._build_record(record_type, items, location)

    def _build_value(self, tag: str, items: dict[str, Any]) -> Any:
        match tag:
            case "array":
                return self.arrays[items["member"]]
            case "scalar":
                return self.arrays[items["member"]][()]
            case "population":
                store, root_arrays = self.stores[items["store"]]
                if len(items["names"]) != store.variable_count:
                    raise ValueError(
                        f"a population has {len(items['names'])} names for {store.variable_count} variables"
                    )
                return Population(store, root_arrays[items["roots"]], items["names"])
        return super()._build_value(tag, items)


def _build_record_type(index: int, record_class: type) -> RecordType:
    keys = {name: name for name in get_field_names(record_class) or ()}
    return RecordType(f"unregistered_{index}", record_class, **keys)


def _iterate_tagged_objects(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict) and isinstance(data.get("$"), str):
        yield data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iterate_tagged_objects(item)
