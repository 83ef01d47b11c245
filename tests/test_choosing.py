"""Which series of a study is taken, and why the others are not."""

import json
import shutil
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, dcmread
from pydicom.data import get_testdata_file
from scipy import ndimage

from dicom_io.acquisition import Acquisition
from dicom_io.frames import Frame
from dicom_io.identity import read_filing
from dicom_io.nifti import read_nifti, write_nifti
from dicom_io.seg_reading import read_seg
from dicom_io.synthetic import write_series
from dicom_io.volume import Volume
from node.config import Conditions
from node.routing import RouteFilter
from node.stand_in import free_port, stand_in_pacs
from pipelines.liver.choice import stated_phase
from pipelines.liver.pipeline import analyse
from pipelines.offers import Earlier, Offer
from pipelines.willis.choice import objection
from tests.programs import HILUM, Node, call, wait_for
from tests.scans import all_positions, dice, edit, oblique_volume, read, series_in
from tests.variants import reordered

STUDY = "1.2.3"
TOF_TIMING = {"Modality": "MR", "ScanningSequence": "GR", "RepetitionTime": 22, "EchoTime": 3.5}


def frame(**attributes):
    header = Dataset()
    header.update(attributes)
    return Frame(header)


def without_contrast(scan):
    """Whatever took up contrast goes back to soft tissue. Bone and noise stay."""
    smooth = ndimage.gaussian_filter(scan.voxels.astype(np.float32), 1 / scan.grid.spacing_mm)
    uptake = np.where(smooth < 300, 0.9 * (smooth - 48).clip(0), 0)
    return Volume(scan.voxels - uptake, scan.affine)


@pytest.fixture
def series(phantom, tmp_path):
    def write(name, scan=phantom, **attributes):
        paths = write_series(scan, tmp_path / "in" / name)
        edit(paths, **{"StudyInstanceUID": STUDY, "SeriesDescription": None} | attributes)
        return paths

    return write


def choose(processor, folder, *many):
    return processor.choose(
        [Offer(paths=paths, out=folder / str(n)) for n, paths in enumerate(many)]
    )


@pytest.mark.parametrize(
    ("attributes", "phase"),
    [
        ({"SeriesDescription": "Abdomen nativ 3.0"}, "unenhanced"),
        ({"SeriesDescription": "FOIE_ARTERIEL"}, "arterial"),
        ({"SeriesDescription": "Oberbauch pv 1.0 I30f"}, "portal venous"),
        ({"SeriesDescription": "肝 門脈相"}, "portal venous"),
        ({"SeriesDescription": "LIVER 3 PHASE (AP)"}, None),
        ({"SeriesDescription": "art + portal"}, None),
        ({"SeriesDescription": "Heart, part 2"}, None),
        ({"SeriesDescription": "Abd with IV without oral"}, None),
        ({"SeriesDescription": "ABD/PEL W/WO"}, None),
        ({"SeriesDescription": "Pre TACE liver, portable"}, None),
        ({"SeriesDescription": "LIVER PRE 5.0"}, "unenhanced"),
        ({"SeriesDescription": "Late 3 min"}, "delayed"),
        ({"ContrastBolusStartTime": "101500", "AcquisitionTime": "101610.5"}, "portal venous"),
        ({"ContrastBolusStartTime": "101500", "AcquisitionTime": "101530"}, "arterial"),
    ],
)
def test_the_phase_that_a_header_states(attributes, phase):
    assert stated_phase(Acquisition.of(frame(**attributes))) == phase


def test_the_images_tell_the_phase_of_real_series_and_an_only_unenhanced_one_is_taken(
    real_dicom, liver
):
    for paths in series_in(real_dicom / "liver_ct_crlm").values():
        scan = read(paths)[1]
        venous, plain = (analyse(each, liver.model) for each in (scan, without_contrast(scan)))
        assert (venous.summary["phase"], venous.provisional) == ("portal venous", False)
        assert (plain.summary["phase"], plain.provisional) == ("unenhanced", True)
        assert "Phase: unenhanced, judged from the images. Slices: 5 mm apart." in plain.remarks
        assert dice(plain.labels.voxels > 0, venous.labels.voxels > 0) > 0.9


