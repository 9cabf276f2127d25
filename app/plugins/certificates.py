"""A certificate that only the tasks of one attempt have, and that they all trust."""

import functools
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


@functools.lru_cache(maxsize=1)
def gang_certificate(key: str) -> str:
    """With its private key, as PEM. Ed25519 signs without randomness, so a start that is sent again gets the same."""
    private = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(key))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "corral-job")])
    ends = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, private.public_key(), 1, *ends).sign(private, None)
    secret = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (certificate.public_bytes(Encoding.PEM) + secret).decode()
