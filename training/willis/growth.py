"""One person's tree made into another: calibre, small branches, disease, mirroring and pose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicom_io.volume import Array
from pipelines.willis.anatomy import ARTERIES, BIFURCATIONS, JUNCTIONS, SIDES, mirror_of
from pipelines.willis.tubes import STEP_MM
from training.willis.trees import Tree


@dataclass(frozen=True, kw_only=True, eq=False)
class Vessels:
    points: Array  # (points, 5): x, y, z, radius and brightness
    bifurcations: dict[str, Array]
    other_junctions: Array  # (junctions, 3): surely none of the thirteen


def grow(tree: Tree, thick: bool, rng: np.random.Generator) -> Vessels:
    """`thick` says that the tree is from an automatic mask, which overstates calibre."""
    scale, loss_mm = (
        (rng.uniform(0.65, 1), rng.uniform(0, 0.2)) if thick else (rng.uniform(0.8, 1.2), 0)
    )
    of_edge = np.exp(rng.normal(0, 0.12, len(tree.edges)))
    of_edge[(tree.edge_radius_mm < 1.1) & (rng.random(len(tree.edges)) < 0.15)] *= 0.6
    points = tree.points.astype(float)
    points[:, 3] = np.maximum(points[:, 3] * scale * of_edge[tree.edge_of] - loss_mm, 0.28)
    named = tree.junctions[:, : len(BIFURCATIONS)]
    bifurcations = {JUNCTIONS[j]: tree.lps_mm[node] for node, j in np.argwhere(named == 1)}
    degrees = np.bincount(tree.edges.ravel())
    others = list(tree.lps_mm[(degrees > 2) & (named == 0).all(axis=1)])

    def along(*arteries: str) -> Array:
        known = tree.arteries.sum(axis=1) < 3
        chosen = tree.arteries[:, [ARTERIES.index(name) for name in arteries]].any(axis=1)
        return points[(known & chosen)[tree.edge_of], :3]

    parts = [points]
    for side, out in zip(SIDES, (1, -1), strict=True):
        for name, course in _small_branches(side, out, along, bifurcations, rng):
            parts.append(course)
            if name:
                bifurcations[name] = course[0, :3]
            else:
                others.append(course[0, :3])
    near = np.flatnonzero(np.linalg.norm(points[:, :3], axis=1) < 45)
    for root in points[rng.choice(near, rng.integers(0, 14))]:
        parts.append(
            twig(root[:3], rng.normal(size=3), rng.uniform(5, 30), rng.uniform(0.22, 0.5), rng)
        )
    for root in points[rng.choice(near, rng.poisson(0.4))]:  # aneurysms
        radius_mm, way = rng.uniform(1, 4.5), _unit(rng.normal(size=3))
        parts.append(np.tile([*(root[:3] + way * (root[3] + 0.6 * radius_mm)), radius_mm], (8, 1)))
    points = np.concatenate(parts)
    for root in points[rng.choice(near, rng.poisson(1.0))]:  # occlusions, and narrowings
        hit = np.linalg.norm(points[:, :3] - root[:3], axis=1) < root[3] + rng.uniform(1, 4)
        points[hit, 3] *= rng.choice([0, 0, 0.5])
        bifurcations = {
            n: at for n, at in bifurcations.items() if np.linalg.norm(at - root[:3]) > 4
        }
    points = points[points[:, 3] > 0]

    pose = random_pose(rng)
    points[:, :3] = points[:, :3] @ pose.T
    rename = mirror_of if np.linalg.det(pose) < 0 else str
    return Vessels(
        points=np.column_stack([points, flow_brightness(points, rng)]),
        bifurcations={rename(name): pose @ at for name, at in bifurcations.items()},
        other_junctions=np.reshape(others, (-1, 3)) @ pose.T,
    )


def random_pose(rng: np.random.Generator) -> Array:
    """(3, 3): a head nods more than it turns. Half of all poses mirror left and right."""
    turn = Rotation.from_euler("xyz", rng.normal(0, (13, 5, 6)), degrees=True).as_matrix()
    stretch = np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.06, 3)) * (rng.choice([-1, 1]), 1, 1)
    return turn * stretch


def flow_brightness(points: Array, rng: np.random.Generator) -> Array:
    """Slow blood in thin vessels is dim, and all blood fades as it rises through a slab."""
    by_calibre = np.clip(points[:, 3] / rng.uniform(0.9, 1.8), 0, 1) ** rng.uniform(0, 0.8)
    by_height = np.exp(-rng.uniform(0, 0.01) * np.clip(points[:, 2], -25, 60))
    waves = np.sin(points[:, :3] @ rng.normal(0, 0.12, (3, 4)) + rng.uniform(0, 7, 4)).sum(axis=1)
    return by_calibre * by_height * np.exp(waves * rng.uniform(0, 0.15))


def twig(
    start: Array, way: Array, length_mm: float, radius_mm: float, rng: np.random.Generator
) -> Array:
    """(points, 4): a vessel that sets off along `way`, and wanders."""
    count = int(length_mm / STEP_MM)
    drift = ndimage.gaussian_filter1d(rng.normal(0, 0.13, (count, 3)), 4, axis=0).cumsum(axis=0)
    steps = _unit(way) + drift
    course = start + (STEP_MM * steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(axis=0)
    return np.column_stack([course, np.linspace(radius_mm, 0.8 * radius_mm, count)])


def _small_branches(
    side: str,
    out: int,
    along: Callable[..., Array],
    bifurcations: dict[str, Array],
    rng: np.random.Generator,
) -> Iterator[tuple[str | None, Array]]:
    """The branches that masks lack, with the bifurcation that each makes, if it is one of ours."""
    carotid, posterior = along(f"ICA_{side}"), along(f"P1_{side}", f"P2_{side}")
    terminus, tip = bifurcations.get(f"ICA_terminus_{side}"), bifurcations.get("BA_tip")
    if terminus is not None and len(carotid):
        below_mm = np.linalg.norm(carotid - terminus, axis=1)
        siphon = carotid[(below_mm > 6) & (below_mm < 16)]
        if len(siphon) and f"ICA_OA_{side}" not in bifurcations and rng.random() < 0.7:
            root = siphon[(siphon @ (0, -1, 0.5)).argmax()]
            way = rng.normal((0.3 * out, -1, 0.05), 0.15)
            yield f"ICA_OA_{side}", twig(root, way, rng.uniform(7, 25), rng.uniform(0.35, 0.8), rng)
        if rng.random() < 0.3:  # the anterior choroidal artery, which is not the PCom
            root = carotid[np.abs(below_mm - rng.uniform(1.5, 3.5)).argmin()]
            way = rng.normal((0.2 * out, 1, 0.3), 0.15)
            yield None, twig(root, way, rng.uniform(8, 22), rng.uniform(0.25, 0.42), rng)
        lacks_pcom = f"ICA_PCom_{side}" not in bifurcations and not len(along(f"PCom_{side}"))
        if lacks_pcom and tip is not None and len(posterior) and rng.random() < 0.4:
            root = carotid[np.abs(below_mm - rng.uniform(4.5, 8)).argmin()]
            end = posterior[
                np.abs(np.linalg.norm(posterior - tip, axis=1) - rng.uniform(5, 9)).argmin()
            ]
            share = np.linspace(0, 1, int(np.linalg.norm(end - root) / STEP_MM * 1.2) + 2)[:, None]
            course = root + share * (end - root) + np.sin(np.pi * share) * rng.normal((0, 0, -1), 1)
            yield (
                f"ICA_PCom_{side}",
                np.column_stack([course, np.full(len(course), rng.uniform(0.35, 1))]),
            )
    basilar = along("BA")
    if tip is not None and len(basilar) and rng.random() < 0.4:  # the superior cerebellar artery
        root = basilar[np.abs(np.linalg.norm(basilar - tip, axis=1) - rng.uniform(1.5, 4)).argmin()]
        yield None, twig(root, rng.normal((out, 0.3, 0), 0.15), 20, rng.uniform(0.35, 0.7), rng)


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)
