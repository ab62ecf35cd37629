"""PTO's C++ names for instructions and enumerations, by the rule that `CppSpelling` states."""

from inspect import Parameter

from ptile.ir.expr import Expr
from ptile.ir.program import Call, Program, every
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE, Instruction, Overload
from ptile.machine.enums import Choice, Layout, Phase, Pipe, Precision

ENUMERATIONS = {"FillPadMode": "TFillPadMode"} | {name: f"comm::{name}" for name in ("NotifyOp", "WaitCmp", "ReduceOp")}
CUSTOM_PAD = 1 << 32  # a `PadValue` with this bit has a value of its own in the bits below


def is_surely_writable(program: Program) -> bool:
    """Whether a program has only calls that the writer never refuses, so that `check` need not load and try it."""

    def is_plain(operand: object, call: Call) -> bool:
        if isinstance(operand, Tile):
            return not (operand.spec.conv or (call.op == "tload" and operand.spec.layout in ("ZZ", "NN")))
        if isinstance(operand, GlobalTensor):
            return operand.view.layout in (Layout.ND, Layout.DN, Layout.NZ)
        return isinstance(operand, Expr | int | float | str | None)

    return all(
        not (TABLE[call.op].cpp.has_gaps or TABLE[call.op].role == "unwritten")
        and all(is_plain(operand, call) for operand in call.arguments.values())
        for call in every(Call, program)
    )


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
