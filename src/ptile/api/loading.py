"""`pt.load`: opens the kernel in a file of either language."""

import os

from ptile.api.file_kernels import without_collection
from ptile.api.kernel import Kernel
from ptile.api.pto_kernel import LoadedKernel
from ptile.errors import PtileError, at_call_site


def load(
    path: str | os.PathLike[str], entry: str | None = None, *, target: str | None = None, sync: str | None = None
) -> Kernel:
    """The kernel in a `.pto` file. `entry` names its function, where there are several.

    `target` overrides the file's. Without `sync`, the file's flags are all there are if it has any sync operation, and
    otherwise ptile inserts them. A pointer takes an array of any shape.
    """
    from ptile.pto.reader import ModuleReader  # only those who read files pay for loading the reader

    with at_call_site(), without_collection():
        if not isinstance(path, str | os.PathLike):
            raise PtileError("operand", f"{path!r:.60} is not a path", "give the path of a .pto file")
        return LoadedKernel(ModuleReader(path), entry, target, sync)
