"""Kernels that span several devices, or ranks: in one process, or one process for each rank under `mpiexec`."""

from ptile.comm.addressing import group, rank, remote, size
from ptile.comm.world import Symmetric, World
from ptile.ir.ranks import Group
from ptile.isa.control.comm import (
    build_async_session,
    comm_tgather as tgather,
    comm_tscatter as tscatter,
    tbroadcast,
    test_async_event,
    tget,
    tget_async,
    tnotify,
    tput,
    tput_async,
    treduce,
    ttest,
    twait,
    wait_async_event,
)
from ptile.machine.enums import NotifyOp, ReduceOp, WaitCmp

__all__ = [  # noqa: RUF022
    "Group",
    "NotifyOp",
    "ReduceOp",
    "Symmetric",
    "WaitCmp",
    "World",
    "group",
    "rank",
    "remote",
    "size",
    "tbroadcast",
    "tgather",
    "tget",
    "tnotify",
    "tput",
    "treduce",
    "tscatter",
    "ttest",
    "twait",
    "build_async_session",
    "test_async_event",
    "tget_async",
    "tput_async",
    "wait_async_event",
]
