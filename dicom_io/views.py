"""Cuts and projections of a volume, in radiological convention.

Every view is a grid in patient coordinates, with the head or the front at the top. So how the scan
was stored cannot mirror it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from dicom_io.drawing import BODY_PX, GREY, MARGIN_PX, WHITE, WIDTH_PX, YELLOW, Colour, Sheet
from dicom_io.volume import Array, Grid, Volume, bounding_box

# Each plane's axis in a grid from `_head_up`, and the patient's sides at its left and right.
PLANES = {"Axial": (0, "RL"), "Coronal": (1, "RL"), "Sagittal": (2, "AP")}
# Where the panels cut the labelled region, from its low end (feet, front) to its high one.
CUTS = {"Axial": (0.84, 0.66, 0.48, 0.26), "Coronal": (0.2, 0.38, 0.56, 0.76)}
PANEL = (WIDTH_PX // 2, BODY_PX // 2)
TINT, NAMED_PIXELS = 0.25, 250
PROJECTED_MM, PROJECTED_MARGIN_MM = 0.5, 14


class Key(NamedTuple):
    label: str  # short enough to write on the region
    colour: Colour


def cuts(
    image: Volume, labels: Volume, keys: Sequence[Key], plane: str, around: Volume | None = None
) -> Image.Image:
    """Four cuts through the labelled region, with the labels tinted and outlined.

    Other labels on the same grid, `around`, may say where to cut.
    """
    region = (around or labels).voxels
    box = bounding_box(region)
    corners_mm = labels.grid.crop(box).corners_mm
    low_mm, extent_mm = corners_mm.min(axis=0), np.ptp(corners_mm, axis=0)
    sparse = (slice(None), slice(None, None, 3), slice(None, None, 3))
    tissue = image.voxels[box][sparse][region[box][sparse] > 0]
    middle = float(np.median(tissue)) if tissue.size else 0
    axis, sides = PLANES[plane]
    shape = np.insert(PANEL[::-1], axis, 1)
    pixel_mm = 1.25 * (extent_mm[::-1] / shape)[shape > 1].max()
    sheet = Sheet()
    for index, share in enumerate(CUTS[plane]):
        centre_mm = low_mm + extent_mm * np.insert([0.5, 0.5], 2 - axis, share)
        grid = _head_up(centre_mm, tuple(shape.tolist()), pixel_mm)
        window = (middle - 230, middle + 140)
        grey = _grey(_sample(image, grid, sitk.sitkLinear, window[0]).squeeze(), window)
        panel = _tinted(grey, _sample(labels, grid, sitk.sitkLabelLinear, 0).squeeze(), keys)
        panel.mark_sides(sides)
        place = f"{'zy'[axis]} = {centre_mm[2 - axis]:.0f} mm"
        panel.write((10, PANEL[1] - 14), place, 15, GREY)
        panel.pen.rectangle((0, 0, *PANEL), outline="black", width=5)
        sheet.image.paste(panel.image, (index % 2 * PANEL[0], index // 2 * PANEL[1]))
    return sheet.image


def projections(
    image: Volume, points_mm: Mapping[str, Sequence[float]]
) -> Iterator[tuple[str, Image.Image]]:
    """In each plane, the brightest voxels of the box round the points, with the points named."""
    lps_mm = np.array(list(points_mm.values()))
    extent_mm = np.maximum(np.ptp(lps_mm, axis=0) + 2 * PROJECTED_MARGIN_MM, 60)
    shape = np.ceil(extent_mm[::-1] / PROJECTED_MM).astype(int)
    centre_mm = (lps_mm.min(axis=0) + lps_mm.max(axis=0)) / 2
    grid = _head_up(centre_mm, tuple(shape.tolist()), PROJECTED_MM)
    values = _sample(image, grid, sitk.sitkLinear, 0)
    window = (0, np.percentile(values.max(axis=0), 99.7))
    for plane, (axis, sides) in PLANES.items():
        size = np.delete(shape, axis)[::-1]
        zoom = (np.array([WIDTH_PX - 160, BODY_PX]) / size).min()
        corner = ((WIDTH_PX, BODY_PX) - zoom * size) / 2
        grey = Image.fromarray(_grey(values.max(axis), window).astype(np.uint8))
        sheet = Sheet()
        zoomed = grey.resize((zoom * size).round().astype(int).tolist(), Image.Resampling.BICUBIC)
        sheet.image.paste(zoomed, corner.round().astype(int).tolist())
        pixels = corner + zoom * (np.delete(grid.to_index(lps_mm), axis, axis=1)[:, ::-1] + 0.5)
        _name_points(sheet, dict(zip(points_mm, pixels, strict=True)))
        sheet.mark_sides(sides, 24)
        yield plane, sheet.image


def _name_points(sheet: Sheet, pixels: Mapping[str, Array]) -> None:
    """The names stand in the nearer margin, in the order of their points, and never overlap."""
    for on_left in (True, False):
        own = {name: xy for name, xy in pixels.items() if (xy[0] < WIDTH_PX / 2) == on_left}
        edge, way = (MARGIN_PX, 1) if on_left else (WIDTH_PX - MARGIN_PX, -1)
        # Far apart, and by the angle from the margin, so that leaders pass clear of other points.
        middle, step = BODY_PX / 2 + 20, min((BODY_PX - 140) / max(len(own) - 1, 1), 200)
        order = sorted(own, key=lambda name: (own[name][1] - middle) / abs(own[name][0] - edge))
        for row, name in enumerate(order):
            y = middle + step * (row - (len(own) - 1) / 2)
            sheet.pen.line([(edge, y), (edge + way * 150, y), tuple(own[name])], YELLOW)
            sheet.write((edge, y - 4), name, 18, YELLOW, "lb" if on_left else "rb")
    for x, y in pixels.values():
        sheet.pen.circle((x, y), 5, YELLOW, "black")


def _tinted(grey: Array, numbers: Array, keys: Sequence[Key]) -> Sheet:
    colours = np.array([(0, 0, 0), *(key.colour for key in keys)], np.float32)
    rim = ndimage.maximum_filter(numbers, 3) != ndimage.minimum_filter(numbers, 3)
    share = (np.where(rim, 0.9, TINT) * (numbers > 0)).astype(np.float32)[..., None]
    panel = Sheet(*PANEL)
    blend = grey[..., None] + share * (colours[numbers] - grey[..., None])
    panel.image.paste(Image.fromarray(blend.astype(np.uint8)))
    for number, box in enumerate(ndimage.find_objects(numbers), start=1):
        if box and (own := np.pad(numbers[box] == number, 1)).sum() >= NAMED_PIXELS:
            y, x = ndimage.maximum_position(ndimage.distance_transform_cdt(own))
            at = (box[1].start + x - 1, box[0].start + y - 1)
            panel.write(at, keys[number - 1].label, 20, WHITE, "mm")
    return panel


def _head_up(centre_mm: Array, shape: tuple[int, ...], voxel_mm: float) -> Grid:
    return Grid.axial(centre_mm, shape, (-voxel_mm, voxel_mm, voxel_mm))


def _sample(volume: Volume, grid: Grid, interpolator: int, outside: float) -> Array:
    part = volume.crop(volume.grid.box_around(grid.corners_mm))
    if not part.voxels.size:
        return np.full(grid.shape, outside, volume.voxels.dtype)
    # From index to index. SimpleITK counts axes in the reverse of the array's order.
    matrix = (np.linalg.inv(part.affine) @ grid.affine)[[2, 1, 0]][:, [2, 1, 0, 3]]
    sampled = sitk.Resample(
        sitk.GetImageFromArray(part.voxels),
        [int(size) for size in grid.shape[::-1]],
        sitk.AffineTransform(matrix[:, :3].ravel(), matrix[:, 3]),
        interpolator,
        defaultPixelValue=outside,
        outputPixelType=sitk.sitkFloat32 if interpolator == sitk.sitkLinear else sitk.sitkUnknown,
    )
    return sitk.GetArrayFromImage(sampled)


def _grey(values: Array, window: tuple[float, float]) -> Array:
    return np.interp(values, window, (0, 255)).astype(np.float32)
