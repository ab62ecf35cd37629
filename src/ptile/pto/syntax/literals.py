"""Parses types and attributes."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ptile.errors import PtileError
from ptile.machine.convolution import RARE_SETTINGS, Convolution
from ptile.machine.dtypes import DType, u8
from ptile.machine.enums import TileType
from ptile.machine.layouts import TileSpec
from ptile.pto.syntax.scanner import STRING, WORD, Lack, Scanner, Source
from ptile.pto.syntax.types import (
    ELEMENTS,
    PAIRS,
    SINGLES,
    SPACES,
    TILE_OPTIONS,
    EventIds,
    Extent,
    MultiTileBuf,
    Pointer,
    Shaped,
    Signature,
    StructFields,
    TileBuf,
    Type,
)

_TYPE_NAME = re.compile(r"!?[A-Za-z_][\w$.]*+", re.ASCII)
_FLAT_TYPE = re.compile(r"!pto\.\w++<[^<>]{1,400}+>")
_DIMENSION = re.compile(r"(?:\?|-1|\d{1,18})\s*+x", re.ASCII)
_NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,32}+|\d{1,300}+(?:\.\d*+)?+(?:[eE][-+]?\d++)?+)(?!\w)", re.ASCII)
_QUOTED_NUMBER = re.compile(r'"-?(?:inf|nan|\d{1,30}(?:\.\d+)?(?:e[-+]\d+)?)"', re.ASCII)
_HASHED = re.compile(r"#[A-Za-z_][\w$.]*+", re.ASCII)
_SYMBOL = re.compile(r"[\w$.-]++", re.ASCII)
_HANDLES = ("!pto.pipe", "!pto.async_session", "!pto.async_event", "!pto.prefetch_async_context")
_SHAPED: tuple[str, ...] = ("!pto.local_array", "!pto.tensor_view", "!pto.partition_tensor_view", "!pto.tile")
_SHAPED += ("vector", "memref", "tensor")
_OTHERS = ("", "!pto.ptr", "!pto.tile_buf", "!pto.multi_tile_buf", "!pto.struct", "!pto.eventid_array")
_RECORDS = ("#pto.tile_buf_config", "#pto.acc_push_epilogue")
_COUNT = re.compile(r",\s*+count\b")
_LONG_FORM = ("loc", "dtype", "rows", "cols", "v_row", "v_col", "blayout", "slayout", "fractal", "pad")


class Symbol(str):
    """A reference to a function or a buffer, written `@name`."""


class Member(str):
    """A member of one of the dialect's enumerations."""


class HexLiteral(int):
    """An integer in hexadecimal, which is also how MLIR writes an infinity."""


@dataclass(frozen=True)
class Typed:
    """An attribute with its type, as in `1 : i32`."""

    value: Any
    type: Type


