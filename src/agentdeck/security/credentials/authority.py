"""Makes a certificate authority for one sandbox, and with it one certificate for its credentials' hosts.

The authority's key signs these two and is then forgotten. So it can never vouch for any other host.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from agentdeck.security.credentials.tokens import Certificate
from agentdeck.security.policy.hosts import address_class, is_localhost

_VALID = timedelta(days=365)  # both ways, since the clock may be set back
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")


def certify(hosts: Iterable[str]) -> Certificate:
    names = sorted({name for host in hosts for name in (_LOCAL_NAMES if is_localhost(host) else [host])})
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = _name(f"agentdeck sandbox {x509.random_serial_number() % 16**8:08x}")
    now = datetime.now(UTC)

    def draft(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *, ca: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(not ca, False, False, False, False, ca, ca, False, False)
        return (
            x509.CertificateBuilder(issuer, subject, owner.public_key(), x509.random_serial_number())
            .not_valid_before(now - _VALID)
            .not_valid_after(now + _VALID)
            .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        )

    alternatives = [x509.IPAddress(ip_address(n)) if address_class(n) else x509.DNSName(n) for n in names]
    authority = draft(issuer, signer, ca=True).sign(signer, hashes.SHA256())
    server = (
        draft(_name("agentdeck"), key, ca=False)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Certificate(authority.public_bytes(Encoding.PEM), server.public_bytes(Encoding.PEM) + private)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
