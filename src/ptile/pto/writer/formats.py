"""Prints an operation by the same format that the parser follows."""

from collections.abc import Iterator

from ptile.pto.syntax.grammar import Format, is_clause
from ptile.pto.writer.lines import Name, listed


def printed(name: str, format: Format, operands: dict[str, list[Name]], attributes: dict[str, str], type: str) -> str:
    """`operands` are by role and by parameter.

    An attribute is printed at its own place, or else at the first that can take it.
    """

    def types(role: str) -> str:
        return ", ".join(operand.type for operand in operands[role])

    def dictionary(before: str = "") -> str:
        entries = [f"{key} = {attributes.pop(key)}" for key in list(attributes) if f"#{key}" not in format]
        return f"{before}{{{', '.join(entries)}}}" * bool(entries)

    def is_given(item: str | Format) -> bool:
        mark, key = str(item)[0], str(item)[1:].rstrip("*")
        return key in attributes if mark == "#" else mark in "%:" and key in operands

    def words(format: Format) -> Iterator[str]:
        for item in format:
            if not isinstance(item, str):
                yield from words(item) if any(map(is_given, item)) else ()
            elif is_clause(item):
                role = item.partition("(")[0]
                inside = dictionary(", " if "," in item else " ") if "{}" in item else ""
                grouped = f"{listed(operands[role])}{inside} : {types(role)}"
                yield f"{role}({', '.join(x.typed for x in operands[role]) if ':,' in item else grouped})"
            elif is_given(item):
                key = item[1:].rstrip("*")
                yield attributes.pop(key) if item[0] == "#" else types(key) if item[0] == ":" else listed(operands[key])
            else:
                yield dictionary() if item == "{}" else type if item == "!" else item

    text = name
    for word in filter(None, words(format)):
        touches = word in (")", "]", ",") or text[-1] in "([" or (word in ("(", "[") and text[-1].isalnum())
        text += " " * (not touches) + word
    return text
