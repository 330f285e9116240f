from pathlib import Path

import numpy as np
import pytest

from experiments.paths import results
from experiments.paths.__main__ import with_tables
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.tables import section_tables
from experiments.paths.timing import Growth, Timing, timed


def lines_of(timings, **options):
    lines = section_tables(timings, **options).splitlines()
    headings, _, *rest = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [dict(zip(headings, line, strict=True)) for line in rest]


def test_a_row_has_its_peers_fastest_first_and_then_its_floor():
    lines = lines_of(
        [
            Timing("fit", "small", "slow", 30.0, is_lower_bound=True),
            Timing("fit", "small", "absent", note="skipped"),
            Timing("fit", "small", "a product", 0.05, is_floor=True),
            *(Timing("fit", "small", seconds=seconds).scored("MSLL", -1.25) for seconds in (9.0, 2.0, 1.0)),
            Timing("fit", "small", "fast", 1.0),
        ]
    )
    assert (lines[0]["Time"], lines[0]["Score"]) == ("2.0 s", "MSLL −1.250")
    assert [(line["Beside"], line["Its time"], line["Ratio"]) for line in lines] == [
        ("fast", "1.0 s", "**0.50×**"),
        ("slow", "> 30 s", "> 15×"),
        ("Floor: a product", "50 ms", "40 floors"),
        ("absent", "skipped", ""),
    ]


def test_cpu_time_can_stand_for_the_wall_clock():
    timings = [Timing("fit", "small", "mogp", 1.0, 2.0), Timing("fit", "small", "peer", 8.0, 8.0)]
    assert [lines_of(timings, use_cpu_time=use)[0]["Ratio"] for use in (False, True)] == ["8.0×", "4.0×"]


def test_growth_beyond_the_stated_cost_is_flagged():
    linear, cubic = lines_of(
        [
            Timing("fit", "small", seconds=1.0, added_megabytes=50),
            Timing("fit", "small", seconds=40.0, added_megabytes=400, growth=Growth("P", "P")),
            Timing("fit", "small", seconds=40.0, added_megabytes=20_000, growth=Growth("N", "N³", 1000, 100)),
        ]
    )
    assert (linear["Growth (allowed)"], linear["Its growth (allowed)"]) == ("**40 (10), in excess**", "8.0 (10)")
    assert (cubic["Growth (allowed)"], cubic["Its growth (allowed)"]) == ("40 (1,000)", "**400 (100), in excess**")


def allocate(*megabytes):
    for size in megabytes:
        with timed("allocate", size, growth=Growth("N", "N")) as timing:
            np.ones(size * 125_000)
        yield timing


def test_a_job_runs_apart_and_each_timing_has_its_own_peak(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    path = tmp_path / "results.jsonl"
    results.Log(path, "section", "earlier").append(Timing("old", ""))
    bench = Bench(results.Log(path, "section", "now"), tmp_path)
    timings = bench.run(allocate, 200, 50)
    assert [timing.added_megabytes for timing in timings] == pytest.approx([200, 50], abs=10)
    assert results.latest(path) == {"section": timings}
    assert timings[0].growth.axis == "N"

    assert bench.run(allocate, -1) == bench.run_peer("torch:job", skipped=[Timing("fit", "small", "GPyTorch")]) == []
    assert bench.failures == ["test_speed_benchmark:allocate(-1,)"]
    assert [timing.note for timing in bench.log.timings()[2:]] == ["failed", "skipped without `--peer-python`"]


def test_tables_replace_only_what_stands_between_their_markers():
    page = "A\n<!-- one -->\nold\n<!-- end -->\nB\n<!-- two -->\nkept\n<!-- end -->\n"
    assert with_tables(page, {"one": r"\1"}) == page.replace("old\n", "\n\\1\n\n")
    with pytest.raises(ValueError, match="<!-- three -->"):
        with_tables(page, {"three": ""})


@pytest.mark.parametrize(("gaps", "missing"), [("", 0), ("scattered", 0.2), ("blocks", 0.2)])
def test_a_case_has_the_shape_that_its_name_states(gaps, missing):
    X, Y, X_test, Y_test = simulate(Shape(50, 7, 3, kernel="matern32", gaps=gaps).grown("N"), test_rows=9)
    assert (X.shape, Y.shape, X_test.shape, Y_test.shape) == ((500, 3), (500, 7), (9, 3), (9, 7))
    assert np.isnan(Y).mean() == pytest.approx(missing, abs=0.02)
    assert np.isfinite(Y_test).all()
