import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from vgp import InputError
from vgp.storage.files import write_text

QUICK_RUN = ("algorithm=gp", "algorithm.population=20", "generations=1", "hydra.run.dir=run")


@contextmanager
def limit_file_size(byte_count):
    """Make a write beyond `byte_count` fail part-way, as on a full disk."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def test_failed_write_keeps_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(InputError, match=r"Cannot write .*file: File too large"), limit_file_size(10):
        write_text(tmp_path / "file", "new" * 10)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_full_disk_leaves_no_partial_report(run_cli):
    with limit_file_size(40_000):  # larger than every other file of the run
        result = run_cli(*QUICK_RUN)
    assert not result.error
    assert "report.html was not written" in result.stderr
    assert "The report is" not in result.stdout
    file_names = {path.name for path in Path("run").iterdir() if path.is_file()} - {".lock"}
    exports = {f"formula{suffix}" for suffix in (".py", ".c", ".f90", ".m", "_torch.py", "_jax.py", ".xlsx", ".tex")}
    assert file_names == {"model.json", "checkpoint.npz", "result.json", *exports}


def test_symbolic_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "target").read_text() == "text"


@pytest.mark.parametrize("relative_path", ["pipe", ".", "missing/file", "pipe/file"])
def test_unwritable_path_raises_input_error(tmp_path, relative_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="Cannot write"):
        write_text(tmp_path / relative_path, "text")
    assert (tmp_path / "pipe").is_fifo()
