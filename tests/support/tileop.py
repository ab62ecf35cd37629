"""Runs a TileOp inside a kernel whose only other flags are those that its caller owes."""

import numpy as np

import ptile as pt
from ptile import tileop

DEVICES = ("a2a3", "a5")
TARGETS = (*DEVICES, "generic")


def capacity_for(array, spare=0):
    """Larger than the array by `spare` along each axis that has several positions, with rows of whole blocks."""
    *outer, cols = array.shape
    block = 32 // array.itemsize
    return (*(n + spare * (n > 1) for n in outer), (-(-cols // block) + spare) * block)


@pt.kernel
def around(operation: pt.Const, outputs: pt.Const, forms: pt.Const, *arrays):
    """Each form is a capacity and the axes whose valid extent is the constant 1; or None, for a run-time scalar."""
    operands = [
        x
        if form is None
        else pt.TileTensor(x.dtype, form[0], valid=[1 if k in form[1] else n for k, n in enumerate(x.shape)])
        for x, form in zip(arrays, forms)
    ]
    for operand, x in tuple(zip(operands, arrays)):
        if isinstance(operand, pt.TileTensor):
            tileop.load(operand, x)
    pt.set_wait_flag("MTE2", "V")
    operation(*operands)
    pt.set_wait_flag("V", "MTE3")
    for operand, x in tuple(zip(operands, arrays))[:outputs]:
        tileop.store(x, operand)


def run(operation, outputs, *inputs, target, engine="check"):
    """Calls `operation(*outputs, *inputs)` on tensors of differing capacities, and returns the outputs.

    With the engine "check", the checker must find nothing.
    """
    results = [x.copy() for x in (outputs if isinstance(outputs, tuple) else (outputs,))]
    arrays = [*results, *inputs]
    forms = tuple(
        (capacity_for(x, k % 2), tuple(axis for axis, n in enumerate(x.shape) if n == 1))
        if isinstance(x, np.ndarray)
        else None
        for k, x in enumerate(arrays)
    )
    launch(around, operation, len(results), forms, *arrays, target=target, engine=engine)
    return results if isinstance(outputs, tuple) else results[0]


def launch(kernel, *args, target, engine):
    if engine == "check":
        report = kernel.check(*args, target=target)
        assert not report.findings, str(report)
    else:
        kernel.run(*args, target=target, engine=engine)


def edgy(shape, dtype, seed=0):
    """Random values, with the type's extremes, zeros, infinities and NaN among the first."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(low, high, shape, dtype, endpoint=True) >> rng.integers(
            0, 8 * dtype.itemsize, shape, dtype
        )
        edges = [low, high, 0, 1, low + 1, high - 1, -1 if low else 2]
    else:
        values, edges = (rng.standard_normal(shape) * 10).astype(dtype), [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1]
    values.reshape(-1)[: len(edges)] = np.array(edges, dtype)[: values.size]
    return values


def philox(key, counter, rounds):
    keys, words = [key & 2**32 - 1, key >> 32], [counter >> 32 * k & 2**32 - 1 for k in range(4)]
    for _ in range(rounds):
        (high0, low0), (high1, low1) = divmod(words[0] * 0xD2511F53, 2**32), divmod(words[2] * 0xCD9E8D57, 2**32)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return words
