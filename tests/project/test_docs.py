"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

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
    "docs/mixed-kernels.md",
    "docs/cpp.md",
    "docs/emitting.md",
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
