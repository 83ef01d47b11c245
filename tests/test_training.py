import sys
from itertools import islice

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from dicom_io.errors import HilumError
from dicom_io.volume import Volume
from pipelines.liver.pipeline import analyse
from pipelines.runtime.unet import UNet
from tests.programs import HILUM, call
from training import loop
from training.cache import prepare
from training.decathlon import list_cases
from training.liver.evaluate import evaluate
from training.liver.patches import Patches
from training.liver.recipe import liver_manifest
from training.losses import focal_dice_loss, segmentation_loss

TABLE = "case,patient,split\na,p1,train\nb,p2,val\n"


@pytest.fixture(scope="module")
def labels(phantom, liver):
    return analyse(phantom, liver.model).labels


@pytest.fixture
def decathlon(phantom, labels, tmp_path):
    """Stored left-handed, as many NIfTI files are."""
    for folder, volume in (("imagesTr", phantom), ("labelsTr", labels)):
        image = sitk.GetImageFromArray(volume.voxels)
        image.SetSpacing(volume.grid.spacing_mm[::-1])
        (tmp_path / folder).mkdir()
        for name in "ab":
            sitk.WriteImage(sitk.DICOMOrient(image, "LAS"), tmp_path / folder / f"{name}.nii")
    (tmp_path / "cases.csv").write_text(TABLE)
    return tmp_path


def test_focal_dice_is_the_value_worked_out_by_hand():
    probabilities = torch.tensor([[[0.1, 0.2, 0.7], [0.8, 0.2, 0.2], [0.1, 0.6, 0.1]]])
    # Class 1: 2 * 0.8 / (1.2 + 1). Class 2: 2 * 0.6 / (0.8 + 1). The background is left out.
    expected = ((1 - 1.6 / 2.2) ** 2 + (1 - 1.2 / 1.8) ** 2) / 2
    loss = focal_dice_loss(probabilities, torch.tensor([[1, 2, 0]]), gamma=2)
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_training_learns_and_a_resumed_run_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def run(name, stop=None):
        torch.manual_seed(0)
        network = UNet([16, 16], 2).to(memory_format=torch.channels_last_3d)
        schedule = loop.Schedule(steps=80, learning_rate=0.03, weight_decay=0.1, seed=0)

        def loss(_):
            images = torch.rand(2, 1, 16, 16, 16).round()
            logits = loop.in_mixed_precision(network, images)
            return segmentation_loss(logits, images[:, 0].long(), gamma=2)

        steps = loop.fit(network, loss, schedule, tmp_path / name)
        return [loss for _, loss in islice(steps, stop)]

    unbroken = run("unbroken")
    assert unbroken[-1] < unbroken[0] / 3
    assert run("broken", 30) + run("broken") == pytest.approx(unbroken)


def test_patches_are_never_mirrored_and_their_labels_lie_on_the_liver(phantom, labels):
    manifest = liver_manifest("m", "1", (-40, 160))
    liver_alone = Volume(np.where(labels.voxels > 0, 100, -1000), phantom.affine)
    patches = Patches([prepare("p", liver_alone, labels, manifest)], manifest)
    whole = 0
    for seed in range(8):
        for image, numbers in zip(*patches(np.random.default_rng(seed)), strict=True):
            if len(numbers.unique()) == 9:
                whole += 1
                lateral, posterior, inferior = (
                    (numbers == n).nonzero().float().mean(0) for n in (2, 7, 6)
                )
                assert lateral[2] > posterior[2] and posterior[0] > inferior[0]
                assert (image[0][numbers > 0] > 0.05).float().mean() > 0.97
    assert whole >= 8


def test_the_training_loop_needs_no_dicom_library():
    code = "import sys, training.liver.recipe, training.willis.recipe; print(*sys.modules)"
    loaded = set(call(sys.executable, "-c", code, check=True).stdout.split())
    assert not loaded & {"pydicom", "highdicom", "SimpleITK", "pydantic", "rich", "skimage", "PIL"}


def test_evaluation_scores_a_models_own_labels_as_right_however_they_are_stored(decathlon):
    (score,) = evaluate(decathlon, "val", None, "cpu")
    assert score.case == "b"
    assert min(*score.segment_dice, score.liver_dice) > 0.99


def test_a_trained_model_loads_and_its_refusal_counts_as_zero(decathlon):
    model = decathlon / "model"
    trained = call(HILUM, "train", "liver", decathlon, "--out", model, "--steps", 2)
    assert trained.returncode == 0, trained.stderr
    assert sorted(path.name for path in model.iterdir()) == [
        "README.md", "manifest.json", "weights.safetensors",
    ]  # fmt: skip
    assert "1 scans of 1 patients" in (model / "README.md").read_text()
    table = call(HILUM, "evaluate", "liver", decathlon, "--model", model).stdout.splitlines()
    assert table[2].split() == ["mean", *["0.000"] * 10]
    assert table[3].startswith("b was refused")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_from_a_spreadsheet_gives_the_same_split(decathlon, delimiter):
    clean = list_cases(decathlon, "val")
    saved = '\ufeffSplit, Case ,Patient,note\r\nTrain,a,p1,\r\n,,,\r\n val,"b",p2,"x, y"\r\n'
    (decathlon / "cases.csv").write_text(saved.replace(",", delimiter), encoding="utf-8")
    assert list_cases(decathlon, "val") == clean


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace("p2", "p1"), "line 3: the patient of b is in both train and val"),
        (TABLE.replace("val", "test"), "line 3: b should have a patient, and the split"),
        (TABLE.replace("b,", "c,"), "line 3: the case 'c' is not in imagesTr"),
        (TABLE.replace("b,p2,val\n", ""), "no line for b"),
        (TABLE.replace("patient", "person"), "should name the columns"),
    ],
)
def test_a_table_that_would_spoil_the_split_is_refused(decathlon, table, message):
    (decathlon / "cases.csv").write_text(table)
    with pytest.raises(HilumError, match=message):
        list_cases(decathlon, "train")
