"""Drops the variables that are only ever copied into.

Each view that a kernel makes leaves some, for the sizes that its type already has. LLVM's own pass for dead stores
would also drop the stores to global memory that the checker must see.
"""

from collections import defaultdict

from ptile.cpp.reader.llvm_text import LlvmInstruction, ParsedFunction


def drop_unread(function: ParsedFunction) -> None:
    for block in function.blocks.values():
        block.body = [made for made in block.body if not made.detail.startswith("@llvm.lifetime.")]
    code = [made for block in function.blocks.values() for made in (*block.phis, *block.body)]
    owners = {made.name: made.name for made in code if made.op == "alloca" and ".sroa." in made.name}
    for made in code:
        if made.op == "getelementptr" and "sroa_idx" in made.name and (owner := _owner(made, 0, owners)):
            owners[made.name] = owner

    written: dict[LlvmInstruction, str] = {}  # the variable that an instruction does nothing but make or fill
    sources: dict[str, list[str]] = defaultdict(list)
    read: list[str] = []
    for made in code:
        others = range(len(made.operands))
        if made.name in owners:
            written[made] = owners[made.name]
            continue
        if made.op == "store" and (owner := _owner(made, 1, owners)):
            written[made], others = owner, range(1)
        elif made.detail.startswith(("@llvm.memcpy", "@llvm.memset")) and (owner := _owner(made, 0, owners)):
            source = _owner(made, 1, owners)
            if source or not str(made.operands[1].value).startswith("%"):
                written[made] = owner
                sources[owner].append(source)
                continue
        read += (_owner(made, k, owners) for k in others)

    live: set[str] = set()
    while read:
        if (name := read.pop()) not in live:
            live.add(name)
            read += sources[name]
    for block in function.blocks.values():
        block.body = [made for made in block.body if made not in written or written[made] in live]


def _owner(instruction: LlvmInstruction, position: int, owners: dict[str, str]) -> str:
    value = instruction.operands[position].value
    return owners.get(value, "") if isinstance(value, str) else ""
