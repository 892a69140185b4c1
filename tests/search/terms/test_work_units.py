"""`n_jobs` does not change a result of `terms`. The back end runs each serialized unit at once, in this process."""

import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from joblib import Parallel, ParallelBackendBase, delayed, parallel_config
from terms_context import build_context, fit_terms, make_inputs

import vgp
from vgp.search import workers
from vgp.search.terms import unit_runner
from vgp.search.terms.local_search import Island, LocalSearchState
from vgp.search.terms.work_units import LocalSearchUnit


class InlineBackend(ParallelBackendBase):
    """The units with the numbers in `failing_calls` raise an exception, and those in `lost_calls` never complete."""

    supports_retrieve_callback = True

    def __init__(self, failing_calls=(), lost_calls=()):
        super().__init__()
        self.failing_calls, self.lost_calls, self.unit_count, self.start_count = failing_calls, lost_calls, 0, 0

    def effective_n_jobs(self, n_jobs):
        return n_jobs

    def start_call(self):
        self.start_count += 1

    def submit(self, func, callback):
        is_unit = func.items[0][0] is unit_runner.run_serialized_unit
        self.unit_count += is_unit
        if not (is_unit and self.unit_count in self.lost_calls):
            callback(OSError("worker died") if is_unit and self.unit_count in self.failing_calls else func())

    def retrieve_result_callback(self, output):
        if isinstance(output, Exception):
            raise output
        return output


@pytest.fixture(autouse=True)
def shorten_schedule(monkeypatch):
    """Reach several groups and a larger sample within a few generations, with small batches of candidates."""
    options = {
        "serial_generations": 2,
        "group_growth_generations": 1,
        "max_unit_iterations": 3,
        "generated_candidates": 70,
    }
    options |= {"initial_rows": 100, "sample_growth_interval": 6, "polishing_batch_cells": 8000}
    monkeypatch.setattr(vgp.Terms, "params", replace(vgp.Terms.params, **options))
    monkeypatch.setattr(workers, "_START_DELAY_SECONDS", 0.0)
    monkeypatch.setattr(workers, "_MIN_REMAINING_SECONDS", 0.0)


def make_dataset(row_count=150):
    X = make_inputs(2, row_count)
    return X, np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, row_count)


def fit_front(X, y, estimator_class=vgp.SymbolicRegressor, backend=None, **options):
    options = {"generations": 14, "max_size": 20, "random_state": 0, "n_jobs": 3 if backend else 1} | options
    with parallel_config(backend or "sequential"):
        return str(estimator_class(**options).fit(X, y).front_)


@pytest.mark.parametrize("case", ["outliers", "classification", "constraints", "units"])
def test_workers_give_the_same_front(case, caplog):
    X, y = make_dataset(1100 if case == "outliers" else 150)  # both wrappers run on more than 1,000 rows
    y, options = {
        "outliers": (y + 300 * (np.arange(len(y)) % 40 == 0), {"algorithm": vgp.Terms(sample_rows=200)}),
        "classification": (y + 3 * np.cos(np.arange(len(y))) > 8, {"estimator_class": vgp.SymbolicClassifier}),
        "constraints": (
            y,
            {"constraints": vgp.Constraints(costs={"sin": 3}, monotonic={"x1": "increasing"}), "loss": "mae"},
        ),
        "units": (y, {"units": vgp.Units(["1", "m"], "m")}),
    }[case]
    assert fit_front(X, y, backend=(backend := InlineBackend()), **options) == fit_front(X, y, **options)
    assert (backend.unit_count > 3, caplog.messages) == (True, [])


def test_failed_and_lost_units_are_computed_locally(monkeypatch, caplog):
    monkeypatch.setattr(workers, "_TASK_TIMEOUT_SECONDS", 0.0)
    backend = InlineBackend(failing_calls=[2, *range(7, 99)], lost_calls=[5])
    assert fit_front(*make_dataset(), backend=backend, generations=24) == fit_front(*make_dataset(), generations=24)
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "The search restarts its workers after OSError",
        "The search restarts its workers after TimeoutError",
        "The search continues in one process after OSError",
    ]


def test_a_class_that_workers_cannot_import_runs_in_one_process(caplog):
    class LocalTerms(vgp.Terms):
        pass

    front = fit_front(*make_dataset(), backend=(backend := InlineBackend()), algorithm=LocalTerms(), generations=4)
    assert (front, backend.unit_count) == (fit_front(*make_dataset(), generations=4), 0)
    assert "continues in one process" in caplog.text


def test_a_search_resumes_inside_a_unit_with_another_n_jobs():
    X, y = make_dataset()
    model = vgp.SymbolicRegressor(vgp.Terms(laws=False), generations=9, max_size=20, random_state=0, warm_start=True)
    state = next(iter(model.fit(X, y).runs_.values())).state.plain.state
    assert state.merged_generation_count > 0
    assert [type(unit) for unit in state.units] == [LocalSearchUnit] * 2
    with parallel_config(InlineBackend()):
        model = pickle.loads(pickle.dumps(model)).set_params(generations=14, n_jobs=2).fit(X, y)
    assert str(model.front_) == fit_front(X, y, algorithm=vgp.Terms(laws=False))


@pytest.mark.parametrize("threshold_name", ["_START_DELAY_SECONDS", "_MIN_REMAINING_SECONDS"])
def test_a_short_search_starts_no_worker(monkeypatch, threshold_name):
    monkeypatch.setattr(workers, threshold_name, 1e6)
    fit_front(*make_dataset(), backend=(backend := InlineBackend()), generations=4)
    assert backend.start_count == 0


def test_no_worker_starts_inside_another_parallel_loop_unless_cores_are_reserved(monkeypatch):
    def count_starts(context):
        with context(), workers.WorkerPool(2) as pool:
            pool.start_if_due()
        return len(starts)

    starts = []
    monkeypatch.setattr("joblib._parallel_backends.LokyBackend.configure", lambda *_, **__: starts.append(1) or 2)
    monkeypatch.setattr("joblib._parallel_backends.LokyBackend.terminate", lambda _: None)
    monkeypatch.setattr(workers.WorkerPool, "submit", lambda *_: workers.Future())
    calls = [delayed(count_starts)(context) for context in (nullcontext, workers.enable_nested_workers)]
    assert Parallel(2, InlineBackend(), batch_size=1)(calls) == [0, 1]


def test_a_group_adopts_only_a_better_model():
    context = build_context(make_inputs(2), "a*b + sin(a)", noise=0.1)
    initial = LocalSearchState.create_initial(context, ("a", "b"), 2)
    better = initial._replace(islands=(Island.from_model(context, best := fit_terms(context, "a*b", "sin(a)"), 75),))
    assert initial.adopt_best_model(context, better).islands[0].current_model is best
    assert better.adopt_best_model(context, initial) is better
