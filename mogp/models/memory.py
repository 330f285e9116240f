"""How much memory a GPRN's fit takes, worked out before it starts."""

from dataclasses import dataclass, replace

import psutil

from mogp.inference.start import OWN_KERNELS, Structure
from mogp.models.large_sets import SAMPLE_OUTPUTS, SAMPLE_ROWS, most_wide_features
from mogp.models.layout import Kind

_USUAL_POINTS = 64  # of a kernel whose inducing points are left to the data; it takes more only within set limits
_USUAL_LATENTS = 4


@dataclass(frozen=True)
class Job:
    kind: Kind
    shape: tuple[int, int]
    num_latents: int
    may_vary: bool
    num_inducing: int | None
    precision: str

    @classmethod
    def of(cls, kind: Kind, shape: tuple[int, int], structure: Structure, searches: bool, precision: str) -> "Job":
        count = _USUAL_LATENTS if searches else len(structure.varying)
        return cls(kind, shape, count, searches or any(structure.varying), structure.num_inducing, precision)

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
