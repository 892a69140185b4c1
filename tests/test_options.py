"""Every front end exposes the options that vgp.tasks declares, with the same defaults, and passes them on."""

import inspect
import re
from dataclasses import asdict, fields

import pytest

from vgp import (
    Constraints,
    SymbolicClassifier,
    SymbolicDynamics,
    SymbolicForecaster,
    SymbolicRegressor,
    SymbolicTransformer,
    Units,
)
from vgp.cli.config import BackendConfig, Config
from vgp.cli.task import get_task_classes
from vgp.search import get_algorithm
from vgp.tasks.features import FeatureOptions
from vgp.tasks.forecasting import ForecastOptions
from vgp.tasks.settings import PriorOptions, SearchOptions, Settings

TASK_DEFAULTS = {
    SymbolicRegressor: asdict(PriorOptions()),
    SymbolicClassifier: {"class_weight": None, "constraints": None, "guesses": None},
    SymbolicTransformer: asdict(FeatureOptions()),
    SymbolicForecaster: asdict(ForecastOptions()),
    SymbolicDynamics: {"constraints": None, "guesses": None, "form": None, "order": 1},
}
for_each_estimator = pytest.mark.parametrize("estimator_class", TASK_DEFAULTS)


@for_each_estimator
def test_constructor_has_the_declared_options_and_defaults(estimator_class):
    parameters = inspect.signature(estimator_class).parameters
    estimator_defaults = {"random_state": None, "warm_start": False, "verbose": False}
    expected = asdict(SearchOptions()) | TASK_DEFAULTS[estimator_class] | estimator_defaults
    assert {name: parameter.default for name, parameter in parameters.items()} == expected
    positional = [name for name, parameter in parameters.items() if parameter.kind != parameter.KEYWORD_ONLY]
    assert positional == ["lags" if estimator_class is SymbolicForecaster else "algorithm"]


@for_each_estimator
def test_docstring_lists_every_parameter(estimator_class):
    section = inspect.getdoc(estimator_class).partition("\nParameters\n")[2].partition("\nAttributes\n")[0]
    assert set(re.findall(r"^(\w+) : ", section, re.MULTILINE)) == estimator_class().get_params().keys()


def test_config_has_the_declared_options_and_defaults():
    config = Config()
    assert {option.name for option in fields(Settings)} <= {option.name for option in fields(config)}
    assert config.settings == Settings(get_algorithm(Settings.algorithm), seed=config.seed)


@pytest.mark.parametrize("estimator_class", [SymbolicClassifier, SymbolicTransformer, SymbolicForecaster])
def test_task_keys_have_the_declared_options_and_defaults(estimator_class):
    keys = asdict(PriorOptions()) | asdict(get_task_classes()[estimator_class.kind]())  # the former have no prefix
    assert TASK_DEFAULTS[estimator_class].items() <= keys.items()


@pytest.mark.parametrize(
    "prior", [{"form": "a*x"}, {"guesses": ["x"], "constraints": Constraints(max_depth=4)}], ids=["form", "guesses"]
)
def test_both_front_ends_pass_every_option_to_the_settings(prior):
    options = prior | {
        "algorithm": get_algorithm("gp"),
        "operators": ["+"],
        "loss": "mae",
        "max_size": 7,
        "generations": 3,
        "time_limit": 9.0,
        "choice": "knee",
        "backend": "auto",
        "dtype": "float32",
        "n_jobs": 2,
        "units": Units({"x": "m"}, "m"),
    }
    expected = Settings(**options, seed=5)
    assert Config(**options | {"backend": BackendConfig("auto")}, seed=5).settings == expected
    with SymbolicRegressor(**options, random_state=5)._open_session() as (_, settings):
        assert settings == expected
