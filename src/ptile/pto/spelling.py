"""How PTOAS spells instructions.

A regular one is `pto.NAME ins(...) outs(dst)`, whose inputs are in the order of its Python function, so it needs no
entry here to be read. `INPUTS` only tells the writer which of those PTOAS has.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from ptile.errors import PtileError
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Choice, Pipe
from ptile.pto.scalars import EVENT, SESSION

EVENT_PIPES = {"TLOAD": Pipe.MTE2, "TSTORE_VEC": Pipe.MTE3, "TSTORE_ACC": Pipe.FIX, "TMOV_M2L": Pipe.MTE1}
EVENT_PIPES |= {"TMATMUL": Pipe.M, "TVEC": Pipe.V, "TMOV_M2B": Pipe.MTE1, "TMOV_M2S": Pipe.FIX, "TMOV_M2V": Pipe.V}
EVENT_PIPES |= {"TMOV_V2M": Pipe.FIX, "TVECWAIT_EVENT": Pipe.V}

_BY_INPUTS = {
    (1,): "tload tprefetch tabs tneg tnot trelu texp tlog tsqrt trecip texpands tci ttri tfillpad tfillpad_expand "
    "tfillpad_inplace trowexpand tcolexpand tcolmax tcolmin tcolprod tget_scale_addr tprint tpack",
    (1, 2): "tstore tcvt trsqrt tcolsum",
    (2,): "tadd tsub tmul tdiv tmax tmin tfmod tand tor tshl tshr tadds tsubs tmuls tdivs tmaxs tmins tfmods tands "
    "tors tshls tshrs tlrelu taxpy tcmp tcmps tconcat ttrans tmatmul tgemv tmov.fp tstore_fp mgather mscatter tgatherb "
    "tscatter thistogram tpartadd tpartmul tpartmax tpartmin trowsum trowprod trowmax trowmin trowargmax trowargmin "
    "tcolargmax tcolargmin trowexpandadd tcolexpandadd tcolexpandsub tcolexpandmul tcolexpanddiv tcolexpandmax "
    "tcolexpandmin tcolexpandexpdif",
    (1, 2, 3): "tmov",
    (1, 3): "tgather",
    (2, 3): "trowexpandsub trowexpandmul trowexpanddiv trowexpandmax trowexpandmin trowexpandexpdif tsort32 tquant",
    (2, 3, 4, 5): "tmrgsort",
    (3,): "taddc tsubc taddsc tsubsc txor txors tprelu trem trems textract tinsert tdequant tmatmul.acc tmatmul.bias "
    "tgemv.acc tgemv.bias",
    (4,): "tsel tsels textract_fp tinsert_fp tmatmul.mx tgemv.mx",
    (5,): "tmatmul.mx.acc tmatmul.mx.bias tgemv.mx.acc tgemv.mx.bias",
    (6,): "trandom",
}
INPUTS = {name: counts for counts, names in _BY_INPUTS.items() for name in names.split()}
ASYNCHRONOUS = {"build_async_session": SESSION, "tput_async": EVENT, "tget_async": EVENT}  # with their results
ASYNCHRONOUS |= {"wait_async_event": "i1", "test_async_event": "i1"}
ATTRIBUTES_INSIDE = frozenset({"tci", "ttri", "tcmp", "tcmps", "tcvt", "tcolsum", "trandom", "tmrgsort", "tgather"})
TYPED_ONE_BY_ONE = frozenset({"tmov", "tstore"})


def instruction_name(name: str) -> str:
    return re.sub(r"(\.mx)\.(acc|bias)$", r"\1", name).replace(".", "_")


class Attribute(NamedTuple):
    """`form` writes a member, which is in snake case unless PTOAS keeps PTO's name for it."""

    key: str
    parameter: str
    owners: str
    form: str = ""
    snake: bool = True
    default: Any = None  # where PTOAS's is not the parameter's

    def written(self, value: Any) -> str:
        if not self.form:
            return f"{int(value)} : i32" if self.key in _NUMBERS else str(bool(value)).lower()
        word = re.sub("(?<=[a-z])(?=[A-Z])", "_", value).lower() if self.snake else value.removeprefix("CAST_")
        return self.form.format(word)


