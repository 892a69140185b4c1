"""Seeded random streams from a named generator: one of NumPy's, or one of the C and C++ engines in Brandejsky's study.

Each engine reproduces the original's output bit for bit, but computes a block of outputs at a time.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array, Floats, Ints
from vgp.errors import require

type Blocks = Iterator[NDArray[np.integer[Any]]]
type Shape = int | tuple[int, ...]

SEED_MODULUS = 2_147_483_563
"""The smallest modulus that an engine applies to its seed."""

_BLOCK_SIZE = 512
_MERSENNE_31 = 2**31 - 1


class Engine(NamedTuple):
    """A C or C++ random number engine.

    Attributes
    ----------
    generate_blocks : callable
        Maps a seed in ``range(1, SEED_MODULUS)`` to an infinite iterator over arrays of consecutive outputs.
    output_range : range
        The possible outputs.
    """

    generate_blocks: Callable[[int], Blocks]
    output_range: range


def _generate_lehmer(multiplier: int, modulus: int, state: int) -> Blocks:
    powers = _compute_powers(multiplier, modulus)
    while True:
        yield (block := powers * state % modulus)
        state = block[-1]


@cache
def _compute_powers(multiplier: int, modulus: int) -> NDArray[np.int64]:
    return np.array([pow(multiplier, exponent + 1, modulus) for exponent in range(_BLOCK_SIZE)], np.int64)


def _generate_ranlux(word_bits: int, period: int, used_count: int, seed: int) -> Blocks:
    """Generate subtract-with-carry outputs, keeping the first `used_count` of every `period`.

    The outputs are the digits, least significant first, of the 2-adic number -numerator/modulus. One modular
    multiplication therefore advances the state by a whole period.
    """
    modulus, lag, mask = 2**576 - 2**240 + 1, 576 // word_bits, (1 << word_bits * used_count) - 1
    skip_multiplier, inverse = _compute_ranlux_factors(modulus, word_bits * period, mask)
    # The C++ standard seeds the state from this Lehmer generator, 32 bits at a time.
    seed_words = next(_generate_lehmer(40014, SEED_MODULUS, seed))[: lag * -(-word_bits // 32)].reshape(lag, -1)
    words = [sum(part << 32 * i for i, part in enumerate(parts)) % (1 << word_bits) for parts in seed_words.tolist()]
    state = sum(word << word_bits * i for i, word in enumerate(words))
    numerator = state - (state >> 336) + (words[-1] == 0)
    while True:
        digits = bytearray()
        for _ in range(_BLOCK_SIZE // used_count):
            digits += (numerator * inverse & mask).to_bytes(word_bits * used_count // 8, "little")
            numerator = numerator * skip_multiplier % modulus
        padded = np.zeros((len(digits) * 8 // word_bits, 8), np.uint8)
        padded[:, : word_bits // 8] = np.frombuffer(digits, np.uint8).reshape(len(padded), -1)
        yield padded.view("<i8")[:, 0]


@cache
def _compute_ranlux_factors(modulus: int, skipped_bits: int, mask: int) -> tuple[int, int]:
    return pow(2, -skipped_bits, modulus), pow(-modulus, -1, mask + 1)


def _generate_mt19937(seed: int) -> Blocks:
    twister = np.random.RandomState(seed)  # NumPy's legacy seeding equals the C++ standard's
    while True:
        yield twister.randint(2**32, size=8 * _BLOCK_SIZE, dtype=np.uint32)


def _generate_glibc_rand(seed: int) -> Blocks:
    """Generate the outputs of glibc's `rand`, an additive lagged Fibonacci generator with lags 3 and 31."""
    words = np.concatenate(([seed], next(_generate_lehmer(16807, _MERSENNE_31, seed))[:30]))
    block, discard_count = np.roll(words, -3).astype(np.uint32), 310
    while True:
        block = _build_lag_matrix() @ block[-31:]
        yield block[discard_count:] >> 1
        discard_count = 0


@cache
def _build_lag_matrix() -> NDArray[np.uint32]:
    """Return the matrix that maps the previous 31 words to the next block, modulo 2**32."""
    rows = list(np.eye(31, dtype=np.uint32))
    for _ in range(_BLOCK_SIZE):
        rows.append(rows[-3] + rows[-31])
    return np.array(rows[31:])


