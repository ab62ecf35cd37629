"""clang's output as a graph of calls, from which large functions can be left out until a launch reaches them.

A kernel that dispatches between many instances of a template is mostly code that a given launch never runs. Reading
it costs far more than clang does, because every call is inlined and then lifted.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping

from ptile.cpp.reader.core_text import CHOSEN
from ptile.cpp.reader.llvm_text import NAME
from ptile.errors import PtileError
from ptile.ir.analysis import reachable

LEFT_OUT = "@__ptile_left_out"  # all that is left of a function, called with a number that stands for it

# Sizes count clang's instructions, once every call is inlined.
MAX_INSTRUCTIONS = 3_000_000
LARGE = 20_000  # a smaller function is read quickly enough as a whole
_SMALL = 500  # not worth leaving out
_DOMINANT = 0.4  # of a function's size. A callee that has more is no alternative among several
_MOST_READ = 0.6  # of the kernel's size. Past that, the whole of it serves better

_SYMBOL = re.compile(rf"@({NAME})")
_CALLED = re.compile(rf" call [^@\n]*@({NAME})\(")
_LISTS = re.compile(r"\n(?:attributes #|@llvm\.(?:compiler\.)?used ).*")  # they would hinder the passes
_RESULT = re.compile(r"\n  ret (void|i\d+)\b")


def _number(symbol: str) -> int:
    """The same on both kinds of core. Should two functions share one, both are read when either is wanted."""
    return zlib.crc32(symbol.encode())


class CallGraph:
    """The functions of a module from clang. `entries` has the one that was named, or else the only kernel. With several
    kernels it is empty, unless `every_kernel` asks for them all.
    """

    def __init__(self, text: str, every_kernel: bool = False) -> None:
        self.text = text
        head, *definitions = text.split("\ndefine ")
        outside = [head]
        self._functions: dict[str, str] = {}
        for function, _, after in (definition.partition("\n}") for definition in definitions):
            self._functions[next(_SYMBOL.finditer(function))[1]] = f"\ndefine {function}\n}}"
            outside.append(after)
        self._outside = _LISTS.sub("", "".join(outside))
        kernels = [name for name in self._functions if "ptx_kernel " in self._heading(name)]
        chosen = re.search(rf"\n@\S*{CHOSEN}\S* = .*? ptr @({NAME})", head)
        self.entries = [chosen[1]] if chosen else kernels if every_kernel or len(kernels) == 1 else []
        self._callees: dict[str, list[str]] = {}
        self._sizes = self._inlined_sizes(())
        # Templates that each call the next one twice are quick to compile, and would take for ever to inline.
        if any(self._sizes.get(entry, 0) > MAX_INSTRUCTIONS for entry in self.entries):
            message = f"with every call inlined, the kernel has more than {MAX_INSTRUCTIONS} instructions"
            raise PtileError("limit", message, "repeat code with loops, rather than with templates")

    def _heading(self, name: str) -> str:
        function = self._functions[name]
        return function[: function.index("\n", 1)]

    def _inlined_sizes(self, left_out: Collection[str]) -> Mapping[str, int]:
        sizes = dict.fromkeys(left_out, 0)
        pending = [(entry, False) for entry in self.entries if entry in self._functions]
        while pending:
            name, has_callees = pending.pop()
            function = self._functions[name]
            if has_callees:
                own = function.count("\n  ") - function.count("\n    #dbg_")
                sizes[name] = own + sum(sizes[callee] for callee in self._callees[name])
            elif name not in sizes:
                sizes[name] = 0  # for a call that recurs
                if name not in self._callees:
                    self._callees[name] = [callee for callee in _CALLED.findall(function) if callee in self._functions]
                pending += [(name, True), *((callee, False) for callee in self._callees[name])]
        return sizes

    @property
    def strings(self) -> list[str]:
        """The literals that are one word, among which are the names of all the instructions that it may call."""
        return re.findall(r' c"(\w+)\\00"', self._outside)

    def left_out(self, wanted: Collection[int]) -> frozenset[str]:
        """The functions to leave out, given the numbers of those that a launch is known to reach.

        They are the user's own functions that share the bulk of a large one. It is empty if too little would be saved.
        """
        if not (self.entries and self._sizes.get(entry := self.entries[0], 0) >= LARGE):
            return frozenset()
        sizes, found = self._sizes, set[str]()
        pending, seen = [(entry, sizes[entry])], {entry}
        while pending:
            name, whole = pending.pop()
            for callee in (callee for callee in dict.fromkeys(self._callees[name]) if callee not in seen):
                seen.add(callee)
                if sizes[callee] > _DOMINANT * whole or self._is_wrapper(callee):
                    pending.append((callee, whole))
                elif _number(callee) in wanted:
                    pending += [(callee, sizes[callee])] * (sizes[callee] >= LARGE)
                elif self._may_be_left_out(callee):
                    found.add(callee)
        return frozenset(found if self._inlined_sizes(found)[entry] <= _MOST_READ * sizes[entry] else ())

    def _may_be_left_out(self, name: str) -> bool:
        """ptile's own functions have no debug information."""
        return self._sizes[name] >= _SMALL and " !dbg " in self._heading(name) and bool(self._stub(name))

    def _is_wrapper(self, name: str) -> bool:
        """Whether it is little more than one call. That little may be the test for whether to make the call."""
        bulk = (callee for callee in self._callees[name] if self._sizes[name] - self._sizes[callee] < _SMALL)
        return any(map(self._may_be_left_out, bulk))

    def _stub(self, name: str) -> str:
        """What stands for a function that is left out. There is none unless it returns an integer or nothing."""
        if not (found := _RESULT.search(self._functions[name])):
            return ""
        result = found[1] if found[1] == "void" else f"{found[1]} 0"
        return f"{self._heading(name)}\nentry:\n  call void {LEFT_OUT}(i64 {_number(name)})\n  ret {result}\n}}"

    def without(self, left_out: Iterable[str]) -> tuple[list[str], str]:
        """The text of each function that the entries then need, and that of everything outside functions."""
        functions = self._functions | {name: self._stub(name) for name in left_out}

        def mentioned(text: str) -> Iterable[str]:
            return functions.keys() & _SYMBOL.findall(text)

        roots = (functions.keys() & self.entries) | {*mentioned(self._outside)}
        needed = reachable(roots, lambda name: mentioned(functions[name]))
        return [functions[name] for name in functions if name in needed], self._outside
