"""The public artery data, read into trees and sketches."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from dicom_io.errors import HilumError
from dicom_io.nifti import read_nifti
from dicom_io.volume import Array, Grid, Volume
from pipelines.runtime.resampling import Field, positions
from pipelines.willis.anatomy import (
    ARTERIES,
    BIFURCATIONS,
    JUNCTIONS,
    branches_of,
    kind_of,
)
from pipelines.willis.graph import course_from, extract_graph, length_mm, points_along, sketch_of
from pipelines.willis.tubes import STEP_MM
from training.willis.trees import NamedSketch, Tree

# The published graphs' names for ours.
TRACED_JUNCTIONS = {
    "ICARoot": "ICA_end", "ICA/MCA/ACA": "ICA_terminus", "A1/A2": "ACA_A1A2", "M1/M2": "MCA_M1M2",
    "OA/ICA": "ICA_OA", "OA": "OA_end", "VARoot": "VA_end", "BA/VA": "BA_VA",
    "PCA/BA": "BA_tip", "P1/P2/Pcomm": "PCA_P1P2", "Pcomm/ICA": "ICA_PCom",
}  # fmt: skip
TRACED_ARTERIES = {"Undefined": "other", "AComm": "ACom", "PComm": "PCom", "M3": "M2"}
# In named_arteries: the value on the right, the value on the left, and the names that they cover.
PAIRED_VALUES = [
    (2, 3, ["P1", "P2"]), (4, 6, ["ICA"]), (5, 7, ["M1"]), (8, 9, ["PCom"]), (11, 12, ["A1", "A2"]),
    (13, 14, ["A2"]), (17, 19, ["M2"]), (18, 20, ["M2"]), (21, 22, ["P2"]), (23, 24, ["VA"]),
    (29, 30, ["PICA"]), (33, 34, ["OA"]),
]  # fmt: skip
NAMES_OF_VALUE = {1: ["BA"], 10: ["ACom"]} | {
    value: [f"{kind}_{side}" for kind in kinds]
    for right, left, kinds in PAIRED_VALUES
    for value, side in ((right, "R"), (left, "L"))
}
FIRST_VEIN = 35
ANTERIOR, LEFT, RIGHT = 3, 4, 5  # in tof_masks
LANDMARK_REACH_MM = 4.0
TRACED_BOX = (176, 200, 208)  # voxels of 0.6 mm


@dataclass(frozen=True, kw_only=True)
class Reference:
    """A bifurcation in neither is unclear, and is not scored."""

    points: dict[str, Array]
    absent: frozenset[str]


def read_references(folder: Path) -> dict[str, Reference]:
    """`landmarks.json`, by file name. Doubtful points are left out."""
    path = folder / "landmarks.json"
    try:
        references = {
            file: Reference(
                points={
                    name: np.array(point, float).reshape(3)
                    for name, point in entry["points"].items()
                    if name not in entry.get("doubtful", ())
                },
                absent=frozenset(entry.get("absent", ())),
            )
            for file, entry in json.loads(path.read_bytes()).items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise HilumError(
            f'{path} should give each file "points", by name, as [x, y, z]: {error!r}.'
        ) from error
    for file, reference in references.items():
        if unknown := {*reference.points, *reference.absent} - set(BIFURCATIONS):
            raise HilumError(f"{path}: {min(unknown)!r} in {file} is not a bifurcation's name.")
    return references


def named_people(data: Path, split: str) -> list[str]:
    """File names. Of each nine people, five are for training, two to calibrate and two to test."""
    cycle = ["train", "test", "train", "calibrate"] * 2 + ["train"]
    files = sorted(read_references(data / "named_arteries"))
    return [file for index, file in enumerate(files) if cycle[index % len(cycle)] == split]


def read_named(data: Path, file: str) -> tuple[Volume, Reference]:
    """A bifurcation counts as absent where the mask lacks one of its arteries altogether."""
    mask = read_nifti(data / "named_arteries" / file)
    present = {name for value in np.unique(mask.voxels) for name in NAMES_OF_VALUE.get(value, ())}
    points = read_references(data / "named_arteries")[file].points
    absent = {name for name in BIFURCATIONS if not present >= set(branches_of(name))}
    return mask, Reference(points=points, absent=frozenset(absent - set(points)))


def ring_centre(reference: Reference) -> Array:
    return np.mean([at for name, at in reference.points.items() if "terminus" in name], axis=0)


def named_tree(mask: Volume, reference: Reference, swelling_mm: float) -> Tree:
    """Swelling the mask makes neighbours touch, as they do in a blurred scan."""
    arteries = (mask.voxels > 0) & (mask.voxels < FIRST_VEIN)
    centre_mm = ring_centre(reference)
    tree = _trace(Volume(arteries, mask.affine), centre_mm, swelling_mm)
    values = mask.voxels[arteries][
        KDTree(mask.grid.to_lps(np.argwhere(arteries))).query(tree.points[:, :3] + centre_mm)[1]
    ]
    for edge, row in enumerate(tree.arteries):
        value = np.bincount(values[tree.edge_of == edge]).argmax()
        row[:] = np.isin(ARTERIES, NAMES_OF_VALUE.get(int(value), ["other"]))
    degrees = np.bincount(tree.edges.ravel())
    for name in (*reference.absent, *reference.points):
        tree.junctions[:, JUNCTIONS.index(name)] = 0
    for name, at in reference.points.items():
        apart_mm = np.linalg.norm(tree.lps_mm + centre_mm - at, axis=1) + 99 * (degrees < 3)
        tree.junctions[apart_mm.argmin(), JUNCTIONS.index(name)] = (
            apart_mm.min() < LANDMARK_REACH_MM
        )
    return tree


def tof_tree(path: Path) -> Tree | None:
    """None for a mask in which the anterior territory meets neither side."""
    mask = read_nifti(path)
    at = {v: mask.grid.to_lps(np.argwhere(mask.voxels == v)) for v in (ANTERIOR, LEFT, RIGHT)}
    sides = np.concatenate([at[LEFT], at[RIGHT]])
    meeting = KDTree(at[ANTERIOR]).query(sides, distance_upper_bound=1.0)[0] < 1.0
    if not meeting.any():
        return None
    centre_mm = np.median(sides[meeting], axis=0)
    centre_mm[0] = np.median(at[ANTERIOR][:, 0])
    return _trace(Volume(mask.voxels > 0, mask.affine), centre_mm, 0)


def read_traced(data: Path, split: str) -> list[NamedSketch]:
    """The published graphs of one split, with their published names."""
    graphs = json.loads(gzip.decompress((data / "graphs" / "icafe_graphs.json.gz").read_bytes()))
    junctions = [_ours(name, TRACED_JUNCTIONS) for name in graphs["node_label_names"]]
    arteries = [_ours(name, TRACED_ARTERIES) for name in graphs["edge_label_names"]]
    compass = np.array(graphs["node_dir_unit_vectors"])
    return [
        NamedSketch(
            lps_mm=np.array(case["xyz"]),
            radius_mm=np.array(case["radius"]),
            edges=np.array(case["edges"]),
            length_mm=np.array(case["edge_length"]),
            edge_radius_mm=np.array(case["edge_radius"]),
            directions=_directions(case, compass),
            junctions=np.equal.outer(np.take(junctions, case["node_label"]), JUNCTIONS) * 1.0,
            arteries=np.equal.outer(np.take(arteries, case["edge_label"]), ARTERIES),
        )
        for case in graphs["cases"]
        if case["split"] == split
    ]


def _ours(name: str, table: dict[str, str]) -> str:
    return name.replace(kind_of(name), table.get(kind_of(name), kind_of(name)), 1)


def _directions(case: dict[str, list[list[int]]], compass: Array) -> Array:
    """The graphs list a node's directions apart from its edges: each goes to its best match."""
    edges = np.array(case["edges"])
    chords = np.array(case["xyz"])[edges[:, ::-1]] - np.array(case["xyz"])[edges]
    directions = chords / np.maximum(np.linalg.norm(chords, axis=2, keepdims=True), 1e-6)
    for node, listed in enumerate(case["node_dirs"]):
        own = np.argwhere(edges == node)
        rows, columns = linear_sum_assignment(-directions[tuple(own.T)] @ compass[listed].T)
        directions[tuple(own[rows].T)] = compass[listed][columns]
    return directions


def _trace(mask: Volume, centre_mm: Array, swelling_mm: float) -> Tree:
    grid = Grid.axial(centre_mm + np.array([0, 12, -14]), TRACED_BOX, 0.6)
    field = Field(torch.tensor(mask.voxels)[None], mask.affine)
    filled = field.at(positions(grid, torch.device("cpu")))[0].numpy()
    if swelling_mm:
        filled = 2.5 * ndimage.gaussian_filter(filled, swelling_mm / 0.6)
    affine = grid.affine.copy()
    affine[:3, 3] -= centre_mm
    graph = extract_graph(Volume(filled > 0.35, affine))
    courses = [course_from(graph, edge) for edge in graph.edges]
    courses = [points_along(c, np.arange(0, length_mm(c) + STEP_MM, STEP_MM)) for c in courses]
    return Tree(
        **vars(sketch_of(graph)),
        junctions=np.full((len(graph), len(JUNCTIONS)), np.nan),
        arteries=np.ones((len(courses), len(ARTERIES)), bool),
        points=np.concatenate(courses)[:, :4].astype(np.float32),
        edge_of=np.repeat(np.arange(len(courses)), [len(course) for course in courses]),
    )
