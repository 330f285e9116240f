"""The commands. Each checks its files and columns before TensorFlow is imported, which takes seconds."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import mogp
from mogp.archive import read_header
from mogp.cli import columns, options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.recipe import Recipe
from mogp.files import atomic_write, check_writable
from mogp.tables import Table, write_table
from mogp.tables.writing import STANDARD_OUTPUT

app = typer.Typer(
    help="Multi-output Gaussian processes: fit tables, predict, and fill gaps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    figure: Annotated[Path, typer.Option(metavar="FILE", help="The figure to write.")] = Path("mogp-demo.png"),
    outputs: Annotated[int, typer.Option(min=1, help="The number of outputs to simulate.")] = 1000,
    log_dir: options.LogDir = None,
) -> None:
    """Fit simulated data, print held-out scores and draw the fit."""
    from matplotlib.backend_bases import FigureCanvasBase  # Here, so that the other commands start sooner.

    figure_format = figure.suffix[1:].lower()
    if figure_format not in FigureCanvasBase.get_supported_filetypes():
        raise typer.BadParameter("End its name in .png, .pdf or .svg.", param_hint="--figure")
    check_writable(figure)
    import_tensorflow_quietly()
    from mogp import datasets, metrics, plot

    X, Y, X_test, Y_test = datasets.simulate(num_outputs=outputs)
    model = mogp.GPRN(num_latents=4)
    start = time.perf_counter()
    model.fit(X, Y, log_dir=log_dir)
    print(f"Fitted {outputs:,} outputs on {len(X):,} rows in {time.perf_counter() - start:.1f} s.")
    prediction = model.predict_distribution(X_test)
    mean, variance = prediction.mean, prediction.variance
    print(f"Scores on {len(X_test):,} held-out rows:")
    print(f"  SMSE      {metrics.smse(Y_test, mean, Y):6.3f}  (lower is better; the training mean scores 1)")
    print(f"  MSLL      {metrics.msll(Y_test, mean, variance, Y):6.3f}  (lower is better; a fixed Gaussian scores 0)")
    print(f"  Coverage  {metrics.coverage(Y_test, *prediction.interval(0.95)):6.1%}  (of 95% intervals)")
    with atomic_write(figure) as file:
        plot.overview(model, X_test, Y_test).savefig(file, format=figure_format)
    say(f"Wrote {figure}")


@app.command()
def fit(
    data: options.TablePath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    model: options.Model = None,
    inference: options.Inference = None,
    latents: options.Latents = None,
    inducing: options.Inducing = None,
    log_outputs: options.LogOutputs = None,
    seed: options.Seed = None,
    published: options.Published = False,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Fit a model to a table, save it and print its summary."""
    if str(out) == STANDARD_OUTPUT:
        raise typer.BadParameter("A model goes to a file, such as fit.mogp.", param_hint="--out")
    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference)
    _check_out(str(out), data, validation)
    read = _reader(decimal, day_first, encoding)
    table = read(data)
    X, Y = columns.training_frames(table, inputs, outputs, exclude)
    held_out = read(validation) if validation else None
    estimator = _fit_model(table, X, Y, recipe, log_dir, held_out, quiet)
    estimator.save(out)
    print(estimator.summary())


@app.command()
def predict(
    fitted: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `mogp fit` or `model.save`.")],
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    level: options.Level = 0.95,
    condition: Annotated[bool, typer.Option("--condition", help="Use the outputs that each row already has.")] = False,
    noise: Annotated[bool, typer.Option(help="Predict new observations, or the signal alone.")] = True,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
) -> None:
    """Predict every output at a table's inputs: mean, standard deviation and interval."""
    _check_out(out, fitted, data)
    table = _reader(decimal, day_first, encoding)(data)
    model, X = _load_model(fitted, table, inputs)
    if model.output_names_ is None and not outputs and not condition:
        names, present = [f"y{number}" for number in range(model.n_outputs_)], {}
    else:
        names = columns.model_columns(model.output_names_, model.n_outputs_, outputs, "--outputs")
        present = table.match(names)
    observed = None
    if condition:
        if not present:
            raise ValueError(f"{data} has none of the model's outputs to condition on. Add some, or omit --condition.")
        seen = columns.select_outputs(table, list(present)).reindex(columns=names)
        observed = columns.as_fitted(seen, model.output_names_)
    prediction = model.predict_distribution(X, observed=observed, noise=noise)
    write_table(out, table, drop=present.values(), append=columns.result_columns(prediction, names, level))


