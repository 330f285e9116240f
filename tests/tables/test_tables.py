import csv
import io
import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp.data.checked_table import CheckedTable, read_inputs
from mogp.tables import Table, layout, read_table, write_frame, write_table

CLEAN = "site,day,x,Zürich\n007,2024-01-05,1.5,1250.5\n012,2024-01-13,-2.125,\n103,2024-02-01,3,0.25\n"
EXPECTED = pd.DataFrame(
    {
        "site": ["007", "012", "103"],
        "day": np.array(["2024-01-05", "2024-01-13", "2024-02-01"], dtype="datetime64[us]"),
        "x": [1.5, -2.125, 3],
        "Zürich": [1250.5, np.nan, 0.25],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def with_dates(spelling):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(spelling))
    return text


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1250,5", "1.250,5"),
        "Survey;;;\nby Ana, 2024;;;\n;;;\n" + EUROPEAN,
        "Survey, 2024\n\n" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",1250.5", ', "1,250.5"'),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("1250.5", '"1,250.5"').replace("-2.", "−2."),
        *(CLEAN.replace(",\n", f",{gap}\n") for gap in ("NA", "n/a", "NaN", "null", "-", "#N/A")),
        *map(with_dates, ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", '"%B %d, %Y"', "%Y/%m/%d 12:00 AM")),
    ],
)
def test_other_spellings_give_the_clean_result(saved, text):
    pd.testing.assert_frame_equal(read_table(saved(text)).reset_index(drop=True), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,a\n01/02/2024,1\n", r"line 2, column 't': '01/02/2024'.*--day-first"),
        ("t,a\n13/02/2024,1\n02/13/2024,2\n", "--day-first"),
        ("t,a\n24/02/01,1\n", "--day-first"),
        ("t,a\n2024-01-01 10:00 EST,1\n", "line 2.*is not a date"),
        ("t,a\n2024-13-01,1\n", "not a possible date"),
        ("t,a\n2024-01-01 10:00Z,1\n2024-01-01 11:00,1\n", "line 3.*no time zone"),
        ("x;a\n1;1,234\n", r"line 2, column 'a': '1,234' could be 1\.234 or 1234.*--decimal"),
        ("x;a\n1;1.234\n", "--decimal"),
        ('x,a\n1,"1,234"\n', "--decimal"),
        ("x;a\n1,5;1.234\n2.5;3\n", "--decimal"),
        ("x,a\n1,2\n\n2,<0.5\n3,4\n", r"line 4, column 'a': '<0\.5' is not a number"),
        ("x,a\n1,<0.05\n2,n.d.\n3,<0.05\n4,0.3\n", r"line 2, column 'a': '<0\.05' is not a number, but a bound"),
        ("x,a\n1,n.d.\n2,ND\n3,<LOD\n", "a bound on one.*--missing"),
        ("x,a\n1,#DIV/0!\n2,#DIV/0!\n3,4\n", "line 2.*is not a number"),
        ("x,a\n1,(0.5)\n2,(1.5)\n3,4\n", r"line 2.*'\(0.5\)' is not a number"),
        ("x,a\n" + "".join(f"1,{k / 4} kg\n" for k in range(20)), "line 2.*'0.0 kg' is not a number"),
        ("x,a\n1,5%\n2,6\n3,7%\n", "line 3.*has no percent sign"),
        ("x,a\n1,$5\n2,€6\n", r"line 3.*is not in \$"),
        ("x,a\n1,$5\n2,($6\n", "line 3.*signs and brackets"),
        ('x,a\n1,"$1,205"\n', "--decimal"),
        ("site,x,a\nA,oops,oops\nA,1,2\nB,3,4\n", "line 2.*'oops' is not a number"),
        ("x,a,a\n1,2,3\n", "2 columns 'a'"),
        ("x,a,b\n1,2,3\n1,2\n4,5,6\n", "line 3 has 2 cells"),
        ("x,a,b\n1,2,3\n1,2,5,\n4,5,6\n", "line 3 has 4 cells"),
        ("x,a\nr1,2,3\nr2,5,6\n", "line 2 has 3 cells"),
        ('x,note\n1,ok\n2,"open\n3,ok\n', "line 3.*quotes"),
        ("1,2\n3,4\n", "row of column names"),
        ("site,x\nA,1\nB,2\nTotal,3\n", "line 4 looks like a row of totals"),
        ("x,a\n", "no rows"),
        ("", "no rows"),
        ("x,a\n1,2\x005\n", "line 2 holds control"),
    ],
)
def test_doubt_is_an_error_with_its_place_and_mend(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(text))


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT02:00:00+02:00", "%d/%m/%Y 3:30 AM +0330", "%d %b %Y 00:00 UTC"])
def test_times_with_a_zone_become_utc(saved, spelling):
    assert read_table(saved(with_dates(spelling)))["day"].tolist() == EXPECTED["day"].dt.tz_localize("UTC").tolist()


