"""LLVM's types, and how the device lays them out in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ptile.machine.layouts import round_up

FLOATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}


@dataclass(frozen=True)
class LlvmType:
    """A scalar type, a struct of `fields`, or an array of `count` times its one field.

    `name` is `ptr`, `void`, `struct`, `array`, or a scalar's name in `ir.c_types`, such as `i32` or `f16`.
    """

    name: str
    fields: tuple["LlvmType", ...] = ()
    count: int = 0
    packed: bool = False

    @property
    def is_aggregate(self) -> bool:
        return self.name in ("struct", "array")

    @property
    def is_float(self) -> bool:
        return self.name in FLOATS.values()

    @cached_property
    def is_odd(self) -> bool:
        """Whether it is an integer of a width that C++ has no type for. LLVM makes those of the parts of unions."""
        return self.name[0] == "i" and self.bits not in (1, 8, 16, 32, 64)

    @cached_property
    def bits(self) -> int:
        """Of a scalar."""
        return 64 if self.name == "ptr" else int(self.name.lstrip("ibf"))

    @cached_property
    def alignment(self) -> int:
        if not self.is_aggregate:
            return self.size
        return 1 if self.packed else max((field.alignment for field in self.fields), default=1)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each field of a struct starts, and then where the last one ends."""
        starts, end = [], 0
        for field in self.fields:
            starts.append(end if self.packed else round_up(end, field.alignment))
            end = starts[-1] + field.size
        return (*starts, end)

    @cached_property
    def size(self) -> int:
        if self.name == "array":
            return self.count * self.fields[0].size
        if self.name == "struct":
            return round_up(self.offsets[-1], self.alignment)
        return 1 << max((self.bits - 1).bit_length() - 3, 0)

    def members(self) -> Iterator[tuple[int, "LlvmType"]]:
        """Each field or element, with its offset."""
        if self.name == "array":
            return ((k * self.fields[0].size, self.fields[0]) for k in range(self.count))
        return zip(self.offsets, self.fields)

    def scalars(self, start: int = 0) -> Iterator[tuple[int, "LlvmType"]]:
        """Each scalar inside, at any depth, with its offset."""
        if not self.is_aggregate:
            yield start, self
        for offset, member in self.members():
            yield from member.scalars(start + offset)


POINTER, VOID, BYTE = LlvmType("ptr"), LlvmType("void"), LlvmType("i8")
