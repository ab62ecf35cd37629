"""PTO's C++ names for instructions and enumerations, by the rule that `CppSpelling` states."""

from inspect import Parameter

from ptile.isa.declare.table import Instruction, Overload
from ptile.machine.enums import Choice, Phase, Pipe, Precision

ENUMERATIONS = {"FillPadMode": "TFillPadMode"} | {name: f"comm::{name}" for name in ("NotifyOp", "WaitCmp", "ReduceOp")}

# The operands that one template parameter types, so that they must have the very same type.
ONE_TYPE = {
    "tsel": ("dst src0 src1",),
    "tdequant": ("scale offset",),
    "tquant": ("scale offset",),
    **dict.fromkeys(("tinterleave", "tdeinterleave"), ("dst1 dst0", "src1 src0")),
    **dict.fromkeys(("tmatmul_acc", "tgemv_acc", "tmatmul_mx", "tgemv_mx"), ("c_out c_in",)),
}


def function_name(entry: Instruction[...]) -> str:
    return entry.name if Pipe in next(iter(entry.forms[0].types.values())) else entry.name.upper()


def options(entry: Instruction[...], form: Overload) -> list[str]:
    """The parameters that C++ takes as template arguments: the keyword-only ones, and any that it must be given."""
    required = entry.cpp.template.split()
    parameters = form.signature.parameters.items()
    return [name for name, p in parameters if p.kind == Parameter.KEYWORD_ONLY or f"{name}!" in required]


def enumerator(entry: Instruction[...], choice: type[Choice], member: str) -> str:
    if choice is Pipe:
        return f"PIPE_{member}"
    if choice is Precision:
        return f"{entry.cpp.algorithm}Algorithm::{member}"
    if choice is Phase:
        return f"{'Acc' if entry.pipes == Pipe.M else 'ST'}Phase::{member}"
    return f"{ENUMERATIONS.get(choice.__name__, choice.__name__)}::{member}"
