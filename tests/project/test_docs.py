"""The manual's code runs, and its links lead somewhere."""

import os
import re
from typing import get_args

import pytest

from ptile.errors import Kind
from ptile.machine.targets import A2A3, A5, KIB
from tests.support.common import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [
    "README.md",
    "docs/pto-files.md",
    "docs/ranks.md",
    "docs/memory-and-flags.md",
    "docs/tutorial.md",
    "docs/transformer.md",
    "docs/kernels.md",
    "docs/tileops.md",
    "docs/checking.md",
    "docs/search.md",
    "docs/mixed-kernels.md",
    "docs/cpp.md",
    "docs/emitting.md",
    "docs/torch.md",
]


def write_cpp_files(page, folder):
    """Each block of C++ that starts with the name of a file."""
    for text, name in re.findall(
        r"```cpp\n(// (\w+\.cpp)\n.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    ):
        (folder / name).write_text(text, encoding="utf-8")


def test_the_readme_shows_what_check_prints(tmp_path):
    write_cpp_files("README.md", tmp_path)
    shown = re.search(
        r"```console\n\$ ptile (.*?)\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    )
    done = python("-c", "from ptile.cli import main; main()", *shown[1].split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, shown[2])


@pytest.mark.parametrize("page", RUNNABLE)
def test_code(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    write_cpp_files(page, tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    done = python("page.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_to_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = set(re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8")))
    known = {file: anchors(page.parent / file if file else page) for file in {file for file, _ in links}}
    assert [(file, anchor) for file, anchor in links if anchor not in known[file]] == []


def test_the_architecture_shows_what_the_passes_print(tmp_path):
    page = read("architecture.md")
    (tmp_path / "page.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")
    done = python("page.py", cwd=tmp_path, env=os.environ | {"PTILE_PRINT_IR": "all"})
    stages, extracts = re.split(r"(?=# after )", done.stderr), re.findall(r"```ir\n(.*?)```", page, re.DOTALL)
    assert len(extracts) == 5
    for extract in extracts:
        pattern = ".*?".join(re.escape(part.strip()) for part in extract.split("..."))
        assert any(re.match(pattern, stage, re.DOTALL) for stage in stages), extract


def test_the_architecture_names_every_package():
    packages = [path.parent.name for path in (ROOT / "src" / "ptile").glob("*/__init__.py")]
    assert packages and [name for name in packages if f"`{name}/`" not in read("architecture.md")] == []


def test_the_buffers_have_the_sizes_that_the_manual_gives():
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\d+) KiB \| (\d+) KiB \|$", read("machine.md"), re.MULTILINE)
    shown = {loc: (int(a2a3) * KIB, int(a5) * KIB) for loc, a2a3, a5 in rows}
    assert shown == {loc: (A2A3.capacity[loc], A5.capacity[loc]) for loc in A5.capacity}


def test_every_kind_of_error_is_listed():
    assert [kind for kind in get_args(Kind) if f"| `{kind}` |" not in read("checking.md")] == []


def test_every_environment_variable_is_listed():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    names = set(re.findall(r'environ\W[^"\n]*"(PTILE_\w+)"', sources))
    assert "PTILE_CACHE_DIR" in names
    assert [name for name in names if f"| `{name}" not in read("contributing.md")] == []
