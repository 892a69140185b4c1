"""The labeled searches of one fit, and the rules for continuing them from an earlier fit."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError, require
from vgp.expressions.postfix import find_used_columns
from vgp.search import Observer, Problem, SearchRun
from vgp.search.deadline import Deadline, SearchCancelled
from vgp.search.driver import DiscardedState
from vgp.tasks.duplicates import find_equal_rows, merge_duplicate_rows
from vgp.tasks.fitting import NoiseInference, fit_regression
from vgp.tasks.group_fitting import GroupedProblem
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import Settings

ALL_ROWS_LABEL = "(all rows)"  # the key in `fingerprints` of the whole dataset, test rows included
_AUXILIARY_LABEL = "(auxiliary columns)"
_HASH_BLOCK_ROWS = 8192
_LOSS_TOLERANCE = 0.05  # relative; a search computes its losses on a sample of the rows

# Called with the label, problem and generation limit of a search. The context lasts as long as that search.
type ObserverFactory = Callable[[str, Problem, int | None], AbstractContextManager[Observer]]


@dataclass(kw_only=True)
class FitSession:
    """Runs the searches of one fit. A search whose label is in `runs` continues from that state.

    `generations` is a total that includes the earlier work. If the user requests a total that every earlier search
    has already spent, it is added to the generations completed so far.
    """

    runs: dict[str, SearchRun] = field(default_factory=dict)  # updated in place after each generation
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the data of each search; updated in place
    observers: Sequence[ObserverFactory] = ()  # such as a progress display or a checkpoint writer
    on_note: Callable[[str], object] | None = None  # receives each note on the data before the first search
    changed_data_message: str = "The data has changed since the earlier fit."
    requests_generations: bool = True  # False if `generations` is only inherited from the earlier fit
    has_total_time_limit: bool = False  # whether the time of the earlier fit counts toward `time_limit`

    backend: str = field(default="", init=False)  # the name of the back end that the last search ran on
    seconds: float = field(default=0.0, init=False)  # total search time, including the earlier fit
    extended_generations: int | None = field(default=None, init=False)  # the new total, if the budget was extended
    warnings: dict[str, str] = field(default_factory=dict, init=False)  # about the delivered model, by label

    def __post_init__(self) -> None:
        self._earlier_runs, self._is_input_verified = tuple(self.runs.values()), False
        self._delivered_labels: list[str] = []  # of the searches outside cross-validation folds
        self._fold_suffix, self._is_refitting = "", False

    @property
    def delivered_runs(self) -> list[SearchRun]:
        """The searches of the delivered model, without those of cross-validation folds."""
        return [self.runs[label] for label in self._delivered_labels]

    @property
    def is_interrupted(self) -> bool:
        """Whether a stop signal is pending, or has ended a search of this session."""
        return Deadline(None).interrupted or any(run.ended == "interrupted" for run in self.delivered_runs)

    def start_fit(
        self,
        notes: Sequence[str],
        names: Sequence[str],
        arrays: Sequence[Floats],
        auxiliary: Sequence[Floats] = (),
        is_sigma: bool = False,
    ) -> None:
        """Check that the data is that of the earlier fit, and pass `notes` to `on_note`.

        `arrays` hold the whole dataset. `auxiliary` holds its weights, its measured derivatives or, with `is_sigma`,
        its measurement errors.
        """
        # A version 1 checkpoint covers `auxiliary` only in the fingerprint of each search. That cannot check sigma,
        # because the last bit of the weights sigma**-2 depends on the CPU.
        is_auxiliary_covered = _AUXILIARY_LABEL in self.fingerprints or not auxiliary or is_sigma
        self._is_input_verified = ALL_ROWS_LABEL in self.fingerprints and is_auxiliary_covered
        for label, values in ((ALL_ROWS_LABEL, arrays), (_AUXILIARY_LABEL, auxiliary)):
            fingerprint = compute_fingerprint(names, *values)
            require(self.fingerprints.setdefault(label, fingerprint) == fingerprint, self.changed_data_message)
        if self.on_note:
            for note in notes:
                self.on_note(note)

    def run_search(
        self,
        label: str,
        settings: Settings,
        X: Floats,
        y: Floats,
        weights: Any,
        names: Sequence[str],
        noise: NoiseInference = "none",
        groups: np.ndarray | None = None,
    ) -> RegressionModel:
        """Run or continue the search `label` for a formula for `y` in the columns `names` of `X`, and in `groups`."""
        if self._is_refitting:
            return self._refit_front(label, replace(settings, generations=0), X, y, weights, names, noise, groups)
        label += self._fold_suffix
        settings = self._adjust_budget(settings, self.runs[label]) if label in self.runs else settings
        problem, fit = _prepare_search(settings, X, y, weights, names, groups)
        start = self._find_start(label, problem)
        self.backend = problem.context.backend.name
        with ExitStack() as stack:
            contexts = [create(label, problem, settings.max_generations) for create in self.observers]
            observers: list[Observer] = [partial(self.runs.__setitem__, label), *map(stack.enter_context, contexts)]
            model, self.runs[label] = fit(settings, problem, observers, start, noise)
        self.seconds += problem.deadline.elapsed + (start.seconds if start else 0)
        if not self._fold_suffix:
            self._delivered_labels.append(label)
            self._record_fallback(label, model, self.runs[label])
        return _locate_outliers(model, problem, X, y)

    def open_fold(self, number: int) -> AbstractContextManager[None]:
        """Within this context, searches belong to the cross-validation fold `number`."""
        return self.open_auxiliary_fit(f"fold {number}")

    @contextmanager
    def open_auxiliary_fit(self, name: str) -> Iterator[None]:
        """Within this context, searches are not those of the delivered model, and have labels of their own."""
        self._fold_suffix = f" ({name})"
        try:
            yield
        finally:
            self._fold_suffix = ""

    def run_refit[Model](self, fit: Callable[[], Model]) -> Model | None:
        """Call `fit`, whose searches each refit the front of the earlier search with their label to the new rows.

        Return None if an interrupt or the time limit cancels a refit, or if no formula is valid on the new rows.
        A refit has no state in `runs`.
        """
        self._is_refitting = True
        try:
            return None if self.is_interrupted else fit()
        except SearchCancelled, InputError:
            return None
        finally:
            self._is_refitting = False

    def _refit_front(
        self,
        label: str,
        settings: Settings,
        X: Floats,
        y: Floats,
        weights: Any,
        names: Sequence[str],
        noise: NoiseInference,
        groups: np.ndarray | None,
    ) -> RegressionModel:
        """Restart the search `label` from its front, and finalize it without running a generation."""
        run = self.runs[label]
        if groups is not None:  # the state also holds which constants vary
            grouped = GroupedProblem(settings, X, y, weights, names, groups)
            model = grouped.refit(settings, run, noise)
            self.seconds += grouped.problem.deadline.elapsed
            return _locate_outliers(model, grouped.problem, X, y)
        problem = settings.problem(*merge_duplicate_rows(X, y, weights), names)
        # A saved front would be inherited as it is, whereas the formulas of a state only seed the restart.
        state = DiscardedState((run.front.formulas,))
        start = replace(SearchRun.create_empty(problem), state=state, generation=0, pilot=run.pilot)
        model, run = fit_regression(settings, problem, (), start, noise)
        self.seconds += problem.deadline.elapsed
        if isinstance(run.state, DiscardedState) or run.ended == "interrupted":
            raise SearchCancelled
        self._record_fallback(label, model, run)
        return _locate_outliers(model, problem, X, y)

    def _record_fallback(self, label: str, model: RegressionModel, run: SearchRun) -> None:
        self.warnings.pop(label, None)
        if _is_fallback(model, run):
            self.warnings[label] = (
                f"The search for {label!r} found no formula as good as the best constant, which is returned as a "
                "fallback. Increase generations or time_limit."
            )

    def _adjust_budget(self, settings: Settings, start: SearchRun) -> Settings:
        """Return `settings` with the generation and time limits for a search that continues from `start`."""
        if self.has_total_time_limit and settings.time_limit is not None:
            settings = replace(settings, time_limit=max(0.0, settings.time_limit - start.seconds))
        limit, unsolved = settings.max_generations, [run for run in self._earlier_runs if not run.solved]
        if limit is None or not (self.requests_generations and unsolved):
            return settings
        stops_when_settled = settings.has_default_budget
        if all(run.ended and (run.generation >= limit or (run.settled and stops_when_settled)) for run in unsolved):
            self.extended_generations = max(run.generation for run in unsolved) + limit
            return replace(settings, generations=self.extended_generations)
        return settings

    def _find_start(self, label: str, problem: Problem) -> SearchRun | None:
        """Return the run that the search `label` continues from, after checking that `problem` has its data."""
        start, objective = self.runs.get(label), problem.objective
        is_earlier_fit_complete = self._earlier_runs and all(run.ended for run in self._earlier_runs)
        require(start or self._fold_suffix or not is_earlier_fit_complete, self.changed_data_message)
        fingerprint = compute_fingerprint(problem.names, problem.X, objective.target, objective.weights)
        if self.fingerprints.setdefault(label, fingerprint) != fingerprint:
            # Another version or platform can derive other training rows, such as derivatives, from the same input.
            has_same_variables = start and start.front.formulas.names == problem.names
            require(self._is_input_verified and has_same_variables, self.changed_data_message)
            start = self.runs[label] = replace(self.runs[label], state=DiscardedState(), solved=False, settled=False)
            self.fingerprints[label] = fingerprint
        return start


def _prepare_search(
    settings: Settings, X: Floats, y: Floats, weights: Any, names: Sequence[str], groups: np.ndarray | None
) -> tuple[Problem, Callable[..., tuple[RegressionModel, SearchRun]]]:
    """Return the problem of the distinct rows, and `fit_regression` or its equivalent for `groups`."""
    if groups is None:
        return settings.problem(*merge_duplicate_rows(X, y, weights), names), fit_regression
    grouped = GroupedProblem(settings, X, y, weights, names, groups)
    return grouped.problem, grouped.fit


def _is_fallback(model: RegressionModel, run: SearchRun) -> bool:
    """Return whether `model` is a constant whose loss no formula of the search has reached."""
    if len(model.front) > 1 or model.groups or find_used_columns(model.expression.nodes):
        return False
    return not (run.solved or (run.front.losses <= model.losses[0] + _LOSS_TOLERANCE * abs(model.losses[0])).any())


def _locate_outliers(model: RegressionModel, problem: Problem, X: Floats, y: Floats) -> RegressionModel:
    """Convert `model.outliers` from the rows of `problem`, which are merged and sorted, to those of `X` and `y`."""
    rows = list(model.outliers)
    return replace(model, outliers=find_equal_rows(X, y, problem.X[rows], problem.objective.target[rows]))


def compute_fingerprint(names: Sequence[str], *arrays: Any) -> str:
    """Return the SHA-256 digest of the column `names` and of the shapes and float64 values of `arrays`.

    Checkpoints store the digest, so it is part of the file format.
    """
    digest = hashlib.sha256(repr((tuple(names), [array.shape for array in arrays])).encode())
    for array in arrays:
        for start in range(0, len(array), _HASH_BLOCK_ROWS):  # converting the layout or dtype copies one block only
            digest.update(np.ascontiguousarray(array[start : start + _HASH_BLOCK_ROWS], np.float64).data)
    return digest.hexdigest()