def test_the_original_axial_portal_whole_stack_is_taken(series, phantom, liver, tmp_path):
    outcomes = choose(
        liver,
        tmp_path,
        series("plain", without_contrast(phantom)),
        series("arterial", SeriesDescription="arteriell"),
        series("coronal", reordered(phantom, (1, 0, 2)), ImageType=["DERIVED", "SECONDARY"]),
        series("chest", phantom.crop((slice(58, None), slice(None), slice(None)))),
        series("portal"),
    )
    assert [outcome.status for outcome in outcomes] == ["skipped"] * 3 + ["refused", "done"]
    assert outcomes[0].reason == "A better series of its study was taken."


def test_a_reformat_is_taken_if_it_is_all_that_is_usable(series, phantom, liver, tmp_path):
    coronal = series("coronal", reordered(phantom, (1, 0, 2)), ImageType=["DERIVED", "SECONDARY"])
    axial = series("axial")
    outcomes = choose(liver, tmp_path, axial[:40] + axial[41:], coronal)
    assert [outcome.status for outcome in outcomes] == ["refused", "done"]


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "AcquisitionTime"])
def test_two_phases_in_one_series_are_split_and_the_better_taken(
    series, phantom, liver, keyword, tmp_path
):
    plain = series("plain", without_contrast(phantom), **{keyword: "10"})
    first = dcmread(plain[0])
    same = {key: first.get(key) for key in ("SeriesInstanceUID", "FrameOfReferenceUID")}
    portal = series("portal", **same, **{keyword: "11"})
    outcome = liver.process(plain + portal, tmp_path)
    assert outcome.summary["phase"] == "portal venous"
    used = read_seg(outcome.files["seg"], plain + portal).stack.frames
    assert [frame.header.filename for frame in used] == list(map(str, portal))


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"SeriesDescription": "arterial"}, {"SeriesDescription": "nativ + KM"}),
        ({}, {"SeriesDescription": "portal"}),
        ({"ConvolutionKernel": "B70f"}, {"ConvolutionKernel": "B30f"}),
    ],
)
def test_of_two_enhanced_series_the_better_is_taken(series, liver, worse, better, tmp_path):
    outcomes = choose(liver, tmp_path, series("worse", **worse), series("better", **better))
    assert [outcome.status for outcome in outcomes] == ["skipped", "done"]
    assert outcomes[1].summary["phase"] == "portal venous"


def test_an_unlabelled_reformat_does_not_beat_its_arterial_source(series, phantom, liver, tmp_path):
    coronal = series("coronal", reordered(phantom, (1, 0, 2)), ImageType=["DERIVED", "SECONDARY"])
    outcomes = choose(liver, tmp_path, coronal, series("axial", SeriesDescription="arterial"))
    assert [outcome.status for outcome in outcomes] == ["skipped", "done"]


@pytest.mark.parametrize(("brighter_hu", "status"), [(2, "skipped"), (15, "done")])
def test_only_a_clearly_brighter_liver_replaces_a_result(
    series, phantom, liver, brighter_hu, status, tmp_path
):
    first = liver.process(series("first"), tmp_path)
    report, _ = read_filing(first.files["sr"])
    earlier = Earlier(merit=first.merit, fingerprint=first.fingerprint, report=report)
    paths = series("second", Volume(phantom.voxels + brighter_hu, phantom.affine))
    assert liver.choose([Offer(paths=paths, out=tmp_path)], earlier)[0].status == status


def test_the_report_says_why_a_better_stack_of_its_series_was_left(series, liver, tmp_path):
    same = {"SeriesInstanceUID": "1.2.3.4", "FrameOfReferenceUID": "1.2.3.5"}
    whole, gapped = (series(str(n), AcquisitionNumber=n, **same) for n in (1, 2))
    outcome = liver.process(whole + gapped[:40] + gapped[41:], tmp_path)
    assert b"Another stack of the series was left. Slices are" in outcome.files["sr"].read_bytes()


@pytest.mark.slow
def test_none_of_the_thirty_scans_is_refused(shared, liver):
    paths = sorted((shared / "liver/ct/imagesTr").iterdir())
    volumes_ml = [
        analyse(read_nifti(path), liver.model).summary["liver_volume_ml"] for path in paths
    ]
    assert len(volumes_ml) == 30 and min(volumes_ml) > 1000


