import ctypes
import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vgp.random_streams import ENGINES, GENERATORS, SEED_MODULUS, create_streams

seeds = st.integers(1, SEED_MODULUS - 1)


def draw_outputs(engine, seed, count):
    blocks, values = ENGINES[engine].generate_blocks(seed), []
    while len(values) < count:
        values += next(blocks).tolist()
    return values[:count]


@pytest.mark.parametrize(
    ("engine", "default_seed", "expected"),
    [
        ("minstd0", 1, 1043618065),
        ("minstd", 1, 399268537),
        ("mt19937", 5489, 4123659995),
        ("ranlux24", 19780503, 9901578),
        ("ranlux48", 19780503, 249142670248501),
    ],
)
def test_10000th_output_matches_cpp_standard(engine, default_seed, expected):
    assert draw_outputs(engine, default_seed, 10_000)[-1] == expected


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries implement rand differently")
@given(seeds)
def test_rand_matches_glibc(seed):
    libc = ctypes.CDLL(None)
    libc.srand(seed)
    assert draw_outputs("rand", seed, 1200) == [libc.rand() for _ in range(1200)]


@given(seeds)
def test_ranlux24_matches_scalar_subtract_with_carry(seed):
    words = [seed * pow(40014, index + 1, SEED_MODULUS) % SEED_MODULUS % 2**24 for index in range(24)]
    carry = words[-1] == 0
    for _ in range(3 * 223):
        difference = words[-10] - words[-24] - carry
        carry = difference < 0
        words.append(difference % 2**24)
    assert draw_outputs("ranlux24", seed, 69) == np.reshape(words[24:], (3, 223))[:, :23].ravel().tolist()


@pytest.mark.parametrize("generator", GENERATORS)
def test_streams_are_uniform_and_uncorrelated(generator):
    values = np.array([stream.random(20_000) for stream in create_streams(generator, np.random.default_rng(0), 8)])
    assert values.min() >= 0 and values.max() < 1
    # Both tolerances are seven standard deviations, since "device" is unseeded.
    assert np.abs(np.histogram(values, 10, (0, 1))[0] - 16_000).max() < 7 * 120
    assert np.abs(np.corrcoef(values) - np.eye(8)).max() < 7 / 20_000**0.5


@pytest.mark.parametrize("generator", [name for name in GENERATORS if name != "device"])
def test_stream_is_independent_of_request_sizes(generator):
    single, chunked = (create_streams(generator, np.random.default_rng(1), 1)[0] for _ in range(2))
    chunks = [chunked.random(size).ravel() for size in (0, 3, (2, 600), 1, 5000)]
    np.testing.assert_array_equal(np.concatenate(chunks), single.random(6204))


def test_integers_and_uniform_cover_their_ranges():
    (stream,) = create_streams("minstd", np.random.default_rng(0), 1)
    assert set(stream.integers(3, size=200)) == {0, 1, 2}
    assert set(stream.integers(2, 4, 200)) == {2, 3}
    assert set(np.floor(stream.uniform(-2, 1, 200))) == {-2, -1, 0}
