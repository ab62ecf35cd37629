"""The declarations of FIFOs."""

from collections.abc import Iterator, Mapping

from ptile.ir.fifo import Fifo
from ptile.ir.program import SUBBLOCK_IDX, Call, CoreKind, Program, walk
from ptile.ir.steps import SECOND_CORE
from ptile.machine.dtypes import u8
from ptile.machine.enums import LayoutMode, Pipe, QuantMode, ReluPreMode, TileSplitAxis
from ptile.pto.spelling import CREDIT, EPILOGUE, FRONTEND_ID, PUSH_OPTIONS, is_scaled
from ptile.pto.writer.lines import Name
from ptile.pto.writer.operands import Views
from ptile.pto.writer.tiles import Tiles


def _word(words: Mapping[str, str], member: str) -> str:
    return next(word for word, known in words.items() if known == member)


class FifoNames:
    """Declares the FIFOs of one function, and names them.

    `program` has both ends of each FIFO, and `core` is the one whose function is being written.

    PTOAS states once, in a FIFO's declaration, how accumulators are converted as they are pushed. `epilogues` has the
    FIFOs that allow this, and `scaled` is the one to which the kernel's `set_quant_*` belong, if there is just one.
    """

    def __init__(self, views: Views, tiles: Tiles, program: Program, core: CoreKind | None) -> None:
        self.views, self.tiles, self.values, self.core = views, tiles, views.values, core
        self._on_a5 = program.target.name == "a5"
        self._calls = [stmt for stmt in walk(program.body) if isinstance(stmt, Call)]
        uses = [call.arguments for call in self._calls if "split" in call.arguments]
        self._unsplit = {use["fifo"].identity for use in uses if use["split"] == TileSplitAxis.TILE_NO_SPLIT}
        options: dict[Fifo, set[tuple[str, ...]]] = {}
        for use in (use for use in uses if "quant" in use):
            options.setdefault(use["fifo"].identity, set()).add(tuple(use[key] for key in PUSH_OPTIONS))
        scaled = [fifo for fifo, found in options.items() if any(is_scaled(quant) for _, quant, _ in found)]
        self.epilogues = {
            fifo: option
            for fifo, (option, *others) in options.items()
            if not others and option != (LayoutMode.NZ2ND, QuantMode.NoQuant, ReluPreMode.NoRelu)
            if fifo in self._unsplit and fifo.v2c is None
            if fifo not in scaled or (len(scaled) == 1 and self._latches_suit(fifo, option[1]))
        }
        self.scaled = next((fifo for fifo in scaled if fifo in self.epilogues), None)
        self._declared: dict[Fifo, Name] = {}

    def _latches_suit(self, fifo: Fifo, quant: str) -> bool:
        """PTOAS takes the kind of scale from the FIFO, and the sign of bytes from the tiles that are popped."""
        pops = (c.arguments.get("tile") for c in self._calls if c.op == "tpop" and c.arguments["fifo"].identity is fifo)
        is_signed = not any(tile and tile.spec.dtype is u8 for tile in pops)
        wanted = "set_quant_vector" if quant.startswith("V") else "set_quant_scalar"
        latches = (call for call in self._calls if call.op.startswith("set_quant_"))
        return all(call.op == wanted and call.arguments.get("signed", is_signed) == is_signed for call in latches)

    def name(self, fifo: Fifo) -> Name:
        operands = [self.views.pointer(fifo.gm.view, fifo.gm.view.offset, exact=True)] if fifo.gm else []
        for slots in filter(None, (fifo.c2v, fifo.v2c) if fifo.local_slot_num else ()):
            addr = self.tiles.declarations[int(slots.which)][0].addr
            operands.append(self.values.named(self.values.of(0 if addr is None else addr), "i32"))
        fields = {"dir_mask": bool(fifo.c2v) + 2 * bool(fifo.v2c), "slot_size": fifo.slot_size}
        fields |= {
            "slot_num": fifo.slot_num,
            **({"local_slot_num": fifo.local_slot_num} if fifo.gm and fifo.local_slot_num else {}),
        }
        text = ", ".join(f"{key} = {value}" for key, value in (fields | {"flag_base": fifo.flag_id}).items())
        text += ", nosplit = true" * (fifo.identity in self._unsplit)
        route, given = "l2g2l" if fifo.gm else "l2l", ", ".join(operand.typed for operand in operands)
        text = f"pto.initialize_{route}_pipe {{{text}}}({given}){self._attributes(fifo.identity)} -> !pto.pipe"
        name = self.values.lines.pure("pipe", "!pto.pipe", text, *operands)
        if fifo.identity not in self._declared:
            self._declared[fifo.identity] = name
            if name.block is self.values.lines.top:
                name.block.lines += list(self._credits(fifo, producing=True))
        return name

    def end_of_scaled(self) -> Fifo:
        """The cube core's end of `scaled`."""
        ends: Iterator[Fifo] = (call.arguments["fifo"] for call in self._calls if "quant" in call.arguments)
        return next(end for end in ends if end.identity is self.scaled)

    def _attributes(self, fifo: Fifo) -> str:
        if fifo not in self.epilogues:
            return ""
        given = zip(PUSH_OPTIONS.items(), self.epilogues[fifo])
        fields = ", ".join(f"{key} = {_word(words, member)}" for (key, words), member in given)
        return f" {{{EPILOGUE} = #pto.{EPILOGUE}<{fields}>{f', {FRONTEND_ID} = 0 : i32' * (fifo is self.scaled)}}}"

    def last_lines(self) -> list[str]:
        at_top = (fifo for fifo, name in self._declared.items() if name.block is self.values.lines.top)
        return [line for fifo in at_top for line in self._credits(fifo, producing=False)]

    def _credits(self, fifo: Fifo, producing: bool) -> Iterator[str]:
        """A5's FIFO starts with credits on top of its free slots, so a fast producer could overrun the ring.

        The producer takes them away at the start, and the consumer gives them back at the end, for the destructor.
        """
        on_cube, unsplit = self.core == "cube", fifo.identity in self._unsplit
        to_vector = on_cube == producing
        if not self._on_a5 or (fifo.c2v if to_vector else fifo.v2c) is None:
            return
        flag = fifo.flag_id + 1 + 2 * (fifo.both_ways and not to_vector)
        consumer = Pipe.MTE2 if fifo.gm else Pipe.MTE1 if on_cube else Pipe.V
        action, pipe = ("wait", Pipe.FIX if on_cube else Pipe.MTE3) if producing else ("set", consumer)
        ids = (flag, flag + SECOND_CORE) if on_cube and not unsplit else (flag,)
        lines = [f"pto.{action}_intra_block <PIPE_{pipe}>, {number} {{{CREDIT}}}" for number in ids * fifo.period]
        if unsplit and not on_cube:
            is_first = self.values.named(self.values.of(SUBBLOCK_IDX == 0), "i1")
            lines = [f"scf.if {is_first} {{", *(f"  {line}" for line in lines), "}"]
        yield from lines
