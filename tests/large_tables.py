"""Values of `solver=` that take a small table through each batched solver, in several batches."""

from mogp.inference import plan

WIDE = {"name": "wide", "sample_size": 40, "batch_size": 35}
LONG = {"name": "long", "sample_size": 300, "batch_size": 250}


def count_as_wide(patch):
    """For the command line and the manual's examples, which leave the choice to the planner."""
    patch.setattr(plan, "WHOLE_OUTPUTS", 50)
    patch.setattr(plan, "SAMPLE_OUTPUTS", 40)
    patch.setattr(plan, "CHUNK_OUTPUTS", (35, 35))
