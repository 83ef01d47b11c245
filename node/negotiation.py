"""What a caller asks for in opening an association, and what the node would answer."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pydicom import uid
from pynetdicom import (
    ALL_TRANSFER_SYNTAXES,
    PYNETDICOM_IMPLEMENTATION_UID,
    PYNETDICOM_IMPLEMENTATION_VERSION,
    build_context,
)
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    ImplementationVersionNameNotification,
    MaximumLengthNotification,
)
from pynetdicom.presentation import PresentationContext, negotiate_as_acceptor
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from node.connections import LARGEST_PDU_BYTES

APPLICATION_CONTEXT = uid.UID("1.2.840.10008.3.1.1.1")
STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
LOSSLESS = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
]
# In order of preference, so that a sender is never asked to compress with loss.
SYNTAXES = list(dict.fromkeys([*LOSSLESS, *ALL_TRANSFER_SYNTAXES]))


class Terms(NamedTuple):
    caller: str
    called: str
    largest_pdu_bytes: int  # that the caller takes
    syntaxes: Mapping[int | None, uid.UID] = {}  # of each context that is accepted
    acceptance: bytes = b""  # the A-ASSOCIATE-AC, if the request allows one


@lru_cache(maxsize=16)
def negotiate(request: bytes) -> Terms:
    """pynetdicom takes as long over this as ten slices take, and a peer always asks the same."""
    pdu = A_ASSOCIATE_RQ()
    pdu.decode(request)
    if not pdu.protocol_version & 1:
        raise ValueError("Another version of the protocol")
    asked = pdu.to_primitive()
    terms = Terms(
        asked.calling_ae_title,
        asked.called_ae_title,
        asked.maximum_length_received or LARGEST_PDU_BYTES,
    )
    try:
        proposed = asked.presentation_context_definition_list
        contexts, _ = negotiate_as_acceptor(proposed, _served_among(proposed))
        syntaxes = {
            each.context_id: each.transfer_syntax[0] for each in contexts if each.result == 0
        }
        return terms._replace(syntaxes=syntaxes, acceptance=_acceptance(asked, contexts))
    except (IndexError, TypeError, ValueError):  # a context with no syntax, say
        return terms


def _acceptance(asked: A_ASSOCIATE, contexts: list[PresentationContext]) -> bytes:
    length, name = MaximumLengthNotification(), ImplementationVersionNameNotification()
    length.maximum_length_received = LARGEST_PDU_BYTES
    name.implementation_version_name = PYNETDICOM_IMPLEMENTATION_VERSION
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    answer = A_ASSOCIATE()
    answer.application_context_name = APPLICATION_CONTEXT
    answer.user_information = [length, implementation, name]
    answer.calling_ae_title, answer.called_ae_title = asked.calling_ae_title, asked.called_ae_title
    answer.presentation_context_definition_results_list = contexts
    return A_ASSOCIATE_AC(answer).encode()


def _served_among(proposed: list[PresentationContext]) -> list[PresentationContext]:
    offered = {syntax for context in proposed for syntax in context.transfer_syntax}
    syntaxes = [syntax for syntax in SYNTAXES if syntax in offered] or SYNTAXES[:1]
    classes = {context.abstract_syntax for context in proposed}
    return [build_context(each, syntaxes) for each in classes if each and _is_served(each)]


def _is_served(sop_class: uid.UID) -> bool:
    """Every kind of object is taken, or a PACS that forwards whole studies would retry for ever."""
    if not sop_class.is_valid:
        return False
    service = uid_to_service_class(sop_class)
    if service is ServiceClass:  # one that pynetdicom has not heard of
        return sop_class.is_private or sop_class.startswith(STORAGE_ROOT)
    return service in (StorageServiceClass, VerificationServiceClass)
