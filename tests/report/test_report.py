import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import r2_score
from small_problems import waves

import mogp
from mogp.report.accuracy import trial_of

ROOT = Path(__file__).parents[2]
NAMES = ["<script>a()</script>", r"$\bad{$", "=1+1 {{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())

    def row(self, name, count):
        start = self.texts.index(name) + 1
        return [cell.replace("−", "-") for cell in self.texts[start : start + count]]

    def words_in_figures(self):
        pictures = [base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith("data:")]
        return {text.text for svg in pictures for text in ElementTree.fromstring(svg).findall(".//{*}text")}


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are still made, but not rendered, which is most of a report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (X, Y) = tmp_path_factory.mktemp("report"), waves(30)
    pd.DataFrame(Y, columns=NAMES).assign(x=X).to_csv(folder / "data.csv", index=False)
    (100 + mogp.volatility.simulate(90, 3)[0].cumsum()).to_csv(folder / "prices.csv")
    (folder / "table.html").write_text("x,y\n1,2\n")
    return folder


@pytest.fixture
def run(run, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return run


def test_one_command_takes_a_table_to_a_page_in_which_names_stay_text(run, folder):
    out, err = run("report data.csv --inputs x --model slfm --latents 2 --title <i>T</i> --save fit.mogp")
    assert (out, err.splitlines()[-1]) == ("", "Wrote mogp-report.html")
    page = Page((folder / "mogp-report.html").read_text("utf-8"))
    assert not page.tags & {"script", "i", "link", "iframe"}
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    assert {*NAMES, "<i>T</i>", "median R² on held-out rows"} <= set(page.texts)
    assert set(NAMES) <= page.words_in_figures()
    assert mogp.load(folder / "fit.mogp").output_names_ == NAMES


def test_a_saved_model_is_scored_on_a_table_or_shown_alone(run, folder, unrendered):
    data = pd.read_csv(folder / "data.csv", float_precision="round_trip")
    model = mogp.IndependentGP().fit(data[["x"]], data[NAMES])
    model.save(folder / "own.mogp")
    out, err = run("report data.csv --fitted own.mogp --out -")
    assert "flatters" in err
    assert Page(out).row(NAMES[1], 2) == ["30", f"{r2_score(data[NAMES[1]], model.predict(data)[NAMES[1]]):.3f}"]
    assert "Accuracy" not in Page(run("report --fitted own.mogp --out -").out).texts


def test_held_out_rows_are_unseen_and_a_rare_output_keeps_its_values():
    X, Y = waves(30)
    Y[:-1, 2] = np.nan
    model = mogp.IndependentGP().fit(X, Y)
    scored = trial_of(model, X, Y, "time").scored
    train = ~np.isin(X[:, 0], scored.cells.X)
    assert list(np.flatnonzero(~train)) == [25, 26, 27, 28]
    expected = r2_score(Y[~train, 0], clone(model).fit(X[train], Y[train]).predict(X[~train])[:, 0])
    assert scored.by_output.loc[0, "r2"] == pytest.approx(expected)


def test_many_outputs_are_summarised_and_narrow_intervals_are_pointed_out(unrendered):
    X, Y = waves(30, 60)
    page = mogp.report.of_fit(mogp.SLFM(2).fit(X, Y), X, Y, waves(40, 60, noise=0.5, seed=1))
    *_, ends, whole, _ = next(section for section in page.sections if section.title == "Accuracy").blocks
    assert (len(ends.rows), len(whole.rows), bool(whole.fold)) == (10, 60, True)
    assert [own.partition(":")[0] for own in page.cautions] == ["The intervals are too narrow"]


def test_a_classifier_is_judged_by_leaving_rows_out(unrendered):
    model = mogp.load(ROOT / "tests/model_files/format-1/selection/classifier.mogp")
    right = (model.leave_one_out()[:, 1] > 0.5) == (model._fitted.posterior.y > 0)
    assert mogp.report.of_fit(model).tiles[0].value == f"{right.mean():.1%}"


def test_a_comparison_names_the_leader_and_its_doubt(tmp_path):
    columns = {"smse": [0.5, 0.2], "smse_se": [0.03, 0.04], "coverage": [0.94, 0.99], "log_evidence": [np.nan, -3.0]}
    report = mogp.report.of_comparison(pd.DataFrame(columns, NAMES[:2]))
    assert [tile.value for tile in report.tiles] == [NAMES[1], NAMES[0]]
    page = Page(report.html)
    assert f"SMSE: {NAMES[1]} leads {NAMES[0]} by 0.3, which is more than two standard errors." in page.texts
    assert page.row("Log evidence (higher is better)", 2) == ["–", "-3.00"]
    assert set(NAMES[:2]) <= page.words_in_figures()
    with pytest.raises(ValueError, match=r"End the name in \.html"):
        report.save(tmp_path / "scores.csv")


def test_a_lead_in_evidence_is_judged_by_its_size(unrendered):
    scores = pd.DataFrame({"log_evidence": [-5.0, -3.0], "log_evidence_se": 0.01}, ["a", "b"])
    assert "b leads a by 2, which is too little" in mogp.report.of_comparison(scores).html


def test_a_comparison_is_run_or_read_from_its_file(run, unrendered):
    options = "data.csv --inputs x --models independent --num-folds 2 --quiet"
    run(f"compare {options} --out scores.csv")
    direct, read = (Page(run(f"report {own} --out -").out) for own in (options, "--scores scores.csv"))
    assert direct.row("SMSE (lower is better)", 1) == read.row("SMSE (lower is better)", 1)


def test_a_backtest_has_the_librarys_scores(run, folder, unrendered):
    page = Page(run("report prices.csv --backtest --models ewma,rolling --start 60 --level 0.9 --out -").out)
    returns = mogp.volatility.returns_from_prices(
        pd.read_csv("prices.csv", index_col=0, parse_dates=True), percent=True
    )
    models = [mogp.volatility.EWMA(), mogp.volatility.RollingWindow()]
    summary = mogp.volatility.backtest(models, returns, 60, level=0.9).summary
    np.testing.assert_allclose(np.double(page.row("Log score (higher is better)", 2)), summary["log_score"], 1e-3)
    assert page.row("Losses beyond the value at risk", 2) == list(map(str, summary["exceedances"]))


MISTAKES = [
    ("absent.csv --inputs x", 1, "No such file"),
    ("data.csv --inputs z", 1, "no column 'z'"),
    ("data.csv --inputs x --show y", 1, "not among the outputs"),
    ("data.csv --inputs x --out absent/page.html", 1, "does not exist"),
    ("table.html --inputs x --out table.html", 1, "also an input"),
    ("data.csv --fitted absent.mogp", 1, "No such file"),
    ("--scores data.csv", 1, "no column 'model'"),
    ("", 2, "Give a table"),
    ("data.csv --inputs x --out data.csv", 2, ".html"),
    ("data.csv --inputs x --returns", 2, "a new fit"),
    ("data.csv --inputs x --compare --backtest", 2, "--backtest"),
    ("data.csv --inputs x --models best", 2, "Choose among"),
    ("data.csv --inputs x --compare --folds none", 2, "held-out rows"),
    ("data.csv --fitted m.mogp --latents 2", 2, "--fitted"),
    ("prices.csv --backtest --level 99", 2, "between"),
]


@pytest.mark.parametrize(("command", "code", "message"), MISTAKES)
def test_mistakes_are_named(run, command, code, message):
    out, err = run(f"report {command}", code=code)
    assert not out
    assert message in " ".join(err.replace("│", "").split())


def test_mistakes_and_backtests_need_no_tensorflow(folder):
    script = f"""
import contextlib, sys
from mogp.cli import main
for command in {[command for command, *_ in MISTAKES]}:
    with contextlib.suppress(SystemExit):
        main(["report", *command.split()])
import mogp.report.risk
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(("name", "written"), [("plots", "fit.html"), ("monitoring", "logs")])
def test_the_manuals_examples_run(name, written, tmp_path, monkeypatch, unrendered):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{name}.md").read_text("utf-8"), re.DOTALL)), {})
    assert (tmp_path / written).exists()
