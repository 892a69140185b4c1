"""The config keys, their validation and their documentation."""

import json
from pathlib import Path

from command_line import read_result

from vgp.cli.config import Config


def test_experiment_loads_from_a_user_config_directory(run_cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/small.yaml").write_text(
        "# @package _global_\ndefaults: [override /algorithm: gp]\ngenerations: 1\nreport: false\n"
        "algorithm: {population: 20}\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}\n"
    )
    assert not run_cli("--config-dir", "mine", "+experiment=small", "hydra.sweep.dir=sweep").error
    assert [read_result(job)["seed"] for job in sorted(Path("sweep").glob("*/"))] == [3, 4]


def test_regression_only_keys_are_rejected_by_other_tasks(run_cli):
    assert "task=forecast does not take constraints" in run_cli("task=forecast", "constraints.max_depth=3").error
    assert "task=dynamics does not take sigma" in run_cli("task=dynamics", "sigma=s").error


def test_docs_list_every_key_with_its_default():
    page = (Path(__file__).parents[2] / "docs/guide/command-line.md").read_text("utf-8")
    keys = vars(Config())
    for group in ("constraints", "units"):
        keys |= {f"{group}.{key}": value for key, value in vars(keys.pop(group)).items()}
    for key, value in keys.items():
        default = json.dumps(getattr(value, "name", value)).strip('"')
        assert f"| `{key}` | `{default}` |" in page
