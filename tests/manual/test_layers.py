"""Imports point down the layers of docs/code-map.md, and neither modules nor packages import each other."""

import ast
import pkgutil
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("mogp/**/*.py")
}
MAP = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/code-map.md").read_text("utf-8"), re.M | re.S))


def imported(module, at_load=False):
    tree = ast.parse(FILES[module].read_text("utf-8"))
    for node in tree.body if at_load else ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from FILES.keys() & {name if name in FILES else node.module for name in names}
        elif isinstance(node, ast.Import):
            yield from FILES.keys() & {alias.name for alias in node.names}


def depths():
    """Of each module or folder that the map names, from 1 at the top."""
    found, depth = {}, 0
    for layer, names in re.findall(r"^\|(.*?)\| (`.*?) \|", MAP["The layers"], re.M):
        depth += bool(layer.strip())
        found |= {"mogp." + name.strip("/").replace("/", "."): depth for name in re.findall("`(.*?)`", names)}
    return found


def test_the_map_names_only_what_there_is():
    assert depths().keys() - FILES.keys() == set()


def test_every_module_is_on_the_map_and_imports_nothing_above_it():
    mapped, modules = depths(), FILES.keys() - {"mogp", "mogp.__main__"}
    homes = {own: max((name for name in mapped if f"{own}.".startswith(f"{name}.")), default=None) for own in modules}
    assert [module for module in modules if homes[module] is None] == []
    pairs = [(module, other) for module in modules for other in modules.intersection(imported(module))]
    assert [(module, other) for module, other in pairs if mapped[homes[other]] < mapped[homes[module]]] == []


def test_no_modules_load_each_other():
    order = TopologicalSorter({module: set(imported(module, at_load=True)) for module in FILES}).static_order()
    assert set(order) == FILES.keys()


def test_the_way_to_the_elbo_has_five_files_that_define_what_it_says_to_read():
    steps = re.findall(r"^\| \d \| `(.*?)` \| (.*?) \|", MAP["From `fit` to the ELBO"], re.M)
    assert len(steps) == 5
    for path, names in steps:
        defined = re.findall(r"(?:def|class) (\w+)", (ROOT / "mogp" / path).read_text("utf-8"))
        assert set(re.findall("`(.*?)`", names)) <= set(defined)


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_text("utf-8")) for path in FILES.values())
    counts = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_symbols_of_the_mathematics_lead_to_code():
    table = (ROOT / "docs/mathematics.md").read_text("utf-8").partition("|---|---|\n| k |")[2]
    names = re.findall("`(.*?)`", table)
    assert len(names) > 15 and all(pkgutil.resolve_name(f"mogp.{name}") for name in names)


def package(module):
    """Each solver counts as a package of its own."""
    parts = module.split(".")
    return ".".join(parts[: 3 if parts[1] == "inference" else 2])


def test_no_packages_import_each_other_even_inside_functions():
    graph = defaultdict(set)
    for module in FILES.keys() - {"mogp"}:
        graph[package(module)] |= {package(other) for other in imported(module) if other != "mogp"} - {package(module)}
    order = list(TopologicalSorter(graph).static_order())  # or CycleError, with the circle
    assert order.index("mogp.posteriors") < order.index("mogp.inference.shared") < order.index("mogp.inference.sparse")
