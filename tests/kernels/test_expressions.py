"""Kernels written as text."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogp import kernels
from mogp.kernels.expression import MOST_CHARACTERS, MOST_DEPTH, MOST_KERNELS, SETTINGS, parse
from mogp.kernels.periods import likely_period

X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)) * [1, 50], columns=["t", "depth, m"])
seeded = settings(derandomize=True, max_examples=150, deadline=None)
numbers = st.floats(1e-9, 1e9)
leaves = st.one_of(
    st.sampled_from(sorted(set(SETTINGS) - {"warp"})),
    st.builds("rq(alpha=fixed({!r}), lengthscale=[{!r}, 2d])".format, numbers, numbers),
    st.builds("se(inputs=['{}', 1], isotropic=true)".format, st.text('ab +*(),"', max_size=4)),
)
forms = st.sampled_from(["{} + {}", "{}*{}", "({} + {})", "warp({} * {}, knots=3)"])
expressions = st.recursive(leaves, lambda parts: st.builds(str.format, forms, parts, parts), max_leaves=6)


@seeded
@given(expressions)
def test_an_expression_reads_back_as_it_prints(text):
    assert parse(str(parse(text))) == parse(text)


@seeded
@given(st.text() | st.lists(st.sampled_from([*"()[]+*,='1²", "se", "warp", "inputs", "fixed", "1e999"])).map("".join))
def test_any_text_parses_or_gets_a_plain_error(text):
    try:
        node = parse(text)
    except ValueError as error:
        assert str(error).startswith("The kernel expression")
    else:
        assert parse(str(node)) == node


def test_products_bind_tighter_and_values_are_in_the_inputs_units():
    text = "se(variance=2, lengthscale=[1, 30]) + periodic(period=fixed(1.5), lengthscale=2, inputs=t) * (constant"
    built = kernels.from_expression(text + " + matern32(variance=3, lengthscale=1min, inputs='depth, m'))", X)
    periodic = kernels.Periodic(kernels.SquaredExponential(0.5, 2.0, active_dims=[0]), 1.5)
    other = kernels.Constant(0.5) + kernels.Matern32(3.0, 60.0, active_dims=[1])
    np.testing.assert_allclose(built(X.values), (kernels.SquaredExponential(2.0, [1, 30]) + periodic * other)(X.values))
    assert not built.kernels[1].kernels[0].period.trainable


def test_open_values_suit_the_inputs_and_repeated_kernels_start_apart():
    first, second = kernels.from_expression("se + se", X).kernels
    np.testing.assert_allclose(first.lengthscales.numpy(), np.sqrt(2) * X.std(ddof=0))
    assert (second.lengthscales.numpy() < 0.5 * first.lengthscales.numpy()).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends, where it needs one of the kernels"),
        ("__import__('os')", "'__import__' at character 1"),
        ("se se", r"'se' at character 4, where it needs \+ or \*"),
        ("se(period=1)", "a setting of se"),
        ("se(variance=1, variance=2)", "at most once"),
        ("se(variance=0)", "a positive number"),
        ("se(variance=1d)", "a positive number"),
        ("anova(order=3)", "from 1 to 2"),
        ("se(inputs=z)", "asks for input 'z'.*by name: t, depth, m"),
        ("se(lengthscale=[1, 2, 3])", "3 values of lengthscale for 2 inputs"),
        ("se(lengthscale=[1, 2], isotropic=true)", "has one lengthscale"),
        (" " * MOST_CHARACTERS + "se", "characters, and the limit"),
        ("(" * (MOST_DEPTH + 1) + "se" + ")" * (MOST_DEPTH + 1), "nested more than"),
        ("se" + "+se" * MOST_KERNELS, "more than 40 kernels"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        kernels.from_expression(text, X)


def test_parsing_imports_no_tensorflow():
    code = "import sys; from mogp.kernels.expression import parse; parse('se'); sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_periodogram_sees_through_a_trend_and_gaps():
    x = np.random.default_rng(1).uniform(0, 40, 300)
    y = np.where(np.arange(300) % 7, 0.1 * x**2 + np.sin(2 * np.pi * x / 1.3), np.nan)
    assert likely_period(x, y[:, None]) == pytest.approx(1.3, rel=0.005)


def test_a_daily_period_is_found_in_years_of_hours():
    hours = np.arange(4 * 365 * 24.0)
    y = np.sin(2 * np.pi * hours / 24) + np.random.default_rng(0).normal(size=len(hours))
    assert likely_period(hours, np.c_[y, np.nan * y]) == pytest.approx(24, rel=1e-4)
