"""Each function turns a data set's source files into its tables, in the order in which the catalogue names them."""

import io
import tarfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
import scipy.io
from scipy.io import arff

Tables = list[pd.DataFrame]
Arrays = dict[str, np.ndarray]
_read_r = partial(rdata.read_rda, default_encoding="ascii")


def _read_numbers(file: Path, names: list[str], separator: str = r"\s+") -> pd.DataFrame:
    return pd.read_csv(file, sep=separator, names=names, dtype=float, float_precision="round_trip")


def jura(file: Path) -> Tables:
    sites = _read_r(file)
    return [pd.concat(sites[f"{part}.dat"].assign(split=part) for part in ("prediction", "validation"))]


def gene(file: Path) -> Tables:
    """The arrays' names, such as B_07.cel, give the replicate and the hour."""
    expression = _read_r(file)["fruitfly"].to_pandas().T
    labels = [("ABC".index(name[0]) + 1, int(name[2:4])) for name in expression.index]
    return [pd.DataFrame(labels, expression.index, ["replicate", "hour"]).join(expression)]


def equity(returns: Path, truth: Path) -> Tables:
    series = range(1, 6)
    return [
        _read_numbers(returns, [f"y{i}" for i in series]).reset_index(names="t"),
        _read_numbers(truth, [f"cov_{i}_{j}" for i in series for j in series]).reset_index(names="t"),
    ]


def _rates(page: Path) -> pd.DataFrame:
    """Units per US dollar, by date. The table's lines stand among a saved web page's markup."""
    lines = [line for line in page.read_text("utf-8").splitlines() if line[:1].isdigit() or line.startswith('"Jul')]
    table = pd.read_csv(io.StringIO("\n".join(lines)), float_precision="round_trip")
    dates = table["YYYY/MM/DD"].str.replace("/", "-").rename("date")
    return table.filter(like="/USD").rename(columns=lambda name: name.removesuffix("/USD")).set_index(dates)


def exchange(*pages: Path) -> Tables:
    rates = pd.concat(map(_rates, pages))
    rates = rates[~rates.index.duplicated()]  # two pages hold 2010
    moves = np.log(rates).diff().loc["2008-07-15":"2010-02-15"]
    returns = pd.DataFrame({"CAD_per_USD": moves["CAD"], "EUR_per_USD": moves["EUR"], "USD_per_GBP": -moves["GBP"]})
    return [rates.reset_index(), returns.map("{:.10g}".format).reset_index()]


def exchange_rate8(file: Path) -> Tables:
    return [_read_numbers(file, ["AUD", "GBP", "CAD", "CHF", "CNY", "JPY", "NZD", "SGD"], ",").reset_index(names="t")]


def sarcos(file: Path) -> Tables:
    names = [f"{quantity}{joint}" for quantity in ("pos", "vel", "acc", "torque") for joint in range(1, 8)]
    return [pd.DataFrame(scipy.io.loadmat(file)["sarcos_inv_test"], columns=names)]


def co2(record: Path, record_of_2017: Path) -> Tables:
    """Only the older release says which months have no regular mean."""
    table = pd.read_csv(record, header=None, skiprows=1).iloc[:, :3]
    table.columns = ["month", "decimal_year", "co2_ppm"]
    missing = pd.read_csv(record_of_2017).query("Average < 0")["Date"].str[:7]
    return [table.assign(filled=table["month"].isin(missing).astype(int))]


def eeg(archive: Path) -> Tables:
    with tarfile.open(archive) as trials:
        first = trials.extractfile("c_1_co2c0000337/co2c0000337.rd.000.gz")
        names = ["trial", "electrode", "sample", "microvolts"]
        readings = pd.read_csv(first, compression="gzip", sep=" ", comment="#", names=names)
    table = readings.pivot(index="sample", columns="electrode", values="microvolts")
    table["time"] = table.index / 256
    return [table[["time", "F3", "F4", "F5", "F6", "FZ", "F1", "F2"]]]


def _test_cells(table: pd.DataFrame, label: str, spans: dict[str, tuple[float, float]]) -> pd.DataFrame:
    """The observed cells of each series within its span of days, ends included."""
    hidden = {series: table["day"].between(*span) & table[series].notna() for series, span in spans.items()}
    return pd.concat(pd.DataFrame({"series": series, label: table.loc[rows, label]}) for series, rows in hidden.items())


def fx2007(page: Path) -> Tables:
    table = _rates(page).reset_index()
    table.insert(0, "day", table.index + 1)
    return [table, _test_cells(table, "day", {"CAD": (50, 100), "JPY": (100, 150), "AUD": (150, 200)})]


def weather(*files: Path) -> Tables:
    stations = dict(zip(("Bramblemet", "Cambermet", "Chimet", "Sotonmet"), map(scipy.io.loadmat, files), strict=True))
    table = pd.DataFrame({name: station["y"][:, 3] for name, station in stations.items()}).replace(-1, np.nan)
    times = pd.date_range("2013-07-01", periods=len(table), freq="5min")
    table.insert(0, "timestamp", times.strftime("%Y-%m-%dT%H:%M"))
    table.insert(1, "day", stations["Bramblemet"]["x"][:, 0])
    return [table, _test_cells(table, "timestamp", {"Cambermet": (10.2, 10.8), "Chimet": (13.5, 14.2)})]


