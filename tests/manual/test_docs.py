"""The manual's examples run, and its links lead somewhere."""

import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a setting or checks of their own, and are run by the tests of their subjects.
RUN_ELSEWHERE = "classification clusters integration kernels model-selection monitoring plots tables volatility"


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
