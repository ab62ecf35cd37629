"""Issues an instruction of the table, from the operands and the template arguments of its C++ call."""

from collections.abc import Sequence
from typing import Any

from ptile.cpp import spelling
from ptile.cpp.reader.operands import Alternatives, CallScope, TemplateArgument
from ptile.cpp.reader.values import Datum
from ptile.errors import PtileError
from ptile.ir import c_types
from ptile.ir.expr import Expr, Value, Var, kind_of
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE, Instruction, Overload, scalar_dtype
from ptile.machine.dtypes import DType
from ptile.machine.enums import Choice


def issue(scope: CallScope, name: str, operands: Sequence[Any]) -> Value | None:
    """Returns the instruction's scalar result, if it has one."""
    k = next((k for k, operand in enumerate(operands) if isinstance(operand, Alternatives)), None)
    if k is None:
        return _issue(scope, name, operands)
    result = None
    for condition, make in operands[k].options:
        with scope.state.when(condition):
            if (operand := make()) is not None:
                value = issue(scope, name, [*operands[:k], operand, *operands[k + 1 :]])
                if condition is True:
                    return value
                if value is not None:
                    result = Var("", kind_of(value)) if result is None else result
                    scope.state.assign([(result, value)])
    return result


def _issue(scope: CallScope, name: str, operands: Sequence[Any]) -> Value | None:
    options = [operand.value for operand in operands if isinstance(operand, TemplateArgument)]
    plain = [operand for operand in operands if not isinstance(operand, TemplateArgument)]
    instruction, reasons = TABLE[name], []
    for number, form in enumerate(instruction.forms):
        try:
            arguments = form.bind(_positional(scope, form, plain), _keywords(instruction, form, options))
        except TypeError as error:
            reasons.append(str(error))
        else:
            return scope.state.builder.call(name, number, arguments, form.result)
    reason = max(reasons, key=lambda text: text.startswith("`"))
    raise PtileError("operand", f"{name.upper()}: {reason}", f"see `ptile isa {name}` for its forms")


def _positional(scope: CallScope, form: Overload, operands: Sequence[Any]) -> tuple[Any, ...]:
    """A scalar operand has the type of the source, to which C++ converts what it is given."""
    parameters = list(form.types.values())
    tiles = {name: operand for name, operand in zip(form.types, operands) if isinstance(operand, Tile)}
    values = []
    for k, operand in enumerate(operands):
        if isinstance(operand, Datum) and k < len(parameters) and float in parameters[k] and tiles:
            operand = _converted(operand, scalar_dtype(tiles))
        values.append(operand.value if isinstance(operand, Datum) else operand)
    return tuple(values)


def _converted(datum: Datum, dtype: DType) -> Value:
    if not dtype.is_integer or dtype.bits < 8:
        return datum.value
    type = f"i{dtype.bits}"
    return (
        c_types.to_integer(datum.value, type)
        if kind_of(datum.value) == "float"
        else c_types.narrowed(datum.value, type)
    )


def _keywords(entry: Instruction[...], form: Overload, options: Sequence[Any]) -> dict[str, Any]:
    """An enumerator goes to the option of its type, and numbers go to the other options in order."""
    free = [name for name in spelling.options(entry, form) if Expr not in form.types[name]]
    keywords = {}
    for option in options:
        wanted = (type(option),) if isinstance(option, Choice) else (int, bool)
        parameter = next((name for name in free if any(kind in form.types[name] for kind in wanted)), None)
        if parameter is None:
            raise TypeError(f"it has no template argument {getattr(option, 'value', option)}")
        free.remove(parameter)
        keywords[parameter] = option.value if isinstance(option, Datum) else option
    return keywords
