"""From the model options on the command line to an estimator. They are checked before TensorFlow is imported."""

from dataclasses import dataclass
from typing import Any

from typer import BadParameter

from mogp.cli.data import Data
from mogp.cli.names import split_names
from mogp.data.checked_table import read_inputs
from mogp.kernels.expression import parse
from mogp.support.wording import listed

_PUBLISHED = {"mean_process": False, "weight_offset": False, "noise": "shared"}


def by_position(expression: str, data: Data) -> str:
    """The kernel expression, checked against the inputs, with their positions in place of their names."""
    inputs = read_inputs(data.X)
    return str(parse(expression).located(inputs.values.shape[1], inputs.names))


@dataclass(frozen=True)
class Recipe:
    """Omitted options are left to the library's defaults."""

    model: str | None = None
    latents: str | None = None
    inducing: int | None = None
    log_outputs: str | None = None
    seed: int | None = None
    published: bool = False
    inference: str | None = None
    kernel: str | None = None
    objective: str | None = None
    restarts: int | None = None

    @property
    def scales(self) -> bool:
        """Whether the model takes streams, tasks, checkpoints and strategies."""
        return self.model in (None, "gprn") and self.inference in (None, "vb")

    def __post_init__(self) -> None:
        model = self.model or "gprn"
        for option, given, owner in (
            ("--published", self.published, "gprn"),
            ("--inference", self.inference, "gp" if self.inference == "mcmc" else "gprn"),
            ("--objective", self.objective, "gp"),
            ("--restarts", self.restarts is not None, "gp"),
        ):
            if given and model != owner:
                raise BadParameter(f"It is for --model {owner}, not {model}. Omit it.", param_hint=option)
        if self.latents is not None and model in ("independent", "gp"):
            raise BadParameter(f"--model {model} has no latents. Omit it.", param_hint="--latents")

    def _kernel_settings(self, data: Data) -> dict[str, Any]:
        if self.kernel is None:
            return {}
        for_network = ["node_kernel"] if self.published else ["node_kernel", "mean_kernel"]
        names = {"gprn": for_network, "lmc": ["kernels"]}.get(self.model or "gprn", ["kernel"])
        return dict.fromkeys(names, by_position(self.kernel, data))

    def settings(self, data: Data) -> dict[str, Any]:
        names, Y = split_names(self.log_outputs), data.Y
        logged = names if data.long else data.table.expand(names)
        for name in set(logged) - set(Y):
            raise ValueError(f"Column {name!r} is in --log-outputs but is not an output. Those are {listed(Y)}.")
        latents = int(self.latents) if self.latents and self.latents != "auto" else self.latents
        values = {
            "ranks" if self.model == "lmc" else "num_latents": latents,
            "num_inducing": self.inducing,
            "log_outputs": logged or None,
            "seed": self.seed,
            "inference": self.inference,
            "objective": self.objective,
            "num_restarts": self.restarts,
        }
        given = {name: value for name, value in values.items() if value is not None} | self._kernel_settings(data)
        return given | _PUBLISHED if self.published else given
