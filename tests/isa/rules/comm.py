import numpy as np

import ptile as pt
from ptile import comm
from tests.support.twins import Twins, call, in_cpp, tile

TABLE = np.zeros((32, 16), np.float32)


def put(rows, cols, dynamic=()):
    return in_cpp(
        call(lambda x: comm.tput(x[16 : 16 + rows, :cols], x[:rows, :cols], pt.Tile(pt.f32, (4, 16))), TABLE), dynamic
    )


def add(dtype):
    def body(x):
        comm.tput(x[16:], x[:16], pt.Tile(x.dtype, (16, 16)), atomic="AtomicAdd")

    return call(body, np.zeros((32, 16), dtype))


def broadcast(rows, *steps):
    """To a member for each step between rows."""

    def body(x):
        members = [pt.GlobalTensor(x, (rows, 8), (8 * step, 1), offset=128 * (1 + k)) for k, step in enumerate(steps)]
        comm.tbroadcast(comm.Group(members, 0), x[:rows, :8], pt.Tile(pt.f32, (4, 8)))

    return call(body, TABLE)


def fetch(rows):
    def body(x, scratch):
        session = comm.build_async_session(scratch, x[31:])
        comm.wait_async_event(comm.tget_async(x[16 : 16 + rows], x[:rows], session), session)

    return in_cpp(call(body, TABLE, tile(pt.u8, 1, 256)))


def pending(flag, sync_id):
    """Flag 3 is pending across a copy."""

    def body(x, scratch):
        session = comm.build_async_session(scratch, x[31:], sync_id=sync_id)
        pt.set_flag(*flag, 3)
        comm.wait_async_event(comm.tput_async(x[16:18], x[:2], session), session)
        pt.wait_flag(*flag, 3)

    return call(body, TABLE, tile(pt.u8, 1, 256))


TWINS = [
    Twins("a2a3 a5", "of a staging tile divides", put(6, 16), put(8, 16)),
    Twins("a2a3 a5", "of a staging tile divides", put(2, 16), put(2, 16, dynamic=[0])),
    Twins("a2a3 a5", "is as wide as its valid size", put(4, 8, dynamic=[0]), put(6, 8, dynamic=[0])),
    Twins("a2a3 a5", "It adds atomically only to", add(np.uint32), add(np.int32)),
    Twins("a2a3 a5", "group have the same strides", in_cpp(broadcast(8, 1, 2)), in_cpp(broadcast(4, 1, 2))),
    Twins("a2a3 a5", "For a group of one rank", in_cpp(broadcast(8, 1)), in_cpp(broadcast(8, 1, 1))),
    Twins("a2a3 a5", "Each view is a single line", fetch(2), fetch(1)),
    *(
        Twins(targets, f"uses flag {'->'.join(flag)} id 3 inside", pending(flag, 3), pending(flag, 0), "`sync_id`")
        for targets, flag in (("a2a3 a5", ("MTE3", "MTE2")), ("a5", ("MTE2", "MTE3")))
    ),
]
