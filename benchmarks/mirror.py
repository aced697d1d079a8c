"""A package mirror on loopback. It serves from memory the real packages that benchmarks/run has installed."""

import base64
import hashlib
import io
import json
import re
import tarfile
import threading
import tomllib
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

Pages = dict[str, tuple[str, bytes]]  # path -> its type and its content
_BYTES, _JSON = "application/octet-stream", "application/json"


def _packed(package: Path, top: str) -> bytes:
    def own(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        entry.uid = entry.gid = 0
        return None if entry.name == f"{top}/node_modules" else entry

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6, dereference=True) as archive:
        archive.add(package, top, filter=own)
    return packed.getvalue()


def npm_pages(installed: Path, url: str) -> Pages:
    pages: Pages = {}
    versions: dict[str, dict[str, object]] = {}
    patterns = ("node_modules/*/package.json", "node_modules/@*/*/package.json")
    files = (file for pattern in patterns for file in installed.rglob(pattern))
    manifests = {file.parent: json.loads(file.read_text()) for file in files}
    present = {manifest["name"] for manifest in manifests.values()}
    for place, manifest in manifests.items():
        name, version, data = manifest["name"], manifest["version"], _packed(place, "package")
        path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        pages[path] = (_BYTES, data)
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"
        for key in ("optionalDependencies", "peerDependencies", "peerDependenciesMeta"):  # not all are here
            manifest[key] = {each: value for each, value in manifest.get(key, {}).items() if each in present}
        dist = {"tarball": url + path, "integrity": integrity}
        versions.setdefault(name, {})[version] = manifest | {"dist": dist}
    for name, known in versions.items():
        published = dict.fromkeys(known, "2020-01-01T00:00:00Z")
        page = {"name": name, "versions": known, "dist-tags": {"latest": max(known)}, "time": published}
        pages[f"/{name}"] = (_JSON, json.dumps(page).encode())
    return pages


def python_pages(wheels: Path) -> Pages:
    pages: Pages = {}
    for wheel in wheels.glob("*.whl"):
        name = re.sub(r"[_.]", "-", wheel.name.partition("-")[0].lower())
        pages[f"/simple/{name}/"] = ("text/html", f'<a href="/{wheel.name}">{wheel.name}</a>'.encode())
        pages[f"/{wheel.name}"] = (_BYTES, wheel.read_bytes())
    return pages


def cargo_pages(crates: Iterable[Path], url: str) -> Pages:
    """A sparse index of unpacked crates, whose names have at least four letters."""
    pages: Pages = {"/cargo/config.json": (_JSON, json.dumps({"dl": f"{url}/crates"}).encode())}
    for crate in crates:
        manifest, data = tomllib.loads((crate / "Cargo.toml").read_text()), _packed(crate, crate.name)
        name, version = manifest["package"]["name"], manifest["package"]["version"]
        needs = [
            {
                "name": needed,
                "req": how["version"],
                "features": how.get("features", []),
                "optional": how.get("optional", False),
                "default_features": how.get("default-features", True),
            }
            for needed, how in manifest.get("dependencies", {}).items()
        ]
        entry = {"name": name, "vers": version, "deps": needs, "features": manifest.get("features", {})}
        entry["cksum"] = hashlib.sha256(data).hexdigest()
        pages[f"/cargo/{name[:2]}/{name[2:4]}/{name}"] = (_JSON, json.dumps(entry).encode())
        pages[f"/crates/{name}/{version}/download"] = (_BYTES, data)
    return pages


def go_pages(source: Path, module: str, version: str) -> Pages:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in filter(Path.is_file, source.rglob("*")):
            archive.write(file, f"{module}@{version}/{file.relative_to(source)}")
    path = f"/go/{module}/@v/{version}"
    return {
        f"{path}.info": (_JSON, json.dumps({"Version": version}).encode()),
        f"{path}.mod": ("text/plain", (source / "go.mod").read_bytes()),
        f"{path}.zip": (_BYTES, packed.getvalue()),
    }


@contextmanager
def mirror() -> Iterator[tuple[str, Pages]]:
    """Its address, and its pages, which are for the caller to fill."""
    pages: Pages = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_HEAD(self) -> bytes:
            page = pages.get(re.sub("%2[fF]", "/", self.path))
            kind, content = page or ("text/plain", b"")
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self) -> None:
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url, pages
        finally:
            server.shutdown()
