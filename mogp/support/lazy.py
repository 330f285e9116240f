"""Packages whose names load on first use, since importing TensorFlow takes seconds."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, contents: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`, from each module's path to the names in it, apart by spaces.

    A path that starts with a dot is within the package. A name that ends its path stands for that module itself.
    """
    homes = {name: path for path, names in contents.items() for name in names.split()}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(homes[name], package)
        return module if homes[name] == f".{name}" else getattr(module, name)

    return get, lambda: list(homes)
