"""A new administrator's way, with Orthanc as the PACS."""

import json
from pathlib import Path

import pytest
import requests
from pydicom import dcmread

from node.config import load_config
from node.stand_in import LOOPBACK, free_port
from tests.conftest import SHARED
from tests.programs import HILUM, Node, Orthanc, call, storescu, wait_for
from tests.scans import edit, series_in

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_orthanc_routes_a_ct_to_a_new_node_and_gets_its_results(request, small_series, tmp_path):
    paths = small_series()
    if SHARED.is_dir():
        paths, _ = series_in(request.getfixturevalue("real_dicom") / "liver_ct_crlm").values()
    node = Node(tmp_path, 1).with_web()
    settings = json.loads((DEPLOY / "orthanc-hilum.json").read_text())
    settings["DicomModalities"]["hilum"][2] = node.port
    settings |= {"LuaScripts": [str(DEPLOY / "orthanc-routing.lua")], "StableAge": 1}
    orthanc = Orthanc(tmp_path / "orthanc", **settings)
    node.config.unlink()
    call(HILUM, "init", "--config", node.config, "--pacs-port", orthanc.port, check=True)
    text = node.config.read_text().replace("= 11112", f"= {node.port}")
    text = text.replace("= 8080", f"= {node.web_port}").replace("seconds = 10", "seconds = 1")
    node.config.write_text(text.replace("min_free_gb = 2", "min_free_gb = 0.1"))

    with orthanc.running():
        checked = call(HILUM, "check", "--config", node.config, check=True).stdout
        assert "peer pacs: It answers, and accepts seg, sr, sr_2d, images" in checked
        assert "route willis: hilum-willis 1." in checked and "on the device " in checked
        with node.running(), requests.Session() as http:
            storescu(orthanc.port, *paths, called="PACS").check_returncode()
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 5)
            http.trust_env = False
            console = http.get(
                f"http://{LOOPBACK}:{node.web_port}", headers=node.authorization
            ).text
        assert dcmread(paths[0]).PatientID in console and 'class="badge stored"' in console
        (study,) = orthanc.json("/studies")
        kinds = [s["MainDicomTags"]["Modality"] for s in orthanc.json(f"/studies/{study}/series")]
        assert sorted(kinds) == ["CT", "OT", "SEG", "SR"]


def test_init_opens_the_port_only_for_a_distant_pacs_and_overwrites_nothing(tmp_path):
    path = tmp_path / "new" / "config.toml"
    wrong = call(HILUM, "init", "--config", path, "--pacs-host", 'x"\nport = 1')
    assert "peers.pacs.host should be" in wrong.stderr and not path.exists()
    options = ("--pacs-host", "pacs.example", "--pacs-ae-title", 'A "B"')
    call(HILUM, "init", "--config", path, *options, check=True)
    config = load_config(path)
    assert (config.node.host, config.web.host) == ("0.0.0.0", LOOPBACK)
    assert config.peers["pacs"].ae_title == 'A "B"' and len(config.web.token_file.read_text()) > 40
    assert "is there already" in call(HILUM, "init", "--config", path).stderr


def test_check_names_each_fault(tmp_path):
    node = Node(tmp_path, free_port(), node="min_free_gb = 1000000", route='model = "x"')
    checked = call(HILUM, "check", "--config", node.config)
    failed = [line[8:].split(":")[0] for line in checked.stdout.splitlines() if "FAILED" in line]
    assert (checked.returncode, failed) == (1, ["data folder", "peer pacs", "route liver"])


def test_pull_fetches_from_orthanc_and_holds_unless_told_to_deliver(small_series, tmp_path):
    studies = [
        small_series(AccessionNumber=f"A{day}", StudyDate=f"2026120{day}") for day in (1, 2, 3, 4)
    ]
    edit(studies[3], Modality="PT")
    orthanc = Orthanc(tmp_path / "orthanc")
    node = Node(tmp_path, orthanc.port)
    orthanc.settings["DicomModalities"] = {"hilum": ["HILUM", LOOPBACK, node.port]}

    def pull(*words):
        return call(HILUM, "pull", "--config", node.config, *words)

    with orthanc.running():
        storescu(orthanc.port, *(paths[0].parent for paths in studies), called="PACS")
        with node.running():
            assert pull("--accession", "A1", "--deliver").returncode == 0
            node.send(studies[1])
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 4)
            lines = pull("--from", "2026-12-01", "--to", "2026-12-05").stdout.splitlines()
            assert [line.split(": ")[-1] for line in lines[:4]] == [
                "3.",
                "it was pulled before.",
                "it came by itself, and is left alone.",
                "fetched.",
            ]
            wait_for(lambda: node.statuses("deliveries")[4:] == ["held"] * 2)
            typo = pull("--accession", "A3", "--accession", "A9", "--deliver")
            assert typo.returncode == 1 and "accession number 'A9'" in typo.stdout
            wait_for(lambda: node.statuses("deliveries") == ["stored"] * 6)
        assert [job["priority"] < 0 for job in node.rows("jobs")] == [True, False, True]
        assert "not running" in pull("--accession", "A1", "--again").stderr


@pytest.mark.parametrize(
    "words", [[], ["--accession", "*"], ["--accession", " "], ["--to", "2026-01-01"]]
)
def test_pull_never_asks_for_everything(words, tmp_path):
    error = call(HILUM, "pull", "--config", Node(tmp_path, 1).config, *words).stderr
    assert "ccession" in error and len(error.splitlines()) == 1