def test_a_real_chest_is_refused(shared, liver, tmp_path):
    chest = read_nifti(shared / "liver/ct/imagesTr/lits004.nii.gz")
    liver_slices = read_nifti(shared / "liver/ct/labelsTr/lits004.nii.gz").voxels.any(axis=(1, 2))
    top = np.flatnonzero(liver_slices)[-1]
    for start in (top - 20, top - 4):
        paths = write_series(
            chest.crop((slice(start, None), slice(None), slice(None))), tmp_path / str(start)
        )
        assert liver.process(paths, tmp_path).status == "refused"


def test_every_real_tof_header_is_taken_with_or_without_its_description(shared):
    headers = json.loads((shared / "dicom/tof_headers.json").read_text())
    assert len(headers) == 26
    for header in headers:
        for description in (header["SeriesDescription"], ""):
            image = frame(
                **{key: header.get(key) for key in ("Modality", "ImageType", "SequenceName")},
                **{key: header[key].split("_") for key in ("ScanningSequence", "SequenceVariant")},
                **{key: round(1000 * header[key], 3) for key in ("RepetitionTime", "EchoTime")},
                SeriesDescription=description,
            )
            assert objection(Acquisition.of(image)) is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"Modality": "CT"}, "this is CT"),
        ({"ScanningSequence": ["GR", "IR"], "RepetitionTime": 2300}, "inversion"),
        ({"RepetitionTime": 7.5}, "repetition time of 7.5"),
        ({"SeriesDescription": "3D_T1_FFE"}, "T1"),
        ({"RepetitionTime": 28, "EchoTime": 20}, "echo time of 20"),
        ({"ScanningSequence": "EP"}, "echo planar"),
        ({"SequenceName": "*fl3d1_v30"}, "phase contrast"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M_PCA", "M", "PCA"]}, "M_PCA"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP_SAG"]}, "MIP_SAG"),
    ],
)
def test_other_mr_is_not_taken(change, reason):
    assert reason in objection(Acquisition.of(frame(**TOF_TIMING | change)))


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ({"attributes": {"BodyPartExamined": ["head", "abd*"], "ImageType": "PRIMARY"}}, None),
        ({"attributes": {"StationName": "CT1"}}, "when.attributes.StationName"),
        ({"calling_ae": ["CT1", "PACS"], "max_study_age_days": 3}, None),
        ({"attributes": {"KVP": 120, "00100020": "SYN*"}}, None),
        ({"attributes": {"00191010": "x"}}, "when.attributes.00191010"),
        ({"calling_ae": "CT1"}, "when.calling_ae"),
        ({"max_study_age_days": 2}, "when.max_study_age_days"),
        ({"min_slices": 96, "max_slices": 96, "max_thickness_mm": 3.0}, None),
        ({"min_slices": 97}, "96 slices, 3 mm apart, fail when.min_slices"),
        ({"max_thickness_mm": 2.5}, "when.max_thickness_mm"),
    ],
)
def test_a_condition_passes_or_is_named(when, reason, series):
    stack, _ = read(series("ct", BodyPartExamined="ABDOMEN", StudyDate="20270101", KVP="120.0"))
    conditions = RouteFilter(Conditions(**when), ["PACS"], date(2027, 1, 4))
    said = conditions.of_frame(stack.frames[0]) or conditions.of_stack(stack)
    assert (said is None) if reason is None else (reason in said)


def test_hilum_route_explains_each_series(series, tmp_path):
    series("a", SeriesDescription="arterial")
    series("b", SeriesDescription="venous")
    series("c", Modality="PT")
    node = Node(tmp_path, free_port())
    thin = '[[routes]]\nname = "thin"\npipeline = "liver"\ndeliver_to = ["pacs"]\n'
    thin += "when.max_thickness_mm = 1\n"
    node.config.write_text(node.config.read_text() + thin)
    lines = call(
        HILUM, "route", tmp_path / "in", "--config", node.config, check=True
    ).stdout.splitlines()
    assert [line.strip() for line in lines if line.startswith("    liver")] == [
        "liver: skipped. A better series of its study was taken.",
        "liver: taken.",
        "liver: skipped. The liver pipeline takes CT, and this is PT.",
    ]
    assert lines[3] == "    thin: skipped. 96 slices, 3 mm apart, fail when.max_thickness_mm."
    assert not node.data.exists()


