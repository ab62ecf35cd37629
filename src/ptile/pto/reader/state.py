"""The walk over a function's operations. The other files of this package say what each one does."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from ptile.analysis.intervals import Bounds
from ptile.errors import Location, PtileError
from ptile.ir.arrays import HostArray
from ptile.ir.builder import Builder
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.fifo import Fifo
from ptile.ir.program import CoreKind
from ptile.ir.records import Frozen, Mutable
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.spelling import Handlers
from ptile.machine.dtypes import DType
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target
from ptile.pto.reader.origins import Origins
from ptile.pto.reader.paths import ChosenView, branch, in_array
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.scanner import Source
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion, ValueUse
from ptile.pto.syntax.types import Signature, Type, agree

T = TypeVar("T")
Handler = Callable[["Reader", SyntaxOperation], Any]
"""Returns the operation's result, a tuple of its results, or None."""

HANDLERS = Handlers[Handler]()  # under a dialect's name stands the handler of its remaining operations
handles = HANDLERS.of
TERMINATORS = ("scf.yield", "scf.condition", "func.return", "pto.yield", "cf.br", "cf.cond_br")
_HANDING_ON = ("scf.", "func.", "arith.select")  # these take a `ChosenView` as it is
_WANTED: dict[type, str] = {Tile: "a tile", GlobalTensor: "a pointer or a view", Fifo: "a FIFO"}


def _stand_ins(function: SyntaxOperation, uses: Counter[str]) -> set[str]:
    """Tiles that nothing reads, and that are only copied or accumulated into, or written inside a loop or a branch.

    PyPTO updates a tile through a new one of these at its address, which is then just another name for it.
    """
    outermost = {op for region in function.regions for op in region.operations}
    updates: Counter[str] = Counter()
    for op in function.walk():
        if op.name == "pto.tassign":
            return set()  # equal addresses may not stay so
        accumulates = op.name.endswith(".acc")
        if op.name == "pto.tmov" or accumulates or op not in outermost:
            names = [use.name for use in (*op.uses("outs"), *op.uses("ins")[:accumulates])]
            updates.update(names if len(set(names)) == 1 else ())
    return {name for name, count in updates.items() if uses[name] == count}


class PtoFunction:
    """A function of the file, with the facts about its operations that are gathered before it is read."""

    def __init__(self, op: SyntaxOperation) -> None:
        self.op, self.name = op, op.get("sym_name", str)
        self.signature = op.get("function_type", Signature)
        self.body = op.regions[0] if op.regions and op.regions[0].operations else None
        self.operations = list(op.walk())[1:]
        self.uses = Counter(use.name for inner in self.operations for use in inner.uses())
        self.stand_ins = _stand_ins(op, self.uses)
        resizes = (inner for inner in self.operations if inner.name == "pto.set_validshape")
        self.resized = {use.name for inner in resizes for use in inner.uses("source")}
        kind = op.get("pto.kernel_kind", str, "")
        if kind not in ("", "cube", "vector"):
            raise PtileError("syntax", f"there is no kind of kernel `{kind}`", "use cube or vector")
        self.kind: CoreKind | None = "cube" if kind == "cube" else "vector" if kind else None

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.operations)


class Reserved(Frozen):
    """The result of `reserve_buffer`: an address, which is not known yet unless the file gives it."""

    tile: Tile
    base: int | None


class FifoPair(Mutable):
    """What the two ends of a FIFO say of it."""

    ends: list[SyntaxOperation] = field(default_factory=list)
    unsplit: set[bool] = field(default_factory=set)  # by its declarations and its uses
    flag_base: int = 0
    is_signed: bool = True  # whether the bytes that are popped are


class FifoEnd(Frozen):
    """One core's declaration of a FIFO. `model` is a view of its first slot, if the file gives one."""

    fifo: Fifo
    op: SyntaxOperation
    model: GlobalTensor | None


class CallFrame(Mutable):
    """One call of a function."""

    function: PtoFunction
    caller: Location | None
    values: dict[str, tuple[Any, Type]] = field(default_factory=dict)
    pinned: dict[tuple[int, Type], list[tuple[str, Tile]]] = field(default_factory=dict)  # by address and type
    families: dict[tuple[int, Type], int] = field(default_factory=dict)  # of the stand-ins at those


