"""What the tests that draw from the whole instruction table share."""

import os
from typing import get_args

import numpy as np

from ptile.isa import manual
from ptile.machine import dtypes
from ptile.machine.enums import Choice

SEEDS = range(int(os.environ.get("PTILE_TEST_ROUNDS", "1")))  # more look further
COMMON = sorted(dtypes.STANDARD, key=str)
NUMBERS = [0, 0, 0, 1, 1, 2, 3, 4, 7, 8, 10, -2]
_SCENES = {"ptile.isa.control.fifo": "fifo", "ptile.isa.control.cores": "flags", "ptile.isa.control.comm": "ranks"}

# Every form in the table, by what it needs around it. A family that is not named above runs on a core of its own.
FORMS = {scene: {} for scene in ("alone", *_SCENES.values())}
for _entry in manual.public():
    for _number, _form in enumerate(_entry.forms):
        FORMS[_SCENES.get(_entry.__module__, "alone")][f"{_entry.name}-{_number}"] = _entry, _form


def kinds_of(parameter):
    return get_args(parameter.annotation) or (parameter.annotation,)


def draw_option(parameter, rng):
    """A value for a parameter that takes a member of an enumeration, a truth value or a number; else None."""
    kinds = kinds_of(parameter)
    if isinstance(kinds[0], type) and issubclass(kinds[0], Choice):
        return rng.choice(list(kinds[0]))
    if bool in kinds or not {int, float} & set(kinds):
        return rng.random() < 0.5 if bool in kinds else None
    return rng.choice(NUMBERS + [0.5, -2.75] * (float in kinds))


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


def assert_agree(got, want, dtype, exact):
    if np.array_equal(got, want):
        return
    assert dtype.is_float and dtype.numpy_name, f"{dtype} differs at bytes {np.flatnonzero(got != want)[:8]}"
    with np.errstate(invalid="ignore"):
        got, want = (x.view(dtype.array).astype(np.float64) for x in (got, want))
    tolerance = 0 if exact else {8: 0.25, 16: 2e-2 if dtype is dtypes.bf16 else 2e-3}.get(dtype.bits, 1e-5)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if exact is None else 0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale + (not exact) * 1e-7)
