"""What the reader and the writer both know about scalars."""

from ptile.ir import c_types
from ptile.ir.c_types import root, truncated
from ptile.ir.expr import Kind, Op, same
from ptile.isa.control.comm import EVENT, SESSION

INTEGER_BITS = c_types.INTEGER_BITS | {SESSION: 64, EVENT: 64}  # in the IR, these handles are integers
WIDEST: dict[Kind, str] = {"bool": "i1", "int": "index", "float": "f64"}
PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}  # Python's comparisons of floats


def kind_of_type(type: object) -> Kind | None:
    return "int" if type in (SESSION, EVENT) else c_types.kind_of_type(type)


def unguarded(node: Op) -> Op:
    """The plain operation, if this is what `truncated` or `root` makes of one."""
    inner = node.args[-1]
    if not isinstance(inner, Op):
        return node
    if inner.name == "select" and node.name in ("int", "sqrt"):
        operand, guarded = (inner.args[1], truncated) if node.name == "int" else (inner.args[2], root)
        return Op(node.name, (operand,), node.kind) if same(node, guarded(operand)) else node
    return node
