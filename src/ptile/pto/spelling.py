"""PTOAS's operations for the instructions of the table, from their `PtoSpelling` records and the rule stated there."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ptile.errors import PtileError
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.control import comm
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import Attribute, PtoSpelling
from ptile.isa.declare.table import TABLE, Instruction, Overload
from ptile.machine.enums import LayoutMode, MxQuantAlg, Pipe, QuantMode, ReluPreMode, SyncCoreType

EVENT_PIPES = {"TLOAD": Pipe.MTE2, "TSTORE_VEC": Pipe.MTE3, "TSTORE_ACC": Pipe.FIX, "TMOV_M2L": Pipe.MTE1}
EVENT_PIPES |= {"TMATMUL": Pipe.M, "TVEC": Pipe.V, "TMOV_M2B": Pipe.MTE1, "TMOV_M2S": Pipe.FIX, "TMOV_M2V": Pipe.V}
EVENT_PIPES |= {"TMOV_V2M": Pipe.FIX, "TVECWAIT_EVENT": Pipe.V}

CORE_TYPES = {"aiv_only": SyncCoreType.AIVOnly, "aic_only": SyncCoreType.AICOnly, "mix": SyncCoreType.Mix}
SIGNALLING_PIPES = (Pipe.FIX, Pipe.MTE1, Pipe.MTE2, Pipe.MTE3, Pipe.V)  # those that PTOAS lets signal another A5 core

EPILOGUE = "acc_push_epilogue"  # on a FIFO's declaration: how an accumulator is converted as it is pushed
FRONTEND_ID = "__pto.frontend_id"  # on the declaration of a FIFO with a handle: the id that `set_quant_*` names
SLOT_STRIDES = "__pto.globaltensor_strides"  # on `pto.declare_global`, whose view is dense without it
PUSH_RELUS = {"no_relu": ReluPreMode.NoRelu, "normal_relu": ReluPreMode.NormalRelu}
PUSH_QUANTS = {"no_convert": QuantMode.NoQuant, "f32_f16": QuantMode.F322F16, "f32_bf16": QuantMode.F322BF16}
PUSH_QUANTS |= {
    f"{mode.removeprefix('V').lower()}_{'vec' if mode.startswith('V') else 'scalar'}": mode
    for mode in QuantMode
    if mode not in PUSH_QUANTS.values()
}
PUSH_OPTIONS: dict[str, Mapping[str, str]] = {
    "layout": {mode.lower(): mode for mode in LayoutMode},
    "quant": PUSH_QUANTS,
    "relu": PUSH_RELUS,
}
"""The words of each field of a FIFO's epilogue. The fields have the names of the options of `tpush`."""

MX_ALGORITHMS = {
    (format, alg): MxQuantAlg(f"{alg.title()}MxFp{bits}")
    for format, bits in (("MXFP8", "8E4M3"), ("MXFP4_E2M1", "4E2M1"))
    for alg in ("ocp", "nv")
}
"""By the `quant_type` and the `quantScaleAlg` of `pto.tquant.mx`."""

FAMILY = "ptile.family"  # on `pto.alloc_tile`: tiles with one number are views of one another, or one tile that moved
CREDIT = "ptile.credit"  # on a signal or a wait that only cancels one of the credits that an A5 FIFO starts with

_PRECISE = ("Div", "Exp", "Log", "Sqrt", "Rsqrt", "Recip", "Fmod", "Rem", "Pow")  # the algorithms that PTOAS passes on
_SLOT = re.compile(r"(\w+)(\?)?(?:\*(\d+))?(?::(\S+))?")


class OperandSlot(NamedTuple):
    """The place of a parameter among an operation's operands. `role` is "ins" or "outs", and `length` a tuple's."""

    role: str
    name: str
    optional: bool = False
    length: int = 0
    type: str = ""


@cache
def _is_regular(entry: Instruction[...]) -> bool:
    if entry.pipes == Pipe.S or entry.__module__ == comm.__name__:
        return False
    return not {Tile, GlobalTensor}.isdisjoint(next(iter(entry.forms[0].types.values()), ()))


