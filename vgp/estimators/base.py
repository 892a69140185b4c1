"""The base class of the estimators: parameters, warm starts, feature matching, saving and loading."""

import contextlib
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted, check_random_state

from vgp.arrays import Floats
from vgp.errors import ExtrapolationWarning, require
from vgp.expressions import Expression
from vgp.formatting import format_count, format_row_indices
from vgp.progress import show_progress
from vgp.search import ALGORITHMS, Algorithm, SearchRun, get_algorithm
from vgp.search.deadline import handle_stop_signals
from vgp.storage import Checkpoint, SavedModel, load_model, save_model
from vgp.storage.options import deserialize_algorithm, select_displayed_options, serialize_options
from vgp.tasks.imputation import Imputation
from vgp.tasks.prediction_checks import TrainingRanges, describe_nonfinite_rows
from vgp.tasks.runner import FitResult
from vgp.tasks.session import FitSession
from vgp.tasks.settings import RESUME_OVERRIDABLE_SETTINGS, SearchOptions, Settings

_CHANGED_DATA_MESSAGE = (
    "warm_start=True requires the same data as the previous fit, and cannot continue with other data. "
    "Set warm_start=False to start a new search."
)
_ESTIMATOR_CLASSES: dict[str, type[SymbolicEstimator[Any]]] = {}  # by `kind`
# A cache for each estimator's current `model_`. It is no attribute, because `predict` must not change the estimator.
_TRAINING_RANGES: WeakKeyDictionary[object, tuple[object, TrainingRanges]] = WeakKeyDictionary()


@dataclass(eq=False, repr=False, kw_only=True)
class EstimatorParameters(SearchOptions):
    """The generated `__init__` names each parameter and stores it unchanged, as scikit-learn requires."""

    random_state: Any = None
    warm_start: bool = False
    verbose: bool = False


