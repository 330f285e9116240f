"""Reads a kernel written as text, such as `se + periodic(period=1) * se`. Nothing is evaluated, or imported for it.

sum     = product ("+" product)*
product = factor ("*" factor)*
factor  = "(" sum ")" | "warp" "(" sum ("," setting)* ")" | NAME ["(" [setting ("," setting)*] ")"]
setting = NAME "=" (value | "fixed" "(" value ")")
value   = atom | "[" atom ("," atom)* "]"
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

MOST_CHARACTERS = 2000
MOST_DEPTH = 10  # of parentheses
MOST_KERNELS = 40

_STATIONARY = ("variance", "lengthscale", "isotropic", "inputs")
SETTINGS = dict.fromkeys(("se", "matern12", "matern32", "matern52", "exponential"), _STATIONARY) | {
    "rq": (*_STATIONARY, "alpha"),
    "periodic": ("variance", "lengthscale", "period", "inputs"),
    "linear": ("variance", "inputs"),
    "constant": ("variance",),
    "white": ("variance",),
    "nn": ("variance", "weight_variance", "bias_variance", "inputs"),
    "fa": ("variance", "lengthscale", "rank", "inputs"),
    "anova": ("variance", "lengthscale", "order", "inputs"),
    "warp": ("knots",),
}
_COUNTS = {"rank": (1, 20), "order": (1, 2), "knots": (2, 50)}
_PER_INPUT = ("lengthscale", "period", "weight_variance", "inputs")
_SECONDS = {"": 1.0, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0, "w": 604_800.0, "y": 31_557_600.0}
_NUMBER = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)([a-z]*)")
_TOKEN = re.compile(rf"""{_NUMBER.pattern}|\w+|'[^']*'|"[^"]*"|\S""")


@dataclass(frozen=True)
class Node:
    """A named kernel, or "+" or "*" of its parts. Each setting's values are a tuple."""

    name: str
    parts: tuple["Node", ...] = ()
    settings: dict[str, tuple] = field(default_factory=dict)
    fixed: frozenset[str] = frozenset()

    def __str__(self) -> str:
        if self.name in "+*":
            return f" {self.name} ".join(f"({part})" if part.name == "+" else str(part) for part in self.parts)
        inside = list(map(str, self.parts))
        for key, values in self.settings.items():
            text = ", ".join(str(value).lower() if isinstance(value, bool) else _quoted(value) for value in values)
            text = f"[{text}]" if len(values) > 1 else text
            inside.append(f"{key}=fixed({text})" if key in self.fixed else f"{key}={text}")
        return f"{self.name}({', '.join(inside)})" if inside else self.name

    def located(self, count: int, names: Sequence[Any] | None = None) -> "Node":
        """With every input given by its position among `count` inputs."""
        labels = [str(name) for name in names or ()]

        def positions(given: int | str) -> list[int]:
            if isinstance(given, int) and given < count:
                return [given]
            # A categorical input has a column "name=label" for each category.
            if found := [n for n, label in enumerate(labels) if given in (label, label.partition("=")[0])]:
                return found
            known = f"0 to {count - 1}" + (f", or by name: {', '.join(labels)}" if labels else "")
            raise ValueError(f"The kernel {self.name} asks for input {given!r}. The inputs are {known}.")

        found = tuple(dict.fromkeys(n for given in self.settings.get("inputs", ()) for n in positions(given)))
        inputs = {"inputs": found} if found else {}
        used = len(found) or count
        for key, values in self.settings.items():
            if key != "inputs" and len(values) not in (1, used):
                raise ValueError(f"The kernel {self.name} has {len(values)} values of {key} for {used} inputs.")
        parts = tuple(part.located(count, names) for part in self.parts)
        return replace(self, parts=parts, settings=self.settings | inputs)


def _quoted(value: Any) -> str:
    if not isinstance(value, str):
        return repr(value)
    return f'"{value}"' if "'" in value else f"'{value}'"


