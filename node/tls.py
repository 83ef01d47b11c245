"""DICOM over TLS, with a certificate at both ends."""

import ssl

from dicom_io.errors import HilumError
from node.config import TlsSettings


def tls_context(settings: TlsSettings, *, listening: bool) -> ssl.SSLContext:
    """It trusts `tls.trusted` alone, never the machine's public authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listening else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    # A peer's own certificate can be trusted without its issuer's.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if listening:
        # A ticket wakes the reader of a polling client, which then blocks for data.
        context.num_tickets = 0
    try:
        # Without a password, OpenSSL would ask for one on a terminal that a service lacks.
        context.load_cert_chain(settings.certificate, settings.private_key, password="")
    except OSError as error:
        raise HilumError(
            "tls.certificate and tls.private_key should be a readable pair of PEM files, "
            f"with no password: {error.strerror}."
        ) from error
    try:
        context.load_verify_locations(settings.trusted)
    except OSError as error:
        raise HilumError(
            f"tls.trusted should be a readable PEM file of certificates: {error.strerror}."
        ) from error
    return context
