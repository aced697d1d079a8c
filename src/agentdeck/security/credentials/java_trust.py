"""Has Java trust the sandbox's authority. A JVM reads no PEM file, only its own key store, `cacerts`.

That store is covered by a copy which also has the authority. Where it cannot be found, as behind a version
manager's shim or in an image, JAVA_TOOL_OPTIONS names another. That is the second choice, because every JVM
then prints a line about it.
"""

import os
import shutil
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path

_IN_A_JAVA_HOME = ("lib/security/cacerts", "jre/lib/security/cacerts")
_PASSWORD = "changeit"  # every JDK's

# The JKS format, which all versions of Java read
_HEAD = struct.Struct(">III")  # magic, version, entries
_MAGIC, _VERSION = 0xFEEDFEED, 2
_TRUSTED = 2  # the tag of an entry that is a certificate with no key
_CHECKSUM_SALT = b"Mighty Aphrodite"


def find_stores(variables: Mapping[str, str]) -> list[Path]:
    """Those of JAVA_HOME and of the `java` on the PATH. Empty unless each of the two has its own."""
    program = shutil.which("java", path=variables.get("PATH", ""))
    homes = {variables.get("JAVA_HOME"), program and Path(program).resolve().parent.parent}
    found = set()
    for home in filter(None, homes):
        stores = [Path(home, name) for name in _IN_A_JAVA_HOME if os.path.isfile(Path(home, name))]
        if not stores:
            return []
        found.add(stores[0].resolve())
    return sorted(found)


def certificates_in(store: Path) -> list[bytes]:
    """As DER, and without any key that it has. Empty if it cannot be read."""
    with suppress(OSError, ValueError, struct.error):
        content = store.read_bytes()
        return list(_in_jks(content) if _HEAD.unpack_from(content)[0] == _MAGIC else _in_pkcs12(content))
    return []


def store_of(certificates: Sequence[bytes]) -> bytes:
    from hashlib import sha1  # slow to import

    content = _HEAD.pack(_MAGIC, _VERSION, len(certificates))
    for number, certificate in enumerate(certificates):
        alias, date = _sized(b"%d" % number, 2), bytes(8)
        content += _TRUSTED.to_bytes(4) + alias + date + _sized(b"X.509", 2) + _sized(certificate, 4)
    signed = _PASSWORD.encode("utf-16-be") + _CHECKSUM_SALT + content
    return content + sha1(signed, usedforsecurity=False).digest()


def _sized(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width) + data


def _in_jks(content: bytes) -> Iterator[bytes]:
    stream = BytesIO(content)

    def take(count: int) -> bytes:
        if len(data := stream.read(min(count, len(content)))) < count:
            raise ValueError("the key store is cut short")
        return data

    def sized(width: int) -> bytes:
        return take(int.from_bytes(take(width)))

    def certificate() -> bytes:
        sized(2)  # its type
        return sized(4)

    for _ in range(_HEAD.unpack(take(_HEAD.size))[2]):
        tag, _alias, _date = int.from_bytes(take(4)), sized(2), take(8)
        if tag == _TRUSTED:
            yield certificate()
        else:  # a key, and its chain
            sized(4)
            for _ in range(int.from_bytes(take(4))):
                certificate()


def _in_pkcs12(content: bytes) -> list[bytes]:
    """As Java 18 and later ship it, with no password, or as `keytool` makes it."""
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    for password in (None, _PASSWORD.encode()):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # about some old authorities
            store = pkcs12.load_pkcs12(content, password)
            return [each.certificate.public_bytes(Encoding.DER) for each in store.additional_certs]
    return []
