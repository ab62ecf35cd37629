"""Structs, and arrays of scalars and of event ids, which are local to a core."""

from ptile.errors import PtileError
from ptile.ir.expr import Value, Var
from ptile.ir.local_arrays import LocalArray
from ptile.ir.records import Frozen
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import EventIds, Shaped, StructFields, Type, element_name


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


def _marked(r: Reader, op: SyntaxOperation, instruction: str, array: LocalArray, value: Value) -> Var | None:
    """Issues the call from which `emit` writes the access again."""
    identity = array.number, array.name, str(r.type_of(op, "source"))
    arguments = {"array": identity, "indices": r.integers(op, "indices"), "value": value}
    return r.builder.call(instruction, 0, arguments, kind_of_type(array.type) if op.types else None)


@handles("pto.local_array_get")
def _get(r: Reader, op: SyntaxOperation) -> Var | None:
    array = r.one(op, "source", LocalArray)
    if op.types != [array.type]:
        raise PtileError("operand", f"`{array.name}` holds {array.type}", "read its elements as that type")
    return _marked(r, op, "get_local", array, array.get(r.integers(op, "indices")))


@handles("pto.local_array_set")
def _set(r: Reader, op: SyntaxOperation) -> None:
    array = r.one(op, "source", LocalArray)
    if r.type_of(op, "value") != array.type:
        raise r.mismatch(op, op.operands["value"][0], array.type)
    array.set(r.integers(op, "indices"), value := r.scalar(op, "value", str(kind_of_type(array.type))))
    _marked(r, op, "set_local", array, value)


@handles("pto.eventid_array_get")
def _get_id(r: Reader, op: SyntaxOperation) -> Inferred:
    return Inferred(r.one(op, "source", LocalArray).get(r.integers(op, "index")), "index")


@handles("pto.eventid_array_set")
def _set_id(r: Reader, op: SyntaxOperation) -> None:
    r.one(op, "source", LocalArray).set(r.integers(op, "index"), r.scalar(op, "value"))


class LocalStruct(Frozen):
    """A struct that is local to a core.

    Each scalar member is an array of one element, under the path that leads to it.
    """

    members: dict[tuple[int, ...], LocalArray]


def _scalars(r: Reader, name: str, type: Type, path: tuple[int, ...]) -> dict[tuple[int, ...], LocalArray]:
    if isinstance(type, StructFields):
        parts = (_scalars(r, f"{name}_f{k}", member, (*path, k)) for k, member in enumerate(type.members))
        return {inner: array for part in parts for inner, array in part.items()}
    if kind_of_type(type) not in ("int", "float"):
        raise PtileError("operand", f"a struct cannot hold {type}", "use integers, floats and structs")
    return {path: LocalArray(r.builder, name, str(type), [1])}


@handles("pto.declare_struct")
def _declare_struct(r: Reader, op: SyntaxOperation) -> LocalStruct:
    return LocalStruct(_scalars(r, _name(op), result_type(op, StructFields), ()))


@handles("pto.struct_get", "pto.struct_set")
def _member(r: Reader, op: SyntaxOperation) -> Var | None:
    members, path = r.one(op, "source", LocalStruct).members, op.get("path", list)
    member = next((array for known, array in members.items() if list(known) == path), None)
    type = result_type(op, object) if op.name == "pto.struct_get" else r.type_of(op, "value")
    if member is None or member.type != type:
        message = f"{r.type_of(op, 'source')} has no {type} at {path!s:.60}"
        raise PtileError("operand", message, "give the position of a scalar member at each level, and its type")
    if op.name == "pto.struct_get":
        return member.get([0])
    member.set([0], r.scalar(op, "value", str(kind_of_type(type))))
    return None