_NUMBERS = ("upperOrLower", "rounds", "offset")
_ATTRIBUTES = (
    Attribute("rmode", "mode", "tcvt", "#pto<round_mode {}>", snake=False),
    Attribute("sat_mode", "sat_mode", "tcvt", "#pto<saturation_mode {}>", snake=False),
    Attribute("cmpMode", "mode", "tcmp tcmps", "#pto<cmp {}>", default="EQ"),
    Attribute("cmpMode", "cmp_mode", "tgather", "#pto<cmp {}>"),
    Attribute("offset", "offset", "tgather"),
    Attribute("maskPattern", "mask_pattern", "tgather", "#pto.mask_pattern<{}>", snake=False),
    Attribute("atomicType", "atomic", "tstore", "#pto<atomic_type {}>"),
    Attribute("stPhase", "phase", "tstore", "#pto<st_phase {}>"),
    Attribute("reluPreMode", "relu", "tstore tmov", "#pto<relu_pre_mode {}>"),
    Attribute("accToVecMode", "acc_mode", "tmov", "#pto.acc_to_vec_mode<{}>"),
    Attribute("gatherOob", "oob", "mgather", "#pto<gather_oob {}>"),
    Attribute("scatterOob", "oob", "mscatter", "#pto<scatter_oob {}>"),
    Attribute("scatterAtomicOp", "atomic", "mscatter", "#pto<scatter_atomic_op {}>"),
    Attribute("quant_type", "quant_type", "tquant", "#pto<quant_type {}>", snake=False),
    Attribute("descending", "descending", "tci"),
    Attribute("upperOrLower", "upper", "ttri"),
    Attribute("isBinary", "is_binary", "tcolsum"),
    Attribute("exhausted", "exhausted", "tmrgsort"),
    Attribute("rounds", "rounds", "trandom"),
    Attribute("isMSB", "byte", "thistogram"),
)


def attributes_of(name: str) -> dict[str, Attribute]:
    return {attribute.key: attribute for attribute in _ATTRIBUTES if name in attribute.owners.split()}


def option_value(instruction: str, attribute: Attribute, value: Any) -> Any:
    """What the instruction's parameter takes for an attribute's value."""
    if attribute.key == "isMSB":
        return "BYTE_1" if value else "BYTE_0"
    parameters = (form.signature.parameters.get(attribute.parameter) for form in TABLE[instruction].forms)
    types = (type_ for parameter in parameters if parameter for type_ in get_args(parameter.annotation))
    choice = next((type_ for type_ in types if isinstance(type_, type) and issubclass(type_, Choice)), None)
    if choice is None or not isinstance(value, str):
        return value

    def plain(word: str) -> str:
        return word.removeprefix("CAST_").replace("_", "").lower()

    return next((member for member in choice if plain(member) == plain(value)), value)


def arranged(name: str, outs: Sequence[Any], ins: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The operands of `pto.NAME`, as the instruction's Python function takes them."""
    if name == "tmrgsort" and len(outs) == 2:
        return [outs[0], None, *ins[-1:], *ins[:-1]], {}
    if name == "tgather" and len(outs) == 2:
        return [outs[0], *ins[:2], outs[1], *ins[2:]], {}
    if name == "trandom":
        return [*outs, ins[:2], ins[2:]], {}
    if name == "tquant" and len(ins) == 3:
        return [*outs, *ins[:2]], {"offset": ins[2]}
    return [*outs, *ins], {}


def separated(name: str, arguments: Mapping[str, Any], operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The inverse of `arranged`: outputs and inputs. None stands for the counts of `tmrgsort`."""
    if name == "tmrgsort" and "executed" in arguments:
        return [operands[0], None], [*operands[2:], operands[1]]
    if name == "trandom":
        return [operands[0]], [word for words in operands[1:] for word in words]
    return ([], [*operands]) if name == "tprint" else ([*operands[:1]], [*operands[1:]])


def by_keyword(name: str, given: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """The form of an instruction that has these parameters, in this order if any does, and all its arguments."""
    reason = "these are not its parameters"
    forms = [(number, form, form.signature.parameters) for number, form in enumerate(TABLE[name].forms)]
    first = list(given)[:2]
    for number, form, parameters in sorted(forms, key=lambda found: list(found[2])[:2] != first):
        left_out = {key: None for key, parameter in parameters.items() if parameter.default is parameter.empty}
        try:
            return number, form.bind((), {**left_out, **given})
        except TypeError as error:
            reason = str(error)
    spellings = " or ".join(form.spelled(name) for _, form, _ in forms)
    raise PtileError("operand", f"{name}: {reason}", f"give it the operands of {spellings}")


FAMILY = "ptile.family"  # on `pto.alloc_tile`: tiles with one number are views of one another, or one tile that moved
