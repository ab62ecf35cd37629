"""PTO's C++ names for instructions and enumerations, by the rule that `CppSpelling` states."""

from inspect import Parameter

from ptile.isa.declare.table import Instruction, Overload
from ptile.machine.enums import Choice, Phase, Pipe, Precision

ENUMERATIONS = {"FillPadMode": "TFillPadMode"} | {name: f"comm::{name}" for name in ("NotifyOp", "WaitCmp", "ReduceOp")}
CUSTOM_PAD = 1 << 32  # a `PadValue` with this bit has a value of its own in the bits below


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
