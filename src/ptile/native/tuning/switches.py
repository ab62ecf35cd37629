"""The passes, by name."""

import os
from enum import StrEnum

from ptile.errors import PtileError


class Pass(StrEnum):
    """One of the native engine's optimisations, by the name that `PTILE_DISABLE` takes."""

    CHOOSE = "choose"  # branches that a launch's arguments rule out are not compiled
    DROP = "drop"  # writes that nothing reads, and the clearing of buffers that are written before they are read
    FORWARD = "forward"  # a copy's readers read its source
    FUSE = "fuse"  # a formula moves into its reader
    DEFER = "defer"  # a tile that is filled in one trip and read in a later one is filled just before it is read
    MERGE = "merge"  # a loop's adjacent column tiles become whole rows, and its shallow products a deep one
    REGROUP = "regroup"  # the narrow tiles of a whole launch become tiles that suit the processor
    PREFETCH = "prefetch"
    STREAM = "stream"  # large outputs bypass the cache
    PACK = "pack"  # a matmul operand is widened and packed once in a launch
    THIN = "thin"  # a product of one row packs nothing


Passes = frozenset[Pass]


def enabled() -> Passes:
    """All but those that `PTILE_DISABLE` lists, with commas between them. `all` stands for every one."""
    names = {name.strip() for name in os.environ.get("PTILE_DISABLE", "").split(",")} - {""}
    if unknown := sorted(names - {"all", *Pass}):
        message = f"PTILE_DISABLE names `{unknown[0]}`, which is not a pass"
        raise PtileError("operand", message, f"use `all`, or some of: {', '.join(Pass)}")
    return frozenset(each for each in Pass if not names & {"all", each})
