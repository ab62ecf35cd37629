"""Run-time scalars in LLVM. Nothing traps: each value comes with a flag that says whether Python would have raised."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce

from ptile.errors import PtileError
from ptile.ir.expr import Float, Op, Value, Var, cast, constant, kind_of
from ptile.ir.scalars import FLOAT_FORMATS, INT_MIN, NARROW_FLOATS, NARROW_INTS, OPERATIONS, magnitude_bits
from ptile.machine.dtypes import f64
from ptile.native.codegen.llvm import LlvmFunction, literal

TYPES = {"bool": "i1", "int": "i64", "float": "double"}
NEVER = "false"
_TRUTHS = {"true": True, NEVER: False}
_INFINITY = literal(float("inf"), f64)
_CHECKED = {"add": "sadd", "sub": "ssub", "mul": "smul"}
_PLAIN_INT = {
    "lt": "icmp slt",
    "le": "icmp sle",
    "eq": "icmp eq",
    "ne": "icmp ne",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "wadd": "add",
    "wsub": "sub",
    "wmul": "mul",
}
_PLAIN_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "fmod": "frem"}
_PLAIN_FLOAT |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}


def _decided(name: str, args: tuple[str, ...]) -> str | None:
    """The result of an operation on integers or truths, if constants decide it. LLVM would keep its branches."""
    if name in ("and", "or") and (known := [k for k, arg in enumerate(args) if arg in _TRUTHS]):
        return args[1 - known[0]] if _TRUTHS[args[known[0]]] == (name == "and") else args[known[0]]
    if (name, args[-1]) == ("mul", "1"):  # a unit stride
        return args[0]
    if all(arg in _TRUTHS or arg.isdigit() for arg in args):
        with suppress(PtileError):
            return str(OPERATIONS[name](*(_TRUTHS[arg] if arg in _TRUTHS else int(arg) for arg in args))).lower()
    return None


class ScalarEmitter:
    """Emits scalar expressions as LLVM instructions. `read` gives the register of a variable."""

    def __init__(self, code: LlvmFunction, read: Callable[[Var], str]) -> None:
        self.code, self.read = code, read

    def either(self, *flags: str) -> str:
        possible = [flag for flag in dict.fromkeys(flags) if flag != NEVER]
        return reduce(lambda a, b: self.code.op(f"or i1 {a}, {b}"), possible or [NEVER])

    def emit(self, value: Value, guard: Callable[[str], str] = str) -> tuple[str, str]:
        """The value and its fault flag.

        `guard` is given the flag of each operation that is certain to be evaluated, at once, and gives what is left of
        it. A branch there can use the processor's own flags.
        """
        if isinstance(value, Var):
            return self._known(self.read(value)), NEVER
        if isinstance(value, Float):
            return literal(value.value, f64), NEVER
        if not isinstance(value, Op):
            return (str(value).lower() if isinstance(value, bool) else str(value)), NEVER
        chooses = value.name in ("select", "pick")
        args, faults = zip(*(self.emit(arg, str if chooses and k else guard) for k, arg in enumerate(value.args)))
        if chooses:
            fault = NEVER if set(faults[1:]) == {NEVER} else self._choose(value, args[0], faults[1:], "i1")
            return self._known(self._choose(value, args[0], args[1:], TYPES[value.kind])), self.either(
                faults[0], guard(fault)
            )
        if value.name == "word":  # the one at an address, in a table that does not change while the code runs
            return self.code.op(f"load i64, ptr {self.code.op(f'inttoptr i64 {args[0]} to ptr')}"), faults[0]
        if value.name == "defined":
            return args[0], self.either(*faults, guard(self.code.op(f"xor i1 {args[1]}, true")))
        if value.kind != "float" and (decided := _decided(value.name, args)):
            return decided, self.either(*faults)
        result, fault = (self._float if kind_of(value.args[0]) == "float" else self._integer)(value, *args)
        return self._known(result), self.either(*faults, guard(fault))

    def assume(self, register: str, number: int) -> None:
        """For the code that the present point dominates."""
        self.code.available[f"value of {register}"] = str(number)

    def _known(self, register: str) -> str:
        return self.code.available.get(f"value of {register}", register)

    def foreseen(self, values: Mapping[Var, list[Value]]) -> "ScalarEmitter":
        """An emitter that takes each of these variables to have the first value that it is about to be given."""
        registers: dict[Var, str] = {}

        def read(var: Var) -> str:
            if var not in registers:
                registers[var] = self.read(var)  # which its own value may use
                if values.get(var):
                    registers[var] = inner.emit(cast(values[var][0], var.kind))[0]
            return registers[var]

        inner = ScalarEmitter(self.code, read)
        return inner

    def _choose(self, node: Op, key: str, options: tuple[str, ...], kind: str) -> str:
        code = self.code
        if node.name == "select" and key in _TRUTHS:
            return options[not _TRUTHS[key]]
        if node.name == "select":
            return code.select(key, options[0], options[1], kind)
        result = options[0]
        for position, option in enumerate(options[1:], 1):
            result = code.select(code.compare("eq", key, position), option, result, kind)
        return result

    def _checked(self, name: str, a: str, b: str) -> tuple[str, str]:
        code = self.code
        pair = code.call(f"llvm.{_CHECKED[name]}.with.overflow.i64", "{i64, i1}", ("i64", a), ("i64", b))
        return code.op(f"extractvalue {{i64, i1}} {pair}, 0"), code.op(f"extractvalue {{i64, i1}} {pair}, 1")

    def _integer(self, node: Op, a: str, b: str = "") -> tuple[str, str]:
        code, name, kind = self.code, node.name, TYPES[kind_of(node.args[0])]
        if name in _CHECKED:
            return self._checked(name, a, b)
        if name in _PLAIN_INT:
            return code.op(f"{_PLAIN_INT[name]} {kind} {a}, {b}"), NEVER
        if name in ("min", "max"):
            return code.select(code.compare("slt" if name == "min" else "sgt", b, a), b, a), NEVER
        if name in ("neg", "abs"):
            negated, fault = self._checked("sub", "0", a)
            return negated if name == "neg" else code.select(code.compare("slt", a, 0), negated, a), fault
        if name in ("floordiv", "mod", "truncdiv", "truncmod"):
            return self._divide(node, a, b)
        if name in NARROW_INTS:
            return code.op(f"sext {name} {code.op(f'trunc i64 {a} to {name}')} to i64"), NEVER
        if name in ("shl", "shr"):
            return self._shift(name, a, b)
        if name in ("wshl", "ushr"):
            return code.op(f"{'shl' if name == 'wshl' else 'lshr'} i64 {a}, {code.op(f'and i64 {b}, 63')}"), NEVER
        if name in ("udiv", "umod"):
            zero = code.compare("eq", b, 0)
            return code.op(f"{'udiv' if name == 'udiv' else 'urem'} i64 {a}, {code.select(zero, 1, b)}"), zero
        if name == "float32":
            return code.op(f"fpext float {code.op(f'sitofp i64 {a} to float')} to double"), NEVER
        if name.endswith("_from_bits"):
            return self._from_bits(a, *FLOAT_FORMATS[name.removesuffix("_from_bits")]), NEVER
        conversion = "uitofp i1" if kind == "i1" else "sitofp i64"
        forms = {"not": f"xor i1 {a}, true", "int": f"zext i1 {a} to i64", "float": f"{conversion} {a} to double"}
        return code.op(forms[name]), NEVER

    def _divide(self, node: Op, a: str, b: str) -> tuple[str, str]:
        code, divisor = self.code, constant(node.args[1])
        floors = node.name in ("floordiv", "mod")
        if floors and isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
            shift = divisor.bit_length() - 1
            return code.op(f"and i64 {a}, {divisor - 1}" if node.name == "mod" else f"ashr i64 {a}, {shift}"), NEVER
        if divisor is not None and divisor not in (0, -1):  # both would raise SIGFPE
            return self._divided(a, b, floors)[node.name.endswith("mod")], NEVER
        keys = [f"{part} of {a} over {b}, {floors}" for part in ("quotient", "rest", "fault")]
        if keys[0] not in code.available:
            results = self._divided_by_any(a, b, floors)
            code.available |= zip(keys, results)
        quotient, rest, fault = (code.available[key] for key in keys)
        return (rest, code.compare("eq", b, 0)) if node.name.endswith("mod") else (quotient, fault)

    def _divided(self, a: str, b: str, floors: bool) -> tuple[str, str]:
        code = self.code
        quotient, rest = code.op(f"sdiv i64 {a}, {b}"), code.op(f"srem i64 {a}, {b}")
        if not floors:
            return quotient, rest
        down = code.all([code.compare("ne", rest, 0), code.compare("slt", code.op(f"xor i64 {rest}, {b}"), 0)])
        return code.select(down, code.add(quotient, -1), quotient), code.select(down, code.add(rest, b), rest)

    def _divided_by_any(self, a: str, b: str, floors: bool) -> list[str]:
        """With the quotient's fault flag. The numbers of tiles are small and positive, which takes a third the time."""
        code, arms = self.code, []

        def small() -> None:
            operands = ", ".join(code.op(f"trunc i64 {n} to i32") for n in (a, b))
            results = (code.op(f"zext i32 {code.op(f'{name} i32 {operands}')} to i64") for name in ("udiv", "urem"))
            arms.append([f"[{value}, %{code.block}]" for value in (*results, NEVER)])

        def large() -> None:
            wraps = code.all([code.compare("eq", a, INT_MIN), code.compare("eq", b, -1)])
            fault = self.either(code.compare("eq", b, 0), wraps)
            arms.append([f"[{v}, %{code.block}]" for v in (*self._divided(a, code.select(fault, 1, b), floors), fault)])

        code.either(code.compare("ult", code.op(f"or i64 {a}, {code.add(b, -1)}"), 1 << 31), small, large)
        return [code.once(f"phi {kind} {x}, {y}") for kind, x, y in zip(("i64", "i64", "i1"), *arms)]

    def _shift(self, name: str, a: str, b: str) -> tuple[str, str]:
        code = self.code
        negative, long = code.compare("slt", b, 0), code.compare("ugt", b, 63)
        count = code.select(long, 63, b)
        if name == "shr":
            return code.op(f"ashr i64 {a}, {count}"), negative
        result = code.op(f"shl i64 {a}, {count}")
        lost = code.compare("ne", code.select(long, 0, code.op(f"ashr i64 {result}, {count}")), a)
        return result, self.either(negative, lost)

    def _function(self, name: str, *args: str) -> str:
        return self.code.call(f"llvm.{name}.f64", "double", *(("double", arg) for arg in args))

    def _test(self, predicate: str, a: str, b: str) -> str:
        return self.code.op(f"fcmp {predicate} double {a}, {b}")

    def _finite(self, a: str) -> str:
        return self._test("olt", self._function("fabs", a), _INFINITY)

    def _float(self, node: Op, a: str, b: str = "") -> tuple[str, str]:
        code, name = self.code, node.name
        if name in _PLAIN_FLOAT:
            return code.op(f"{_PLAIN_FLOAT[name]} double {a}, {b}"), NEVER
        if name in ("min", "max"):
            return code.select(self._test("olt" if name == "min" else "ogt", b, a), b, a, "double"), NEVER
        if name in ("truediv", "floordiv", "mod"):
            result = code.op(f"fdiv double {a}, {b}") if name == "truediv" else self._floored(a, b)[name == "mod"]
            return result, self._test("oeq", b, "0.0")
        if name in ("floordiv32", "mod32"):
            quotient, rest = self._floored(a, b, lambda x: self._narrowed(x, *NARROW_FLOATS["f32"]))
            return rest if name == "mod32" else quotient, self._test("oeq", b, "0.0")
        if name == "int":
            outside = self.either(
                self._test("ult", a, literal(-(2.0**63), f64)), self._test("oge", a, literal(2.0**63, f64))
            )
            return code.op(f"fptosi double {code.select(outside, '0.0', a, 'double')} to i64"), outside
        if name == "pow":
            result = self._function("pow", a, b)
            return result, code.all([self._finite(a), self._finite(b), code.op(f"xor i1 {self._finite(result)}, true")])
        if name in NARROW_FLOATS:
            return self._narrowed(a, *NARROW_FLOATS[name]), NEVER
        if name.endswith("_bits"):
            return self._bits_of(a, *FLOAT_FORMATS[name.removesuffix("_bits")]), NEVER
        if name == "neg":
            return code.op(f"fneg double {a}"), NEVER
        return self._function({"abs": "fabs"}.get(name, name), a), self._test(
            "olt", a, "0.0"
        ) if name == "sqrt" else NEVER

    def _narrowed(self, a: str, digits: int, top: int) -> str:
        """Adding a large power of two pushes out the surplus bits. LLVM's own conversions may need a library."""
        code, limit, smallest = self.code, literal(2.0 ** (top + 1), f64), literal(2.0 ** (1 - top), f64)
        size = self._function("fabs", a)
        size = code.select(self._test("ogt", size, limit), limit, size, "double")
        exponent = code.op(f"and i64 {code.op(f'bitcast double {size} to i64')}, {0x7FF << 52}")
        power = code.op(f"bitcast i64 {exponent} to double")
        power = code.select(self._test("olt", power, smallest), smallest, power, "double")
        large = code.op(f"fmul double {power}, {literal(2.0 ** (53 - digits), f64)}")
        size = code.op(f"fsub double {code.op(f'fadd double {size}, {large}')}, {large}")
        return self._function("copysign", code.select(self._test("oge", size, limit), _INFINITY, size, "double"), a)

    def _bits_of(self, a: str, digits: int, top: int) -> str:
        """Bit casts go through integers, as in `ir.scalars`: LLVM's conversions would change a signalling NaN."""
        code, size = self.code, magnitude_bits(digits, top)
        scaled = code.op(f"fmul double {a}, {literal(2.0 ** (top - 1023), f64)}")
        raw = code.op(f"bitcast double {code.select(self._finite(a), scaled, a, 'double')} to i64")
        magnitude = code.op(f"and i64 {code.op(f'lshr i64 {raw}, {53 - digits}')}, {(1 << size) - 1}")
        return code.op(f"or i64 {magnitude}, {code.select(code.compare('slt', raw, 0), -1 << size, 0)}")

    def _from_bits(self, a: str, digits: int, top: int) -> str:
        code, size = self.code, magnitude_bits(digits, top)
        magnitude = code.op(f"and i64 {a}, {(1 << size) - 1}")
        sign = code.op(f"shl i64 {code.op(f'lshr i64 {a}, {size}')}, 63")
        raw = code.op(f"or i64 {sign}, {code.op(f'shl i64 {magnitude}, {53 - digits}')}")
        scaled = code.op(f"fmul double {code.op(f'bitcast i64 {raw} to double')}, {literal(2.0 ** (1023 - top), f64)}")
        special = code.op(f"bitcast i64 {code.op(f'or i64 {raw}, {0x7FF << 52}')} to double")
        return code.select(code.compare("slt", magnitude, 2 * top + 1 << digits - 1), scaled, special, "double")

    def _floored(self, a: str, b: str, rounded: Callable[[str], str] = str) -> tuple[str, str]:
        """Python's `divmod` of floats. `rounded` is applied after each step."""
        code = self.code
        rest = code.op(f"frem double {a}, {b}")
        differ = code.op(f"xor i1 {self._test('olt', rest, '0.0')}, {self._test('olt', b, '0.0')}")
        down = code.all([self._test("une", rest, "0.0"), differ])
        multiple = rounded(code.op(f"fsub double {a}, {rest}"))
        whole = self._function("rint", rounded(code.op(f"fdiv double {multiple}, {b}")))
        whole = code.select(down, rounded(code.op(f"fsub double {whole}, 1.0")), whole, "double")
        rest = code.select(down, rounded(code.op(f"fadd double {rest}, {b}")), rest, "double")
        signed = self._function("copysign", whole, code.op(f"fdiv double {a}, {b}"))
        return signed, self._function("copysign", rest, b)
