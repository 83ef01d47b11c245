"""Hilum's own DICOMweb, through dicomweb-client and plain HTTP."""

import socket
from io import BytesIO

import numpy as np
import pytest
import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, dcmread, uid

from dicom_io.synthetic import CT, write_series
from node.stand_in import LOOPBACK, free_port
from tests.programs import Node, status_of, wait_for
from tests.scans import edit, oblique_volume, small_abdomen
from tests.variants import VARIANTS

PATIENT = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "Sørensen^Åse",
    "PatientID": "100%_A",
    "StudyDate": "20270104",
}
MULTIPART = 'multipart/related; type="application/dicom"; boundary=b'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    takes = 'takes = ["seg", "sr", "images"]'
    folder = tmp_path_factory.mktemp("node")
    with (
        Node(folder, free_port(), node="max_object_mb = 256", peer=takes).with_web().running() as n
    ):
        yield n
    assert not any(word in n.log for word in ("rensen", "100%", "Traceback", "failed with"))


@pytest.fixture(scope="module")
def http(node):
    with requests.Session() as session:
        session.trust_env = False
        session.headers.update(node.authorization)
        yield session


@pytest.fixture(scope="module")
def client(node, http):
    return DICOMwebClient(node.dicomweb, http)


@pytest.fixture(scope="module")
def source(node, client, tmp_path_factory):
    """Stored by STOW-RS, and done. Its slices are 55 by 71, so no SEG frame ends on a byte."""
    scan = small_abdomen().crop((slice(None), slice(55), slice(71)))
    images = list(map(dcmread, write_series(scan, tmp_path_factory.mktemp("ct"), CT | PATIENT)))
    assert len(client.store_instances(images).ReferencedSOPSequence) == len(images)
    wait_for(lambda: "done" in node.statuses("jobs"))
    return images


def uids_of(image):
    return image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID


def body(*parts):
    for part in parts:
        yield b"--b\r\nContent-Type: application/dicom\r\n\r\n"
        yield part
        yield b"\r\n"
    yield b"--b--\r\n"


def post(node, http, content, path="/studies"):
    return http.post(node.dicomweb + path, content, headers={"Content-Type": MULTIPART})


@pytest.mark.parametrize("path", ["", "/", "/studies", "/studies/", "/studies/1/metadata"])
@pytest.mark.parametrize(
    "authorization", [None, "Bearer wrong", "Bearer", "Basic Og==", "Bearer é"]
)
def test_without_the_token_the_answer_is_401(node, http, path, authorization):
    for method in (http.get, http.post):
        answer = method(node.dicomweb + path, headers={"Authorization": authorization})
        assert (answer.status_code, answer.history) == (401, [])


def test_it_listens_on_loopback_alone_and_makes_a_private_token(node):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", node.web_port))
    assert node.config.with_name("token").stat().st_mode & 0o77 == 0


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({"PatientID": "100%_A"}, True),
        ({"00100020": "100*"}, True),
        ({"PatientID": "1%"}, False),
        ({"PatientID": "' OR 1=1 --"}, False),
        ({"PatientName": "sørensen^?se"}, True),
        ({"StudyDate": "20270104"}, True),
        ({"StudyDate": "20270101-"}, True),
        ({"StudyDate": "-20270103"}, False),
        ({"ModalitiesInStudy": "MR,SEG"}, True),
        ({"ModalitiesInStudy": "MR"}, False),
    ],
)
def test_a_study_is_found_by_its_attributes(client, source, filters, found):
    studies = map(Dataset.from_json, client.search_for_studies(search_filters=filters))
    assert (source[0].StudyInstanceUID in [study.StudyInstanceUID for study in studies]) == found


def test_sources_and_results_are_listed_and_paged(client, source):
    study, series, _ = uids_of(source[0])
    (match,) = client.search_for_studies(search_filters={"StudyInstanceUID": study})
    match = Dataset.from_json(match)
    assert (match.PatientName, match.ModalitiesInStudy) == (
        "Sørensen^Åse",
        ["CT", "OT", "SEG", "SR"],
    )
    assert (match.NumberOfStudyRelatedSeries, match.NumberOfStudyRelatedInstances) == (4, 36 + 5)
    listed = map(Dataset.from_json, client.search_for_series(study))
    assert sorted((each.SeriesNumber, each.SeriesDescription) for each in listed)[1:] == [
        (9001, "Liver segments (AI, unverified, research)"),
        (9002, "Liver segments: report (AI, unverified, research)"),
        (9003, "Liver segments: images (AI, unverified, research)"),
    ]
    pages = [client.search_for_instances(study, series, limit=20, offset=n) for n in (0, 20, 40)]
    assert list(map(len, pages)) == [20, 16, 0]
    found = {Dataset.from_json(each).SOPInstanceUID for page in pages for each in page}
    assert found == {image.SOPInstanceUID for image in source}
    (seventh,) = client.search_for_instances(study, series, search_filters={"InstanceNumber": 7})
    assert Dataset.from_json(seventh).SOPInstanceUID == source[6].SOPInstanceUID


@pytest.mark.parametrize("query", ["limit=-1", "Colour=red", "StudyDate=today", "KVP=120"])
def test_a_query_that_cannot_be_answered_is_refused_not_widened(node, http, query):
    assert http.get(f"{node.dicomweb}/studies?{query}").status_code == 400


