"""`pt.Core`: instructions that run at once."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Token
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptile.api.compiled import Compiled, check_engine
from ptile.errors import PtileError, at_call_site, call_site
from ptile.ir.access import Access, stored_shape, tile_access
from ptile.ir.arrays import HostArray
from ptile.ir.context import Context, active
from ptile.ir.expr import Float, Kind, Value, Var, minimum
from ptile.ir.fifo import Fifo
from ptile.ir.program import BLOCK_NUM, SUBBLOCK_NUM, Call, Declare, Program, Stmt, TileDecl, edited
from ptile.ir.steps import Await, ExpandedCall, Read
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.machine import targets
from ptile.machine.enums import Pipe
from ptile.machine.layouts import TileSpec
from ptile.passes.expand import Expander
from ptile.passes.memory.place import first_gap
from ptile.passes.pitch_guard import Placed, placed, sides_of
from ptile.passes.prune import prune
from ptile.reference.core import CoreState
from ptile.reference.interpreter import run_body
from ptile.reference.memory import Place
from ptile.runtime.buffers import Buffers, buffer_sizes
from ptile.runtime.scheduler import Request


class Core:
    """A single core on which instructions run as they are called, for the REPL and for testing one instruction.

    Inside `with pt.Core():`, tiles hold real data, and a NumPy array can be passed wherever a global tensor is
    expected.
    """

    def __init__(self, target: str = "a2a3", engine: str = "native") -> None:
        with at_call_site():
            check_engine(engine)
            self._context = Immediate(targets.parse(target), engine)
        self._tokens: list[Token[Context | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active.set(self._context))
        return self

    def __exit__(self, *_: object) -> None:
        active.reset(self._tokens.pop())

    def read(self, tile: Tile | TileTensor) -> NDArray[Any]:
        """Returns a copy of the whole tile or TileTensor, not only its valid region, in logical order whatever its
        layout.
        """
        if isinstance(tile, TileTensor):
            return self.read(tile.storage).reshape(tile.shape)
        place = self._context.place(tile)
        self._context.hand_over("read", placed(self._context.whole(tile)), {})
        values = np.zeros(tile.shape, tile.spec.dtype.storage)
        values[: place.shape[0], : place.shape[1]] = place.read()
        return values.view(tile.spec.dtype.array)

    def write(self, tile: Tile | TileTensor, values: ArrayLike) -> None:
        """Sets the whole tile, from an array of its shape or from one number."""
        storage = tile.storage if isinstance(tile, TileTensor) else tile
        place, dtype, array = self._context.place(storage), storage.spec.dtype, np.asarray(values)
        if array.ndim and array.shape != tile.shape:
            message = f"the array has the shape {array.shape}, and the tile {tile.shape}"
            raise PtileError("operand", message, "give the whole tile, whatever its valid size", call_site())
        stored = np.broadcast_to(array.astype(dtype.array).view(dtype.storage), tile.shape).reshape(storage.shape)
        place.write(stored[: place.shape[0], : place.shape[1]])
        self._context.hand_over("write", {}, placed(self._context.whole(storage)))


def _only_reads(call: ExpandedCall) -> ExpandedCall:
    """What is left to do for a scalar result, once an engine has run the instruction."""
    return replace(call, steps=tuple(step for step in call.steps if isinstance(step, Read)))


class Immediate(Context):
    """The context behind `pt.Core`. It compiles and runs each call as a program of its own, on buffers that persist."""

    unplaced = 0

    def __init__(self, target: targets.Target, engine: str) -> None:
        self.target, self.engine = target, engine
        self.buffers = Buffers()
        self.tiles: list[TileDecl] = []
        self.states: list[Declare] = []
        self.registers: dict[Hashable, Value] = {}
        self.written: dict[tuple[str, Value], Placed] = {}  # by buffer and address

    def declare(self, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None) -> int:
        number, location = len(self.tiles), call_site()
        tile = TileDecl(f"tile{number}", spec, location)
        if addr is None:
            neighbours = [(s.addr, t.spec.nbytes) for t, s in zip(self.tiles, self.states) if t.spec.loc == spec.loc]
            addr = first_gap(tile, [range(a, a + size) for a, size in neighbours if isinstance(a, int)], self.target)
        state = Declare(number, valid, addr, location=location)
        Expander(self._program((tile,), (replace(state, tile=0),))).run()
        self.buffers.reach(spec.loc, int(addr) + spec.nbytes)
        self.tiles.append(tile)
        self.states.append(state)
        return number

    def call(self, op: str, form: int, arguments: Mapping[str, Any], result: Kind | None) -> Any:
        numbers: list[int] = []
        given: dict[ArrayParam | Var, Any] = {}

        def operand(name: str, value: Any) -> Any:
            if isinstance(value, Tile):
                value.check_owner(self)
                if value.which not in numbers:
                    numbers.append(int(value.which))
                return Tile.numbered(value.spec, numbers.index(int(value.which)))
            if isinstance(value, GlobalTensor):
                array = value.view.source
                if not isinstance(array, HostArray):
                    raise PtileError("operand", "the tensor belongs to a kernel", "pass an array")
                if array.tensor is not None and array.tensor.data_ptr() != array.address:
                    raise PtileError("operand", "the tensor was resized after this view was made", "make it again")
                given[param := ArrayParam(name, array.dtype, None)] = array
                return GlobalTensor.of(replace(value.view, source=param))
            if isinstance(value, Fifo):
                raise PtileError("syntax", "a FIFO joins several cores, and a Core is one", "use it in a kernel")
            if isinstance(value, Float):  # as a parameter, so that a new value needs no new code
                given[var := Var(repr(value), "float")] = value.value
                return var
            return value

        answer = Var("result", result) if result else None
        call = Call(
            op, form, {name: operand(name, value) for name, value in arguments.items()}, answer, location=call_site()
        )
        declared = [replace(self.states[number], tile=k) for k, number in enumerate(numbers)]
        program = self._program(tuple(self.tiles[number] for number in numbers), (*declared, call), tuple(given))
        expander = Expander(program, self.registers)
        lowered = expander.run()
        for stmt in lowered.body:
            self.hand_over(op, *sides_of(stmt))
        value = self._run(program, lowered, list(given.values()), answer)
        self.registers |= {key: value for key, value in expander.latched.items() if isinstance(value, int)}
        for k, number in enumerate(numbers):
            known = expander.known
            settings = tuple((slot, known[k, slot]) for slot in self.tiles[number].spec.adjustable)
            valid = known[k, "rows"], known[k, "cols"]
            self.states[number] = replace(self.states[number], valid=valid, addr=known[k, "addr"], settings=settings)
        return value

    def hand_over(self, name: str, reads: Mapping[str, Placed], writes: Mapping[str, Placed]) -> None:
        """Refuses to read one of the cube's tiles with another pitch than it was written with."""
        for space, read in reads.items() if self.target.is_device else ():
            check = self.written.get((space, read.base), read).check(read, space, name)
            if not check.condition:
                raise check.error(()).at(call_site())
        self.written |= {(space, write.base): write for space, write in writes.items()}

    def _run(self, program: Program, lowered: Program, arguments: list[Any], answer: Var | None) -> Any:
        for space, size in buffer_sizes(lowered)[0].items():
            self.buffers.reach(space, size)
        launch = (compiled := Compiled(program, (prune(lowered),))).launch(arguments, 1)
        issues = [stmt for stmt in lowered.body if isinstance(stmt, ExpandedCall) and stmt.call is program.body[-1]]
        if any(issue.pipe != Pipe.S and any(step.writes for step in issue.steps) for issue in issues):
            compiled.run(launch, self.engine, 1, self.buffers)
            if answer is None:
                return None
            lowered = edited(lowered, ExpandedCall, _only_reads)
        # Flags and scalar instructions have no vector code to compile.
        core = CoreState(launch.variables(), self.buffers, launch.arrays())
        for request in run_body(lowered.body, core):
            if isinstance(request, Request) and isinstance(request.step, Await):
                raise PtileError("deadlock", "a Core is alone, so nothing can end this wait", "use it in a kernel")
        return None if answer is None else core.value(answer)

    def _program(
        self, tiles: tuple[TileDecl, ...], body: tuple[Stmt, ...], params: tuple[ArrayParam | Var, ...] = ()
    ) -> Program:
        return Program("core", self.target, "manual", params, tiles, body, None)

    def place(self, tile: Tile) -> Place:
        return CoreState({}, self.buffers, {}).place(self.whole(tile))

    def whole(self, tile: Tile) -> Access:
        """All of a tile that has storage."""
        if not isinstance(tile, Tile):
            raise PtileError("operand", f"{tile!r:.60} is not a tile", "pass a pt.Tile", call_site())
        tile.check_owner(self)
        state = self.states[int(tile.which)]
        assert state.addr is not None
        rows, cols = map(minimum, stored_shape(tile.spec, state.valid), tile.shape)
        return tile_access(tile, state.addr, state.valid).sized(rows, cols)

    def contents(self, tile: Tile) -> Any:
        rows, cols = map(int, self.states[int(tile.which)].valid)
        return self.place(tile).read()[:rows, :cols].view(tile.spec.dtype.array)

    def identity(self, which: Var) -> Value:
        return int(which is BLOCK_NUM or which is SUBBLOCK_NUM)

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.tiles)
        try:
            yield
        finally:
            del self.tiles[count:], self.states[count:]
