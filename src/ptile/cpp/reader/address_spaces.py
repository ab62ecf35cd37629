"""Tells the scalar unit's accesses to the vector buffer from those to global memory.

A pointer into a buffer is a plain number, its address there. Only its C++ type says which memory it means, so the
prelude makes `__ubuf__` an address space. Here each load and store through such a pointer becomes a marker, and the
address space is then dropped.
"""

import re

_SPACE = " addrspace(66)"
_POINTER = re.escape(f"ptr{_SPACE}")
_LOAD = re.compile(rf"= load (?:volatile )?(\w+), {_POINTER} (.+?), align \d+")
_STORE = re.compile(rf"^  store (?:volatile )?(\w+) (.+?), {_POINTER} (.+?), align \d+")
_OTHER = re.compile(rf"call [^@\n]*@llvm\.mem\S*\.p66[.(].*\)|(?<=  )store [^\n]*, {_POINTER} .+?, align \d+")
_IDLE_CAST = re.compile(r"addrspacecast(?= \(?ptr (?!addrspace).*? to ptr(?! addrspace))")
_ELEMENTS = ("i8", "i16", "i32", "i64", "half", "bfloat", "float", "double")


def _lowered_line(line: str) -> str:
    if line.startswith("declare ") and re.search(r"@llvm\.\S*\.p66\b", line):
        return ""
    line = _LOAD.sub(r"= call \1 @__ptile_load_buffer.\1(ptr \2)", line)
    line = _STORE.sub(r"  call void @__ptile_store_buffer.\1(ptr \3, \1 \2)", line)
    line = _OTHER.sub("call void @__ptile_copy_buffer()", line)
    return _IDLE_CAST.sub("bitcast", line.replace(_SPACE, ""))


def lowered(text: str) -> str:
    if _SPACE not in text:
        return text
    text = "\n".join([_lowered_line(line) if _SPACE in line else line for line in text.split("\n")])
    for type in (*_ELEMENTS, "ptr"):
        text += f"declare {type} @__ptile_load_buffer.{type}(ptr)\n"
        text += f"declare void @__ptile_store_buffer.{type}(ptr, {type})\n"
    return text + "declare void @__ptile_copy_buffer()\n"
