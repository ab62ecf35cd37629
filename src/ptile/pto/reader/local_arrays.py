"""Arrays of scalars and of event ids, which are local to a core."""

from ptile.errors import PtileError
from ptile.ir.local_arrays import LocalArray
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import EventIds, Shaped, element_name


def _name(op: SyntaxOperation) -> str:
    name = op.results[0] if op.results else "0"
    return f"array{name}" if name[0].isdigit() else name


@handles("pto.declare_local_array")
def _declare(r: Reader, op: SyntaxOperation) -> LocalArray:
    type = result_type(op, Shaped)
    element = element_name(type.dtype)
    if type.kind != "!pto.local_array" or None in type.shape or not kind_of_type(element):
        fix = "use a !pto.local_array of integers or floats, with a constant shape"
        raise PtileError("operand", f"`{op.name}` cannot give {type}", fix)
    return LocalArray(r.builder, _name(op), element, [size or 0 for size in type.shape])


@handles("pto.declare_eventid_array")
def _declare_ids(r: Reader, op: SyntaxOperation) -> LocalArray:
    """PTOAS starts each id at 0."""
    return LocalArray(r.builder, _name(op), "index", [result_type(op, EventIds).size], zeroed=True)


@handles("pto.local_array_get", "pto.eventid_array_get")
def _get(r: Reader, op: SyntaxOperation) -> Inferred:
    array = r.one(op, "source", LocalArray)
    if op.name == "pto.local_array_get" and op.types != [array.type]:
        raise PtileError("operand", f"`{array.name}` holds {array.type}", "read its elements as that type")
    return Inferred(array.get(r.integers(op, "indices") or r.integers(op, "index")), array.type)


@handles("pto.local_array_set", "pto.eventid_array_set")
def _set(r: Reader, op: SyntaxOperation) -> None:
    array = r.one(op, "source", LocalArray)
    if op.name == "pto.local_array_set" and r.type_of(op, "value") != array.type:
        raise r.mismatch(op, op.operands["value"][0], array.type)
    value = r.scalar(op, "value", str(kind_of_type(array.type)))
    array.set(r.integers(op, "indices") or r.integers(op, "index"), value)
