"""A kernel that breaks a device rule, beside a sound one that differs from it as little as possible."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import ptile as pt
from ptile.api.compiled import Compiled


class Twins(NamedTuple):
    """`faulty` and `sound` are each a kernel and its arguments, in one tuple.

    `says` is a part of the faulty one's error. It is also a part of the rule's text, and of no other rule's. Where the
    checker words the error, `rule` is such a part instead.
    """

    targets: str
    says: str
    faulty: tuple
    sound: tuple
    rule: str = ""


def tile(dtype, rows, cols, **options):
    """An operand for `call`: a tile that is made inside the kernel."""
    return lambda: pt.Tile(dtype, (rows, cols), **options)


def call(instruction, *operands, **options):
    """A kernel of one instruction, and its argument. An operand is a `tile`, at most one array, or a constant."""
    array = next((operand for operand in operands if isinstance(operand, np.ndarray)), np.zeros(1))
    parts = tuple(... if operand is array else operand for operand in operands)

    @pt.kernel(sync="auto")
    def kernel(x):
        instruction(*[x if part is ... else part() if callable(part) else part for part in parts], **options)

    return kernel, array


def errors(kernel, *args, **options):
    """The text of what `check` raises or reports as an error, apart from the use of tiles that nothing has filled."""
    try:
        findings = kernel.check(*args, **options).findings
    except pt.PtileError as error:
        return str(error)
    return "\n".join(str(found) for found in findings if found.severity == "error" and found.kind != "uninitialized")


def as_written(twin):
    """The kernel as a `.pto` file has it, where each constant valid size is part of a type that ptile cannot change."""
    kernel, *args = twin

    def check(*args, target):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.pto")
            path.write_text(kernel.emit("pto", *args, target="generic"))
            return pt.load(path, target=target).check(*args)

    return SimpleNamespace(check=check), *args


def in_cpp(twin, dynamic=()):
    """The kernel as if it were read from C++. Valid sizes are constants, except in the tiles with these numbers."""
    kernel, *args = twin

    def check(*args, target):
        compiled, launch = kernel._launch(args, {}, 1, target)
        axes = {(number, axis) for number in range(len(compiled.program.tiles)) for axis in (0, 1)}
        static = frozenset(pair for pair in axes if pair[0] not in dynamic)
        return kernel._checked(Compiled(replace(compiled.program, is_from_cpp=True, static_axes=static)), launch, True)

    return SimpleNamespace(check=check), *args
