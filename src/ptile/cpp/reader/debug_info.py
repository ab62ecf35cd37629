"""What clang's debug information says: the place of each instruction, and the names and types of each function."""

import os
import re
from typing import NamedTuple

from ptile.cpp.reader.clang import SourceFile, is_own
from ptile.cpp.reader.llvm_text import unescaped
from ptile.cpp.reader.vocabulary import as_written, dtype_named
from ptile.errors import Location
from ptile.machine.dtypes import DType

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)(.*)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]+)')
_TRANSPARENT = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")


class ParameterType(NamedTuple):
    """A kernel's parameter is a number of this `dtype`, or a pointer to such. `dtype` is None for any other type."""

    is_pointer: bool
    dtype: DType | None


class DebugInfo:
    def __init__(self, text: str, source: SourceFile) -> None:
        self._source = source
        self._nodes = {name: (kind, rest) for name, kind, rest in _NODE.findall(text)}
        self._fields: dict[str, dict[str, str]] = {}
        self._places: dict[str, Location | None] = {"": None}

    def fields(self, node: str) -> dict[str, str]:
        if node not in self._fields:
            pairs = _FIELD.findall(self._nodes[node][1])
            self._fields[node] = {k: os.fsdecode(unescaped(v[1:-1])) if v[0] == '"' else v for k, v in pairs}
        return self._fields[node]

    def items(self, node: str) -> list[str]:
        return re.findall(r"!\d+|null", self._nodes[node][1])

    def _file(self, scope: str) -> str:
        file = self.fields(self.fields(scope)["file"])
        name = file["filename"]
        return self._source.shown(name if name.startswith("<") else os.path.join(file["directory"], name))

    def location(self, node: str) -> Location | None:
        """The user's place, with the chain of calls that led to it. Frames inside the libraries are left out."""
        if node not in self._places:
            fields = self.fields(node)
            place = caller = self.location(fields.get("inlinedAt", ""))
            function = fields["scope"]
            if fields["line"] != "0" and not is_own(file := self._file(function)):
                while self._nodes[function][0] != "DISubprogram":
                    function = self.fields(function)["scope"]
                name = self.name(function)
                place = Location(file, int(fields["line"]), caller, int(fields.get("column", 0)), name * ("<" in name))
            self._places[node] = place
        return self._places[node]

    def name(self, function: str) -> str:
        """With its template arguments, as the user would write them."""
        return as_written(self.fields(function).get("name", ""))

    def qualified_name(self, function: str) -> str:
        names, scope = [self.name(function)], self.fields(function).get("scope", "null")
        while scope != "null" and self._nodes[scope][0] == "DINamespace":
            names.append(self.fields(scope).get("name", ""))
            scope = self.fields(scope)["scope"]
        return "::".join(filter(None, reversed(names)))

    def home(self, function: str) -> Location:
        return Location(self._file(function), int(self.fields(function).get("line", 1)))

    def parameters(self, function: str) -> list[ParameterType]:
        types = []
        for node in self.items(self.fields(self.fields(function)["type"])["types"])[1:]:
            fields = self._plain(node)
            is_pointer = fields.get("tag") == "DW_TAG_pointer_type"
            if is_pointer or fields.get("tag") == "DW_TAG_enumeration_type":
                fields = self._plain(fields.get("baseType", "null"))
            types.append(ParameterType(is_pointer, dtype_named(fields.get("name", ""))))
        return types

    def _plain(self, node: str) -> dict[str, str]:
        """A type, without its aliases and qualifiers."""
        while node != "null" and self.fields(node).get("tag") in _TRANSPARENT:
            node = self.fields(node).get("baseType", "null")
        return {} if node == "null" else self.fields(node)
