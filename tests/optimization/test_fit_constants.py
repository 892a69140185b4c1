import numpy as np
import pytest
from scipy.optimize import least_squares

import vgp
from vgp import InputError, Population

NAMES = ["a", "b"]
RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 2, (150, 2))
Y = 3 * np.exp(-2 * X[:, 0]) + X[:, 1] / (0.5 + X[:, 1]) + RNG.normal(0, 0.01, len(X))
WEIGHTS = RNG.uniform(0.5, 2, len(X))
FORMULAS = [
    "1.1*exp(-1.2*a) + b/(1.3 + b)",
    "(0.3 + b*0.2) - (sin(0.7*a) - 1.5)*(a**0.5 - 2*b)",
    "aq(2, a*0.9) + (1.5*b + 0.4)/(2.5 + 0.2*a)",
    "a*b",
    "0.5",
    "log(-1*a)",
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 1e-3)])
def test_the_optimum_equals_that_of_scipy(backend, dtype, tolerance):
    def compute_residuals(c):
        return np.sqrt(WEIGHTS / WEIGHTS.sum()) * (c[0] * np.exp(c[1] * X[:, 0]) + X[:, 1] / (c[2] + X[:, 1]) - Y)

    trees = Population.parse(FORMULAS[:1], NAMES)
    _, losses = vgp.fit_constants(trees, X, Y, iterations=30, sample_weight=WEIGHTS, backend=backend, dtype=dtype)
    assert losses == pytest.approx([2 * least_squares(compute_residuals, [1.1, -1.2, 1.3]).cost], rel=tolerance)


@pytest.mark.parametrize("loss", ["rmse", "mae", "huber(0.1)"])
def test_each_step_equals_that_of_the_numpy_back_end(backend, loss):
    trees = Population.parse(FORMULAS, NAMES)
    _, expected = vgp.fit_constants(trees, X, Y, loss, iterations=4)
    fitted, losses = vgp.fit_constants(trees, X, Y, loss, iterations=4, backend=backend)
    np.testing.assert_allclose(losses, expected, rtol=1e-6)
    np.testing.assert_allclose(vgp.score(fitted, X, Y, loss), losses, rtol=1e-10)
    assert (losses < vgp.score(trees, X, Y, loss)).tolist() == [True, True, True, False, True, False]


def test_many_linear_constants_equal_lstsq(backend):
    design = np.random.default_rng(1).normal(size=(100, 35))
    names = [f"x{index}" for index in range(35)]
    trees = Population.parse([" + ".join(f"0.5*{name}" for name in names)], names)
    fitted, _ = vgp.fit_constants(trees, design, Y[:100], iterations=3, backend=backend)
    np.testing.assert_allclose(fitted[0](design), design @ np.linalg.lstsq(design, Y[:100])[0], atol=1e-6)


def test_a_row_of_weight_zero_is_ignored(backend):
    trees, weights = Population.parse(["2*log(1.5*a)"], ["a"]), [1, 1, 0, 1]
    inputs = np.array([[1.0], [2.0], [-1.0], [5.0]])
    fitted, _ = vgp.fit_constants(
        trees, inputs, 3 * np.log(2 * abs(inputs[:, 0])), sample_weight=weights, backend=backend
    )
    assert f"{fitted[0]:.5}" == "3*log(2*a)"


def test_an_empty_population_stays_empty(backend):
    fitted, losses = vgp.fit_constants(Population.parse([], NAMES), X, Y, backend=backend)
    assert len(fitted) == len(losses) == 0


@pytest.mark.parametrize("options", [{"iterations": -1}, {"iterations": 2.5}, {"dtype": "longdouble"}])
def test_an_invalid_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        vgp.fit_constants(Population.parse(FORMULAS, NAMES), X, Y, **options)
