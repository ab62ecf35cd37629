"""Device rules as data. One record gives a rule's test, its error message and its line in the manual."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any

from ptile.errors import Kind
from ptile.ir.expr import Value, all_of, any_of
from ptile.ir.ranks import Group
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext, spelled

A2A3, A5, DEVICES = ("a2a3",), ("a5",), ("a2a3", "a5")


class Rule(Frozen):
    """A condition that a device puts on the operands of an instruction.

    `header` is the file under PTO's `include/pto` that the rule comes from; `{}` in it stands for the target.
    `text` is one sentence that states the rule, and `fix` says what to do about a call that breaks it.

    `holds` takes the `CallContext`, and then the operands that it needs, by their names in the instruction. It may
    also ask for `tiles`, the list of all tile operands. A form that lacks one of the names is not subject to the rule,
    unless that parameter has a default.
    The result may be a run-time value. `holds` is None for a rule that spans several instructions, which the checker
    enforces, and for one that shares its values with the meaning, which then calls `demand`.

    A rule is tested after the checks of the instruction's meaning, and not at all where a kernel is to run in spite of
    its faults. One that `guards` the meaning, which has no steps to give without it, is always tested, and first.

    `lifted_by` names operands for a rule that binds only while their valid size is a constant of their type. Where
    the type is ptile's to choose, it makes their valid size dynamic instead of refusing the call. Such a
    rule `refuses` nothing at all if the meaning follows what the device does with the constant size.

    A rule is `only_in_cpp` if it binds only the kernels that were read from C++. For the others, ptile's writers and
    PTOAS choose a spelling that keeps it.
    """

    targets: tuple[str, ...]
    header: str
    text: str
    fix: str
    holds: Callable[..., Value] | None
    kind: Kind = "operand"
    inferred: bool = False
    lifted_by: tuple[str, ...] = ()
    refuses: bool = True
    guards: bool = False
    only_in_cpp: bool = False

    @cached_property
    def _names(self) -> dict[str, bool]:
        """The operands that `holds` takes, and whether it needs each."""
        parameters = list(inspect.signature(self.holds).parameters.values())[1:] if self.holds else []
        return {each.name: each.default is each.empty for each in parameters}

    def test(self, op: CallContext, operands: Mapping[str, Any]) -> Value:
        """Whether the call keeps the rule, or is not subject to it."""
        if self.holds is None or op.target.name not in self.targets:
            return True
        taken = {}
        for name, is_needed in self._names.items():
            if name in operands:
                taken[name] = operands[name]
            elif name == "tiles":
                taken[name] = [value for value in operands.values() if isinstance(value, Tile)]
            elif is_needed:
                return True
        return self.holds(op, **taken)

    def enforce(self, op: CallContext, operands: Mapping[str, Any]) -> None:
        """Raises if the call is known to break the rule, and adds a run-time check if it may."""
        if not self.refuses or (holds := self.test(op, operands)) is True:
            return
        names = [name for name in operands if name in self._names or "tiles" in self._names]
        shown = [_describe(op, name, operands[name]) for name in names if operands[name] is not None]
        self.demand(op, holds, "; ".join(words for words, _ in shown), *(v for _, values in shown for v in values))

    def demand(self, op: CallContext, condition: Value, here: str, *values: object) -> None:
        """Requires the condition on the rule's targets. `here` is a format string that describes the call."""
        if condition is not True and op.target.name in self.targets:
            breach = self.breach(op).replace("{", "{{").replace("}", "}}")
            op.require(condition, self.kind, f"{breach} Here {here}", *values, fix=self.fix)

    def breach(self, op: CallContext) -> str:
        """How an error about the rule starts."""
        return f"this breaks a rule of {op.target}. {self.text}"


def fits_field(
    targets: tuple[str, ...], header: str, what: str, bits: int, fix: str, measure: Callable[..., Value | list[Value]]
) -> Rule:
    """The rule that a count or a stride fits an unsigned field of a device's instruction.

    `what` is the subject of the rule's sentence, such as "The number of valid rows". `measure` takes operands as
    `Rule.holds` does, and gives the value or values that go into such a field: 0 on a path that does not use it.
    """

    @wraps(measure)
    def holds(op: CallContext, **operands: Any) -> Value:
        values = measure(op, **operands)
        return all_of(*(value < 1 << bits for value in (values if isinstance(values, list) else [values])))

    text = f"{what} is at most {(1 << bits) - 1:,}, because it goes into a field of {bits} bits."
    return Rule(targets, header, text, fix, holds)


def has_a_last(header: str, case: str, sizes: Callable[..., tuple[Value, Value]]) -> Rule:
    """The rule for a loop of A5 that treats its last round apart. It counts the others in 16 bits, so 0 gives 65,535.

    `case` says when the loop has nothing to count. `sizes` takes operands as `Rule.holds` does, and gives what the loop
    counts and how often it is run.
    """

    @wraps(sizes)
    def holds(op: CallContext, **operands: Any) -> Value:
        counted, runs = sizes(op, **operands)
        return any_of(counted > 0, runs == 0)

    text = f"{case}: a count of 0 wraps round, and the device writes far beyond `dst`."
    return Rule(A5, header, text, "skip the instruction, or make both valid sizes 0", holds)


def _describe(op: CallContext, name: str, value: Any) -> tuple[str, tuple[object, ...]]:
    """A format string for one operand, and its values."""
    if isinstance(value, Tile) and (conv := value.spec.conv):
        return f"{name} is {{}}, {{}} {{}} {{}} {{}}", (value, value.loc, value.spec.dtype, conv.layout, conv.shape)
    if isinstance(value, Tile):
        return f"{name} is {{}}, {{}} with the valid size {{}}x{{}}", (value, value.spec, *op.valid(value))
    if isinstance(value, GlobalTensor):
        sizes = f"the shape {spelled(value.shape)} and the strides {spelled(value.stride)}"
        view = value.view
        return f"{name} is `{{}}`, {{}} {{}} with {sizes}", (
            view.source.name,
            view.dtype,
            view.layout,
            *value.shape,
            *value.stride,
        )
    if isinstance(value, Group):
        return _describe(op, f"the first of the {len(value.tensors)} views of {name}", value.tensors[0])
    return f"{name} is {{}}", (value,)
