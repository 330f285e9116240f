"""The `compare` command."""

from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

import mogp
from mogp.cli import options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.destinations import check_destinations
from mogp.cli.options import option, switch
from mogp.cli.recipe import ModelName, by_position
from mogp.tables.file_names import STANDARD_OUTPUT

if TYPE_CHECKING:
    from mogp.cli.data import Data

USUAL_MODELS = "gprn,independent,slfm,lmc"
_FOLDS = "Folds"
_MODELS = f"The models to compare. Default: {USUAL_MODELS}, or none with --kernel."
_KERNEL = "Add an exact GP with this kernel. Repeat it for more."
_EVIDENCE = "Add each GP's evidence and probability, and the inputs' relevances."
_KINDS = "random, blocked, grouped, time, or none with --evidence. Default: random, or grouped by --groups."


def compare(
    *,
    data: options.TablePath,
    chosen: options.ColumnChoice,
    models: Annotated[str | None, option("NAMES", _MODELS)] = None,
    kernel: Annotated[list[str] | None, option("EXPRESSION", _KERNEL)] = None,
    evidence: Annotated[bool, switch("--evidence", _EVIDENCE)] = False,
    average: Annotated[bool, switch("--average", "Also score the GPs' Bayesian model average.")] = False,
    folds: Annotated[str | None, option("KIND", _KINDS, _FOLDS)] = None,
    num_folds: Annotated[int, option(None, "The number of folds.", _FOLDS, min=2)] = 5,
    groups: Annotated[str | None, option("COLUMN", "Hold out its groups whole.", _FOLDS)] = None,
    out: Annotated[str | None, option("FILE", "Also write the scores here; - for them alone.")] = None,
    out_format: options.OutFormat = None,
    seed: options.Seed = None,
    reading: options.Reading,
    quiet: options.Quiet = False,
) -> None:
    """Cross-validate several models on a table, and print their scores with standard errors."""
    from mogp.cli import columns
    from mogp.data.folds import SCHEMES
    from mogp.tables import write_frame

    folds = folds or ("grouped" if groups else "random")
    if folds not in SCHEMES and not (evidence and folds == "none"):
        raise typer.BadParameter(f"Give one of {', '.join(SCHEMES)}; or none, with --evidence.", param_hint="--folds")
    if bool(groups) != (folds == "grouped"):
        raise typer.BadParameter("Grouped folds need it, and no other kind uses it.", param_hint="--groups")
    out = out or (STANDARD_OUTPUT if out_format else None)
    check_destinations([data], table=(out, out_format))
    names = [] if kernel and models is None else model_names(models)
    expressions = [str(options.check_kernel(expression)) for expression in kernel or ()]
    if average and len({*expressions, *(name for name in names if name.lower() == "gp")}) < 2:
        raise typer.BadParameter("It averages exact GPs. Give two or more with --kernel.", param_hint="--average")
    table = reading.table(data)
    groups = groups and table.find([groups])[0]
    labels = columns.group_labels(table, groups) if groups else None
    given = columns.training_data(table, chosen, groups)
    estimators = named_models(names, expressions, given, seed or 0, quiet)
    labels = None if labels is None else labels.loc[given.X.index]
    scheme = None if folds == "none" else folds
    scores = mogp.compare(estimators, given.X, given.Y, scheme, num_folds, labels, seed or 0, evidence, average)
    if out != STANDARD_OUTPUT:
        print(_readable(scores))
    if out:
        write_frame(out, scores, format=out_format)


def model_names(given: str | None) -> list[str]:
    return options.chosen_models(USUAL_MODELS if given is None else given, get_args(ModelName))


def named_models(names: list[str], expressions: list[str], data: "Data", seed: int, quiet: bool) -> dict[str, Any]:
    """The named models, and an exact GP for each kernel expression."""
    kernels = {kernel: by_position(kernel, data) for kernel in expressions}
    for line in () if quiet else data.describe():
        say(line)
    import_tensorflow_quietly()
    from mogp.models import MODELS

    common = {"seed": seed, "progress": False if quiet else None}
    named = {name: MODELS[name.lower()](**common) for name in names}
    return named | {name: MODELS["gp"](kernel, **common) for name, kernel in kernels.items()}


def _readable(scores: Any) -> str:
    """A column for each model, so that the table fits a terminal."""

    def cells(values: Any) -> Any:
        text = values.map(("{:.2f}" if values.name in ("log_evidence", "bound") else "{:.4g}").format)
        if f"{values.name}_se" in scores:
            text += scores[f"{values.name}_se"].map(" ± {:.2g}".format)
        return text.where(values.notna(), "")

    means = scores.drop(columns=scores.columns + "_se", errors="ignore")
    return means.apply(cells).T.rename_axis(columns=None).to_string()
