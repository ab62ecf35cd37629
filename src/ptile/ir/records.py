"""The base class of the IR's nodes."""

from dataclasses import dataclass, field, fields
from typing import Any, cast, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Frozen:
    """A frozen dataclass that equals only itself, since `==` between run-time values builds an expression."""

    def __init_subclass__(cls) -> None:
        """Each generated method slows the import, so only the type checker keeps the fields frozen."""
        dataclass(eq=False, repr=False)(cls)

    def __repr__(self) -> str:
        parts = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(cast(Any, self)) if each.repr)
        return f"{type(self).__qualname__}({', '.join(parts)})"
