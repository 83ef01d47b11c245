"""The ring paper's method, and a ring model from a site's corrected results."""

import highdicom as hd
import numpy as np
import pytest
import torch
from pydicom import dcmread
from pydicom.sr.codedict import codes
from safetensors.torch import load_file

from dicom_io.errors import HilumError
from dicom_io.synthetic import TOF, write_series
from dicom_io.volume import Grid, Volume
from pipelines.catalogue import bundled_model
from pipelines.processor import Processor
from pipelines.runtime.resampling import Field
from pipelines.willis import phantom
from pipelines.willis.anatomy import BIFURCATIONS
from pipelines.willis.classifier import patches_at
from pipelines.willis.network import build_networks
from pipelines.willis.paper.classifiers import build_classifier
from pipelines.willis.paper.method import Guess, fit_to_report, most_confident
from tests.programs import HILUM, call
from tests.scans import edit
from tests.test_willis import DRAWN_AT, SLAB
from training.datasets import all_cases
from training.recipe_files import recipe_tables, shipped
from training.willis.evaluate import evaluate
from training.willis.masks import identified_arteries, mask_figures
from training.willis.paper.sampling import PatchSet, tile_centres_mm
from training.willis.paper.scoring import class_figures
from training.willis.site import RING, known_scans, site_scan
from training.willis.train import Sources, ring_recipe, train


def recipe(given, start=None, **changes):
    return ring_recipe(recipe_tables("willis", given, start, changes))


@pytest.fixture(scope="module")
def site(willis, tmp_path_factory):
    """Three patients, whose reports were saved again by a viewer. The third is `val`."""
    folder, rows = tmp_path_factory.mktemp("site"), ["case,patient,split"]
    head = phantom.head(SLAB)
    for number, split in enumerate(("train", "train", "val")):
        paths = write_series(Volume(head.voxels + number, head.affine), folder / f"{number}", TOF)
        report = willis.process(paths, folder / f"results{number}").files["sr"]
        edit([report], Manufacturer="Viewer")
        rows.append(f"{dcmread(paths[0]).SeriesInstanceUID},p{number},{split}")
    (folder / "cases.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def known(site):
    return next(known_scans(site, all_cases(site, RING)))[1]


@pytest.mark.parametrize(
    ("kind", "millions"), [("nine", 7), ("densenet121", 11), ("resnet18", 33), ("vgg16", 44)]
)
def test_each_classifier_has_the_size_that_the_paper_states_and_gives_14_classes(kind, millions):
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in build_classifier(kind, 1).parameters())
    assert round(size / 1e6) == millions
    small, patches = build_classifier(kind, 0.125).eval(), torch.rand(2, 1, 32, 32, 32)
    assert small(patches).shape == (2, 14)
    assert torch.allclose(small(patches), small(3 * patches + 1), atol=1e-3)


def test_the_papers_recipe_has_its_u_net_and_five_folds_whose_answers_are_averaged():
    assert all(recipe(name).manifest("m", "1") for name in shipped("willis"))
    manifest = recipe("paper", model={"settings": {"width": 0.1}}).manifest("m", "1")
    networks, patches = build_networks(manifest).eval(), torch.rand(1, 1, 32, 32, 32)
    widths = [m.out_channels for m in networks.vessels.modules() if isinstance(m, torch.nn.Conv3d)]
    assert widths == [32, 32, 64, 64, 128, 128, 256, 256, 32, 32, 64, 64, 128, 128, 1]
    for number, classifier in enumerate(networks.classifiers):
        classifier[-1].bias.data[number % 2] = 99
    assert networks.classify(patches)[0, :3].tolist() == pytest.approx([3 / 5, 2 / 5, 0])


def test_seventy_tiles_of_a_hundred_are_centred_on_a_vessel(known):
    scan = site_scan(known, recipe("paper").manifest("m", "1"))
    centres_mm = tile_centres_mm(scan, np.random.default_rng(0))
    assert scan.example.labels.at_points(centres_mm)[0].round().tolist() == [1] * 70 + [0] * 30


def test_a_mirrored_patch_swaps_left_for_right_and_its_name_too():
    grid = Grid.axial((0, 0, 0), (40, 40, 40), 0.4)
    leftward = torch.tensor(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0])
    images = patches_at(Field(leftward[None], grid.affine), np.zeros((1, 3)), 0.4)
    patches = PatchSet(images, np.array([BIFURCATIONS.index("ICA_OA_L")]), np.array(["p"]))
    for mirror, names in ((False, {"ICA_OA_L"}), (True, {"ICA_OA_L", "ICA_OA_R"})):
        batch, classes = patches.batch(12, mirror, np.random.default_rng(0))
        assert {BIFURCATIONS[number] for number in classes} == names
        for image, number in zip(batch, classes, strict=True):
            assert torch.allclose(
                image, images[0] * (1 if number == patches.classes[0] else -1), atol=1e-4
            )


def test_folds_keep_a_patient_whole_and_share_out_a_rare_class():
    patients = np.repeat(list("abcdefghij"), 3)
    classes = np.where(np.isin(np.arange(30), [0, 15, 18, 21, 27]), 12, 0)
    folds = PatchSet(torch.zeros(30), classes, patients).folds(5)
    assert all(len(set(folds[patients == each])) == 1 for each in patients)
    assert (
        sorted(folds[classes == 12]) == [0, 1, 2, 3, 4] and np.bincount(folds).tolist() == [6] * 5
    )


