"""Lowers the sizes at which a table counts as large, so that small ones take the same paths."""

from mogp.inference.large import cluster
from mogp.models import large_sets, layout
from mogp.posteriors import wide


def count_as_wide(patch):
    patch.setattr(layout, "WHOLE_OUTPUTS", 50)
    patch.setattr(large_sets, "SAMPLE_OUTPUTS", 40)
    patch.setattr(cluster, "_CPU_CHUNK_OUTPUTS", (35, 35))
    patch.setattr(wide, "_PART_OUTPUTS", 45)


def count_as_long(patch):
    patch.setattr(layout, "WHOLE_ROWS", 500)
    patch.setattr(layout, "FEW_OUTPUTS", 0)
    patch.setattr(large_sets, "SAMPLE_ROWS", 300)
    patch.setattr(large_sets, "BATCH_ROWS", 250)
