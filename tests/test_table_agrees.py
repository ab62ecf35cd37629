"""Native against reference, for every form in the table that takes tiles. A new instruction needs no new test.

Operands are found by search: a random call is repaired, by drawing again whatever its error names, until `generic`
takes it. It then runs in a kernel whose tiles all lie in one arena, so a stray write shows as well.
"""

import os
import random
import re
import traceback
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pytest

import ptile as pt
from ptile.ir.program import walk
from ptile.ir.steps import Host, Issue, Matmul
from ptile.isa import manual
from ptile.machine import dtypes, targets
from ptile.machine.enums import Choice
from ptile.machine.layouts import LAYOUTS, TileSpec

ROUNDS = int(os.environ.get("PTILE_TEST_ROUNDS", "1"))  # more look further
COMMON = sorted(dtypes.STANDARD, key=str)
NUMBERS = [0, 0, 0, 1, 1, 2, 3, 4, 7, 8, 10, -2]


def takes(form, kind):
    return any(kind in (p.annotation, *get_args(p.annotation)) for p in form.signature.parameters.values())


FORMS = {
    f"{entry.name}-{number}": (entry, form)
    for entry in manual.public()
    if not manual.public_name(entry).startswith("comm.")
    for number, form in enumerate(entry.forms)
    if takes(form, pt.Tile) and not takes(form, pt.Fifo) and form.dtypes and form.pipe != "S"
}


@dataclass(frozen=True)
class Operand:
    """A tile; or with `in_memory`, a view of global memory of its dtype and valid size."""

    spec: TileSpec
    valid: tuple[int, int]
    in_memory: bool = False


def progress(error):
    """How far a call got: the later the lines at which it failed, the more checks it had passed."""
    return [line for _, line in traceback.walk_tb(error.__traceback__)]


