"""Certificate authorities and the certificates that they sign, as PEM text."""

import dataclasses
import datetime
import ipaddress
from collections.abc import Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

YEAR = datetime.timedelta(days=365)
# A host whose clock runs behind must still accept a new certificate.
_BACKDATE = datetime.timedelta(hours=1)


@dataclasses.dataclass(frozen=True)
class KeyPair:
    certificate: str
    key: str = dataclasses.field(repr=False)


def new_authority(name: str) -> KeyPair:
    return _self_signed(_subject(name, None), ec.generate_private_key(ec.SECP256R1()))


def prolong(authority: KeyPair) -> KeyPair:
    """The same name and key, so that either certificate vouches for all that was signed."""
    return _self_signed(*_signer(authority))


def issue(
    authority: KeyPair,
    name: str,
    *,
    group: str | None = None,
    serves: Sequence[str] = (),
    lifetime: datetime.timedelta = YEAR,
) -> KeyPair:
    """Sign a server certificate for the names in `serves`, or a client one if there are none."""
    issuer, signer = _signer(authority)
    key = ec.generate_private_key(ec.SECP256R1())
    usage = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = _builder(_subject(name, group), issuer, key, signer, lifetime, authority=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    if serves:
        alternatives = x509.SubjectAlternativeName([_general_name(item) for item in serves])
        builder = builder.add_extension(alternatives, critical=False)
    return _pair(builder.sign(signer, hashes.SHA256()), key)


def request(name: str, group: str, serves: Sequence[str]) -> tuple[str, str]:
    """A signing request for a server certificate, and its new key."""
    key = ec.generate_private_key(ec.SECP256R1())
    alternatives = x509.SubjectAlternativeName([_general_name(item) for item in serves])
    builder = x509.CertificateSigningRequestBuilder().subject_name(_subject(name, group))
    signed = builder.add_extension(alternatives, critical=False).sign(key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM).decode(), private_pem(key)


def past_half_life(certificate: str) -> bool:
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    start, end = parsed.not_valid_before_utc, parsed.not_valid_after_utc
    return datetime.datetime.now(datetime.UTC) > start + (end - start) / 2


def ends(certificate: bytes) -> float:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp()


def _signer(authority: KeyPair) -> tuple[x509.Name, ec.EllipticCurvePrivateKey]:
    key = serialization.load_pem_private_key(authority.key.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise TypeError("the authority's key must be an elliptic-curve key")
    return x509.load_pem_x509_certificate(authority.certificate.encode()).subject, key


def _self_signed(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    builder = _builder(subject, subject, key, key, 10 * YEAR, authority=True)
    return _pair(builder.sign(key, hashes.SHA256()), key)


def _subject(name: str, group: str | None) -> x509.Name:
    attributes = [x509.NameAttribute(NameOID.COMMON_NAME, name[:64])]
    if group:
        attributes.insert(0, x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
    return x509.Name(attributes)


def _general_name(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    lifetime: datetime.timedelta,
    *,
    authority: bool,
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    # Python 3.13 rejects a chain that lacks the key identifiers or the key usage.
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATE)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer_id, critical=False)
    )


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM).decode(), private_pem(key))


def private_pem(key: ec.EllipticCurvePrivateKey) -> str:
    style = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(
        serialization.Encoding.PEM, style, serialization.NoEncryption()
    ).decode()
