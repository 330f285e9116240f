"""Packages whose names load on first use, since importing TensorFlow takes seconds."""

import ast
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(package: str, **others: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`: the names that it imports under `if TYPE_CHECKING`.

    `others` gives the module of each name that it only passes on, from a higher layer.
    """
    tree = ast.parse(import_module(package).__loader__.get_source(package))  # type: ignore[union-attr]
    imports: Any = next(node for node in tree.body if isinstance(node, ast.If)).body
    homes = {name.asname or name.name: (line.module, name.name) for line in imports for name in line.names}
    homes |= {name: (module, name) for name, module in others.items()}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, attribute = homes[name]
        return import_module(f"{package}.{name}") if module == package else getattr(import_module(module), attribute)

    return get, lambda: list(homes), sorted(homes)
