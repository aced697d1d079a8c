"""An image registry on loopback, with one image that is published for two platforms."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import threading

from tests.support.servers import Server, read_head
from tests.support.waiting import DEADLINE

_OCI = "application/vnd.oci.image"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(Server):
    """The second half of the layer is sent only once `go_on` is set."""

    def __init__(self, size):
        self.go_on = threading.Event()
        self._content = {}
        with tarfile.open(mode="w", fileobj=(archive := io.BytesIO())) as tar:
            entry = tarfile.TarInfo("noise")
            entry.size = size
            tar.addfile(entry, io.BytesIO(os.urandom(size)))
        ours = {"os": "linux", "architecture": "arm64" if os.uname().machine == "aarch64" else "amd64"}
        config = {**ours, "rootfs": {"type": "layers", "diff_ids": [_digest(archive.getvalue())]}}
        image = {
            "config": self._add("config.v1+json", config),
            "layers": [self._add("layer.v1.tar+gzip", gzip.compress(archive.getvalue(), 1))],
        }
        manifest = self._add("manifest.v1+json", {"schemaVersion": 2, **image})
        foreign = {**manifest, "digest": _digest(b""), "platform": {**ours, "architecture": "s390x"}}
        listed = {"schemaVersion": 2, "manifests": [foreign, {**manifest, "platform": ours}]}
        self.digest = self._add("index.v1+json", listed)["digest"]
        self._content |= {"1": self._content[self.digest], "": ("application/json", b"{}")}
        super().__init__(self._answer)
        self.host = f"127.0.0.1:{self.port}"

    def _add(self, kind, value):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        self._content[_digest(data)] = f"{_OCI}.{kind}", data
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(data), "size": len(data)}

    def _answer(self, sock):
        found = None
        if sock.recv(4) == b"GET ":  # clients try TLS first
            found = self._content.get(read_head(sock).split()[0].decode().rpartition("/")[2])
        kind, data = found or ("text/plain", b"")
        status = "200 OK" if found else "404 Not Found"
        head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(data)}\r\n"
        sock.sendall(f"{head}Connection: close\r\n\r\n".encode() + data[: len(data) // 2])
        if "layer" in kind:
            self.go_on.wait(DEADLINE)
        sock.sendall(data[len(data) // 2 :])