class SymbolicEstimator[Model](EstimatorParameters, BaseEstimator):  # type: ignore[misc]
    """A subclass sets `kind`. Its `fit` converts the arguments to a `Dataset` and runs its task in `_open_session`."""

    kind: ClassVar[str]  # the task's name, as in model.json
    _warm_start_overridable: ClassVar[tuple[str, ...]] = (*RESUME_OVERRIDABLE_SETTINGS, "warm_start", "verbose")
    targets_: tuple[str, ...]
    _feature_names: tuple[str, ...]  # the variables of the formulas
    _input_names: tuple[str, ...]  # those of them that are not indicators of missing values

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            _ESTIMATOR_CLASSES.setdefault(cls.kind, cls)

    @cached_property
    def model_(self) -> Model:
        """The fitted model, as the task in `vgp.tasks` returns it."""
        # `fit` assigns an instance attribute that shadows this, so every use before it raises the same error.
        raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    @property
    def runs_(self) -> dict[str, SearchRun]:
        """Each search by its label, with its `generation`, `history`, `seconds` and the reason it `ended`.

        It is empty for a model from `vgp.load`.
        """
        check_is_fitted(self)
        return {} if self._checkpoint is None else self._checkpoint.runs

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model as JSON, which `vgp.load` and `task=predict` read.

        Parameters
        ----------
        path : str or path-like
            The file to write. It holds the formulas and the parameters, but not the state of the search.
        """
        check_is_fitted(self)
        saved = SavedModel(
            self.kind,
            self._feature_names,
            self.targets_,
            self.model_,
            self._serialized_parameters,
            self._encoding,
            named=hasattr(self, "feature_names_in_"),
            ranges=self._feature_ranges,
            imputation=self._imputation,
        )
        save_model(Path(path).expanduser(), saved)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _render_formulas(self) -> str:
        """Return the HTML that a notebook shows above scikit-learn's diagram of the fitted estimator."""
        raise NotImplementedError

    def _repr_html_inner(self) -> str:
        return (self._render_formulas() if self.__sklearn_is_fitted__() else "") + str(super()._repr_html_inner())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return bundle | ({"text/html": self._repr_html_inner()} if "text/html" in bundle else {})

    @property
    def _displayed_settings(self) -> dict[str, Any]:
        return select_displayed_options(self._serialized_parameters)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    @contextlib.contextmanager
    def _open_session(self) -> Iterator[tuple[FitSession, Settings]]:
        """Within this, Ctrl-C ends the searches and keeps their results, and an exception restores the estimator."""
        previous_state = dict(vars(self))
        try:
            earlier = self._checkpoint if self._is_warm else None
            require(earlier or not self._is_warm, "A loaded model holds no search to continue. Set warm_start=False.")
            settings = self._build_options(Settings, seed=self._draw_seed(earlier))
            parameters = self.get_params(deep=False) | vars(settings) | {"algorithm": get_algorithm(self.algorithm)}
            del parameters["random_state"]
            self._serialized_parameters: dict[str, Any] = serialize_options(parameters)
            checkpoint = self._continue_checkpoint(earlier) if earlier else Checkpoint(self._serialized_parameters)
            self._checkpoint: Checkpoint | None = checkpoint
            self._encoding: Any = self._encoding if earlier else None
            self._input_warnings: list[str] = []
            session = FitSession(
                runs=checkpoint.runs,
                fingerprints=checkpoint.fingerprints,
                observers=[show_progress] if self.verbose else [],
                on_note=partial(print, file=sys.stderr) if self.verbose else None,
                changed_data_message=_CHANGED_DATA_MESSAGE,
            )
            with handle_stop_signals(signal.SIGINT):
                yield session, settings
                is_interrupted = session.is_interrupted
        except BaseException:
            self.__dict__ = previous_state
            raise
        if is_interrupted and _is_in_scikit_learn_loop():
            raise KeyboardInterrupt  # the loop would score the unfinished model and start the next fit
        if is_interrupted:
            message = f"The fit was interrupted after {session.seconds:.2f} s, and keeps the best model found so far."
            warn_caller(message, ConvergenceWarning)
        elif messages := [*self._input_warnings, *session.warnings.values()]:
            warn_caller(" ".join(messages), UserWarning)

    def _check_predictions(self, X: Floats, predictions: Floats, fallback_messages: Sequence[str] = ()) -> Floats:
        """Return `predictions` with NaN in the rows that lack an input, after one warning for all unreliable rows."""
        ranges = self._get_training_ranges()
        if ranges.contains_rows(X) and not (
            fallback_messages or describe_nonfinite_rows(predictions, format_row_indices)
        ):
            return predictions
        is_incomplete, failures = ranges.find_incomplete_rows(X), list(fallback_messages)
        if len(rows := np.flatnonzero(is_incomplete)):
            predictions[rows] = np.nan  # a protected operator or a fallback value would hide the missing input
            count = format_count(len(rows), "row")
            failures.append(f"There is no prediction for {count} with a missing input ({format_row_indices(rows)}).")
        failures += describe_nonfinite_rows(predictions, format_row_indices, ~is_incomplete)
        if sentences := failures + ranges.describe_extrapolation(X, format_row_indices):
            warn_caller(" ".join(sentences), UserWarning if failures else ExtrapolationWarning)
        return predictions

    def _get_training_ranges(self) -> TrainingRanges:
        model, ranges = _TRAINING_RANGES.get(self, (None, None))
        if ranges is None or model is not self.model_:
            _TRAINING_RANGES[self] = self.model_, (ranges := TrainingRanges(self._formulas, self._feature_ranges))
        return ranges

    @property
    def _formulas(self) -> Sequence[Expression]:
        """The formulas that a prediction evaluates."""
        raise NotImplementedError

    def _build_options[Options](self, options_class: type[Options], **extra: Any) -> Options:
        """Return the dataclass `options_class`, filled in from the parameters that have the names of its fields."""
        parameters = self.get_params(deep=False)
        names = [option.name for option in fields(options_class)]  # type: ignore[arg-type]
        return options_class(**{name: parameters[name] for name in names if name in parameters}, **extra)

    def _draw_seed(self, earlier: Checkpoint | None) -> int:
        """Return an integer `random_state`, or else the seed of the `earlier` fit, or else a random seed."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if earlier:
            return int(earlier.config["seed"])
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _continue_checkpoint(self, earlier: Checkpoint) -> Checkpoint:
        """Return a copy of `earlier` with the current parameters, which must define the same search."""
        changed = [
            name
            for name, value in self._serialized_parameters.items()
            if name not in self._warm_start_overridable and value != earlier.config[name]
        ]
        require(
            not changed, f"warm_start=True cannot continue with another {', '.join(changed)}. Set warm_start=False."
        )
        return Checkpoint(self._serialized_parameters, dict(earlier.fingerprints), dict(earlier.runs))

    def _store_result(self, result: FitResult[Any, Any]) -> None:
        self.model_, self.targets_ = result.model, result.dataset.target_names
        self._store_variables(result.feature_names, result.feature_ranges, result.imputation)

    def _store_variables(
        self, names: tuple[str, ...], ranges: Sequence[Sequence[float]], imputation: Imputation | None
    ) -> None:
        self._feature_names, self._feature_ranges, self._imputation = names, ranges, imputation
        self._input_names = names[: len(names) - len(imputation.indicator_indices if imputation else ())]

    def _store_feature_names(self, names: Sequence[str]) -> None:
        self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)

    def _restore(self, saved: SavedModel) -> None:
        self.model_, self.targets_ = saved.model, saved.targets
        self._serialized_parameters, self._encoding, self._checkpoint = saved.settings, saved.encoding, None
        self._store_variables(saved.features, saved.ranges, saved.imputation)
        names = [each["column"] for each in saved.encoding["features"]] if saved.encoding else self._input_names
        self.n_features_in_ = len(names)
        if saved.named:
            self._store_feature_names(names)


def _is_in_scikit_learn_loop() -> bool:
    """Return whether this is one of the jobs of a cross-validation, a parameter search or an ensemble."""
    return any(frame.f_globals.get("__name__") == "sklearn.utils.parallel" for frame, _ in traceback.walk_stack(None))


def warn_caller(message: str, category: type[Warning]) -> None:
    """Attribute the warning to the first frame outside the estimators and the wrappers around their methods."""
    prefixes = Path(__file__).parent, Path(sklearn.__file__).parent, Path(contextlib.__file__).with_suffix("")
    warnings.warn(message, category, skip_file_prefixes=tuple(map(str, prefixes)))


def load(path: str | PathLike[str]) -> Any:
    """Read a fitted estimator from a JSON file. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        A file written by an estimator's `save`, or the directory of a command-line run, or its `model.json`.

    Returns
    -------
    SymbolicRegressor, SymbolicClassifier, SymbolicTransformer, SymbolicForecaster or SymbolicDynamics
        The estimator, with the parameters of the fit. It applies the fit's encoding of text, dates and missing
        values to a data frame. It cannot continue its search with `warm_start`; a pickled estimator can.

    Raises
    ------
    InputError
        If the file cannot be read or is invalid, or uses a custom operator or loss that is not registered.

    Examples
    --------
    >>> import vgp
    >>> vgp.SymbolicRegressor(form="k*x0").fit([[1], [2], [3]], [2, 4, 6]).save("model.json")
    >>> vgp.load("model.json").predict([[10]]).round(6)
    array([20.])
    """
    saved = load_model(Path(path).expanduser())
    message = f"{path} contains a {saved.kind} model, which this version of vgp does not support."
    require(saved.kind in _ESTIMATOR_CLASSES, message)
    estimator = _ESTIMATOR_CLASSES[saved.kind]()
    parameters = saved.settings | {"random_state": saved.settings.get("seed"), "warm_start": False}
    parameters["algorithm"] = _restore_algorithm(saved.settings["algorithm"])
    estimator.set_params(**{name: parameters[name] for name in estimator.get_params(deep=False).keys() & parameters})
    estimator._restore(saved)
    return estimator


def _restore_algorithm(options: dict[str, Any]) -> str | Algorithm[Any]:
    """Return the algorithm's name if `options` are its defaults or it is not registered, and otherwise an object."""
    name: str = options["name"]
    is_customized = name in ALGORITHMS and options != serialize_options(get_algorithm(name))
    return deserialize_algorithm(options) if is_customized else name
