"""The names that tiles have in C++, such as `row`, `stage.ping` or `buffers[1][0]`.

clang names each address after the variable or the member that it belongs to, and the passes lose those names. So before
they run, each call that makes an object is put between two comments, of which the first has the object's name. A name
that starts at `this`, or at the function's result, continues that of the call around it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable

OPENS, CLOSES = "; ptile makes ", "; ptile has made it"
_CONTINUED = "@"
_DEFINED = re.compile(r"\n  (%[\w.]+) = ((?:alloca|getelementptr|phi ptr) .*)")
_MAKES = re.compile(  # a constructor, or a function that returns a class
    r"\n  call void @(?:_ZN(?!5ptile)\w+?C[12][EIB]\w*\(ptr|\w+\(ptr [^,%]*sret\(.*?\)(?= align))"
    r"[^,%]* (%[\w.]+)[,)].*!dbg .*"
)
_TEMPORARIES = ("%ref.tmp", "%agg.tmp", "%coerce")
_NAMED = re.compile(r'\n(!\d+) = !DI(?:LocalVariable\(|DerivedType\(tag: DW_TAG_member, )name: "(\w+)"')
_DECLARED = re.compile(r"#dbg_declare\(ptr (%[\w.]+), (!\d+),")


def declared_names(module: str) -> dict[str, str]:
    """The name of each variable and member, by its node in the debug information and by itself."""
    names = dict(_NAMED.findall(module))
    return names | {name: name for name in names.values()}


def marked(function: str, names: dict[str, str]) -> str:
    """The text of one function, with the comments."""
    if not _MAKES.search(function):
        return function
    definitions = dict(_DEFINED.findall(function))
    variables = {address: names.get(node) for address, node in _DECLARED.findall(function)}

    def name_of(address: str) -> str:
        """LLVM appends a number to a name that the function has used before."""
        word = address[1:].partition(".")[0]
        stems = (word[:end] for end in range(len(word), len(word.rstrip("0123456789")) - 1, -1))
        return variables.get(address) or next((stem for stem in stems if stem in names), word)

    def comment(text: str) -> str:
        return f'\n  call void asm sideeffect "{text}", ""()'

    def mark(call: re.Match[str]) -> str:
        return comment(OPENS + _path(call[1], definitions, name_of)) + call[0] + comment(CLOSES)

    return _MAKES.sub(mark, function)


def _path(address: str, definitions: dict[str, str], name_of: Callable[[str], str]) -> str:
    """`[*2]` stands for each index of an array of 2 in turn."""
    definition, word = definitions.get(address, ""), name_of(address)
    if not definition:
        return _CONTINUED
    if definition.startswith("alloca"):
        is_anonymous = address.startswith(_TEMPORARIES) or word.isdigit()
        return "" if is_anonymous else word + "[0]" * len(_lengths(definition))
    inner = re.search(r"(?:ptr|\[) (%[\w.]+)", definition)
    if not (path := _path(inner[1], definitions, name_of) if inner and inner[1] != address else ""):
        return ""
    if address.startswith("%array.begin"):
        return re.sub(r"(\[0\])+$", "", path) + "".join(f"[*{n}]" for n in _lengths(definition))
    if address.startswith("%arrayinit.element") and (step := re.search(r"i64 (\d+)(?:, !|$)", definition)):
        path, depth = path if path.endswith("]") else f"{path}[0]", len(_lengths(definition))
        return re.sub(rf"\[0\]((?:\[0\]){{{depth}}})$", rf"[{step[1]}]\1", path)
    return path if "." in address or word.startswith("__") or word.isdigit() else f"{path}.{word}"


def _lengths(definition: str) -> list[str]:
    return re.findall(r"\[(\d+) x ", definition)


class TileNames:
    """The names that tiles were declared with. It follows the comments that mark them as the function is lifted."""

    def __init__(self) -> None:
        self._open = [""]
        self._made: Counter[str] = Counter()

    def read(self, comment: str) -> None:
        if comment == CLOSES:
            self._open.pop()
            return
        path = comment.removeprefix(OPENS)
        if path.startswith(_CONTINUED):
            path = self._open[-1] + path[1:] if self._open[-1] else path[1:].lstrip(".")
        lengths = [int(n) for n in re.findall(r"\[\*(\d+)\]", path)]
        count = self._made[path]
        self._made[path] += 1
        for k, length in enumerate(lengths):
            path = path.replace(f"[*{length}]", f"[{count // math.prod(lengths[k + 1 :]) % length}]", 1)
        self._open.append(path)

    def current(self) -> str:
        """The name of the object that is being made. A temporary has none."""
        return self._open[-1]
