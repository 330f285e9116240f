"""Write docs/api.md from the docstrings, and name what has none. Run it as `python -m docs.write_api`."""

import ast
import inspect
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import mogp

PAGE = Path(__file__).with_name("api.md")
_WIDTH = 120


def _is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").split(".")[0] == "mogp"


def public_names(module: ModuleType) -> dict[str, Any]:
    """Those in `__all__`, or else the functions and classes that the module defines."""
    defined = [name for name, own in vars(module).items() if getattr(own, "__module__", None) == module.__name__]
    return {name: getattr(module, name) for name in getattr(module, "__all__", defined) if not name.startswith("_")}


def public_modules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for own in filter(inspect.ismodule, public_names(module).values()):
        yield from public_modules(own)


def _prose(text: str) -> str:
    """One line, in which only the backticks are Markdown."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    markup = r"[*<$\\]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\("  # an underscore within a word means nothing
    return "".join(part if place % 2 else re.sub(markup, r"\\\g<0>", part) for place, part in enumerate(parts))


def markdown(docstring: str | None) -> list[str]:
    """The blocks of a docstring: paragraphs, indented equations, and sections such as `Args:`."""
    blocks = []
    for block in re.findall(r"(?:^ .*\n)+|(?:^\S.*\n)+", inspect.cleandoc(docstring or "") + "\n", re.MULTILINE):
        text = textwrap.dedent(block).rstrip()
        if not block.startswith(" "):
            blocks.append(_prose(text))
        elif blocks and re.fullmatch(r"(Args|Attributes|Returns|Raises)\b.*:", blocks[-1]):
            items = (re.sub(r"^([\w*, ]+): ", r"`\1`: ", item) for item in re.split(r"\n(?=\S)", text))
            blocks.append("\n".join(f"- {_prose(item)}" for item in items))
        else:
            blocks.append(f"```text\n{text}\n```")
    return blocks


def _definition(thing: Any) -> Any:
    """From the source, whose annotations and defaults read the same under every version of Python and NumPy."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(name: str, function: Any) -> str:
    definition = _definition(function)
    arguments = definition.args
    arguments.args = [own for own in arguments.args if own.arg not in ("self", "cls")]
    for own in ast.walk(arguments):
        if isinstance(own, ast.arg):
            own.annotation = None  # most are Any, and the defaults say more
    result = ast.unparse(definition.returns).strip("'") if definition.returns else "Any"
    return f"{name}({ast.unparse(arguments)})" + ("" if result in ("Any", "None") else f" -> {result}")


def _code(line: str) -> str:
    return f"```text\n{textwrap.fill(line, _WIDTH, subsequent_indent='    ')}\n```"


def _is_record(kind: type) -> bool:
    return issubclass(kind, tuple) or (is_dataclass(kind) and not hasattr(kind, "fit"))


def _constructor(kind: type) -> str:
    """An estimator's is made from its fields, and has no source."""
    if not is_dataclass(kind):
        return signature(kind.__name__, kind.__init__)
    parameters = [own.replace(annotation=own.empty) for own in inspect.signature(kind).parameters.values()]
    return f"{kind.__name__}{inspect.Signature(parameters)}"


