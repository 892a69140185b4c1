"""Formatting of message fragments."""

import pytest

from vgp.formatting import format_count, format_line_numbers, format_names


def test_count_is_pluralized_and_grouped():
    assert [format_count(count, "row") for count in (0, 1, 1200)] == ["0 rows", "1 row", "1,200 rows"]


def test_long_names_and_lists_are_truncated():
    assert format_names(["a", "b" * 81, "c", "d"], max_count=2) == f"'a', '{'b' * 77}...' and 2 more"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([3], "line 3"),
        ([3, 4], "lines 3, 4"),
        ([3, 4, 5], "lines 3 to 5"),
        (range(1, 20, 2), "lines 1, 3, 5, 7, 9, 11, 13, 15 and 2 more"),
    ],
)
def test_line_numbers_are_listed_or_given_as_a_range(lines, expected):
    assert format_line_numbers(lines) == expected