def spellings(entry: Instruction[...]) -> list[PtoSpelling]:
    """The operations that may stand for an instruction, each with its name filled in."""
    records = entry.pto or ((PtoSpelling(),) if _is_regular(entry) else ())
    precision = Attribute("precisionType", "precision", f"#pto<{entry.cpp.algorithm.lower()}_precision {{}}>")
    added = (precision,) * (entry.cpp.algorithm in _PRECISE)
    return [replace(each, name=each.name or entry.name, attributes=each.attributes + added) for each in records]


def operations() -> dict[str, list[tuple[Instruction[...], PtoSpelling]]]:
    """By their full names, with what each may stand for in the order of declaration."""
    found: dict[str, list[tuple[Instruction[...], PtoSpelling]]] = {}
    for entry in TABLE.values():
        for record in spellings(entry):
            found.setdefault(f"pto.{record.name}", []).append((entry, record))
    return found


def is_scaled(quant: str) -> bool:
    """Whether a push takes a scale that was latched before."""
    return quant not in (QuantMode.NoQuant, QuantMode.F322F16, QuantMode.F322BF16)


@cache
def stated_layouts(record: PtoSpelling) -> list[list[OperandSlot]]:
    """The alternatives of `record.operands`, each with its outputs first."""
    return [
        [
            OperandSlot(role, name, bool(optional), int(length or 0), type)
            for role, text in zip(("outs", "ins"), reversed(alternative.split("->")))
            for name, optional, length, type in _SLOT.findall(text)
        ]
        for alternative in filter(None, record.operands.split("|"))
    ]


def layouts(entry: Instruction[...], form: Overload, record: PtoSpelling) -> list[list[OperandSlot]]:
    """The orders in which a form's operands may be written. By the rule, only those of the first form have one."""
    if record.operands or form.types.keys() != entry.forms[0].types.keys():
        return stated_layouts(record)
    use = entry.scratch.use if isinstance(entry.scratch, ScratchOperand) else "optional"
    slots: list[OperandSlot] = []
    for name, parameter in form.signature.parameters.items():
        is_option = parameter.kind == parameter.KEYWORD_ONLY or name in form.choices or bool in form.types[name]
        if not is_option and (name, use) != ("tmp", "absent"):
            optional = parameter.default is None and (name, use) != ("tmp", "required")
            slots.append(OperandSlot("ins" if slots else "outs", name, optional))
    return [slots]


def attribute_text(attribute: Attribute, value: Any) -> str:
    if attribute.members:
        value = (attribute.words or range(len(attribute.members)))[attribute.members.index(value)]
    elif isinstance(value, str):
        value = re.sub("(?<=[a-z])(?=[A-Z])", "_", value).lower() if attribute.snake else value.removeprefix("CAST_")
    return attribute.form.format(value) if attribute.form else str(bool(value)).lower()


def option_value(entry: Instruction[...], attribute: Attribute, value: Any) -> Any:
    """What the instruction's parameter takes for an attribute's value."""

    def plain(word: str) -> str:
        return word.removeprefix("CAST_").replace("_", "").lower()

    if attribute.members or not isinstance(value, str):
        written = attribute.words or range(len(attribute.members))
        return next((member for word, member in zip(written, attribute.members) if word == value), value)
    members = (member for form in entry.forms for member in form.choices.get(attribute.parameter, ()))
    return next((member for member in members if plain(member) == plain(value)), value)


def by_keyword(name: str, *readings: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """The form that has the parameters of one of the readings, in their order if any does, and all its arguments."""
    reasons = []
    forms = [(number, form, form.signature.parameters) for number, form in enumerate(TABLE[name].forms)]
    for given in readings:
        for number, form, parameters in sorted(forms, key=lambda found: list(found[2])[:2] != list(given)[:2]):
            left_out = {key: None for key, parameter in parameters.items() if parameter.default is parameter.empty}
            try:
                return number, form.bind((), {**left_out, **given})
            except TypeError as error:
                reasons.append(str(error))
    reason = min(reasons, key=lambda text: "keyword" in text)  # a form with these parameters says more than another
    choices = " or ".join(form.spelled(name) for _, form, _ in forms)
    raise PtileError("operand", f"{name}: {reason}", f"give it the operands of {choices}")
