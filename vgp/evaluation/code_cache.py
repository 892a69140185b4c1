"""The on-disk cache of compiled kernels, for the LLVM and CUDA evaluators."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from vgp.evaluation.clock import SEARCH_CLOCK

_DIGEST_BYTES = sha256().digest_size


def hash_key(key: object) -> str:
    return sha256(repr(key).encode()).hexdigest()[:32]


def load_or_compile(key: object, compile_code: Callable[[], bytes]) -> bytes:
    """Return the code cached under `repr(key)`, or call `compile_code` if the entry is missing or corrupt."""
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(root, "vgp", f"{hash_key(key)}.bin")
    with suppress(OSError):
        entry = path.read_bytes()
        code = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] == sha256(code).digest():  # loading corrupt code would crash the process
            return code
    _log_first_compilation()
    with SEARCH_CLOCK.pause():
        code = compile_code()
    with suppress(OSError):  # the next process then compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete_on_close=False) as file:  # deleted on exit, unless renamed
            file.write(sha256(code).digest() + code)
            file.close()
            Path(file.name).replace(path)
    return code


@cache
def _log_first_compilation() -> None:
    logging.getLogger(__name__).info("Compiling for this processor. It takes a few seconds, once.")