@pytest.mark.parametrize("days", [("45296", "45304", "45323"), ("20240105", "20240113", "20240201")])
def test_dates_written_as_numbers_are_read_with_a_warning(saved, days):
    table = Table(saved("Sample date,count\n" + "".join(f"{day},{day}\n" for day in days)))
    assert table.kinds == {"Sample date": "date", "count": "number"}
    with pytest.warns(UserWarning, match=f"{days[0]} is read as the date 2024-01-05"):
        assert table.to_frame()["Sample date"].tolist() == EXPECTED["day"].tolist()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    moments=st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=4),
    spelling=st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S.%f", "%m/%d/%y %I:%M:%S.%f %p"]),
)
def test_any_moment_is_read_exactly(saved, moments, spelling):
    moments = [datetime(2024, 1, 31), *moments]
    frame = read_table(saved("when,x\n" + "".join(f"{moment:{spelling}},1\n" for moment in moments)))
    assert frame["when"].tolist() == moments


@pytest.mark.parametrize("units", [",,-,-", "name,yyyy-mm-dd,m,mg/kg", ",,,%"])
def test_a_row_of_units_is_skipped(saved, units):
    with pytest.warns(UserWarning, match="Line 2 .* units"):
        frame = read_table(saved(CLEAN.replace("\n", f"\n{units}\n", 1).replace("-2.125,", "-2.125,7")))
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), EXPECTED.fillna(7))


def test_a_first_row_of_gaps_is_no_row_of_units(saved):
    assert len(read_table(saved("site,a,b\nA,-,-\nB,1,2\nC,3,4\n"))) == 3
    assert len(read_table(saved("a,b\nNA,NA\n1,2\n3,4\n"))) == 3


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a", ["9.96%", "-1.5 %", "0", "NA"], [0.0996, -0.015, 0, np.nan]),
        ("a", ["9,96 %", "−1,5\u00a0%"], [0.0996, -0.015]),
        ("humidity (%)", ["9.96%", "12"], [9.96, 12]),
        ("a", ["$1,205.74", "-$3", "$-4", "($5.50)", "$ (6)", "7", "$1,000"], [1205.74, -3, -4, -5.5, -6, 7, 1000]),
        ("a", ["1.205,74 €", "-3 €", "1.000 €"], [1205.74, -3, 1000]),
        ("a", ["CHF 1'205.74", "CHF 3"], [1205.74, 3]),
    ],
)
def test_percentages_and_money_are_numbers(saved, name, cells, expected):
    table = Table(saved(f"x;{name}\n" + "".join(f"1;{cell}\n" for cell in cells)))
    assert table.kinds[name] == "number"
    np.testing.assert_allclose(table.select([name])[name], expected, rtol=1e-15)
    np.testing.assert_allclose(CheckedTable.read(pd.DataFrame({name: cells}), "Y").values[:, 0], expected, rtol=1e-15)


def test_gaps_are_filled_in_their_columns_own_units(saved, capsys):
    table = Table(saved("a,b,c,d\n-1.5%,-$2,-999.0,n.d.\n,,4,1\n"), missing=[-999, "n.d."])
    write_table("-", table, fill=pd.DataFrame(0.25, [0, 1], list("abcd")))
    assert capsys.readouterr().out == "a,b,c,d\n-1.5%,-$2,0.25,0.25\n25%,0.25,4,1\n"


@pytest.mark.parametrize(
    "cells", [["<18", ">65", "<18"], ["ND", "ND", "SD"], ["5 mg", "10 mg"], ["<18", "18-65", "<18"]]
)
def test_classes_that_look_like_bounds_are_text(saved, cells):
    assert Table(saved("x,a\n" + "".join(f"1,{cell}\n" for cell in cells))).kinds["a"] == "text"