class Literals(Scanner):
    """The part of the parser that reads types and attributes."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, Any] = {}
        self._known: dict[str, Type] = {}  # files repeat a few long types at every use

    def type(self) -> Type:
        flat = _FLAT_TYPE.match(self.text, self.at)
        if flat and flat[0] in self._known:
            self.move(flat.end())
            return self._known[flat[0]]
        with self.nested():
            found = self._type()
        if flat and flat.end() == self.last:
            self._known[flat[0]] = found
        return found

    def result_types(self) -> list[Type]:
        return self.listed(self.type, ")") if self.accept("(") else [self.type()]

    def signature(self) -> Signature:
        self.expect("(")
        inputs = self.listed(self.type, ")")
        self.expect("->")
        return Signature(tuple(inputs), tuple(self.result_types()))

    def _type(self) -> Type:
        if self.sees("("):
            return self.signature()
        start, name = self.at, "" if self.sees("<") else self.take(_TYPE_NAME, "a type")
        if name in PAIRS or (name in ELEMENTS and ELEMENTS[name].is_float and ELEMENTS[name].bits <= 8):
            return f"ui{max(ELEMENTS[name].bits, 8)}"  # no scalar operation has such a format, so it is just its bits
        if name in ELEMENTS or name in ("index", *_HANDLES):
            return name
        if name in self.aliases:
            return self.aliases[name]  # type: ignore[no-any-return]
        if name not in (*_OTHERS, *_SHAPED):
            self.lacks.setdefault(name, Lack(start, f"the type `{name:.60}` is unknown to ptile", "check its spelling"))
            if self.sees("<"):
                self.skip_brackets()
            return name
        self.expect("<")
        found = self._parameters(name or self._implied_name())
        self.expect(">")
        return found

    def _implied_name(self) -> str:
        """MLIR leaves out the name of a type where an operation allows only one."""
        word = _TYPE_NAME.match(self.text, self.at)
        if word:
            return "!pto.ptr" if word[0] in ELEMENTS else "!pto.tile_buf"
        return "" if _DIMENSION.match(self.text, self.at) else "!pto.eventid_array"

    def _parameters(self, name: str) -> Type:
        if name == "!pto.ptr":
            dtype, exact = self._element()
            if self.accept(",") and not self.accept("gm"):
                start, space = self.at, self.word()
                lack = Lack(start, f"the pointer to `{space:.60}` is unknown to ptile", "point to `gm`")
                self.lacks.setdefault(f"!pto.ptr<{space}>", lack)
            return Pointer(dtype, exact=exact)
        if name == "!pto.struct":
            members = [self.type()]
            while self.accept(","):
                members.append(self.type())
            return StructFields(tuple(members))
        if name == "!pto.multi_tile_buf":
            start, slot = self.at, self.type() if self.sees("!") or self.sees("<") else self._tile()
            if not isinstance(slot, TileBuf):
                raise self.source.error(start, f"a slot cannot be {slot}", "give it the type of a tile")
            self.expect(",", "count", "=")
            return MultiTileBuf(slot, self.integer())
        if name == "!pto.tile_buf":
            return self._tile()
        if name == "!pto.eventid_array":
            return EventIds(self.integer())
        shape, (dtype, exact), options = self._dimensions(), self._element(), {}
        while name == "memref" and self.accept(","):
            options.update(self._strided() if self.accept("strided") else self._space())
        return Shaped(name, dtype, shape, **options, exact=exact)

    def _strided(self) -> dict[str, Any]:
        self.expect("<", "[")
        options: dict[str, Any] = {"strides": tuple(self.listed(self._extent, "]"))}
        if self.accept(","):
            self.expect("offset", ":")
            options["offset"] = self._extent()
        self.expect(">")
        return options

    def _space(self) -> dict[str, Any]:
        start, space = self.at, self.attribute()
        return {} if space in ("gm", "zero") else {"loc": self._choice(start, "buffer", space, SPACES)}

    def _choice(self, start: int, what: str, word: object, choices: dict[str, Any]) -> Any:
        if not isinstance(word, str) or word not in choices:
            raise self.source.error(start, f"there is no {what} `{word!s:.60}`", f"use one of: {', '.join(choices)}")
        return choices[word]

    def _element(self) -> tuple[DType, bool]:
        """The dtype, and whether it is named as single fp4 values."""
        start, name = self.at, self.take(_TYPE_NAME, "an element type")
        if name == "vector":  # of scalars, as only SIMT code has
            self.lacks.setdefault("!pto.vreg", Lack(start, "an element is a vector", "use scalars"))
            self.skip_brackets()
        elif name not in ELEMENTS:
            lack = Lack(
                start, f"the element type `{name:.60}` is unknown to ptile", f"use one of: {', '.join(ELEMENTS)}"
            )
            self.lacks.setdefault(name, lack)
        return ELEMENTS.get(name, u8), name in SINGLES.values()

    def _extent(self) -> Extent:
        return None if self.accept("?") or (number := self.integer()) == -1 else number

    def _dimensions(self) -> tuple[Extent, ...]:
        found = []
        while text := self.match(_DIMENSION):
            found.append(None if text[0] in "?-" else int(text[:-1]))
        return tuple(found)

    def _tile(self) -> TileBuf:
        start, long_form = self.at, self.sees("loc")
        fields: dict[str, Any] = {}
        if not long_form:
            fields["loc"] = self._tile_field("loc")
            self.expect(",")
            fields |= dict(zip(("rows", "cols"), self._pair(self._dimensions())), dtype=self._element())
        while not fields or (not _COUNT.match(self.text, self.at) and self.accept(",")):
            at, key = self.at, self.word()
            if key in fields:
                raise self.source.error(at, f"`{key}` is given twice", "remove one")
            self.expect("=")
            fields[key] = self._tile_field(key, at)
        if missing := [key for key in _LONG_FORM if long_form and key not in fields]:
            raise self.expected(f"`, {missing[0]}=`")
        if (fields["rows"] or 0) < 1 or (fields["cols"] or 0) < 1:
            raise self.source.error(start, "a tile's shape must be constant and positive", "put `?` in its valid size")
        valid = fields.pop("v_row", fields["rows"]), fields.pop("v_col", fields["cols"])
        valid = fields.pop("valid", valid)
        if (conv := fields.get("conv")) and (conv.layout, len(conv.shape)) == ("NC1HWC0", 4):  # C0 may be left out
            fields["conv"] = replace(conv, shape=(*conv.shape, fields["cols"]))
        dtype, exact = fields.pop("dtype")
        return TileBuf(TileSpec(dtype, **fields), valid, exact=exact)

    def _pair(self, extents: tuple[Extent, ...]) -> tuple[Extent, ...]:
        if len(extents) != 2:
            raise self.expected("two dimensions, as in 16x64")
        return extents

    def _tile_field(self, key: str, at: int = 0) -> Any:
        start = self.at
        if key == "loc":
            loc: TileType = self._choice(start, "buffer", self.take(WORD, "a buffer, such as `vec`"), SPACES)
            return loc
        if key == "dtype":
            return self._element()
        if key in ("rows", "cols", "v_row", "v_col"):
            return self._extent()
        if key == "valid":
            return self._pair((*self._dimensions(), self._extent()))
        if key in ("fractal", "pad_bits", "k_aligned"):
            return bool(self.integer()) if key == "k_aligned" else self.integer()
        if key == "conv":
            return self._convolution()
        if key not in TILE_OPTIONS:
            raise self.source.error(at, f"a tile has no `{key:.60}`", f"use: {', '.join(_LONG_FORM)}, valid, compact")
        try:
            return tile_option(key, self.match(WORD) or self.integer())
        except PtileError as error:
            raise self.source.error(start, error.message, error.fix) from None

    def _convolution(self) -> Convolution:
        """ptile's own: a `ConvTile`'s shape, filter, stride, dilation, padding, pad value, layout and rare settings."""
        self.expect("[")
        fields: list[Any] = []
        for _ in range(5):
            self.expect("[")
            fields.append(tuple(self.listed(self.integer, "]")))
            self.expect(",")
        fill = self.take(_QUOTED_NUMBER, "a number in quotes").strip('"')
        fields.append(int(fill) if fill.lstrip("-").isdigit() else float(fill))
        fields += [self.string()] if self.accept(",") else []
        rare: dict[str, Any] = {}
        while self.accept(","):
            at, key = self.at, self.word()
            if key not in RARE_SETTINGS:
                raise self.source.error(at, f"a ConvTile has no `{key:.60}`", f"use: {', '.join(RARE_SETTINGS)}")
            self.expect("=")
            rare[key] = self.integer()
        self.expect("]")
        return Convolution(*fields, **rare)

    def symbol(self) -> Symbol:
        self.expect("@")
        return Symbol(self.string() if self.sees('"') else self.take(_SYMBOL, "a function's name"))

    def dictionary(self) -> dict[str, Any]:
        self.expect("{")
        return dict(self.listed(self._entry, "}"))

    def _entry(self) -> tuple[str, Any]:
        key = self.string() if self.sees('"') else self.word()
        return key, self.attribute() if self.accept("=") else True

    def _field(self) -> tuple[str, Any]:
        key = self.word()
        self.expect("=")
        return key, self.match(WORD) or self.attribute()

    def attribute(self) -> Any:
        """An attribute's value, without its type."""
        found = self.typed_attribute()
        return found.value if isinstance(found, Typed) else found

    def typed_attribute(self) -> Any:
        with self.nested():
            if (number := self.number()) is None and not self.sees("dense"):
                return self._attribute()
            if number is None:
                self.expect("dense", "<")
                number = self.attribute()
                self.expect(">")
            return Typed(number, self.type()) if self.accept(":") else number

    def number(self) -> int | float | None:
        text = self.match(_NUMBER)
        if text is None:
            return None
        return HexLiteral(text, 16) if "x" in text else int(text) if text.lstrip("-").isdigit() else float(text)

    def _attribute(self) -> Any:
        for word, value in (("true", True), ("false", False), ("unit", True)):
            if self.accept(word):
                return value
        if STRING.match(self.text, self.at):
            return self.string()
        if self.sees("@"):
            symbol = self.symbol()
            while self.accept("::"):  # a function of a nested module goes by its own name
                symbol = self.symbol()
            return symbol
        if self.sees("{"):
            return self.dictionary()
        if self.accept("["):
            return self.listed(self.attribute, "]")
        if self.accept("array"):
            self.expect("<")
            self.type()
            self.accept(":")
            return self.listed(self.number_or_truth, ">")
        if self.sees("loc"):
            return self.skip_location()
        if self.sees("#") or self.sees("<"):
            return self._dialect_attribute()
        if not self.sees("(") and not _TYPE_NAME.match(self.text, self.at):
            raise self.expected("a value")
        return self.type()

    def number_or_truth(self) -> Any:
        return self._attribute() if (number := self.number()) is None else number

    def _dialect_attribute(self) -> Any:
        start, name = self.at, "" if self.sees("<") else self.take(_HASHED, "an attribute")
        if name in self.aliases:
            return self.aliases[name]
        if not self.sees("<"):
            raise self.source.error(start, f"`{name:.60}` is not defined", "define it above its first use")
        if name and name != "#pto" and not name.startswith("#pto."):
            return self.skip_brackets()  # another dialect's, such as arith's fast-math flags
        self.expect("<")
        if name in _RECORDS:
            return dict(self.listed(self._field, ">"))
        if name == "#pto":
            self.word()
        member = Member(self.word())
        self.expect(">")
        return member

    def skip_location(self) -> None:
        if self.accept("loc"):
            if not self.sees("("):
                raise self.expected("`(`")
            self.skip_brackets()


def tile_option(key: str, value: object) -> Any:
    """A layout, pad or compact mode, from its name or its number."""
    choices = TILE_OPTIONS[key]
    for number, (word, member) in enumerate(choices.items()):
        if value in (number, word):
            return member
    raise PtileError("syntax", f"there is no {key} `{value!s:.60}`", f"use one of: {', '.join(choices)}")
