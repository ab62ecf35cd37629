"""The declarations that follow from ptile's tables. They are macros, which ptile's headers expand."""

from collections.abc import Iterator, Mapping
from functools import cache

from ptile.cpp import spelling
from ptile.cpp.reader.vocabulary import ELEMENTS, ENUMERATIONS
from ptile.cpp.writer.types import element_type
from ptile.ir.fifo import Fifo
from ptile.ir.tile import Tile
from ptile.isa.control import comm
from ptile.isa.cube.fixpipe import pushed_type
from ptile.isa.declare.table import TABLE, Instruction
from ptile.machine.dtypes import f32
from ptile.machine.enums import Pipe, QuantMode, TileType
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import A2A3, A5, BLOCK

# The members of `pto::Op` that are not an instruction with one pipe.
_OPS = {
    "S": "SCALAR TCI",
    "V": "VECTOR TEXPANDS TMOV_V2V TFILLPAD_VEC MGATHER_VEC MSCATTER TTRANS",
    "MTE1": "TMOV_M2B TMOV_M2L TMOV_M2R TEXTRACT_M2LR",
    "MTE2": "TEXPANDS_MAT TFILLPAD_MAT MGATHER_MAT",
    "MTE3": "TSTORE_VEC TSTORE_MAT",
    "FIX": "TSTORE_ACC TMOV_V2M TEXTRACT_V2M TMOV_M2S TMOV_A2V TMOV_A2M TEXTRACT_A2M TINSERT_A2M",
}
_BUFFERS = dict(zip(TileType, ("UBUF", "CBUF", "L0A", "L0B", "L0C", "BIAS", "FBUF", "SCALELEFT", "SCALERIGHT")))


def _is_regular(entry: Instruction[...]) -> bool:
    """Whether it is a function of PTO that takes just the operands of the table, and returns an event."""
    form = entry.forms[0]
    is_special = entry.cpp.by_hand or form.result or form.pipe is Pipe.SDMA or (Fifo,) in form.types.values()
    return entry.cpp.is_function and not is_special and spelling.function_name(entry).isupper()


def _regular() -> tuple[Instruction[...], ...]:
    return tuple(filter(_is_regular, TABLE.values()))


def declarations() -> str:
    return macros() + _lists(_regular())


@cache
def _lists(entries: tuple[Instruction[...], ...]) -> str:
    local = [entry for entry in entries if entry.__module__ != comm.__name__]
    pipes = {spelling.function_name(entry): entry.forms[0].pipe for entry in local}
    ops = pipes | {name: pipe for pipe, names in _OPS.items() for name in names.split()}
    pushed = (f"PTILE_PUSHED_TYPE({mode}, {_pushed(mode)})" for mode in list(QuantMode)[1:])
    lists = {
        "PTILE_ENUMERATIONS": " ".join(_enumerations()),
        "PTILE_ELEMENTS": " ".join(f'PTILE_ELEMENT({name}, "{dtype}")' for name, dtype in sorted(ELEMENTS.items())),
        "PTILE_OPS": ", ".join(
            f"{name} = {k << 4} + PIPE_{pipe}" for k, (name, pipe) in enumerate(ops.items()) if pipe
        ),
        "PTILE_PUSHED_TYPES": " ".join(pushed),
        "PTILE_INSTRUCTIONS": " ".join(text for entry in local for text in _overloads(entry)),
        "PTILE_COMM_INSTRUCTIONS": " ".join(text for e in entries if e not in local for text in _overloads(e)),
    }
    return _defined(lists)


def macros() -> str:
    """The part of `declarations` that can change what the preprocessor makes of the user's own text."""
    local = (entry for entry in _regular() if entry.__module__ != comm.__name__ and not entry.cpp.one_type)
    # Kernels sometimes call the function that an instruction passes its operands on to.
    texts = {f"{entry.name.upper()}_IMPL": entry.name.upper() for entry in local}
    for loc, name in _BUFFERS.items():
        texts[f"PTO_{name}_SIZE_BYTES"] = f"(__PTILE_ARCH__ == 220 ? {A2A3.capacity[loc]}u : {A5.capacity[loc]}u)"
        texts[f"PTO_{name}_ALIGN_BYTES"] = f"{BLOCK}u"
    return _defined(texts)


def _defined(texts: Mapping[str, str]) -> str:
    return "".join(f"#define {name} {text}\n" for name, text in texts.items())


def _pushed(mode: QuantMode) -> str:
    return element_type(pushed_type(Tile.numbered(TileSpec(f32, 1, 1), 0), mode))


def _enumerations() -> Iterator[str]:
    for name, (_, numbers, underlying, is_scoped) in ENUMERATIONS.items():
        space, _, own = name.rpartition("::")
        members = ", ".join(f"{member} = {number}" for member, number in numbers.items())
        definition = f"enum {'class ' * is_scoped}{own} : {underlying} {{ {members} }};"
        if name.startswith("::"):
            yield f'{definition} PTILE_ENUMERATION({name}, "{name}")'
        else:
            yield f'namespace pto{space and "::"}{space} {{ {definition} }} PTILE_ENUMERATION(pto::{name}, "{name}")'


def _overloads(entry: Instruction[...]) -> Iterator[str]:
    """C++ cannot take values and types in one pack, so there is an overload for each way in which they alternate."""
    options = {name for form in entry.forms for name in spelling.options(entry, form)}
    options -= set() if entry.cpp.algorithm else {"precision"}
    slots = [slot.rstrip("?!") for slot in entry.cpp.template.split()] or sorted(options)
    leading = next((k for k, slot in enumerate(slots) if slot not in options), len(slots))
    types = sum(slot not in options for slot in slots) + (f"{entry.name}_fp" in TABLE)  # which shares the name
    runs = [["auto... Values"]]
    for count in range(leading + 1):
        values = [f"auto V{k}" for k in range(count)]
        runs.append([*values, "class T", "class... Types"])
        for last in range(types):
            runs.append([*values, *(f"class T{k}" for k in range(last + 1)), "auto Next", "auto... Values"])
    counts = any("executed" in form.types for form in entry.forms)
    issuer = "issue_moving" if entry.moves else "issue_counting" if counts else "issue"
    for function in (name := spelling.function_name(entry), *[f"{name}_IMPL"] * bool(entry.cpp.one_type)):
        for run in runs:
            spelled = " PTILE_COMMA ".join(map(_argument, run))
            declared = function.removeprefix("COMM_")
            yield f'PTILE_INSTRUCTION({declared}, "{function}", {issuer}, {" PTILE_COMMA ".join(run)}, {spelled})'


def _argument(parameter: str) -> str:
    kind, name = parameter.split()
    return (f"ptile::Option<{name}>" if kind.startswith("auto") else name) + "..." * kind.endswith("...")