def test_a_column_of_bounds_is_no_category():
    with pytest.raises(ValueError, match=r"'<0\.05' in row 0, which is not a real number"):
        read_inputs(pd.DataFrame({"a": ["<0.05", "<0.05", "n.d.", "0.3"]}))


def test_durations_may_pass_a_day(saved):
    frame = read_table(saved('x,t\n1,2:00:00\n2,26:30:00\n3,"1 day, 0:00:01.5"\n4,-0:30:00\n'))
    assert frame["t"].dt.total_seconds().tolist() == [7200, 95400, 86401.5, -1800]


@pytest.mark.parametrize("values", [[np.nan, 1.5, np.nan, 2.0, np.nan], [1.5, np.nan, 2.25], ["a, b", "", "c"]])
def test_one_column_keeps_its_gaps(tmp_path, values):
    frame, path = pd.DataFrame({"a": values}), tmp_path / "one.csv"
    for write in (lambda: write_frame(path, frame), lambda: frame.to_csv(path, index=False)):
        write()
        pd.testing.assert_frame_equal(read_table(path).reset_index(drop=True), frame)


def test_a_column_that_counts_the_rows_is_no_output(saved):
    table = Table(saved("sample,a\n" + "".join(f"{row + 1},{row % 4}\n" for row in range(12))))
    assert table.kinds == {"sample": "counter", "a": "number"}


def test_a_time_does_not_swallow_the_cells_after_it(saved):
    frame = read_table(saved("when;site;a\n31.01.2020 06:00;S0;0,12\n31.01.2020 07:00;S1;1,5\n"))
    assert frame.loc[3].tolist() == [pd.Timestamp("2020-01-31 07:00"), "S1", 1.5]


