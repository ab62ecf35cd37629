"""The order of the elements in a vector, which no elementwise formula depends on.

An x86 register is several 128-bit parts, and moving elements between those is slow. Widening bf16 in the order of
memory does that. Unpacking each part where it lies takes one instruction, and leaves groups of four elements in another
order: the even groups in one register, and the odd groups in the next. Packing them undoes that.
"""

from collections.abc import Sequence

from ptile.ir.formulas import Formula
from ptile.machine.dtypes import DType, bf16, f32, u16, u32
from ptile.native.codegen.llvm import LlvmFunction, vector_type

_GROUP = 4


class LaneOrder:
    """The order in which a formula is computed, given the types of the whole vectors that are loaded and stored."""

    def __init__(self, code: LlvmFunction, width: int, moved: Sequence[DType] = ()) -> None:
        self.code, self.width = code, width
        pair, others = code.cpu.vector_bytes // 2, [dtype for dtype in moved if dtype is not bf16]
        pays = len(moved) - len(others) >= max(len(others), 1) and all(dtype.bits == 32 for dtype in others)
        self.is_unpacked = pays and code.cpu.is_x86 and pair > 2 * _GROUP and width % pair == 0
        self._elements = sorted(range(width), key=lambda k: (k // pair, k // _GROUP % 2))

    def arranged(self, vector: str, dtype: DType) -> str:
        """From the order of memory."""
        return self._shuffled(vector, dtype, self._elements)

    def restored(self, vector: str, dtype: DType) -> str:
        """To the order of memory."""
        return self._shuffled(vector, dtype, sorted(range(self.width), key=self._elements.__getitem__))

    def _shuffled(self, vector: str, dtype: DType, picks: list[int]) -> str:
        return (
            self.code.shuffle(vector_type(dtype, self.width), vector, "poison", picks) if self.is_unpacked else vector
        )

    def as_shuffle(self, node: Formula, values: dict[Formula, str]) -> str | None:
        """The widening and narrowing of bf16 as shuffles, which LLVM joins with those above. None for other nodes."""
        code, width = self.code, self.width
        words, halves = vector_type(u32, width), vector_type(u16, 2 * width)
        if not self.is_unpacked:
            return None
        if _converts(node, u32, u16) and node.args[0] in values:
            both = code.op(f"bitcast {words} {values[node.args[0]]} to {halves}")
            return code.shuffle(halves, both, "poison", range(0, 2 * width, 2))
        is_raised = node.op == "shl" and node.args[1].op == "const" and node.args[1].data == 16
        if is_raised and _converts(node.args[0], u16, u32) and (half := node.args[0].args[0]) in values:
            picks = [pick for k in range(width) for pick in (width, k)]
            both = code.shuffle(vector_type(u16, width), values[half], "zeroinitializer", picks)
            return code.op(f"bitcast {halves} {both} to {words}")
        return None


def in_step(code: LlvmFunction, vector: str, width: int) -> str:
    """The same f32 values, of which none may be used before all are computed.

    Four registers of AVX2 are worked on together to hide latency. When LLVM runs short of registers, it finishes one
    before it starts the next, which undoes that. It cannot move work across an empty piece of assembly.
    """
    if (code.cpu.vector_bytes, width) != (32, 32):
        return vector
    part = vector_type(f32, 8)
    four = "{" + ", ".join([part] * 4) + "}"
    parts = [code.shuffle(vector_type(f32, width), vector, "poison", range(k, k + 8)) for k in range(0, width, 8)]
    tied = code.op(f'call {four} asm "", "=x,=x,=x,=x,0,1,2,3"({", ".join(f"{part} {each}" for each in parts)})')
    return joined(code, [code.op(f"extractvalue {four} {tied}, {k}") for k in range(4)], f32, 8)


def joined(code: LlvmFunction, pieces: list[str], dtype: DType, length: int) -> str:
    """One vector from several of this length. Their number is a power of two."""
    while len(pieces) > 1:
        kind = vector_type(dtype, length)
        length *= 2
        pieces = [code.shuffle(kind, a, b, range(length)) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def _converts(node: Formula, source: DType, dtype: DType) -> bool:
    return node.op == "convert" and node.dtype is dtype and node.args[0].dtype is source
