"""The declarations of FIFOs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from ptile.ir.expr import same
from ptile.ir.fifo import Fifo
from ptile.ir.program import SUBBLOCK_IDX, Body, Call, If, Program, bodies, every, walk
from ptile.ir.steps import SECOND_CORE
from ptile.ir.tensor import View
from ptile.machine.dtypes import u8
from ptile.machine.enums import Layout, LayoutMode, Pipe, QuantMode, ReluPreMode, TileSplitAxis
from ptile.passes.cores import for_core
from ptile.pto.spelling import CREDIT, EPILOGUE, FRONTEND_ID, PUSH_OPTIONS, is_scaled
from ptile.pto.syntax.types import Pointer, Shaped
from ptile.pto.writer.lines import Name
from ptile.pto.writer.operands import Views
from ptile.pto.writer.tiles import Tiles


def _word(words: Mapping[str, str], member: str) -> str:
    return next(word for word, known in words.items() if known == member)


def _latest_scales(body: Body, latest: dict[str, Call], found: dict[Call, Call | None]) -> dict[str, Call]:
    """Fills in the call that sets the scale of each scaled push, where that is the same on every path.

    `latest` has such a call of each of the two instructions before the body, and the result has those after it.
    """
    for stmt in body:
        if isinstance(stmt, Call) and stmt.op.startswith("set_quant_"):
            latest = latest | {stmt.op: stmt}
        elif isinstance(stmt, Call) and is_scaled(quant := stmt.arguments.get("quant", QuantMode.NoQuant)):
            found[stmt] = latest.get(_setter(quant))
        elif bodies(stmt):
            inside = {call.op for call in walk((stmt,)) if isinstance(call, Call)}
            before, latest = latest, {name: call for name, call in latest.items() if name not in inside}
            for inner in bodies(stmt):
                _latest_scales(inner, before if isinstance(stmt, If) else latest, found)
    return latest


def _setter(quant: str) -> str:
    return "set_quant_vector" if quant.startswith("V") else "set_quant_scalar"


def _slot_model(fifo: Fifo, calls: Sequence[Call]) -> View | None:
    """The view that every call on this end takes a slot as, if it is one that PTOAS allows."""
    own = [call for call in calls if call.arguments.get("fifo") is fifo]
    uses = [call.arguments for call in own if call.op != "tfree" or call.arguments["view"] is not None]
    if not uses or not all("view" in use for use in uses):
        return None
    model: View = uses[0]["view"].view
    if not all(isinstance(size, int) for size in (*model.shape, *model.strides)) or model.dtype.bits < 8:
        return None
    size = prod(model.shape) * model.dtype.bits // 8
    for use in uses:
        view, parts = use["view"].view, (1,) if use["split"] == TileSplitAxis.TILE_NO_SPLIT else (1, 2)
        is_alike = same((view.shape, view.strides), (model.shape, model.strides)) and view.dtype is model.dtype
        if not is_alike or view.layout != Layout.ND or fifo.slot_size not in (size * count for count in parts):
            return None
    return model


class FifoNames:
    """Declares the FIFOs of one function, and names them. `whole` has both ends of each, and `own` is the function's.

    PTOAS states once, in a FIFO's declaration, how accumulators are converted as they are pushed. `epilogues` has the
    FIFOs that allow this, and `scaled` are those of them that take a scale. It keeps a scale for each, where a device
    has one register. So with several, each push is preceded by the operation that `scales` has for it.
    """

    def __init__(self, views: Views, tiles: Tiles, whole: Program, own: Program) -> None:
        self.views, self.tiles, self.values, self.core = views, tiles, views.values, own.core
        self._on_a5 = whole.target.name == "a5"
        self._calls, self._own = (list(every(Call, p)) for p in (whole, own))
        uses = [call.arguments for call in self._calls if "split" in call.arguments]
        self._unsplit = {use["fifo"].identity for use in uses if use["split"] == TileSplitAxis.TILE_NO_SPLIT}
        options: dict[Fifo, set[tuple[str, ...]]] = {}
        for use in (use for use in uses if "quant" in use):
            options.setdefault(use["fifo"].identity, set()).add(tuple(use[key] for key in PUSH_OPTIONS))
        self.epilogues = {
            fifo: option
            for fifo, (option, *others) in options.items()
            if not others and option != (LayoutMode.NZ2ND, QuantMode.NoQuant, ReluPreMode.NoRelu)
            if fifo in self._unsplit and fifo.v2c is None
        }
        self.scaled = [fifo for fifo, found in options.items() if any(is_scaled(quant) for _, quant, _ in found)]
        self.scales: dict[Call, Call | None] = {}
        _latest_scales(own.body, {}, self.scales)
        if not all(fifo in self.epilogues for fifo in self.scaled) or not self._scales_suit(whole):
            self.epilogues = {fifo: option for fifo, option in self.epilogues.items() if fifo not in self.scaled}
            self.scaled = []
        self._declared: dict[Fifo, Name] = {}
        self._models: dict[Fifo, View | None] = {}

    def _scales_suit(self, whole: Program) -> bool:
        """PTOAS takes the kind of scale from the FIFO, and the sign of bytes from the tiles that are popped."""
        pops = (call.arguments for call in self._calls if call.op == "tpop" and "tile" in call.arguments)
        unsigned = {use["fifo"].identity for use in pops if use["tile"].spec.dtype is u8}
        pairs = [(fifo, call) for fifo in self.scaled for call in self._calls if call.op.startswith("set_quant_")]
        if len(self.scaled) > 1:
            _latest_scales(for_core(whole, "cube").body, {}, scales := dict[Call, Call | None]())
            pairs = [(push.arguments["fifo"].identity, call) for push, call in scales.items() if call]
            if len(pairs) < len(scales):
                return False
        return all(
            call.op == _setter(self.epilogues[fifo][1])
            and call.arguments.get("signed", fifo not in unsigned) == (fifo not in unsigned)
            for fifo, call in pairs
        )

    def model(self, fifo: Fifo) -> View | None:
        """The view of a slot, if this end has only views and PTOAS can say them."""
        if fifo not in self._models:
            self._models[fifo] = _slot_model(fifo, self._own)
        return self._models[fifo]

    def slot_type(self, model: View) -> Shaped:
        return Shaped("!pto.tensor_view", model.dtype, tuple(map(int, model.shape)))

    def name(self, fifo: Fifo) -> Name:
        operands = [self.views.pointer(fifo.gm.view, fifo.gm.view.offset, exact=True)] if fifo.gm else []
        if (model := self.model(fifo)) and fifo.gm:
            pointer = self.views.cast(operands[0], str(Pointer(model.dtype)))
            operands = [self.views.whole(replace(model, source=fifo.gm.view.source), pointer, self.slot_type(model))]
        has_local = fifo.local_slot_num and not model
        for slots in filter(None, (fifo.c2v, fifo.v2c) if has_local else ()):
            addr = self.tiles.declarations[int(slots.which)][0].addr
            operands.append(self.values.named(self.values.of(0 if addr is None else addr), "i32"))
        fields = {"dir_mask": bool(fifo.c2v) + 2 * bool(fifo.v2c), "slot_size": fifo.slot_size}
        fields |= {"slot_num": fifo.slot_num} | (
            {"local_slot_num": fifo.local_slot_num} if fifo.gm and has_local else {}
        )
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
        """The cube core's end of the first of `scaled`."""
        ends: Iterator[Fifo] = (call.arguments["fifo"] for call in self._calls if "quant" in call.arguments)
        return next(end for end in ends if end.identity is self.scaled[0])

    def _attributes(self, fifo: Fifo) -> str:
        if fifo not in self.epilogues:
            return ""
        given = zip(PUSH_OPTIONS.items(), self.epilogues[fifo])
        fields = ", ".join(f"{key} = {_word(words, member)}" for (key, words), member in given)
        number = f", {FRONTEND_ID} = {self.scaled.index(fifo)} : i32" if fifo in self.scaled else ""
        return f" {{{EPILOGUE} = #pto.{EPILOGUE}<{fields}>{number}}}"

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
