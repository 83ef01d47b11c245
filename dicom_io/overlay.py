"""A picture of a SEG over its source, to check by eye."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from dicom_io.files import read_header
from dicom_io.pixels import read_volume
from dicom_io.provenance import NOTICE
from dicom_io.seg import read_seg
from dicom_io.stack import stack_slices
from dicom_io.volume import Array, Grid, Volume, bounding_box

PANEL_PX = 440
FOOTER_PX = 56
OPACITY = 0.35
# Where the panels cut the labelled region, from its low end (feet, front) to its high one.
AXIAL_CUTS = (0.8, 0.6, 0.35)
CORONAL_CUTS = (0.3, 0.5, 0.7)


def write_overlay(source: Sequence[Path], seg: Path, picture: Path) -> None:
    """Three axial and three coronal cuts, in radiological convention, from the files alone."""
    stack = stack_slices([read_header(path) for path in source])
    image = read_volume(stack)
    labels, legend = read_seg(seg, stack)
    labelled = labels.grid.crop(bounding_box(labels.voxels)).corners_mm
    low_mm, extent_mm = labelled.min(axis=0), np.ptp(labelled, axis=0)
    pixel_mm = 1.6 * extent_mm.max() / PANEL_PX
    middle = np.median(image.voxels[labels.voxels > 0])
    window = (middle - 250, middle + 150)
    colours = np.array([(0, 0, 0), *(colour for _, colour in legend)])

    sheet = Image.new("RGB", (3 * PANEL_PX, 2 * PANEL_PX + FOOTER_PX))
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(16)
    axial = [((0.5, 0.5, cut), (1, PANEL_PX, PANEL_PX)) for cut in AXIAL_CUTS]
    coronal = [((0.5, cut, 0.5), (PANEL_PX, 1, PANEL_PX)) for cut in CORONAL_CUTS]
    for index, (shares, shape) in enumerate(axial + coronal):
        plane = Grid.axial(low_mm + extent_mm * shares, shape, pixel_mm)
        # Reversing the slices puts the head at the top of a coronal cut.
        lps_mm = plane.to_lps(np.moveaxis(np.indices(shape), 0, -1))[::-1].squeeze()
        grey = np.interp(_sample(image, lps_mm, 1, window[0]), window, (0, 255))[..., None]
        numbers = _sample(labels, lps_mm, 0, 0)
        blend = np.where(numbers[..., None], grey + OPACITY * (colours[numbers] - grey), grey)
        left, top = index % 3 * PANEL_PX, index // 3 * PANEL_PX
        sheet.paste(Image.fromarray(blend.astype(np.uint8)), (left, top))
        for side, x in (("R", left + 6), ("L", left + PANEL_PX - 16)):
            draw.text((x, top + PANEL_PX / 2), side, "yellow", stroke_width=2, stroke_fill="black")
    for index, (name, colour) in enumerate(legend):
        draw.text((8 + index * sheet.width / len(legend), 2 * PANEL_PX + 6), name, colour)
    draw.text((8, 2 * PANEL_PX + 30), NOTICE, "white")
    sheet.save(picture)


def _sample(volume: Volume, lps_mm: Array, order: int, outside: float) -> Array:
    indices = np.moveaxis(volume.grid.to_index(lps_mm), -1, 0)
    values: Array = ndimage.map_coordinates(volume.voxels, indices, order=order, cval=outside)
    return values
