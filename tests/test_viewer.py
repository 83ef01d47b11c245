"""Results in OHIF, over Orthanc's DICOMweb and over Hilum's own. Real scans, where at hand."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from pydicom import dcmread

from dicom_io.nifti import read_nifti
from dicom_io.sr_reading import read_landmarks
from dicom_io.synthetic import TOF, write_series
from pipelines.liver.anatomy import SEGMENTS
from pipelines.willis.phantom import head
from tests.conftest import SHARED
from tests.programs import Node, Orthanc, storescu, wait_for
from tests.scans import read, series_in
from tests.viewer import ohif


@pytest.fixture(scope="module")
def scans(request, phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    if not SHARED.is_dir():
        return write_series(phantom, folder / "ct"), write_series(head(), folder / "tof", TOF)
    ct = next(iter(series_in(request.getfixturevalue("real_dicom") / "liver_ct_crlm").values()))
    return ct, write_series(read_nifti(SHARED / "willis/real/tof_head.nii.gz"), folder, TOF)


@pytest.fixture(scope="module")
def servers(scans, tmp_path_factory):
    folder, takes = tmp_path_factory.mktemp("servers"), 'takes = ["seg", "sr", "images"]'
    with Orthanc.with_dicomweb(folder / "orthanc").running() as orthanc:
        node = Node(folder, orthanc.port, pipelines=("liver", "willis"), peer=takes).with_web()
        with node.running():
            for port, title in ((orthanc.port, "PACS"), (node.port, "HILUM")):
                storescu(port, *scans[0], *scans[1], called=title).check_returncode()
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 11)
            yield orthanc, node


@pytest.fixture(scope="module", params=["Orthanc", "Hilum"])
def viewer(request, servers):
    orthanc, node = servers
    own = request.param == "Hilum"
    with ohif(*((node.web_port, node.authorization) if own else (orthanc.http_port, {}))) as viewer:
        yield viewer


def tinted(pixels, colour):
    """Where grey is mixed with this colour."""
    hue, own = pixels - pixels.mean(axis=2, keepdims=True), np.subtract(colour, np.mean(colour))
    strength = np.linalg.norm(hue, axis=2)
    return (strength > 25) & (hue @ own > 0.985 * strength * np.linalg.norm(own))


def test_the_segments_lie_on_the_liver_with_their_names_and_colours(viewer, scans):
    viewer.open(dcmread(scans[0][0]).StudyInstanceUID)
    viewer.show("SEG")
    viewer.hydrate()
    rows = viewer.panel("panelSegmentation")
    expect(rows).to_have_text(
        [re.compile(f"Segment {s.numeral}$") for s in SEGMENTS], timeout=60_000
    )
    columns = {}
    for number in (2, 6):
        rows.nth(number - 1).click()
        colour = SEGMENTS[number - 1].colour_rgb
        wait_for(lambda colour=colour: tinted(viewer.pixels(), colour).sum() > 3000)
        pixels = viewer.pixels()
        inside = tinted(pixels, colour)
        columns[number] = np.nonzero(inside)[1].mean() / pixels.shape[1]
        # Over fat or air, the tint would be at most half as bright as the colour.
        assert np.median(pixels[inside].mean(axis=1)) > np.mean(colour) / 2 + 55
    assert columns[6] < 0.45 < columns[2]


def test_the_livers_report_and_images_are_not_blank(viewer):
    viewer.show("OT")
    wait_for(lambda: (viewer.pixels() > 230).all(axis=2).any() and viewer.says("/3)"))
    viewer.show("SR")
    viewer.page.locator("[data-cy=yes-hydrate-btn]").wait_for()
    wait_for(lambda: (viewer.pixels().min(axis=2) > 100).mean() > 0.05)


def test_clicking_a_bifurcation_jumps_to_its_slice(viewer, scans, servers):
    stack, _ = read(scans[1])
    (job,) = (j for j in servers[1].rows("jobs") if (j["route"], j["status"]) == ("willis", "done"))
    points_mm = read_landmarks(servers[1].data / f"results/{job['id']}/sr.dcm")
    viewer.open(stack.frames[0].text("StudyInstanceUID"))
    viewer.show("SR")
    viewer.hydrate()
    rows = viewer.panel("trackedMeasurements")
    for name in ("Left carotid terminus", "Basilar tip"):
        rows.filter(has_text=name).click()
        number = stack.frames[round(stack.grid.to_index(points_mm[name])[0])].get("InstanceNumber")
        wait_for(lambda number=number: viewer.says(f"I:{number}("))
    viewer.show("SEG")
    wait_for(lambda: tinted(viewer.pixels(), (230, 60, 50)).sum() > 20)
