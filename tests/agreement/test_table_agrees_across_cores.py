"""Native against reference, for every form in the table that needs another core or rank.

Each family has a scene, which takes any of its forms. Scenes are drawn until the reference engine gets through one,
and the engines must agree on those that fail too.
"""

import random

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from ptile.machine import dtypes
from ptile.machine.enums import Direction
from tests.support.table import COMMON, FORMS, SEEDS, assert_agree, contents, draw_option, kinds_of

ITEMS, ROWS, COLS, RANKS = 5, 16, 32, 2
PLAIN = {"blayout": "RowMajor", "slayout": "NoneBox"}


def options_of(form, rng):
    """Values for the parameters that take no tile, view or other object. Some keep their defaults."""
    parameters = form.signature.parameters.values()
    drawn = {p.name: draw_option(p, rng) for p in parameters if p.default is p.empty or rng.random() < 0.7}
    return {name: value for name, value in drawn.items() if value is not None}


def values(dtype, shape, rng):
    size = int(np.prod(shape)) * dtype.bits // 8
    return contents(dtype, size, np.random.default_rng(rng.getrandbits(32))).view(dtype.array).reshape(shape)


def takes(form, kind):
    return any(kind in kinds_of(parameter) for parameter in form.signature.parameters.values())


def launched(kernel, *arrays, **options):
    """A scene's result: its arrays, the output first, and the function that runs an engine on copies of them."""
    return arrays, lambda copies, engine: kernel.run(*copies, engine=engine, **options)


def fifo_scene(entry, form, rng):
    """A stream of items from one kind of core to the other. The form stands in for the usual one of its instruction."""
    options, by_view = (
        options_of(form, rng),
        takes(form, pt.GlobalTensor) and (entry is not pt.tfree or rng.random() < 0.5),
    )
    split = {"split": options.get("split", "TILE_NO_SPLIT")}
    direction, slots = rng.choice(list(Direction)[:2] + list(Direction)[3:5]), rng.randint(1, 4)
    from_cube, source = "C2V" in direction, rng.choice([dtypes.f32, dtypes.i32])
    result = (
        rng.choice([dtypes.f16, dtypes.bf16, dtypes.i8]) if options.get("quant", "NoQuant") != "NoQuant" else source
    )
    half = ROWS // (1 + ("UP_DOWN" in split["split"])), COLS // (1 + ("LEFT_RIGHT" in split["split"]))

    def call(instruction, *operands):
        return instruction(*operands, **(options if instruction is entry else split))

    def produce(fifo, x, words, loc, shape):
        tile, scales = pt.Tile(source, shape, loc=loc), pt.Tile(pt.u64, (1, COLS), loc="Scaling")
        if loc == "Acc":
            pt.tload(scales, words)
            pt.set_quant_vector(scales)
            pt.set_quant_scalar(0.75)
        for item in range(ITEMS):
            pt.tload(tile, own := x[item, pt.subblock_idx(), : shape[0], : shape[1]])
            if by_view:
                pt.tstore(slot := call(pt.talloc, fifo, pt.GlobalTensor(own, shape, (COLS, 1))), tile)
            call(pt.tpush, fifo, slot if by_view else tile)

    def consume(fifo, out, loc, shape):
        tile = pt.Tile(result, shape, loc=loc)
        for item in range(ITEMS):
            own = out[item, pt.subblock_idx(), : shape[0], : shape[1]]
            slot = call(pt.tpop, fifo, pt.GlobalTensor(own, shape, (COLS, 1)) if by_view else tile)
            if by_view:
                pt.tload(tile, slot)
            pt.tstore(own, tile)
            call(pt.tfree, fifo, *[slot] * by_view)

    @pt.kernel(target="generic")
    def kernel(out, x, words, ring):
        fifo = pt.Fifo(0, direction, ROWS * COLS * 4, slots, gm=ring if direction.endswith("GM") else None)
        with pt.cube():
            produce(fifo, x, words, "Acc", (ROWS, COLS)) if from_cube else consume(fifo, out, "Mat", (ROWS, COLS))
        with pt.vector():
            if half != (ROWS, COLS) or pt.subblock_idx() == 0:
                consume(fifo, out, "Vec", half) if from_cube else produce(fifo, x, words, "Vec", half)

    x, words = values(source, (ITEMS, 2, ROWS, COLS), rng), np.linspace(-2, 2, COLS, dtype=np.float32).view(np.uint32)
    ring = np.zeros(slots * ROWS * COLS * 4, np.uint8)
    return launched(kernel, np.zeros(x.shape, result.array), x, words.astype(np.uint64), ring)


