"""All thirteen names at once: each used once, and the whole anatomically possible."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import networkx as nx
import numpy as np
from scipy.special import expit

from dicom_io.volume import Array
from pipelines.willis.anatomy import BIFURCATIONS, beside, kind_of, mirror_of, side_of
from pipelines.willis.evidence import Evidence
from pipelines.willis.graph import GAP, course_from, distances_mm, length_mm

BEAM = 64
CLEAR_OF_GAPS_MM = 4.0
# The longest way along the vessels between two bifurcations of one side.
LINKS_MM = {
    frozenset(pair): limit
    for *pair, limit in [
        ("ICA_terminus", "MCA_M1M2", 55),
        ("ICA_terminus", "ACA_A1A2", 35),
        ("ICA_terminus", "ICA_PCom", 18),
        ("ICA_terminus", "ICA_OA", 35),
        ("ICA_PCom", "ICA_OA", 28),
    ]
}
# Each lies further from its first along the vessels than the second does.
ORDERS = [
    ("ICA_terminus", "ICA_PCom", "ICA_OA"),
    ("MCA_M1M2", "ICA_terminus", "ICA_PCom"),
    ("MCA_M1M2", "ICA_terminus", "ACA_A1A2"),
]
# How far to the left of its twin a left bifurcation lies, at least.
LEAST_LEFTWARD_MM = {"ACA_A1A2": -2.0, "VA_PICA": 0.0}
LEFTWARD_MM = 8.0
ACOM_MM = 14


@dataclass(frozen=True, kw_only=True)
class Named:
    node: int
    confidence: float


def assign_names(
    evidence: Evidence, fusion: Array, continuous: Mapping[str, bool]
) -> dict[str, Named]:
    """The possible set of names with the most evidence for it.

    Graph and patch count alike in choosing between junctions. The calibrated log-odds say whether
    a junction may have a name at all, and how sure that is.
    """
    support = np.logaddexp(0, evidence.log_odds.sum(axis=2))
    log_odds = evidence.log_odds @ fusion[:2] + fusion[2]
    anatomy = _Anatomy(evidence)
    beam: list[tuple[float, dict[str, int]]] = [(0.0, {})]
    for column, name in enumerate(BIFURCATIONS):
        # A twig that does not reach the posterior cerebral artery may be the choroidal artery.
        if kind_of(name) == "ICA_PCom" and not continuous[beside(name, "PCom")]:
            continue
        options = [
            (support[row, column], node)
            for row, node in enumerate(evidence.candidates)
            if log_odds[row, column] > 0 and _clear_of_gaps(evidence, node, name)
        ]
        beam += [
            (score + gain, names | {name: node})
            for score, names in beam
            for gain, node in options
            if anatomy.allows(names, name, node)
        ]
        beam = sorted(beam, key=lambda entry: -entry[0])[:BEAM]
    return {
        name: Named(
            node=node,
            confidence=float(
                expit(log_odds[evidence.candidates.index(node), BIFURCATIONS.index(name)])
            ),
        )
        for name, node in beam[0][1].items()
    }


def _clear_of_gaps(evidence: Evidence, node: int, name: str) -> bool:
    courses = (course_from(evidence.graph, edge) for edge in evidence.branches(node, name))
    return not any(c[distances_mm(c) < CLEAR_OF_GAPS_MM, GAP].any() for c in courses)


class _Anatomy:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        lengths = nx.MultiGraph()
        lengths.add_weighted_edges_from(
            (a, b, length_mm(course)) for a, b, course in evidence.graph.edges(data="course")
        )
        self._from = cache(lambda node: nx.single_source_dijkstra_path_length(lengths, node))

    def allows(self, names: dict[str, int], name: str, node: int) -> bool:
        if not all(self._pair_fits(name, node, *other) for other in names.items()):
            return False
        nodes = names | {name: node}
        for order in ORDERS:
            first, second, third = (nodes.get(beside(name, kind), -1) for kind in order)
            way_mm = self._from(first) if min(first, second, third) >= 0 else {}
            if way_mm.get(third, np.inf) < way_mm.get(second, 0):
                return False
        return True

    def _pair_fits(self, name: str, node: int, other: str, its_node: int) -> bool:
        kinds = frozenset(map(kind_of, (name, other)))
        # Across a break in the vessels, the straight line is all that is known.
        offset_mm = self._evidence.position(node) - self._evidence.position(its_node)
        way_mm = self._from(node).get(its_node, np.linalg.norm(offset_mm))
        if other == mirror_of(name):
            leftward_mm = offset_mm[0] * (1 if side_of(name) == "L" else -1)
            if leftward_mm < LEAST_LEFTWARD_MM.get(kind_of(name), LEFTWARD_MM):
                return False
            # The two anterior cerebral arteries often touch, and then share one junction.
            return way_mm < ACOM_MM if kinds == {"ACA_A1A2"} else node != its_node
        linked = side_of(name) == side_of(other) and kinds in LINKS_MM
        if node == its_node:
            return linked and self._evidence.graph.degree[node] > 3
        return not linked or way_mm < LINKS_MM[kinds]
