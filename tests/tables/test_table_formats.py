"""Every format gives the same table, and results come back from every format as they were written."""

import datetime
import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp import on_disk
from mogp.data.checked_table import read_inputs, read_outputs
from mogp.tables import LongForm, Table, layout, read_table, write_frame, write_table

FRAME = pd.DataFrame(
    {
        "rock": ["chalk", "clay", "chalk"],
        "day": np.array(["2024-01-05", "2024-01-13T06:30", "2024-02-01"], "datetime64[us]"),
        "x": [1.234, -2.125, 3],
        "Zürich": [1250.5, np.nan, 0.25],
    }
)
SAVERS = {
    **{name: lambda path: FRAME.to_csv(path, index=False) for name in ("csv", "csv.gz", "CSV.BZ2", "csv.xz", "zip")},
    "tsv": lambda path: FRAME.to_csv(path, sep="\t", decimal=",", index=False),
    "xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1, na_rep="n/a"),
    "parquet": lambda path: FRAME.astype({"rock": "category"}).to_parquet(path),
    "npz": lambda path: np.savez_compressed(
        path, **{name: np.array(FRAME[name].tolist(), kind) for name, kind in KINDS}
    ),
}
KINDS = list(zip(FRAME, ["U", "M8[m]", ">f8", "f4"], strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for suffix, save in SAVERS.items():
        save(folder / f"data.{suffix}")
    return folder


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", SAVERS)
def test_every_format_gives_the_same_table(folder, suffix):
    pd.testing.assert_frame_equal(read_table(folder / f"data.{suffix}").reset_index(drop=True), FRAME)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(suffix=st.sampled_from(list(SAVERS)), cut=st.booleans(), data=st.data())
def test_a_damaged_file_is_read_or_refused_by_name(folder, suffix, cut, data):
    content = bytearray((folder / f"data.{suffix}").read_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    content[position] ^= data.draw(st.integers(1, 255))
    (path := folder / f"damaged.{suffix}").write_bytes(content[:position] if cut else content)
    try:
        assert len(read_table(path)) > 0
    except ValueError as error:
        assert "damaged." in str(error)


@pytest.mark.parametrize("suffix", [*SAVERS, "nc"])
def test_a_file_over_the_limit_is_not_opened(tmp_path, suffix):
    with (path := tmp_path / f"huge.{suffix}").open("wb") as file:
        file.truncate(layout.MAX_BYTES + 1)  # a hole, which takes no space
    with pytest.raises(ValueError, match="over the limit of 2 GB"):
        Table(path)


def test_the_limits_on_columns_and_cells_hold_for_every_format(tmp_path):
    wide = np.zeros((1, layout.MAX_COLUMNS + 1))
    np.save(tmp_path / "wide.npy", wide)
    np.savez(tmp_path / "wide.npz", Y=wide)
    xr.Dataset({"Y": (("time", "site"), wide)}).to_netcdf(tmp_path / "wide.nc")
    with pq.ParquetWriter(tmp_path / "tall.parquet", (block := pa.table({"x": pa.nulls(10**7)})).schema) as writer:
        for _ in range(layout.MAX_CELLS // 10**7 + 1):
            writer.write(block)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="over the limit of 200,000 columns or 200,000,000 cells"):
            Table(path)


@pytest.mark.parametrize("suffix", ["csv.gz", "zip", "npz", "xlsx"])
def test_the_size_that_counts_is_uncompressed(tmp_path, suffix):
    path = tmp_path / f"zeros.{suffix}"
    if suffix == "csv.gz":
        path.write_bytes(gzip.compress(b"0\n" * 500_000) * (layout.MAX_BYTES // 10**6 + 1))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x.npy", "")
            archive.getinfo("x.npy").file_size = layout.MAX_BYTES + 1
    with pytest.raises(ValueError, match="over the limit of 2 GB"):
        Table(path)


def test_a_workbook_names_its_sheets_and_rows(tmp_path):
    rows = [["Survey"], [], ["at", "a", "b"], [datetime.time(6, 30), 1.5, 1], [datetime.time(18), "2.5", "#DIV/0!"]]
    path = workbook(tmp_path / "book.xlsx", notes=[["x"], [1]], data=[*rows, [datetime.time(0), "#N/A", 2]])
    with pytest.warns(UserWarning, match="sheet 'notes'.*'data' with --sheet"):
        assert list(read_table(path)) == ["x"]
    table = Table(path, sheet="data")
    assert table.select(["at"])["at"].dt.total_seconds().tolist() == [23400, 64800, 0]
    np.testing.assert_array_equal(table.select(["a"])["a"], [1.5, 2.5, np.nan])
    with pytest.raises(ValueError, match="row 5, column 'b': '#DIV/0!' is not a number"):
        table.select(["b"])
    with pytest.raises(ValueError, match=r"no sheet 'Data'\. It has 'notes', 'data'"):
        Table(path, sheet="Data")


@pytest.mark.parametrize(("text", "number"), [("2,5", 2.5), ("2.5", 2.5), ("1.250,5", 1250.5), ("7", 7)])
def test_a_workbooks_numbers_are_never_guessed_at(tmp_path, text, number):
    table = Table(workbook(tmp_path / "book.xlsx", data=[["a", "b"], [1.234, 1.234], [text, 1], [0.5, 1]]))
    write_table(tmp_path / "back.csv", table)
    for frame in (table.to_frame(), read_table(tmp_path / "back.csv")):
        assert frame.to_numpy().T.tolist() == [[1.234, number, 0.5], [1.234, 1, 1]]


def test_a_workbooks_numbers_do_not_settle_its_text(tmp_path):
    path = workbook(tmp_path / "book.xlsx", data=[["a"], [1.234], [0.5], ["1,234"]])
    with pytest.raises(ValueError, match=r"row 4.*could be 1\.234 or 1234"):
        read_table(path)
    assert read_table(path, decimal=",")["a"].tolist() == [1.234, 0.5, 1.234]


@pytest.mark.parametrize("spelling", ["[h]:mm:ss", "h:mm"])
def test_a_workbooks_durations_may_pass_a_day(tmp_path, spelling):
    book = openpyxl.Workbook()
    book.active.append(["t"])
    for row, days in enumerate([0.25, 1, 1.5, 40.125], 2):
        book.active.cell(row, 1, days).number_format = spelling
    book.save(tmp_path / "book.xlsx")
    assert (read_table(tmp_path / "book.xlsx")["t"] / pd.Timedelta(days=1)).tolist() == [0.25, 1, 1.5, 40.125]


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_bare_serial_dates_count_from_the_workbooks_own_first_day(tmp_path, epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for cell in ("date", (datetime.datetime(2024, 1, 31) - epoch).days):
        book.active.append([cell])
    book.save(tmp_path / "book.xlsx")
    with pytest.warns(UserWarning, match="is read as the date"):
        assert read_table(tmp_path / "book.xlsx")["date"].tolist() == [pd.Timestamp("2024-01-31")]


def test_int96_dates_do_not_wrap(tmp_path):
    frame = pd.DataFrame({"when": np.array(["1500-01-01", "2024-01-31T06:30", "2500-01-01"], "datetime64[us]")})
    frame.to_parquet(path := tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True)
    for back in (read_table(path), on_disk(path).whole()):
        assert back["when"].tolist() == frame["when"].tolist()


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_netcdf_is_unpacked_into_the_columns_that_its_field_has_in_python(tmp_path, engine, calendar):
    time = xr.date_range("2023-01-01", periods=4, calendar=calendar, use_cftime=True)
    field = xr.DataArray(
        np.arange(24.0).reshape(2, 4, 3) / 4, {"lat": np.float32([0.1, 0.7]), "time": time, "lon": [7, 8, 9]}
    )
    field[0, :, 0] = field[1, 2, 1] = np.nan
    dataset = xr.Dataset(
        {"sst": field, "depth": field[:, 0].drop_vars("time"), "edges": (("time", "side"), np.ones((4, 2)))}
    )
    dataset.time.attrs["bounds"] = "edges"
    packed = {"sst": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -32768}}
    dataset.to_netcdf(tmp_path / "sst.nc", engine=engine, encoding=packed)
    table, expected = Table(tmp_path / "sst.nc"), read_outputs(dataset.sst, "Y", read_inputs(field.time))
    assert [name for name, kind in table.kinds.items() if kind == "number"] == expected.names
    np.testing.assert_array_equal(table.select(expected.names), expected.values)
    assert table.select(["time"])["time"].tolist() == list(pd.date_range("2023-01-01", periods=4))


def test_netcdf_may_leave_its_fill_value_undeclared_and_count_months(tmp_path):
    time = xr.Variable("time", [0, 1, 3], {"units": "months since 1960-01-01"})
    dataset = xr.Dataset({"a": ("time", np.float32([1.5, 9.96921e36, 2]))}, {"time": time})
    dataset.to_netcdf(tmp_path / "a.nc", encoding={"a": {"_FillValue": None}})
    np.testing.assert_array_equal(read_table(tmp_path / "a.nc"), [[0, 1.5], [1, np.nan], [3, 2]])


@pytest.mark.parametrize("content", [b"", b"CDF\x01", b"x,y\n1,2\n"])
def test_a_file_that_is_not_netcdf_is_refused_by_name(tmp_path, content):
    (tmp_path / "bad.nc").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.nc is damaged"):
        Table(tmp_path / "bad.nc")


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_stated_codes_are_gaps_loaded_or_streamed(tmp_path, suffix):
    values, path = np.float32([[1.5, -999.9], [-9999, 2.5]]), tmp_path / f"codes.{suffix}"
    np.save(path, values) if suffix == "npy" else pd.DataFrame(values, columns=["a", "b"]).to_parquet(path)
    source = on_disk(path, missing=[-999.9, -9999])
    for got in (
        read_table(path, missing=["-999.9", -9999]),
        source.whole(),
        source.columns(slice(2)),
        *source.batches(2),
    ):
        np.testing.assert_array_equal(got, [[1.5, np.nan], [np.nan, 2.5]])


def test_parquet_keeps_its_index_and_zones(tmp_path):
    zoned = FRAME.assign(day=FRAME["day"].dt.tz_localize("Asia/Tokyo"), ok=True)
    zoned.set_index("day").to_parquet(tmp_path / "dated.parquet")
    table = Table(tmp_path / "dated.parquet")
    assert table.select(["day"])["day"].tolist() == zoned["day"].tolist()
    assert table.kinds["ok"] == "text"
    FRAME.rename_axis("step").to_parquet(tmp_path / "counted.parquet")
    assert read_table(tmp_path / "counted.parquet")["step"].tolist() == [0, 1, 2]


def test_periods_in_parquet_are_dates(tmp_path):
    pd.DataFrame({"when": pd.PeriodIndex(["2024-02", None], freq="M")}).to_parquet(tmp_path / "months.parquet")
    assert read_table(tmp_path / "months.parquet")["when"].tolist() == [pd.Timestamp("2024-02-01"), pd.NaT]


def test_arrays_become_columns_named_by_their_coordinates(tmp_path):
    field = np.arange(24.0).reshape(4, 2, 3)
    field[:, 0, 0] = np.nan
    months = np.array(["1982-01", "1982-02", "1982-03", "1982-04"])
    np.savez(tmp_path / "f.npz", lat=[-0.5, 0.5], lon=[7, 8, 9], t=field, month=months, X=np.ones((4, 5)), scale=2.0)
    table = Table(tmp_path / "f.npz")
    assert table.expand(["month", "X"]) == ["month", "X[0]", "X[1]", "X[2]", "X[3]", "X[4]"]
    assert table.expand(["t"])[:3] == ["t[lat=-0.5 lon=8]", "t[lat=-0.5 lon=9]", "t[lat=0.5 lon=7]"]
    np.testing.assert_array_equal(table.select(table.expand(["t"])), field.reshape(4, 6)[:, 1:])
    assert table.kinds["month"] == "date"


def test_arrays_that_need_pickle_or_declare_too_much_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    with pytest.raises(ValueError, match="array 'x' has type object"):
        Table(tmp_path / "objects.npz")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with pytest.raises(ValueError, match="declares 8000000000000000 bytes"):
        Table(tmp_path / "huge.npz")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    rows=st.lists(st.tuples(st.floats(allow_infinity=False), st.text('a ,;\t"\né', max_size=5)), max_size=4),
    suffix=st.sampled_from(["csv", "tsv", "csv.gz", "parquet", "json"]),
)
def test_pandas_reads_back_exactly_what_was_written(folder, rows, suffix):
    frame = pd.DataFrame([(0.1 + 0.2, "b"), *((x, f"t{note}t") for x, note in rows)], columns=["x, m", "note"])
    write_frame(path := folder / f"out.{suffix}", frame)
    if suffix == "json":
        back = pd.DataFrame(json.loads(path.read_text("utf-8"), parse_constant=pytest.fail))
    elif suffix == "parquet":
        back = pd.read_parquet(path)
    else:
        back = pd.read_csv(path, sep="\t" if suffix == "tsv" else ",", float_precision="round_trip")
    pd.testing.assert_frame_equal(back, frame, check_exact=True)


def test_a_frame_is_written_with_its_named_index_and_no_formula(capsys):
    frame = pd.DataFrame({"=a": [-1.5, np.nan], "note": ["@home", "-2"]}, pd.date_range("2024-01-31", periods=2))
    write_frame("-", frame.rename_axis("day"))
    assert capsys.readouterr().out == "day,'=a,note\n2024-01-31,-1.5,'@home\n2024-02-01,,-2\n"
    write_frame("-", frame, format="json")
    assert json.loads(capsys.readouterr().out) == [{"=a": -1.5, "note": "@home"}, {"=a": None, "note": "-2"}]
    with pytest.raises(ValueError, match=r"end its name in \.csv"):
        write_frame("results.xlsx", frame)


@pytest.mark.parametrize("source", ["csv", "tsv", "xlsx", "parquet", "npz"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_gaps_are_filled_from_any_format_to_any_other(folder, source, target):
    fill = pd.DataFrame({"Zürich": [0.0, 7.5, 0.0]})
    write_table(folder / f"filled.{target}", Table(folder / f"data.{source}"), fill=fill, append=fill.add_suffix("_sd"))
    expected = FRAME.fillna(7.5).assign(**{"Zürich_sd": fill["Zürich"]})
    pd.testing.assert_frame_equal(read_table(folder / f"filled.{target}").reset_index(drop=True), expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("pq"), st.sampled_from("abc")), min_size=1, max_size=12))
def test_a_pivot_keeps_every_value_at_its_input(keys):
    rows = pd.DataFrame(keys, columns=["x", "rock", "name"]).assign(value=np.arange(len(keys), dtype=float))
    long = LongForm(rows[["x", "rock"]].astype({"rock": "category"}), rows["name"], rows["value"])
    X, Y = long.pivot()
    melted = pd.concat([X, Y], axis=1).melt(["x", "rock"], var_name="name").dropna()
    assert sorted(melted.itertuples(index=False)) == sorted(rows.itertuples(index=False))
    assert len(X) == rows.groupby(["x", "rock", "name"]).size().groupby(["x", "rock"]).max().sum()
    pd.testing.assert_series_equal(long.unpivot(Y), rows["value"])


def test_a_pivot_that_would_be_nearly_all_gaps_is_refused():
    rows = pd.DataFrame({"x": np.arange(4000.0), "name": np.arange(4000), "value": 1.0})
    with pytest.raises(ValueError, match="4,000 values would make a table of 16,000,000 cells"):
        LongForm(rows[["x"]], rows["name"], rows["value"]).pivot()