class Reader:
    """The state of reading one kernel: the builder, the stack of calls, and the value of each `%name`."""

    def __init__(
        self, source: Source, functions: Mapping[str, PtoFunction], target: Target, sectioned: bool, is_emitted: bool
    ) -> None:
        self.is_emitted = is_emitted  # by any release of ptile, which states what it means
        self.source, self.functions, self.target, self.sectioned = source, functions, target, sectioned
        self.builder = Builder(target, lambda: self.location)
        self.location: Location | None = None
        self.frames: list[CallFrame] = []
        self.core: CoreKind | None = None
        self.bounds = Bounds()
        self.arrays: list[ArrayParam | HostArray] = []  # the kernel's, in order
        self.pointees: dict[PtoFunction, dict[str, DType]] = {}  # see `views.pointees`
        self.views: list[View] = []  # those that say how large an argument is
        self.skipped: list[Location] = []  # instructions in branches that a constant condition rules out
        self.reserved: dict[tuple[str, str], Reserved] = {}
        self.addresses: dict[int, int] = {}  # of the tiles that were declared at a constant one
        self.sizes: dict[int, tuple[Value, Value]] = {}  # the valid sizes that tiles were declared with
        self.untagged: set[object] = set()  # the arrays that have a view without a `layout`
        self.pairs: Mapping[SyntaxOperation, FifoPair] = {}  # by the declarations of their ends
        self.slots: dict[tuple[TileSpec, int], Tile] = {}  # of FIFOs at constant addresses
        self.pipes: dict[tuple[CoreKind | None, int], FifoEnd] = {}  # by core and id
        self.ends: dict[Fifo, FifoEnd] = {}
        self.unpaired: dict[tuple[FifoPair, CoreKind | None], list[Fifo]] = {}  # ends whose other one is yet to come
        self.scales: dict[int, Any] = {}  # what `set_quant_scalar` or `set_quant_vector` last gave each FIFO, by id

    def place(self, op: SyntaxOperation) -> Location:
        return Location(self.source.file, self.source.line(op.offset), self.frames[-1].caller if self.frames else None)

    # Operands

    def lookup(self, use: ValueUse | int) -> tuple[Any, Type]:
        if isinstance(use, int):
            return use, "index"
        if use.name not in (values := self.frames[-1].values):
            fix = "define it above, in this region or in one around it"
            raise self.source.error(use.offset, f"`%{use.name}` is not defined here", fix)
        value, type = values[use.name]
        if use.type is not None and not agree(use.type, type):
            message = f"`%{use.name}` is used as {use.type}, and it is {type}"
            raise self.source.error(use.offset, message, "write the type that it was defined with", "operand")
        return value, type

    def value(self, use: ValueUse | int) -> Any:
        value = self.lookup(use)[0]
        if not isinstance(value, Reserved):
            return value
        if value.base is None:
            fix = "give the buffer `auto = false` and a `base`"
            raise PtileError("operand", "only a FIFO can take the address of a buffer that ptile places", fix)
        return value.base

    def origins(self, name: str) -> list[Any]:
        """The values in scope that a value which is yet to be defined may be made of."""
        frame = self.frames[-1]
        return [frame.values[found][0] for found in frame.function.origins.of(name, frame.values.__contains__)]

    def address(self, tensor: GlobalTensor) -> Value:
        arguments = {"src": tensor, "number": self.arrays.index(tensor.view.source)}
        return cast(Var, self.builder.call("get_pointer", 0, arguments, "int"))

    def type_of(self, op: SyntaxOperation, role: str) -> Type:
        return self.lookup(_only(op, role))[1]

    def one(self, op: SyntaxOperation, role: str, kind: type[T]) -> T:
        use = _only(op, role)
        value = self.value(use)
        if not isinstance(value, kind):
            raise self.mismatch(op, use, _WANTED.get(kind, "another type"))
        return value

    def scalar(self, op: SyntaxOperation, role: str, *kinds: str) -> Value:
        return self._scalar(op, _only(op, role), kinds or ("int",))

    def integers(self, op: SyntaxOperation, role: str) -> tuple[Value, ...]:
        return tuple(self._scalar(op, use, ("int",)) for use in op.operands.get(role, ()))

    def _scalar(self, op: SyntaxOperation, use: ValueUse | int, kinds: Sequence[str]) -> Value:
        if kind_of_type(self.lookup(use)[1]) not in kinds:
            raise self.mismatch(op, use, {"int": "an integer", "float": "a float", "bool": "an i1"}[kinds[0]])
        value: Value | GlobalTensor = self.value(use)
        return self.address(value) if isinstance(value, GlobalTensor) else value

    def mismatch(self, op: SyntaxOperation, use: ValueUse | int, wanted: str) -> PtileError:
        name = use if isinstance(use, int) else f"%{use.name}"
        message = f"`{op.name}` needs {wanted}, and `{name}` is {self.lookup(use)[1]}"
        return PtileError("operand", message, "check the order and the types of its operands")

    def values_as(self, op: SyntaxOperation, types: Sequence[Type]) -> list[Any]:
        """The values that an operation hands on, to where these types are expected."""
        uses = op.operands.get("values", [])
        if len(uses) != len(types):
            message = f"`{op.name}` has {len(uses)} values, where {len(types)} are expected"
            raise PtileError("operand", message, "give one for each result or argument", self.place(op))
        for use, type in zip(uses, types):
            if not agree(self.lookup(use)[1], type):
                raise self.mismatch(op, use, str(type)).at(self.place(op))
        return [self.lookup(use)[0] for use in uses]

    # Operations

    def region(
        self, region: SyntaxRegion, arguments: Sequence[Any], end: Callable[[SyntaxOperation], T], terminator: str
    ) -> T:
        """Reads the operations. `end` is given the terminator, while the region's values are still in scope."""
        outer, values = self.location, self.frames[-1].values
        count, operations = len(values), region.operations
        self.enter(region, arguments)
        explicit = bool(operations) and operations[-1].name == terminator
        for op in operations[: len(operations) - explicit]:
            self.operation(op)
        line = operations[-1].offset if operations else 0
        result = end(operations[-1] if explicit else SyntaxOperation(terminator, line, []))
        while len(values) > count:
            values.popitem()
        self.location = outer
        return result

    def enter(self, region: SyntaxRegion, arguments: Sequence[Any]) -> None:
        for (name, type), value in zip(region.arguments, arguments):
            self._define(name, value, type)

    def operation(self, op: SyntaxOperation) -> None:
        self.location = place = self.place(op)
        try:
            results: list[Argument] = []
            for name, value, result in zip(op.results, self._results(op, results), results):
                self._define(name, self._named(value, name), result.type)
        except PtileError as error:
            if error.location is None or error.location.file != place.file:
                error.location = place  # and not the line of Python that called `load`
            raise

    def _results(self, op: SyntaxOperation, results: list[Argument]) -> Sequence[Any]:
        """Reads the operation, and fills in the names and types of its `results`."""
        chosen = [use for use in op.uses() if isinstance(self.lookup(use)[0], ChosenView)]
        if chosen and not op.name.startswith(_HANDING_ON):
            return self._for_each_array(op, results, chosen[0], self.lookup(chosen[0])[0])
        values, types = (HANDLERS.get(op.name) or HANDLERS[op.name.partition(".")[0]])(self, op), op.types
        values = values if type(values) is tuple else () if values is None else (values,)
        if values and isinstance(values[0], Inferred):
            values, types = [each.value for each in values], [each.type for each in values]
        if len(values) != len(types) or len(op.results) not in (0, len(values)):
            message = f"`{op.name}` has {len(values)} results here, with {len(op.results) or len(types)} named"
            raise PtileError("syntax", message, "name and type each result")
        results[:] = map(Argument, op.results or [""] * len(types), types)
        return list(values)

    def _for_each_array(
        self, op: SyntaxOperation, results: list[Argument], use: ValueUse, chosen: ChosenView
    ) -> list[Any]:
        """Reads the operation in a branch for each array that its operand may be in."""
        if "initialize" in op.name:
            message = "the global memory of a FIFO cannot be chosen among arrays at run time"
            raise PtileError("operand", message, "choose an offset into one array")

        def read(options: tuple[int, ...]) -> Sequence[Any]:
            if len(options) == 1:
                self.rebind(use, in_array(self, chosen.view, options[0]))
                return self._results(op, results)
            middle = len(options) // 2
            arms = partial(read, options[:middle]), partial(read, options[middle:])
            return branch(self, chosen.which < options[middle], arms, results)

        values = read(chosen.options)
        self.rebind(use, chosen)
        is_derived = op.name.startswith(("pto.", "memref.")) and use in op.uses("source")
        return [replace(x, which=chosen.which) if is_derived and isinstance(x, ChosenView) else x for x in values]

    def rebind(self, use: ValueUse, value: Any) -> None:
        """Gives a name another value, where an operation changes its operand in place."""
        self.frames[-1].values[use.name] = value, self.lookup(use)[1]

    def _define(self, name: str, value: Any, type: Type) -> None:
        if name in self.frames[-1].values:
            raise PtileError("syntax", f"`%{name}` is defined twice", "rename one", self.location)
        self.frames[-1].values[name] = value, type

    def _named(self, value: Any, name: str) -> Any:
        """An expression is computed into a variable if it has a real name or several uses."""
        if isinstance(value, Tile):
            self.builder.name_tile(value, f"%{name}" if name[0].isdigit() else name)
        if isinstance(value, Op) and not (name[0].isdigit() and self.frames[-1].function.uses[name] < 2):
            return self.hold(value, "" if name[0].isdigit() else name)
        return value

    def hold(self, value: Expr, name: str = "") -> Value:
        var = self.builder.hold(value, name)
        self.bounds.learn(var, value)
        return var


class Inferred(Frozen):
    """A result whose type is not written."""

    value: Any
    type: Type


def result_type(op: SyntaxOperation, kind: type[T]) -> T:
    if len(op.types) != 1 or not isinstance(op.types[0], kind):
        message = f"`{op.name}` cannot give {' and '.join(map(str, op.types)) or 'nothing'}"
        raise PtileError("operand", message, "correct the type of its result")
    return op.types[0]


def _only(op: SyntaxOperation, role: str) -> ValueUse | int:
    group = op.operands.get(role, ())
    if len(group) != 1:
        raise PtileError("syntax", f"`{op.name}` needs one operand as its `{role}`", "give it exactly one")
    return group[0]
