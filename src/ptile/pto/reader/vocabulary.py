"""Reports all that ptile lacks of a file in one error."""

import re
from collections.abc import Mapping

from ptile.errors import PtileError
from ptile.pto.syntax.scanner import Lack, Source

_REGISTER_LEVEL = re.compile(
    r"!pto\.(vreg|mask|align|vmi\b|ptr<)|pto\.(vmi\.|ub\.|v[a-z]|mte_|mad|\w*simt|section\.simt|p(set|ge|lt)_b|copy_"
    r"|convert$|load_cbuf|raw_fill|[gs]et_ctrl|(set_)?atomic_|(ld|st)_dev|(load|store|tile_buf_addr|get_vms4_sr)$)"
)
_MOST_LISTED = 50


def refuse_lacks(source: Source, lacks: Mapping[str, Lack]) -> None:
    """`lacks` has each unknown operation, type and attribute, by name. The error points at the first."""
    ordered = sorted(lacks.items(), key=lambda item: item[1].offset)
    for name, lack in ordered:
        if _REGISTER_LEVEL.match(name):
            message = "this is register-level `.pto` (VPTO, VMI or SIMT), which is not supported"
            raise source.error(lack.offset, message, "give ptile the kernel at tile level, before it is lowered")
    if ordered:
        raise _listing(source, [lack for _, lack in ordered])


def _listing(source: Source, lacks: list[Lack]) -> PtileError:
    first, *others = lacks
    lines = [f"line {source.line(lack.offset)}: {lack.message}" for lack in others[:_MOST_LISTED]]
    lines += [f"and {len(others) - _MOST_LISTED} more"] * (len(others) > _MOST_LISTED)
    return source.error(first.offset, "; ".join([first.message, *lines]), first.fix, first.kind)
