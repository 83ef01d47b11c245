"""Segment tile by tile, thin to a graph, and give each name to its most confident junction."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch

from dicom_io.errors import NothingFound
from dicom_io.findings import Findings
from dicom_io.volume import Array, Grid, Volume
from pipelines.runtime.labelling import label_grid
from pipelines.runtime.model import Model
from pipelines.runtime.precision import in_mixed_precision
from pipelines.runtime.resampling import Field, positions
from pipelines.willis.anatomy import BIFURCATIONS, SIDES, mirror_of, side_of
from pipelines.willis.classifier import patches_at
from pipelines.willis.continuity import MAIN_ARTERIES
from pipelines.willis.graph import extract_graph, junctions_mm
from pipelines.willis.intensity import NO_ANGIOGRAM, condense_tof
from pipelines.willis.measuring import Branch, Unmeasured
from pipelines.willis.paper.network import TILE_SHAPE, PaperNetworks
from pipelines.willis.report import describe
from pipelines.willis.ring import RING_ARTERIES, Bifurcation, Ring, Seen

MOST_JUNCTIONS = 5000
LEAST_CONFIDENCE, LEAST_NAMED = 0.5, 3
UNCHECKED = "This model names each junction by its look alone. It does not follow any artery."


class Guess(NamedTuple):
    lps_mm: Array
    confidence: float


def segment_by_tiles(image: Field, model: Model[PaperNetworks]) -> Field:
    """The log-odds of artery, from tiles that do not overlap."""
    corners_mm, spacing_mm = image.grid.corners_mm, model.manifest.spacing_mm
    counts = np.ceil(np.ptp(corners_mm, axis=0)[::-1] / spacing_mm / TILE_SHAPE).astype(int)
    grid = Grid.axial(corners_mm.mean(axis=0), tuple((counts * TILE_SHAPE).tolist()), spacing_mm)
    log_odds = image.values.new_full(grid.shape, -1)
    for tile in product(*map(range, counts)):
        box = tuple(
            slice(n * size, (n + 1) * size) for n, size in zip(tile, TILE_SHAPE, strict=True)
        )
        values = image.at(positions(grid.crop(box), model.device))
        if values.any():
            log_odds[box] = in_mixed_precision(model.network.vessels, values[None])[0, 0]
    return Field(log_odds[None], grid.affine)


def most_confident(lps_mm: Array, probabilities: Array) -> dict[str, Guess]:
    """Every name gets a junction, whether or not the patient has such a one."""
    best = probabilities.argmax(axis=0)
    return {
        name: Guess(lps_mm[best[number]], float(probabilities[best[number], number]))
        for number, name in enumerate(BIFURCATIONS)
    }


def guess_names(
    image: Field, graph: nx.MultiGraph, model: Model[PaperNetworks]
) -> dict[str, Guess]:
    lps_mm = junctions_mm(graph)
    if not 0 < len(lps_mm) <= MOST_JUNCTIONS:
        return {}
    patches = patches_at(image, lps_mm, model.manifest.spacing_mm)
    return most_confident(lps_mm, model.network.classify(patches).cpu().numpy())


def fit_to_report(guesses: Mapping[str, Guess]) -> dict[str, Guess]:
    """A report must not show an artery that is absent, nor a pair the wrong way round."""
    likely = {name: its for name, its in guesses.items() if its.confidence > LEAST_CONFIDENCE}

    def is_crossed(name: str) -> bool:
        leftward_mm = likely[name].lps_mm[0] - likely.get(mirror_of(name), likely[name]).lps_mm[0]
        return bool(leftward_mm * (1 if side_of(name) == "L" else -1) < 0)

    return {name: its for name, its in likely.items() if not is_crossed(name)}


def analyse_as_the_paper(scan: Volume, model: Model[PaperNetworks], step_mm: float) -> Findings:
    image = condense_tof(scan, model.manifest, model.device)
    log_odds = segment_by_tiles(image, model)
    graph = extract_graph(Volume((log_odds.values[0] > 0).cpu().numpy(), log_odds.affine))
    named = fit_to_report(guess_names(image, graph, model))
    if len(named) < LEAST_NAMED:
        raise NothingFound(NO_ANGIOGRAM)
    unmeasured = [Branch(diameter_mm=Unmeasured.UNCLEAR)] * 3
    ring = Ring(
        found={
            name: Bifurcation(lps_mm=its.lps_mm, confidence=its.confidence, branches=unmeasured)
            for name, its in named.items()
        },
        not_found={name: Seen.INDETERMINATE for name in BIFURCATIONS if name not in named},
        arteries=dict.fromkeys((*MAIN_ARTERIES, *RING_ARTERIES, "ACom"), Seen.INDETERMINATE),
        fetal_pca=dict.fromkeys(SIDES, "indeterminate"),
    )
    scores = Field(torch.cat([-log_odds.values, log_odds.values]), log_odds.affine)
    findings = describe(ring, Volume(label_grid(scores, scan.grid), scan.affine), step_mm)
    return findings.warning(UNCHECKED)