def _slots(r_object: Any) -> dict[str, Any]:
    """An R object's slots, still unconverted."""
    slots, link = {}, r_object.attributes
    while link.value is not None:
        name = rdata.conversion.convert(link.tag)
        slots[name], link = link.value
    return slots


def sst_oisst(file: Path) -> list[Arrays]:
    """rdata cannot convert a whole raster, so its slots are taken one by one. Land is stored as 0."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about R's classes and unmarked ASCII
        raster = _slots(rdata.parser.parse_file(file).object.value[0])
        extent = rdata.conversion.convert(raster["extent"])
        values = rdata.conversion.convert(_slots(raster["data"])["values"]).to_pandas()  # [cells, months]
    lon, lat = np.meshgrid(  # the centres of one-degree cells, from the north-west
        np.arange(extent.xmin.item() + 0.5, extent.xmax.item()),
        np.arange(extent.ymax.item() - 0.5, extent.ymin.item(), -1),
    )
    sea = values.to_numpy().any(axis=1)
    months = np.array(["-".join(name.split("_")[1:3]) for name in values.columns])
    maps = values.to_numpy()[sea].T.round(2).astype(np.float32, order="C")
    return [{"sst": maps, "lon": lon.ravel()[sea], "lat": lat.ravel()[sea], "month": months}]


def sst_anomaly(*files: Path) -> list[Arrays]:
    """The sources are tables with a row for each cell: of its months, of its place, and of whether it is land."""
    values, places, is_land = (np.asarray(*_read_r(file).values(), float) for file in files)
    sea = is_land.ravel() != 1
    months = np.datetime_as_string(np.datetime64("1970-01") + np.arange(values.shape[1])).astype("U7")
    lon, lat = places[sea].T
    return [{"anomaly": values[sea].T.astype(np.float32), "lon": lon, "lat": lat, "month": months}]


def sp500(file: Path) -> Tables:
    """The stocks come first in the list. They are a matrix by columns, whose rows' times are seconds since 1970."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about unmarked ASCII
        stocks = rdata.parser.parse_file(file).object.value[0].value[0]
        slots = _slots(stocks)
        names = rdata.conversion.convert(slots["dimnames"].value[1])
    prices = pd.DataFrame(stocks.value.reshape(len(names), -1).T, columns=names).map(lambda own: float(f"{own:.8g}"))
    prices.insert(0, "date", pd.to_datetime(slots["index"].value, unit="s").round("D").strftime("%Y-%m-%d"))
    return [prices]


def heat(inputs: Path, solutions: Path) -> list[Arrays]:
    return [{"X": np.load(inputs), "Y": np.load(solutions)}]


def motorcycle(file: Path) -> Tables:
    return [_read_numbers(file, ["time_ms", "acceleration_g"])]


def aqi36(readings: Path, thinned: Path, places: Path) -> Tables:
    series = [
        pd.read_csv(file, index_col=0, parse_dates=True, dtype_backend="numpy_nullable") for file in (readings, thinned)
    ]
    stations = pd.read_csv(places, dtype={"sensor_id": str}, float_precision="round_trip")
    stations["sensor_id"] = "s" + stations["sensor_id"]
    return [*(own.add_prefix("s").reset_index(names="time") for own in series), stations]


def etth1(file: Path) -> Tables:
    return [pd.read_csv(file, dtype=str)]


california = etth1  # both are kept as they are


def metro(file: Path) -> Tables:
    """The source is [stations, days, 108], and has no times."""
    counts = scipy.io.loadmat(file)["tensor"]
    times = pd.date_range("2019-01-01", periods=144 * counts.shape[1], freq="10min", name="time")
    return [pd.DataFrame(counts.reshape(len(counts), -1).T, times[times.hour >= 6]).add_prefix("station").reset_index()]


def satellite(file: Path) -> Tables:
    pixels = _read_r(file)["all.sat.temps"].dropna(subset="TrueTemp")
    table = pixels[["Lon", "Lat", "TrueTemp"]].round(6).set_axis(["lon", "lat", "temperature"], axis=1)
    return [table.assign(is_test=pixels["MaskTemp"].isna().astype(int))]


def tables(*files: Path) -> list[Arrays]:
    """The outputs are the last columns."""
    counts = {"atp1d": 6, "oes10": 16, "enb": 2, "wq": 14, "edm": 2, "slump": 3}
    parts = (np.hsplit(np.array(arff.loadarff(file)[0].tolist()), [-counts[file.stem]]) for file in files)
    return [{"X": X, "Y": Y} for X, Y in parts]


def ozone(file: Path) -> list[Arrays]:
    record = _read_r(file)["ozone2"]
    return [{"Y": np.asarray(record["y"]), "lonlat": record["lon.lat"]}]


def markets(file: Path) -> Tables:
    """Daily returns, compounded into prices."""
    returns = pd.read_csv(file, index_col=0)
    return [(100 * (1 + returns).cumprod()).map(lambda own: float(f"{own:.8g}")).reset_index()]
