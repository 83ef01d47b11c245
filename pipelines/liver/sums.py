"""Sections, lobes and what a resection would leave, named as in the Brisbane 2000 terminology."""

from collections.abc import Mapping
from typing import NamedTuple

from pipelines.liver.anatomy import NUMERALS

# By the name of a sum: `mean_points`, `worst_points` and `scans`, from `hilum evaluate liver`.
Errors = Mapping[str, Mapping[str, float]]


class Sum(NamedTuple):
    title: str
    numerals: tuple[str, ...]
    is_remnant: bool = False


def _after(operation: str, *removed: str) -> Sum:
    left = tuple(numeral for numeral in NUMERALS if numeral not in removed)
    return Sum(f"Remnant after {operation} hepatectomy", left, True)


SUMS = {
    "left_lateral_section": Sum("Left lateral section", ("II", "III")),
    "left_medial_section": Sum("Left medial section", ("IV",)),
    "right_anterior_section": Sum("Right anterior section", ("V", "VIII")),
    "right_posterior_section": Sum("Right posterior section", ("VI", "VII")),
    "left_lobe": Sum("Left lobe", ("II", "III", "IV")),
    "right_lobe": Sum("Right lobe", ("V", "VI", "VII", "VIII")),
    "after_right_hepatectomy": _after("right", "V", "VI", "VII", "VIII"),
    "after_left_hepatectomy": _after("left", "II", "III", "IV"),
    "after_extended_right_hepatectomy": _after("extended right", "IV", "V", "VI", "VII", "VIII"),
    "after_extended_left_hepatectomy": _after("extended left", "II", "III", "IV", "V", "VIII"),
}
INCLUDED = "Tumours and vessels are included."
DISAGREEMENT = (
    "Two labellings of one scan differ by about 7 points in the remnant of a right or left "
    "hepatectomy."
)


def summed(by_numeral: Mapping[str, float]) -> dict[str, float]:
    return {name: sum(by_numeral[n] for n in its.numerals) for name, its in SUMS.items()}


def error_text(error: Mapping[str, float] | None) -> str:
    if not error:
        return "not measured"
    return (
        f"{error['mean_points']:.0f} points on average, "
        f"up to {error['worst_points']:.0f}, in {error['scans']:.0f} scans"
    )
