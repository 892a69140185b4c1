"""Data files: reading, selection and encoding of columns, and CSV output."""

from vgp.tables.column import Column
from vgp.tables.encoding import Encoding
from vgp.tables.options import ReadOptions
from vgp.tables.preprocessing import PreparedData, prepare
from vgp.tables.reading import read_table
from vgp.tables.table import Table
from vgp.tables.writing import write_csv

__all__ = ["Column", "Encoding", "PreparedData", "ReadOptions", "Table", "prepare", "read_table", "write_csv"]
