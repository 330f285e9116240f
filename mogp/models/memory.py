"""How much memory a GPRN's fit takes, worked out before it starts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mogp.inference.plan import FACTOR_VALUES, SAMPLE_ROWS, Plan, Shape, most_features
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.pooled import long_gaps
from mogp.inference.sparse.start import OWN_KERNELS
from mogp.models import gprn_settings, settings
from mogp.models.large_sets import LongSet
from mogp.models.training_set import TrainingSet
from mogp.support.memory import free_memory

_USUAL_POINTS = 64  # of a kernel whose inducing points are left to the data; it takes more only within set limits
_USUAL_LATENTS = 4
_BASIS_COPIES = 9  # at a sweep's peak
_STORED_BASIS_COPIES = 3  # of a wide table's, which are found a chunk at a time


@dataclass(frozen=True)
class Footprint:
    plan: Plan
    shape: Shape
    num_latents: int
    may_vary: bool
    num_inducing: int | None
    num_bases: int = 0  # of R² numbers each, for patterns of gaps
    is_pooled: bool = False  # then there are only as many of those as FACTOR_VALUES holds

    @classmethod
    def of(cls, model: Any, shape: Shape, plan: Plan) -> Self:
        count = _USUAL_LATENTS if gprn_settings.searches(model) else gprn_settings.num_nodes(model)
        return cls(plan, shape, count, model.weights == "varying", settings.effort(model)[0])

    @property
    def basis_bytes(self) -> float:
        """For each number in the bases."""
        return 8.0 * (_STORED_BASIS_COPIES if self.plan.solver == "wide" else _BASIS_COPIES)

    def bytes(self) -> float:
        """Beyond the table itself and the libraries. The factors count the copies that a sweep holds at its peak."""
        P, Q = self.shape.outputs, self.num_latents
        N = self.shape.cells or 0 if self.plan.solver == "tasks" else self.shape.rows
        rows = N if self.plan.solver not in ("long", "tasks") else min(N, SAMPLE_ROWS)
        outputs = min(P, self.plan.sample_size) if self.plan.solver in ("wide", "tasks") else P
        points = min(self.num_inducing or _USUAL_POINTS, rows)
        features = 1 + Q + points * (1 + self.may_vary * (Q if self.num_inducing else min(Q, OWN_KERNELS // 2)))
        node_matrices = (Q if self.plan.solver in ("long", "tasks") else 1) * Q * points**2
        sweep = 5 * rows * outputs + 14 * outputs * features + 10 * rows * (features + Q * points + (Q + 1) ** 2)
        total = 8.0 * (sweep + 10 * (features**2 + node_matrices))
        most = FACTOR_VALUES if self.is_pooled or not self.num_inducing else np.inf
        total += self.basis_bytes * min(self.num_bases * features**2, most)
        if self.plan.solver == "wide":
            stored = features if self.num_inducing else min(features, most_features("wide", self.shape))
            total += P * (200 + (8 if self.plan.precision == "float64" else 4) * (stored + points))
        elif self.plan.solver == "tasks":
            total += 8.0 * (N * (8 + Q + Q**2) + (P * features**2 if self.num_inducing else min(P * features**2, 1e8)))
        return total

    def with_gaps(self, training: TrainingSet) -> Self:
        """Once the table has been read."""
        if isinstance(training, LongSet):
            return replace(self, num_bases=training.num_bases - 1)
        if self.plan.solver == "tasks" or not np.isnan(training.modelled[1]).any():  # a task's basis is counted already
            return self
        data = Observations.group(*training.modelled)  # of a wide table, a sample of the outputs
        count = len(long_gaps(data)) if data.is_scattered else len(data.sizes) - 1
        num_bases = count * len(training.scaling.modelled) // len(data.order)
        return replace(self, num_bases=num_bases, is_pooled=data.is_scattered)

    def _mends(self, free: float) -> list[str]:
        mends, single = [], replace(self, plan=replace(self.plan, precision="float32"))
        if single.bytes() <= free:
            mends.append('precision="float32"')
        for name, value in (("num_inducing", self.num_inducing or _USUAL_POINTS), ("num_latents", self.num_latents)):
            fewer = (count for count in range(value - 1, 0, -1) if replace(self, **{name: count}).bytes() <= free)  # type: ignore[arg-type]
            if count := next(fewer, None):
                mends.append(f"{name}={count}")
        return mends

    def check(self) -> float:
        """The bytes that will be left over. Raises MemoryError, with the settings that would fit, if there are none."""
        needed, free = self.bytes(), free_memory()
        if needed <= free:
            return free - needed
        mends = self._mends(free)
        mend = f"Set {' or '.join(mends)}" if mends else "Lower both num_inducing and num_latents, or fit fewer outputs"
        raise MemoryError(
            f"This fit needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {mend}."
        )
