"""What a kernel can ask about where it runs, and how it marks compile-time loops and sections."""

import operator
from contextlib import AbstractContextManager
from typing import cast

from ptile.errors import PtileError, call_site
from ptile.ir import program
from ptile.ir.builder import MAX_STATEMENTS
from ptile.ir.context import current


def block_idx() -> int:
    """This block's number, from 0."""
    return cast(int, current("pt.block_idx").identity(program.BLOCK_IDX))


def block_num() -> int:
    """The number of blocks in the launch."""
    return cast(int, current("pt.block_num").identity(program.BLOCK_NUM))


def subblock_idx() -> int:
    """Which of a block's two vector cores this is. It is 0 on the cube core, and in a kernel without sections."""
    return cast(int, current("pt.subblock_idx").identity(program.SUBBLOCK_IDX))


def subblock_num() -> int:
    """The number of cores of this kind in the block: 2 on the vector cores of a kernel with sections, and
    otherwise 1.
    """
    return cast(int, current("pt.subblock_num").identity(program.SUBBLOCK_NUM))


def target() -> str:
    """The name of the target, as a compile-time string: `"a2a3"`, `"a5"` or `"generic"`."""
    return current("pt.target").target.name


def cube() -> AbstractContextManager[None]:
    """`with pt.cube():` holds code for a block's cube core. Code outside any section runs on all three cores."""
    return current("pt.cube").section("cube")


def vector() -> AbstractContextManager[None]:
    """`with pt.vector():` holds code that each of a block's two vector cores runs."""
    return current("pt.vector").section("vector")


def unroll(*bounds: int) -> tuple[int, ...]:
    """Like `range`, but a loop over it is unrolled at compile time. Its bounds must be constants."""
    values = range(*map(operator.index, bounds))
    if values[MAX_STATEMENTS:]:
        message = f"{values} has more than {MAX_STATEMENTS} iterations to unroll"
        raise PtileError("limit", message, "loop over range(), which is not unrolled", call_site())
    return tuple(values)
