"""The names in options' text: of columns, models and assets."""

import csv
from typing import Any, Literal, get_args

from typer import BadParameter

ModelName = Literal["gprn", "independent", "slfm", "lmc", "cmogp", "gp"]
USUAL_MODELS = "gprn,independent,slfm,lmc"
USUAL_FORECASTERS = "gprn,dcc,iterated-ewma,ewma"
FORECASTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gprn": ("GPRNVolatility", {}),
    "dcc": ("DCC", {}),
    "bekk": ("BEKK", {}),
    "iterated-ewma": ("IteratedEWMA", {}),
    "ewma": ("EWMA", {}),
    "diagonal-ewma": ("EWMA", {"diagonal": True}),
    "riskmetrics": ("EWMA", {"decay": 0.94, "shrinkage": 0.0, "distribution": "gaussian"}),
    "rolling": ("RollingWindow", {}),
    "wishart": ("WishartProcess", {}),
}


def split_names(option: str | None) -> list[str]:
    """The names in `x,y`. One that holds a comma is put in double quotes."""
    cells = next(csv.reader((option or "").splitlines(), skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def _chosen(option: str, known: Any) -> list[str]:
    names = split_names(option)
    if not names or any(name.lower() not in known for name in names):
        raise BadParameter(f"Choose among {', '.join(known)}.", param_hint="--models")
    return names


def model_names(option: str) -> list[str]:
    """As they were spelled, since they label the results."""
    return _chosen(option, get_args(ModelName))


def forecaster_names(option: str) -> list[str]:
    return [name.lower() for name in _chosen(option, FORECASTERS)]


def asset_weights(option: str | None, name_of_option: str) -> dict[str, float] | None:
    pairs = [item.rpartition("=") for item in split_names(option)]
    try:
        weights = {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        weights = {}
    if len(weights) < len(pairs) or "" in weights:
        raise BadParameter("Name each asset once, as in AAA=0.6,BBB=0.4.", param_hint=name_of_option)
    return weights or None
