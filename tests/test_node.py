"""`hilum serve` as a process, over real sockets."""

import os
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import ComprehensiveSRStorage, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from dicom_io.nifti import read_nifti
from dicom_io.seg import read_seg
from dicom_io.synthetic import TOF, write_series
from node.config import Peer
from node.sender import Sender
from node.stand_in import LOOPBACK, free_port, stand_in_pacs
from tests.programs import (
    HILUM,
    Node,
    Orthanc,
    call,
    dciodvfy_errors,
    points_by_dcmqi,
    program,
    storescu,
    wait_for,
)
from tests.scans import edit, read, series_in, value_at


def send(node, paths):
    receipts = Sender("PACS", Peer(ae_title="HILUM", host=LOOPBACK, port=node.port)).send(paths)
    assert [problem for _, problem in receipts] == [None] * len(paths)


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


@pytest.fixture(scope="module")
def idle_node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node"), free_port()).running() as node:
        yield node


@pytest.fixture
def pacs_port():
    return free_port()


@pytest.fixture
def pacs(tmp_path, pacs_port):
    with stand_in_pacs(tmp_path / "pacs", pacs_port) as stored:
        yield stored


@pytest.mark.parametrize(
    ("calling", "called", "answer"),
    [
        ("PACS", "HILUM", ""),
        ("STRANGER", "HILUM", "Calling AE Title Not Recognized"),
        ("PACS", "OTHER", "Called AE Title Not Recognized"),
    ],
)
def test_only_a_peer_gets_an_echo(idle_node, calling, called, answer):
    echo = call(program("echoscu"), "-aet", calling, "-aec", called, LOOPBACK, idle_node.port)
    assert (echo.returncode == 0) == (not answer)
    assert answer in echo.stderr


def test_a_peers_title_from_another_address_is_turned_away(idle_node):
    ae = AE("PACS")
    ae.add_requested_context(Verification)
    association = ae.associate(
        LOOPBACK, idle_node.port, ae_title="HILUM", bind_address=("127.0.0.2", 0)
    )
    assert association.is_rejected


def test_a_second_node_on_the_same_data_folder_is_refused(idle_node):
    other = idle_node.config.with_name("other.toml")
    other.write_text(idle_node.config.read_text().replace(str(idle_node.port), str(free_port())))
    second = call(HILUM, "serve", "--config", other)
    assert second.stderr == f"Error: Another node is using {idle_node.data}.\n"


def test_real_series_go_from_storescu_into_their_studies_in_orthanc(real_dicom, tmp_path):
    folders = [path for path in real_dicom.glob("liver_ct_*/*") if path.is_dir()]
    sources = {uid: paths for folder in folders for uid, paths in series_in(folder).items()}
    with Orthanc(tmp_path / "orthanc").running() as orthanc:
        assert storescu(orthanc.port, *folders, called="PACS").returncode == 0
        with Node(tmp_path, orthanc.port).running() as node:
            assert storescu(node.port, *folders).returncode == 0
            wait_for(lambda: [d["status"] for d in node.rows("deliveries")] == ["stored"] * 6)
        assert len(orthanc.json("/patients")) == len(orthanc.json("/studies")) == 3
        for study in orthanc.json("/studies"):
            listed = orthanc.json(f"/studies/{study}/series")
            series = {entry["MainDicomTags"]["Modality"]: entry for entry in listed}
            assert len(listed) == 3
            for kind in ("SEG", "SR"):
                content = orthanc.get(f"/instances/{series[kind]['Instances'][0]}/file")
                (tmp_path / kind).write_bytes(content)
                assert dciodvfy_errors(tmp_path / kind) == []
            paths = sources[series["CT"]["MainDicomTags"]["SeriesInstanceUID"]]
            image, labels = read(paths)[1], read_seg(tmp_path / "SEG", paths).labels
            points = points_by_dcmqi(tmp_path / "SEG", tmp_path / study)
            assert sorted(points) == list(range(1, 9))
            for number, lps_mm in points.items():
                assert len(lps_mm) == np.count_nonzero(labels.voxels == number)
                assert (value_at(labels, lps_mm) == number).all()
                assert 60 < np.median(value_at(image, lps_mm)) < 180
    assert "CRLM" not in node.log and "HCC" not in node.log


def test_the_real_tof_goes_from_storescu_into_orthanc(shared, tmp_path):
    write_series(read_nifti(shared / "willis/real/tof_head.nii.gz"), tmp_path / "tof", TOF)
    with (
        Orthanc(tmp_path / "orthanc").running() as orthanc,
        Node(tmp_path, orthanc.port, pipelines=("liver", "willis")).running() as node,
    ):
        assert storescu(node.port, tmp_path / "tof").returncode == 0
        wait_for(lambda: [d["status"] for d in node.rows("deliveries")] == ["stored"] * 2)
        assert [job["status"] for job in node.rows("jobs")] == ["skipped", "done"]
        (study,) = orthanc.json("/studies")
        listed = orthanc.json(f"/studies/{study}/series")
        assert sorted(entry["MainDicomTags"]["Modality"] for entry in listed) == ["SEG", "SR"]


