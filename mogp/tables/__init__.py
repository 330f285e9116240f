"""Tables in files, as people and programs save them. Nothing here imports TensorFlow."""

from mogp.tables.long_form import LongForm
from mogp.tables.reading import Table, read_table
from mogp.tables.writing import write_frame, write_table

__all__ = ["LongForm", "Table", "read_table", "write_frame", "write_table"]
