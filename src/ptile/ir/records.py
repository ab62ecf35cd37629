"""The base class of the IR's nodes."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Frozen:
    """A frozen dataclass that equals only itself, since `==` between run-time values builds an expression."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        del cls.__setattr__, cls.__delattr__
