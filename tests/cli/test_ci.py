"""`ptile check` as a gate: many kernels, accepted findings, SARIF, and the manual's page on all that."""

import json
import re
import shlex
from pathlib import Path

import pytest

import ptile as pt
from ptile.cli import main
from tests.support.checking import ones, zeros
from tests.support.common import ROOT, python

KERNELS = """
import ptile as pt

@pt.kernel
def racy(out, x):
    tile = pt.Tile(pt.f32, (1, 64))
    pt.tload(tile, x)
    pt.tstore(out, tile)

@pt.kernel
def idle(out):
    out[0] = 1  # ptile: ignore[race]

@pt.kernel(sync="auto")
def named(lengths, bias=None, step: pt.Const = 1, width: pt.Const = 64, *, blocks: pt.Const = 0):
    assert bias is None and (step, width, blocks) == (1, 128, 7)
    assert lengths[0] + lengths[1] == 8
"""
RACY = "k.py:racy zeros:f32:64 ones:f32:64"


@pytest.fixture
def ptile(tmp_path, monkeypatch, capsys):
    (tmp_path / "k.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def command(line):
        monkeypatch.setattr("sys.argv", ["ptile", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


def test_the_page_from_a_folder_to_a_failing_job(ptile):
    pytest.importorskip("ziglang")
    page, statuses = (ROOT / "docs/ci.md").read_text(encoding="utf-8"), []
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        first, *rest = text.splitlines()
        path = Path(first.split()[-1])
        if language in ("cpp", "toml"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "diff":
            path.write_text(path.read_text().replace(rest[0][1:], rest[1][1:]))
        elif language == "console":
            status, out, err = ptile(first.removeprefix("$ ptile "))
            assert re.fullmatch("".join(".*" if s == "..." else re.escape(s) + "\n" for s in rest), out, re.S), (
                out + err
            )
            statuses.append(status)
            last = first.removeprefix("$ ")
    assert statuses == [0, 1, 0, 1] and f"- run: {last}\n" in page
    race, accepted = json.loads(Path("ptile.sarif").read_text())["runs"][0]["results"]
    places = [each["physicalLocation"] for each in race["relatedLocations"]]
    assert [place["region"]["startLine"] for place in places] == [13, 9, 14]
    assert {place["artifactLocation"]["uri"] for place in places} == {"kernels/negate.cpp"}
    assert accepted["suppressions"] == [{"kind": "inSource"}] and "suppressions" not in race


def test_many_kernels(ptile):
    status, out, err = ptile(f"check {RACY} k.py:idle zeros:i32:8 missing.pto --json")
    whole = json.loads(out)
    assert status == 2 and [each["status"] for each in whole["kernels"]] == [1, 0, 2] and not whole["ok"]
    assert "[3/3]" in err


def test_strict_fails_on_a_comment_that_accepts_nothing(ptile):
    assert ptile("check k.py:idle zeros:i32:8")[0] == 0
    status, out, _ = ptile("check k.py:idle zeros:i32:8 --strict")
    assert status == 1 and "warning[unused-ignore]" in out
    assert ptile("check k.py:idle zeros:i32:N --for N=1..3 --strict")[0] == 1


def test_a_comment_accepts_only_its_kind_and_no_fault_that_stops_the_check():
    @pt.kernel
    def kernel(out, x, stops: pt.Const):
        tile = pt.Tile(pt.f32, (1, 64))
        pt.tload(tile, x)  # ptile: ignore[race, clobber]
        pt.tstore(out, tile)
        if stops:
            pt.wait_flag("V", "MTE2")  # ptile: ignore[deadlock]

    report = kernel.check(zeros(64), ones(64), False)
    assert report.ok and str(report).endswith("no errors, 1 warning; 1 accepted")
    assert [finding["kind"] for finding in json.loads(report.to_json())["accepted"]] == ["race"]
    report.raise_for_errors()
    with pytest.raises(pt.PtileError, match=r"ignore\[clobber\]` accepts nothing"):
        report.raise_for_errors(strict=True)
    assert [finding.kind for finding in kernel.check(zeros(64), ones(64), True).findings] == ["deadlock"]


def test_a_comment_in_a_pto_file(ptile):
    text = ptile(f"emit {RACY} --format pto")[1]
    Path("k.pto").write_text(re.sub("(pto.tstore.*)", r"\1  // ptile: ignore[race]", text))
    status, out, _ = ptile("check k.pto zeros:f32:64 ones:f32:64 --sync manual")
    assert (status, out) == (0, "no errors, no warnings; 1 accepted\n")


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        ("[3,5]:i32 None width=128 blocks=7 --target a3 --no-values", 0, "no errors"),
        ("width=128 lengths=[N,8-N]:i32 blocks=7 --for N=1..3", 0, "no errors"),
        ("[3,6]:i32 width=128 blocks=7 --values", 1, "assert"),
        ("[3,5]:i32 widht=128", 2, "no parameter `widht`"),
        ("[3,5]:i32 lengths=[3,5]:i32", 2, "given twice"),
        ("width=128", 2, "no value is given for `lengths`"),
        ("[3,500]:i8", 2, "no value of i8"),
        ("[3,[5]]:i32", 2, "not a list of numbers"),
    ],
)
def test_arguments_by_name_and_lists(ptile, words, status, shown):
    code, out, err = ptile(f"check k.py:named {words}")
    assert code == status and shown in out + err


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[tool.ptile]", "lists no kernel"),
        ("[tool.ptile", "cannot be read"),
        ("[tool.ptile]\nstrikt = true", "did you mean `strict`"),
        ("[[tool.ptile.kernels]]\nargs = []", "names no kernel"),
        ('[[tool.ptile.kernels]]\nkernel = "k.py"\ntarget = []', "`target`"),
    ],
)
def test_a_faulty_list_never_passes(ptile, text, shown):
    Path("pyproject.toml").write_text(text)
    status, _, err = ptile("check")
    assert status == 2 and shown in err


def test_a_list_is_found_from_a_folder_below(ptile, monkeypatch):
    listed = '\ufeff[[tool.ptile.kernels]]\r\nkernel = "k.py:racy"\r\nargs = ["zeros:f32:64", "ones:f32:64"]\r\n'
    Path("pyproject.toml").write_text(listed, encoding="utf-8", newline="")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert ptile("check")[0] == 1 and ptile("check --sync auto")[0] == 0


def test_help_and_version(ptile):
    assert "--strict" in ptile("check -h")[1]
    assert python("-m", "ptile", "--version").stdout == f"ptile {pt.__version__}\n"
