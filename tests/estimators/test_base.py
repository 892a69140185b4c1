import inspect

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from vgp import SymbolicClassifier, SymbolicDynamics, SymbolicForecaster, SymbolicRegressor, SymbolicTransformer

X = np.ones((10, 2))
REQUIRED_ARGUMENTS = {
    **dict.fromkeys(("y", "t", "x0"), X[:, 0]),
    "X": X,
    "train": (X, X[:, 0]),
    "path": "output",
    "choice": 0,
    "variable": "x0",
    "start": 5,
}
PUBLIC_MEMBERS = [
    (estimator_class, name)
    for estimator_class in (
        SymbolicClassifier,
        SymbolicDynamics,
        SymbolicForecaster,
        SymbolicRegressor,
        SymbolicTransformer,
    )
    for base in estimator_class.__mro__
    if base.__module__.startswith("vgp.estimators")
    for name, member in vars(base).items()
    if not name.startswith(("_", "fit", "set_")) and (inspect.isfunction(member) or name.endswith("_"))
]


@pytest.mark.parametrize(("estimator_class", "name"), PUBLIC_MEMBERS)
def test_public_member_raises_before_fit(estimator_class, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NotFittedError):
        method = getattr(estimator_class(), name)  # an attribute raises here
        parameters = inspect.signature(method).parameters.items()
        method(**{key: REQUIRED_ARGUMENTS[key] for key, value in parameters if value.default is value.empty})
