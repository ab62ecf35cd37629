"""The two kinds of case: one call with its operands and results, and a scene for what needs more around it.

A form is named as `tdivs-1`, by its instruction and its place among that instruction's forms. `-0` may be left out.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import ptile as pt
from tests.support.common import assert_same

ALL, GENERIC = ("generic", "a2a3", "a5"), ("generic",)
A2A3, A5 = ("generic", "a2a3"), ("generic", "a5")
ENGINES = ("reference", "native")
ROWS, COLS = 5, 70  # a valid size that fills no block, fractal or repeat
FILLER = 3  # what a tile holds outside its valid region, and an output before the call

CASES = defaultdict(list)  # by form; each is called with the engines to run on


def numbers(dtype=np.float32, shape=(ROWS, COLS), seed=0, low=-40, high=40):
    """Integers other than 0, or for a float dtype quarters of them, whose sums and products are exact."""
    values = np.random.default_rng(seed).choice([n for n in range(low, high + 1) if n], shape)
    return (values if np.dtype(dtype).kind in "iu" else values / 4).astype(dtype)


@dataclass(eq=False)
class TileOperand:
    """A tile, by what its valid region holds before the call, and what its first rows and columns must hold after."""

    before: np.ndarray
    want: np.ndarray | None
    shape: tuple[int, int]
    options: dict[str, Any]
    scratch: bool = False

    def whole(self, *regions):
        values = np.full(self.shape, FILLER).astype(self.before.dtype)
        for region in regions:
            values[: region.shape[0], : region.shape[1]] = region
        return values

    def declare(self):
        return pt.Tile(self.before.dtype, self.shape, valid=self.before.shape, **self.options)


def tile(before, want=None, *, shape=None, **options):
    """Unless `shape` is given, the tile is larger than its valid region. A single row or column stays single."""
    steps = (16 if "loc" in options else 8, 32)
    shape = shape or tuple(1 if n == 1 else -(-n // step) * step for n, step in zip(before.shape, steps))
    return TileOperand(before, want, shape, options)


def out(want, *, valid=None, **options):
    return tile(np.full(valid or want.shape, FILLER).astype(want.dtype), want, **options)


def scratch(dtype=np.float32, shape=(8, 96)):
    """A tile that may hold anything afterwards."""
    return TileOperand(np.zeros(shape, dtype), None, shape, {}, scratch=True)


@dataclass(eq=False)
class MemoryOperand:
    """An array in global memory, and what it must hold after the call if that differs."""

    before: np.ndarray
    want: np.ndarray | None = None


@dataclass(eq=False)
class SingleCall:
    """One call, made on each of the targets `on`. On `generic`, it must change nothing but its results."""

    name: str
    operands: list[Any]
    options: dict[str, Any]
    on: tuple[str, ...]
    rtol: float = 0
    returns: Any = None
    engines: tuple[str, ...] = ENGINES[:1]

    def __call__(self, engines):
        for target, engine in itertools.product(self.on, sorted({*engines, *self.engines})):
            try:
                self.check(target, engine)
            except Exception as error:
                error.add_note(f"in {self.name} with {self.options}, on {target} and the {engine} engine")
                raise

    def check(self, target, engine):
        with pt.Core(target, engine) as core:
            given = [self.made(operand, core) for operand in self.operands]
            result = getattr(pt, self.name)(*given, **self.options)
            assert self.returns is None or tuple(result) == self.returns
            for operand, made in zip(self.operands, given):
                if isinstance(operand, MemoryOperand):
                    self.compare(made, operand.before if operand.want is None else operand.want)
                elif isinstance(operand, TileOperand) and not operand.scratch:
                    results = [] if operand.want is None else [operand.want]
                    if target == "generic":
                        self.compare(core.read(made), operand.whole(operand.before, *results))
                    for want in results:
                        self.compare(core.read(made)[: want.shape[0], : want.shape[1]], want)

    @staticmethod
    def made(operand, core):
        if isinstance(operand, TileOperand):
            core.write(made := operand.declare(), operand.whole(operand.before))
            return made
        return operand.before.copy() if isinstance(operand, MemoryOperand) else operand

    def compare(self, got, want):
        if self.rtol:
            np.testing.assert_allclose(got, want, rtol=self.rtol, strict=True)
        else:
            assert_same(got, want)

    def as_kernel(self):
        """A `generic` kernel that loads the tiles, makes the call and stores them again; and its arrays."""
        held = [operand for operand in self.operands if isinstance(operand, TileOperand | MemoryOperand)]

        def kernel(*arrays):
            rest, given, tiles = list(arrays), [], []
            for operand in self.operands:
                if isinstance(operand, TileOperand):
                    made = pt.Tile(operand.before.dtype, operand.shape, **operand.options)
                    tiles.append((made, pt.GlobalTensor(rest.pop(0), operand.shape, (operand.shape[1], 1))))
                    pt.tload(*tiles[-1])
                    pt.set_valid(made, *operand.before.shape)
                else:
                    made = rest.pop(0) if isinstance(operand, MemoryOperand) else operand
                given.append(made)
            getattr(pt, self.name)(*given, **self.options)
            for made, view in tiles:
                pt.set_valid(made, *made.shape)
                pt.tstore(view, made)

        arrays = [x.whole(x.before) if isinstance(x, TileOperand) else x.before.copy() for x in held]
        return pt.kernel(kernel, target="generic"), arrays


def _numbered(form):
    return form if "-" in form else f"{form}-0"


def case(form, *operands, on=ALL, rtol=0, returns=None, engines=ENGINES[:1], **options):
    """Adds a call. An array among its operands stands for a tile that holds it."""
    operands = [tile(operand) if isinstance(operand, np.ndarray) else operand for operand in operands]
    CASES[_numbered(form)].append(SingleCall(form.split("-")[0], operands, options, on, rtol, returns, engines))


def scene(forms, /, engines=ENGINES[:1], **grid):
    """Adds a function that runs these forms and asserts, once for each combination of the values in `grid`."""

    def add(function):
        def run(wanted, **chosen):
            for engine in sorted({*wanted, *engines}):
                function(engine=engine, **chosen)

        for values in itertools.product(*grid.values()):
            one = partial(run, **dict(zip(grid, values)))
            for form in forms.split():
                CASES[_numbered(form)].append(one)
        return function

    return add
