"""docs/api.md against the docstrings that it is made from."""

import runpy

from tests.support.common import ROOT

API = runpy.run_path(str(ROOT / "docs" / "make_api.py"))


def test_the_reference_is_current():
    assert API["PAGE"].read_text(encoding="utf-8") == API["page"](), "run: python docs/make_api.py"


def test_every_public_name_has_a_docstring():
    entries = [entry for section in API["sections"]().values() for entry in section] + API["enumerations"]()
    assert {"pt.Const", "Kernel.run", "Tile.valid", "World.run", "kernels.matmul", "pt.Pipe"} <= {
        e.name for e in entries
    }
    # Python gives a dataclass or a named tuple that has no docstring its own signature as one.
    assert [e.name for e in entries if not e.text or e.text.startswith(e.name.split(".")[-1] + "(")] == []
