"""From the model options on the command line to an estimator. They are checked before TensorFlow is imported."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter

from mogp.cli.options import MODEL, Seed, check_kernel, option, split_names, switch
from mogp.kernels.expression import parse
from mogp.support.wording import listed

if TYPE_CHECKING:
    from mogp.cli.data import Data

ModelName = Literal["gprn", "independent", "slfm", "lmc", "cmogp", "gp"]
_KINDS = "For gprn: count, binary, fraction or nonnegative, as in visits=count,ill=binary; or one kind for all."
_KERNEL = "Such as 'se + periodic(period=1) * se'."
_INFERENCE = "For gprn: vb (the default) or ess. For gp: mcmc over hyperparameters."
_GOAL = "For gp: what its hyperparameters maximise. Default: evidence."
_AS_PUBLISHED = "No mean process, zero-mean weights and one noise level."
_PUBLISHED = {"mean_process": False, "weight_offset": False, "noise": "shared"}


def by_position(expression: str, data: "Data") -> str:
    """The kernel expression, checked against the inputs, with their positions in place of their names."""
    from mogp.data.checked_table import read_inputs

    inputs = read_inputs(data.X)
    return str(parse(expression).located(inputs.values.shape[1], inputs.names))


def _outputs(names: list[str], data: "Data", flag: str) -> list[str]:
    found = names if data.long else data.table.expand(names)
    for name in set(found) - set(data.Y):
        raise ValueError(f"Column {name!r} is in {flag} but is not an output. Those are {listed(data.Y)}.")
    return found


@dataclass(frozen=True)
class Recipe:
    """Omitted options are left to the library's defaults."""

    model: Annotated[ModelName | None, option(None, "The model to fit. Default: gprn.", MODEL)] = None
    kernel: Annotated[str | None, option("EXPRESSION", _KERNEL, MODEL, callback=check_kernel)] = None
    inference: Annotated[Literal["vb", "ess", "mcmc"] | None, option(None, _INFERENCE, MODEL)] = None
    objective: Annotated[Literal["evidence", "map", "loo", "loo_squared"] | None, option(None, _GOAL, MODEL)] = None
    restarts: Annotated[int | None, option(None, "For gp: random restarts of the optimiser.", MODEL, min=0)] = None
    latents: Annotated[str | None, option("N|auto", "The number of latent functions.", MODEL)] = None
    inducing: Annotated[int | None, option(None, "The number of inducing points.", MODEL, min=1)] = None
    solver: Annotated[str | None, option("NAME", "Such as local. Default: auto, by the table.", MODEL)] = None
    device: Annotated[str | None, option("NAME", "cpu, gpu or gpu:1. Default: auto, by the table.", MODEL)] = None
    log_outputs: Annotated[str | None, option("NAMES", "Outputs to model on the log scale.", MODEL)] = None
    output_kinds: Annotated[str | None, option("NAME=KIND,...", _KINDS, MODEL)] = None
    globe: Annotated[str | None, option("LON,LAT", "For gprn: these inputs are degrees on a sphere.", MODEL)] = None
    seed: Seed = None
    published: Annotated[bool, switch("--published", _AS_PUBLISHED, MODEL)] = False

    @property
    def scales(self) -> bool:
        """Whether the model takes streams, tasks, checkpoints and strategies."""
        return self.model in (None, "gprn") and self.inference in (None, "vb")

    def __post_init__(self) -> None:
        model = self.model or "gprn"
        for flag, given, owner in (
            ("--published", self.published, "gprn"),
            ("--globe", self.globe, "gprn"),
            ("--output-kinds", self.output_kinds, "gprn"),
            ("--inference", self.inference, "gp" if self.inference == "mcmc" else "gprn"),
            ("--objective", self.objective, "gp"),
            ("--restarts", self.restarts is not None, "gp"),
        ):
            if given and model != owner:
                raise BadParameter(f"It is for --model {owner}, not {model}. Omit it.", param_hint=flag)
        if self.latents not in (None, "auto") and not str(self.latents).isdecimal():
            raise BadParameter(f"{self.latents!r} is neither a whole number nor auto.", param_hint="--latents")
        if self.latents is not None and model in ("independent", "gp"):
            raise BadParameter(f"--model {model} has no latents. Omit it.", param_hint="--latents")

    def _kernel_settings(self, data: "Data") -> dict[str, Any]:
        if self.kernel is None:
            return {}
        for_network = ["node_kernel"] if self.published else ["node_kernel", "mean_kernel"]
        names = {"gprn": for_network, "lmc": ["kernels"]}.get(self.model or "gprn", ["kernel"])
        return dict.fromkeys(names, by_position(self.kernel, data))

    def _kinds(self, data: "Data") -> dict[str, str] | str | None:
        if "=" not in (self.output_kinds or ""):
            return self.output_kinds
        kinds: dict[str, str] = {}
        for name, _, kind in (part.rpartition("=") for part in split_names(self.output_kinds)):
            kinds |= dict.fromkeys(_outputs([name.strip() or kind], data, "--output-kinds"), kind.strip())
        return kinds

    def settings(self, data: "Data") -> dict[str, Any]:
        latents = int(self.latents) if self.latents and self.latents != "auto" else self.latents
        values = {
            "ranks" if self.model == "lmc" else "num_latents": latents,
            "num_inducing": self.inducing,
            "log_outputs": _outputs(split_names(self.log_outputs), data, "--log-outputs") or None,
            "output_kinds": self._kinds(data),
            "globe": tuple(split_names(self.globe)) or None,
            "solver": self.solver,
            "device": self.device,
            "seed": self.seed,
            "inference": self.inference,
            "objective": self.objective,
            "num_restarts": self.restarts,
        }
        given = {name: value for name, value in values.items() if value is not None} | self._kernel_settings(data)
        return given | _PUBLISHED if self.published else given
