"""What clang's debug information says: the place of each instruction, and the names and types of each function."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptile.cpp.reader.clang import SourceFile, is_own
from ptile.cpp.reader.llvm_text import unescaped
from ptile.cpp.reader.llvm_types import POINTER, LlvmType
from ptile.cpp.reader.vocabulary import as_written, dtype_named
from ptile.cpp.wording import in_cpp
from ptile.errors import Location, PtileError, located_at
from ptile.machine.dtypes import DType

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)(.*)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]+)')
_TRANSPARENT = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")


_LARGEST_MEMBER = 1 << 15  # bytes


class KernelParameter(NamedTuple):
    """A number, a pointer, or a struct or an array of `members`. A member lies `offset` bytes into its parameter.

    `scalar` is the type of a number, as in `ir.c_types`. A pointer has none, but may have a `dtype`.
    """

    name: str
    scalar: str | None = None
    dtype: DType | None = None
    offset: int = 0
    members: tuple["KernelParameter", ...] | None = None

    @property
    def type(self) -> LlvmType:
        return LlvmType(self.scalar.removeprefix("u")) if self.scalar else POINTER

    @property
    def size(self) -> int:
        """In bytes, without any padding at its end."""
        return max((leaf.offset + leaf.type.size for leaf in self.leaves()), default=0)

    def leaves(self) -> Iterator["KernelParameter"]:
        """The numbers and pointers that it consists of."""
        if self.members is None:
            yield self
        for member in self.members or ():
            yield from member.leaves()


class DebugInfo:
    """A module's debug metadata, from which instructions get their places in the source."""

    def __init__(self, text: str, source: SourceFile) -> None:
        self._source = source
        self._nodes = {name: (kind, rest) for name, kind, rest in _NODE.findall(text)}
        self._fields: dict[str, dict[str, str]] = {}
        self._places: dict[str, Location | None] = {"": None}
        self._files: dict[str, str | None] = {}
        self._instances: dict[str, str] = {}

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

    def _users_file(self, scope: str) -> str | None:
        if (node := self.fields(scope)["file"]) not in self._files:
            self._files[node] = None if is_own(file := self._file(scope)) else file
        return self._files[node]

    def location(self, node: str) -> Location | None:
        """The user's place, with the chain of calls that led to it. Frames inside the libraries are left out."""
        if node not in self._places:
            fields = self.fields(node)
            place = caller = self.location(fields.get("inlinedAt", ""))
            function = fields["scope"]
            if fields["line"] != "0" and (file := self._users_file(function)):
                while self._nodes[function][0] != "DISubprogram":
                    function = self.fields(function)["scope"]
                if function not in self._instances:
                    self._instances[function] = self._instance(function)
                name, column = self._instances[function], int(fields.get("column", 0))
                place = Location(file, int(fields["line"]), caller, column, name * ("<" in name), in_cpp)
            self._places[node] = place
        return self._places[node]

    def name(self, function: str) -> str:
        """With its template arguments, as the user would write them."""
        return as_written(self.fields(function).get("name", ""))

    def _instance(self, function: str) -> str:
        """A member is named with its class, which may be the template."""
        owner = self.fields(scope) if (scope := self.fields(function).get("scope", "null")) != "null" else {}
        is_member = owner.get("tag") in ("DW_TAG_structure_type", "DW_TAG_class_type") and "name" in owner
        return f"{as_written(owner['name'])}::{self.name(function)}" if is_member else self.name(function)

    def qualified_name(self, function: str) -> str:
        names, scope = [self.name(function)], self.fields(function).get("scope", "null")
        while scope != "null" and self._nodes[scope][0] in ("DINamespace", "DICompositeType"):
            names.append(self.fields(scope).get("name", ""))
            scope = self.fields(scope).get("scope", "null")
        return "::".join(filter(None, reversed(names)))

    def home(self, function: str) -> Location:
        return Location(self._file(function), int(self.fields(function).get("line", 1)), reword=in_cpp)

    def parameters(self, function: str, names: Sequence[str]) -> list[KernelParameter]:
        types = self.items(self.fields(self.fields(function)["type"])["types"])[1:]
        with located_at(self.home(function)):
            return [self._parameter(name, self._plain(type), 0) for name, type in zip(names, types)]

    def _parameter(self, name: str, type: dict[str, str], offset: int) -> KernelParameter:
        tag, base = type.get("tag", "").removeprefix("DW_TAG_"), type.get("baseType", "null")
        if tag in ("pointer_type", "reference_type"):
            return KernelParameter(name, None, dtype_named(self._plain(base).get("name", "")), offset)
        if tag == "enumeration_type":
            return self._parameter(name, self._plain(base), offset)
        if not tag and (dtype := dtype_named(type.get("name", ""))):
            integer = "i1" if dtype.kind == "bool" else f"{'u' * (dtype.kind == 'unsigned')}i{dtype.bits}"
            return KernelParameter(name, dtype.name if dtype.is_float else integer, dtype, offset)
        if tag in ("structure_type", "class_type", "array_type") and "elements" in type:
            parts = [self.fields(node) for node in self.items(type["elements"])]
            if tag == "array_type":
                lengths = [int(part.get("count", 0)) for part in parts]
                return self._array(name, self._plain(base), lengths, int(type.get("size", 0)) // 8, offset)
            data = [part for part in parts if part.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance")]
            if not any("BitField" in part.get("flags", "") for part in data):
                members = (self._member(name, part, offset) for part in data if "Static" not in part.get("flags", ""))
                return KernelParameter(name, offset=offset, members=tuple(members))
        message = f"the parameter `{name}` is not a number, a pointer, or a plain struct of those"
        raise PtileError("syntax", message, "pass its members one by one")

    def _member(self, owner: str, part: dict[str, str], start: int) -> KernelParameter:
        type = self._plain(part["baseType"])
        name = part.get("name") or type.get("name", "")
        return self._parameter(f"{owner}.{name}", type, start + int(part.get("offset", 0)) // 8)

    def _array(self, name: str, element: dict[str, str], lengths: list[int], size: int, start: int) -> KernelParameter:
        if not lengths:
            return self._parameter(name, element, start)
        if size > _LARGEST_MEMBER:
            raise PtileError("limit", f"`{name}` has more than {_LARGEST_MEMBER} bytes", "pass a pointer to it")
        step = size // max(lengths[0], 1)
        items = (self._array(f"{name}[{k}]", element, lengths[1:], step, start + k * step) for k in range(lengths[0]))
        return KernelParameter(name, offset=start, members=tuple(items))

    def _plain(self, node: str) -> dict[str, str]:
        """A type, without its aliases and qualifiers."""
        while node != "null" and self.fields(node).get("tag") in _TRANSPARENT:
            node = self.fields(node).get("baseType", "null")
        return {} if node == "null" else self.fields(node)
