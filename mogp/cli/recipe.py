"""From the model options on the command line to an estimator. They are checked before TensorFlow is imported."""

from dataclasses import dataclass
from typing import Any

from typer import BadParameter

from mogp.cli.columns import Data, split_names
from mogp.tables.layout import list_names

_PUBLISHED = {"mean_process": False, "weight_offset": False, "noise": "shared"}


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

    def __post_init__(self) -> None:
        for option, given in (("--published", self.published), ("--inference", self.inference)):
            if given and self.model not in (None, "gprn"):
                raise BadParameter(f"It is for --model gprn, not {self.model}. Omit it.", param_hint=option)
        if self.latents is not None and self.model == "independent":
            raise BadParameter("--model independent has no latents. Omit it.", param_hint="--latents")

    def settings(self, data: Data) -> dict[str, Any]:
        names, Y = split_names(self.log_outputs), data.Y
        logged = names if data.long else data.table.expand(names)
        for name in set(logged) - set(Y):
            raise ValueError(f"Column {name!r} is in --log-outputs but is not an output. Those are {list_names(Y)}.")
        latents = int(self.latents) if self.latents and self.latents != "auto" else self.latents
        values = {
            "ranks" if self.model == "lmc" else "num_latents": latents,
            "num_inducing": self.inducing,
            "log_outputs": logged or None,
            "seed": self.seed,
            "inference": self.inference,
        }
        given = {name: value for name, value in values.items() if value is not None}
        return given | _PUBLISHED if self.published else given
