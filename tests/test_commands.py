import json
import os
import re
import shutil
import site
import socket
import subprocess
import sys
import venv
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
import requests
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


@pytest.fixture
def installed(tmp_path):
    """From a wheel, in an environment that has this one's libraries and not the checkout."""
    root, source, home = Path(__file__).parents[1], tmp_path / "source", tmp_path / "environment"
    for package in ("dicom_io", "node", "pipelines", "training"):
        shutil.copytree(root / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    pip, alone = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index")
    call(*pip, "wheel", *alone, "--no-build-isolation", "-w", tmp_path, source, check=True)
    shutil.rmtree(source)
    venv.create(home)
    call(*pip, "--python", home, "install", *alone, *tmp_path.glob("*.whl"), check=True)
    (next(home.glob("lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    return home / "bin" / "hilum"


def test_help_loads_no_heavy_library():
    code = "import sys, node.cli; print(*sys.modules)"
    loaded = set(call(sys.executable, "-c", code, check=True).stdout.split())
    assert not loaded & {"numpy", "pydicom", "sqlalchemy", "pydantic", "torch"}


def test_the_installed_demo_prints_volumes_draws_the_liver_and_keeps_its_console(
    installed, tmp_path
):
    command, printed = [installed, "demo", "--out", tmp_path, "--keep"], ""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            url, token = re.search(r"Console +(\S+)\nToken +(\S+)", printed).groups()
            with requests.Session() as http:
                http.trust_env = False
                console = http.get(url, headers={"Authorization": f"Bearer {token}"}).text
        finally:
            demo.terminate()
    assert demo.returncode == 0 and console.count('class="badge done"') == 2
    assert printed.count(" ml") == 8 and "Left carotid terminus" in printed
    assert "WARNING" not in dcmread(tmp_path / "willis-sr.dcm").SeriesDescription
    for name in [
        f"{p}-{end}" for p in ("liver", "willis") for end in ("seg.dcm", "sr.dcm", "overlay.png")
    ]:
        assert str(tmp_path / name) in printed and (tmp_path / name).exists()
    red, green, blue = np.array(Image.open(tmp_path / "liver-overlay.png"), int).transpose(2, 0, 1)
    orange_vii = ((red - green > 25) & (green - blue > 35))[:400, :512]
    rows, columns = np.nonzero(orange_vii)
    assert rows.mean() > 200 and columns.mean() < 256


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
