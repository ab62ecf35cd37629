"""The instruction table. An entry is also the Python function that issues the instruction."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
)

import numpy as np

from ptile.errors import PtileError, at_call_site
from ptile.ir.analysis import TileChoices
from ptile.ir.context import current
from ptile.ir.expr import Expr, Kind, integer, is_number, lift
from ptile.ir.program import Call, Declare, Stmt
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor, as_tensor
from ptile.ir.tile import Tile
from ptile.isa.costs import Cost
from ptile.isa.declare.context import CallContext, Support as Support
from ptile.isa.declare.options import spelled_out
from ptile.isa.declare.rules import Rule
from ptile.isa.declare.scratch import OPTIONAL, ScratchChoice, ScratchOperand
from ptile.isa.declare.spelling import CppSpelling, PtoSpelling
from ptile.machine.dtypes import NUMBERS, DType, DTypes
from ptile.machine.enums import Choice, Pipe
from ptile.machine.targets import Target

if TYPE_CHECKING:
    from ptile.isa.declare.keywords import Keywords, Positional

P = ParamSpec("P")
Meaning = TypeVar("Meaning", bound=Callable[..., None])
Declared = TypeVar("Declared")
Operands = tuple[str, ...]
# What an instruction is for, where a tool must know that without running its meaning.
Purpose = Literal[
    "work",
    "tile state",  # it only gives or tells the address or the sizes of a tile
    "element",  # it only reads one element
    "order",  # it only orders the work of one core
    "between cores",  # it signals other cores or waits for them, other than through a FIFO
    "cube setting",  # it sets a register that only a cube core has
    "check",  # an assertion that a front end adds, and that no written file has
    "implied",  # a written FIFO does it by itself
    "unwritten",  # only the C++ front end issues it, and no writer has a spelling for it
    "loaded",  # only the `.pto` reader issues it, and each writer has code of its own for it
]

TABLE: dict[str, "Instruction[...]"] = {}


def on(a2a3: DTypes, a5: DTypes | None = None, generic: DTypes = NUMBERS) -> Support:
    """The dtypes on each target. A5's are A2A3's unless given; a target with none lacks the instruction."""
    a5 = a2a3 if a5 is None else a5
    return {"a2a3": a2a3, "a5": a5, "generic": generic | a2a3 | a5}


class Overload(Frozen):
    """One form of an instruction: a function from its operands to checks and steps, whose annotations type them."""

    meaning: Callable[..., None]
    pipe: Pipe | None  # None if the meaning chooses it
    dtypes: Support | None
    result: Kind | None = None
    returns: Callable[..., Any] | None = None  # makes what the caller gets, from the scalar result and the operands
    when: Callable[..., bool] | None = None  # given the operands by name, where their types do not tell forms apart
    omitted: str = ""  # an operand of the meaning that this form lacks; see `also_without`

    @cached_property
    def signature(self) -> inspect.Signature:
        _, *parameters = inspect.signature(self.meaning).parameters.values()
        return inspect.Signature([each for p in parameters if p.name != self.omitted for each in spelled_out(p)])

    @cached_property
    def types(self) -> dict[str, tuple[Any, ...]]:
        """What each parameter may be."""
        return {name: _alternatives(parameter.annotation) for name, parameter in self.signature.parameters.items()}

    @cached_property
    def choices(self) -> dict[str, type[Choice]]:
        """The enumeration of each parameter that has one."""
        return {name: types[0] for name, types in self.types.items() if issubclass(types[0], Choice)}

    def spelled(self, name: str) -> str:
        parameters = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        return f"{name}{inspect.Signature(parameters)}"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        operands = {name: _coerce(name, value, self.types[name]) for name, value in bound.arguments.items()}
        if self.when is not None and not self.when(**operands):
            raise TypeError("these operands do not go with these options")
        return operands


class Awaited(ABC):
    """What may follow the operands of any instruction, to be waited for before it."""

    @abstractmethod
    def wait(self) -> None: ...


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return tuple(str if get_origin(option) is Literal else get_origin(option) or option for option in options)


def _coerce(name: str, value: Any, types: tuple[Any, ...]) -> Any:
    if tuple in types and isinstance(value, list | tuple | np.ndarray):
        return tuple(integer(item, f"each element of `{name}`") for item in value)
    if (value is None and type(None) in types) or (isinstance(value, Tile) and Tile in types):
        return value
    if is_number(value):
        if float in types:
            return lift(value)
        if Expr in types:
            return integer(value, f"`{name}`")
        if (int in types or bool in types) and not isinstance(lift(value), Expr):
            return types[0](value)
    elif isinstance(value, str) and issubclass(types[0], Choice):
        return types[0].parse(value)
    elif GlobalTensor in types and not isinstance(value, Tile | str | None):
        return as_tensor(value)
    elif isinstance(value, types):
        return value
    wanted = {Expr: "an integer", float: "a number", bool: "a constant", int: "a constant"}
    expected = next((wanted[t] for t in (float, Expr, bool, int) if t in types), f"a {types[0].__name__}")
    raise TypeError(f"`{name}` must be {expected}, not {value!r}")


class Instruction(Generic[P]):
    """One instruction of PTO, with all its forms. Calling it issues the instruction to the active context.

    `moves` and `resizes` name the tile operands whose address or valid size the instruction changes.
    """

    cost: Cost | None = None  # on the vector pipe
    reaches: tuple[tuple[tuple[str, ...], Callable[..., int]], ...] = ()  # see `overrunning`
    rules: tuple[Rule, ...] = ()  # see `obeying`
    scratch: ScratchChoice = OPTIONAL  # see `scratching`
    spans: Callable[..., bool] | None = None  # see `spanning_pipes`
    pto: tuple[PtoSpelling, ...] = ()

    def __init__(self, form: Overload, pipes: str, role: Purpose, moves: Operands, resizes: Operands) -> None:
        update_wrapper(self, form.meaning, ("__module__", "__name__", "__qualname__", "__doc__"))
        self.name, self.role = form.meaning.__name__, role
        self.forms, self.pipes, self.moves, self.resizes = [form], pipes, moves, resizes
        self.is_written = role not in ("check", "implied", "unwritten", "loaded")  # as a call, in either language
        self.cpp = CppSpelling(is_function=self.is_written)
        assert self.name not in TABLE
        TABLE[self.name] = self

    @property
    def __signature__(self) -> inspect.Signature:
        return self.forms[0].signature

    def __repr__(self) -> str:
        return f"<instruction {self.forms[0].spelled(self.name)}>"

    def scratch_operand(self, target: Target, operands: Mapping[str, Any]) -> ScratchOperand:
        return self.scratch if isinstance(self.scratch, ScratchOperand) else self.scratch(target, **operands)

    def form(
        self,
        *,
        pipe: Pipe | None = None,
        dtypes: Support | None = None,
        returns: Callable[..., Any] | None = None,
        when: Callable[..., bool] | None = None,
    ) -> Callable[[Meaning], Meaning]:
        """Declares another overload. A call takes the first form that its operands fit."""

        def add(meaning: Meaning) -> Meaning:
            first = self.forms[0]
            self.forms.append(
                Overload(meaning, pipe or first.pipe, dtypes or first.dtypes, "int" if returns else None, returns, when)
            )
            return meaning

        return add

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        context = current(f"pt.{self.name}")
        with at_call_site():
            number, arguments = self.match(tuple(arg for arg in args if not isinstance(arg, Awaited)), kwargs)
            for event in args:
                if isinstance(event, Awaited):
                    event.wait()
            form = self.forms[number]
            result = context.call(self.name, number, arguments, form.result)
            return form.returns(result, **arguments) if form.returns else result

    def match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        reasons = []
        for number, form in enumerate(self.forms):
            try:
                return number, form.bind(args, kwargs)
            except TypeError as error:
                reasons.append(str(error))
        reason = max(reasons, key=lambda text: text.startswith("`"))  # a wrong type says more than a wrong count
        spellings = " or ".join(form.spelled(self.name) for form in self.forms)
        raise PtileError("operand", f"{self.name}: {reason}", f"call it as {spellings}")


def instruction(
    *,
    pipe: Pipe | str | None,
    dtypes: Support | None = None,
    role: Purpose = "work",
    moves: Operands = (),
    resizes: Operands = (),
    result: Kind | None = None,
    returns: Callable[..., Any] | None = None,
    when: Callable[..., bool] | None = None,
) -> Callable[[Callable[Concatenate[CallContext, P], None]], Instruction[P]]:
    """Declares an instruction from its meaning.

    If the meaning sets `op.pipe`, then `pipe` is a phrase that tells the manual how, or None if an operand names it.
    """
    fixed, pipes = pipe if isinstance(pipe, Pipe) else None, pipe or "the one that it names"
    form = partial(Overload, pipe=fixed, dtypes=dtypes, result="int" if returns else result, returns=returns, when=when)
    return lambda meaning: Instruction(form(meaning), pipes, role, moves, resizes)


class OverloadedInstruction(Instruction[...]):
    """An instruction with several forms, as a type checker sees it: it takes options that are spelt right."""

    if TYPE_CHECKING:

        def __call__(self, *operands: Positional | Awaited, **options: Unpack[Keywords]) -> Any: ...


def overloaded(**declaration: Any) -> Callable[[Callable[..., None]], OverloadedInstruction]:
    """`instruction`, for one that has further forms, which one static signature cannot describe."""
    return instruction(**declaration)  # type: ignore[return-value]


def _changing(change: Callable[[Any], None]) -> Callable[[Declared], Declared]:
    def decorate(declared: Declared) -> Declared:
        change(declared)
        return declared

    return decorate


def costing(cost: Cost) -> Callable[[Declared], Declared]:
    """Above a vector instruction's declaration, gives it a cost of its own."""
    return _changing(lambda entry: setattr(entry, "cost", cost))


