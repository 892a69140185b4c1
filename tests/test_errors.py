"""Range checks of options."""

from types import SimpleNamespace

import pytest

from vgp.errors import InputError, require_range


def test_range_includes_its_bounds():
    options = SimpleNamespace(low=1, high=5, missing=None, above=6)
    with pytest.raises(InputError, match=r"^above must be an integer from 1 to 5, not 6\.$"):
        require_range(options, 1, 5, "low", "high", "missing", "above", allow_none=True)


@pytest.mark.parametrize(("value", "low"), [(2.0, 1), (None, 1), ("2", 1.0), (float("nan"), 1.0), (0.5, 1.0)])
def test_wrong_type_or_value_is_rejected(value, low):
    with pytest.raises(InputError, match="size must be"):
        require_range(SimpleNamespace(size=value), low, 5, "size")
