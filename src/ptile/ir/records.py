"""Base classes for records, which are quicker to import than plain dataclasses, as fewer methods are generated."""

from dataclasses import dataclass, field, fields
from typing import Any, cast, dataclass_transform


class _Fields:
    """A dataclass that equals only itself, since `==` between run-time values builds an expression."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        parts = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(cast(Any, self)) if each.repr)
        return f"{type(self).__qualname__}({', '.join(parts)})"


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Mutable(_Fields):
    """A record whose fields may change."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Frozen(_Fields):
    """A record whose fields never change. Only the type checker sees to that."""
