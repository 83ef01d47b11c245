"""Callers and objects past a limit are refused, while a good sender carries on."""

import random
import socket
import struct
import zlib
from contextlib import ExitStack, suppress

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, _config
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.sop_class import Verification

from node.stand_in import LOOPBACK, free_port
from tests.programs import Node, status_of, wait_for
from tests.scans import edit

MEMORY_CAP_KIB = 400 * 1024


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    limits = "max_object_mb = 32\nmax_associations = 3\nidle_seconds = 4"
    with Node(tmp_path_factory.mktemp("node"), free_port(), 600, node=limits).running() as node:
        yield node


@pytest.fixture
def node(limited, small_series):
    yield limited
    limited.send(small_series()[:3])
    assert status_of(limited.process.pid, "VmHWM") < MEMORY_CAP_KIB
    assert "Traceback" not in limited.log and "SYNTHETIC" not in limited.log


def associate(node, sop_class=Verification, syntax=uid.ExplicitVRLittleEndian):
    ae = AE("PACS")
    ae.add_requested_context(sop_class, syntax)
    return ae.associate(LOOPBACK, node.port, ae_title="HILUM")


@pytest.fixture
def store(node, tmp_path, monkeypatch):
    """Sends bytes as a CT's data set, and gives the answer."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)

    def send(encoded, syntax=uid.ExplicitVRLittleEndian):
        meta = create_file_meta(
            sop_class_uid=uid.CTImageStorage, sop_instance_uid=uid.UID("1"), transfer_syntax=syntax
        )
        (tmp_path / "raw").write_bytes(bytes(128) + b"DICM" + encode_file_meta(meta) + encoded)
        association = associate(node, uid.CTImageStorage, syntax)
        answer = association.send_c_store(tmp_path / "raw")
        association.release()
        return answer

    return send


def is_closed(connection, seconds):
    connection.settimeout(seconds)
    with suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


def test_a_header_that_claims_60000_pixels_a_side_is_refused(node, small_series):
    paths = small_series()[:1]
    edit(paths, Rows=60000, Columns=60000)
    assert "0xC000" in node.receipts(paths)[0].reason


def test_a_header_that_claims_a_million_frames_is_refused(node, small_series):
    paths = small_series()[:1]
    edit(paths, NumberOfFrames=10**6)
    assert "0xC000" in node.receipts(paths)[0].reason


def test_a_deflate_bomb_is_refused(store):
    deflater = zlib.compressobj(wbits=-15)
    mebibyte = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    answer = store(mebibyte * 8192, uid.DeflatedExplicitVRLittleEndian)
    assert (answer.Status, answer.ErrorComment) == (0xC000, "It inflates to over 32 MiB.")


@pytest.mark.parametrize("empty_block", [b"", b"\0\0\0\xff\xff"])
def test_a_deflated_slice_is_kept_as_it_came(node, store, small_series, empty_block):
    (path, *_) = small_series()
    start = 144 + dcmread(path).file_meta.FileMetaInformationGroupLength
    deflated = empty_block + zlib.compress(path.read_bytes()[start:], wbits=-15)
    assert (
        store(deflated + bytes(len(deflated) % 2), uid.DeflatedExplicitVRLittleEndian).Status == 0
    )
    assert any(deflated in kept.read_bytes() for kept in node.data.glob("received/*/*"))


@pytest.mark.parametrize("defined", [False, True])
@pytest.mark.parametrize("implicit", [False, True])
def test_deep_nesting_is_refused(store, defined, implicit):
    nested = b""
    for _ in range(2000):
        item = struct.pack("<HHL", 0xFFFE, 0xE000, len(nested) if defined else 2**32 - 1) + nested
        length = struct.pack("<L", len(item) if defined else 2**32 - 1)
        nested = b"\x08\x00\x40\x11" + (b"" if implicit else b"SQ\0\0") + length + item
    answer = store(nested, uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian)
    assert (answer.Status, answer.ErrorComment) == (0xC000, "Its sequences nest over 32 deep.")


def test_millions_of_empty_items_are_refused(store):
    items = struct.pack("<HHL", 0xFFFE, 0xE000, 0) * 2_000_000
    answer = store(b"\x08\x00\x40\x11SQ\0\0\xff\xff\xff\xff" + items)
    assert answer.ErrorComment == "It has over 1,000,000 attributes."


@pytest.mark.parametrize("seed", range(3))
def test_garbage_for_a_data_set_is_refused(store, seed):
    assert store(random.Random(seed).randbytes(10_000)).Status == 0xC000


def test_an_object_over_the_limit_is_cut_off(node, store):
    assert "Status" not in store(bytes(40 * 2**20))
    assert "node.max_object_mb" in node.log


@pytest.mark.parametrize(
    "content",
    [b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\x00\0\0\0\x40" + b"\xaa" * 64],
)
def test_garbage_for_a_greeting_closes_the_connection(node, content):
    with socket.create_connection((LOOPBACK, node.port)) as connection:
        connection.sendall(content)
        assert is_closed(connection, 15)


def test_silent_sockets_keep_no_peer_out_and_are_closed(node, small_series):
    with ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection((LOOPBACK, node.port))) for _ in range(200)
        ]
        for stalled in silent[-5:]:
            stalled.sendall(b"\x01\x00\x00")
        node.send(small_series())
        assert all(is_closed(connection, 15) for connection in silent)
    wait_for(lambda: status_of(node.process.pid, "Threads") < 20)


def test_one_association_too_many_is_told_to_try_later_and_idle_ones_are_aborted(node):
    *idle, extra = (associate(node) for _ in range(4))
    assert all(association.is_established for association in idle)
    assert extra.is_rejected and extra.acceptor.primitive.result_str == "Rejected Transient"
    wait_for(lambda: all(association.is_aborted for association in idle))
