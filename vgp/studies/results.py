"""The output of a study."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from vgp.reports.markdown import Row


class StudyResults(NamedTuple):
    """A study's tables by title, and its figures by file name."""

    tables: Mapping[str, Sequence[Row]]
    figures: Mapping[str, Figure]
