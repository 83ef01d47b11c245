"""A picture of a result over its source, to check by eye. It is drawn from the files alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from dicom_io.pixels import read_volume
from dicom_io.provenance import NOTICE
from dicom_io.seg import read_seg
from dicom_io.sr_reading import read_landmarks
from dicom_io.volume import Array, Grid, Volume, bounding_box

PANEL_PX, LINE_PX = 440, 24
OPACITY = 0.35
# Where the panels cut the labelled region, from its low end (feet, front) to its high one.
AXIAL_CUTS = (0.8, 0.6, 0.35)
CORONAL_CUTS = (0.3, 0.5, 0.7)
PROJECTED_VOXELS, PROJECTED_MARGIN_MM = 176, 15
YELLOW = (255, 230, 0)

Panel = tuple[Image.Image, str]  # and the patient's sides at its left and right edges
Legend = Sequence[tuple[str, tuple[int, int, int]]]


def write_overlay(source: Sequence[Path], seg: Path, sr: Path, picture: Path) -> None:
    """Projections for a result with landmarks, else cuts. Both in radiological convention."""
    stack, labels, legend = read_seg(seg, source)
    image = read_volume(stack)
    if landmarks := read_landmarks(sr):
        panels = list(_projections(image, labels, legend, landmarks))
        legend = [*legend, *((f"{n}  {name}", YELLOW) for n, name in enumerate(landmarks, start=1))]
    else:
        panels = list(_cuts(image, labels, legend))
    height = len(panels) // 3 * PANEL_PX
    sheet = Image.new("RGB", (3 * PANEL_PX, height + LINE_PX * ((len(legend) + 2) // 3 + 2)))
    draw = _pen(sheet)
    for index, (panel, sides) in enumerate(panels):
        for side, x in zip(sides, (6, PANEL_PX - 18), strict=True):
            _pen(panel).text((x, PANEL_PX / 2), side, "white", stroke_width=2, stroke_fill="black")
        sheet.paste(panel, (index % 3 * PANEL_PX, index // 3 * PANEL_PX))
    for index, (name, colour) in enumerate(legend):
        draw.text((8 + index % 3 * PANEL_PX, height + 8 + index // 3 * LINE_PX), name, colour)
    draw.text((8, sheet.height - LINE_PX), NOTICE, "white")
    sheet.save(picture)


def _cuts(image: Volume, labels: Volume, legend: Legend) -> Iterator[Panel]:
    labelled = labels.grid.crop(bounding_box(labels.voxels)).corners_mm
    low_mm, extent_mm = labelled.min(axis=0), np.ptp(labelled, axis=0)
    middle = np.median(image.voxels[labels.voxels > 0])
    window = (middle - 250, middle + 150)
    axial = [((0.5, 0.5, cut), (1, PANEL_PX, PANEL_PX)) for cut in AXIAL_CUTS]
    coronal = [((0.5, cut, 0.5), (PANEL_PX, 1, PANEL_PX)) for cut in CORONAL_CUTS]
    for shares, shape in axial + coronal:
        plane = _head_up(low_mm + extent_mm * shares, shape, 1.6 * extent_mm.max() / PANEL_PX)
        values, numbers = _sample(image, plane, 1, window[0]), _sample(labels, plane, 0, 0)
        yield _blend(values.squeeze(), window, numbers.squeeze(), legend), "RL"


def _projections(
    image: Volume, labels: Volume, legend: Legend, landmarks: Mapping[str, Array]
) -> Iterator[Panel]:
    points_mm = np.array(list(landmarks.values()))
    side_mm = np.ptp(points_mm, axis=0).max() + 2 * PROJECTED_MARGIN_MM
    centre_mm = (points_mm.min(axis=0) + points_mm.max(axis=0)) / 2
    cube = _head_up(centre_mm, (PROJECTED_VOXELS,) * 3, side_mm / PROJECTED_VOXELS)
    values, numbers = _sample(image, cube, 1, 0), _sample(labels, cube, 0, 0)
    window = (0, np.percentile(values.max(axis=0), 99.5))
    pixels = (cube.to_index(points_mm) + 0.5) * PANEL_PX / PROJECTED_VOXELS
    for axis, sides in enumerate(("RL", "RL", "AP")):
        panel = _blend(values.max(axis), window, numbers.max(axis), legend)
        panel = panel.resize((PANEL_PX, PANEL_PX), Image.Resampling.BICUBIC)
        draw = _pen(panel)
        for number, (y, x) in enumerate(np.delete(pixels, axis, axis=1), start=1):
            draw.circle((x, y), 3, YELLOW, "black")
            draw.text((x + 4, y - 18), str(number), YELLOW, stroke_width=1, stroke_fill="black")
        yield panel, sides


def _head_up(centre_mm: Array, shape: tuple[int, ...], voxel_mm: float) -> Grid:
    return Grid.axial(centre_mm, shape, (-voxel_mm, voxel_mm, voxel_mm))


def _sample(volume: Volume, grid: Grid, order: int, outside: float) -> Array:
    matrix = np.linalg.inv(volume.affine) @ grid.affine
    return ndimage.affine_transform(volume.voxels, matrix, 0, grid.shape, order=order, cval=outside)


def _blend(
    values: Array, window: tuple[float, float], numbers: Array, legend: Legend
) -> Image.Image:
    colours = np.array([(0, 0, 0), *(colour for _, colour in legend)])
    grey = np.interp(values, window, (0, 255))[..., None]
    blend = np.where(numbers[..., None], grey + OPACITY * (colours[numbers] - grey), grey)
    return Image.fromarray(blend.astype(np.uint8))


def _pen(image: Image.Image) -> ImageDraw.ImageDraw:
    draw = ImageDraw.Draw(image)
    draw.font = ImageFont.load_default(15)
    return draw