def obeying(*rules: Rule) -> Callable[[Declared], Declared]:
    """Above an instruction's declaration, gives it device rules. They are tested after the checks of its meaning."""
    return _changing(lambda entry: setattr(entry, "rules", entry.rules + rules))


def scratching(scratch: ScratchChoice) -> Callable[[Declared], Declared]:
    """Above an instruction or a family, says what PTO asks of its `tmp`. Without it, an instruction's is optional."""
    return _changing(lambda entry: setattr(entry, "scratch", scratch))


def spanning_pipes(when: Callable[..., bool]) -> Callable[[Declared], Declared]:
    """Above the declaration of an instruction of which a device may do different parts on different pipes.

    Given the operands by name, `when` says whether it does. No flag can stand between those parts.
    """
    return _changing(lambda entry: setattr(entry, "spans", when))


def also_without(operand: str) -> Callable[[Declared], Declared]:
    """Above an instruction's declaration, puts a form before it that leaves out an operand, which is then None."""

    def shortened(form: Overload) -> Overload:
        meaning = update_wrapper(partial(form.meaning, **{operand: None}), form.meaning)
        return replace(form, meaning=meaning, omitted=operand)

    return _changing(lambda entry: entry.forms.insert(0, shortened(entry.forms[0])))


def overrunning(
    reach: Callable[..., int], operands: tuple[str, ...] = ("tmp", "dst")
) -> Callable[[Declared], Declared]:
    """Above the declaration of an instruction with which a device may write past the end of a tile.

    The tile is the first of these `operands` that the form has. Given the target and the operands by name, `reach` says
    how many bytes the planner must keep from its start.
    """
    return _changing(lambda entry: setattr(entry, "reaches", (*entry.reaches, (operands, reach))))


