"""Imports point down the table in docs/architecture.md, never up."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"serve"},
    {"experiments"},
    {"evaluation"},
    {"report", "demo", "doctor"},
    {"estimator"},
    {"tracer", "student"},
    {"training"},
    {"inference"},
    {"checkpoint"},
    {"fitted"},
    {"teaching"},
    {"record"},
    {"settings"},
    {"models"},
    {"good"},
    {"nn"},
    {"batching"},
    {"features"},
    {"splits"},
    {"io"},
    {"data"},
    {"ops"},
    {"reference"},
    {"kernels", "_C"},
    {
        "allocator",
        "cores",
        "errors",
        "hardware",
        "run_config",
        "json_values",
        "leaks",
        "processes",
        "profiling",
        "progress",
        "terminal",
        "__init__",
    },
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
            paths = (".".join([*prefix, alias.name]).split(".") for alias in node.names)
            yield from (path[1] for path in paths if path[0] == "goodfast" and len(path) > 1)


def test_imports_point_down():
    files = {file: file.relative_to(ROOT / "goodfast").parts[0] for file in (ROOT / "goodfast").rglob("*.py")}
    files |= dict.fromkeys((ROOT / "kernels").rglob("*.py"), "kernels")
    pairs = [
        (file, DEPTH[place.removesuffix(".py")], part)
        for file, place in files.items()
        for part in imported_parts(file)
    ]
    assert len(pairs) > 100
    assert [f"{file} imports {part}" for file, depth, part in pairs if DEPTH[part] < depth] == []
