"""checkpoint.npz: the searches of one fit, saved so that they can be resumed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vgp.search import SearchRun
from vgp.storage.archives import CHECKPOINT_FORMAT, decode_archive, encode_archive
from vgp.storage.files import write_atomically
from vgp.storage.options import check_named_group
from vgp.storage.validation import check_keys, check_value

_KEYS = {"config": dict[str, Any], "fingerprints": dict[str, str], "runs": dict[str, SearchRun]}


@dataclass
class Checkpoint:
    """The resumable state of a fit, which may run several searches, such as one for each class or target.

    Attributes
    ----------
    config : dict
        The configuration of the fit.
    fingerprints : dict
        The digest of the data, by label.
    runs : dict
        The state of each search, by label.
    """

    config: dict[str, Any]
    fingerprints: dict[str, str] = field(default_factory=dict)
    runs: dict[str, SearchRun] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # Populations that were pickled separately would no longer share their store.
        return _unpickle_checkpoint, _encode_checkpoint(self)


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically, in the current format version."""
    write_atomically(path, _encode_checkpoint(checkpoint)[0])


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of any format version.

    Raises
    ------
    InputError
        If the file is unreadable, damaged or from a newer version of vgp.
    """
    with CHECKPOINT_FORMAT.translate_errors(path):
        values = decode_archive(path.read_bytes())
        check_keys(values, _KEYS, "")
        for group in ("task", "algorithm", "backend"):
            check_named_group(values["config"], group, "config")
        for label, run in values["runs"].items():
            formulas = run.front.formulas
            check_value(run.front.losses.shape == (len(formulas),), f"runs.{label}.front", "needs a loss per formula")
            check_value(
                not run.pilot or run.pilot.names == formulas.names, f"runs.{label}.pilot", "has other variables"
            )
        return _build_checkpoint(values)


def _encode_checkpoint(checkpoint: Checkpoint) -> tuple[bytes, list[type]]:
    values = {"config": checkpoint.config, "fingerprints": checkpoint.fingerprints, "runs": checkpoint.runs}
    return encode_archive(values)


def _build_checkpoint(values: dict[str, Any]) -> Checkpoint:
    return Checkpoint(values["config"], values["fingerprints"], values["runs"])


def _unpickle_checkpoint(content: bytes, unregistered_classes: list[type]) -> Checkpoint:
    return _build_checkpoint(decode_archive(content, unregistered_classes))
