"""How `.pto` and C++ spell an instruction, where they depart from the rule. Readers and writers share these records.

A record is also a decorator, which stands above the instruction's declaration. A regular instruction needs none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from ptile.ir.records import Frozen

T = TypeVar("T")

# Formats, in the notation of `pto.syntax.grammar`.
ATTRIBUTES_LAST = "ins(%:) outs(%:) {}"
ATTRIBUTES_INSIDE = "ins(%{}:) outs(%:) {}"
TYPED_ONE_BY_ONE = "ins(%:,) outs(%:) {}"
BY_MASK = "ins ( %src , {} : :src , #axis ) outs(%:)"


class Attribute(NamedTuple):
    """An attribute of a `.pto` operation, which stands for the instruction's `parameter`.

    `form` writes the value; without one, it is `true` or `false`. An enumerator is in snake case unless `snake` is off.
    """

    key: str
    parameter: str
    form: str = ""
    snake: bool = True
    default: Any = None  # what a file means by leaving it out, where that is not the parameter's default
    always: bool = False  # it is written even where it has the parameter's default
    members: tuple[Any, ...] = ()  # what the values 0, 1 and so on stand for; others have no spelling
    words: tuple[str, ...] = ()  # what is written for those members, if not their numbers


I32 = "{:d} : i32"
RELU = Attribute("reluPreMode", "relu", "#pto<relu_pre_mode {}>")
GROUP_AXIS = Attribute("grpAxis", "grp_axis", "#pto<mx_group_axis {}>", members=(0, 1), words=("axis0", "axis1"))


def mask_attributes(*axes: str) -> tuple[Attribute, Attribute]:
    """Those of an operation in the format `BY_MASK`, given the enumerators for rows and for columns."""
    pattern = Attribute("maskPattern", "mask_pattern", "#pto.mask_pattern<{}>", snake=False, always=True)
    return pattern, Attribute("axis", "axis", '"{}"', always=True, members=axes, words=("row", "col"))


class PtoSpelling(Frozen):
    """An operation of PTOAS that stands for an instruction. An instruction may have several.

    Several records may also share a name. The first one's format then reads them all, and the first whose operands and
    attributes fit is meant.

    The rule: it is `pto.NAME ins(...) outs(...)`. The output is the first operand of the instruction's first form, and
    the inputs are the others, in order. Every instruction outside the scalar pipe whose first operand is a tile or a
    tensor has this operation unless it declares another. One that has a choice of algorithm in C++ also has the
    attribute `precisionType`, where PTOAS passes that choice on.

    `operands` names the parameters where their order or their types differ, as `inputs -> outputs`, with `|` between
    alternatives. `a?` may be left out, `a*2` is a tuple of two, and `a:i32` gives a type. Besides MLIR's types, there
    are `element` (that of the source), `pointer` (to a view's start), `flat` (a view of one dimension), `fixed` (views
    of constant shape) and `single` (a view of one element).
    """

    operands: str = ""
    attributes: tuple[Attribute, ...] = ()
    format: str = ATTRIBUTES_LAST
    generic: str = ""  # the order of the operands in MLIR's generic form, where it is not that of the format
    name: str = ""  # what follows `pto.`
    result: str = ""  # its type
    written: bool = True

    def __call__(self, declared: T) -> T:
        entry = cast(Any, declared)
        entry.pto = (self, *entry.pto)
        return declared


ONLY_READ = PtoSpelling(written=False)  # for what PTOAS lacks: it is read by the rule, and written as `ptile.NAME`


class CppSpelling(Frozen):
    """The function of PTO's C++ library that stands for an instruction.

    The rule: it has the instruction's name in capitals, and takes its operands in order. One that takes a pipe first is
    the hardware's own, and stays in lower case. The options, which are the keyword-only parameters, are the leading
    template arguments. Trailing options are left out while they are defaults.

    `template` names the template arguments where they differ. An operand stands for its type, and is skipped in a form
    that lacks it. An option with `?` is left out wherever it is the default, as that selects another overload. One with
    `!` is always given, as C++ has no default for it.
    """

    template: str = ""
    algorithm: str = ""  # the enumeration of `precision`, less its suffix "Algorithm", if C++ has that choice
    one_type: tuple[str, ...] = ()  # groups of operands that one template parameter types, so that they must be alike
    is_function: bool = True
    has_gaps: bool = False  # C++ lacks some calls that run, so its writer may refuse one
    by_hand: bool = False  # ptile's headers declare it, as they do all with a result, a FIFO or an asynchronous copy

    def __call__(self, declared: T) -> T:
        cast(Any, declared).cpp = self
        return declared


NO_FUNCTION = CppSpelling(is_function=False)  # C++ says it in another way, such as with a member of the tile


class Handlers(dict[str, T]):
    """The code of a reader or a writer for what no record can describe, by name."""

    def of(self, *names: str) -> Callable[[T], T]:
        def register(handler: T) -> T:
            self.update(dict.fromkeys(names, handler))
            return handler

        return register
