"""TLS contexts, from the files that the configuration names."""

import ssl
from pathlib import Path

from dicom_io.errors import HilumError
from node.config import TlsSettings


def tls_context(settings: TlsSettings, *, listening: bool) -> ssl.SSLContext:
    """For DICOM, with a certificate at both ends. It never trusts the public authorities."""
    if listening:
        context = server_context(settings.certificate, settings.private_key, "tls")
        context.verify_mode = ssl.CERT_REQUIRED
        # A ticket wakes the reader of a polling client, which then blocks for data.
        context.num_tickets = 0
        _trust(context, settings.trusted, "tls.trusted")
    else:
        context = client_context(settings.trusted, "tls.trusted")
        _identify(context, settings.certificate, settings.private_key, "tls")
    return context


def server_context(certificate: Path, private_key: Path, table: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _identify(context, certificate, private_key, table)
    return context


def client_context(trusted: Path | None, key: str) -> ssl.SSLContext:
    """Without `trusted`, it trusts the machine's authorities."""
    if trusted is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(context, trusted, key)
    return context


def _identify(context: ssl.SSLContext, certificate: Path, private_key: Path, table: str) -> None:
    try:
        # Without a password, OpenSSL would ask for one on a terminal that a service lacks.
        context.load_cert_chain(certificate, private_key, password="")
    except OSError as error:
        raise HilumError(
            f"{table}.certificate and {table}.private_key should be a readable pair of PEM files, "
            f"with no password: {error.strerror}."
        ) from error


def _trust(context: ssl.SSLContext, trusted: Path, key: str) -> None:
    # A peer's own certificate can be trusted without its issuer's.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(trusted)
    except OSError as error:
        raise HilumError(
            f"{key} should be a readable PEM file of certificates: {error.strerror}."
        ) from error
