"""What the ring report says."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from dicom_io.findings import (
    PER_CENT,
    PRIVATE_SCHEME,
    Code,
    Findings,
    Landmark,
    Measurement,
    Segment,
)
from dicom_io.volume import Volume
from pipelines.willis.anatomy import KINDS, SIDES, branches_of, kind_of, side_of, title_of
from pipelines.willis.choice import TITLE
from pipelines.willis.continuity import MAIN_ARTERIES
from pipelines.willis.measuring import Unmeasured, angle_degrees
from pipelines.willis.ring import RING_ARTERIES, Bifurcation, Ring, Seen

PROCEDURE = Code("25056-3", "LN", "MRI unspecified body region")
CIRCLE_OF_WILLIS = Code("11279006", "SCT", "Circle of Willis")
ARTERY = Code("51114001", "SCT", "Artery")
ARTERY_RGB = (230, 60, 50)
LATERALITY = {"L": Code("7771000", "SCT", "Left"), "R": Code("24028007", "SCT", "Right")}
CONFIDENCE = Code("111012", "DCM", "Certainty of Finding")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
DEGREE = Code("deg", "UCUM", "degree")
ROLES = {"parent": "P", "daughter_1": "D1", "daughter_2": "D2"}
SURE = 0.8  # a bifurcation with less confidence is marked as uncertain
LIMITS = (
    "This report does not assess aneurysm, stenosis or occlusion. "
    "An artery that was not seen may be present: slow flow is dark on TOF."
)


def describe(ring: Ring, labels: Volume, step_mm: float) -> Findings:
    warnings = _warnings(ring)
    figures = {name: _figures(name, bifurcation) for name, bifurcation in ring.found.items()}
    return Findings(
        subject=TITLE,
        procedure=PROCEDURE,
        site=CIRCLE_OF_WILLIS,
        labels=labels,
        segments=[Segment(name="Arteries", code=ARTERY, colour_rgb=ARTERY_RGB)],
        landmarks=[_landmark(name, its) for name, its in figures.items()],
        warnings=warnings,
        remarks=[*_doubts(figures), *_remarks(ring), f"Slices: {step_mm:.3g} mm apart.", LIMITS],
        summary={
            "bifurcations": figures,
            "not_found": ring.not_found,
            "arteries": ring.arteries,
            "fetal_pca": ring.fetal_pca,
            "warnings": warnings,
        },
    )


def fetal_remark(by_side: Mapping[str, str]) -> str:
    sides = (f"{SIDES[side]} {answer}" for side, answer in by_side.items())
    return f"Fetal-type posterior cerebral artery: {', '.join(sides)}."


def _warnings(ring: Ring) -> list[str]:
    lost, outside = (
        ", ".join(title_of(artery) for artery in MAIN_ARTERIES if ring.arteries[artery] is state)
        for state in (Seen.NO, Seen.OUTSIDE)
    )
    texts = {
        f"Not seen in full, though inside the field of view: {lost}. "
        "This is not a normal variant. Review the source images.": lost,
        f"The scan does not cover: {outside}.": outside,
    }
    return [text for text, arteries in texts.items() if arteries]


def _doubts(figures: Mapping[str, Mapping[str, Any]]) -> list[str]:
    titles = ", ".join(title_of(name) for name, its in figures.items() if its["uncertain"])
    return [f"Bifurcations, uncertain: {titles}. Check them on the source images."] * bool(titles)


def _remarks(ring: Ring) -> list[str]:
    remarks = []
    for subject, states in (
        ("Arteries of the ring", {a: ring.arteries[a] for a in ("ACom", *RING_ARTERIES)}),
        ("Bifurcations", ring.not_found),
    ):
        for state in Seen:
            if titles := [title_of(name) for name, its in states.items() if its is state]:
                remarks.append(f"{subject}, {state}: {', '.join(titles)}.")
    return [*remarks, fetal_remark(ring.fetal_pca)]


def _figures(name: str, bifurcation: Bifurcation) -> dict[str, Any]:
    branches = dict(zip(ROLES, bifurcation.branches, strict=True))
    angles = {
        f"{a}-{b}": angle_degrees(branches[a], branches[b]) for a, b in combinations(ROLES, 2)
    }
    confidence = round(min(bifurcation.confidence, 0.99), 2)
    return {
        "lps_mm": bifurcation.lps_mm.round(2).tolist(),
        "confidence": confidence,
        "uncertain": confidence < SURE,
        "branches": {
            role: {"artery": artery}
            | (
                {"diameter_mm": None, "reason": branch.diameter_mm}
                if isinstance(branch.diameter_mm, Unmeasured)
                else {"diameter_mm": round(branch.diameter_mm, 1), "reason": None}
            )
            for (role, branch), artery in zip(branches.items(), branches_of(name), strict=True)
        },
        "angles_deg": {pair: None if a is None else round(a) for pair, a in angles.items()},
    }


def _landmark(name: str, figures: dict[str, Any]) -> Landmark:
    measurements = [
        Measurement(name=CONFIDENCE, value=round(100 * figures["confidence"]), unit=PER_CENT)
    ]
    remarks = ["Uncertain: check it on the source images"] if figures["uncertain"] else []
    for role, branch in figures["branches"].items():
        what = role.replace("_", " ")
        remarks.append(f"{what.capitalize()}: {title_of(branch['artery'])}")
        if branch["reason"]:
            remarks[-1] += f", {branch['reason']}"
        else:
            code = Code(f"DIAMETER_{ROLES[role]}", PRIVATE_SCHEME, f"Diameter of {what}")
            measurements.append(
                Measurement(name=code, value=branch["diameter_mm"], unit=MILLIMETRE)
            )
    for pair, degrees in figures["angles_deg"].items():
        if degrees is not None:
            first, second = pair.split("-")
            meaning = f"Angle between {first} and {second}".replace("_", " ")
            code = Code(f"ANGLE_{ROLES[first]}_{ROLES[second]}", PRIVATE_SCHEME, meaning)
            measurements.append(Measurement(name=code, value=degrees, unit=DEGREE))
    kind, title = KINDS[kind_of(name)], title_of(name)
    title = title[0].upper() + title[1:]
    return Landmark(
        name=title,
        code=Code(name, PRIVATE_SCHEME, title),  # with its side, since viewers list the code alone
        site=kind.site,
        laterality=LATERALITY.get(side_of(name)),
        lps_mm=figures["lps_mm"],
        measurements=measurements,
        remarks=[". ".join(remarks) + "."],
    )
