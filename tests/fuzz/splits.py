"""The ways in which a stream may arrive."""

import zlib
from collections.abc import Iterator


def splits(data: bytes) -> Iterator[list[bytes]]:
    """Byte by byte, and in two. The cut depends on the data, so that mutations come to try every one."""
    cut = zlib.crc32(data) % (len(data) + 1)
    yield [data[at : at + 1] for at in range(len(data))]
    yield [piece for piece in (data[:cut], data[cut:]) if piece]
