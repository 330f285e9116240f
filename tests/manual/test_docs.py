"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from mogp import metrics

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a setting or checks of their own, and are run by the tests of their subjects.
RUN_ELSEWHERE = "classification clusters integration kernels model-selection monitoring plots tables volatility"
RUN_ELSEWHERE += " guide-sensors guide-maps guide-risk guide-emulator"


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for title in re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL), re.M):
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.parametrize(
    "page",
    [own for own in PAGES if "import mogp" in examples(own) and own.stem not in RUN_ELSEWHERE.split()],
    ids=lambda own: own.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples(page), namespace := {})
    if page.stem == "comparing":
        assert namespace["table"]["smse"].max() < 0.5
    else:
        assert namespace["model"].score(namespace["X_new"], namespace["Y_new"]) > 0.4


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a guide's examples and then its commands, on the data that it says to download."""
    if not os.environ.get("MOGP_DATA_DIR"):
        pytest.skip("Set MOGP_DATA_DIR to the benchmark data.")
    (tmp_path / "data").symlink_to(Path(os.environ["MOGP_DATA_DIR"]).resolve())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(name):
        page = ROOT / f"docs/guide-{name}.md"
        exec(examples(page), namespace := {})
        assert Path(f"{name}.png").exists()
        for command in re.findall(r"^mogp .*", page.read_text("utf-8"), re.M):
            subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True)
        return namespace

    return run


def test_the_sensor_guide_beats_interpolation_and_its_command_agrees(follow):
    found = follow("sensors")
    record, withheld, filled = found["record"], found["withheld"], found["filled"].mean
    assert metrics.mae(withheld, filled) < 0.8 * metrics.mae(withheld, record.interpolate(limit_direction="both"))
    assert pd.read_csv("filled.csv")[record.columns].to_numpy() == pytest.approx(filled.to_numpy(), rel=1e-3)


def test_the_map_guide_beats_the_published_independent_processes(follow):
    found = follow("maps")
    assert (found["filled"].median["Cd"] - found["withheld"]).abs().mean() < 0.45  # they have 0.575


def test_the_risk_guide_passes_its_backtest_and_ends_on_the_last_day(follow):
    assert follow("risk")["result"].summary.loc["GPRNVolatility", "conditional_coverage_p"] > 0.05
    assert pd.read_csv("today/risk.csv")["date"].iloc[-1] == "2023-01-13"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_files_and_headings_exist(page):
    text = re.sub(r"`[^`\n]*`|\n    .*", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"(?<!\\)\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_commands_that_are_cited_exist():
    cited = {name for page in PAGES for name in re.findall(r"python -m (experiments[\w.]*\w)", page.read_text("utf-8"))}
    assert [name for name in cited if find_spec(name) is None] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert {page.name for page in PAGES[1:]} - linked == set()
