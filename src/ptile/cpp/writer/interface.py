"""How an emitted kernel is built and called, which `emit("json")` describes for a program to read."""

import json
from dataclasses import replace
from typing import Any

from ptile.cpp.writer.fifos import fifo_of
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.types import element_type
from ptile.cpp.writer.variables import joined
from ptile.ir.expr import Var
from ptile.ir.program import Call, every
from ptile.ir.tensor import ArrayParam
from ptile.isa.control.comm import STAGED
from ptile.isa.declare.table import TABLE
from ptile.machine.dtypes import BY_NAME
from ptile.passes.cores import core_kinds
from ptile.passes.export import Export
from ptile.passes.static_sizes import static_valid_sizes

_ARCHITECTURES = {"a2a3": "dav-c220", "a5": "dav-c310"}


class Interface:
    """The kernel's `name`, the C++ type and name of its `parameters`, and the kinds of core that it is built for.

    `ffts` names a further parameter, which the launcher fills in. `out` knows all these names, and has no line yet.
    """

    def __init__(self, export: Export) -> None:
        self.program = program = joined(export.program)
        self.out = out = Operands(replace(export, program=program, valid=static_valid_sizes(program, STAGED)))
        self.calls = list(every(Call, program))
        self.name = out.names.fresh(program.name)
        self.launcher = f"launch_{self.name.rstrip('_')}"
        self.parameters = [self._declared(param) for param in (*program.params, *export.sizes)]
        signals = any(TABLE[call.op].role == "between cores" for call in self.calls)
        needs_ffts = program.target.name == "a2a3" and (signals or any(map(fifo_of, self.calls)))
        self.ffts = out.names.fresh("ffts") if needs_ffts else None
        self.kinds = core_kinds(program)
        # On A2A3, cores meet only in a kernel that is launched as a mixed one. Vector cores get that from the kernel's
        # metadata, and cube cores from a mixed build in which the vector cores do nothing.
        meets = needs_ffts and signals
        self.has_meta, self.idle_vectors = meets and self.kinds == {"vector"}, meets and self.kinds == {"cube"}

    def _declared(self, param: ArrayParam | Var) -> tuple[str, str]:
        out = self.out
        name = out.names.fresh(param.name)
        if isinstance(param, ArrayParam):
            out.objects[param] = name
            return f"__gm__ {element_type(param.dtype)}*", name
        usual = out.scalars.type(param.kind)
        declared = BY_NAME.get(str(getattr(param, "type", "")).replace("ui", "u").removeprefix("s"))
        kind = element_type(declared) if declared else usual  # a `.pto` file states the width
        out.scalars.names[param] = name if kind == usual else f"{usual}({name})"
        return kind, name

    @property
    def architecture(self) -> str | None:
        """The value of the device compiler's `--cce-aicore-arch`."""
        suffix = "" if len(self.kinds) > 1 or self.idle_vectors else "-cube" if "cube" in self.kinds else "-vec"
        return _ARCHITECTURES[self.program.target.name] + suffix if self.program.target.is_device else None


def write(export: Export) -> str:
    interface, params = Interface(export), (*export.program.params, *export.sizes)
    names = {param: name for param, (_, name) in zip(params, interface.parameters)}
    roles: dict[ArrayParam | Var, dict[str, Any]] = {}
    for array in (param for param in params if isinstance(param, ArrayParam)):
        roles[array] = {"kind": "array", "dtype": array.dtype.name, "rank": array.rank}
        roles[array] |= {"written": array in export.written, "contiguous": array.passing == "contiguous"}
        roles[array]["unit_stride_axis"] = export.unit_axes.get(array)
        for kind, variables in (("size", array.shape), ("stride", array.strides)):
            roles |= {var: {"kind": kind, "array": names[array], "axis": axis} for axis, var in enumerate(variables)}
    parameters = [
        {"name": name, "type": "void*" if type.endswith("*") else type} | roles.get(param, {"kind": "scalar"})
        for param, (type, name) in zip(params, interface.parameters)
    ]
    head = {"kernel": interface.name, "launcher": interface.launcher, "target": export.program.target.name}
    return json.dumps(head | {"architecture": interface.architecture, "parameters": parameters}, indent=2) + "\n"