@app.command()
def impute(
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    fitted: Annotated[Path | None, typer.Option(metavar="MODEL", help="Use this model instead of fitting.")] = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add sd, lower and upper columns.")] = False,
    level: options.Level = 0.95,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    model: options.Model = None,
    inference: options.Inference = None,
    latents: options.Latents = None,
    inducing: options.Inducing = None,
    log_outputs: options.LogOutputs = None,
    seed: options.Seed = None,
    published: options.Published = False,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Fill the gaps in a table's outputs, and leave every other cell as it is."""
    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference)
    if fitted and (recipe != Recipe() or exclude or log_dir or validation):
        raise typer.BadParameter(
            "Omit --exclude and the model options, which are for a new fit.", param_hint="--fitted"
        )
    _check_out(out, data, fitted, validation)
    read = _reader(decimal, day_first, encoding)
    table = read(data)
    if fitted:
        estimator, X = _load_model(fitted, table, inputs, needs_outputs=True)
        names = columns.model_columns(estimator.output_names_, estimator.n_outputs_, outputs, "--outputs")
        Y = columns.select_outputs(table, names)
    else:
        X, Y = columns.training_frames(table, inputs, outputs, exclude)
        estimator = _fit_model(table, X, Y, recipe, log_dir, read(validation) if validation else None, quiet)
    prediction = estimator.impute(X, columns.as_fitted(Y, estimator.output_names_))
    filled = pd.DataFrame(np.asarray(prediction.mean), columns=Y.columns)
    spread = columns.result_columns(prediction, list(Y), level, with_mean=False) if intervals else None
    write_table(out, table, fill=filled, append=spread)
    if not quiet:
        say(f"Filled {Y.isna().to_numpy().sum():,} of {Y.size:,} cells.")


def _reader(decimal: str | None, day_first: bool | None, encoding: str | None) -> Callable[[Path], Table]:
    """Omitted options are left to the library's defaults."""
    values: dict[str, Any] = {"decimal": decimal, "day_first": day_first, "encoding": encoding}
    return partial(Table, **{name: value for name, value in values.items() if value is not None})


def _check_out(out: str, *inputs: Path | None) -> None:
    if out != STANDARD_OUTPUT:
        check_writable(out, inputs=filter(None, inputs))


def _fit_model(
    table: Table,
    X: pd.DataFrame,
    Y: pd.DataFrame,
    recipe: Recipe,
    log_dir: Path | None,
    held_out: Table | None,
    quiet: bool,
) -> Any:
    settings = recipe.settings(table, Y)
    validation = (held_out.select(list(X)), columns.select_outputs(held_out, list(Y))) if held_out else None
    if not quiet:
        for line in columns.describe_roles(table, X, Y):
            say(line)
    import_tensorflow_quietly()
    from mogp.models import MODELS

    model = MODELS[recipe.model or "gprn"](**settings, progress=False if quiet else None)
    model.fit(X, Y, log_dir=log_dir, validation=validation)
    return model


def _load_model(path: Path, table: Table, inputs: str | None, needs_outputs: bool = False) -> tuple[Any, Any]:
    """The model saved at `path`, and its inputs taken from `table`."""
    header = read_header(path)
    # Only for a quick answer: a missing or faulty column is reported before TensorFlow is imported.
    table.select([str(name) for name in header.get("input_names") or columns.split_names(inputs)])
    if needs_outputs:
        table.find([str(name) for name in header.get("output_names") or ()])
    import_tensorflow_quietly()
    model = mogp.load(path)
    names = columns.model_columns(model.input_names_, model.n_features_in_, inputs, "--inputs")
    return model, columns.as_fitted(table.select(names), model.input_names_)