def _generate_os_entropy(seed: int) -> Blocks:
    while True:
        yield np.frombuffer(os.urandom(4 * _BLOCK_SIZE), np.uint32)


ENGINES = {
    "minstd0": Engine(partial(_generate_lehmer, 16807, _MERSENNE_31), range(1, _MERSENNE_31)),
    "minstd": Engine(partial(_generate_lehmer, 48271, _MERSENNE_31), range(1, _MERSENNE_31)),
    "ranlux24": Engine(partial(_generate_ranlux, 24, 223, 23), range(2**24)),
    "ranlux48": Engine(partial(_generate_ranlux, 48, 389, 11), range(2**48)),
    "mt19937": Engine(_generate_mt19937, range(2**32)),
    "rand": Engine(_generate_glibc_rand, range(2**31)),
    "device": Engine(_generate_os_entropy, range(2**32)),
}
"""The C and C++ engines by name. "device" ignores its seed."""

_NUMPY_BIT_GENERATORS = {
    "pcg64": np.random.PCG64,
    "pcg64dxsm": np.random.PCG64DXSM,
    "philox": np.random.Philox,
    "sfc64": np.random.SFC64,
}
GENERATORS = (*_NUMPY_BIT_GENERATORS, *ENGINES)
"""The names that `create_streams` accepts."""


class EngineStream:
    """The subset of `numpy.random.Generator` that the searches use. Each number consumes one output of the engine.

    Parameters
    ----------
    engine : Engine
        The source of random integers.
    seed : int
        A seed in ``range(1, SEED_MODULUS)``.
    """

    def __init__(self, engine: Engine, seed: int) -> None:
        self._blocks, self._output_range = engine.generate_blocks(seed), engine.output_range
        self._buffer: Array = np.empty(0)

    def random(self, size: Shape) -> Floats:
        """Return floats that are uniform on [0, 1)."""
        count, blocks, available_count = int(np.prod(size)), [self._buffer], len(self._buffer)
        while available_count < count:
            blocks.append(next(self._blocks))
            available_count += len(blocks[-1])
        outputs = np.concatenate(blocks) if len(blocks) > 1 else self._buffer
        self._buffer = outputs[count:]
        fractions: Floats = (outputs[:count] - self._output_range.start) / len(self._output_range)
        return fractions.reshape(size)

    def uniform(self, low: float, high: float, size: Shape) -> Floats:
        """Return floats that are uniform on [`low`, `high`)."""
        return low + (high - low) * self.random(size)

    def integers(self, low: int, high: int | None = None, size: Shape = 1) -> Ints:
        """Return integers that are uniform on [`low`, `high`), or on [0, `low`) if `high` is None."""
        low, high = (0, low) if high is None else (low, high)
        return low + (self.random(size) * (high - low)).astype(np.intp)


type RandomStream = np.random.Generator | EngineStream


def check_generator(name: str) -> None:
    """Raise `InputError` unless `name` is in `GENERATORS`."""
    require(name in GENERATORS, f"Unknown random generator {name!r}. Choose from: {', '.join(GENERATORS)}")


def create_streams(generator: str, seed_source: np.random.Generator, count: int) -> list[RandomStream]:
    """Create independently seeded streams.

    Parameters
    ----------
    generator : str
        One of `GENERATORS`.
    seed_source : numpy.random.Generator
        Supplies the seeds. It advances by `count` outputs for every `generator`.
    count : int
        The number of streams.

    Returns
    -------
    list of RandomStream
    """
    seeds = seed_source.bit_generator.random_raw(count).tolist()
    if generator in _NUMPY_BIT_GENERATORS:
        return [np.random.Generator(_NUMPY_BIT_GENERATORS[generator](seed)) for seed in seeds]
    return [EngineStream(ENGINES[generator], 1 + seed % (SEED_MODULUS - 1)) for seed in seeds]


def draw_mate_ranks(rng: RandomStream, candidate_count: int, size: Shape) -> Ints:
    """Draw ranks below `candidate_count`, biased toward 0: half are in the first 1/64, and 11% in the last half."""
    return (rng.random(size) ** 6 * candidate_count).astype(np.intp)


def sample_row_indices(row_count: int, max_count: int, seed: int | Sequence[int] = 0) -> Ints:
    """Return a sorted sample of `max_count` distinct indices below `row_count`, or all indices if there are fewer."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))
