"""docs/api.md is what the docstrings give, and leaves out no public name."""

import inspect
import re

import pytest

import mogp
from docs import write_api


@pytest.fixture(scope="module")
def text():
    return write_api.Reference(mogp).text()


def test_the_page_is_current(text):
    is_current = write_api.PAGE.read_text("utf-8") == text
    assert is_current, "Run: python -m docs.write_api"


@pytest.mark.parametrize(
    "module", [mogp, mogp.kernels, mogp.metrics, mogp.selection, mogp.volatility], ids=lambda own: own.__name__
)
def test_every_exported_name_is_there(module, text):
    headings, borrowed = re.findall(r"^##+ (.*)", text, re.MULTILINE), re.search("unchanged from GPflow.*", text)[0]
    assert [n for n in module.__all__ if f"{module.__name__}.{n}" not in headings and f"`{n}`" not in borrowed] == []


def test_an_entry_has_every_setting_and_leads_to_inherited_methods(text):
    entries = {entry.split("\n")[0]: entry for entry in text.split("\n### ")}
    call = re.search(r"GPRN\((.*?)\)\n```", entries["mogp.GPRN"], re.DOTALL)[1]
    assert re.findall(r"(\w+)=", call) == list(inspect.signature(mogp.GPRN).parameters)
    assert "(#taskestimator)" in entries["mogp.GPRN"] and "(#estimator)" in entries["TaskEstimator"]
    assert "(#persistent)" in entries["Estimator"] and "**`save(path" in entries["Persistent"]
    assert "**`noise_variance_`**" in entries["Estimator"]


def test_a_docstring_becomes_markdown_that_reads_the_same():
    docstring = """E[a](x) for a*b < c_[i],
    with `a*b` and σ_f.

        y = W f

    Args:
        first, second: are
            wrapped.
        third: is not.
    """
    assert write_api.markdown(docstring) == [
        r"E[a]\(x) for a\*b \< c\_[i], with `a*b` and σ_f.",
        "```text\ny = W f\n```",
        "Args:",
        "- `first, second`: are wrapped.\n- `third`: is not.",
    ]