def parse(text: str) -> Node:
    """The expression's tree, or a ValueError that says what is wrong and where."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"The kernel expression has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    parser = _Parser(text)
    node = parser.combination("+", 0)
    parser.expect("", "+ or *")
    return node


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [(found.group(), found.start()) for found in _TOKEN.finditer(text)] + [("", len(text))]
        self._next = self._kernels = 0

    @property
    def _token(self) -> str:
        return self._tokens[self._next][0]

    def _fail(self, wanted: str) -> NoReturn:
        token, start = self._tokens[self._next]
        found = f"has {token!r} at character {start + 1}" if token else "ends"
        raise ValueError(f"The kernel expression {found}, where it needs {wanted}.")

    def _take(self, token: str) -> bool:
        is_next = self._token == token
        self._next += is_next
        return is_next

    def expect(self, token: str, wanted: str | None = None) -> None:
        if not self._take(token):
            self._fail(wanted or repr(token))

    def combination(self, operator: str, depth: int) -> Node:
        if depth > MOST_DEPTH:
            raise ValueError(f"The kernel expression is nested more than {MOST_DEPTH} deep. Use a flatter one.")
        parts: list[Node] = []
        while not parts or self._take(operator):
            part = self.combination("*", depth) if operator == "+" else self._factor(depth)
            parts += part.parts if part.name == operator else [part]
        return parts[0] if len(parts) == 1 else Node(operator, tuple(parts))

    def _factor(self, depth: int) -> Node:
        if self._take("("):
            node = self.combination("+", depth + 1)
            self.expect(")")
            return node
        name = self._token.lower()
        if name not in SETTINGS:
            self._fail(f"one of the kernels {', '.join(SETTINGS)}")
        self._next, self._kernels = self._next + 1, self._kernels + 1
        if self._kernels > MOST_KERNELS:
            raise ValueError(f"The kernel expression has more than {MOST_KERNELS} kernels. Use fewer.")
        if name == "warp":
            self.expect("(", "a kernel to warp, as in warp(se)")
            node = Node(name, (self.combination("+", depth + 1),))
        elif self._take("(") and not self._take(")"):
            node = self._setting(Node(name))
        else:
            return Node(name)
        while self._take(","):
            node = self._setting(node)
        self.expect(")", "',' or ')'")
        return node

    def _setting(self, node: Node) -> Node:
        key, unused = self._token, [key for key in SETTINGS[node.name] if key not in node.settings]
        if key not in unused:
            self._fail(f"a setting of {node.name}, each at most once: {', '.join(SETTINGS[node.name])}")
        self._next += 1
        self.expect("=")
        is_fixed = key not in (*_COUNTS, "inputs", "isotropic") and self._take("fixed")
        if is_fixed:
            self.expect("(")
        is_list = key in _PER_INPUT and self._take("[")
        values = [self._atom(key)]
        while is_list and self._take(","):
            values.append(self._atom(key))
        for closing in "]" * is_list + ")" * is_fixed:
            self.expect(closing)
        fixed = node.fixed | {key} if is_fixed else node.fixed
        return replace(node, settings=node.settings | {key: tuple(values)}, fixed=fixed)

    def _atom(self, key: str) -> Any:
        token = self._token
        value: Any = None
        whole = int(token) if token.isascii() and token.isdecimal() else None
        if key == "isotropic":
            wanted, value = "true or false", {"true": True, "false": False}.get(token.lower())
        elif key == "inputs":
            name = token[1:-1] if len(token) > 1 and token[0] in "'\"" else token if token.isidentifier() else None
            wanted, value = "an input's position or name", name if whole is None else whole
        elif key in _COUNTS:
            least, most = _COUNTS[key]
            wanted, value = f"a whole number from {least} to {most}", whole if least <= (whole or 0) <= most else None
        else:
            units = _SECONDS if key in ("lengthscale", "period") else {"": 1.0}
            wanted = "a positive number" + (", which for dates may end in s, min, h, d, w or y" * (len(units) > 1))
            if found := _NUMBER.fullmatch(token):
                number = float(found[1]) * units.get(found[2], math.nan)
                value = number if 1e-150 < number < 1e150 else None
        if value is None:
            self._fail(wanted)
        self._next += 1
        return value
