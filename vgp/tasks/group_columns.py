"""The selection of the group column, which both front ends take out of their table before they encode it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from vgp.tasks.group_fitting import supports_groups
from vgp.tasks.group_labels import convert_labels, is_group_column
from vgp.tasks.settings import Settings


class GroupColumns(NamedTuple):
    """The result of `detect_group_columns`."""

    column: str | None  # that becomes the groups
    excluded: list[str]  # further columns of numeric labels, which are no quantities either
    notes: list[str]


def detect_group_columns(settings: Settings, columns: Mapping[str, Any], has_groups: bool) -> GroupColumns:
    """Find the label columns among `columns`. Unless `has_groups`, the first of them becomes the groups.

    A column that the form, a guess or the units name is a variable, as is one that the constraints name.
    """
    prior = " ".join(map(str, [settings.form, settings.guesses, settings.units, settings.constraints]))
    names = [name for name in columns if not re.search(rf"(?<!\w){re.escape(name)}(?![\w=(])", prior)]
    names = [name for name in names if is_group_column(name, columns[name])]
    column = names.pop(0) if names and not has_groups and supports_groups(settings) else None
    excluded = [name for name in names if not any(isinstance(label, str) for label in convert_labels(columns[name]))]
    notes = [f"Excluded column {name!r}: it holds labels, not quantities." for name in excluded]
    if column:
        notes.insert(0, f"Column {column!r} holds labels, so it defines groups, between which constants can vary.")
    return GroupColumns(column, excluded, notes)
