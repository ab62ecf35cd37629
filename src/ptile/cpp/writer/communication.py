"""The instructions of PTO's namespace `comm`. A session is its position in an array, and an event its handle."""

from collections.abc import Callable
from dataclasses import replace

from ptile.cpp.writer.calls import spelled_call
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.errors import PtileError
from ptile.ir.expr import maximum, product, same
from ptile.ir.program import Call, every
from ptile.ir.ranks import Group
from ptile.ir.tile import Tile
from ptile.isa.control import comm
from ptile.isa.control.comm import STAGED
from ptile.isa.declare.table import declared_in
from ptile.machine.dtypes import i32

INSTRUCTIONS = frozenset(declared_in(comm.__name__))
_AXES = ("rows", "cols")
_METHODS = {"wait_async_event": "Wait", "test_async_event": "Test"}


class CommunicationWriter:
    """Writes the calls of communication instructions, and declares the sessions that they use."""

    def __init__(self, out: Operands, is_used: Callable[[object], bool]) -> None:
        self._is_used = is_used
        self._builds = [call for call in every(Call, out.export.program) if call.op == "build_async_session"]
        self._sessions = out.names.fresh("sessions") if self._builds else "sessions"
        if self._builds:
            out.line(f"comm::AsyncSession {self._sessions}[{len(self._builds)}];")

    def call(self, out: Operands, call: Call) -> Callable[[], str] | None:
        """Returns how to spell its result, unless it has been written as a statement."""
        if call.op == "tbroadcast" and len((given := dict(call.arguments))["group"].tensors) == 1:
            # PTO does not cut a broadcast to one rank into pieces.
            call = replace(call, op="tput", arguments={"dst": given.pop("group").tensors[0], **given})
        arguments, texts = call.arguments, {}
        if call.op == "build_async_session":
            number, workspace = self._builds.index(call), out.pointer(arguments["workspace"].view)
            operands = out.tile(arguments["scratch"]).text, f"(__gm__ uint8_t*)({workspace.text})"
            flag = [] if same(sync_id := arguments.get("sync_id", 0), 0) else [out.scalars(sync_id)]
            out.call("comm::BuildAsyncSession", *operands, f"{self._sessions}[{number}]", *flag)
            return lambda: str(number)
        if "session" in arguments:
            texts["session"] = f"{self._sessions}[{out.scalars(arguments['session'])}]"
        if call.op.endswith("_async"):  # PTO takes one line, with the strides of a dense tensor
            length = arguments["src"].size
            for name in ("dst", "src"):
                line = replace(arguments[name].view, shape=(1, 1, 1, 1, length), strides=(*[length] * 4, 1))
                texts[name] = out.tensor(line)
        if "value" in arguments:
            texts["value"] = out.scalars.element(arguments["value"], i32)
        if "group" in arguments:
            texts["group"] = _group(out, call, arguments["group"])
        if call.op in _METHODS:
            event = f"comm::AsyncEvent({out.scalars(arguments['event'])}, comm::DmaEngine::SDMA)"
            function, items = f"{event}.{_METHODS[call.op]}", [texts["session"]]
        else:
            function, items = spelled_call(out, call, **texts)
            function = f"comm::{function.removeprefix('COMM_')}"
        if call.result is not None and self._is_used(call.result):
            return lambda: f"{function}({', '.join(items)}){'.handle' * call.op.endswith('_async')}"
        restoring = _kept_sizes(out, call) if call.op in STAGED else []
        out.call(function, *items)
        for line in restoring:
            out.line(line)
        return None


def _kept_sizes(out: Operands, call: Call) -> list[str]:
    """Shrinks each staging tile to the view, as PTO moves a view that fits by the tile's valid size.

    PTO also leaves a tile with the valid size of the last piece. Returns the lines that undo both.
    """
    lines, given = [], call.arguments
    *outer, width = (given["group"].tensors[0] if "group" in given else given["dst"]).view.padded()[0]
    limits = [f"unsigned({out.scalars(maximum(size, 1))})" for size in (product(outer), width)]
    for name, tile in call.arguments.items():
        if isinstance(tile, Tile):
            text, rows, cols = out.tile(tile).within(Binding.ATOM), *(out.names.fresh(f"{name}_{n}") for n in _AXES)
            out.line(f"const unsigned {rows} = {text}.GetValidRow(), {cols} = {text}.GetValidCol();")
            sizes = (f"{own} < {limit} ? {own} : {limit}" for own, limit in zip((rows, cols), limits))
            out.call(f"{text}.SetValidShape", *sizes)
            lines.append(f"{text}.SetValidShape({rows}, {cols});")
    return lines


def _group(out: Operands, call: Call, group: Group) -> str:
    kinds, members = zip(*(out.tensor_parts(tensor.view) for tensor in group.tensors))
    if len(set(kinds)) > 1:
        message = "C++ needs the views of a group to have the same strides"
        raise PtileError("operand", message, "make the group with comm.group", call.location)
    kind, views, name = map(out.names.fresh, ("Member", "members", "group"))
    out.line(f"using {kind} = {kinds[0]};")
    with out.block(f"{kind} {views}[] ="):
        for arguments in members:
            out.line(f"{kind}({', '.join(arguments)}),")
    out.lines[-1] += ";"
    out.call(f"comm::ParallelGroup<{kind}> {name}", views, str(len(members)), out.scalars(group.root))
    return name