def test_options_settle_doubt(saved):
    path = saved("t;é\n01/02/2024;1,234\n", "cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    first = read_table(path, decimal=",", day_first=True, encoding="cp1252")
    second = read_table(path, decimal=".", day_first=False, encoding="cp1252")
    assert first.loc[2].tolist() == [pd.Timestamp("2024-02-01"), 1.234]
    assert second.loc[2].tolist() == [pd.Timestamp("2024-01-02"), 1234]


@pytest.mark.parametrize("text", ["x\n1.5\n2\n", "x\n1,5\n2\n", "x\n1,5\n2,0\n", "Title\n\nx,tag\n1.5,a;b\n2,c;d\n"])
def test_narrow_tables(saved, text):
    assert read_table(saved(text))["x"].tolist() == [1.5, 2]


def test_kinds_lines_and_unused_faults(saved):
    table = Table(saved(',Site_ID,month,note,acid,400,blank\n0,7,01,"a\nb",1,1,\n\n1,8,02,True,2,oops,\n'))
    assert list(table.kinds.values()) == ["identifier"] * 3 + ["text", "number", "number", "empty"]
    assert table.select(["MONTH"]).to_dict() == {"MONTH": {2: 1.0, 5: 2.0}}
    assert table.index.name == "line"


def test_case_is_ignored_only_where_unambiguous(saved):
    table = Table(saved("Co,CO,Lead\n1,2,3\n"))
    assert table.find(["lead", "CO"]) == ["Lead", "CO"]
    assert table.match(["Lead", "LEAD"]) == {"Lead": "Lead"}
    for names, message in [(["co"], "exact spelling"), (["Leed"], "mean 'Lead'"), (["lead", "LEAD"], "Name it once")]:
        with pytest.raises(ValueError, match=message):
            table.find(names)


def test_size_limits(saved):
    wide = ",".join(f"c{k}" for k in range(layout.MAX_COLUMNS + 1)) + "\n" + "1," * layout.MAX_COLUMNS + "1\n"
    tall = (
        ",".join(f"c{k}" for k in range(1000)) + "\n" + ("1," * 999 + "1\n") * 10 + "1\n" * (layout.MAX_CELLS // 1000)
    )
    for text in (wide, tall):
        with pytest.raises(ValueError, match="over the limit of 200,000 columns or 200,000,000 cells"):
            Table(saved(text))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rows=st.lists(st.tuples(st.floats(allow_infinity=False), st.text('ab ,;\t"\n|é', max_size=6)), max_size=5),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_any_dialect_is_read_exactly(saved, rows, separator, decimal):
    rows = [(0.5, "a"), *rows]
    text = io.StringIO()
    cells = [(repr(number).replace(".", decimal), "t" + note) for number, note in rows]
    csv.writer(text, delimiter=separator).writerows([("x", "note"), *cells])
    frame = read_table(saved(text.getvalue()))
    np.testing.assert_array_equal(frame["x"], [number for number, _ in rows])
    assert frame["note"].tolist() == [note.strip() for _, note in cells]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text('a01,,;.\n\n"-/e ', max_size=30))
def test_any_text_is_read_or_refused_by_name(saved, text):
    try:
        read_table(saved("x,y\n" + text))
    except ValueError as error:
        assert "data.csv" in str(error)


def test_writing_changes_only_the_gaps(saved, tmp_path):
    table = Table(saved("id;a;b;note\n007;1,50;9;NA\n008;NA;9;x y\n"))
    fill, append = pd.DataFrame({"A": [9.0, 0.25]}), pd.DataFrame({"a_sd": [0.0, 1e-9]})
    write_table(tmp_path / "out.csv", table, drop=["b"], fill=fill, append=append)
    assert (tmp_path / "out.csv").read_text() == "id;a;note;a_sd\n007;1,50;NA;0\n008;0,25;x y;1e-9\n"
    with pytest.raises(FileExistsError, match="also an input"):
        write_table(table.path, table)
    with pytest.raises(ValueError, match="two columns 'a'"):
        write_table("-", table, append=pd.DataFrame({"a": [1, 2]}))


def test_formulas_stay_text_and_names_come_back(saved, capsys):
    write_table("-", Table(saved("=a,note\n-1.5,=1+1\n+2,@home\n")))
    written = capsys.readouterr().out
    assert written == "'=a,note\n-1.5,'=1+1\n+2,'@home\n"
    assert Table(saved(written)).header == ["=a", "note"]


def outcome_of(path):
    try:
        table = Table(path)
        cells = {name: own.to_pylist() for name, own in table.cells.items()}
        return table.kinds, table.decimal, list(table.index[1:]), cells, table.to_frame().to_csv(index=False)
    except ValueError as error:
        return str(error)


ODD_CELLS = ["", "NA", " NA", " 2.5 ", "1.234", "1,234", "2,5", "007", "+3", "inf", "oops", "2024-01-01", "31/01/2024"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    late=st.lists(st.lists(st.sampled_from(ODD_CELLS), min_size=4, max_size=4), max_size=2),
    changed=st.sets(st.integers(0, 3)),
    decimal=st.sampled_from(".,"),
)
def test_late_odd_cells_read_alike_with_a_blank_line_or_a_title(saved, late, changed, decimal):
    usual = ["2024-02-03 04:05", f"1{decimal}50", "12", "a"]
    rows = [usual] * 70 + [[row[k] if k in changed else usual[k] for k in range(4)] for row in late]
    body = "".join(";".join(row) + "\n" for row in rows) + ";;;\n" * (len(changed) == 1)
    # The blank line takes the place of the title, so that the rows keep their lines.
    expected = outcome_of(saved("when;x;count;note\n" + body.replace("\n", "\n\n", 1)))
    assert outcome_of(saved("Title\nwhen;x;count;note\n" + body)) == expected


@pytest.mark.parametrize("step", ["D", "h", "ms", "us", "ns"])
def test_dates_are_written_as_briefly_as_pandas_does(tmp_path, step):
    moments = pd.Series([*pd.date_range("1969-12-31", periods=3, freq=step, unit="ns"), pd.NaT])
    write_frame(tmp_path / "out.csv", pd.DataFrame({"when": moments, "x": 1}))
    assert (tmp_path / "out.csv").read_text() == pd.DataFrame({"when": moments, "x": 1}).to_csv(index=False)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.floats(), st.text('a"\\\n\té{', max_size=4).map(str.strip), st.booleans()), max_size=5))
def test_json_holds_each_value_exactly(saved, rows):
    path, names = saved("").with_suffix(".json"), ['x "1"', "note", "flag"]
    write_frame(path, pd.DataFrame(rows, columns=names))
    expected = [dict(zip(names, (x if np.isfinite(x) else None, *rest), strict=True)) for x, *rest in rows]
    assert json.loads(path.read_text("utf-8"), parse_int=float) == expected


def test_a_large_table_is_one_json_array(tmp_path):
    frame = pd.DataFrame(np.arange(1_100_000).reshape(-1, 100)).add_prefix("c")  # it is written in pieces
    write_frame(tmp_path / "out.json", frame)
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads((tmp_path / "out.json").read_text())), frame)
