"""A name in the source has one meaning."""

import ast
from collections import defaultdict

from tests.support.common import ROOT

SOURCE = ROOT / "src" / "ptile"
MODULES = {
    path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py")
}


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file, module in MODULES.items():
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file)
    assert "Tile" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_a_constant_of_the_machine_is_defined_once():
    files = defaultdict(list)
    for file, module in MODULES.items():
        for node in module.body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                files[node.targets[0].id].append(file)
    sizes = [
        node.targets[0].id
        for file, module in MODULES.items()
        for node in module.body
        if file.startswith("machine/") and isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    ]
    assert "REPEAT" in sizes
    assert {name: files[name] for name in sizes if len(files[name]) > 1} == {}