class Search:
    def __init__(self, entry, form, rng):
        self.entry, self.form, self.rng = entry, form, rng
        self.restart()

    def restart(self):
        rng = self.rng
        self.dtype = rng.choice(sorted(self.form.dtypes["generic"], key=str))
        self.shape = rng.choice([(8, 32), (16, 64), (32, 32), (64, 64), (3, 96), (32, 64)])
        self.valid = tuple(rng.choice([size, rng.randint(1, size), size - size // 8]) for size in self.shape)
        self.operands = {name: self.draw(name, first=True) for name in self.form.signature.parameters}

    def draw(self, name, first=False):
        parameter, rng = self.form.signature.parameters[name], self.rng
        kinds = get_args(parameter.annotation) or (parameter.annotation,)
        if parameter.default is None and rng.random() < 0.4:
            return None
        if pt.Tile in kinds or pt.GlobalTensor in kinds:
            return self.tile(first, in_memory=pt.Tile not in kinds)
        if isinstance(kinds[0], type) and issubclass(kinds[0], Choice):
            return rng.choice(list(kinds[0]))
        if Ellipsis in kinds:
            return tuple(rng.getrandbits(32) for _ in range(rng.choice([2, 4])))
        if bool in kinds or not {int, float} & set(kinds):
            return rng.random() < 0.5 if bool in kinds else None
        return rng.choice(NUMBERS + [0.5, -2.75] * (float in kinds))

    def tile(self, first, in_memory):
        rng, (rows, cols) = self.rng, self.shape
        dtype = self.dtype if first or rng.random() < 0.3 else rng.choice(COMMON)
        shape = (rows, cols) if first else rng.choice([(rows, cols)] * 3 + [(rows, 4 * cols), (128, 64), (32, 256)])
        valid = rng.choice([self.valid] * 4 + [shape, (self.valid[0], 1), (self.valid[0], self.valid[1] // 2)])
        valid = self.valid if first else tuple(map(min, valid, shape))
        layout = "ND" if in_memory else rng.choice(["ND"] * 8 + ["DN", "NZ"])
        spec = TileSpec(dtype, *shape, "Vec", *LAYOUTS[layout], pad=rng.choice(["Zero", "Max", "Min"]))
        return Operand(spec, valid, in_memory)

    def failure(self, addresses=None):
        names = [name for name, operand in self.operands.items() if isinstance(operand, Operand)]
        try:
            with pt.Core("generic", "reference"):
                self.call(np.zeros(1 << 18, np.uint8), [self.operands[name].valid for name in names], addresses)
        except pt.PtileError as error:
            return error
        return None

    def call(self, memory, sizes, addresses):
        operands, sizes, addresses = dict(self.operands), iter(sizes), iter(addresses or [None] * 9)
        for name, operand in self.operands.items():
            if isinstance(operand, Operand) and operand.in_memory:
                shape = tuple(next(sizes))
                operands[name] = pt.GlobalTensor(memory, shape, (operand.spec.cols, 1), dtype=operand.spec.dtype)
            elif isinstance(operand, Operand):
                spec = operand.spec
                options = {"blayout": spec.blayout, "slayout": spec.slayout, "pad": spec.pad, "addr": next(addresses)}
                operands[name] = pt.Tile(spec.dtype, (spec.rows, spec.cols), valid=tuple(next(sizes)), **options)
        self.entry(**operands)

    def repair(self):
        rng, error = self.rng, self.failure()
        for attempt in range(1, 4000):
            if error is None:
                return
            if attempt % 60 == 0:
                self.restart()
                error = self.failure()
                continue
            tiles = [name for name, x in self.operands.items() if isinstance(x, Operand) and not x.in_memory]
            blamed = [tiles[int(number)] for number in re.findall(r"`tile(\d+)`", error.message)]
            name = rng.choice(blamed if blamed and rng.random() < 0.9 else list(self.operands))
            old, new = self.operands[name], self.draw(name)
            if isinstance(old, Operand) and isinstance(new, Operand):  # one property at a time keeps what was right
                text = error.fix if "one of" in error.fix else error.message
                named = [dtypes.BY_NAME[word] for word in re.findall(r"\w+", text) if word in dtypes.BY_NAME]
                named = [dtype for dtype in named if dtype is not old.spec.dtype] or [new.spec.dtype]
                retype = rng.random() < (0.9 if re.search("one of|dtype", error.fix + error.message) else 0.3)
                kept, dtype = (old, rng.choice(named)) if retype else (new, old.spec.dtype)
                new = replace(kept, spec=replace(kept.spec, dtype=dtype))
            self.operands[name] = new
            if (later := self.failure()) is None or progress(later) >= progress(error):
                error = later
            else:
                self.operands[name] = old
        pytest.fail("found no operands that it takes")


def contents(dtype, size, rng):
    """Bytes: small integers, which can be indices, or any bits; ordinary floats, with a few special values."""
    if dtype.is_integer and rng.random() < 0.7:
        return rng.integers(0, rng.choice([1, 3, 24]), size * 8 // dtype.bits).astype(dtype.storage).view(np.uint8)
    if dtype is dtypes.boolean or dtype is dtypes.f8e8m0:
        return rng.integers(0, 2, size, np.uint8) + np.uint8(126 * dtype.is_float)
    if not dtype.is_float or dtype.bits <= 8:
        return rng.integers(0, 256, size, np.uint8)
    values = np.round(rng.standard_normal(size * 8 // dtype.bits) * 3, rng.choice([0, 6]))
    if rng.random() < 0.5:
        values[rng.integers(0, values.size, 6)] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-6]
    return values.astype(dtype.array).view(np.uint8)


def outcome(kernel, arguments, engine):
    arguments = [argument.copy() for argument in arguments]
    try:
        kernel.run(*arguments, engine=engine)
    except pt.PtileError as error:
        return (error.kind, error.message), *arguments[:2]
    return None, *arguments[:2]


def assert_agree(got, want, dtype, exact):
    if np.array_equal(got, want):
        return
    assert dtype.is_float and dtype.numpy_name, f"{dtype} differs at bytes {np.flatnonzero(got != want)[:8]}"
    with np.errstate(invalid="ignore"):
        got, want = (x.view(dtype.array).astype(np.float64) for x in (got, want))
    tolerance = 0 if exact else {8: 0.25, 16: 2e-2 if dtype is dtypes.bf16 else 2e-3}.get(dtype.bits, 1e-5)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if exact is None else 0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale + (not exact) * 1e-7)


def exactness(steps):
    """True where the engines agree bit for bit, False for transcendentals, and None for sums in any order."""
    formulas = [value for step in steps for value in vars(step).values() if hasattr(value, "nodes")]
    if any(isinstance(step, Matmul) for step in steps):
        return None
    return not any(node.op in ("exp", "log") for formula in formulas for node in formula.nodes)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("name", sorted(FORMS.keys() - {"timg2col-0"}))  # that needs a ConvTile: see its own test
def test_engines_agree(name, seed):
    search = Search(*FORMS[name], random.Random(f"{name} {seed}"))
    search.repair()
    rng, at_run_time = np.random.default_rng(search.rng.getrandbits(32)), search.rng.random() < 0.5
    operands = [operand for operand in search.operands.values() if isinstance(operand, Operand)]
    tiles = [operand.spec for operand in operands if not operand.in_memory]
    edges = np.cumsum([0, *(-(-spec.nbytes // 64) * 64 + 64 for spec in tiles)]).tolist()
    in_memory = next((operand.spec.dtype for operand in operands if operand.in_memory), dtypes.u8)
    memory, sizes = contents(in_memory, 1 << 16, rng), np.array([operand.valid for operand in operands])
    addresses = edges[:-1]
    twins = [k for k, spec in enumerate(tiles) if k and (spec.dtype, spec.nbytes) == (tiles[0].dtype, tiles[0].nbytes)]
    if twins and search.rng.random() < 0.4:  # in place, if it allows that
        addresses[0] = edges[search.rng.choice(twins)]
        addresses = addresses if search.failure(addresses) is None else edges[:-1]

    @pt.kernel(target="generic")
    def kernel(arena, memory, sizes):
        everything = pt.Tile(pt.u8, (1, edges[-1]), addr=0)
        pt.tload(everything, arena)
        valid = [(sizes[k, 0], sizes[k, 1]) if at_run_time else operand.valid for k, operand in enumerate(operands)]
        search.call(memory, valid, addresses)
        pt.tstore(arena, everything)

    def fresh_arena():
        return np.concatenate([contents(spec.dtype, b - a, rng) for spec, a, b in zip(tiles, edges, edges[1:])])

    arguments = fresh_arena(), memory, sizes
    lowered = kernel._version(arguments, {}, targets.GENERIC)[0].lowered[0]
    steps = [step for stmt in walk(lowered.body) if isinstance(stmt, Issue) for step in stmt.steps]
    assert not any(isinstance(step, Host) for step in steps), "the manual must name what is not native"
    # Other contents and sizes, down to none. Both engines may refuse some, but not all.
    ran = 0
    for turn in range(24):
        if ran == 3:
            break
        fraction = rng.choice([0, 0.3, 0.5, 0.8, 1], 2) if ran and turn < 8 else 1
        arguments = fresh_arena(), memory, np.where(sizes > 1, sizes * fraction, sizes).astype(sizes.dtype)
        got, want = (outcome(kernel, arguments, engine) for engine in ("native", "reference"))
        ran += want[0] is None
        assert got[0] == want[0], search.operands
        for spec, start, stop in zip(tiles, edges, edges[1:]):
            assert_agree(got[1][start:stop], want[1][start:stop], spec.dtype, exactness(steps))
        assert_agree(got[2], want[2], in_memory, exactness(steps))
    assert ran, want[0]
