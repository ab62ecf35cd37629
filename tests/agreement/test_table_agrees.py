"""Native against reference, for every form in the table that runs on one core.

The engines share each instruction's meaning, so this finds a step that one of them runs wrongly, and never a wrong
meaning. `tests/isa/test_every_form.py` tests the meanings.

Operands are found by search: a random call is repaired, by drawing again whatever its error names, until `generic`
takes it. It then runs in a kernel whose tiles all lie in one arena, so a stray write shows as well.
"""

import random
import re
import traceback
from dataclasses import dataclass, replace

import numpy as np
import pytest

import ptile as pt
from ptile.ir.expr import Expr, Value
from ptile.ir.program import walk
from ptile.ir.steps import ExpandedCall, Host, Matmul
from ptile.machine import dtypes, targets
from ptile.machine.convolution import Convolution
from ptile.machine.layouts import LAYOUTS, TileSpec
from tests.support.table import COMMON, FORMS, NUMBERS, SEEDS, assert_agree, contents, draw_option, kinds_of

MEMORY = 1 << 18  # bytes, which hold any tile that is drawn
CALLS_PYTHON = {"tprint", "print_scalar"}  # as the manual says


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
        self.dtype = rng.choice(sorted(self.form.dtypes["generic"], key=str) if self.form.dtypes else COMMON)
        self.shape = rng.choice([(8, 32), (16, 64), (32, 32), (64, 64), (3, 96), (32, 64)])
        self.valid = tuple(rng.choice([size, rng.randint(1, size), size - size // 8]) for size in self.shape)
        self.operands = {name: self.draw(name, first=True) for name in self.form.signature.parameters}

    def draw(self, name, first=False):
        parameter, rng = self.form.signature.parameters[name], self.rng
        kinds = kinds_of(parameter)
        if parameter.default is None and rng.random() < 0.4:
            return None
        if pt.Tile in kinds or pt.GlobalTensor in kinds:
            return self.tile(first, in_memory=pt.Tile not in kinds)
        if kinds == (str,):  # a format of `printf`
            return rng.choice(["%d", "%5u\n", "x = %x", "%.3f", "%g"])
        if Ellipsis in kinds:
            return tuple(rng.getrandbits(32) for _ in range(rng.choice([2, 4])))
        if tuple[Value, ...] in kinds:  # a padding, or a shape that ends in C0
            return (*(rng.randint(1, 2) for _ in range(4)), self.dtype.per_block)[: rng.choice([4, 5])]
        return draw_option(parameter, rng)

    def feature_map(self):
        rng, dtype = self.rng, self.dtype
        shape = (2, 2, rng.randint(3, 9), rng.randint(3, 9), dtype.per_block)
        window = [(rng.randint(1, 2), rng.randint(1, 2)) for _ in range(3)]
        conv = Convolution(shape, *window, tuple(rng.randint(0, 2) for _ in range(4)), rng.choice([0, 3]))
        return Operand(TileSpec(dtype, *conv.matrix, "Mat", conv=conv), conv.matrix)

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
                self.call(np.zeros(MEMORY, np.uint8), [self.operands[name].valid for name in names], addresses)
        except pt.PtileError as error:
            return error
        return None

    def call(self, memory, sizes, addresses, numbers=()):
        """Returns the operands. `numbers` has run-time values for some, by name."""
        operands, sizes, addresses = self.operands | dict(numbers), iter(sizes), iter(addresses or [None] * 9)
        for name, operand in self.operands.items():
            if isinstance(operand, Operand) and operand.in_memory:
                shape = tuple(next(sizes))
                operands[name] = pt.GlobalTensor(memory, shape, (operand.spec.cols, 1), dtype=operand.spec.dtype)
            elif isinstance(operand, Operand) and (conv := operand.spec.conv):
                options = {key: getattr(conv, key) for key in ("filter", "stride", "dilation", "padding", "pad_value")}
                operands[name], _ = (
                    pt.ConvTile(operand.spec.dtype, conv.shape, addr=next(addresses), **options),
                    next(sizes),
                )
            elif isinstance(operand, Operand):
                spec = operand.spec
                options = {"blayout": spec.blayout, "slayout": spec.slayout, "pad": spec.pad, "addr": next(addresses)}
                operands[name] = pt.Tile(spec.dtype, (spec.rows, spec.cols), valid=tuple(next(sizes)), **options)
        self.entry(**operands)
        return operands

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
            if isinstance(old, Operand) and "ConvTile" in error.message + error.fix:
                new = self.feature_map()
            elif isinstance(old, Operand) and isinstance(new, Operand):  # one property at a time keeps what was right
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


def outcome(kernel, arguments, engine, capsys):
    arguments, failure = [argument.copy() for argument in arguments], None
    try:
        kernel.run(*arguments, engine=engine)
    except pt.PtileError as error:
        failure = error.kind, error.message
    return (failure, capsys.readouterr().out), *arguments[:2]


def exactness(steps):
    """True where the engines agree bit for bit, False for transcendentals, and None for sums in any order."""
    formulas = [value for step in steps for value in vars(step).values() if hasattr(value, "nodes")]
    if any(isinstance(step, Matmul) for step in steps):
        return None
    return not any(node.op in ("exp", "log") for formula in formulas for node in formula.nodes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", sorted(FORMS["alone"]))
def test_engines_agree(name, seed, capsys):
    entry, form = FORMS["alone"][name]
    search = Search(entry, form, random.Random(f"{name} {seed}"))
    search.repair()
    rng, at_run_time = np.random.default_rng(search.rng.getrandbits(32)), search.rng.random() < 0.5
    operands = [operand for operand in search.operands.values() if isinstance(operand, Operand)]
    if name.startswith("trowexpand") and any(each.valid[1] == 1 < each.spec.cols for each in operands):
        at_run_time = False  # a wider tile counts as a column only if its valid width is the constant 1
    tiles = [operand.spec for operand in operands if not operand.in_memory] or [TileSpec(dtypes.u8, 1, 1)]
    edges = np.cumsum([0, *(-(-spec.nbytes // 128) * 128 + 128 for spec in tiles)]).tolist()
    scalars = [key for key, p in form.signature.parameters.items() if Expr in kinds_of(p) and at_run_time]
    scalars = {key: value for key in scalars if isinstance(value := search.operands[key], int)}
    in_memory = next((operand.spec.dtype for operand in operands if operand.in_memory), dtypes.u8)
    memory, sizes = contents(in_memory, MEMORY, rng), np.array([(1, 1), *(operand.valid for operand in operands)])[1:]
    addresses = edges[:-1]
    twins = [k for k, spec in enumerate(tiles) if k and (spec.dtype, spec.nbytes) == (tiles[0].dtype, tiles[0].nbytes)]
    if twins and search.rng.random() < 0.4:  # in place, if it allows that
        addresses[0] = edges[search.rng.choice(twins)]
        addresses = addresses if search.failure(addresses) is None else edges[:-1]

    @pt.kernel(target="generic")
    def kernel(arena, memory, sizes, numbers):
        everything = pt.Tile(pt.u8, (1, edges[-1]), addr=0)
        pt.tload(everything, arena)
        if any(spec.conv for spec in tiles):
            pt.tload(pt.Tile(pt.u8, (1, edges[-1]), loc="Mat", blayout="RowMajor", slayout="NoneBox", addr=0), arena)
        valid = [(sizes[k, 0], sizes[k, 1]) if at_run_time else operand.valid for k, operand in enumerate(operands)]
        given = search.call(memory, valid, addresses, {key: numbers[k] for k, key in enumerate(scalars)})
        pt.tstore(arena, everything)
        for key in (*entry.moves, *entry.resizes):  # its new place and size show in what is stored from it
            tile = given[key]
            pt.tstore(pt.GlobalTensor(memory, tile.valid, (tile.shape[1], 1), dtype=tile.dtype), tile)

    def fresh_arena():
        return np.concatenate([contents(spec.dtype, b - a, rng) for spec, a, b in zip(tiles, edges, edges[1:])])

    numbers = np.array([*scalars.values(), 0])
    arguments = fresh_arena(), memory, sizes, numbers
    try:
        lowered = kernel._version(arguments, {}, targets.GENERIC)[0].lowered[0]
    except pt.PtileError:  # the roles of some operands follow from their valid sizes, which must then be constants
        at_run_time = False
        lowered = kernel._version(arguments, {}, targets.GENERIC)[0].lowered[0]
    steps = [step for stmt in walk(lowered.body) if isinstance(stmt, ExpandedCall) for step in stmt.steps]
    assert any(isinstance(step, Host) for step in steps) == (entry.name in CALLS_PYTHON)
    capsys.readouterr()
    # Other contents, numbers and sizes, down to none. Both engines may refuse some, but not all.
    ran = 0
    for turn in range(24):
        if ran == 3:
            break
        fraction = rng.choice([0, 0.3, 0.5, 0.8, 1], 2) if ran and turn < 8 else 1
        others = rng.choice(NUMBERS, numbers.size) if ran and turn < 4 else numbers
        arguments = fresh_arena(), memory, np.where(sizes > 1, sizes * fraction, sizes).astype(sizes.dtype), others
        got, want = (outcome(kernel, arguments, engine, capsys) for engine in ("native", "reference"))
        ran += want[0][0] is None
        assert got[0] == want[0], search.operands
        for spec, start, stop in zip(tiles, edges, edges[1:]):
            assert_agree(got[1][start:stop], want[1][start:stop], spec.dtype, exactness(steps))
        assert_agree(got[2], want[2], in_memory, exactness(steps))
    assert ran, want[0]
