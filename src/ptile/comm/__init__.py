"""Kernels that span several devices, or ranks: in one process, or one process for each rank under `mpiexec`."""

from ptile.comm.addressing import group as group, rank as rank, remote as remote, size as size
from ptile.comm.world import Symmetric as Symmetric, World as World
from ptile.ir.ranks import Group as Group
from ptile.isa.control import comm as _instructions
from ptile.isa.control.comm import (
    build_async_session as build_async_session,
    tbroadcast as tbroadcast,
    test_async_event as test_async_event,
    tget as tget,
    tget_async as tget_async,
    tnotify as tnotify,
    tput as tput,
    tput_async as tput_async,
    treduce as treduce,
    ttest as ttest,
    twait as twait,
    wait_async_event as wait_async_event,
)
from ptile.machine.enums import NotifyOp as NotifyOp, ReduceOp as ReduceOp, WaitCmp as WaitCmp

tgather, tscatter = _instructions.comm_tgather, _instructions.comm_tscatter  # `pt` has others of these names
