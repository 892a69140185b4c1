"""Formatting of counts, names and line numbers for messages."""

from collections.abc import Iterable, Sequence

from vgp.arrays import Ints

_MAX_TEXT_LENGTH = 80
_MAX_LINE_NUMBER_COUNT = 8


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized with an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Iterable[str], max_count: int = 30) -> str:
    """Return the first `max_count` of `names`, quoted and comma-separated, and the number of omitted names."""
    names = list(names)
    return _join_truncated([repr(truncate_text(name)) for name in names[:max_count]], len(names))


def format_line_numbers(lines: Sequence[int] | Ints) -> str:
    """Return the ascending line numbers `lines` as "line 3", "lines 3, 7" or, if consecutive, "lines 3 to 9"."""
    if len(lines) > 2 and lines[-1] - lines[0] == len(lines) - 1:
        return f"lines {lines[0]} to {lines[-1]}"
    return f"line{'' if len(lines) == 1 else 's'} {format_integers(lines)}"


def format_integers(integers: Sequence[int] | Ints) -> str:
    """Return the first eight of `integers`, comma-separated, and the number of omitted ones."""
    return _join_truncated(list(map(str, integers[:_MAX_LINE_NUMBER_COUNT])), len(integers))


def format_row_indices(indices: Ints) -> str:
    """Return zero-based row `indices` as "index 3" or "indices 3, 7"."""
    numbers = _join_truncated(list(map(str, indices[:_MAX_LINE_NUMBER_COUNT])), len(indices))
    return f"{'index' if len(indices) == 1 else 'indices'} {numbers}"


def truncate_text(text: str) -> str:
    """Return `text` limited to 80 characters, ending in "..." if it was truncated."""
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."


def _join_truncated(items: list[str], total_count: int) -> str:
    omitted_count = total_count - len(items)
    return ", ".join(items) + (f" and {omitted_count:,} more" if omitted_count else "")
