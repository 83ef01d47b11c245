"""A site's own model, from results that were corrected and saved as viewers save them."""

import shutil
from hashlib import sha256

import highdicom as hd
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.sr.codedict import codes

from dicom_io.errors import HilumError
from dicom_io.nifti import write_nifti
from dicom_io.provenance import concept
from dicom_io.synthetic import CT, write_series
from dicom_io.volume import Volume, bounding_box
from pipelines.liver.anatomy import SEGMENTS
from tests.programs import HILUM, Node, call, seg_by_dcmqi, wait_for
from tests.scans import edit, small_abdomen
from training.cases import checked
from training.datasets import all_cases
from training.liver.labels import LIVER, check_scan, couinaud_number
from training.splits import split_of_patient


@pytest.fixture(scope="module")
def scan():
    return small_abdomen()


@pytest.fixture(scope="module")
def corrected(scan, liver):
    """The bundled model's labels, with the lowest slice of the liver rubbed out."""
    labels = liver.pipeline.analyse(scan, liver.model).labels
    labels.voxels[bounding_box(labels.voxels)[0].start] = 0
    return labels


def series(scan, folder, patient):
    """Each patient's image differs a little."""
    image = Volume(scan.voxels + sum(patient.encode()) % 7, scan.affine)
    return write_series(image, folder / patient, CT | {"PatientID": patient})


def save_with_highdicom(labels, paths, kind="BINARY", names=None, file="seg.dcm"):
    """In the reverse order, so that no segment's number is its Couinaud number."""
    images = [dcmread(path) for path in paths]
    for image in images:
        image.update(dict.fromkeys(["StudyID", "StudyDate", "StudyTime", "AccessionNumber"], ""))
        image.update(dict.fromkeys(["PatientBirthDate", "PatientSex"], ""))
    descriptions = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number, name in enumerate(names or [f"Seg {s.numeral}" for s in SEGMENTS[::-1]], 1)
    ]
    voxels = np.where(labels.voxels > 0, 9 - labels.voxels, 0).astype(np.uint8)
    identity = (hd.UID(), 2, hd.UID(), 1, "Viewer", "Viewer", "1", "1")
    seg = hd.seg.Segmentation(images, voxels, kind, descriptions, *identity)
    seg.save_as(paths[0].with_name(file))
    return paths[0].with_name(file)


def save_with_dcmqi(labels, paths, folder):
    """From a NIfTI file whose rows, columns and slices all run the other way, known by codes."""
    write_nifti(labels, folder / "labels.nii")
    sitk.WriteImage(
        sitk.DICOMOrient(sitk.ReadImage(folder / "labels.nii"), "RAI"), folder / "labels.nii"
    )

    names = [segment.code for segment in SEGMENTS]
    seg_by_dcmqi(folder / "labels.nii", names, paths[0].parent, paths[0].parents[1] / "dcmqi.dcm")


def test_a_model_trained_on_corrected_segs_is_served(
    scan, corrected, liver, tmp_path, pacs, pacs_port
):
    data, model = tmp_path / "data-set", tmp_path / "model"
    for patient in ("p1", "p2", "p3"):
        paths = series(scan, data, patient)
        assert liver.process(paths, data / f"{patient}-results").status == "done"
        if patient == "p1":
            save_with_dcmqi(corrected, paths, tmp_path)
        else:
            save_with_highdicom(corrected, paths)
    cases = all_cases(data, LIVER)
    assert sorted(case.patient for case in cases) == ["p1", "p2", "p3"]
    assert all(np.array_equal(case.read().labels.voxels, corrected.voxels) for case in cases)

    (tmp_path / "tiny.toml").write_text('based_on = "fine-tune"\n[batch]\nshape = [48, 64, 64]\n')
    options = ("--start-from", "bundled", "--recipe", tmp_path / "tiny.toml", "--steps", 3)
    call(HILUM, "train", "liver", data, "--out", model, *options, "--name", "ours", check=True)
    card = (model / "README.md").read_text()
    assert "started from hilum-liver" in card and (model / "LICENSE").exists()
    stored = (case.read().image.voxels.astype("float32") for case in cases if case.split == "train")
    digests = {sha256(voxels.tobytes()).hexdigest()[:16] for voxels in stored}
    assert digests and digests <= set((model / "trained_on.txt").read_text().split())

    with Node(tmp_path, pacs_port, route='model = "model"').running() as node:
        node.send(series(scan, tmp_path, "new"))
        wait_for(lambda: node.statuses("deliveries") == ["stored"] * 2)
    (seg,) = (each for each in map(dcmread, pacs) if each.Modality == "SEG")
    assert {segment.SegmentAlgorithmName for segment in seg.SegmentSequence} == {"ours"}
    found_ml = seg.pixel_array.sum() * scan.grid.voxel_ml
    assert found_ml == pytest.approx((corrected.voxels > 0).sum() * scan.grid.voxel_ml, rel=0.1)


