"""The table against the list of PTO's instructions, and the manual against the table."""

import inspect
import re
from operator import attrgetter

import pytest
from click.testing import CliRunner

import ptile as pt
import ptile.comm
from ptile.cli import app
from ptile.isa import manual
from tests.support.common import ROOT, shared

FORMS_OF = {"TQUANT_DN": "tquant"}
NOT_ON_A2A3_OR_A5 = {"TQUANT_HIF4", "TMATMUL_MX_HIF4"}


def fact_rows():
    """The cells of each instruction's row, by column, up to the communication group."""
    text = shared("facts/instructions.md").read_text(encoding="utf-8").partition("## Communication")[0]
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 7 and re.match(r"[A-Z][A-Z0-9_]+\b", cells[0]):
            yield dict(zip(("name", "operands", "pipe", "a2a3", "a5"), cells))


def test_every_instruction_of_pto_is_in_the_table():
    names = {row["name"].split()[0] for row in fact_rows()} - NOT_ON_A2A3_OR_A5
    assert len(names) > 140
    assert {FORMS_OF.get(name, name.lower()) for name in names} - {entry.name for entry in manual.public()} == set()


def test_every_communication_instruction_is_in_the_table():
    section = shared("facts/instructions.md").read_text(encoding="utf-8").partition("## Communication")[2]
    names = re.findall(r"^\| (T[A-Z_]+) \|", section, re.MULTILINE)
    assert len(names) == 11
    assert all(manual.find(f"comm::{name}") is getattr(ptile.comm, name.lower()) for name in names)
    assert (manual.find("TPUT"), manual.find("tgather")) == (ptile.comm.tput, pt.tgather)


def test_targets_and_pipes_follow_the_list():
    rows = [row for row in fact_rows() if row["name"].isidentifier() and hasattr(pt, row["name"].lower())]
    assert len(rows) > 130
    for row in rows:
        form = getattr(pt, row["name"].lower()).forms[0]
        if row["pipe"] in pt.Pipe.__members__ and row["pipe"] != "ALL" and form.pipe is not None:
            assert form.pipe == row["pipe"], row
        for target in ("a2a3", "a5") if form.dtypes else ():
            assert bool(form.dtypes[target]) == (row[target] != "-"), row


def test_every_instruction_is_exported_and_documented():
    for entry in manual.public():
        assert attrgetter(manual.public_name(entry))(pt) is entry
        assert inspect.getdoc(entry)


def test_the_reference_is_current():
    page = (ROOT / "docs/instructions.md").read_text(encoding="utf-8")
    assert page == manual.reference(), "run: ptile isa --markdown > docs/instructions.md"


def test_the_command_lists_and_describes():
    listing = CliRunner().invoke(app, ["isa"]).output.split()
    assert all(manual.public_name(entry) in listing for entry in manual.public())
    entry = CliRunner().invoke(app, ["isa", "TCMP"]).output
    assert "tcmp(dst, src0, src1, mode)" in entry
    assert "- Pipe: V\n- a2a3: f16 f32 i32\n" in entry
    assert "EQ NE LT LE GT GE" in entry


def test_an_unknown_name_gets_suggestions():
    with pytest.raises(pt.PtileError, match="tmrgsort"):
        manual.find("tmergesort")
