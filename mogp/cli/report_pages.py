"""From the `report` command's options to each kind of page. Tables are checked before TensorFlow is imported."""

from collections.abc import Sequence
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import mogp
from mogp.cli import columns
from mogp.cli.compare import model_names, named_models
from mogp.cli.console import say
from mogp.cli.options import split_names
from mogp.cli.panels import read_panel
from mogp.cli.recipe import Recipe
from mogp.cli.risk_options import USUAL_FORECASTERS, forecasters
from mogp.cli.saved import SavedModel
from mogp.cli.training import Training
from mogp.support.wording import listed
from mogp.tables import Table

_RECIPE = [field.name for field in fields(Recipe)]
_TABLE = "data long inputs outputs exclude categorical folds"


def _training(given: SimpleNamespace) -> columns.Data:
    return columns.training_data(given.reading.table(given.data), given.chosen)


def _shown(option: str | None, names: Sequence[str]) -> list[int]:
    """The positions of the outputs to draw."""
    from mogp.figures.canvas import MOST_PANELS  # Here, so that a mistake is answered before Matplotlib loads.

    wanted = split_names(option)
    if len(wanted) > MOST_PANELS:
        raise ValueError(f"--show names {len(wanted):,} outputs, and a page draws at most {MOST_PANELS}. Name fewer.")
    for name in (name for name in wanted if name not in names):
        raise ValueError(f"--show names {name!r}, which is not among the outputs: {listed(names)}.")
    return [list(names).index(name) for name in wanted]


def of_new_fit(given: SimpleNamespace) -> "mogp.report.Report":
    data = _training(given)
    held_out = columns.held_out_data(given.validation, given.reading, data, given.chosen.long)
    shown = list(data.Y.columns[_shown(given.show, list(data.Y))]) or None
    with Training(given.recipe, given.log_dir, quiet=given.quiet).fitted(data, held_out) as model:
        if given.save:
            model.save(given.save)
    validation = (held_out.X, held_out.Y) if held_out else None if given.folds == "none" else given.folds or "random"
    if isinstance(validation, str) and not given.quiet:
        say("Fitting again without some rows, to score them.")
    notes = data.describe()
    return mogp.report.of_fit(model, data.X, data.Y, validation, outputs=shown, title=given.title, notes=notes)


def of_saved_fit(given: SimpleNamespace) -> "mogp.report.Report":
    saved, chosen = SavedModel(given.fitted), given.chosen
    is_unnamed = saved.schema.output_names is None and not (chosen.outputs or given.data or given.validation)
    names = list(map(str, range(saved.schema.num_outputs))) if is_unnamed else saved.output_names(chosen.outputs)

    def pair(table: Table) -> tuple[Any, Any]:
        data, present = saved.read(table, chosen, names)
        return saved.as_inputs(data.X), saved.as_outputs(data.Y) if present else None

    X, Y = pair(given.reading.table(given.data)) if given.data else (None, None)
    folds = None if given.folds == "none" else given.folds
    validation = pair(given.reading.other_table(given.validation)) if given.validation else folds
    shown = saved.schema.labels_at(_shown(given.show, names)) or None
    model = saved.load().set_params(**{"progress": False} if given.quiet and isinstance(validation, str) else {})
    return mogp.report.of_fit(model, X, Y, validation, outputs=shown, title=given.title)


def of_comparison(given: SimpleNamespace) -> "mogp.report.Report":
    names, data = model_names(given.models or None), _training(given)
    folds, count, seed = given.folds or "random", given.num_folds or 5, given.recipe.seed or 0
    models = named_models(names, [], data, seed, given.quiet)
    scores = mogp.compare(models, data.X, data.Y, folds, count, seed=seed)
    notes = [f"Rows: {len(data.X):,}, in {count} {folds} folds", *data.describe()]
    return mogp.report.of_comparison(scores, title=given.title, notes=notes)


def of_scores(given: SimpleNamespace) -> "mogp.report.Report":
    table = given.reading.table(given.scores)
    (name,) = table.find(["model"])
    numbers = [column for column, kind in table.kinds.items() if kind == "number" and column != name]
    scores = table.select(numbers).set_axis(list(table.categories(name)))
    return mogp.report.of_comparison(scores, title=given.title)


def of_backtest(given: SimpleNamespace) -> "mogp.report.Report":
    models, pricing, chosen = forecasters(given.models or USUAL_FORECASTERS), given.pricing, given.chosen
    table = given.reading.table(given.data)
    panel = pricing.as_returns(read_panel(table, pricing, chosen.exclude, chosen.long, given.quiet))
    if not given.quiet:
        say(f"Backtesting {', '.join(models)}.")
    notes = [
        f"Assets ({panel.shape[1]:,}): {listed(panel)}",
        "Returns: " + ("as in the table" if pricing.returns else "from the table's prices, in percent"),
    ]
    return mogp.report.of_backtest(given.plan.run(models, panel, given.quiet), title=given.title, notes=notes)


# Each kind of page, and the options that it takes.
PAGES = {
    "a new fit": (of_new_fit, f"{_TABLE} {' '.join(_RECIPE)} log_dir validation show save"),
    "--fitted": (of_saved_fit, "fitted data long inputs outputs folds validation show"),
    "--compare": (of_comparison, f"is_comparison {_TABLE} models num_folds seed"),
    "--scores": (of_scores, "scores"),
    "--backtest": (
        of_backtest,
        "is_backtest data long models exclude returns date assets stale_after differences accept start refit_every "
        "window backtest_horizon weights positions level",
    ),
}
