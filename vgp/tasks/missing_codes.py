"""The numeric codes for missing values in a model's JSON encoding, which apply to arrays and exports too."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vgp.arrays import Floats

type JsonEncoding = dict[str, Any]


def add_missing_codes(encoding: JsonEncoding, codes: Sequence[float]) -> JsonEncoding:
    """Return `encoding` with `codes` appended to its option `missing`."""
    options = encoding.get("options", {})
    missing = [*options.get("missing", ()), *map(str, codes)]
    return encoding | {"options": options | {"missing": missing}} if codes else encoding


def find_missing_codes(encoding: JsonEncoding | None, names: Sequence[str]) -> tuple[list[float], list[int]]:
    """Return the finite numeric codes of `encoding`, and the indices into `names` of its numeric columns."""
    if not encoding or not (texts := encoding.get("options", {}).get("missing")):
        return [], []
    codes = []
    for text in texts:
        with suppress(ValueError):
            codes.append(float(text))
    numeric_names = {each["column"] for each in encoding["features"] if not each["labels"] and each["origin"] is None}
    return list(filter(math.isfinite, codes)), [index for index, name in enumerate(names) if name in numeric_names]


def mask_missing_codes(X: Floats, encoding: JsonEncoding | None, names: Sequence[str]) -> Floats:
    """Return `X`, whose columns are `names`, with NaN for the codes of `encoding`. `X` is not modified."""
    codes, indices = find_missing_codes(encoding, names)
    if not codes:
        return X
    return np.where(np.isin(X, codes) & np.isin(np.arange(len(names)), indices), np.nan, X)
