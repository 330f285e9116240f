"""Delimited text tables, as people and spreadsheets save them. Nothing here imports TensorFlow."""

from mogp.tables.reading import Table, read_table
from mogp.tables.writing import write_table

__all__ = ["Table", "read_table", "write_table"]
