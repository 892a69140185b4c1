from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from vgp import GP, InputError
from vgp.operators import get_loss
from vgp.tasks.dataset import Dataset
from vgp.tasks.runner import run_regression
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings

RNG = np.random.default_rng(0)
DATASET = Dataset(RNG.uniform(1, 3, (40, 2)), RNG.normal(size=(40, 2)), ("a", "b"), ("p", "q"), notes=("A note.",))
SETTINGS = Settings(GP(population=20), generations=2, seed=0)


def fit(earlier=None, dataset=DATASET, settings=SETTINGS, **options):
    state = {"runs": dict(earlier.runs), "fingerprints": dict(earlier.fingerprints)} if earlier else {}
    session = FitSession(**state, **options)
    run_regression(session, settings, dataset)
    return session


def get_generations(session):
    return [run.generation for run in session.runs.values()]


def test_observers_receive_each_generation_after_it_is_stored():
    events = []

    @contextmanager
    def observe(label, problem, max_generations):
        yield lambda run: events.append((label, run.generation, max_generations, session.runs[label] is run))
        events.append(f"end of {label}")

    session = FitSession(observers=[observe], on_note=events.append)
    run_regression(session, replace(SETTINGS, generations=1), DATASET)
    p_events, q_events = ([(label, 0, 1, True), (label, 1, 1, True), f"end of {label}"] for label in "pq")
    assert events == ["A note.", *p_events, *q_events]


def test_spent_budget_is_extended_only_on_request():
    earlier = fit()
    assert get_generations(fit(earlier)) == [4, 4]
    assert get_generations(fit(earlier, requests_generations=False)) == [2, 2]


def test_partly_spent_budget_is_completed_without_extension():
    earlier = fit()
    earlier.runs["q"] = replace(fit(settings=replace(SETTINGS, generations=1)).runs["q"], ended="interrupted")
    assert get_generations(fit(earlier)) == [2, 2]


@pytest.mark.parametrize(("has_total_time_limit", "expected"), [(True, [2, 2]), (False, [3, 3])])
def test_earlier_time_counts_only_toward_a_total_time_limit(has_total_time_limit, expected):
    earlier = fit()
    earlier.runs = {label: replace(run, seconds=1000.0) for label, run in earlier.runs.items()}
    settings = replace(SETTINGS, generations=3, time_limit=1000.0)
    assert get_generations(fit(earlier, settings=settings, has_total_time_limit=has_total_time_limit)) == expected


WEIGHTED = replace(DATASET, weights=np.arange(40.0))
WITH_SIGMA = DATASET.weight_by_sigma(RNG.uniform(1, 2, 40), get_loss("mse"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (DATASET, replace(DATASET, y=DATASET.y + 1)),
        (DATASET, replace(DATASET, target_names=("p", "r"))),
        (DATASET, WEIGHTED),
        (WEIGHTED, DATASET),
        (WEIGHTED, replace(DATASET, weights=np.arange(40.0)[::-1])),
        (DATASET, WITH_SIGMA),
        (WITH_SIGMA, DATASET.weight_by_sigma(1.0, get_loss("mse"))),
    ],
    ids=["target", "label", "weights_added", "weights_removed", "weights_changed", "sigma_added", "sigma_changed"],
)
def test_continuation_rejects_changed_data(before, after):
    with pytest.raises(InputError, match="data has changed"):
        fit(fit(dataset=before), after)


@pytest.mark.parametrize("is_version_1", [False, True])
def test_search_restarts_if_the_weights_from_sigma_are_rounded_differently(is_version_1):
    weights = WITH_SIGMA.weights.copy()
    weights[::2] = np.nextafter(weights[::2], np.inf)
    earlier = fit(dataset=replace(WITH_SIGMA, weights=weights))
    if is_version_1:
        del earlier.fingerprints["(auxiliary columns)"]
    run = fit(earlier, WITH_SIGMA).runs["p"]
    assert (run.generation, list(run.inherited_formulas)) == (4, list(earlier.runs["p"].front.formulas))
