"""From the `report` command's options to each kind of page. Tables are checked before TensorFlow is imported."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import mogp
from mogp.cli import columns
from mogp.cli.commands import _fit_model
from mogp.cli.compare import _USUAL
from mogp.cli.compare import _model_names as _regression_names
from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.panels import read_panel
from mogp.cli.recipe import Recipe
from mogp.cli.saved import SavedModel
from mogp.cli.volatility import _MODELS as _FORECASTERS
from mogp.cli.volatility import _model_names as _forecaster_names
from mogp.cli.volatility import _read_weights
from mogp.tables import Table
from mogp.tables.layout import list_names

if TYPE_CHECKING:
    from mogp.report import Report

RECIPE = [field.name for field in fields(Recipe)]
_RIVALS = "gprn,dcc,iterated-ewma,ewma"


def _read(given: SimpleNamespace, path: Path) -> Table:
    sheet = None if path is given.validation else given.sheet
    return Table(path, decimal=given.decimal, day_first=given.day_first, encoding=given.encoding, sheet=sheet)


def _training(given: SimpleNamespace) -> columns.Data:
    chosen = given.inputs, given.outputs, given.exclude, given.categorical, given.long
    return columns.training_data(_read(given, given.data), *chosen)


def _shown(option: str | None, names: Sequence[str]) -> list[int]:
    """The positions of the outputs to draw."""
    from mogp.figures.canvas import MOST_PANELS  # Here, so that the other commands need not import Matplotlib.

    wanted = columns.split_names(option)
    if len(wanted) > MOST_PANELS:
        raise ValueError(f"--show names {len(wanted):,} outputs, and a page draws at most {MOST_PANELS}. Name fewer.")
    for name in (name for name in wanted if name not in names):
        raise ValueError(f"--show names {name!r}, which is not among the outputs: {list_names(names)}.")
    return [list(names).index(name) for name in wanted]


def of_new_fit(given: SimpleNamespace) -> "Report":
    recipe, data = Recipe(**{name: getattr(given, name) for name in RECIPE}), _training(given)
    held_out = columns.held_out_data(_read(given, given.validation), data, given.long) if given.validation else None
    shown = list(data.Y.columns[_shown(given.show, list(data.Y))]) or None
    model = _fit_model(data, recipe, given.log_dir, held_out, given.quiet)
    if given.save:
        model.save(given.save)
    validation = (held_out.X, held_out.Y) if held_out else None if given.folds == "none" else given.folds or "random"
    if isinstance(validation, str) and not given.quiet:
        say("Fitting again without some rows, to score them.")
    return mogp.report.of_fit(
        model, data.X, data.Y, validation, outputs=shown, title=given.title, notes=data.describe()
    )


def of_saved_fit(given: SimpleNamespace) -> "Report":
    saved = SavedModel(given.fitted)
    is_unnamed = saved.schema.output_names is None and not (given.outputs or given.data or given.validation)
    names = list(map(str, range(saved.schema.num_outputs))) if is_unnamed else saved.output_names(given.outputs)

    def pair(path: Path) -> tuple[Any, Any]:
        table = _read(given, path)
        present = table.match(columns.split_names(given.long)[1:] or names)
        data = columns.matching_data(table, saved.inputs(table, given.inputs), names, given.long, read=present)
        return saved.as_inputs(data.X), saved.as_outputs(data.Y) if present else None

    X, Y = pair(given.data) if given.data else (None, None)
    validation = pair(given.validation) if given.validation else None if given.folds == "none" else given.folds
    shown = [saved.schema.output_label(position) for position in _shown(given.show, names)] or None
    model = saved.load().set_params(**{"progress": False} if given.quiet and isinstance(validation, str) else {})
    return mogp.report.of_fit(model, X, Y, validation, outputs=shown, title=given.title)


def of_comparison(given: SimpleNamespace) -> "Report":
    names, data = _regression_names(given.models or _USUAL), _training(given)
    for line in () if given.quiet else data.describe():
        say(line)
    import_tensorflow_quietly()
    from mogp.models import MODELS

    folds, count, seed = given.folds or "random", given.num_folds or 5, given.seed or 0
    models = {name: MODELS[name.lower()](seed=seed, progress=False if given.quiet else None) for name in names}
    scores = mogp.compare(models, data.X, data.Y, folds, count, seed=seed)
    notes = [f"Rows: {len(data.X):,}, in {count} {folds} folds", *data.describe()]
    return mogp.report.of_comparison(scores, title=given.title, notes=notes)


def of_scores(given: SimpleNamespace) -> "Report":
    table = _read(given, given.scores)
    (name,) = table.find(["model"])
    numbers = [own for own, kind in table.kinds.items() if kind == "number" and own != name]
    scores = table.select(numbers).set_axis(list(table.categories(name)))
    return mogp.report.of_comparison(scores, title=given.title)


def of_backtest(given: SimpleNamespace) -> "Report":
    names, held = _forecaster_names(given.models or _RIVALS), _read_weights(given.weights)
    panel = read_panel(_read(given, given.data), given.date, given.assets, given.exclude, given.long, given.quiet)
    if not given.returns:
        panel = mogp.volatility.returns_from_prices(panel, percent=True, stale_after=given.stale_after)
    if "wishart" in names:
        import_tensorflow_quietly()
    if not given.quiet:
        say(f"Backtesting {', '.join(names)}.")
    classes = {name: _FORECASTERS[name] for name in names}
    result = mogp.volatility.backtest(
        {name: getattr(mogp.volatility, kind)(**settings) for name, (kind, settings) in classes.items()},
        panel,
        int(given.start) if given.start and given.start.isdecimal() else given.start,
        refit_every=given.refit_every,
        window=given.window,
        weights=held,
        level=given.level or 0.99,
    )
    notes = [
        f"Assets ({panel.shape[1]:,}): {list_names(panel)}",
        "Returns: " + ("as in the table" if given.returns else "from the table's prices, in percent"),
        f"Portfolio: {given.weights or 'equal weights'}",
    ]
    return mogp.report.of_backtest(result, title=given.title, notes=notes)
