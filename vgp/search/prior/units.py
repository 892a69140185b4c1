"""Physical units: the user's specification, and its representation as exponent vectors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError, require
from vgp.formatting import format_names

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Units:
    """The physical units of the data. With them, every formula on the Pareto front is dimensionally consistent.

    Pint parses each unit string, such as ``"kg*m/s^2"``. ``"1"`` and ``""`` are dimensionless. ``"C"`` is the coulomb
    and ``"F"`` the farad: write ``"degC"`` and ``"degF"`` for temperatures. A fitted regressor's ``unit_notes_`` states
    how each string was parsed.

    Parameters
    ----------
    inputs : mapping of str to str, or sequence of str
        The unit of every column, by name or in column order.
    target : str
        The unit of the target.
    strict : bool, default False
        If True, constants are dimensionless, and units with an offset such as ``"degC"`` are rejected. If False, each
        constant has whatever unit the formula requires.

    Examples
    --------
    >>> units = Units({"v": "m/s", "t": "s"}, target="m", strict=True)
    """

    inputs: Mapping[str, str] | Sequence[str] | None = None
    target: str | None = None
    strict: bool = False


class _ParsedUnit(NamedTuple):
    exponents: dict[str, float]  # by the name of each unit in the string
    dimensions: dict[str, float]  # the exponent of each base dimension
    log_scale: float  # the logarithm of the conversion factor to root units
    has_offset: bool  # as for degrees Celsius
    description: str  # the full name, and the value in SI base units if that differs


class UnitSpace:
    """The units of a problem as exponent vectors. The basis is the units that the user wrote, so output uses those.

    Parameters
    ----------
    units : Units
        The specification to validate and parse.
    names : sequence of str
        The names of the columns.

    Attributes
    ----------
    strict : bool
        Whether constants must be dimensionless.
    basis : list of str
        Pint's name of each basis unit.
    columns : ndarray of shape (column_count, basis_size)
        The unit of each column.
    target, dimensionless : ndarray of shape (basis_size,)
        The unit of the target, and the zero vector.
    dimension_matrix : ndarray of shape (basis_size, dimension_count)
        The linear map from a unit to its exponents of the base dimensions.

    Raises
    ------
    InputError
        If a unit is missing or cannot be parsed, or if it has an offset and `units` is strict.
    """

    def __init__(self, units: Units, names: Sequence[str]) -> None:
        require(isinstance(units, Units), f"units must be a vgp.Units, not {units!r}.")
        require(units.target is not None, "units.target is required. Use '1' if the target is dimensionless.")
        self._names = tuple(names)
        self._texts = [str(text) for text in (*_order_input_units(units.inputs, names), units.target)]
        parsed_units = [_parse_unit(text) for text in self._texts]
        for text, unit in zip(self._texts, parsed_units, strict=True):
            message = f"The unit {text!r} has an offset, which strict=True does not allow. Use an absolute unit."
            require(not (units.strict and unit.has_offset), message)
        self.strict = bool(units.strict)
        self.basis = list(dict.fromkeys(name for unit in parsed_units for name in unit.exponents))
        vectors = _build_matrix([unit.exponents for unit in parsed_units], self.basis)
        self.columns, self.target, self.dimensionless = vectors[:-1], vectors[-1], np.zeros(len(self.basis))
        dimensions = [_parse_unit(name).dimensions for name in self.basis]
        self.dimension_matrix = _build_matrix(dimensions, sorted({name for each in dimensions for name in each}))
        self._log_scales = np.array([_parse_unit(name).log_scale for name in self.basis])

    def describe_units(self) -> list[str]:
        """Return one sentence for each distinct unit string: the columns that have it, and how Pint parsed it.

        A valid symbol may not mean what the user intended: "C" is the coulomb, and "pH" the picohenry.
        """
        names_by_text: dict[str, list[str]] = {text: [] for text in self._texts}
        for name, text in zip(self._names, self._texts[:-1], strict=True):
            names_by_text[text].append(name)
        notes = []
        for text, names in names_by_text.items():
            subjects = filter(None, [format_names(names), "the target" if text == self._texts[-1] else ""])
            notes.append(f"Read the unit {text!r} of {' and '.join(subjects)} as {_parse_unit(text).description}.")
        return notes

    def is_dimensionless(self, unit: Floats) -> bool:
        """Return whether all base dimensions of `unit` cancel."""
        return bool((np.abs(unit @ self.dimension_matrix) < _TOLERANCE).all())

    def is_one(self, unit: Floats) -> bool:
        """Return whether `unit` is dimensionless with a conversion factor of 1, which km/m is not."""
        return self.is_dimensionless(unit) and bool(abs(unit @ self._log_scales) < _TOLERANCE)

    def format_unit(self, unit: Floats) -> str:
        """Return `unit` as a string such as ``"m/s^2"``, or ``""`` if it equals 1."""
        if self.is_one(unit):
            return ""
        numerator, denominator = list[str](), list[str]()
        for name, exponent in zip(self.basis, unit.tolist(), strict=True):
            if abs(exponent) > _TOLERANCE:
                power = "" if (magnitude := round(abs(exponent), 9)) == 1 else f"^{magnitude:.4g}"
                (numerator if exponent > 0 else denominator).append(f"{get_unit_registry().Unit(name):~}{power}")
        return "/".join(["*".join(numerator) or "1", *denominator])


@cache
def get_unit_registry() -> Any:
    """Return the shared Pint registry. The first call imports Pint and parses its definitions, which is slow."""
    import pint  # not in __lazy_modules__, which Python 3.14 ignores: every search would pay for the import

    return pint.UnitRegistry()


def _order_input_units(inputs: Mapping[str, str] | Sequence[str] | None, names: Sequence[str]) -> Sequence[str]:
    if not isinstance(inputs, Mapping):
        is_complete = isinstance(inputs, list | tuple) and len(inputs) == len(names)
        require(is_complete, f"units.inputs must give a unit for each of the {len(names)} columns, not {inputs!r}.")
        return list(inputs or ())
    missing = [name for name in names if name not in inputs]
    require(not missing, f"units.inputs has no unit for {', '.join(missing[:20])}. Use '1' for a dimensionless column.")
    return [inputs[name] for name in names]


def _build_matrix(rows: Sequence[Mapping[str, float]], keys: Sequence[str]) -> Floats:
    return np.array([[row.get(key, 0.0) for key in keys] for row in rows], float).reshape(len(rows), len(keys))


@cache
def _parse_unit(text: str) -> _ParsedUnit:
    try:
        unit = get_unit_registry().parse_units(text)
        zero, one = (get_unit_registry().Quantity(value, unit) for value in (0.0, 1.0))
        offset, base = zero.to_root_units().magnitude, one.to_base_units()
        log_scale = math.log(one.to_root_units().magnitude - offset)
        si_value = "" if offset or base.units == unit else f" ({base:.6g~C})"
        description = f"{unit:C}{si_value}".replace("**", "^")
        return _ParsedUnit(dict(one.unit_items()), dict(unit.dimensionality), log_scale, offset != 0, description)
    except Exception as error:  # Pint and its tokenizer raise many exception types
        raise InputError(f"Cannot parse the unit {text!r}: {error}") from None
