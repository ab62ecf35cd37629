"""Runs a case in a kernel that has only the flags that a TileOp's caller owes, or with `sync="auto"` none."""

import functools
import inspect
import random
import re

import ml_dtypes
import numpy as np

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same
from tests.support.tileop_cases.drawing import CASES, Draw, Global


def drawn(name, target, seed, dtype=None):
    """A case, and the draw that it came from, whose `op` notes its use. After seed 0, one in eight is empty."""
    recipe, function, chance = CASES[name], getattr(tileop, name), random.Random(f"{name} {target} {seed}")
    gives_tmp = "tmp" in inspect.signature(function).parameters and chance.random() < 1 / 3
    used = functools.cache(lambda: None)  # a run-time loop may fill a cache, but may not change a counter

    def op(*given, **options):
        used()
        return function(*given, **options, **({"tmp": pt.TileTensor(pt.f32, (16, 512))} if gives_tmp else {}))

    op.uses = used.cache_info
    empty = chance.random() < 1 / 8 and recipe.may_be_empty and seed > 0
    rng = np.random.default_rng(chance.getrandbits(32))
    draw = Draw(name, op, target, dtype or chance.choice(recipe.dtypes[target]), rng, empty)
    with np.errstate(all="ignore"):
        return recipe.build(draw), draw


def _form(x, draw):
    """A capacity, and the valid extents that are constants."""
    *outer, cols = x.shape
    block = 32 // x.itemsize if draw.target != "generic" or draw.coin() else 1
    spare = [max(n, 1) + draw.coin() * (n != 1) for n in outer]
    width, constant = (-(-max(cols, 1) // block) + draw.coin()) * block, draw.rng.random() < 0.3
    capacity = [max(n, 2) if used == 0 else n for n, used in zip((*spare, width), x.shape)]  # 1 would broadcast
    return tuple(capacity), tuple(n if constant or n == 1 else None for n in x.shape)


def _barrier_or_flag(earlier, later):
    pt.pipe_barrier(later) if earlier == later else pt.set_wait_flag(earlier, later)


class Run:
    """The kernel of a case, and its arguments. Each TileTensor is loaded from its array, and stored there again."""

    def __init__(self, case, draw, sync):
        self.case, self.target = case, draw.target
        self.given = [x.array if isinstance(x, Global) else x for x in case.operands]
        forms = [_form(x, draw) if isinstance(x, np.ndarray) else None for x in case.operands]
        self.twin = twin = draw.choice(*case.in_place) if case.in_place and draw.rng.random() < 0.3 else None
        order = _barrier_or_flag if sync == "manual" else lambda *pipes: None

        @pt.kernel(sync=sync, target=draw.target)
        def kernel(*arrays):
            operands = [
                form
                and pt.TileTensor(x.dtype, form[0], valid=[n if k is None else k for k, n in zip(form[1], x.shape)])
                for x, form in zip(arrays, forms)
            ]
            if twin:
                operands[0] = operands[twin]
            local = [(operand, x) for operand, x in zip(operands, arrays) if operand]
            for operand, x in local[bool(twin) :]:
                tileop.load(operand, x)
            operands = [operand or x for operand, x in zip(operands, arrays)]
            if case.pipe is None:
                case.call(order, *operands)
                return
            order("MTE2", case.pipe)
            case.call(*operands)
            if case.pipe != "MTE3":
                order(case.pipe, "MTE3")
            for operand, x in local[: len(case.want) if case.spoils else None]:
                tileop.store(x, operand)

        self.kernel = kernel

    def arguments(self):
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self.given]

    def assert_right(self, arguments):
        for k, (got, before) in enumerate(zip(arguments, self.given)):
            if k < len(self.case.want):
                assert_near(got, self.case.want[k], self.case.ulps)
            elif isinstance(got, np.ndarray) and k != self.twin:
                assert_same(got, before)


def assert_near(got, want, ulps):
    """Within so many units in the last place; or, with none, bit for bit."""
    if not ulps or want.dtype.kind in "iub":
        return assert_same(got, want)
    limits = ml_dtypes.finfo(want.dtype)
    ulps = min(ulps, 1) if limits.bits < 32 and ulps < 16 else ulps
    rtol, atol = ulps * float(limits.eps), ulps * float(limits.smallest_subnormal)
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=rtol, atol=atol, strict=True)


def through_pto(kernel, arguments, path):
    """Runs the kernel's `.pto` text, in which the sizes and strides that it reads are trailing arguments."""
    path.write_text(text := kernel.emit("pto", *arguments))
    again = pt.load(path, sync="manual")
    sizes = re.findall(r"%\w+?(\d+)_(shape|stride)(\d): index", text[: text.index(") ", text.index("func.func"))])
    extents = [_sizes(arguments[int(k)])[what][int(axis)] for k, what, axis in sizes]
    again.run(*arguments, *extents, engine="reference")


def _sizes(x):
    return {"shape": x.shape, "stride": [stride // x.itemsize for stride in x.strides]}
