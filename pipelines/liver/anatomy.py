"""The Couinaud segments: names, SNOMED CT codes and colours."""

from typing import NamedTuple

from dicom_io.findings import Code

LIVER = Code("10200004", "SCT", "Liver")


class Couinaud(NamedTuple):
    numeral: str
    code: Code
    colour_rgb: tuple[int, int, int]


def _couinaud(numeral: str, value: str, colour_rgb: tuple[int, int, int]) -> Couinaud:
    meaning = "Caudate lobe of liver" if numeral == "I" else f"Couinaud hepatic segment {numeral}"
    return Couinaud(numeral, Code(value, "SCT", meaning), colour_rgb)


SEGMENTS = (
    _couinaud("I", "71133005", (240, 228, 66)),
    _couinaud("II", "277956007", (86, 180, 233)),
    _couinaud("III", "277957003", (220, 60, 50)),
    _couinaud("IV", "277958008", (60, 190, 90)),
    _couinaud("V", "277959000", (240, 140, 200)),
    _couinaud("VI", "277960005", (40, 220, 210)),
    _couinaud("VII", "277961009", (245, 150, 30)),
    _couinaud("VIII", "277962002", (130, 100, 240)),
)
NUMERALS = tuple(segment.numeral for segment in SEGMENTS)
