"""The certificate authority that is made for one gate."""

import datetime
import functools
import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_MAX_KEPT_CONTEXTS = 256
_LIFETIME = datetime.timedelta(days=3650)
# A worker on another machine has another clock.
_CLOCK_SKEW = datetime.timedelta(days=1)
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


class Authority:
    """Its key is only ever in this process's memory, and only the gate's workers trust it."""

    def __init__(self, on_hello: Callable[..., None]) -> None:
        """`on_hello` is the `sni_callback` of each context."""
        self._on_hello = on_hello
        self._key = key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"actwarden gate {secrets.token_hex(8)}")
        self.certificate = self._signed(
            self._builder(self._name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self.context_for = functools.lru_cache(_MAX_KEPT_CONTEXTS)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex().encode()
        serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._signed(
            self._builder(_name("actwarden proxy"), key)
            .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
            .add_extension(serves, critical=False)
        )
        encryption = serialization.BestAvailableEncryption(password)
        locked = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # `ssl` takes a key only from a file, so this host's key goes there encrypted.
        with tempfile.TemporaryDirectory(prefix="actwarden-tls-") as folder:
            (file := Path(folder, "host.pem")).write_bytes(certificate + locked)
            context.load_cert_chain(file, password=password)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets, context.sni_callback = 0, self._on_hello
        return context

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(name)
            .public_key(public)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _signed(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
