"""Parses operations, in their custom syntax and in MLIR's generic form."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

from ptile.errors import PtileError
from ptile.isa.declare.spelling import Handlers, PtoSpelling
from ptile.pto.syntax.grammar import BY_KEYWORD, FORMATS, GENERIC, Format, compiled, is_clause, operand_order
from ptile.pto.syntax.literals import Literals, Member, Typed
from ptile.pto.syntax.scanner import WORD, Lack, Source
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion, ValueUse
from ptile.pto.syntax.types import Signature, Type

_VALUE = re.compile(r"%[\w$.-]++(?:#\d{1,9}+)?", re.ASCII)
_DEFINES = re.compile(r"%[\w$.-]++(?::\d++)?(?:\s*+,\s*+%[\w$.-]++(?::\d++)?)*+\s*+=", re.ASCII)
_ALIAS = re.compile(r"[#!][A-Za-z_][\w$.]*+", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]++", re.ASCII)
_FLAGS = re.compile(r"[\w, ]++")
_NEXT = re.compile(r'"?[a-z]\w*+\.[\w.]++(?!"?\s*+=)|(?:return|call|module)\b|[}^]', re.ASCII)  # what ends an operation
_DICTIONARY = re.compile(r'\{\s*+(?:"?[\w.-]++"?\s*+[=,]|\w*+\s*+\})', re.ASCII)
_SHORT = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_SHORT["unrealized_conversion_cast"] = "builtin.unrealized_conversion_cast"
_MOST_RESULTS = 10_000
_CUSTOM = Handlers[Callable[..., None]]()  # the methods that parse what no format describes
_DYNAMIC = -(1 << 63)  # in the generic form of a memref operation, an operand stands here


def parse(source: Source, known: Mapping[str, PtoSpelling | None]) -> tuple[SyntaxOperation, dict[str, Lack]]:
    """The file's module, and what ptile lacks of it.

    `known` has each operation that may occur, with its record if it is an instruction's.
    """
    parser = Parser(source, known)
    try:
        return parser.file(), parser.lacks
    except PtileError:
        if not parser.lacks:
            raise
        return SyntaxOperation("builtin.module", 0, []), parser.lacks  # they come first, and may be the error's cause


class Parser(Literals):
    """A recursive-descent parser of a whole file. `known` has the spellings of the instructions' operations."""

    def __init__(self, source: Source, known: Mapping[str, PtoSpelling | None]) -> None:
        super().__init__(source)
        self._names = known

    def file(self) -> SyntaxOperation:
        operations = []
        while not self.done:
            if alias := self.match(_ALIAS):
                self.expect("=")
                self.aliases[alias] = self.attribute() if alias[0] == "#" else self.type()
            else:
                operations.append(self._operation())
        if len(operations) == 1 and operations[0].name == "builtin.module":
            return operations[0]
        return SyntaxOperation("builtin.module", 0, [], regions=[SyntaxRegion([], operations)])

    def _operation(self) -> SyntaxOperation:
        start, results = self.at, self._results()
        at, generic = self.at, self.sees('"')
        if not generic and not WORD.match(self.text, at):
            raise self.expected("an operation", "start one here, or check the brackets before it")
        name = self.string() if generic else self.word()
        op = SyntaxOperation(_SHORT.get(name, name), start, results)
        if op.name not in self._names:
            self._unknown(op, at)
        elif generic:
            self._generic(op)
        elif op.name in _CUSTOM:
            _CUSTOM[op.name](self, op)
        elif record := self._names[op.name]:
            self._follow(op, compiled(record.format))
            op.types = [self.type()] if not op.types and self.accept("->") else op.types
        else:
            self._follow(op, FORMATS.get(op.name, BY_KEYWORD))
        self.skip_location()
        return op

    def _unknown(self, op: SyntaxOperation, at: int) -> None:
        """Notes the operation, and passes over all of it but its regions."""
        if op.name not in self.lacks:
            close = get_close_matches(op.name[:60], self._names, 3, 0.8) if not self.lacks else []
            fix = f"did you mean {' or '.join(close)}?" if close else "`ptile isa` lists ptile's instructions"
            self.lacks[op.name] = Lack(at, f"the operation `{op.name:.60}` is unknown to ptile", fix)
        while not (self.done or _NEXT.match(self.text, self.at) or _DEFINES.match(self.text, self.at)):
            if self.sees("{") and not _DICTIONARY.match(self.text, self.at):
                op.regions.append(self._region())
            else:
                self.skip_token()

    def _results(self) -> list[str]:
        names: list[str] = []
        while self.sees("%") if not names else self.accept(","):
            start, name = self.at, self._name()
            count = self.integer() if self.accept(":") else 1
            if not 1 <= count <= _MOST_RESULTS - len(names):
                raise self.source.error(start, f"an operation has 1 to {_MOST_RESULTS} results", "use fewer", "limit")
            names += [name, *(f"{name}#{k}" for k in range(1, count))]
        if names:
            self.expect("=")
        return names

    def _name(self) -> str:
        return self.take(_VALUE, "a value, such as `%x`")[1:].removesuffix("#0")

    def _use(self) -> ValueUse:
        start = self.at
        return ValueUse(self._name(), start)

    def _use_or_integer(self) -> ValueUse | int:
        return self._use() if self.sees("%") else self.integer()

    def _several(self, item: Callable[[], ValueUse | int]) -> list[ValueUse | int]:
        found = [] if self.sees("]") or self.sees(")") else [item()]
        while found and self.accept(","):
            found.append(item())
        return found

    def _annotate(self, uses: list[ValueUse | int]) -> None:
        for position, use in enumerate(uses):
            if position:
                self.expect(",")
            assert isinstance(use, ValueUse)
            use.type = self.type()

    def _attributes(self, op: SyntaxOperation) -> None:
        if self.sees("{"):
            op.attributes |= self.dictionary()

    def _is_present(self, op: SyntaxOperation, group: Format) -> bool:
        first, last = str(group[0]), str(group[-1])
        if first == "," and last[0] == ":" and len(group) == 2:
            return last[1:] in op.operands
        return self.sees("%") and not _DEFINES.match(self.text, self.at) if first[0] == "%" else self.sees(first)

    def _follow(self, op: SyntaxOperation, format: Format) -> None:
        for item in format:
            if not isinstance(item, str):
                if self._is_present(op, item):
                    self._follow(op, item)
            elif item == "{}":
                self._attributes(op)
            elif is_clause(item):
                self._clause(op, item.partition("(")[0])
            elif item == "()":
                self.signature()
            elif item == "!":
                op.types = [self.type()]
            elif item == "~":
                self.take(_FLAGS, "flags")
            elif item == "%=":
                self._keywords(op)
            elif item[0] == "%":
                reader = self._use_or_integer if item[-1] == "?" else self._use
                op.operands[item.strip("%*?")] = self._several(reader) if item[-1] in "*?" else [reader()]
            elif item[0] == ":" and len(item) > 1:
                self._annotate(op.operands[item[1:]])
            elif item[0] == "#":
                word = self.match(WORD)
                op.attributes[item[1:]] = Member(word) if word else self.attribute()
            else:
                self.expect(item)

    def _keywords(self, op: SyntaxOperation) -> None:
        def typed() -> ValueUse | int:
            use = self._use()
            self.expect(":")
            use.type = self.type()
            return use

        while not self.sees(")"):
            if op.operands:
                self.expect(",")
            key = self.word()
            self.expect("=")
            several = self.accept("[")
            op.operands[key + "[]" * several] = self.listed(typed, "]") if several else [typed()]

    def _clause(self, op: SyntaxOperation, role: str) -> None:
        """`ins(%a, %b {attributes} : A, B)`, in which operands may also be typed one by one, or follow a keyword."""
        uses = op.operands.setdefault(role, [])
        self.expect(role, "(")
        while not self.sees(")") if not uses else any(map(self.accept, (",", "fp", "pre_quant"))):
            if self.sees('"'):
                op.attributes["axis"] = self.string()
                break
            group: list[ValueUse | int] = [self._use()]
            while self.accept(",") and not self.sees("{"):
                group.append(self._use())
            if self.accept("no_tmp"):
                op.attributes["no_tmp"] = True
            self._attributes(op)
            self.expect(":")
            self._annotate(group)
            uses += group
        self.expect(")")

    def _generic(self, op: SyntaxOperation) -> None:
        self.expect("(")
        uses, op.is_generic = self.listed(self._use, ")"), True
        if self.accept("<"):
            op.attributes |= self._properties()
            self.expect(">")
        if self.accept("("):
            op.regions = self.listed(self._region, ")")
        if self.sees("{"):
            op.attributes |= self._properties()
        self.expect(":")
        start, signature = self.at, self.signature()
        if len(signature.inputs) != len(uses):
            message = f"there are {len(uses)} operands and {len(signature.inputs)} types"
            raise self.source.error(start, message, "give each operand a type")
        for use, type in zip(uses, signature.inputs):
            use.type = type
        op.types = list(signature.results)
        self._distribute(op, uses)

    def _properties(self) -> dict[str, Any]:
        found = self.dictionary()
        return {{"autoAlloc": "auto"}.get(key, key): value for key, value in found.items()}

    def _distribute(self, op: SyntaxOperation, uses: list[ValueUse]) -> None:
        """Gives the operands of the generic form the roles that they have in the custom one."""
        if record := self._names[op.name]:
            order = record.generic.split() or operand_order(compiled(record.format))
        else:
            order = GENERIC.get(op.name, operand_order(FORMATS.get(op.name, ())))
        sizes: Any = op.attributes.pop("operandSegmentSizes", None)
        if sizes is None or order == ["%ins*", "%outs"]:
            sizes = [int(role[-1] != "*") for role in order]
            if 0 in sizes:
                sizes[sizes.index(0)] = len(uses) - sum(sizes)
        fits = isinstance(sizes, list) and len(sizes) == len(order) and all(type(n) is int and n >= 0 for n in sizes)
        if not fits or sum(sizes) != len(uses) or any(n != 1 for n, role in zip(sizes, order) if role[-1] != "*"):
            message = f"`{op.name}` cannot take these {len(uses)} operands"
            raise self.source.error(op.offset, message, "check them, and their operandSegmentSizes")
        rest = iter(uses)
        for role, size in zip(order, sizes):
            op.operands.setdefault(role.strip("%*"), []).extend(next(rest) for _ in range(size))
        for role, dynamic in op.operands.items():
            static, given = op.attributes.get(f"static_{role}"), iter(dynamic)
            if isinstance(static, list) and all(type(n) is int for n in static):
                op.operands[role] = [next(given, n) if n == _DYNAMIC else n for n in static]

    # Operations with regions, and others that no format describes

    def _argument(self) -> Argument:
        name = self._name()
        self.expect(":")
        argument = Argument(name, self.type())
        self.skip_location()
        return argument

    def _region(self, arguments: list[Argument] | None = None) -> SyntaxRegion:
        region = SyntaxRegion(arguments or [], [])
        with self.nested():
            self.expect("{")
            block = region
            while not self.accept("}"):
                if self.done:
                    raise self.expected("`}`")
                start = self.at
                if not (label := self.match(_LABEL)):
                    block.operations.append(self._operation())
                    continue
                if region.operations:  # each further block becomes an operation of the region
                    block = SyntaxRegion([], [])
                    region.operations.append(SyntaxOperation("cf.block", start, [], [], {}, {"name": label}, [block]))
                block.arguments = self.listed(self._argument, ")") if self.accept("(") else block.arguments
                self.expect(":")
        return region

    @_CUSTOM.of("cf.br", "cf.cond_br")
    def _branch(self, op: SyntaxOperation) -> None:
        """An attribute names each block, and the operands of that name are its arguments."""
        if op.name == "cf.cond_br":
            self._follow(op, ("%condition", ","))
        for role in ("values", "otherwise") if op.name == "cf.cond_br" else ("values",):
            self.expect(*(",",) * (role == "otherwise"))
            op.attributes[role] = self.take(_LABEL, "a block, such as `^bb1`")
            self._follow(op, (("(", f"%{role}*", ":", f":{role}", ")"),))

    @_CUSTOM.of("builtin.module")
    def _module(self, op: SyntaxOperation) -> None:
        if self.sees("@"):
            self.symbol()
        if self.accept("attributes"):
            op.attributes = self.dictionary()
        op.regions = [self._region()]

    @_CUSTOM.of("func.func")
    def _function(self, op: SyntaxOperation) -> None:
        def parameter() -> tuple[Argument, dict[str, Any]]:
            argument = self._argument() if self.sees("%") else Argument("", self.type())
            attributes = self.dictionary() if self.sees("{") else {}
            self.skip_location()
            return argument, attributes

        visibility = next((word for word in ("public", "private", "nested") if self.accept(word)), "public")
        name = self.symbol()
        self.expect("(")
        parameters = self.listed(parameter, ")")
        results = self.result_types() if self.accept("->") else []
        if self.accept("attributes"):
            op.attributes = self.dictionary()
        arguments = [argument for argument, _ in parameters]
        signature = Signature(tuple(argument.type for argument in arguments), tuple(results))
        op.attributes |= {"sym_name": name, "sym_visibility": visibility, "function_type": signature}
        op.attributes["arg_attrs"] = [attributes for _, attributes in parameters]
        op.regions = [self._region(arguments)] if self.sees("{") else []

    @_CUSTOM.of("func.call")
    def _call(self, op: SyntaxOperation) -> None:
        op.attributes["callee"] = self.symbol()
        self._generic(op)

    @_CUSTOM.of("arith.constant")
    def _constant(self, op: SyntaxOperation) -> None:
        self._attributes(op)
        value = self.typed_attribute()
        if isinstance(value, bool):
            value = Typed(value, self.type() if self.accept(":") else "i1")
        if not isinstance(value, Typed):
            raise self.expected("`:` and the constant's type")
        op.attributes["value"], op.types = value.value, [value.type]

    def _initial(self, op: SyntaxOperation) -> list[str]:
        """`(%a = %first, ...)`."""

        def pair() -> tuple[str, ValueUse]:
            name = self._name()
            self.expect("=")
            return name, self._use()

        pairs = self.listed(pair, ")") if self.accept("(") else []
        op.operands["values"] = [use for _, use in pairs]
        return [name for name, _ in pairs]

    def _typed(self, names: list[str], types: Collection[Type]) -> list[Argument]:
        if len(names) != len(types):
            raise self.source.error(self.last, f"{len(names)} values have {len(types)} types", "give each one type")
        return list(map(Argument, names, types))

    @_CUSTOM.of("scf.for")
    def _for(self, op: SyntaxOperation) -> None:
        name = self._name()
        self._follow(op, ("=", "%start", "to", "%stop", "step", "%step"))
        carried = []
        if self.accept("iter_args"):
            names = self._initial(op)
            self.expect("->")
            op.types = self.result_types()
            carried = self._typed(names, op.types)
        op.regions = [self._region([Argument(name, self.type() if self.accept(":") else "index"), *carried])]
        self._attributes(op)

    @_CUSTOM.of("scf.if")
    def _if(self, op: SyntaxOperation) -> None:
        op.operands["condition"] = [self._use()]
        op.types = self.result_types() if self.accept("->") else []
        op.regions = [self._region(), self._region() if self.accept("else") else SyntaxRegion([], [])]
        self._attributes(op)

    @_CUSTOM.of("scf.while")
    def _while(self, op: SyntaxOperation) -> None:
        names = self._initial(op)
        self.expect(":")
        signature = self.signature()
        op.types = list(signature.results)
        op.regions = [self._region(self._typed(names, signature.inputs))]
        self.expect("do")
        op.regions.append(self._region())
        if self.accept("attributes"):
            op.attributes = self.dictionary()

    @_CUSTOM.of("pto.section.cube", "pto.section.vector")
    def _section(self, op: SyntaxOperation) -> None:
        op.regions = [self._region()]
        self._attributes(op)

    @_CUSTOM.of("pto.fusion_region")
    def _fusion(self, op: SyntaxOperation) -> None:
        self._section(op)
        self.expect(":")
        while self.accept(",") if op.types else op.results:
            op.types.append(self.type())

    @_CUSTOM.of("scf.execute_region")
    def _execute(self, op: SyntaxOperation) -> None:
        op.types = self.result_types() if self.accept("->") else []
        self._section(op)
