"""The keys that distinguish the jobs of a sweep."""

from pathlib import Path

import pytest

from vgp.cli.sweep.jobs import SweepJob, find_varied_keys

GP, TERMS = {"name": "gp", "population": 10}, {"name": "terms"}


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ([{"seed": 0, "loss": "mse", "report": True}, {"seed": 1, "loss": "mse", "report": False}], ["seed"]),
        ([{"algorithm": GP}, {"algorithm": TERMS}], ["algorithm"]),
        ([{"algorithm": GP}, {"algorithm": GP | {"population": 20}}], ["algorithm.population"]),
        ([{"seed": 0}, {"seed": 0, "refit": True}], ["refit"]),
    ],
    ids=["output_only_key", "option_of_another_algorithm", "option_of_one_algorithm", "key_of_a_later_release"],
)
def test_find_varied_keys(configs, expected):
    assert find_varied_keys([SweepJob(Path(), [], config, None, None, None) for config in configs]) == expected
