"""The devices, and the permissive `generic` target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ptile.errors import PtileError
from ptile.machine.enums import Pipe, TileType

TargetName = Literal["a2a3", "a2", "a3", "a5", "generic"]

KIB = 1024
BLOCK = 32  # bytes: the unit of on-chip addresses and of rows
REPEAT = 256  # bytes that one vector operation covers
SECOND_VEC = "Vec1"  # the second vector core's buffer, as its cube core sees it; `Vec` is then the first's
SCALING_UNIT = 128  # bytes: the unit in which a device takes the address of quantisation words
EVENT_IDS = 8  # for each ordered pair of pipes
CACHE_LINE = 64  # bytes of global memory that the scalar unit's cache fetches and writes back together
GENERIC_BUFFER = 256 * KIB * KIB  # a limit of ptile's, not of a device's


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A device's buffers, and the order that it keeps without being asked.

    A pipe starts its instructions in order. Those in `in_order` also finish each before the next starts, and the others
    need a barrier for that. The exception is a vector instruction that reads just what another wrote, if that is at
    least `long_vector` bytes. One that writes `outlasting_vector` bytes takes twice as long as any stays in the pipe,
    by upstream's cost model.
    """

    name: str
    capacity: Mapping[TileType, int]
    left_layout: str
    in_order: frozenset[Pipe] = frozenset({Pipe.S, Pipe.M, Pipe.V, Pipe.MTE1, Pipe.FIX})
    long_vector: int = 15 * REPEAT + 1  # so it takes 16 repeats
    outlasting_vector: int = 64 * REPEAT
    hidden_scratch: range = range(0)  # bytes of the vector buffer that PTO's own library overwrites
    cube_cores: int | None = None  # of the largest model that upstream names; each comes with two vector cores
    is_device: bool = True

    def __repr__(self) -> str:
        return self.name


def _kib(**sizes: int) -> dict[TileType, int]:
    return {loc: sizes.get(loc, 0) * KIB for loc in TileType}


A2A3 = Target(
    "a2a3",
    _kib(Vec=192, Mat=512, Left=64, Right=64, Acc=128, Bias=1, Scaling=2),
    left_layout="ZZ",
    in_order=frozenset({Pipe.S, Pipe.M}),
    hidden_scratch=range(184 * KIB, 192 * KIB),
    cube_cores=24,
)
A5 = Target(
    "a5",
    _kib(Vec=256, Mat=512, Left=64, Right=64, Acc=256, Bias=4, Scaling=4, ScaleLeft=4, ScaleRight=4),
    left_layout="NZ",
    cube_cores=36,
)
GENERIC = Target("generic", dict.fromkeys(TileType, GENERIC_BUFFER), left_layout="NZ", is_device=False)

TARGETS = {target.name: target for target in (A2A3, A5, GENERIC)}


def parse(name: object) -> Target:
    if isinstance(name, str) and name in ("a2", "a3"):
        return A2A3
    if isinstance(name, str) and name in TARGETS:
        return TARGETS[name]
    raise PtileError("operand", f"there is no target {name!r}", f"use one of: {', '.join(TARGETS)}")
