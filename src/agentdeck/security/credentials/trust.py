"""Has a sandbox's programs trust the runner for its credentials' hosts, beside all that the user trusts."""

import os
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.security.credentials import java_trust
from agentdeck.security.credentials.tokens import Certificate, Credential, Issuer, Site, Tokens
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir, write_atomically
from agentdeck.system.linux.forking import Forked, Report, reap_later

_INSIDE = Path("/run/agentdeck/tls")
_REPLACING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO")
_REPLACING_IF_SET = ("PIP_CERT", "NPM_CONFIG_CAFILE", "npm_config_cafile", "AWS_CA_BUNDLE")
_ADDING = "NODE_EXTRA_CA_CERTS"
_JAVA_STORE = "all.jks"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# The variables above override what these files name, so that has to be in the bundle too.
_SETTINGS = (
    *("/etc/pip.conf", ".config/pip/pip.conf", ".pip/pip.conf", ".npmrc", ".cargo/config.toml"),
    *("/etc/gitconfig", ".gitconfig", ".config/git/config"),
)
_NAMING_A_BUNDLE = r"""(?im)^[ \t]*(?:cert|cafile|cainfo|sslcainfo)[ \t]*[=:][ \t]*["']?([~/][^"'\r\n]*)"""
_PEM = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"


def tokens_for(
    credentials: Iterable[Credential],
    login_sites: Iterable[Site],
    issuers: Sequence[Issuer],
    environ: Mapping[str, str],
    directory: Path,
    java_stores: Sequence[Path],
) -> Tokens | None:
    """None if there is nothing to keep outside. No authority is made then.

    `directory` has the files for the sandbox once `certificate` has returned.
    """
    credentials = tuple(credentials)
    sites = frozenset(login_sites).union(*(credential.sites for credential in credentials))
    sites = sites.union(*((each.site, *each.sent_to) for each in issuers))
    if not sites:
        return None
    named = [environ.get(name, "") for name in (*_REPLACING, *_REPLACING_IF_SET, _ADDING)]
    trusted = _certificates_in([*named, *_named_in_settings()])
    make_private_dir(directory)
    covers = _java_covers(directory, java_stores)
    for cover in covers:  # it is mounted before it is written
        write_atomically(cover.source, b"", durable=False)
    certificate = _begin_certificate({site.host for site in sites}, trusted, directory, covers)
    return Tokens(credentials, sites, certificate, trusted, tuple(issuers))


def trust_additions(
    directory: Path, variables: Mapping[str, str], java_stores: Sequence[Path]
) -> tuple[dict[str, str], list[Bind]]:
    """The variables and the mounts that make a sandbox's programs trust the authority."""
    replacing = (*_REPLACING, *(name for name in _REPLACING_IF_SET if name in variables))
    additions = dict.fromkeys(replacing, str(_INSIDE / "all.pem")) | {_ADDING: str(_INSIDE / "extra.pem")}
    if not java_stores:
        users = variables.get("JAVA_TOOL_OPTIONS", "")
        additions["JAVA_TOOL_OPTIONS"] = f"-Djavax.net.ssl.trustStore={_INSIDE / _JAVA_STORE} {users}".strip()
    return additions, [Bind(directory, _INSIDE), *_java_covers(directory, java_stores)]


def _java_covers(directory: Path, stores: Sequence[Path]) -> list[Bind]:
    return [Bind(directory / f"{number}.jks", store) for number, store in enumerate(stores)]


def _begin_certificate(
    hosts: set[str], trusted: bytes, directory: Path, java_covers: Sequence[Bind]
) -> Callable[[], Certificate]:
    """In a child, while the sandbox is built. `cryptography` would cost the runner 14 MB for good."""

    def make(report: Report) -> None:
        from agentdeck.security.credentials.authority import certify  # no other thread ever imports this

        certificate = certify(hosts)
        extra = trusted + certificate.authority
        system = _certificates_in([path for path in _SYSTEM_BUNDLES if os.path.isfile(path)][:1])
        for name, content in (("extra.pem", extra), ("all.pem", system + extra)):
            write_atomically(directory / name, content, durable=False)
        for cover in java_covers:
            own = java_trust.certificates_in(cover.target) or _as_der(system + trusted)
            cover.source.write_bytes(java_trust.store_of([*own, *_as_der(certificate.authority)]))
        if not java_covers:
            store = java_trust.store_of(_as_der(system + extra))
            write_atomically(directory / _JAVA_STORE, store, durable=False)
        report.send([certificate.authority.decode(), certificate.chain_and_key.decode()])

    child = Forked(make)
    reap_later(child.pid)

    @cache
    def wait() -> Certificate:
        try:
            (authority, chain_and_key), _ = child.receive()
        except (OSError, EOFError) as error:
            raise UserError(
                f"Cannot make the sandbox's certificate: {str(error) or 'its maker died'}."
            ) from None
        finally:
            child.close()
        return Certificate(authority.encode(), chain_and_key.encode())

    return wait


def _as_der(bundle: bytes) -> list[bytes]:
    found = []
    for certificate in re.findall(_PEM, bundle):
        with suppress(ValueError):
            found.append(b64decode(certificate.split(b"-----")[2]))
    return found


def _named_in_settings() -> Iterator[str]:
    for name in _SETTINGS:
        with suppress(OSError):
            text = (paths.home() / name).read_text(errors="replace")
            yield from (os.path.expanduser(path.strip()) for path in re.findall(_NAMING_A_BUNDLE, text))


def _certificates_in(files: Iterable[str]) -> bytes:
    """And nothing else of them: such a file may hold a private key too."""
    found: dict[bytes, None] = {}
    for file in filter(os.path.isfile, dict.fromkeys(files)):
        with suppress(OSError):
            found |= dict.fromkeys(re.findall(_PEM, Path(file).read_bytes()))
    return b"".join(certificate + b"\n" for certificate in found)