def named_after(formula: Callable[..., Any]) -> Callable[[Meaning], Meaning]:
    """Lets a family give its meaning function the name and documentation of one member's formula."""

    def rename(meaning: Meaning) -> Meaning:
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(meaning, attribute, getattr(formula, attribute))
        return meaning

    return rename


def scalar_dtype(operands: Mapping[str, Any]) -> DType:
    """The dtype that a scalar operand is converted to: that of the source, or else of the first tile or tensor."""
    candidates = operands.get("src"), operands.get("src0"), *operands.values()
    model = next(operand for operand in candidates if isinstance(operand, Tile | GlobalTensor))
    return model.spec.dtype if isinstance(model, Tile) else model.view.dtype


def spans_pipes(call: Call, target: Target) -> bool:
    when = TABLE[call.op].spans
    return when is not None and target.is_device and when(**call.arguments)


def changed_tiles(stmt: Stmt, choices: TileChoices) -> set[int]:
    """The tiles to which a statement itself may give another address or valid size."""
    if isinstance(stmt, Call):
        return choices.among([stmt], TABLE[stmt.op].moves + TABLE[stmt.op].resizes)
    return {stmt.tile} if isinstance(stmt, Declare) else set()


def declared_in(package: str) -> list[str]:
    """The instructions that a module holds."""
    return [name for name, value in vars(sys.modules[package]).items() if isinstance(value, Instruction)]
