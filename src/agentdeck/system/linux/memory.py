"""Another process's memory. Unlike /proc/PID/mem, this works on one that is not dumpable."""

import ctypes
import struct

from agentdeck.system.linux.libc import syscall

_PAGE = 4096
_IOVEC = struct.Struct("PN")
_POINTER = struct.Struct("P")


class Memory:
    """A view that keeps the pages it has read, so make a new one for each look. Raises OSError."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes:
        data = self._rest_of_page(address)[:size]
        return data if len(data) == size else data + self.read(address + len(data), size - len(data))

    def pointer(self, address: int) -> int:
        value: int = _POINTER.unpack(self.read(address, _POINTER.size))[0]
        return value

    def string(self, address: int, limit: int) -> bytes:
        """A C string, cut off after `limit` bytes."""
        text = b""
        while len(text) < limit:
            part, terminator, _ = self._rest_of_page(address + len(text)).partition(b"\0")
            text += part
            if terminator:
                break
        return text[:limit]

    def write(self, address: int, data: bytes) -> None:
        self._transfer("process_vm_writev", ctypes.create_string_buffer(data, len(data)), address)

    def _rest_of_page(self, address: int) -> bytes:
        start = address - address % _PAGE
        if start not in self._pages:
            buffer = ctypes.create_string_buffer(_PAGE)
            self._transfer("process_vm_readv", buffer, start)
            self._pages[start] = buffer.raw
        return self._pages[start][address - start :]

    def _transfer(self, call: str, buffer: ctypes.Array[ctypes.c_char], address: int) -> None:
        local = _IOVEC.pack(ctypes.addressof(buffer), len(buffer))
        syscall(call, self._pid, local, 1, _IOVEC.pack(address % (1 << 64), len(buffer)), 1, 0)
