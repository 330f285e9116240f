"""How much memory a GPRN's fit takes, worked out before it starts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mogp.inference import plan as limits
from mogp.inference.plan import Plan, Shape, most_features
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.memory import SweepSize
from mogp.inference.sparse.pooled import long_gaps
from mogp.models import gprn_settings, settings
from mogp.models.large_sets import LongSet
from mogp.models.training_set import TrainingSet
from mogp.support.memory import free_memory

_STORED_BASIS_COPIES = 3  # of a wide table's, which are found a chunk at a time
_DENSE_COPIES = 8  # of each output's covariance, and of the nodes'
_STACK_TEMPORARIES, _STACK_COPIES = 4, 4
_LOCAL_CELL_BYTES = 130.0
_LEAST_BYTES = 50e6  # for the pilot fit and the choice of inducing points


@dataclass(frozen=True)
class Footprint:
    """Where the data choose the number of nodes or of inducing points, it counts the most that they may choose."""

    plan: Plan
    shape: Shape
    num_latents: int
    may_vary: bool
    num_inducing: int | None
    num_patterns: int = 1  # of gaps
    is_pooled: bool = False  # then that counts the outputs with long gaps, which get a basis each at the end

    @classmethod
    def of(cls, model: Any, shape: Shape, plan: Plan) -> Self:
        most = min(limits.MOST_NODES, shape.outputs)
        count = most if gprn_settings.searches(model) else gprn_settings.num_nodes(model)
        return cls(plan, shape, count, model.weights == "varying", settings.effort(model)[0])

    @classmethod
    def least(cls, model: Any, shape: Shape, plan: Plan) -> Self:
        """With the fewest instead. A fit that does not fit even so is refused, and any other is checked as it grows."""
        points = settings.effort(model)[0] or limits.FEWEST_POINTS
        return cls(plan, shape, gprn_settings.num_nodes(model), model.weights == "varying", points)

    def _sweep(self) -> SweepSize:
        """Of the table, or of the sample on which the kernels are fitted."""
        solver, sample, shape, Q = self.plan.solver, self.plan.sample_size, self.shape, self.num_latents
        rows = min(shape.rows, {"long": sample, "tasks": 2 * limits.SAMPLE_ROWS}.get(solver, shape.rows))
        outputs = min(shape.outputs, sample) if solver in ("wide", "tasks") else shape.outputs
        points = min(self.num_inducing or limits.MOST_POINTS, rows)
        features, node_points = 1 + Q + points * (1 + self.may_vary * Q), Q * points
        if not self.num_inducing:
            room = min(limits.FEATURE_VALUES / rows, most_features(solver, shape, self.num_patterns))
            features = int(min(features, 1 + Q + points + limits.WEIGHT_POINTS, room))
            node_points = min(node_points, limits.NODE_POINTS, limits.FEATURE_VALUES // rows)
        num_bases = outputs if solver == "tasks" else 1 if self.is_pooled else min(self.num_patterns, outputs)
        return SweepSize(Shape(rows, outputs), features, node_points, Q, num_bases, self.is_pooled or num_bases > 1)

    def bytes(self) -> float:
        """Beyond the table itself and the libraries."""
        if self.plan.solver == "local":
            return _LEAST_BYTES + _LOCAL_CELL_BYTES * self.shape.size
        sweep, N, P, Q = self._sweep(), float(self.shape.rows), self.shape.outputs, self.num_latents
        total, R = sweep.bytes(), sweep.weight_features
        if self.plan.solver == "dense":
            total = max(total, 8 * _DENSE_COPIES * (P + min(Q, self.plan.dense_nodes) ** 2) * N**2)
        if self.plan.stacks:  # each kernel keeps its features, its errors and its coefficients
            M, J = limits.stack_sizes(self.shape)
            total += 8 * ((J + _STACK_TEMPORARIES) * M * (N + M) + _STACK_COPIES * J * P * (N + M))
        if self.is_pooled or self.plan.solver == "wide":
            stored = self.num_patterns * R**2
            total += 8 * _STORED_BASIS_COPIES * (min(stored, limits.FACTOR_VALUES) if self.is_pooled else stored)
        if self.plan.solver == "wide":
            total += P * (200 + (12 if self.plan.precision == "float64" else 6) * R)
        elif self.plan.solver == "tasks":
            total += 8.0 * ((self.shape.cells or 0) * (8 + Q + Q**2) + P * R**2)
        return _LEAST_BYTES + total

    def with_gaps(self, training: TrainingSet) -> Self:
        """Once the table has been read."""
        if isinstance(training, LongSet):
            return replace(self, num_patterns=training.num_bases)
        if self.plan.solver == "tasks" or not np.isnan(training.modelled[1]).any():  # a task's basis is counted already
            return self
        data = Observations.group(*training.modelled)  # of a wide table, a sample of the outputs
        count = len(long_gaps(data)) if data.is_scattered else len(data.sizes)
        count = 1 + max(count - 1, 0) * len(training.scaling.modelled) // len(data.order)
        return replace(self, num_patterns=count, is_pooled=data.is_scattered)

    def _mends(self, free: float) -> list[str]:
        if self.plan.solver == "local":
            return ['solver="long", which streams the rows but cannot follow fine detail']
        mends, single = [], replace(self, plan=replace(self.plan, precision="float32"))
        if self.plan.stacks and replace(self, plan=replace(self.plan, stacks=False)).bytes() <= free:
            mends.append("num_latents to a number, which leaves out the exact regressions")
        if single.bytes() <= free:
            mends.append('precision="float32"')
        sizes = {"num_inducing": self.num_inducing or limits.MOST_POINTS, "num_latents": self.num_latents}
        for name, value in sizes.items():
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
