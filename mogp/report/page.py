"""The parts of a page, and their HTML. All text is escaped by the template."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any, NamedTuple, Self

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from mogp.support.files import FilePath, atomic_write
from mogp.tables.file_names import is_page

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def number(value: Any, style: str = ".4g") -> str:
    """A dash for NaN. Large numbers keep their digits, and lose the exponent."""
    if np.isnan(value):
        return "–"
    style = ",.0f" if style.endswith("g") and 1e3 <= abs(value) < 1e12 else style
    return format(value, style).replace("-", "−").rstrip(".")


class Tile(NamedTuple):
    value: str
    label: str


class Text(NamedTuple):
    text: str
    kind: str = "paragraph"  # or "lines", which keeps the spacing


class Picture(NamedTuple):
    source: str
    caption: str
    kind: str = "picture"

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Self:
        """As SVG whose text the browser sets, so that names in any script show. In an <img>, it is inert."""
        svg = io.StringIO()
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mogp"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
        encoded = base64.b64encode(_NOT_IN_XML.sub(" ", svg.getvalue()).encode(errors="replace")).decode()
        return cls(f"data:image/svg+xml;base64,{encoded}", caption)


class Grid(NamedTuple):
    """A table whose first column names the rows. With a `fold`, it stays closed under that line."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    bold: frozenset[tuple[int, int]] = frozenset()
    fold: str = ""
    kind: str = "grid"


Block = Text | Picture | Grid


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, repr=False)
class Report:
    """A page that needs no other file, no network and no script."""

    title: str
    subtitle: str
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    cautions: Sequence[str] = field(default_factory=list)

    @cached_property
    def html(self) -> str:
        """The whole page, as text."""
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("mogp.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("page.html").render(page=self)

    def save(self, path: FilePath) -> None:
        """Write the page atomically. The name must end in .html, so that no table or model is ever replaced."""
        if not is_page(path):
            raise ValueError(f"A report is a web page, and {path} is not named like one. End the name in .html.")
        with atomic_write(path) as file:
            file.write(self.html.encode(errors="replace"))

    def __repr__(self) -> str:
        return f"<Report {self.title!r}: {', '.join(section.title for section in self.sections)}>"

    def _repr_html_(self) -> str:
        """In a notebook; the frame keeps the page's styles to itself."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width: 100%; height: 80vh; border: 0"></iframe>'


def notes_section(notes: Iterable[str] | str) -> list[Section]:
    lines = [notes] if isinstance(notes, str) else list(notes)
    return [Section("Data", [Text(str(line)) for line in lines])] if lines else []
