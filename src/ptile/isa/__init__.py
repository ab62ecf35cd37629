"""The instructions: one declaration each, and one file for each family. This package exports the public ones."""

from typing import TYPE_CHECKING

from ptile.isa.control import (
    comm as _comm,  # noqa: F401  (in the table, but exported by `ptile.comm`)
    loaded as _loaded,  # noqa: F401  (in the table, but issued only by the `.pto` front end)
    raw as _raw,  # noqa: F401  (in the table, but issued only by the C++ front end)
)
from ptile.isa.control.cores import *
from ptile.isa.control.debug import *
from ptile.isa.control.events import *
from ptile.isa.control.fifo import *
from ptile.isa.control.scalar import *
from ptile.isa.control.sync import *
from ptile.isa.cube.fixpipe import *
from ptile.isa.cube.img2col import *
from ptile.isa.cube.matmul import *
from ptile.isa.declare.table import declared_in as _declared_in
from ptile.isa.transfer.global_gather import *
from ptile.isa.transfer.load_store import *
from ptile.isa.transfer.move import *
from ptile.isa.vector.argmax import *
from ptile.isa.vector.arithmetic import *
from ptile.isa.vector.compare import *
from ptile.isa.vector.convert import *
from ptile.isa.vector.fused import *
from ptile.isa.vector.gather import *
from ptile.isa.vector.generate import *
from ptile.isa.vector.join import *
from ptile.isa.vector.padding import *
from ptile.isa.vector.partial import *
from ptile.isa.vector.power import *
from ptile.isa.vector.quantise import *
from ptile.isa.vector.reduce import *
from ptile.isa.vector.remainder import *
from ptile.isa.vector.sort import *
from ptile.isa.vector.transpose import *

if not TYPE_CHECKING:  # a type checker cannot compute this list, and takes every public name instead
    __all__ = _declared_in(__name__)