@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_the_newest_seg_counts_whatever_its_type(scan, corrected, tmp_path, kind):
    paths = series(scan, tmp_path, "p")
    older = Volume(np.roll(corrected.voxels, 1, axis=2), scan.affine)
    edit([save_with_highdicom(older, paths, file="z.dcm")], ContentDate="20200101")
    save_with_highdicom(corrected, paths, kind)
    (case,) = all_cases(tmp_path, LIVER)
    assert np.array_equal(case.read().labels.voxels, corrected.voxels)


def test_every_bad_study_is_named_with_its_reason(scan, corrected, liver, tmp_path):
    reasons = {
        "a": "no SEG but Hilum's own",
        "b": "'Segment 8' should have one Couinaud code",
        "c": "not in the folder",
        "d": "Slices are missing",
        "e": "does not lie on the grid",
        "f": "truncated",
        "g": "bear the same time",
    }
    paths = {patient: series(scan, tmp_path, patient) for patient in reasons}
    liver.process(paths["a"], tmp_path / "a")
    save_with_highdicom(corrected, paths["b"], names=[f"Segment {n}" for n in range(1, 9)][::-1])
    segs = {patient: save_with_highdicom(corrected, paths[patient]) for patient in "cdefg"}
    for path in [*paths["c"], paths["d"][10]]:
        path.unlink()
    seg = dcmread(segs["e"])
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [2.2, 2.2]
    seg.save_as(segs["e"])
    segs["f"].write_bytes(segs["f"].read_bytes()[:-5000])
    edit([shutil.copy(segs["g"], tmp_path / "g" / "twin.dcm")], SOPInstanceUID=hd.UID())
    with pytest.raises(HilumError, match="7 of 7 cases") as error:
        list(checked(all_cases(tmp_path, LIVER), check_scan))
    for patient, reason in reasons.items():
        (line,) = (
            line for line in str(error.value).splitlines() if f"{tmp_path / patient}/" in line
        )
        assert reason in line


@pytest.mark.parametrize(
    ("label", "number"), [("Segment VIII", 8), ("iv", 4), ("liver_IVa", 4), ("Seg. vi ", 6)]
)
def test_a_segment_is_known_by_its_roman_numeral(label, number):
    segment = hd.seg.SegmentDescription(1, label, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
    assert couinaud_number(segment) == number


@pytest.mark.parametrize("label", ["Segment V", "Segment II/III", "Tumour seg VII"])
def test_a_name_that_contradicts_its_code_or_is_of_something_else_is_refused(label):
    code = concept(SEGMENTS[2].code) if label == "Segment V" else codes.SCT.Liver
    with pytest.raises(HilumError, match="should agree"):
        couinaud_number(hd.seg.SegmentDescription(1, label, codes.SCT.Organ, code, "MANUAL"))


def test_a_patient_keeps_one_split_and_about_a_fifth_are_val(scan, corrected, tmp_path):
    for folder, patient in (("first", "AB12"), ("second", "ab12")):
        save_with_highdicom(corrected, series(scan, tmp_path / folder, patient))
    assert len({(case.patient, case.split) for case in all_cases(tmp_path, LIVER)}) == 1
    assert 170 < [split_of_patient(f"{n:08}") for n in range(1000)].count("val") < 230
