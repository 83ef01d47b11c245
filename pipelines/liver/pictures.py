"""What the liver's key images show."""

from collections.abc import Iterator, Mapping
from typing import Any

from PIL import Image

from dicom_io.drawing import DIM, GREY, MARGIN_PX, WIDTH_PX, YELLOW, Sheet, wrapped
from dicom_io.findings import Findings, Picture
from dicom_io.views import CUTS, Key, cuts
from dicom_io.volume import Volume
from pipelines.liver.anatomy import SEGMENTS
from pipelines.liver.sums import DISAGREEMENT, INCLUDED, SUMS, error_text

KEYS = [Key(segment.numeral, segment.colour_rgb) for segment in SEGMENTS]
ROW_PX = 31


def illustrate(scan: Volume, findings: Findings) -> Iterator[Picture]:
    for plane in CUTS:
        yield Picture(plane, cuts(scan, findings.labels, KEYS, plane))
    yield Picture("Volumes", _volumes(findings.summary))


def _volumes(summary: Mapping[str, Any]) -> Image.Image:
    sheet = Sheet()
    sheet.write((MARGIN_PX, 30), f"Whole liver {summary['liver_volume_ml']:.0f} ml", 30)
    scanned = f"Phase: {summary['phase']}. Slices: {summary['slice_step_mm']:.3g} mm apart."
    sheet.write((WIDTH_PX - MARGIN_PX, 32), scanned, 18, GREY, "rm")
    step = (WIDTH_PX - 2 * MARGIN_PX) / len(KEYS)
    for index, key in enumerate(KEYS):
        left, figures = MARGIN_PX + index * step, summary["segments"][key.label]
        sheet.pen.rectangle((left + 3, 70, left + step - 3, 77), key.colour)
        volume = f"{figures['volume_ml']:.0f} ml" if figures["volume_ml"] else "not seen"
        sheet.write((left + step / 2, 102), key.label, 26, key.colour, "mm")
        sheet.write((left + step / 2, 136), volume, 22, anchor="mm")
        sheet.write((left + step / 2, 165), f"{figures['share_percent']:.1f} %", 18, GREY, "mm")
    top = 208.0
    for heading, remnants in (("Sections and lobes", False), ("What would remain after", True)):
        _row(sheet, top, (heading, "Segments", "ml", "%", "Model's error in the share"), True)
        sheet.pen.line([(MARGIN_PX, top + 16), (WIDTH_PX - MARGIN_PX, top + 16)], DIM)
        for name, its in SUMS.items():
            if its.is_remnant == remnants:
                top += ROW_PX
                figures, title = summary["sums"][name], its.title.removeprefix("Remnant after ")
                cells = (figures["volume_ml"], figures["share_percent"])
                error = error_text(figures["error"])
                _row(sheet, top, (title.capitalize(), ", ".join(its.numerals), *cells, error))
        top += 50
    notes = [
        f"{INCLUDED} Shares are of the whole liver. Segment I is left in place in each resection.",
        f"Errors are percentage points, against the labels of scans kept out of training. "
        f"{DISAGREEMENT}",
    ]
    top = sheet.write_lines(top - 18, wrapped(summary["limits"], 18), 18, YELLOW)
    sheet.write_lines(top + 6, wrapped(notes, 18), 18, GREY)
    return sheet.image


def _row(sheet: Sheet, y: float, cells: tuple[object, ...], is_heading: bool = False) -> None:
    columns = ((MARGIN_PX, "lm", 20), (310, "lm", 18), (555, "rm", 20), (615, "rm", 20))
    for cell, (x, anchor, size) in zip(cells, (*columns, (650, "lm", 17)), strict=True):
        if is_heading or size < 20:
            sheet.write((x, y), str(cell), min(size, 18), GREY, anchor)
        else:
            sheet.write((x, y), str(cell), size, anchor=anchor)
