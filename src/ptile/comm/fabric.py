"""What connects the ranks. This one keeps them all in one process."""

from collections.abc import Sequence
from types import TracebackType

from ptile.reference.ranks import SymmetricWindow
from ptile.runtime.buffers import Bytes, aligned_zeros


class Fabric:
    """The transport between ranks: it allocates symmetric memory and makes barriers. This base class keeps all ranks in
    one process.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.local_ranks: Sequence[int] = range(size)

    def allocate(self, nbytes: int) -> tuple[SymmetricWindow, dict[int, Bytes]]:
        """A zeroed window, and the copies of it that lie in this process."""
        window = SymmetricWindow([aligned_zeros(nbytes) for _ in range(self.size)])
        return window, dict(enumerate(window.copies))

    def meet(self, purpose: str) -> None:
        """A barrier, to which every rank must come for the same purpose."""

    def may_progress(self, progress: int) -> bool:
        """Called while no local core can go on. `progress` counts the waits that have ended in this launch."""
        return False

    def close(self, error: BaseException | None, traceback: TracebackType | None) -> None:
        """The script has left the world, perhaps by an error."""
