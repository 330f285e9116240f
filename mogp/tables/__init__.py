"""Tables in files, as people and programs save them. Nothing here imports TensorFlow."""

from typing import TYPE_CHECKING

from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp.tables.long_form import LongForm
    from mogp.tables.reading import Table, read_table
    from mogp.tables.writing import write_frame, write_table

__getattr__, __dir__, __all__ = lazy_names(__name__)
