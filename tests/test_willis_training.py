import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from dicom_io.errors import HilumError
from pipelines.processor import Processor
from pipelines.willis import phantom
from pipelines.willis.anatomy import ARTERIES, BIFURCATIONS, JUNCTIONS
from tests.programs import HILUM, call
from tests.test_willis import DRAWN_AT, SLAB
from training.willis.calibration import fit_fusion
from training.willis.damage import damage
from training.willis.graphs import node_accuracy
from training.willis.growth import grow
from training.willis.scoring import Scores
from training.willis.sources import (
    Reference,
    named_people,
    named_tree,
    read_named,
    read_references,
    read_traced,
)


@pytest.fixture(scope="module")
def data(shared):
    return shared / "willis"


def test_scores_count_each_kind_of_mistake():
    points = {
        "ACA_A1A2_L": (2, 0, 0),
        "ACA_A1A2_R": (-2, 0, 0),
        "ICA_terminus_L": (15, 0, 0),
        "BA_tip": (0, 15, 0),
    }
    reference = Reference(
        points={n: np.array(at) for n, at in points.items()}, absent=frozenset({"ICA_PCom_L"})
    )
    said = {
        "ACA_A1A2_L": (-2, 0, 0),
        "ICA_PCom_L": (14, 0, 0),
        "BA_tip": (0, 15, 7),
        "ICA_OA_L": (9, 9, 9),
    }
    scores = Scores()
    scores.add({name: np.array(at) for name, at in said.items()}, reference)
    tally = scores.of["all"]
    assert (tally.recall, tally.precision, tally.errors_mm) == (1 / 4, 1 / 3, [4])
    assert [tally.counts[key] for key in ("wrong side", "wrong name", "absent, seen")] == [1, 1, 1]


def test_calibration_finds_which_evidence_tells():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 3, (4000, 2))
    right = rng.random(4000) < 1 / (1 + np.exp(1 - 0.8 * log_odds[:, 0]))
    assert fit_fusion(list(zip(log_odds, right, strict=True))) == pytest.approx(
        [0.8, 0, -1], abs=0.1
    )


def test_no_person_is_in_two_splits(data):
    splits = [named_people(data, split) for split in ("train", "calibrate", "test")]
    assert list(map(len, splits)) == [10, 4, 4]
    assert len(set().union(*splits)) == 18


def test_mirroring_swaps_the_names_of_graphs_and_of_trees(data):
    graphs = read_traced(data, "train")[:60]
    tree = named_tree(*read_named(data, named_people(data, "train")[1]), 0)
    left, right = (JUNCTIONS.index(f"ICA_terminus_{side}") for side in "LR")
    checked = 0
    for seed, graph in enumerate(graphs):
        damaged = damage(graph, np.random.default_rng(seed), traced=True)
        assert np.nansum(damaged.junctions, axis=0).max() <= graph.junctions.sum(axis=0).max()
        nodes = [np.flatnonzero(damaged.junctions[:, name] == 1) for name in (left, right)]
        if all(len(found) == 1 for found in nodes):
            checked += 1
            assert damaged.lps_mm[nodes[0], 0] > damaged.lps_mm[nodes[1], 0]
            meeting = damaged.arteries[(damaged.edges == nodes[0]).any(axis=1)]
            assert not meeting[:, ARTERIES.index("M1_R")].any()
        at = grow(tree, False, np.random.default_rng(seed)).bifurcations
        assert all(
            (point[0] > 0) == name.endswith("L") for name, point in at.items() if "ICA_t" in name
        )
    assert checked > 30


def test_the_bundled_labeller_keeps_its_accuracy_on_the_test_graphs(data, willis):
    assert node_accuracy(willis.model.network.labeller, read_traced(data, "test")) > 0.975


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"points": {"Tip": [0, 0, 0]}}}', "'Tip' in a is not"),
        ('{"a": {"points": {"BA_tip": [1]}}}', r"as \[x, y, z\]"),
        ("{", "should give"),
    ],
)
def test_wrong_landmarks_are_explained(text, message, tmp_path):
    (tmp_path / "landmarks.json").write_text(text)
    with pytest.raises(HilumError, match=message):
        read_references(tmp_path)


@pytest.mark.slow
def test_a_model_is_trained_with_a_sites_scans_and_evaluated(data, tmp_path):
    few, site, model = tmp_path / "few", tmp_path / "site", tmp_path / "model"
    for folder in (few / "named_arteries", few / "tof_masks", site / "imagesTr", site / "labelsTr"):
        folder.mkdir(parents=True)
    (few / "graphs").symlink_to(data / "graphs")
    shutil.copy(min((data / "tof_masks").glob("*.gz")), few / "tof_masks")
    people = sorted(json.loads((data / "named_arteries/landmarks.json").read_text()).items())[:4]
    (few / "named_arteries/landmarks.json").write_text(json.dumps(dict(people)))
    for file, _ in people:
        shutil.copy(data / "named_arteries" / file, few / "named_arteries")

    voxels = phantom.head(SLAB).voxels
    for folder, array in (("imagesTr", voxels), ("labelsTr", (voxels > 300).astype(np.uint8))):
        image = sitk.GetImageFromArray(array)
        image.SetSpacing(SLAB.spacing_mm[::-1])
        image.SetOrigin(SLAB.affine[:3, 3])
        for name in "ab":
            sitk.WriteImage(image, site / folder / f"{name}.nii")
    (site / "cases.csv").write_text("case,patient,split\na,1,train\nb,2,val\n")
    points = {name: list(map(float, DRAWN_AT[name])) for name in BIFURCATIONS if "PICA" not in name}
    entry = {"points": points, "absent": ["VA_PICA_L", "VA_PICA_R"]}
    (site / "landmarks.json").write_text(json.dumps({"a.nii": entry, "b.nii": entry}))

    options = ("--site", site, "--steps", 6, "--renderings", 1)
    trained = call(HILUM, "train", "willis", few, "--out", model, *options)
    assert trained.returncode == 0, trained.stderr
    assert "and 1 real scans" in (model / "README.md").read_text()
    usual_mm = Processor("willis", model).model.network.usual_mm
    assert torch.isfinite(usual_mm).all()
    assert usual_mm[BIFURCATIONS.index("ICA_terminus_L"), 0] == pytest.approx(15, abs=1)

    lines = call(
        HILUM, "evaluate", "willis", few, "--renderings", 1, check=True
    ).stdout.splitlines()
    (total,) = (line.split() for line in lines if line.startswith("all"))
    assert int(total[1]) > 5 and float(total[3]) > 0.5
    assert lines[-1].startswith("Node accuracy of the graph labeller on 105 test graphs")
