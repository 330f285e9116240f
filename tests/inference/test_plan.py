"""The planner, on both sides of each threshold, and the setting that overrules it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_problems import waves

import mogp
from mogp.inference.large.cluster import Cluster
from mogp.inference.plan import Plan, Request, Shape, choose_backend, make_plan
from mogp.inference.shared.observations import Observations

ANY = ("sparse", "dense", "wide", "long", "tasks")
X, Y = waves()


@pytest.mark.parametrize(
    ("shape", "solver"),
    [
        (Shape(1000, 4), "dense"),
        (Shape(1001, 4), "sparse"),
        (Shape(100, 32), "dense"),
        (Shape(100, 33), "sparse"),
        (Shape(100, 4096), "sparse"),
        (Shape(100, 4097), "wide"),
        (Shape(25_000, 2000), "sparse"),
        (Shape(25_001, 2000), "wide"),
        (Shape(100_000, 1024), "sparse"),
        (Shape(100_001, 5000), "long"),
        (Shape(200_000, 8, cells=1_500_000), "long"),
        (Shape(7000, 64, cells=7000, is_long_form=True), "sparse"),
        (Shape(7000, 65, cells=7000, is_long_form=True), "tasks"),
        (Shape(400, 65, cells=7000, is_long_form=True), "sparse"),
    ],
)
def test_the_shape_picks_the_solver(shape, solver):
    assert make_plan(shape, Request(ANY, num_nodes=2)).solver == solver


@pytest.mark.parametrize(
    ("shape", "num_features", "precision", "expected"),
    [
        (Shape(1000, 100), 60, "auto", ("numpy", "float64")),
        (Shape(1000, 100), 60, "float32", ("numpy", "float32")),
        (Shape(1000, 2000), 60, "auto", ("numpy", "float32")),
        (Shape(20_000, 2000), 60, "auto", ("tensorflow", "float32")),
        (Shape(40_000, 5), 60, "float64", ("tensorflow", "float64")),
    ],
)
def test_only_small_fits_are_left_to_numpy(shape, num_features, precision, expected):
    assert choose_backend(Plan("sparse", precision), shape, num_features) == expected


def test_sizes_in_32_bits_do_not_overflow():
    """NumPy's default integers on Windows."""
    for sizes in ((65_536, 4096 * 16), (2048, 4), (100_000, 25_000), (70_000, 1_000_000)):
        assert make_plan(Shape(*np.int32(sizes)), Request(ANY)) == make_plan(Shape(*sizes), Request(ANY))
    edges = Cluster().chunk_edges(2000, 1_000_000, 500_000)
    assert type(edges[1]) is int and 8 * 2000 * (edges[1] - edges[0]) == 8e9
    data = replace(Observations.group(X, Y), patterns=np.ones((1, 100_000), bool), sizes=np.int32([40_000]))
    assert data.num_cells == 4e9


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 32), st.integers(1, 12))
def test_the_dense_solver_takes_on_what_is_within_its_work(rows, outputs, nodes):
    plan = make_plan(Shape(rows, outputs), Request(ANY, nodes))
    assert (plan.solver == "dense") == (plan.dense_nodes >= nodes) == ((outputs + nodes**3) * rows**3 <= 1.2e10)


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (mogp.GPRN(1), "dense"),
        (mogp.GPRN(1, solver="sparse"), "sparse"),
        (mogp.GPRN(1, solver="wide"), "wide"),
        (mogp.GPRN(1, solver="long"), "long"),
        (mogp.IndependentGP(), "sparse"),
        (mogp.SLFM(1), "lmc"),
        (mogp.GP("se"), "exact"),
    ],
)
def test_the_summary_names_the_solver_after_loading_too(model, solver, tmp_path):
    model.fit(X, Y).save(tmp_path / "fit.mogp")
    assert mogp.load(tmp_path / "fit.mogp").summary().count(f"Solver: {solver} (") == 1


def test_empty_rows_do_not_count():
    inputs, outputs = np.vstack([X, np.zeros((3000, 1))]), np.vstack([Y, np.full((3000, 3), np.nan)])
    assert "Solver: dense" in mogp.GPRN(1).fit(inputs, outputs).summary()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "fast"}, "solver is 'fast'. Give one of 'auto', 'sparse', 'dense'"),
        ({"solver": "dense", "num_inducing": 5}, "solver is 'dense'"),
        ({"solver": "wide", "inference": "ess"}, "solver is 'wide'"),
        ({"solver": "tasks"}, "Give tasks="),
        ({"solver": {"rows": 5}}, "key of solver is 'rows'"),
        ({"solver": {"batch_size": 0}}, "batch_size is 0"),
    ],
)
def test_a_solver_that_cannot_fit_the_model_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(1, **settings).fit(X, Y)


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("outputs", [2, 3, 6, 8])
def test_more_rows_never_leave_a_search_fewer_nodes(outputs, stacks):
    plans = [
        make_plan(Shape(rows, outputs), Request(ANY, searches=True, stacks=stacks)) for rows in range(20, 2000, 10)
    ]
    assert all(plan.dense_nodes >= min(outputs - 1, 4) for plan in plans if plan.solver == "dense")
    assert [plans[0].solver, plans[-1].solver] == ["dense", "sparse"]
