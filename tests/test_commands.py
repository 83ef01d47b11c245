import json
import socket

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from dicom_io.synthetic import write_series
from node.stand_in import LOOPBACK, free_port
from tests.programs import HILUM, Node, call
from tests.scans import edit, oblique_volume


def assert_one_line_error(result, text):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert text in result.stderr


def test_run_writes_results_and_an_entry_for_each_series(phantom_files, tmp_path):
    edit(write_series(oblique_volume(0), tmp_path / "phantom" / "z"), Modality="PT")
    (tmp_path / "phantom" / "notes.txt").write_text("not DICOM")
    out = tmp_path / "out"
    assert call(HILUM, "run", tmp_path / "phantom", "--out", out).returncode == 0
    done, skipped = json.loads((out / "results.json").read_text())
    assert done["series_instance_uid"] == dcmread(phantom_files[0]).SeriesInstanceUID
    assert (done["pipeline"], done["status"], done["reason"]) == ("liver", "done", None)
    assert list(done["segments"]) == ["I", "II", "III", "IV", "V", "VI", "VII", "VIII"]
    seg = dcmread(out / done["files"]["seg"])
    in_seg_ml = np.count_nonzero(seg.pixel_array) * 3 * 1.5 * 1.5 / 1000
    assert sum(s["volume_ml"] for s in done["segments"].values()) == pytest.approx(in_seg_ml, abs=1)
    assert skipped["status"] == "skipped" and "takes CT" in skipped["reason"]

    phantom_files[40].write_bytes(phantom_files[40].read_bytes()[:-1000])
    truncated = call(HILUM, "run", tmp_path / "phantom", "--out", out)
    assert_one_line_error(truncated, "00041.dcm are truncated")
    assert list(out.rglob("*.dcm")) == []


def test_the_demo_prints_the_volumes_and_draws_the_liver_on_the_viewers_left(tmp_path):
    demo = call(HILUM, "demo", "--out", tmp_path)
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.count(" ml") == 8
    assert "Left carotid terminus" in demo.stdout
    for name in [
        f"{p}-{end}" for p in ("liver", "willis") for end in ("seg.dcm", "sr.dcm", "overlay.png")
    ]:
        assert str(tmp_path / name) in demo.stdout and (tmp_path / name).exists()
    red, green, blue = np.array(Image.open(tmp_path / "liver-overlay.png"), int).transpose(2, 0, 1)
    orange_vii = ((red - green > 25) & (green - blue > 35))[:440, 30:410]
    rows, columns = np.nonzero(orange_vii)
    assert rows.mean() > 220 and columns.mean() < 190


def test_a_folder_with_no_dicom_gets_one_line(tmp_path):
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8" * 200)
    assert_one_line_error(call(HILUM, "run", tmp_path, "--out", tmp_path), "holds no DICOM")


def test_a_port_in_use_gets_one_line(tmp_path):
    node = Node(tmp_path, free_port())
    with socket.create_server((LOOPBACK, node.port)):
        result = call(HILUM, "serve", "--config", node.config)
    assert_one_line_error(result, f"port {node.port}: Address already in use")


@pytest.mark.parametrize(
    ("line", "text"),
    [("colour = 1", "routes[1].colour is not a known key"), ('model = "x"', "not a model folder")],
)
def test_a_broken_configuration_gets_one_line(line, text, tmp_path):
    node = Node(tmp_path, free_port())
    node.config.write_text(node.config.read_text() + line)
    assert_one_line_error(call(HILUM, "serve", "--config", node.config), text)
