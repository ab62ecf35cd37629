"""What PTO asks of an instruction's scratch operand, `tmp`, other than its size.

The size stands once, in the instruction's meaning, which reserves and spoils the bytes that a device uses.
`passes.supply_scratch` runs the meaning to learn how large a tile to supply, so the supply and the check cannot differ.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from ptile.ir.records import Frozen
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType


class ScratchOperand(Frozen):
    """What PTO's own spelling of an instruction asks of its scratch operand.

    In ptile, `tmp` may always be given or left out. `use` says whether PTO requires it, allows it, or has none.

    `dtype` is its element type, or the name of the operand whose type it has. Unless it takes `any_dtype`, a device
    compiles the call, or steps through `tmp` rightly, only with that type. `like` names the operand whose valid size it
    must have. A tile that is supplied has at least the `shape` and the `nbytes`, whatever a device uses of it.
    """

    dtype: DType | str = "dst"
    like: str | None = None
    use: Literal["required", "optional", "absent"] = "required"
    any_dtype: bool = False
    shape: tuple[int, int] = (1, 0)
    nbytes: int = 0

    def dtype_in(self, operands: Mapping[str, Any]) -> DType:
        if isinstance(self.dtype, DType):
            return self.dtype
        model: Tile = operands[self.dtype]
        return model.spec.dtype


OPTIONAL = ScratchOperand(use="optional", any_dtype=True)
ABSENT = ScratchOperand(use="absent", any_dtype=True)

# Where it differs between calls, a function takes the target, and the operands by name.
ScratchChoice = ScratchOperand | Callable[..., ScratchOperand]
