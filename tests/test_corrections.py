"""Series that come again, and results that are held or taken back. A real node and model."""

import socket
from functools import partial

import pytest
from pydicom import dcmread

from node.config import Peer
from node.sender import Sender
from node.stand_in import LOOPBACK, free_port, stand_in_pacs
from tests.programs import HILUM, Node, call, dciodvfy_errors, program, storescu, wait_for
from tests.scans import edit, rejected_by
from tests.variants import each


def uids(paths):
    return {dcmread(path).SOPInstanceUID for path in paths}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The `kept` route goes to a peer that never answers, so retention leaves its studies."""
    folder, port = tmp_path_factory.mktemp("node"), free_port()
    with socket.create_server((LOOPBACK, 0)) as silent:
        node = Node(
            folder,
            port,
            node="keep_days = 0",
            peer="rejection_notes = true",
            route='when.attributes.StationName = ""',
        )
        with node.config.open("a") as config:
            config.write(
                f'[peers.dead]\nae_title = "DEAD"\nhost = "{LOOPBACK}"\n'
                f"port = {silent.getsockname()[1]}\n"
                '[[routes]]\nname = "kept"\npipeline = "liver"\ndeliver_to = ["dead", "pacs"]\n'
                'when.attributes.StationName = "KEPT"\n'
            )
        with stand_in_pacs(folder / "pacs", port) as stored, node.running():
            yield node, stored
    assert not any(word in node.log for word in ("Synthetic", "SYNTHETIC", "RIGHT", "Traceback"))


@pytest.fixture
def node(running):
    return running[0]


@pytest.fixture
def stored(running):
    running[1].clear()
    return running[1]


def send_and_wait(node, send):
    """The jobs that came of it."""
    before = len(node.rows("jobs"))
    send()
    wait_for(lambda: before < len(node.finished_jobs()) == len(node.rows("jobs")))
    return node.rows("jobs")[before:]


def send_compressed(node, paths):
    sent = storescu(node.port, *paths, options=["-xs"])
    assert sent.returncode == 0, sent.stderr


def await_retention(node):
    wait_for(lambda: not node.rows("series")[-1]["on_disk"])


def test_a_series_that_comes_again_after_retention_makes_no_second_result(
    node, stored, small_series
):
    paths = small_series()
    send_and_wait(node, lambda: node.send(paths))
    edit(paths, IssuerOfPatientID="Added by the archive", PatientName="Synthetic^Series^^^")
    for path in paths:
        call(program("dcmcjpeg"), path, path, check=True)
    for part in (paths, paths[3:]):
        await_retention(node)
        liver, _ = send_and_wait(node, lambda p=part: send_compressed(node, p))
        assert liver["reason"] == "It has come before, and had its result then."
    assert len(stored) == 2


def test_late_slices_give_a_result_that_names_the_first(node, stored, small_series):
    paths = small_series(StationName="KEPT")
    node.send(paths[2:])
    wait_for(lambda: len(stored) == 2)
    node.send(paths[:2])
    wait_for(lambda: len(stored) == 4)
    _, old, seg, new = map(dcmread, stored)
    earlier = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert earlier.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert seg.SeriesDescription.startswith("NEW ") and new.SeriesDescription.startswith("NEW ")


def brighter(image, _):
    image.PixelData = (image.pixel_array + 1).tobytes()


@pytest.mark.parametrize("station", ["KEPT", ""], ids=["on disk", "after retention"])
@pytest.mark.parametrize(
    "correct",
    [
        lambda paths: edit(paths, PatientID="RIGHT") or paths[1:],
        lambda paths: edit(paths, StudyInstanceUID=dcmread(paths[0]).SOPInstanceUID) or paths,
        lambda paths: each(paths[20:21], brighter) and paths,
    ],
    ids=["patient", "study", "pixels"],
)
def test_a_corrected_series_withdraws_its_results_and_gets_new_ones(
    node, stored, small_series, correct, station
):
    paths = small_series(StationName=station, SpecificCharacterSet="ISO_IR 100", PatientName="Åse")
    jobs = send_and_wait(node, lambda: node.send(paths))
    wait_for(lambda: len(stored) == 2)
    if not station:
        await_retention(node)
    node.send(correct(paths))
    wait_for(lambda: len(stored) == 5)
    old, _, note, *new = map(dcmread, stored)
    assert rejected_by(stored[2]) == uids(stored[:2]) and len(uids(stored)) == 5
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert dciodvfy_errors(stored[2]) == []
    source = dcmread(paths[1])
    for keyword in ("PatientID", "PatientName", "StudyInstanceUID"):
        assert note.get(keyword) == old.get(keyword)
        assert [result.get(keyword) for result in new] == [source.get(keyword)] * 2
    first = next(job["id"] for job in jobs if job["status"] == "done")
    unsent = [
        d["status"] for d in node.rows("deliveries") if (d["job_id"], d["peer"]) == (first, "dead")
    ]
    assert unsent == ["cancelled"] * 5 * bool(station)


def test_a_correction_counts_whoever_sends_it_and_a_stale_copy_is_held(
    small_series, pacs, pacs_port, tmp_path
):
    scanner = f'[peers.ct]\nae_title = "CT"\nhost = "{LOOPBACK}"'
    paths = small_series(PatientID="WRONG")
    with Node(tmp_path, pacs_port, peer=scanner, route='when.calling_ae = "CT"').running() as node:
        for sender, patient in (("CT", "WRONG"), ("PACS", "RIGHT"), ("CT", "WRONG")):
            edit(paths, PatientID=patient)
            send_and_wait(node, partial(storescu, node.port, *paths, calling=sender))
            wait_for(lambda: "pending" not in node.statuses("deliveries"))
        assert [dcmread(path).PatientID for path in pacs] == ["WRONG"] * 2 + ["RIGHT"] * 2
        assert node.statuses("deliveries")[4:] == ["held"] * 2
        (right,) = node.command("jobs", "--patient-id", "RIGHT")
        assert (right["status"], right["patient_id"]) == ("withdrawn", "RIGHT")


def test_a_scanner_and_its_archive_can_send_one_series_at_once(node, stored, small_series):
    paths = small_series(StationName="KEPT")
    contents = [path.read_bytes() for path in paths]
    sender = Sender("PACS", Peer(ae_title="HILUM", host=LOOPBACK, port=node.port))
    scanner = sender.send(paths)
    for _ in range(18):
        next(scanner)
    edit(paths, IssuerOfPatientID="HOSPITAL")
    node.send(paths)
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    _, kept = send_and_wait(node, lambda: list(scanner))
    assert (kept["status"], len(kept["fingerprint"])) == ("done", 8 * len(paths))
    wait_for(lambda: len(stored) == 2)


def test_an_administrator_holds_releases_resends_and_withdraws(
    small_series, pacs, pacs_port, tmp_path
):
    paths = small_series(AccessionNumber="A1", PatientID="\x1b[2J")
    with Node(tmp_path, pacs_port, route="hold = true").running() as node:
        node.send(paths)
        node.send(small_series(AccessionNumber="A2", Modality="PT"))
        wait_for(lambda: len(node.finished_jobs()) == 2)
        (held,) = node.command("jobs", "list", "--status", "held")
        (dropped,) = node.command("jobs", "--patient-id", "SYNTHETIC")
        assert (held["accession_number"], dropped["status"], pacs) == ("A1", "skipped", [])
        job = str(held["id"])
        table = call(HILUM, "jobs", "--config", node.config, "--accession", "A1").stdout
        assert "\\x1b[2J" in table and "2 held" in table and len(table.splitlines()) == 2

        node.command("jobs", "release", job)
        wait_for(lambda: len(pacs) == 2)
        node.command("jobs", "resend", job, "--peer", "pacs")
        wait_for(lambda: len(pacs) == 4)
        assert len(uids(pacs)) == 2

        wrong = call(HILUM, "jobs", "--config", node.config, "withdraw", "--model", "x").stderr
        assert held["model"] in wrong and len(wrong.splitlines()) == 1
        (withdrawn,) = node.command("jobs", "withdraw", "--model", held["model"])
        assert {each["sop_instance_uid"] for each in withdrawn["to_delete_by_hand"]} == uids(pacs)
        shown = call(HILUM, "jobs", "show", job, "--config", node.config).stdout
        assert all(uid in shown.partition("To delete by hand")[2] for uid in uids(pacs))

        edit(paths, InstitutionName="Added by the archive")
        assert send_and_wait(node, lambda: node.send(paths))[0]["status"] == "skipped"
        again = node.command("jobs", "retry", job)
        wait_for(lambda: node.statuses("jobs")[-1] == "done")
        cancelled = node.command("jobs", "cancel", str(again["id"]))
        assert [delivery["status"] for delivery in cancelled["deliveries"]] == ["cancelled"] * 2
    trail = node.command("audit", "--job", job)
    assert [(entry["actor"].split()[0], entry["action"]) for entry in trail] == [
        ("PACS", "received"),
        ("node", "ran"),
        ("user", "release"),
        *[("node", "stored")] * 2,
        ("user", "resend"),
        *[("node", "stored")] * 2,
        ("user", "withdrawn"),
        *[("user", "to delete by hand")] * 2,
        ("PACS", "received"),
        ("user", "retry"),
        ("node", "ran"),
        ("user", "cancel"),
    ]
    assert LOOPBACK in trail[0]["detail"] and held["model"] in trail[1]["detail"]