def test_instances_metadata_and_frames_come_back_as_they_went_in(node, http, client, source):
    study, series, instance = uids_of(source[3])
    assert client.retrieve_instance(study, series, instance) == source[3]
    assert len(client.retrieve_study(study)) == 36 + 5
    metadata = Dataset.from_json(client.retrieve_instance_metadata(study, series, instance))
    assert metadata.PatientName == "Sørensen^Åse" and "PixelData" not in metadata
    assert client.retrieve_instance_frames(study, series, instance, [1]) == [source[3].PixelData]
    for path in (f"{study}/series/{series}/instances/{instance}/frames/2", f"1.2/series/{series}"):
        assert http.get(f"{node.dicomweb}/studies/{path}").status_code == 404


def test_the_frames_of_a_seg_begin_on_a_byte(client, source):
    (seg,) = (i for i in client.retrieve_study(source[0].StudyInstanceUID) if i.Modality == "SEG")
    numbers = [1, 2, 9, seg.NumberOfFrames]
    for number, frame in zip(
        numbers, client.retrieve_instance_frames(*uids_of(seg), numbers), strict=True
    ):
        bits = np.unpackbits(np.frombuffer(frame, np.uint8), count=55 * 71, bitorder="little")
        assert (bits == seg.pixel_array[number - 1].ravel()).all()


@pytest.mark.parametrize("name", ["implicit", "big_endian", "deflated", "jpeg_ls", "jpeg_lossless"])
def test_another_syntax_comes_as_stored_or_as_explicit(node, http, client, name, tmp_path):
    path = VARIANTS[name](oblique_volume(0), tmp_path, CT)[0]
    assert post(node, http, body(path.read_bytes())).status_code == 200
    image = dcmread(path)
    as_stored, explicit = (
        client.retrieve_instance(*uids_of(image), media_types=(("application/dicom", syntax),))
        for syntax in ("*", uid.ExplicitVRLittleEndian)
    )
    assert as_stored.file_meta.TransferSyntaxUID == image.file_meta.TransferSyntaxUID
    assert explicit.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert (explicit.pixel_array == image.pixel_array).all()
    octets = ("application/octet-stream",)
    (frame,) = client.retrieve_instance_frames(*uids_of(image), [1], media_types=octets)
    assert frame == image.pixel_array.astype("<i2").tobytes()


def test_a_search_gives_the_patient_that_was_stored_last(node, client, small_series):
    image = dcmread(small_series(SpecificCharacterSet="ISO_IR 192")[0])
    for name in ("Wrong^One", "Yamada^Tarou=山田^太郎"):
        image.PatientName = name
        client.store_instances([image])
    for name in ("Yamada^Tarou", "山田^太郎"):
        (found,) = map(
            Dataset.from_json, client.search_for_studies(search_filters={"PatientName": name})
        )
        assert found.RetrieveURL == f"{node.dicomweb}/studies/{image.StudyInstanceUID}"


def test_each_part_has_its_own_answer(node, http, small_series):
    good, huge, *_ = small_series()
    edit([huge], Rows=60000)
    answer = post(node, http, body(good.read_bytes(), b"junk", b"", huge.read_bytes()))
    receipts = Dataset.from_json(answer.json())
    assert answer.status_code == 202 and len(receipts.ReferencedSOPSequence) == 1
    assert [item.FailureReason for item in receipts.OtherFailuresSequence] == [0xC000] * 3
    elsewhere = post(node, http, body(good.read_bytes()), "/studies/1.2.3")
    (failed,) = Dataset.from_json(elsewhere.json()).FailedSOPSequence
    assert elsewhere.status_code == 409
    assert failed.ReferencedSOPInstanceUID == dcmread(good).SOPInstanceUID


def test_a_body_that_is_cut_short_keeps_no_part_of_a_file(node, http, small_series):
    kept = set(node.data.glob("*/**/*.dcm"))
    content = b"".join(body(small_series()[0].read_bytes()))
    assert post(node, http, content[:-2000]).status_code == 400
    assert http.post(node.dicomweb + "/studies", content).status_code == 415
    assert set(node.data.glob("*/**/*.dcm")) == kept and not list(node.data.glob("partial/*"))


def test_a_large_request_is_streamed(node, http, small_series):
    image, encoded = dcmread(small_series()[0]), BytesIO()
    image.Rows = image.Columns = 4096
    image.NumberOfFrames, image.PixelData = 6, bytes(6 * 2 * 4096**2)
    image.save_as(encoded)
    before_kib = status_of(node.process.pid, "VmHWM")
    answer = post(node, http, body(encoded.getvalue(), encoded.getvalue() + bytes(2**26 + 2)))
    receipts = Dataset.from_json(answer.json())
    assert len(receipts.ReferencedSOPSequence) == len(receipts.FailedSOPSequence) == 1
    assert status_of(node.process.pid, "VmHWM") - before_kib < 30_000


def test_a_withdrawn_result_is_no_longer_served(node, client, source):
    (job,) = node.command("jobs", "--status", "done")
    node.command("jobs", "withdraw", str(job["id"]))
    assert {image.Modality for image in client.retrieve_study(source[0].StudyInstanceUID)} == {"CT"}


def test_a_silent_socket_is_closed(node):
    with socket.create_connection((LOOPBACK, node.web_port), 20) as connection:
        connection.sendall(b"GET /dicom")
        assert connection.recv(1) == b""
