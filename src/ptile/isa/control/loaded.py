"""What only a `.pto` file can say: an address as a number, and the accesses to a local array.

The `.pto` front end issues these, so that `emit` can write them as they were read. They have no Python spelling.
"""

from ptile.ir.expr import Number, Value
from ptile.ir.tensor import GlobalTensor
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.table import instruction
from ptile.machine.enums import Pipe

_ARRAY_PITCH = 1 << 48  # in bytes: beyond any array, and beyond its copies on 255 further ranks


@instruction(pipe=Pipe.S, result="int", role="loaded")
def get_pointer(op: CallContext, src: GlobalTensor, number: int) -> None:
    """The address of a view of the kernel's array of this number. Only its offset and alignment are a device's."""
    op.answer = (number + 1) * _ARRAY_PITCH + src.view.offset * src.view.dtype.bits // 8


@instruction(pipe=Pipe.S, role="loaded")
def get_local(op: CallContext, array: tuple[int, str, str], indices: tuple[Value, ...], value: Value) -> None:
    """Marks a read of a local array, which has a number, a name and a type. `ir.local_arrays` has found the value."""
    op.answer = value


@instruction(pipe=Pipe.S, role="loaded")
def set_local(op: CallContext, array: tuple[int, str, str], indices: tuple[Value, ...], value: Number) -> None:
    """Marks a write to a local array, which `ir.local_arrays` carries out."""
