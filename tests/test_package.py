"""Installation and import of the package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import read_result, write_table
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_clean_install_on_python_315_runs_with_latest_numpy(tmp_path, source):
    excluded = ("PYTHONPATH", "VIRTUAL_ENV", "UV_PYTHON")
    environment = {name: value for name, value in os.environ.items() if name not in excluded}

    def run_command(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    uv, python = find_uv_bin(), tmp_path / "env/bin/python"
    run_command(uv, "venv", "--python", "3.15", "env")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(uv, "build", "--wheel", "--python", python, "--out-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run_command(uv, "pip", "install", "--python", python, requirement)
    outdated = json.loads(run_command(uv, "pip", "list", "--python", python, "--outdated", "--format=json"))
    assert "numpy" not in [package["name"] for package in outdated]
    write_table(tmp_path / "lab.csv")
    stdout = run_command(python, "-W", "error", "-m", "vgp", "+backend=numpy", "data=lab.csv", "hydra.run.dir=run")
    result = read_result(tmp_path / "run")
    assert f"y = {result['formula']}\n" in stdout
    assert result["test"]["r2"] > 0.99
    assert (tmp_path / "run/report.html").exists()


def test_package_import_is_lazy():
    script = "import sys, vgp; assert 'numpy' not in sys.modules; vgp.score; assert 'sklearn' not in sys.modules"
    script += "; vgp.SymbolicRegressor; assert 'sklearn.metrics' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
