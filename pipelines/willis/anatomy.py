"""The arteries and junctions of the ring: their names, and how they meet.

A name that ends in _L or _R is on that side of the patient.
"""

from typing import NamedTuple

from dicom_io.findings import Code

SIDES = {"L": "left", "R": "right"}


def paired(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}_{side}" for name in names for side in SIDES)


def kind_of(name: str) -> str:
    return name.removesuffix("_L").removesuffix("_R")


def side_of(name: str) -> str:
    """L, R, or nothing for the midline."""
    return name.removeprefix(kind_of(name)).lstrip("_")


def mirror_of(name: str) -> str:
    return kind_of(name) + {"L": "_R", "R": "_L", "": ""}[side_of(name)]


def beside(name: str, kind: str) -> str:
    """The `kind` on the same side as `name`. Names that are complete stay as they are."""
    return kind if kind in (*ARTERIES, *JUNCTIONS) else f"{kind}_{side_of(name)}"


ARTERIES = (
    "other",
    "ACom",
    "BA",
    *paired("ICA", "M1", "M2", "A1", "A2", "VA", "P1", "P2", "PCom", "OA", "PICA"),
)
BIFURCATIONS = (
    "BA_tip",
    *paired("ICA_terminus", "MCA_M1M2", "ACA_A1A2", "ICA_PCom", "ICA_OA", "VA_PICA"),
)
# The graph labeller learns these others too, as context. They are not reported.
JUNCTIONS = (*BIFURCATIONS, "BA_VA", *paired("PCA_P1P2", "ICA_end", "OA_end", "VA_end"))
MIRRORED_JUNCTIONS = [JUNCTIONS.index(mirror_of(name)) for name in JUNCTIONS]
MIRRORED_BIFURCATIONS = MIRRORED_JUNCTIONS[: len(BIFURCATIONS)]
MIRRORED_ARTERIES = [ARTERIES.index(mirror_of(name)) for name in ARTERIES]


class Kind(NamedTuple):
    title: str
    site: Code
    branches: tuple[str, str, str]  # the parent, then the daughters


_ICA = Code("86117002", "SCT", "Internal carotid artery")
KINDS = {
    "BA_tip": Kind(
        "basilar tip", Code("59011009", "SCT", "Basilar artery"), ("BA", "P1_L", "P1_R")
    ),
    "ICA_terminus": Kind("carotid terminus", _ICA, ("ICA", "M1", "A1")),
    "MCA_M1M2": Kind(
        "middle cerebral bifurcation",
        Code("17232002", "SCT", "Middle cerebral artery"),
        ("M1", "M2", "M2"),
    ),
    "ACA_A1A2": Kind(
        "anterior cerebral A1-A2 junction",
        Code("60176003", "SCT", "Anterior cerebral artery"),
        ("A1", "A2", "ACom"),
    ),
    "ICA_PCom": Kind("posterior communicating artery origin", _ICA, ("ICA", "ICA", "PCom")),
    "ICA_OA": Kind("ophthalmic artery origin", _ICA, ("ICA", "ICA", "OA")),
    "VA_PICA": Kind(
        "posterior inferior cerebellar artery origin",
        Code("85234005", "SCT", "Vertebral artery"),
        ("VA", "VA", "PICA"),
    ),
}
ARTERY_TITLES = {
    "ACom": "anterior communicating artery",
    "BA": "basilar artery",
    "ICA": "internal carotid artery",
    "VA": "vertebral artery",
    "PCom": "posterior communicating artery",
    "OA": "ophthalmic artery",
    "PICA": "posterior inferior cerebellar artery",
} | {segment: f"{segment} segment" for segment in ("M1", "M2", "A1", "A2", "P1", "P2")}


def title_of(name: str) -> str:
    """As a radiologist would say it, in lower case."""
    kind = kind_of(name)
    title = KINDS[kind].title if kind in KINDS else ARTERY_TITLES[kind]
    return f"{SIDES[side_of(name)]} {title}" if side_of(name) else title


def branches_of(bifurcation: str) -> list[str]:
    return [beside(bifurcation, kind) for kind in KINDS[kind_of(bifurcation)].branches]
