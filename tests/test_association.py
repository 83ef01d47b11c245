"""The accepting end, given PDUs as other stacks cut them, and as none should."""

import socket
import struct
from io import BytesIO
from threading import Thread

import pytest
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pynetdicom import build_context
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, MaximumLengthNotification

from node.association import Association, Broken
from node.negotiation import APPLICATION_CONTEXT

RELEASE = bytes([5, 0, 0, 0, 0, 4, 0, 0, 0, 0])
CONTEXT = (uid.CTImageStorage, uid.ExplicitVRLittleEndian)


def greeting(largest_pdu, syntaxes=CONTEXT[1:]):
    request, length, context = A_ASSOCIATE(), MaximumLengthNotification(), build_context(*CONTEXT)
    length.maximum_length_received, context.context_id = largest_pdu, 1
    context.transfer_syntax = list(syntaxes)
    request.application_context_name, request.user_information = APPLICATION_CONTEXT, [length]
    request.calling_ae_title = request.called_ae_title = "A"
    request.presentation_context_definition_list = [context]
    return A_ASSOCIATE_RQ(request).encode()


def command(**changes):
    fields = Dataset()
    fields.update({"AffectedSOPClassUID": CONTEXT[0], "CommandField": 1, "MessageID": 7})
    fields.update({"CommandDataSetType": 0, "AffectedSOPInstanceUID": "1.2.3"} | changes)
    return encode(fields, True, True)


def pdu(*fragments):
    """Each is a context, the flags and the content."""
    body = b"".join(struct.pack(">LBB", len(c) + 2, n, flags) + c for n, flags, c in fragments)
    return struct.pack(">BxL", 4, len(body)) + body


def exchange(sent, largest_pdu=0):
    """The files that came, and the body of each PDU of the answers."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Thread(target=theirs.sendall, args=(greeting(largest_pdu) + sent,)).start()
        association, files = Association(ours, 1), []
        association.accept(1, lambda _: True)
        for request in association.requests():
            files.append(bytes(request.file))
            association.answer(request, 0xC000, "Why.")
        ours.shutdown(socket.SHUT_WR)
        answers, bodies = theirs.makefile("rb"), []
        while head := answers.read(6):
            bodies.append(answers.read(int.from_bytes(head[2:])))
    return files, bodies[1:]


@pytest.mark.parametrize(
    "sent",
    [
        pdu((1, 3, command())) + pdu((1, 2, b"abcd")),
        pdu((1, 3, command()), (1, 0, b"ab"), (1, 0, b""), (1, 2, b"cd")),
        pdu((1, 1, command()[:9])) + pdu((1, 3, command()[9:]), (1, 0, b"abcd")) + pdu((1, 2, b"")),
    ],
)
def test_a_message_is_the_same_however_it_is_cut_and_its_file_is_pynetdicoms(sent):
    meta = create_file_meta(
        sop_class_uid=CONTEXT[0], sop_instance_uid=uid.UID("1.2.3"), transfer_syntax=CONTEXT[1]
    )
    files, _ = exchange(2 * sent + RELEASE)
    assert files == 2 * [bytes(128) + b"DICM" + encode_file_meta(meta) + b"abcd"]


def test_a_caller_whose_context_has_no_syntax_is_known_before_it_is_cut_off():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(greeting(0, []))
        association = Association(ours, 1)
        assert association.terms.caller == "A"
        with pytest.raises(Broken):
            association.accept(1, lambda _: True)


def test_an_answer_is_cut_to_the_callers_largest_pdu():
    _, bodies = exchange(pdu((1, 3, command()), (1, 2, b"ab")) + RELEASE, largest_pdu=40)
    assert max(map(len, bodies)) == 40 and [body[5] for body in bodies[-2:]] == [1, 3]
    encoded = b"".join(body[6:] for body in bodies)
    answer = read_dataset(BytesIO(encoded), True, True)
    assert (answer.CommandField, answer.MessageIDBeingRespondedTo) == (0x8001, 7)
    assert (answer.Status, answer.ErrorComment, answer.AffectedSOPInstanceUID) == (
        0xC000,
        "Why.",
        "1.2.3",
    )
    assert answer.CommandGroupLength == len(encoded) - 12


@pytest.mark.parametrize(
    "sent",
    [
        pdu((1, 2, b"data with no command")),
        pdu((3, 3, command()), (3, 2, b"in a context that was never agreed")),
        pdu((1, 3, command()), (3, 2, b"in another context")),
        pdu((1, 3, command()), (1, 0, b"released in the middle")),
        pdu((1, 3, command(CommandField=0x0020)), (1, 2, b"a query")),
        pdu((1, 3, command(CommandDataSetType=0x0101))),
        pdu((1, 3, command(AffectedSOPInstanceUID="")), (1, 2, b"")),
        pdu((1, 3, b"\xff" * 30)),
        pdu(*[(1, 1, bytes(1000))] * 20),
        b"\x04\0\0\0\0\x08\0\0\0\xff\x01\x03ab",
        b"\x04\0\0\0\0\x03abc",
        greeting(0),
    ],
    ids=range(12),
)
def test_a_break_of_the_protocol_ends_the_association(sent):
    with pytest.raises(Broken):
        exchange(sent + RELEASE)
