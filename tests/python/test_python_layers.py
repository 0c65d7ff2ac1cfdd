"""The modules of opsmith and akg depend on each other one way."""

import ast
import graphlib
import importlib.util
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "python"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("opsmith", "akg")
    for path in (SOURCE / package).rglob("*.py")
}

#: Where a call must reach code that is built on top of calls. Each is loaded on first use.
UPWARD = {
    ("opsmith._calls.built", "opsmith._shipping"),
    ("opsmith._calls.cache", "opsmith._autograd"),
    ("opsmith._calls.device_arrays", "opsmith._calls.kernel"),
}


def running(node):
    """The nodes below one, without those that only a type checker sees."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from running(child)


def imports_of(module):
    path = FILES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in running(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{alias.name}" for alias in node.names):
                found = name if name in FILES or name == "opsmith._core" else base
                if not any(module == low and found.startswith(high) for low, high in UPWARD):
                    yield found


def folder_of(module):
    return ".".join(module.split(".")[:2])


def test_no_modules_or_folders_import_each_other():
    modules = {module: set(imports_of(module)) for module in FILES}
    folders = {folder_of(module): set() for module in FILES if module.startswith("opsmith")}
    for module, imported in modules.items():
        if module.startswith("opsmith"):
            folders[folder_of(module)] |= set(map(folder_of, imported)) - {folder_of(module)}
    order = list(graphlib.TopologicalSorter(folders).static_order())  # A cycle raises.
    assert order.index("opsmith._tracing") < order.index("opsmith._calls")
    assert "akg" not in {name.partition(".")[0] for name in order}
    graphlib.TopologicalSorter(modules).prepare()
