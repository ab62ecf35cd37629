"""The instructions: one declaration each, and one file for each family. This package exports the public ones."""

from typing import TYPE_CHECKING

from ptile.isa import comm as comm  # in the table, but exported by `ptile.comm`
from ptile.isa.arithmetic import *
from ptile.isa.compare import *
from ptile.isa.convert import *
from ptile.isa.cores import *
from ptile.isa.cube import *
from ptile.isa.debug import *
from ptile.isa.events import *
from ptile.isa.fifo import *
from ptile.isa.fixpipe import *
from ptile.isa.fused import *
from ptile.isa.gather import *
from ptile.isa.generate import *
from ptile.isa.img2col import *
from ptile.isa.join import *
from ptile.isa.lookup import *
from ptile.isa.memory import *
from ptile.isa.move import *
from ptile.isa.ordering import *
from ptile.isa.padding import *
from ptile.isa.partial import *
from ptile.isa.power import *
from ptile.isa.quantise import *
from ptile.isa.reduce import *
from ptile.isa.remainder import *
from ptile.isa.scalar import *
from ptile.isa.sync import *
from ptile.isa.table import declared_in as _declared_in
from ptile.isa.transpose import *

if not TYPE_CHECKING:  # a type checker cannot compute this list, and takes every public name instead
    __all__ = _declared_in(__name__)
