"""The command line as a subprocess: imports, signals, a full disk and a terminal."""

import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from command_line import FAST_OVERRIDES, read_result, start_process, wait_until, write_table

from vgp.storage import load_checkpoint, load_model

LONG_RUN_OVERRIDES = (
    "algorithm=gp",
    "algorithm.constant_range=2",
    "generations=1000000",
    "checkpoint_seconds=0.05",
    "report=false",
)


def read_generation(directory):
    path = directory / "checkpoint.npz"
    return load_checkpoint(path).runs["y"].generation if path.exists() else -1


def test_single_run_does_not_import_unused_libraries(tmp_path):
    libraries = {"joblib", "matplotlib", "sklearn", "ssl"}
    script = f"import sys; from vgp.cli.main import main; main(); assert not sys.modules.keys() & {libraries}"
    subprocess.run(
        [sys.executable, "-c", script, *FAST_OVERRIDES, "report=true"], cwd=tmp_path, check=True, capture_output=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_stopped_by_signal_resumes_to_the_uninterrupted_result(run_cli, tmp_path, signal_number):
    write_table("lab.csv")
    directory = tmp_path / "run"
    # A shell starts background jobs with SIGINT ignored.
    reset_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = start_process(tmp_path, "data=lab.csv", "hydra.run.dir=run", *LONG_RUN_OVERRIDES, preexec_fn=reset_sigint)
    wait_until(lambda: read_generation(directory) > 3, process)
    process.send_signal(signal_number)
    stdout, stderr = process.communicate(timeout=30)
    assert "Traceback" not in stderr
    if signal_number != signal.SIGKILL:
        assert (process.returncode, read_result(directory)["ended"]) == (128 + signal_number, "interrupted")
        assert f"y = {load_model(directory).model.expression}\n" in stdout
    assert "contains an unfinished run" in run_cli("hydra.run.dir=run", *FAST_OVERRIDES).error
    budget = f"generations={read_generation(directory) + 10}"
    assert not run_cli("resume=run", budget).error
    assert not run_cli("data=lab.csv", "hydra.run.dir=uninterrupted", *LONG_RUN_OVERRIDES, budget).error
    assert read_result(directory)["front"] == read_result(tmp_path / "uninterrupted")["front"]


@pytest.mark.slow
def test_full_disk_preserves_checkpoint_and_prints_formula(run_cli, tmp_path):
    run_cli("hydra.run.dir=run", *FAST_OVERRIDES)
    (tmp_path / "run/result.json").unlink()
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    limit_file_size = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))  # noqa: E731
    process = start_process(tmp_path, "resume=run", "generations=9", preexec_fn=limit_file_size)
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "Cannot write" in stderr
    assert "Traceback" not in stderr
    assert "\ny = " in stdout.split("noise.")[1]
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before


@pytest.mark.slow
def test_concurrent_runs_get_separate_directories(tmp_path):
    for process in [start_process(tmp_path, f"seed={seed}", *FAST_OVERRIDES) for seed in range(3)]:
        process.communicate(timeout=60)
    assert sorted(read_result(directory)["seed"] for directory in tmp_path.glob("outputs/*/*")) == [0, 1, 2]


@pytest.mark.slow
def test_terminal_shows_progress_bar_and_current_front(tmp_path):
    write_table(tmp_path / "lab.csv", names=("[/red]", "[bold]", "y"))
    controller_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    process = start_process(
        tmp_path, "data=lab.csv", "features=[[/red]]", *FAST_OVERRIDES, stderr=terminal_fd, env=environment
    )
    os.close(terminal_fd)
    output = b""
    with suppress(OSError):  # reading a closed terminal raises EIO
        while chunk := os.read(controller_fd, 65536):
            output += chunk
    os.close(controller_fd)
    process.communicate(timeout=60)
    assert process.returncode == 0
    for part in ("generation 0 of 4", "━", "formula", "`[/red]`"):
        assert part in output.decode()
