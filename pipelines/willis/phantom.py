"""A drawn TOF angiogram with a complete ring. No model is trained on it.

Coordinates are LPS millimetres from the middle of the ring, for the left side.
"""

from collections.abc import Collection

import numpy as np
import torch
from scipy import interpolate, ndimage

from dicom_io.volume import Array, Grid, Volume
from pipelines.willis.tubes import STEP_MM, draw_tubes

TERMINUS, M1M2, A1A2 = (15, 0, 0), (33, -7, -1), (2.8, -7, 2)
PCOM, OA, P1P2 = (12, 0, -6), (10, -9, -11.5), (8, 12, -1.5)
TIP, UNION, PICA = (0, 14, -4), (0, 20, -31), (7, 26, -42)

# Radius in mm, and course.
Drawn = tuple[float, list[tuple[float, ...]]]
PAIRED: dict[str, Drawn] = {
    "ICA": (2.0, [(29, 16, -80), (28, 14, -50), (27, 12, -36), (17, 4, -31), (13, 3, -20),
                  (13, -7, -19), (11, -10.5, -15), OA, (10.5, -4, -9), PCOM, TERMINUS]),
    "M1": (1.45, [TERMINUS, (23, -3, 0.5), M1M2]),
    "M2 superior": (1.05, [M1M2, (37, -9, 6), (39, -2, 17), (42, 8, 27), (52, 10, 30)]),
    "M2 inferior": (1.1, [M1M2, (40, -3, -2), (42, 9, 6), (44, 24, 14), (54, 36, 20)]),
    "M3 frontal": (0.75, [(39, -2, 17), (42, -13, 22), (52, -18, 24)]),
    "M3 temporal": (0.75, [(42, 9, 6), (51, 10, 4), (57, 18, 0)]),
    "A1": (1.1, [TERMINUS, (9, -3, 1), A1A2]),
    "A2": (1.0, [A1A2, (3, -13, 8), (3, -22, 16), (3, -23, 28), (3, -12, 38)]),
    "PCom": (0.7, [PCOM, (10, 6, -5), P1P2]),
    "OA": (0.6, [OA, (12, -16, -11), (16, -25, -12), (17, -34, -10)]),
    "P1": (1.05, [TIP, (3.5, 13, -1.5), P1P2]),
    "P2": (1.0, [P1P2, (15, 16, -2), (19, 27, -1), (15, 40, 4), (11, 56, 8)]),
    "SCA": (0.55, [(0, 14.5, -8), (8, 15, -7.5), (15, 22, -8), (15, 34, -6)]),
    "VA": (1.35, [(20, 34, -80), (15, 36, -56), (11, 30, -48), PICA, UNION]),
    "PICA": (0.65, [PICA, (13, 28, -37), (15, 36, -38), (9, 44, -42)]),
}  # fmt: skip
MIDLINE: dict[str, Drawn] = {
    "BA": (1.6, [UNION, (1, 15.5, -19), (0, 14.5, -8), TIP]),
    "ACom": (0.75, [A1A2, (-A1A2[0], *A1A2[1:])]),
}
GRID = Grid.axial((0, 12, -8), (144, 256, 256), (0.6, 0.5, 0.5))


def head(grid: Grid = GRID, without: Collection[str] = (), seed: int = 0) -> Volume:
    """`without` names arteries to leave out, such as PCom_R."""
    courses = MIDLINE | {
        f"{name}_{side}": (radius_mm, np.multiply(course, (x, 1, 1)).tolist())
        for name, (radius_mm, course) in PAIRED.items()
        for side, x in (("L", 1), ("R", -1))
    }
    points = [centreline(*drawn) for name, drawn in courses.items() if name not in without]
    blood = draw_tubes(np.concatenate(points), grid, torch.device("cpu"))[0].numpy()
    signal = ndimage.gaussian_filter(100 + 550 * blood, 0.25 / grid.spacing_mm)
    signal += np.random.default_rng(seed).standard_normal(grid.shape, np.float32) * 12
    return Volume(signal.round().astype(np.int16), grid.affine)


def centreline(radius_mm: float, knots: Collection[Collection[float]]) -> Array:
    """Points for `draw_tubes`, on a smooth curve through the knots."""
    along_mm = np.cumsum([0, *np.linalg.norm(np.diff(np.array(knots), axis=0), axis=1)])
    curve = interpolate.CubicSpline(along_mm, np.array(knots), bc_type="natural")
    course = curve(np.linspace(0, along_mm[-1], int(1.5 * along_mm[-1] / STEP_MM)))
    return np.column_stack(
        [course, np.tile([radius_mm, min(0.4 + 0.4 * radius_mm, 1)], (len(course), 1))]
    )
