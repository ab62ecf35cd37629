"""ptile's end of the socket to a host program. `cpp/include/ptile/host/runtime.cpp` is the other."""

import os
import socket
import struct
from typing import NamedTuple

import numpy as np

from ptile.runtime.buffers import Bytes

_RETURN, _READ, _WRITE, _MAP, _UNMAP, _PROTECT = range(6)
_REQUEST, _REPLY = struct.Struct("12Q"), struct.Struct("4Q")


class HostGone(Exception):
    """Raised when the host program has ended, and so has closed the socket."""


class HostCall(NamedTuple):
    """One call of the runtime, as the host program sent it.

    Each argument is a word of 64 bits. `file` is empty unless the call says where it stands.
    """

    name: str
    file: str
    line: int
    words: tuple[int, ...]


class Channel:
    """The connection over which a host program makes its calls, and ptile reads and writes its memory.

    Between `next_call` and `answer`, the program waits, and its memory can be reached.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def next_call(self) -> HostCall:
        name, file, line, count, *words = _REQUEST.unpack(self._receive(_REQUEST.size).data)
        text = self._receive(name + file).tobytes()
        return HostCall(text[:name].decode(), os.fsdecode(text[name:]), line, tuple(words[:count]))

    def answer(self, result: int) -> None:
        self._send(_REPLY.pack(_RETURN, 0, 0, result))

    def read(self, address: int, size: int) -> Bytes:
        self._send(_REPLY.pack(_READ, address, size, 0))
        return self._receive(size)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._send(_REPLY.pack(_WRITE, address, len(data), 0))
        self._send(data)

    def store(self, address: int, format: str, value: float) -> None:
        """Writes one number, in a format of `struct`."""
        self.write(address, struct.pack(format, value))

    def map(self, size: int) -> int:
        """The address of new pages, or 0 if there are none to be had."""
        self._send(_REPLY.pack(_MAP, 0, size, 0))
        return int(self._receive(8).view(np.uint64)[0])

    def unmap(self, address: int, size: int) -> None:
        self._send(_REPLY.pack(_UNMAP, address, size, 0))

    def protect(self, address: int, size: int, allowed: int) -> None:
        self._send(_REPLY.pack(_PROTECT, address, size, allowed))

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._connection.sendall(data)
        except ConnectionError:
            raise HostGone from None

    def _receive(self, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        rest = data.data
        while rest:
            try:
                count = self._connection.recv_into(rest)
            except ConnectionError:
                count = 0
            if not count:
                raise HostGone
            rest = rest[count:]
        return data
