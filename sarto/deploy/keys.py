"""A federation's certificates, and its clients' keys."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sarto_core.errors import UserError
from sarto_core.storage import write_secret

PrivateKey = ec.EllipticCurvePrivateKey
_SERVER_DAYS, _CA_DAYS = 3650, 4 * 3650
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_HOW_TO_MAKE = "Make a pair with: sarto deploy key FILE"


def new_key() -> PrivateKey:
    """Make a private key of the kind that Flower's nodes use."""
    return ec.generate_private_key(ec.SECP384R1())


def private_text(key: PrivateKey) -> bytes:
    """Serialise a private key in OpenSSH's format."""
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())


def public_text(key: ec.EllipticCurvePublicKey) -> str:
    """Return the form by which Flower knows a node."""
    return key.public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo).decode()


def write_key_pair(path: Path) -> Path:
    """Write a new key pair, and return the public half's file."""
    key, public = new_key(), path.with_name(f"{path.name}.pub")
    if taken := [file for file in (path, public) if file.exists()]:
        raise UserError(f"{taken[0]} already exists and is never overwritten. Choose another name.")
    write_secret(path, private_text(key))
    text = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    public.write_bytes(text + b"\n")
    return public


def read_private_key(text: bytes, origin: Path) -> PrivateKey:
    """Parse a private key, or raise `UserError`."""
    try:
        key = forms.load_ssh_private_key(text, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise UserError(
            f"{origin} holds no ECDSA private key in OpenSSH's format, without a passphrase. "
            + _HOW_TO_MAKE
        )
    return key


def read_public_key(path: Path) -> str:
    """Read a client's public key, or raise `UserError`."""
    text = read_small(path).removeprefix(b"\xef\xbb\xbf").strip()
    if b"PRIVATE KEY" in text:
        raise UserError(f"{path} is a private key, which stays at its site. Give the .pub file.")
    try:
        key = forms.load_ssh_public_key(text)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise UserError(f"{path} holds no ECDSA public key in OpenSSH's format. {_HOW_TO_MAKE}")
    return public_text(key)


def read_small(path: Path) -> bytes:
    """Read at most 1 MB of a file, or raise `UserError`."""
    try:
        with path.expanduser().open("rb") as file:
            return file.read(1 << 20)
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}). Check the path.") from error


def new_authority() -> tuple[bytes, bytes]:
    """Return a new CA's certificate and its key, as PEM."""
    key = new_key()
    ca = (
        _certificate("sarto federation CA", key, key, _CA_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    return _as_pem(ca.sign(key, hashes.SHA384()), key)


def issue_certificate(hosts: Sequence[str], ca_key: bytes) -> tuple[bytes, bytes]:
    """Return the certificate of a server with these names, and its new key, as PEM."""
    issuer, key = forms.load_pem_private_key(ca_key, None), new_key()
    assert isinstance(issuer, PrivateKey)
    names = [_general_name(name) for name in dict.fromkeys([*hosts, "localhost", "127.0.0.1"])]
    server = (
        _certificate("sarto server", key, issuer, _SERVER_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return _as_pem(server.sign(issuer, hashes.SHA384()), key)


def can_issue(ca: bytes, ca_key: bytes) -> bool:
    """Say whether the key is this CA's, and the CA outlasts a certificate that is issued now."""
    certificate = x509.load_pem_x509_certificate(ca)
    try:
        matches = forms.load_pem_private_key(ca_key, None).public_key() == certificate.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
    return matches and certificate.not_valid_after_utc > datetime.now(UTC) + timedelta(_SERVER_DAYS)


def hosts_of(certificate: bytes) -> list[str]:
    """Return the names that a server's certificate is for."""
    extensions = x509.load_pem_x509_certificate(certificate).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def _as_pem(certificate: x509.Certificate, key: PrivateKey) -> tuple[bytes, bytes]:
    pem = forms.Encoding.PEM
    private = key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return certificate.public_bytes(pem), private


def _certificate(
    subject: str, key: PrivateKey, ca_key: PrivateKey, days: int
) -> x509.CertificateBuilder:
    now, issuer = datetime.now(UTC), ca_key.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "sarto federation CA")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), critical=False)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