def test_each_name_goes_to_its_most_confident_patch_and_only_sound_ones_are_reported():
    lps_mm, probabilities = np.array([[9.0, 0, 0], [-9, 0, 0]]), np.zeros((2, 14))
    probabilities[:, :2] = [[0.2, 0.7], [0.3, 0.6]]
    guesses = most_confident(lps_mm, probabilities)
    assert len(guesses) == 13 and (guesses["BA_tip"].lps_mm[0], guesses["BA_tip"].confidence) == (
        -9,
        0.3,
    )
    assert list(fit_to_report(guesses)) == ["ICA_terminus_L"]
    assert not fit_to_report(guesses | {"ICA_terminus_R": Guess(np.array([20, 0, 0]), 0.9)})


def test_accuracy_auc_and_f1_of_a_class_are_those_worked_out_by_hand():
    probabilities = np.zeros((4, 14))
    probabilities[:, 0] = [0.9, 0.4, 0.6, 0.1]
    probabilities[:, 13] = 1 - probabilities[:, 0]
    figures = class_figures(np.array([0, 0, 13, 13]), probabilities)
    assert figures[0].tolist() == [0.5, 0.75, 0.5, 0.5, 0.5] and np.isnan(figures[1]).all()


def test_an_artery_is_identified_only_if_the_mask_follows_it_from_its_junction():
    named = np.zeros((9, 41, 41), np.uint8)
    named[3:6, 19:22, 2:39], named[3:6, 2:19, 19:22], named[3:6, 22:39, 19:22] = 4, 8, 33
    found = named > 0
    found[:, 15:19] = False
    true, found = (Volume(each, np.diag([0.5, 0.5, 0.5, 1])) for each in (named, found))
    assert identified_arteries(true, found) == {"ICA": [True], "PCom": [False], "OA": [True]}
    assert mask_figures(true, found)[:3] == pytest.approx([2 * 67 / (71 + 67), 1, 67 / 71])


def test_a_corrected_report_gives_its_points_and_the_others_are_absent(known):
    assert all(np.linalg.norm(at - DRAWN_AT[n]) < 3 for n, at in known.reference.points.items())
    assert len(known.reference.points) >= 9 and "VA_PICA_L" in known.reference.absent


@pytest.mark.parametrize(
    ("label", "problem"),
    [("basilar TIP", None), ("an aneurysm", "name of one bifurcation"), ("BA_tip", "no artery")],
)
def test_an_arrow_that_a_viewer_saved_is_known_by_its_label(site, label, problem, tmp_path):
    paths = sorted((site / "0").iterdir())
    for path in (*paths, site / "results0" / "seg.dcm"):
        (tmp_path / path.name).symlink_to(path)
    index, row, column = SLAB.to_index(DRAWN_AT["BA_tip"])
    row += 40 * (label == "BA_tip")
    image = dcmread(paths[round(index)])
    image.update(dict.fromkeys(["StudyID", "StudyDate", "StudyTime", "AccessionNumber"], ""))
    image.update(dict.fromkeys(["PatientBirthDate", "PatientSex"], ""))
    source = hd.sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID)
    group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "Cornerstone3DTools@^0.1.0:ArrowAnnotate"),
        hd.sr.ImageRegion("POINT", np.array([[column + 0.5, row + 0.5]]), source),
        finding_type=hd.sr.CodedConcept("CORNERSTONEFREETEXT", "CORNERSTONEJS", label),
    )
    report = hd.sr.MeasurementReport(hd.sr.ObservationContext(), codes.SCT.Imaging, [group])
    saved = hd.sr.ComprehensiveSR([image], report[0], hd.UID(), 1, hd.UID(), 1, "Viewer")
    saved.save_as(tmp_path / "saved.dcm")
    scans = known_scans(tmp_path, all_cases(tmp_path, RING))
    if problem:
        with pytest.raises(HilumError, match=problem):
            list(scans)
    else:
        assert next(scans)[1].reference.points["BA_tip"] == pytest.approx(
            DRAWN_AT["BA_tip"], abs=0.4
        )


def test_the_bundled_model_is_fine_tuned_on_a_sites_scans_alone(site, tmp_path):
    options = ("--out", tmp_path, "--start-from", "bundled", "--steps", 2)
    call(HILUM, "train", "willis", site, *options, check=True)
    before, after = (
        load_file(each / "weights.safetensors") for each in (bundled_model("willis"), tmp_path)
    )
    changed = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    assert changed == {"vessels", "classifier", "fusion"}
    assert "2 real scans of 2 patients" in (tmp_path / "README.md").read_text()


def test_the_papers_method_learns_is_served_and_is_scored_beside_ours(site, tmp_path):
    chosen = recipe(
        "paper-small",
        model={
            "channels": [8],
            "spacing_mm": 0.6,
            "settings": {"folds": 2, "classifier": "resnet18"},
        },
        schedule={"steps": 50, "learning_rate": 0.1},
        fold_schedule={"steps": 150, "learning_rate": 0.01},
        batch={"tiles": 1, "mirror": False},
    )
    model = tmp_path / "model"
    train(
        Sources.of(site, None, 1), model, chosen.manifest("paper", "1"), chosen, None, None, "cpu"
    )
    assert "Cross-validation in 2 folds" in (model / "README.md").read_text()
    outcome = Processor("willis", model).process(sorted((site / "2").iterdir()), tmp_path / "out")
    assert "by its look alone" in outcome.summary["warnings"][0] and "sr" in outcome.files

    evaluation = evaluate(site, None, 1, [model, None], "cpu", draw=True)
    paper, ours = evaluation.rows
    assert ours["hit"] == ours["present"] and ours["mask Dice"] > 0.99
    assert paper["hit"] >= 5 and paper["mask Dice"] > 0.6
    evaluation.write(tmp_path / "report")
    page = (tmp_path / "report" / "report.html").read_text()
    assert all(text in page for text in ("best guess, true mask", "beside hilum-willis", "AUC"))
