"""Groups of options that several instructions share, each with its default.

A meaning takes a group as `**options: Unpack[Group]`, and its instruction then has each of them as a keyword.
"""

from inspect import Parameter
from typing import Annotated, TypedDict, get_args

from ptile.machine.option_names import AccToVecModeName, AtomicTypeName, PhaseName, PrecisionName, ReluPreModeName


class Precise(TypedDict, total=False):
    """The option of an instruction that a device has two algorithms for."""

    precision: Annotated[PrecisionName, "DEFAULT"]


class Phased(TypedDict, total=False):
    """The option of an instruction that can take part in a unit flag."""

    phase: Annotated[PhaseName, "Unspecified"]


class Moving(TypedDict, total=False):
    """The options of a move that may take an accumulator to another tile."""

    relu: Annotated[ReluPreModeName, "NoRelu"]
    acc_mode: Annotated[AccToVecModeName, "SingleModeVec0"]


class Storing(TypedDict, total=False):
    """The options of a store to global memory."""

    atomic: Annotated[AtomicTypeName, "AtomicNone"]
    relu: Annotated[ReluPreModeName, "NoRelu"]


class PhasedStoring(Storing, Phased):
    """The options of a store that can take part in a unit flag."""


class PhasedMoving(Moving, Phased):
    """The options of a move that can take part in a unit flag."""


def spelled_out(parameter: Parameter) -> list[Parameter]:
    """The parameter itself, or the options of the group that it takes."""
    if parameter.kind is not Parameter.VAR_KEYWORD:
        return [parameter]
    options = ((name, *get_args(hint)) for name, hint in get_args(parameter.annotation)[0].__annotations__.items())
    return [Parameter(name, Parameter.KEYWORD_ONLY, annotation=type, default=usual) for name, type, usual in options]
