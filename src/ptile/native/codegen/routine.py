"""A routine does one step. Its constant geometry is compiled in; addresses and run-time values are parameters."""

from typing import NamedTuple

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Expr, Value, same
from ptile.ir.formulas import Formula
from ptile.ir.steps import Map, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import DType, i32
from ptile.native.codegen import formulas
from ptile.native.codegen.lanes import joined
from ptile.native.codegen.llvm import Int, LlvmFunction, LlvmModule, element_type, vector_type
from ptile.native.codegen.math import legalised
from ptile.native.tuning.forward import operations
from ptile.native.tuning.steps import Hinted, is_dense, repeats
from ptile.runtime.buffers import HOST_CACHE_LINE

_LOW_HALVES = f"splat (i16 {0x0F0F})"
_NEAR = 2048  # bytes: how far ahead to prefetch along a long row
_NEARER = 512  # the same for a copy or one operation. Those are so quick that more would crowd out their own loads
_SMALL, _SMALL_RUNS = 4096, 16  # the most bytes of a small operand, and the most runs that they lie in


class Ahead(NamedTuple):
    """The parameter that says how many bytes further on an access will probably be in the next call."""

    access: Access


class Extent(NamedTuple):
    """Where an access lies, nearly enough to prefetch it: in `runs` of `length` bytes, which start `pitch` apart.

    If it `is_small`, all of it is prefetched while its call waits in the queue, so its routine need not do that.
    """

    runs: Int
    length: Int
    pitch: Int
    is_small: str

    @staticmethod
    def of(code: "Routine", access: Access) -> "Extent":
        def at_most(n: Int, limit: int) -> str:
            return str(n <= limit).lower() if isinstance(n, int) else code.compare("ule", n, limit)

        access = access.T if is_dense(access.rows) and not is_dense(access.cols) else access
        rows, cols = (1 if repeats(axis) else code.integer(axis.count) for axis in (access.rows, access.cols))
        length, pitch = (code.mul(n, -(-access.dtype.bits // 8)) for n in (cols, code.integer(access.rows.strides[0])))
        size = code.mul(rows, length)
        if rows == 1:
            return Extent(1, size, 0, at_most(size, _SMALL))
        adjoin = code.compare("eq", length, pitch)
        runs, length = code.select(adjoin, 1, rows), code.select(adjoin, size, length)
        return Extent(runs, length, pitch, code.all([at_most(runs, _SMALL_RUNS), at_most(size, _SMALL)]))


class Routine(LlvmFunction):
    """The LLVM function that carries out one step.

    `parameters` has the LLVM type of each parameter, and what the caller passes for it.
    """

    def __init__(self, module: LlvmModule, hints: Hinted | None = None) -> None:
        super().__init__(module)
        self.hints = hints or Hinted(Step())
        self.own_prefetch = False  # or else each load and store of a vector prefetches
        self.parameters: list[tuple[str, Value | Access | Ahead]] = []
        self.uniform: dict[Formula, str] = {}

    def parameter(self, kind: str, source: Value | Access | Ahead) -> str:
        self.parameters.append((kind, source))
        return f"%p{len(self.parameters) - 1}"

    def integer(self, value: Value) -> Int:
        if not isinstance(value, Expr):
            return (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)
        known = [k for k, (kind, source) in enumerate(self.parameters) if kind == "i64" and same(source, value)]
        return f"%p{known[0]}" if known else self.parameter("i64", value)

    def prepared(self, formula: Formula) -> Formula:
        """The formula in this processor's primitives. What is the same at every position is computed here, once."""
        formula = legalised(formula, self.cpu)
        for node in formula.nodes:
            if node.op == "scalar":
                kind = element_type(node.dtype)
                self.uniform[node] = self.op(f"bitcast {kind} {self.parameter(kind, node.data)} to <1 x {kind}>")
            elif node.args and all(arg.op == "const" or arg in self.uniform for arg in node.args):
                self.uniform[node] = formulas.emit(self, node, 1, NotImplemented, self.uniform)
        return formula

    def position(self, index: Int, width: int, counts_up: bool) -> str:
        """The `row` or `col` leaf."""
        first = self.op(f"bitcast i32 {self.op(f'trunc i64 {index} to i32')} to <1 x i32>")
        lanes = ", ".join(f"i32 {k * counts_up}" for k in range(width))
        return self.op(f"add <{width} x i32> {formulas.splat(self, first, i32, width)}, <{lanes}>")

    def finish(self) -> str:
        parameters = ", ".join(f"{kind} %p{k}" for k, (kind, _) in enumerate(self.parameters))
        return self.module.routine(f"({parameters}) #0 {{\n" + "\n".join(self.lines) + "\nret void\n}")


class Stride:
    """An `Axis`, inside a routine."""

    def __init__(self, code: Routine, axis: Axis) -> None:
        self.code, self.start = code, code.integer(axis.start)
        self.strides, self.sizes = [*map(code.integer, axis.strides)], [*map(code.integer, axis.sizes)]
        self.repeats = self.strides == [0]
        self.dense = self.strides[0] == 1 or (axis.usually_dense and not isinstance(self.strides[0], int))
        self.multiples: list[tuple[str, int]] = []  # run-time values, and what must divide each for whole vectors

    def offset(self, position: Int) -> Int:
        code = self.code
        position = code.add(position, self.start)
        total: Int = 0
        for size, stride in zip(self.sizes, self.strides):
            position, digit = code.divmod(position, size)
            total = code.add(total, code.mul(digit, stride))
        return code.add(total, code.mul(position, self.strides[-1]))

    def longest_run(self) -> int:
        """The largest power of two of positions that may stay inside the innermost level, as far as is known now."""
        limits = [n for n in (self.sizes[0], self.start) if isinstance(n, int) and n] if self.sizes else []
        return min((n & -n for n in limits), default=1 << 30)

    def conditions(self, run: int, dense: bool) -> list[str]:
        """What must hold at run time for each `run` positions to have one stride between them, or to be adjacent."""
        code = self.code
        unknown = [n for n in (self.sizes[0], self.start) if isinstance(n, str)] if self.sizes else []
        multiples = [(n, run) for n in unknown] + self.multiples
        found = [code.compare("eq", code.divmod(n, unit)[1], 0) for n, unit in multiples]
        return found + ([code.compare("eq", self.strides[0], 1)] if dense and self.strides[0] != 1 else [])


class Grid:
    """An `Access`, inside a routine. Vectors lie along its columns; `transposed` makes those the access's rows."""

    def __init__(self, code: Routine, access: Access, transposed: bool = False) -> None:
        self.code, self.pointer = code, code.parameter("ptr", access)
        self.dtype: DType = access.dtype
        self.kind = element_type(access.dtype)
        axes = Stride(code, access.rows), Stride(code, access.cols)
        self.rows, self.cols = axes[::-1] if transposed else axes
        self.per_byte = max(8 // self.dtype.bits, 1)
        if self.packed:  # a vector must start at a whole byte
            skips = [*self.rows.strides, self.cols.start, *self.cols.strides[1:]]
            self.cols.dense &= all(n % self.per_byte == 0 for n in skips if isinstance(n, int))
            self.cols.multiples = [(n, self.per_byte) for n in skips if isinstance(n, str)]
        is_queued = code.hints.queued and isinstance(access.space, ArrayParam)
        is_fetched = Extent.of(code, access).is_small if is_queued else "false"
        self.ahead = None
        if access in code.hints.ahead and not self.packed and is_fetched != "true":
            self.ahead = code.select(is_fetched, 0, self._distance(access)) if is_queued else self._distance(access)

    def _distance(self, access: Access) -> str:
        """How far ahead to prefetch: to the next call's place, or in a large access some lines further on."""
        code, size = self.code, self.dtype.bits // 8
        if code.own_prefetch:
            return code.parameter("i64", Ahead(access))
        rows, cols = map(code.integer, access.shape)
        length, across = (cols, access.rows) if is_dense(access.cols) else (rows, access.cols)
        lines = code.mul(pitch := code.integer(across.strides[0]), 8 * size)
        is_light = isinstance(step := code.hints.step, Map) and operations(step.value) <= 1
        near = code.select(code.compare("slt", length, _NEAR // size), lines, _NEARER if is_light else _NEAR)
        if code.hints.near:  # short rows that adjoin are one stream, and several streams crowd one another
            is_stream = code.all([code.compare("slt", length, _NEAR // size), code.compare("eq", length, pitch)])
            return code.select(is_stream, _NEAR if len(code.hints.ahead) == 1 else _NEARER, near)
        is_large = code.compare("sgt", code.mul(rows, cols), code.cpu.most_prefetched // size)
        return code.select(is_large, near, code.parameter("i64", Ahead(access)))

    def prefetch(self, address: str, nbytes: int) -> None:
        for line in range(0, nbytes, HOST_CACHE_LINE) if self.ahead and not self.code.own_prefetch else ():
            self.code.prefetch(self.code.offset(self.code.offset(address, self.ahead or 0), line))

    @property
    def packed(self) -> bool:
        return self.dtype.bits < 8

    @property
    def dense(self) -> bool:
        """Whether whole vectors can be loaded and stored, given the conditions of the columns."""
        return self.cols.dense and self.cols.longest_run() > 1

    def address(self, row: Int, col: Int) -> str:
        return self.code.offset(
            self.code.offset(self.pointer, self.rows.offset(row), self.kind), self.cols.offset(col), self.kind
        )

    def load(self, row: Int, col: Int, width: int, adjacent: bool) -> str:
        code, kind = self.code, vector_type(self.dtype, width)
        if self.cols.repeats and width > 1:
            return formulas.splat(code, self.load(row, 0, 1, False), self.dtype, width)
        if not self.packed and (adjacent or width == 1):
            self.prefetch(self.address(row, col), width * self.dtype.bits // 8 * (width > 1))
            return code.once(f"load {kind}, ptr {self.address(row, col)}, align 1")
        if adjacent and width >= self.per_byte:
            return self._load_packed(self._byte(row, col)[0], width)
        vector = "poison"
        for lane in range(width):
            element = self._load_one(row, code.add(col, lane))
            vector = code.op(f"insertelement {kind} {vector}, {self.kind} {element}, i32 {lane}")
        return vector

    def store(self, row: Int, col: Int, width: int, adjacent: bool, vector: str) -> None:
        code, kind = self.code, vector_type(self.dtype, width)
        if not self.packed and (adjacent or width == 1):
            self.prefetch(self.address(row, col), width * self.dtype.bits // 8 * (width > 1))
            code.do(f"store {kind} {vector}, ptr {self.address(row, col)}, align 1")
            return
        if adjacent and width >= self.per_byte:
            self._store_packed(self._byte(row, col)[0], width, vector)
            return
        for lane in range(width):
            self._store_one(row, code.add(col, lane), code.op(f"extractelement {kind} {vector}, i32 {lane}"))

    def _load_packed(self, address: str, width: int) -> str:
        code, pairs, octets = self.code, f"<{width // 2} x i16>", f"<{width // 2} x i8>"
        if self.dtype.bits == 1:
            return code.op(f"bitcast i{width} {code.once(f'load i{width}, ptr {address}, align 1')} to <{width} x i1>")
        both = code.op(f"zext {octets} {code.once(f'load {octets}, ptr {address}, align 1')} to {pairs}")
        spread = code.op(f"or {pairs} {both}, {code.op(f'shl {pairs} {both}, splat (i16 4)')}")
        return code.op(f"bitcast {pairs} {code.op(f'and {pairs} {spread}, {_LOW_HALVES}')} to <{width} x i8>")

    def _store_packed(self, address: str, width: int, vector: str) -> None:
        code, pairs, octets = self.code, f"<{width // 2} x i16>", f"<{width // 2} x i8>"
        if self.dtype.bits == 1:
            code.do(f"store i{width} {code.op(f'bitcast <{width} x i1> {vector} to i{width}')}, ptr {address}, align 1")
            return
        spread = code.op(f"and {pairs} {code.op(f'bitcast <{width} x i8> {vector} to {pairs}')}, {_LOW_HALVES}")
        both = code.op(f"or {pairs} {spread}, {code.op(f'lshr {pairs} {spread}, splat (i16 4)')}")
        code.do(f"store {octets} {code.op(f'trunc {pairs} {both} to {octets}')}, ptr {address}, align 1")

    def _byte(self, row: Int, col: Int) -> tuple[str, str]:
        """For an element smaller than a byte: the address of that byte, and the element's shift in it."""
        code = self.code
        bit = code.mul(code.add(self.rows.offset(row), self.cols.offset(col)), self.dtype.bits)
        shift = code.op(f"and i8 {code.op(f'trunc i64 {bit} to i8')}, 7")
        return code.offset(self.pointer, code.op(f"ashr i64 {bit}, 3")), shift

    def _load_one(self, row: Int, col: Int) -> str:
        code = self.code
        if not self.packed:
            return code.once(f"load {self.kind}, ptr {self.address(row, col)}, align 1")
        address, shift = self._byte(row, col)
        value = code.op(f"lshr i8 {code.once(f'load i8, ptr {address}')}, {shift}")
        return code.op(f"and i8 {value}, 15" if self.dtype.bits == 4 else f"trunc i8 {value} to i1")

    def _store_one(self, row: Int, col: Int, value: str) -> None:
        code = self.code
        if not self.packed:
            code.do(f"store {self.kind} {value}, ptr {self.address(row, col)}, align 1")
            return
        address, shift = self._byte(row, col)
        value = code.op(f"and i8 {value}, 15" if self.dtype.bits == 4 else f"zext i1 {value} to i8")
        others = code.op(f"xor i8 {code.op(f'shl i8 {(1 << self.dtype.bits) - 1}, {shift}')}, -1")
        kept = code.op(f"and i8 {code.once(f'load i8, ptr {address}')}, {others}")
        code.do(f"store i8 {code.op(f'or i8 {kept}, ' + code.op(f'shl i8 {value}, {shift}'))}, ptr {address}")

    def load_across(self, row: Int, col: Int, height: int, width: int) -> list[str]:
        """`height` rows of `width` columns, where it is the rows that are adjacent: 16 bytes of them.

        Each vector is put together from 16-byte pieces, so that the transposition never crosses a 128-bit lane.
        """
        code, piece = self.code, vector_type(self.dtype, height)
        first = self.address(row, col)
        steps = [code.mul(k, self.cols.strides[0]) for k in range(width)]
        pieces = [code.once(f"load {piece}, ptr {code.offset(first, step, self.kind)}, align 1") for step in steps]
        vectors = [joined(code, pieces[k::height], self.dtype, height) for k in range(height)]
        kind, half = vector_type(self.dtype, width), height // 2
        masks = [
            [lane + part + k // 2 + k % 2 * width for lane in range(0, width, height) for k in range(height)]
            for part in (0, half)
        ]
        for _ in range(height.bit_length() - 1):
            vectors = [code.shuffle(kind, vectors[k], vectors[k + half], mask) for k in range(half) for mask in masks]
        return vectors