def test_a_node_waits_for_a_better_phase_then_replaces_and_skips(series, tmp_path):
    port = free_port()
    node = Node(tmp_path, port)
    node.config.write_text(node.config.read_text() + "wait_seconds = 8\n")
    arterial, portal, late = (
        series(name, SeriesDescription=name) for name in ("arterial", "portal", "delayed")
    )
    with stand_in_pacs(tmp_path / "pacs", port) as stored, node.running():
        node.send(arterial)
        wait_for(lambda: "waits for a better series" in node.log or stored)
        (job,) = wait_for(node.finished_jobs)
        assert job["finished_at"] >= job["created_at"] + 8
        wait_for(lambda: len(stored) == 2)
        node.send(portal)
        wait_for(lambda: len(stored) == 4)
        node.send(late)
        wait_for(lambda: len(node.finished_jobs()) == 3)
        assert [job["status"] for job in node.rows("jobs")] == ["done", "done", "skipped"]
    old, new = dcmread(stored[1]), dcmread(stored[3])
    (earlier,) = (
        new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    )
    assert earlier.ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert new.SeriesDescription.startswith("NEW ")


def test_a_better_phase_within_the_wait_gives_the_only_result(series, tmp_path):
    port = free_port()
    with stand_in_pacs(tmp_path / "pacs", port) as stored, Node(tmp_path, port).running() as node:
        node.send(series("arterial", SeriesDescription="arterial"))
        wait_for(lambda: "waits for a better series" in node.log)
        node.send(series("portal"))
        wait_for(lambda: len(stored) == 2)
        assert [job["status"] for job in node.rows("jobs")] == ["skipped", "done"]
    assert "PredecessorDocumentsSequence" not in dcmread(stored[1])


def test_run_takes_a_zip_chooses_within_each_study_and_repeats_nothing(series, tmp_path):
    series("a", SeriesDescription="arterial")
    series("b")
    series("c", SeriesDescription="arterial", StudyInstanceUID="1.2.4")
    archive = shutil.make_archive(tmp_path / "study", "zip", tmp_path / "in")
    call(HILUM, "run", archive, "--out", tmp_path, "--pipeline", "liver", check=True)
    entries = json.loads((tmp_path / "results.json").read_text())
    assert [entry["status"] for entry in entries] == ["skipped", "done", "done"]
    report = (tmp_path / entries[1]["files"]["sr"]).read_bytes()
    call(HILUM, "run", archive, "--out", tmp_path, "--pipeline", "liver", check=True)
    assert (tmp_path / entries[1]["files"]["sr"]).read_bytes() == report


def test_a_broken_zip_gets_one_line(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("x", "y" * 500)
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:200])
    result = call(HILUM, "run", tmp_path / "a.zip", "--out", tmp_path)
    assert "cannot be unpacked" in result.stderr and len(result.stderr.splitlines()) == 1


def test_run_takes_nifti_and_writes_labels_on_its_grid(phantom, liver, tmp_path):
    scan = reordered(phantom, (0, 1, 2), (1,))
    write_nifti(scan, tmp_path / "ct.nii.gz")
    call(HILUM, "run", tmp_path / "ct.nii.gz", "--out", tmp_path, "--nifti", check=True)
    (entry,) = json.loads((tmp_path / "results.json").read_text())
    labels = read_nifti(tmp_path / entry["files"]["nifti"])
    np.testing.assert_allclose(labels.affine, scan.affine, atol=1e-3)
    assert dice(labels.voxels == 7, analyse(scan, liver.model).labels.voxels == 7) > 0.99


@pytest.mark.parametrize("slide", [0.7, -1.3])
def test_nifti_labels_from_a_tilted_gantry_stay_in_place(slide, tmp_path):
    tilted = oblique_volume(0)
    tilted.affine[:, 0] += slide * tilted.affine[:, 1]
    write_nifti(tilted, tmp_path / "labels.nii.gz")
    written = read_nifti(tmp_path / "labels.nii.gz")
    indices = written.grid.to_index(all_positions(tilted)).round().astype(int)
    assert np.mean(written.voxels[tuple(indices.T)] == tilted.voxels.ravel()) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_none_of_pydicoms_own_files_fails_or_gets_a_result(liver, willis, tmp_path):
    folder = Path(get_testdata_file("CT_small.dcm", download=False)).parent
    singles = [[path] for path in folder.glob("*.dcm")]
    for processor in (liver, willis):
        outcomes = choose(
            processor, tmp_path, *singles, *series_in(folder / "dicomdirtests").values()
        )
        assert len(outcomes) > 60
        assert [o.reason for o in outcomes if o.status not in ("skipped", "refused")] == []