def flag_scene(entry, form, rng):
    """The cube core copies what a vector core has written, and only the flag orders the two."""
    setter, waiter = (getattr(pt, entry.name.replace(*words)) for words in (("wait_", "set_"), ("set_", "wait_")))
    options = options_of(setter.forms[0], rng) | options_of(waiter.forms[0], rng)
    signal, wait = (
        {k: v for k, v in options.items() if k in f.forms[0].signature.parameters} for f in (setter, waiter)
    )

    @pt.kernel(target="generic")
    def kernel(out, between, x):
        with pt.cube():
            waiter(**wait)
            pt.tload(staged := pt.Tile(pt.f32, (ROWS, COLS), loc="Mat"), between[0])
            pt.tstore(out, staged)
        with pt.vector():
            pt.tload(tile := pt.Tile(pt.f32, (ROWS, COLS)), x)
            pt.tstore(between[pt.subblock_idx()], tile)
            setter(**signal)

    x = values(dtypes.f32, (ROWS, COLS), rng)
    return launched(kernel, np.zeros_like(x), np.zeros((2, ROWS, COLS), np.float32), x)


def rank_scene(entry, form, rng):
    """Rank 0 calls the form. Each view is a window of its own, on either rank."""
    options, parameters = options_of(form, rng), form.signature.parameters
    dtype = rng.choice(sorted(form.dtypes["a2a3"], key=str) if form.dtypes else [*COMMON, *[dtypes.i32] * 9])
    rows, cols = rng.choice([(1, 1), (1, COLS), (3, COLS), (ROWS // 2, rng.randint(1, COLS))])
    heights = {name: rows * rng.choice([1, RANKS]) for name in parameters}
    peers, stage = {name: rng.randrange(RANKS) for name in parameters}, (rng.randint(1, 4), rng.choice([8, COLS]))
    tiles = [name for name, p in parameters.items() if pt.Tile in kinds_of(p) and (p.default or rng.random() < 0.5)]

    @pt.kernel(target="generic")
    def kernel(world, memory, answers):
        if comm.rank(world) == 0:
            operands = options | {name: pt.Tile(dtype, stage) for name in tiles}
            for k, (name, parameter) in enumerate(parameters.items()):
                if pt.GlobalTensor in kinds_of(parameter):
                    operands[name] = comm.remote(world, memory[k, : heights[name], :cols], peers[name])
                elif comm.Group in kinds_of(parameter):
                    operands[name] = comm.group(world, memory[k, :rows, :cols], RANKS)
            if "event" in parameters:  # it needs a copy to wait for
                comm.tget_async(memory[0], comm.remote(world, memory[1], 1), 0)
            answer = entry(**operands)
            answers[0] = -1 if answer is None else answer

    def run(arrays, engine):
        with comm.World(RANKS) as world:
            shared = [world.symmetric(array.shape[1:], array.dtype) for array in arrays]
            for array, copies in zip(arrays, shared):
                for rank in range(RANKS):
                    copies[rank][:] = array[rank]
            world.run(kernel, world, *shared, engine=engine)
            for array, copies in zip(arrays, shared):
                array[:] = [copies[rank] for rank in range(RANKS)]

    return (values(dtype, (RANKS, 4, ROWS, COLS), rng), np.full((RANKS, 1), 7)), run


SCENES = {"fifo": fifo_scene, "flags": flag_scene, "ranks": rank_scene}


def outcome(arrays, run, engine):
    copies = [array.copy() for array in arrays]
    try:
        run(copies, engine)
    except pt.PtileError as error:
        return error.kind, error.message
    return copies


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("scene", "name"), [(scene, name) for scene in FORMS if scene != "alone" for name in FORMS[scene]]
)
def test_engines_agree(scene, name, seed):
    rng, ran, failures = random.Random(f"{name} {seed}"), 0, []
    while ran < 2:
        assert len(failures) < 400, failures[-5:]
        arrays, run = SCENES[scene](*FORMS[scene][name], rng)
        want = outcome(arrays, run, "reference")
        if isinstance(want, tuple):
            failures.append(want)
            if len(failures) <= 3:
                assert outcome(arrays, run, "native") == want
            continue
        if not want[0].any():  # as when a `syncall` leaves out one kind of core
            failures.append("nothing arrived")
            continue
        got, ran = outcome(arrays, run, "native"), ran + 1
        assert isinstance(got, list), got
        for a, b in zip(got, want):
            assert_agree(a.view(np.uint8), b.view(np.uint8), dtypes.parse(a.dtype), exact=True)
