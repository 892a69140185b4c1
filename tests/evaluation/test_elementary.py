"""The Numba back end's own functions, against NumPy at a higher precision."""

import numpy as np
import pytest
from random_trees import EDGE_VALUES

import vgp
from vgp.evaluation.llvm import interpreters, kernels
from vgp.evaluation.llvm.primitives import PRIMITIVES
from vgp.operators.derivatives import CONDITIONS, get_supported_primitives

pytestmark = pytest.mark.parametrize("dtype", ["float64", "float32"])

MAX_ULP = {"sin": 3, "cos": 3, "tan": 5, "exp": 2, "log": 3, "tanh": 4, "atan": 3, "asin": 4, "acos": 4}


def sample_full_range(dtype, count=30_000):
    """Random bit patterns, typical magnitudes, and the neighbors of points where argument reduction cancels."""
    rng, finfo = np.random.default_rng(0), np.finfo(dtype)
    half_pi_multiples = np.pi / 2 * np.append(np.arange(2000), np.rint(np.geomspace(2000, 1e17, 2000)))
    exp_limits = np.log([finfo.max, finfo.smallest_normal, finfo.smallest_subnormal])
    worst_case_reductions = [np.ldexp(6381956970095103, 797), np.ldexp(16367173.0, 72)]
    edges = np.concatenate(
        (half_pi_multiples, exp_limits, worst_case_reductions, EDGE_VALUES, [finfo.max, finfo.smallest_subnormal])
    ).astype(dtype)
    edges = np.concatenate((edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)))
    patterns = np.frombuffer(rng.bytes(count * finfo.dtype.itemsize), dtype)
    typical = [rng.uniform(-scale, scale, count // 4).astype(dtype) for scale in (1, 10, 110, 800)]
    return np.concatenate((patterns, edges, -edges, *typical))


def assert_within_ulp(actual, exact, max_ulp):
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]))
    spacing = np.abs(rounded) - np.nextafter(np.abs(rounded), -1)
    assert (np.abs(actual - exact) / spacing)[~special].max() <= max_ulp


@pytest.mark.parametrize("name", MAX_ULP)
@np.errstate(all="ignore")
def test_functions_are_within_their_ulp_bounds(name, dtype):
    x = sample_full_range(dtype)
    actual = vgp.evaluate(vgp.Population.parse([f"{name}(x)"], ["x"]), x[:, None], backend="numba", dtype=dtype)[0]
    assert_within_ulp(actual, getattr(np, name)(x.astype(np.longdouble)), MAX_ULP[name])


@np.errstate(all="ignore")
def test_powers_are_accurate_up_to_overflow_and_follow_the_rules_for_signs(dtype):
    rng, power = np.random.default_rng(0), vgp.Population.parse(["a**b"], ["a", "b"])
    base = np.concatenate((sample_full_range(dtype), rng.uniform(0.5, 2, 20_000).astype(dtype)))
    typical = np.where(rng.random(len(base)) < 0.5, rng.integers(-8, 9, len(base)), rng.normal(0, 3, len(base)))
    extreme = rng.uniform(-1.1, 1.1, len(base)) * np.log(np.finfo(dtype).max) / np.log(np.abs(base))
    for pairs, max_ulp in (((base, typical), 2), ((base, extreme), 16), (np.meshgrid(EDGE_VALUES, EDGE_VALUES), 1)):
        X = np.reshape(pairs, (2, -1)).T.astype(dtype) * 1  # the product makes signalling NaNs quiet
        actual = vgp.evaluate(power, X, backend="numba", dtype=dtype)[0]
        assert_within_ulp(actual, np.power(*X.T.astype(np.longdouble)), max_ulp)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*PRIMITIVES, *get_supported_primitives()} - {"where"}))
@np.errstate(all="ignore")
def test_every_primitive_that_a_user_may_call_equals_numpy(name, dtype):
    def definition(xp, a, b):
        if name.startswith("logical"):
            a, b = a > 0, b > 0
        result = getattr(xp, name)(*(a, b)[: getattr(getattr(np, name), "nin", 1)])
        return xp.where(result, 1.0, 0.0) if name in CONDITIONS else result

    a, b = (grid.ravel().astype(dtype) for grid in np.meshgrid(*[[*EDGE_VALUES, 0.3, -0.7, 2.5, 1e-9]] * 2))
    actual = np.empty_like(a)
    call = kernels.get_elementwise_kernel(definition, 2, dtype), actual.ctypes.data, a.ctypes.data, b.ctypes.data, 0, 0
    interpreters.run_calls(1, call, len(a))
    finfo = np.finfo(dtype)
    np.testing.assert_allclose(actual, definition(np, a, b), rtol=8 * finfo.eps, atol=2 * finfo.smallest_subnormal)
