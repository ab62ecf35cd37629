"""The primitives of `ir.formulas`, on LLVM vectors. One element is a vector of width 1."""

from collections.abc import Callable, Mapping

from ptile.ir.formulas import Formula
from ptile.machine.dtypes import DType, bf16, bit, f16, f32
from ptile.native.codegen.detours import Detour, is_nan_test, with_detours
from ptile.native.codegen.lanes import LaneOrder, in_step
from ptile.native.codegen.llvm import LlvmFunction, element_type, literal, vector_type

# The opcodes for floats, signed integers and unsigned integers
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "", ""),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_FEW_PRODUCTS = 8  # in a formula with more, LLVM runs short of registers
_TIE_EVERY = 3  # products; more ties take longer to compile, and gain nothing
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"}  # the rest have LLVM's names


def splat(code: LlvmFunction, value: str, dtype: DType, width: int) -> str:
    """Repeats a vector of one element to this width."""
    return value if width == 1 else code.shuffle(vector_type(dtype, 1), value, "poison", [0] * width)


def constant(value: int | float, dtype: DType) -> str:
    return f"splat ({element_type(dtype)} {literal(value, dtype)})"


def emit(
    code: LlvmFunction,
    formula: Formula,
    width: int,
    leaf: Callable[[Formula], str],
    ready: Mapping[Formula, str] | None = None,
    order: LaneOrder | None = None,
) -> str:
    """Emits a formula on vectors of this width, and returns its register.

    `leaf` gives the leaves other than constants. `ready` has parts that are computed already, at width 1. With an
    `order`, the result is in that order.
    """
    values: dict[Formula, str] = {}
    ready, lanes = ready or {}, order or LaneOrder(code, width)
    nodes = [node for node in formula.nodes if node.op != "const" and node not in ready]
    products = [node for node in nodes if node.op in ("mul", "fma") and node.dtype is f32]
    tied = products[_TIE_EVERY - 1 :: _TIE_EVERY] if len(products) > _FEW_PRODUCTS else []

    def value(node: Formula) -> str:
        if node.op == "const":
            return constant(node.data, node.dtype)
        return splat(code, ready[node], node.dtype, width) if node in ready else values[node]

    def compute(node: Formula) -> None:
        if not node.args:
            values[node] = lanes.arranged(leaf(node), node.dtype)
        elif node.op == "convert" and bf16 in (node.dtype, node.args[0].dtype):
            values[node] = (lanes.narrowed if node.dtype is bf16 else lanes.widened)(value(node.args[0]))
        else:
            values[node] = _primitive(code, node, [value(arg) for arg in node.args], width)
            if node in tied:
                values[node] = in_step(code, values[node], width)

    def branch(detour: Detour) -> None:
        condition = detour.selects[0].args[0]
        usual, before = [value(select.args[3 - detour.side]) for select in detour.selects], code.block
        if detour.side == 1 and is_nan_test(condition):
            wanted = _any_nan(code, value(condition.args[0]), condition.args[0].dtype, width)
        else:
            flipped = f"xor <{width} x i1> {value(condition)}, splat (i1 true)"
            wanted = _any(code, value(condition) if detour.side == 1 else code.op(flipped), width)
        with code.when(wanted, is_rare=True):
            for node in (*detour.work, *detour.selects):
                compute(node)
            inside = code.block
        for select, other in zip(detour.selects, usual):
            arms = f"[{values[select]}, %{inside}], [{other}, %{before}]"
            values[select] = code.once(f"phi {vector_type(select.dtype, width)} {arms}")

    # With masks in registers of their own, a select costs less than a test.
    tests_nan = width * 4 >= 2 * code.cpu.vector_bytes and code.cpu.vector_bytes < 64
    for part in with_detours(nodes, tests_nan):
        if isinstance(part, Detour):
            branch(part)
        else:
            compute(part)
    return value(formula)


def _any(code: LlvmFunction, truths: str, width: int) -> str:
    kind = vector_type(bit, width)
    return code.call(f"llvm.vector.reduce.or.v{width}i1", "i1", (kind, code.op(f"freeze {kind} {truths}")))


def _any_nan(code: LlvmFunction, vector: str, dtype: DType, width: int) -> str:
    """One comparison tests two registers."""
    low, high = (
        code.shuffle(vector_type(dtype, width), vector, "poison", range(k, k + width // 2)) for k in (0, width // 2)
    )
    return _any(code, code.op(f"fcmp uno {vector_type(dtype, width // 2)} {low}, {high}"), width // 2)


def _primitive(code: LlvmFunction, node: Formula, args: list[str], width: int) -> str:
    source = node.args[0].dtype
    kind, result = vector_type(source, width), vector_type(node.dtype, width)
    if node.op in _BINARY:
        opcode = _BINARY[node.op][0 if source.is_float else 1 if source.kind == "signed" else 2]
        return code.op(f"{opcode} {kind} {args[0]}, {args[1]}")
    if node.op == "neg":
        return code.op(f"fneg {kind} {args[0]}" if source.is_float else f"sub {kind} zeroinitializer, {args[0]}")
    if node.op == "select":
        return code.op(f"select {kind} {args[0]}, {result} {args[1]}, {result} {args[2]}")
    if node.op == "bitcast":
        return args[0] if kind == result else code.op(f"bitcast {kind} {args[0]} to {result}")
    if node.op == "convert":
        return _convert(code, args[0], source, node.dtype, width)
    name = f"llvm.{_INTRINSICS.get(node.op, node.op)}.v{width}f{source.bits}" + f".v{width}i32" * (node.op == "ldexp")
    return code.call(name, result, *zip((vector_type(arg.dtype, width) for arg in node.args), args))


def _convert(code: LlvmFunction, value: str, source: DType, dtype: DType, width: int) -> str:
    kind, result, halves = vector_type(source, width), vector_type(dtype, width), f"<{width} x half>"
    if source is f16:
        return code.op(f"fpext {halves} {code.op(f'bitcast {kind} {value} to {halves}')} to {result}")
    if dtype is f16:
        return code.op(f"bitcast {halves} {code.op(f'fptrunc {kind} {value} to {halves}')} to {result}")
    if kind == result:
        return value
    assert dtype is not bit
    if source.is_float and dtype.is_float:
        opcode = "fpext" if dtype.bits > source.bits else "fptrunc"
    elif source.is_float:
        opcode = "fptosi" if dtype.kind == "signed" else "fptoui"
    elif dtype.is_float:
        opcode = "sitofp" if source.kind == "signed" else "uitofp"
    else:
        opcode = "trunc" if dtype.bits < source.bits else "sext" if source.kind == "signed" else "zext"
    return code.op(f"{opcode} {kind} {value} to {result}")
