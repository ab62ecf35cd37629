"""What the cases are made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import ptile as pt
from tests.support.tileop import edgy

F, FLOATS, BYTES = "f16 f32 ", "f16 f32 bf16 ", "i8 u8 "
ARITHMETIC, INTS, LONGS = F + "i16 i32 ", BYTES + "i16 u16 i32 u32 ", "i64 u64 "
STANDARD = FLOATS + INTS
WIDE = STANDARD + LONGS


class Global(NamedTuple):
    """An operand that stays in global memory. Other arrays become TileTensors, and numbers run-time scalars."""

    array: np.ndarray


@dataclass
class Case:
    """`call` takes the operands. `want` is what the first then hold; the rest stay as they are, unless it `spoils`.

    The TileOp is work on `pipe`. Without one, `call` first gets a function that orders one pipe after another.
    """

    call: Callable
    operands: list
    want: list
    pipe: str | None = "V"
    ulps: float = 0
    spoils: bool = False
    in_place: tuple = ()  # the sources that the first operand may be
    index: tuple = field(default=())  # an operand of indices, and the first value that is too large for it


class Recipe(NamedTuple):
    build: Callable
    dtypes: dict  # by target; none where the target lacks the TileOp
    may_be_empty: bool


CASES = {}


def case(names, a2a3, a5=None, generic="", may_be_empty=True):
    """A5 has the dtypes of A2A3 unless told otherwise, and `generic` has those of both and any more."""
    a5 = a2a3 if a5 is None else a5
    dtypes = {"a2a3": a2a3, "a5": a5, "generic": f"{a2a3} {a5} {generic}"}

    def register(build):
        for name in names.split():
            assert name not in CASES
            CASES[name] = Recipe(build, {t: sorted(set(words.split())) for t, words in dtypes.items()}, may_be_empty)
        return build

    return register


def dtype_named(name):
    return np.dtype({"bool": bool, "f64": float}.get(name) or getattr(pt, name))


def wide(x):
    """Floats as f64, and integers as they are."""
    return x if x.dtype.kind in "iub" else x.astype(float)


def as_scalar(x):
    """Of an array of one element. A run-time scalar spells the upper half of u64 as negative."""
    return (x.view(np.int64) if x.dtype == np.uint64 else wide(x)).item()


class Draw:
    """Random choices for one case. `shape` has one to five axes; if `empty`, one of them has no positions."""

    def __init__(self, name, op, target, dtype, rng, empty=False):
        self.name, self.op, self.target, self.dtype, self.rng = name, op, target, dtype_named(dtype), rng
        shape = [*rng.integers(1, 4, rng.integers(5)), self.choice(1, 5, 16, 21, 70)]
        if empty:
            shape[rng.integers(len(shape))] = 0
        self.shape, self.is_float = tuple(map(int, shape)), self.dtype.kind not in "iub"

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def coin(self):
        return self.choice(False, True)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def axis(self, shape=None):
        rank = len(shape or self.shape)
        return self.integer(-rank, rank - 1)

    def of_rank(self, least, most=5):
        return ((2,) * (least - len(self.shape)) + self.shape)[-most:]

    def values(self, shape=None, dtype=None):
        """With the dtype's extremes, zeros, infinities and NaN."""
        shape, dtype = self.shape if shape is None else shape, np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < 0.5
        values = edgy(max(int(np.prod(shape)), 20), dtype, self.integer(0, 999))
        return self.rng.permutation(values)[: int(np.prod(shape))].reshape(shape)

    def small(self, shape=None, dtype=None, most=9):
        """Whole numbers, whose sums and products are exact, with many ties."""
        dtype = np.dtype(dtype or self.dtype)
        values = self.rng.integers(-most * (dtype.kind != "u"), most + 1, self.shape if shape is None else shape)
        return values.astype(dtype)

    def indices(self, shape, extent):
        return self.rng.integers(0, max(extent, 1), shape).astype(self.choice("i4", "i8", "u4", "i2", "u1", "u8"))

    def narrower(self):
        """A shape that broadcasts to `shape`."""
        shape = tuple(1 if self.rng.random() < 0.4 else n for n in self.shape)
        return self.choice(self.shape, shape[self.rng.integers(len(shape)) :])

    def result(self, want, *sources, call=None, **options):
        """The case of `op(*results, *sources)`, where the results start out as something else."""
        want = [np.ascontiguousarray(x) for x in (want if isinstance(want, list) else [want])]
        return Case(call or self.op, [np.ones_like(x) for x in want] + list(sources), want, **options)