class Reference:
    """Classes that are not exported, but that public ones inherit from or return, get a last section."""

    def __init__(self, package: ModuleType) -> None:
        self.modules = list(public_modules(package))
        self.undocumented: list[str] = []
        self._titles: dict[Any, str] = {}  # of the first entry for each function and class
        for module in self.modules:
            for name, thing in public_names(module).items():
                self._titles.setdefault(thing, f"{module.__name__}.{name}")
        self._unexported: list[type] = []

    def _mention(self, kind: type) -> str:
        if kind not in self._titles:
            self._titles[kind] = kind.__name__
            self._unexported.append(kind)
        return f"⟦{self._titles[kind]}⟧"

    def _docstring(self, title: str, thing: Any) -> list[str]:
        """As it is written: dataclasses, named tuples and decorators make up their own."""
        text = ast.get_docstring(_definition(thing))
        if not text:
            self.undocumented.append(title)
        return markdown(text)

    def _returned(self, function: Any) -> list[str]:
        kind = inspect.signature(function).return_annotation
        return [f"Returns {self._mention(kind)}."] if inspect.isclass(kind) and _is_ours(kind) else []

    def _members(self, title: str, kind: type) -> Iterator[str]:
        fields = [own for own in _definition(kind).body if isinstance(own, ast.AnnAssign)]
        names = [f"`{own.target.id}`" for own in fields if not own.target.id.startswith("_")]
        if names and _is_record(kind):
            yield f"Fields: {', '.join(names)}."
        for name, member in vars(kind).items():
            is_property = isinstance(member, property | cached_property)
            wrapped = (getattr(member, own) for own in ("fget", "func") if hasattr(member, own))
            function = next(wrapped, member)
            if name.startswith("_") or not inspect.isfunction(function) or not _is_ours(function):
                continue
            call = f"**`{name if is_property else signature(name, function)}`**"
            if any(hasattr(base, name) for base in kind.__bases__) and not ast.get_docstring(_definition(function)):
                continue  # the base describes it
            first, *rest = self._docstring(f"{title}.{name}", function) or [""]
            yield " ".join([f"{call}:" if first else call, first, *self._returned(function)]).strip()
            yield from rest

    def _entry(self, title: str, thing: Any) -> Iterator[str]:
        yield f"### {title}"
        if self._titles[thing] != title:
            yield f"The same as ⟦{self._titles[thing]}⟧."
        elif inspect.isclass(thing):
            if _is_ours(thing.__init__) and not _is_record(thing) and thing not in self._unexported:
                yield _code(_constructor(thing))
            yield from self._docstring(title, thing)
            bases = [self._mention(base) if _is_ours(base) else f"`{base.__name__}`" for base in thing.__bases__]
            if thing.__bases__ not in ((object,), (tuple,)):
                yield f"Inherits from {' and '.join(bases)}."
            yield from self._members(title, thing)
        else:
            yield _code(signature(thing.__name__, thing))
            yield from self._docstring(title, thing)
            yield from self._returned(thing)

    def _section(self, module: ModuleType) -> Iterator[str]:
        things = {name: own for name, own in public_names(module).items() if not inspect.ismodule(own)}
        yield f"## {module.__name__}"
        yield from markdown(module.__doc__)
        ours = {f"{module.__name__}.{name}": own for name, own in things.items() if _is_ours(own)}
        yield " · ".join(f"⟦{title}⟧" for title in ours)
        if borrowed := [f"`{name}`" for name, own in things.items() if not _is_ours(own)]:
            yield f"Also, unchanged from GPflow: {', '.join(borrowed)}."
        for title, thing in ours.items():
            yield from self._entry(title, thing)

    def text(self) -> str:
        blocks = [
            "# API reference",
            "Written from the docstrings by `python -m docs.write_api`. Shapes use N for rows, D for inputs, P for "
            "outputs, Q for nodes and S for samples.",
            " · ".join(f"⟦{module.__name__}⟧" for module in self.modules),
            *(block for module in self.modules for block in self._section(module)),
            "## Base classes and results",
            "These are not imported by name.",
        ]
        for kind in self._unexported:  # which grows meanwhile
            blocks += self._entry(kind.__name__, kind)
        return _linked("\n\n".join(blocks)) + "\n"


def _linked(text: str) -> str:
    """Turns each ⟦title⟧ into a link to its heading. Anchors ignore case, so GitHub numbers those that repeat."""
    seen, anchors = Counter[str](), {}
    for title in re.findall(r"^##+ (\S+)$", text, re.MULTILINE):
        anchor = title.lower().replace(".", "")
        anchors[title] = f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1
    return re.sub("⟦(.*?)⟧", lambda found: f"[`{found[1]}`](#{anchors[found[1]]})", text)


if __name__ == "__main__":
    reference = Reference(mogp)
    PAGE.write_text(reference.text(), "utf-8")
    print(f"With no docstring: {', '.join(reference.undocumented) or 'nothing'}", file=sys.stderr)
