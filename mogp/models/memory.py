"""How much memory a GPRN's fit takes, worked out before it starts."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil

from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.pooled import FACTOR_VALUES, long_gaps
from mogp.inference.sparse.start import OWN_KERNELS, Structure
from mogp.models.gprn_plan import precision, variational_plan
from mogp.models.large_sets import SAMPLE_OUTPUTS, SAMPLE_ROWS, LongSet, most_wide_features
from mogp.models.layout import Kind, kind_of
from mogp.models.training_set import TrainingSet
from mogp.support.checks import whole_number

_USUAL_POINTS = 64  # of a kernel whose inducing points are left to the data; it takes more only within set limits
_USUAL_LATENTS = 4
_BASIS_COPIES = 9  # at a sweep's peak
_STORED_BASIS_COPIES = 3  # of a wide table's, which are found a chunk at a time


@dataclass(frozen=True)
class Job:
    kind: Kind
    shape: tuple[int, int]
    num_latents: int
    may_vary: bool
    num_inducing: int | None
    precision: str
    num_bases: int = 0  # of R² numbers each, for patterns of gaps
    is_pooled: bool = False  # then there are only as many of those as FACTOR_VALUES holds

    @classmethod
    def of(cls, kind: Kind, shape: tuple[int, int], structure: Structure, searches: bool, precision: str) -> "Job":
        count = _USUAL_LATENTS if searches else len(structure.varying)
        return cls(kind, shape, count, searches or any(structure.varying), structure.num_inducing, precision)

    @property
    def basis_bytes(self) -> float:
        """For each number in the bases."""
        return 8.0 * (_STORED_BASIS_COPIES if self.kind == "wide" else _BASIS_COPIES)

    def bytes(self) -> float:
        """Beyond the table itself and the libraries. The factors count the copies that a sweep holds at its peak."""
        (N, P), Q = self.shape, self.num_latents
        rows = N if self.kind in ("whole", "wide") else min(N, SAMPLE_ROWS)
        outputs = {"wide": SAMPLE_OUTPUTS, "tasks": min(P, 256)}.get(self.kind, P)
        points = min(self.num_inducing or _USUAL_POINTS, rows)
        features = 1 + Q + points * (1 + self.may_vary * (Q if self.num_inducing else min(Q, OWN_KERNELS // 2)))
        node_matrices = (Q if self.kind in ("long", "tasks") else 1) * Q * points**2
        sweep = 5 * rows * outputs + 14 * outputs * features + 10 * rows * (features + Q * points + (Q + 1) ** 2)
        total = 8.0 * (sweep + 10 * (features**2 + node_matrices))
        most = FACTOR_VALUES if self.is_pooled or not self.num_inducing else np.inf
        total += self.basis_bytes * min(self.num_bases * features**2, most)
        if self.kind == "wide":
            stored = features if self.num_inducing else min(features, most_wide_features(N, P))
            total += P * (200 + (8 if self.precision == "float64" else 4) * (stored + points))
        elif self.kind == "tasks":
            total += 8.0 * (N * (8 + Q + Q**2) + (P * features**2 if self.num_inducing else min(P * features**2, 1e8)))
        return total


def _mends(job: Job, available: float) -> list[str]:
    mends = []
    if job.precision == "float64" and replace(job, precision="float32").bytes() <= available:
        mends.append('precision="float32"')
    for name, value in (("num_inducing", job.num_inducing or _USUAL_POINTS), ("num_latents", job.num_latents)):
        fewer = (count for count in range(value - 1, 0, -1) if replace(job, **{name: count}).bytes() <= available)  # type: ignore[arg-type]
        if count := next(fewer, None):
            mends.append(f"{name}={count}")
    return mends


def check_memory(job: Job) -> float:
    """The bytes that will be left over. Raises MemoryError, with the settings that would fit, if there are none."""
    needed, available = job.bytes(), psutil.virtual_memory().available
    if needed > available:
        mends = _mends(job, available)
        mend = f"Set {' or '.join(mends)}" if mends else "Lower both num_inducing and num_latents, or fit fewer outputs"
        raise MemoryError(
            f"This fit needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. {mend}."
        )
    return available - needed


def estimate(model: Any, num_rows: int, num_outputs: int, num_patterns: int) -> int:
    """For a `GPRN`. Its kernels are left out, since there are no inputs to check them on."""
    shape = whole_number("num_rows", num_rows, 1), whole_number("num_outputs", num_outputs, 1)
    count = len(model.node_kernel) if isinstance(model.node_kernel, list | tuple) else model.num_latents
    plain = {"num_latents": count} | dict.fromkeys(("node_kernel", "weight_kernel", "mean_kernel"))
    plan = variational_plan(SimpleNamespace(**model.get_params(deep=False) | plain), np.zeros((1, 1)))
    job = Job.of(kind_of(*shape), shape, plan.structure, plan.searches, precision(model))
    return int(replace(job, num_bases=whole_number("num_patterns", num_patterns, 1, shape[1]) - 1).bytes())


def _with_bases(job: Job, training: TrainingSet) -> Job:
    if isinstance(training, LongSet):
        return replace(job, num_bases=training.num_patterns - 1)
    if job.kind == "tasks" or not np.isnan(training.modelled[1]).any():  # a task's basis is counted already
        return job
    data = Observations.group(*training.modelled)  # of a wide table, a sample of the outputs
    count = len(long_gaps(data)) if data.is_scattered else len(data.sizes) - 1
    return replace(
        job, num_bases=count * len(training.scaling.modelled) // len(data.order), is_pooled=data.is_scattered
    )


def within_memory(structure: Structure, job: Job, training: TrainingSet) -> Structure:
    """Once the gaps are known: with no more features than their bases leave room for, or else a MemoryError."""
    known = _with_bases(job, training)
    if known.num_bases and job.num_inducing:
        check_memory(known)
    elif known.num_bases and (values := check_memory(job) / job.basis_bytes) < FACTOR_VALUES:
        return replace(structure, most_features=np.sqrt(values / known.num_bases))
    return structure
