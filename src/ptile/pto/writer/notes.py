"""The comments at the top of a file, which say what in it is beyond PTOAS."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ptile.machine.targets import Target
from ptile.pto import spelling, verifier
from ptile.pto.syntax.grammar import FORMATS
from ptile.pto.syntax.parser import parse
from ptile.pto.syntax.scanner import STRING, Source

_OPERATION = re.compile(r"^ *(?:%\w+ = )?(ptile\.\w+|math\.\w+)", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ *(?:%\w+ = )?(pto\.[\w.]+)")
_TYPE_OR_OPTION = re.compile(
    r"!ptile\.\w+|(?<=[x<])i4(?=[,>])|\b(?:pad_bits|k_aligned|conv)(?==)|\bpad=4|\bcompact=3"
    r"|(?<=#pto\.)layout<(?!nd>|dn>|nz>|mx_a_zz>|mx_b_nn>)\w+>"
)
_ATTRIBUTE = re.compile(r"(?<=\{)ptile\.\w+")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def _refusals(lines: Sequence[str], target: Target) -> Iterator[str]:
    checked = [line for line in lines if (name := _INSTRUCTION.search(line)) and verifier.is_checked(name[1])]
    if checked:
        known = {name: found[0][1] for name, found in spelling.operations().items()} | dict.fromkeys(FORMATS)
        module = parse(Source("<emitted>", "\n".join(checked)), known)[0]
        for op, rule in verifier.broken_rules(module, target, is_level_3=True):
            yield f"PTOAS will refuse `{op.name}`, though the device would take it: {rule}."


def notes(lines: Sequence[str], target: Target) -> Iterator[str]:
    """`lines` are the module's body."""
    text = STRING.sub("", "\n".join(lines))
    if not target.is_device:
        yield f"This kernel is for the {target} target, which is no device. Only ptile reads it."
    unspelled = {*_OPERATION.findall(text), *_TYPE_OR_OPTION.findall(text)} - {"ptile.target"}
    if unspelled:
        yield f"PTOAS cannot read this file, as it has no spelling for these as they are used: {_listed(unspelled)}."
    yield from dict.fromkeys(_refusals(lines, target))
    if attributes := _ATTRIBUTE.findall(text):
        yield f"These attributes are for ptile alone, and PTOAS ignores them: {_listed(attributes)}."
