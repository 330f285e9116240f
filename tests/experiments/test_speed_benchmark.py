from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments.paths import fits
from experiments.paths.__main__ import main
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.results import compared
from experiments.paths.timing import Growth, Timing, timed


def test_peers_are_compared_with_the_median_of_our_repeats_on_either_clock():
    ours = [Timing("fit", "small", seconds=seconds, cpu_seconds=4.0) for seconds in (9.0, 2.0, 1.0)]
    timings = [Timing("fit", "small", "slow", 30.0, 8.0), *ours, Timing("fit", "small", "fast", 1.0, 1.0)]
    timings.append(Timing("fit", "large", "alone", 1.0, 1.0))
    np.testing.assert_array_equal(compared(timings)["ratio"], [15, np.nan, 0.5, np.nan])
    np.testing.assert_array_equal(compared(timings, "cpu_seconds")["ratio"], [2, np.nan, 0.25, np.nan])


@pytest.mark.parametrize(("seconds", "megabytes", "fails"), [(12, 600, False), (100, 600, True), (12, 5000, True)])
def test_quadratic_growth_in_any_axis_of_any_fit_fails_the_command(seconds, megabytes, fails, tmp_path, monkeypatch):
    def run(bench):
        for name, model in fits.MODELS.items():
            bench.timings.append(Timing(name, "usual", seconds=1.0, added_megabytes=50))
            grown = {"seconds": seconds, "added_megabytes": megabytes}
            bench.timings += [Timing(name, "usual", growth=growth, **grown) for growth in model.growths]

    monkeypatch.setattr(fits, "run", run)
    with pytest.raises(SystemExit, match=r"GPRN\(Q\)`: mogp, 10 × Q") if fails else nullcontext():
        main(["--only", "fits", "--results", str(tmp_path / "speed.csv")])
    assert set(pd.read_csv(tmp_path / "speed.csv").query("by != 'mogp'")["in_excess"]) == {fails}


def allocate(*megabytes):
    for size in megabytes:
        with timed("allocate", size, growth=Growth("N")) as timing:
            np.ones(size * 125_000)
        yield timing


def test_a_job_runs_apart_and_each_timing_has_its_own_peak(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    bench = Bench(tmp_path)
    timings = bench.run(allocate, 200, 50)
    assert [timing.added_megabytes for timing in timings] == pytest.approx([200, 50], abs=10)
    assert bench.timings == timings
    assert timings[0].growth.axis == "N"

    assert bench.run(allocate, -1) == bench.run_peer("torch:job") == []
    assert bench.failures == ["test_speed_benchmark:allocate(-1,)"]


@pytest.mark.parametrize(("gaps", "missing"), [("", 0), ("scattered", 0.2), ("blocks", 0.2)])
def test_a_case_has_the_shape_that_its_name_states(gaps, missing):
    X, Y, X_test, Y_test = simulate(Shape(50, 7, 3, kernel="matern32", gaps=gaps).grown("N"), test_rows=9)
    assert (X.shape, Y.shape, X_test.shape, Y_test.shape) == ((500, 3), (500, 7), (9, 3), (9, 7))
    assert np.isnan(Y).mean() == pytest.approx(missing, abs=0.02)
    assert np.isfinite(Y_test).all()
