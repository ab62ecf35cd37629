"""The order of the elements in a vector, which no elementwise formula depends on, and the conversions of bf16.

An x86 register is several 128-bit parts, and moving elements between those is slow. Widening bf16 in the order of
memory does that. So a register of bf16 is widened where it lies, into two: one has its even elements and the other its
odd ones, which takes a shift and a mask. Beside arrays of f32, the two have the even and the odd groups of four, as
those are quicker to put in order.
"""

from collections.abc import Sequence

from ptile.machine.dtypes import DType, bf16, f32, u16, u32
from ptile.native.codegen.llvm import LlvmFunction, vector_type


class LaneOrder:
    """The order in which a formula is computed, given the types of the whole vectors that are loaded and stored."""

    def __init__(self, code: LlvmFunction, width: int, moved: Sequence[DType] = ()) -> None:
        self.code, self.width = code, width
        self._words, self._halves = vector_type(u32, width), vector_type(u16, width)
        pair, others = code.cpu.vector_bytes // 2, [dtype for dtype in moved if dtype is not bf16]
        pays = len(moved) - len(others) >= max(len(others), 1) and all(dtype.bits == 32 for dtype in others)
        self._is_split = pays and code.cpu.vector_bytes > 16 and width % pair == 0
        self._group = 4 if others else 1
        self._elements = sorted(range(width * self._is_split), key=lambda k: (k // pair, k // self._group % 2))
        self._places = sorted(range(len(self._elements)), key=self._elements.__getitem__)

    def arranged(self, vector: str, dtype: DType) -> str:
        """From the order of memory."""
        return self._shuffled(vector, dtype, self._elements)

    def restored(self, vector: str, dtype: DType) -> str:
        """To the order of memory."""
        return self._shuffled(vector, dtype, self._places)

    def _shuffled(self, vector: str, dtype: DType, picks: list[int]) -> str:
        return self.code.shuffle(vector_type(dtype, self.width), vector, "poison", picks) if self._is_split else vector

    def widened(self, vector: str) -> str:
        """From bf16 to f32. If the order is changed this is a shuffle, which LLVM joins with that of `arranged`."""
        code, width, floats = self.code, self.width, vector_type(f32, self.width)
        if self._is_split:
            picks = [pick for k in range(width) for pick in (width, k)]
            both = code.shuffle(self._halves, vector, "zeroinitializer", picks)
            return code.op(f"bitcast {vector_type(u16, 2 * width)} {both} to {floats}")
        words = code.op(f"zext {self._halves} {vector} to {self._words}")
        return code.op(f"bitcast {self._words} {self._with('shl', words, 16)} to {floats}")

    def narrowed(self, vector: str) -> str:
        """From f32 to the nearest bf16, with ties to even."""
        code, width, words = self.code, self.width, self._words
        bits = code.op(f"bitcast {vector_type(f32, width)} {vector} to {words}")
        if self._is_split and self._group == 1:
            return self.arranged(self._narrowed_in_pairs(bits), u16)
        is_odd = self._with("and", self._with("lshr", bits, 16), 1)
        rounded = self._with("lshr", code.op(f"add {words} {self._with('add', bits, 0x7FFF)}, {is_odd}"), 16)
        if not self._is_split:
            return code.op(f"trunc {words} {rounded} to {self._halves}")
        both = vector_type(u16, 2 * width)
        return code.shuffle(both, code.op(f"bitcast {words} {rounded} to {both}"), "poison", range(0, 2 * width, 2))

    def _narrowed_in_pairs(self, bits: str) -> str:
        """In the order of memory. The high halves of two registers go into one, and the low halves into another.

        Adding a half rounds ties up, and only a tie then has no low bits. Clearing the last bit of its result takes
        an odd one back down.
        """
        code, width, halves, words = self.code, self.width, self._halves, vector_type(u32, self.width // 2)
        raised = self._with("add", bits, 0x8000)
        even, odd = (code.shuffle(self._words, raised, "poison", self._places[k::2]) for k in (0, 1))

        def blended(*parts: str) -> str:
            first, second = (code.op(f"bitcast {words} {part} to {halves}") for part in parts)
            return code.shuffle(halves, first, second, [k + k % 2 * width for k in range(width)])

        high = blended(code.op(f"lshr {words} {even}, splat (i32 16)"), odd)
        low = blended(even, code.op(f"shl {words} {odd}, splat (i32 16)"))
        is_tie = code.call(f"llvm.usub.sat.v{width}i16", halves, (halves, "splat (i16 1)"), (halves, low))
        return code.op(f"and {halves} {high}, {code.op(f'xor {halves} {is_tie}, splat (i16 -1)')}")

    def _with(self, opcode: str, words: str, number: int) -> str:
        return self.code.op(f"{opcode} {self._words} {words}, splat (i32 {number})")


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
