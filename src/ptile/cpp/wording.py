"""Rewrites a message for the author of a C++ kernel.

The rules word their messages once, with Python's names. Each `Location` in a C++ file carries `in_cpp`, and an error or
a finding that is placed there goes through it. It leaves alone what is already C++, and the names between backquotes.
"""

import re
from functools import cache, lru_cache

from ptile.cpp.spelling import function_name
from ptile.isa.manual import public
from ptile.machine import enums

_PIPE = "|".join(enums.Pipe)
_PHRASES = {
    rf'set_wait_flag\("({_PIPE})", "({_PIPE})"\)': r"PtoSetWaitFlag<PIPE_\1, PIPE_\2>()",
    r'(_flag\("\w+", "\w+", )(\d+)\)': r"\1EVENT_ID\2)",
    rf'"({_PIPE})"': r"PIPE_\1",
    r"in(?:side)? `with pt\.cube\(\):`": "under `#ifdef __DAV_CUBE__`",
    r"(?:in(?:side)? )?`with pt\.vector\(\):`": "under `#ifdef __DAV_VEC__`",
    r"pt\.block_idx\(\)": "get_block_idx()",
    r"pt\.subblock_idx\(\)": "get_subblockid()",
    r"valid= or pt\.set_valid": "the tile's ValidRow and ValidCol, or SetValidShape",
    r"with valid=\((\w+), (\w+)\)": r"with the valid size \1, \2",
    r"\bvalid=": "the tile's ValidRow and ValidCol",
    r"\b(?:pt\.)?set_valid\b": "SetValidShape",
    r"(?:call )?pt\.set_conv\b": "set the ConvTile's shape",
    r"slice the (tensor|table)": "narrow the GlobalTensor's Shape",
    r"slice them alike": "give them one Shape",
    r"`\.T` or GlobalTensor\(layout=\)": "Layout::DN",
    r"with pt\.GlobalTensor\(dtype=\)": "through a GlobalTensor of that type",
    r"pass an array that is contiguous along that axis": "give that axis a Stride of 1",
    r"(the )(\w+) phase=\"Final\" and the (\w+) a phase": r"\1\2 AccPhase::Final and the \3 an STPhase",
    r"\bphase=\"(\w+)\"": r"the phase \1",
    r"\bprecision=\"(\w+)\"": r"the algorithm \1",
    r"\bfractal=(\d+)": r"a fractal size of \1",
    r"\btmp=": "tmp",
    r"\bk_aligned=True": "SetKAligned(true)",
    r"\bpt\.f8e8m0": "float8_e8m0_t",
    r"\bload_scalar\b": "a scalar load",
    r"\bstore_scalar\b": "a scalar store",
    r"\b(the|The) a scalar": r"\1 scalar",
    r"\bget_value\b": "GetValue",
    r"\bset_value\b": "SetValue",
    r"\bset_cross_core_flag\b": "ffts_cross_core_sync",
    r"\bwait_cross_core_flag\b": "wait_flag_dev",
    r"\bpt\.(?=\w)": "",
}
_OPTIONS = {"loc": "TileType", "pad": "PadValue", "compact": "CompactMode", "layout": "Layout", "coalesce": "Coalesce"}
_OPTIONS |= {"blayout": "BLayout", "slayout": "SLayout", "oob": "GatherOOB", "mode": "SetFmatrixMode"}
_OPTION = re.compile(rf'\b({"|".join(_OPTIONS)})=("\w+"(?:(?:, | or )"\w+")*)')
_QUOTED = re.compile(r"(`[^`]*`)")
_WORD = re.compile(r"(?<![\w/\\.'-])(?<!ptile isa )[a-z]\w+(?![\w/\\]|\.\w)")


@cache
def _instructions() -> dict[str, str]:
    return {entry.name: function_name(entry).removeprefix("COMM_") for entry in public()}


@lru_cache(maxsize=1024)
def in_cpp(text: str) -> str:
    parts = _QUOTED.split(text) if "`with pt." not in text and "`.T`" not in text else [text]
    return "".join(part if k % 2 else _reworded(part) for k, part in enumerate(parts))


def _reworded(text: str) -> str:
    for pattern, replacement in _PHRASES.items():
        text = re.sub(pattern, replacement, text)
    text = _OPTION.sub(lambda found: re.sub(r'"(\w+)"', rf"{_OPTIONS[found[1]]}::\1", found[2]), text)
    return _WORD.sub(lambda found: _instructions().get(found[0], found[0]), text)
