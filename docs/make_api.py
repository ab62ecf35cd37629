"""Writes docs/api.md, the reference of the Python API, from the docstrings. Run it with no arguments."""

import ast
import enum
import inspect
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import ptile as pt
import ptile.comm
import ptile.kernels
import ptile.torch
from ptile.check.report import Finding, Report
from ptile.check.search.result import SearchResult, SizedFinding
from ptile.debug.writers import LastWrite
from ptile.errors import Location
from ptile.isa.declare.table import Instruction
from ptile.kernels.operation import Operation
from ptile.machine import dtypes
from ptile.profile.result import CycleEntry, Profile

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# Python API

<!-- Made from the docstrings by docs/make_api.py. Edit those, and run it again. -->

This page assumes `import ptile as pt` and `from ptile import comm, kernels`. [Instructions](instructions.md) and
[TileOps](tileops.md) have their own pages, and [the machine](machine.md) explains the terms.
"""
RESULTS = (
    Report,
    Finding,
    SearchResult,
    SizedFinding,
    Profile,
    CycleEntry,
    LastWrite,
    Location,
)  # users get these, and never make them
INTERNAL = {  # methods that other parts of ptile call, and users do not
    "Finding": {"of", "worded", "body", "can_be_accepted"},
    "Report": {"warn_of_idle_comments"},
    "GlobalTensor": {"of"},
    "Fifo": {"both_ways", "period"},
    "PtileError": {"at"},
    "Tile": {"numbered", "check_owner"},
    "TileTensor": {"of"},
}


class Entry(NamedTuple):
    """A public name, its parameters if it can be called, and its docstring."""

    name: str
    parameters: str
    text: str
    is_member: bool = False

    def markdown(self) -> str:
        signature = f"`{self.name}{self.parameters}`\n\n" if self.parameters else ""
        return f"{'####' if self.is_member else '###'} `{self.name}`\n\n{signature}{self.text}\n"


def _docstring(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "")


def _parameters(function: Any, skip: int = 0) -> str:
    """The signature without annotations, private parameters, or its first `skip` parameters."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    shown = [p.replace(annotation=p.empty) for p in parameters if not p.name.startswith("_")]
    return str(inspect.Signature(shown))


def _attribute_docstring(module: Any, name: str) -> str:
    """The string that follows an annotated assignment, which Python itself discards."""
    body = ast.parse(inspect.getsource(module)).body
    for first, second in pairwise(body):
        if isinstance(first, ast.AnnAssign) and ast.unparse(first.target) == name:
            return ast.get_docstring(ast.Module([second], [])) or ""
    return ""


def _entries(name: str, thing: Any, is_made_by_users: bool = True) -> Iterator[Entry]:
    if thing is pt.Const or thing is pt.Contiguous:
        yield Entry(name, "", _attribute_docstring(inspect.getmodule(pt.kernel), name.removeprefix("pt.")))
    elif not inspect.isclass(thing):
        yield Entry(name, _parameters(thing) if callable(thing) else "", _docstring(thing))
    else:
        is_made_by_users &= thing not in (pt.Kernel, pt.PtileError, pt.comm.Symmetric)
        yield Entry(name, _parameters(thing.__init__, 1) if is_made_by_users else "", _docstring(thing))
        for key, member in vars(thing).items():
            if key.startswith("_") or key in INTERNAL.get(thing.__name__, ()):
                continue
            if isinstance(member, property | cached_property):
                yield Entry(f"{thing.__name__}.{key}", "", _docstring(member), True)
            elif inspect.isfunction(member):
                yield Entry(f"{thing.__name__}.{key}", _parameters(member, 1), _docstring(member), True)


def _public(module: Any, prefix: str) -> dict[str, Any]:
    """What a package exports, apart from the instructions and the dtypes."""
    return {
        f"{prefix}.{name}": thing
        for name, thing in sorted(vars(module).items(), key=lambda item: item[0].lower())
        if not (name.startswith("_") or name in dtypes.BY_NAME)
        and not (inspect.ismodule(thing) or isinstance(thing, Instruction))
    }


def _is_enumeration(thing: Any) -> bool:
    return isinstance(thing, enum.EnumType)


def sections() -> dict[str, list[Entry]]:
    def listed(things: dict[str, Any], is_made_by_users: bool = True) -> list[Entry]:
        kept = {name: thing for name, thing in things.items() if not _is_enumeration(thing)}
        return [entry for name, thing in kept.items() for entry in _entries(name, thing, is_made_by_users)]

    names = {name: thing for name, thing in _public(pt, "pt").items() if not any(thing is kind for kind in RESULTS)}
    first = ("pt.kernel", "pt.load", "pt.Kernel", "pt.Const", "pt.Contiguous", "pt.output", "pt.workspace", "pt.Core")
    kernels, error = {name: names.pop(name) for name in first}, {"pt.PtileError": names.pop("pt.PtileError")}
    return {
        "Making and running kernels": listed(kernels),
        "Types": listed({name: thing for name, thing in names.items() if inspect.isclass(thing)}),
        "Functions": listed({name: thing for name, thing in names.items() if not inspect.isclass(thing)}),
        "Results and errors": listed({kind.__name__: kind for kind in RESULTS} | error, False),
        "torch": listed({"ptile.torch.custom_op": ptile.torch.custom_op}),
        "Several devices": listed(_public(pt.comm, "comm")),
        "Operations on whole arrays": listed({"Operation": Operation}, False) + listed(_public(pt.kernels, "kernels")),
    }


def enumerations() -> list[Entry]:
    """Each enumeration, with its members in place of parameters."""
    things = _public(pt, "pt") | _public(pt.comm, "comm")
    return [
        Entry(name, " ".join(f"`{member}`" for member in thing), " ".join(_docstring(thing).split()))
        for name, thing in things.items()
        if _is_enumeration(thing)
    ]


def page() -> str:
    parts = [INTRODUCTION]
    for title, entries in sections().items():
        parts += [f"## {title}\n", *(entry.markdown() for entry in entries)]
    names = ", ".join(f"`pt.{name}`" for name in sorted(dtypes.BY_NAME) if hasattr(pt, name))
    parts.append(f"## Element types\n\n{names}. NumPy's and torch's dtypes are accepted too.\n")
    rows = "".join(f"| `{entry.name}` | {entry.text} | {entry.parameters} |\n" for entry in enumerations())
    parts.append("## Enumerations\n\nWherever a member is expected, its name as a string works too.\n")
    parts.append(f"| Name | Meaning | Members |\n|---|---|---|\n{rows}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
