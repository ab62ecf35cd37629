"""The instruction reference, as Markdown, from the table."""

import difflib
import inspect
import sys
from collections.abc import Iterator
from itertools import groupby

from ptile import isa
from ptile.errors import PtileError
from ptile.isa.control import comm
from ptile.isa.declare.rules import Rule
from ptile.isa.declare.table import TABLE, Instruction, Overload, declared_in
from ptile.machine.dtypes import listed

_INTRODUCTION = """\
# Instructions

`ptile isa --markdown` writes this page from the table that the engines run. `ptile isa NAME` shows one entry.
The [glossary](machine.md#glossary) explains terms such as valid region, fractal, line, repeat and spoil.

- An instruction is PTO's name in lower case, with PTO's operands in PTO's order. Template parameters are keywords.
- Unless an entry says otherwise, tiles are row-major `Vec` tiles of one dtype, and the work covers the valid region
  of `dst`. On a device the sources have that valid size; on `generic` they may be larger.
- `tmp` is scratch. A2A3 overwrites it, and it must not overlap the other operands; A5 and `generic` rarely use it.
- f16 and bf16 are computed in f32 and rounded once. `precision` changes nothing: ptile is always precise.
- An index outside its table is an `out-of-bounds` error, raised before the instruction writes anything.
- `pt.Event`s may follow the operands of any instruction, which then waits for them first.
- Everything runs as native code, except that the printing and communication groups call Python.
- A *rule* says what a call must satisfy on a device, and a call that breaks it is an error. Each names the header
  that it comes from, under `include/pto` of pto-isa. No dtype, pipe or rule has been confirmed on an NPU.
- `check` knows the bytes that a device touches, in `tmp` and [beyond the valid region](quirks.md) too. It counts the
  gaps inside the scratch of `tci` and the arg reductions as written.
"""


def _communicates(entry: Instruction[...]) -> bool:
    return entry.__module__ == comm.__name__


def _unit(entry: Instruction[...]) -> int:
    return ("transfer", "vector", "cube", "control").index(entry.__module__.split(".")[2])


def public() -> list[Instruction[...]]:
    """Unit by unit and file by file, in the order of declaration, with the communication group last."""
    entries = [entry for name, entry in TABLE.items() if name in declared_in(isa.__name__) or _communicates(entry)]
    return sorted(entries, key=lambda entry: (_communicates(entry), _unit(entry), entry.__module__))


def public_name(entry: Instruction[...]) -> str:
    """What follows `ptile.` in its full name."""
    return f"comm.{entry.name.removeprefix('comm_')}" if _communicates(entry) else entry.name


def families() -> Iterator[tuple[str, list[Instruction[...]]]]:
    """Each with the first sentence of its file."""
    for module, entries in groupby(public(), key=lambda entry: entry.__module__):
        yield " ".join(str(sys.modules[module].__doc__).split()).partition(". ")[0].rstrip("."), list(entries)


def find(name: str) -> Instruction[...]:
    """The instruction of this name, in upper or lower case. `comm.` is needed only for the two names that the
    communication group shares with others.
    """
    entries = {public_name(entry): entry for entry in public()}
    wanted = name.lower().replace("::", ".").removeprefix("pto.").removeprefix("pt.")
    if found := entries.get(wanted) or entries.get(f"comm.{wanted}"):
        return found
    near = difflib.get_close_matches(wanted[:40], entries, 4)
    fix = f"try {' or '.join(near)}" if near else "`ptile isa` lists them all"
    if wanted in ("tile", "convtile", "fifo", "globaltensor", "tiletensor", "event"):
        fix = "that is a type: see its entry in docs/api.md, or Python's help() on it"
    raise PtileError("operand", f"there is no instruction {name!r:.60}", fix)


def _facts(entry: Instruction[...], form: Overload) -> dict[str, str]:
    dtypes = {target: listed(dtypes) or "absent" for target, dtypes in (form.dtypes or {}).items()}
    return {"Pipe": form.pipe or entry.pipes} | dtypes


def _rule_text(rule: Rule) -> str:
    headers = ", ".join(dict.fromkeys(f"`{rule.header.format(target)}`" for target in rule.targets))
    scope = " and ".join(rule.targets) + ", in a C++ kernel" * rule.only_in_cpp
    return f"- Rule on {scope}: {rule.text} ({'Inferred from ' * rule.inferred}{headers})"


def entry_text(entry: Instruction[...]) -> str:
    name = public_name(entry)
    lines = [f"### {name}", "", "```text", *(form.spelled(name) for form in entry.forms), "```", ""]
    lines += [inspect.cleandoc(str(entry.__doc__)), ""]
    first = _facts(entry, entry.forms[0])
    lines += [f"- {label}: {text}" for label, text in first.items()]
    for number, form in enumerate(entry.forms[1:], 2):
        if changes := [f"{label}: {text}" for label, text in _facts(entry, form).items() if text != first.get(label)]:
            lines.append(f"- Form {number} differs. {'; '.join(changes)}")
    options = {option: choice for form in entry.forms for option, choice in form.choices.items()}
    lines += [f"- `{option}`: {' '.join(choice)}" for option, choice in options.items()]
    lines += map(_rule_text, entry.rules)
    return "\n".join(lines) + "\n"


def reference() -> str:
    parts = [_INTRODUCTION, "| Family | Instructions |\n|---|---|"]
    for title, entries in families():
        links = [f"[{name}](#{name.replace('.', '')})" for name in map(public_name, entries)]
        parts[-1] += f"\n| {title} | {' '.join(links)} |"
    parts[-1] += "\n"
    for title, entries in families():
        parts += [f"## {title}\n", *map(entry_text, entries)]
    return "\n".join(parts)
