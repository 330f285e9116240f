"""The commands. Each checks its files and columns before TensorFlow is imported, which takes seconds."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import mogp
from mogp.cli import columns, options
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.data import Data, TaskData, TaskPrediction, suited
from mogp.cli.recipe import Recipe
from mogp.cli.saved import SavedModel
from mogp.cli.stored import StoredTable, is_large
from mogp.cli.training import Training
from mogp.files import atomic_write, check_writable
from mogp.tables import Table, write_table
from mogp.tables.writing import STANDARD_OUTPUT, check_destination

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
    inputs_from: options.InputsFrom = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    long: options.Long = None,
    model: options.Model = None,
    kernel: options.Kernel = None,
    inference: options.Inference = None,
    objective: options.Objective = None,
    restarts: options.Restarts = None,
    latents: options.Latents = None,
    inducing: options.Inducing = None,
    log_outputs: options.LogOutputs = None,
    seed: options.Seed = None,
    published: options.Published = False,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    checkpoint_dir: options.CheckpointDir = None,
    precision: options.Precision = None,
    distribute: options.Distribute = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Fit a model to a table, save it and print its summary."""
    if str(out) == STANDARD_OUTPUT:
        raise typer.BadParameter("A model goes to a file, such as fit.mogp.", param_hint="--out")
    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference, kernel, objective, restarts)
    training = Training(recipe, log_dir, quiet, checkpoint_dir, precision, distribute, bool(validation))
    if inputs_from and long:
        raise typer.BadParameter("A long table holds its own inputs. Omit it.", param_hint="--inputs-from")
    if training.is_chief:
        check_writable(out, filter(None, [data, inputs_from, validation]))
    read = partial(Table, decimal=decimal, day_first=day_first, encoding=encoding)
    table: Table
    if inputs_from:
        table, others = StoredTable(data, read, "y"), read(inputs_from, sheet=sheet)
    else:
        streams = recipe.scales and not long and sheet is None and is_large(data)
        table, others = StoredTable(data, read) if streams else read(data, sheet=sheet), None
    given = columns.training_data(
        table, inputs, outputs, exclude, categorical, long, takes_tasks=recipe.scales, inputs_from=others
    )
    held_out = columns.held_out_data(read(validation), given, long) if validation else None
    with training.fitted(given, held_out, if_interrupted=out) as estimator:
        if training.is_chief:
            estimator.save(out)
            print(estimator.summary())


@app.command()
def predict(
    fitted: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `mogp fit` or `model.save`.")],
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    level: options.Level = 0.95,
    condition: Annotated[bool, typer.Option("--condition", help="Use the outputs that each row already has.")] = False,
    noise: Annotated[bool, typer.Option(help="Predict new observations, or the signal alone.")] = True,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    long: options.Long = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
) -> None:
    """Predict every output at a table's inputs: mean, standard deviation and interval."""
    check_destination(out, out_format, [fitted, data])
    saved = SavedModel(fitted)
    table = Table(data, decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
    X = saved.inputs(table, inputs)
    is_unnamed = saved.schema.output_names is None and not (outputs or condition or long)
    names = [f"y{number}" for number in range(saved.schema.num_outputs)] if is_unnamed else saved.output_names(outputs)
    present = {} if is_unnamed else table.match(columns.split_names(long)[1:] or names)
    if condition and not present:
        raise ValueError(f"{data} has none of the model's outputs to condition on. Add some, or omit --condition.")
    new = columns.matching_data(table, X, names, long, read=present if condition else (), pivots=condition)
    estimator = saved.load()
    new = suited(new, estimator)
    if isinstance(new, TaskData):
        prediction = TaskPrediction(estimator, saved.as_inputs(new.X), new, noise)
    else:
        observed = saved.as_outputs(new.Y) if condition else None
        prediction = estimator.predict_distribution(saved.as_inputs(new.X), observed=observed, noise=noise)
    write_table(out, table, drop=present.values(), append=new.results(prediction, names, level), format=out_format)


@app.command()
def impute(
    data: options.TablePath,
    out: options.TableOut = STANDARD_OUTPUT,
    out_format: options.OutFormat = None,
    fitted: Annotated[Path | None, typer.Option(metavar="MODEL", help="Use this model instead of fitting.")] = None,
    median: Annotated[bool, typer.Option("--median", help="Fill with medians, which suit --log-outputs.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add sd, lower and upper columns.")] = False,
    level: options.Level = 0.95,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    long: options.Long = None,
    model: options.Model = None,
    kernel: options.Kernel = None,
    inference: options.Inference = None,
    objective: options.Objective = None,
    restarts: options.Restarts = None,
    latents: options.Latents = None,
    inducing: options.Inducing = None,
    log_outputs: options.LogOutputs = None,
    seed: options.Seed = None,
    published: options.Published = False,
    log_dir: options.LogDir = None,
    validation: options.Validation = None,
    checkpoint_dir: options.CheckpointDir = None,
    precision: options.Precision = None,
    distribute: options.Distribute = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    encoding: options.Encoding = None,
    quiet: options.Quiet = False,
) -> None:
    """Fill the gaps in a table's outputs, and leave every other cell as it is."""
    recipe = Recipe(model, latents, inducing, log_outputs, seed, published, inference, kernel, objective, restarts)
    training = Training(recipe, log_dir, quiet, checkpoint_dir, precision, distribute, bool(validation))
    if fitted and (
        recipe != Recipe() or exclude or categorical or log_dir or validation or checkpoint_dir or distribute
    ):
        raise typer.BadParameter(
            "Omit --exclude, --categorical and the model options, which are for a new fit.", param_hint="--fitted"
        )
    if training.is_chief:
        check_destination(out, out_format, filter(None, [data, fitted, validation]))
    read = partial(Table, decimal=decimal, day_first=day_first, encoding=encoding)
    table = read(data, sheet=sheet)
    if fitted:
        saved = SavedModel(fitted)
        given = columns.matching_data(
            table, saved.inputs(table, inputs), saved.output_names(outputs), long, pivots=False
        )
        estimator = saved.load()
        given = suited(given, estimator)
        X, Y = saved.as_inputs(given.X), saved.as_outputs(given.Y)
    else:
        given = columns.training_data(table, inputs, outputs, exclude, categorical, long, takes_tasks=recipe.scales)
        held_out = columns.held_out_data(read(validation), given, long) if validation else None
        with training.fitted(given, held_out) as estimator:
            X, Y = given.X, given.Y
    if not training.is_chief:
        return
    prediction = TaskPrediction(estimator, X, given) if isinstance(given, TaskData) else estimator.impute(X, Y)
    names = list(given.Y)
    before, filled = given.given(), given.by_row(prediction.median if median else prediction.mean, names)
    spread = given.results(prediction, names, level, with_mean=False) if intervals else None
    write_table(out, table, fill=filled, append=spread, format=out_format)
    if not quiet:
        count, gaps = filled.notna().sum(axis=None), (before.isna() & filled.notna()).sum(axis=None)
        say(f"Filled {gaps:,} of {count:,} cells.")


def _fit_model(data: Data, recipe: Recipe, log_dir: Path | None, held_out: Data | None, quiet: bool) -> Any:
    with Training(recipe, log_dir, quiet).fitted(data, held_out) as model:
        return model
