"""Scalar loads and stores that go through the cache, which a Python kernel has no spelling for."""

from ptile.ir.context import current
from ptile.isa.control.scalar import load_scalar, store_scalar


def element(kind):
    """A plain load or store, as the readers of `.pto` and C++ make them."""

    def access(array, index, *value):
        arguments = dict(zip(("dst", "value") if value else ("src",), (array._part(index), *value)), cached=True)
        return current("a test").call(kind.name, 0, arguments, None if value else "int")

    return access


load, store = element(load_scalar), element(store_scalar)