def test_a_gap_is_refused_and_the_late_slice_brings_one_result(
    phantom_files, pacs, pacs_port, tmp_path
):
    with Node(tmp_path, pacs_port).running() as node:
        send(node, phantom_files[:50] + phantom_files[51:])
        (refused,) = wait_for(node.finished_jobs)
        assert refused["status"] == "refused" and "Slices are missing" in refused["reason"]
        send(node, phantom_files[50:51])
        wait_for(lambda: len(pacs) == 2)
        send(node, [*phantom_files, *pacs])
        wait_for(lambda: "came again unchanged" in node.log)
        assert [job["status"] for job in node.rows("jobs")] == ["refused", "done"]
        assert node.log.count("Dropping objects") == 2
        assert len(list(node.data.glob("received/*/*"))) == len(phantom_files)
    assert [dcmread(path).Modality for path in pacs] == ["SEG", "SR"]


def test_what_was_acknowledged_survives_a_kill_and_an_outage(phantom_files, pacs_port, tmp_path):
    node = Node(tmp_path, pacs_port, quiet_seconds=2)
    with node.running():
        worker = node.worker_pid()
        send(node, phantom_files)
    wait_for(lambda: not is_running(worker))
    with node.running():
        wait_for(lambda: [d["failures"] > 0 for d in node.rows("deliveries")] == [True, True])
        assert "No answer from" in node.log
    with stand_in_pacs(tmp_path / "pacs", pacs_port) as stored, node.running():
        wait_for(lambda: len(stored) == 2)
        assert len(node.rows("jobs")) == 1


def test_a_worker_that_dies_in_a_job_is_replaced(phantom_files, pacs, pacs_port, tmp_path):
    with Node(tmp_path, pacs_port).running() as node:
        os.kill(node.worker_pid(), signal.SIGSTOP)
        send(node, phantom_files)
        wait_for(lambda: [job["status"] for job in node.rows("jobs")] == ["running"])
        os.kill(node.worker_pid(), signal.SIGKILL)
        wait_for(lambda: len(pacs) == 2)


def test_sigterm_stops_a_busy_node_and_its_job_resumes(phantom_files, pacs, pacs_port, tmp_path):
    node = Node(tmp_path, pacs_port)
    with node.running(), socket.create_connection((LOOPBACK, node.port)) as stalled:
        stalled.sendall(b"\x01\x00\x00\x00\x01\x00")
        worker = node.worker_pid()
        os.kill(worker, signal.SIGSTOP)
        send(node, phantom_files)
        wait_for(lambda: [job["status"] for job in node.rows("jobs")] == ["running"])
        os.killpg(node.process.pid, signal.SIGTERM)
        assert node.process.wait(15) == 0
        assert node.log.endswith("Stopped.\n") and "Traceback" not in node.log
        assert not is_running(worker)
    with node.running():
        wait_for(lambda: len(pacs) == 2)
        assert [(job["status"], job["failures"]) for job in node.rows("jobs")] == [("done", 0)]


def test_an_object_without_a_series_is_rejected(idle_node, phantom_files):
    edit(phantom_files[:1], SeriesInstanceUID=None)
    node = Peer(ae_title="HILUM", host=LOOPBACK, port=idle_node.port)
    ((_, problem),) = Sender("PACS", node).send(phantom_files[:1])
    assert "0xC000" in problem


def test_a_peer_that_takes_no_seg_still_gets_the_report(phantom_files, liver, pacs_port, tmp_path):
    files = liver.process(phantom_files, tmp_path).files
    ae = AE("PACS")
    ae.add_supported_context(ComprehensiveSRStorage, ImplicitVRLittleEndian)
    coerced = [(evt.EVT_C_STORE, lambda _: 0xB000)]
    ae.start_server((LOOPBACK, pacs_port), block=False, evt_handlers=coerced)
    try:
        sender = Sender("HILUM", Peer(ae_title="PACS", host=LOOPBACK, port=pacs_port))
        receipts = dict(sender.send([tmp_path / "lost.dcm", *files.values()]))
    finally:
        ae.shutdown()
    assert "missing or damaged" in receipts[tmp_path / "lost.dcm"]
    assert receipts[files["seg"]] == "The peer does not take Segmentation Storage."
    assert receipts[files["sr"]] is None
