"""Which arteries can be followed from end to end. A bridged gap is never followed."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from dicom_io.volume import Grid
from pipelines.willis.anatomy import beside, kind_of, paired
from pipelines.willis.evidence import Evidence
from pipelines.willis.graph import GAP, RADIUS, Edge, length_mm

BELONGS = 0.4  # the probability at which an edge counts as part of a set of arteries
# An edge this short lies within a junction, whatever it was called. Turbulence can split the
# skeleton of a carotid into longer strands, and so can a twig that runs beside any wide artery.
STUB_MM, STRAND_MM = 2.5, 10
STUMP_MM = 12
AT_EDGE_MM = 5.0  # beyond its radius: a vessel fades, and its skeleton stops, short of the edge
# Shares of an artery's radius: of a stump that is its own, and of a daughter that carries it on.
COMPARABLE, ONWARD = 0.6, 0.45


class Course(NamedTuple):
    known: tuple[str, ...]  # what it must join
    further: tuple[str, ...]  # what it joins at its other end, unless it leaves the field
    # Where no branch marks the change, one edge runs on from an artery into the next.
    # An artery this long has done so.
    longest_mm: float


COURSES = {
    "ICA": Course(("M1", "A1", "M2"), (), np.inf),
    "BA": Course(paired("P1", "P2"), paired("VA"), 40),
    "M1": Course(("ICA", "A1"), ("M2",), 35),
    "A1": Course(("ICA", "M1"), ("ACom", *paired("A2")), 24),
    "P1": Course(("BA",), ("P2",), 17),
    "PCom": Course(("ICA",), ("P1", "P2"), 28),
}
MAIN_ARTERIES = (*paired("ICA", "M1"), "BA")


class Continuity:
    def __init__(self, evidence: Evidence, fields: list[Grid]) -> None:
        self._evidence, self._graph, self._fields = evidence, evidence.graph, fields

    def is_whole(self, artery: str) -> bool:
        graph, course = self._graph, COURSES[kind_of(artery)]
        known, further = ([beside(artery, kind) for kind in kinds] for kinds in course[:2])
        if artery in MAIN_ARTERIES and self._is_cut_off(artery):
            return False
        short_mm = STRAND_MM if kind_of(artery) == "ICA" else STUB_MM
        unbroken = [edge for edge in graph.edges if not has_gap(graph, edge)]
        stubs = [edge for edge in unbroken if self._length_mm(edge) < short_mm]
        if artery in MAIN_ARTERIES:
            least_mm = COMPARABLE * self.calibre_mm(artery)
            short = (edge for edge in unbroken if self._length_mm(edge) < STRAND_MM)
            stubs += [edge for edge in short if self._radius_mm(edge) > least_mm > 0]
        route = graph.edge_subgraph(self._among(unbroken, artery, *known, *further) + stubs)
        for nodes in nx.connected_components(route):
            edges = list(route.edges(nodes, keys=True))
            own, near, far = (self._among(edges, *names) for names in ([artery], known, further))
            if kind_of(artery) == "M1" and own:
                least_mm = ONWARD * max(map(self._radius_mm, own))
                far = [edge for edge in far if self._radius_mm(edge) > least_mm]
            ends = {n for edge in own for n in edge[:2]} - {n for edge in near for n in edge[:2]}
            # A twig that leaves the field could be going anywhere, so a PCom has to arrive.
            leaves = kind_of(artery) != "PCom" and any(map(self._at_edge, self._furthest(ends)))
            if near and (far or leaves or sum(map(self._length_mm, own)) > course.longest_mm):
                return True
        return False

    def calibre_mm(self, artery: str) -> float:
        """The radius of its widest piece in the mask, or 0. For comparing, not for reporting."""
        return max(map(self._radius_mm, self._among(list(self._graph.edges), artery)), default=0)

    def _is_cut_off(self, artery: str) -> bool:
        """By a gap, or by a blind end of its own width inside the field."""
        own = self._among(list(self._graph.edges), artery)
        if kind_of(artery) == "M1":  # beyond a side branch, its stump is easily taken for an M2
            onward = self._graph.edges({node for edge in own for node in edge[:2]}, keys=True)
            stumps = self._among(list(onward), beside(artery, "M2"))
            own += [edge for edge in stumps if self._length_mm(edge) < STUMP_MM]
        least_mm = COMPARABLE * self.calibre_mm(artery)
        return any(
            has_gap(self._graph, edge)
            or any(self._graph.degree[node] == 1 and not self._at_edge(node) for node in edge[:2])
            for edge in own
            if self._radius_mm(edge) > least_mm
        )

    def _among(self, edges: list[Edge], *arteries: str) -> list[Edge]:
        return [edge for edge in edges if self._evidence.probability(edge, *arteries) > BELONGS]

    def _length_mm(self, edge: Edge) -> float:
        return length_mm(self._graph.edges[edge]["course"])

    def _radius_mm(self, edge: Edge) -> float:
        return float(np.median(self._graph.edges[edge]["course"][:, RADIUS]))

    def _furthest(self, nodes: set[int]) -> list[int]:
        position, ring_mm = self._evidence.position, self._evidence.ring_mm
        return sorted(nodes, key=lambda node: np.linalg.norm(position(node) - ring_mm))[-1:]

    def _at_edge(self, node: int) -> bool:
        point = self._graph.nodes[node]["point"]
        return any(field.depth_mm(point[:3]) < point[RADIUS] + AT_EDGE_MM for field in self._fields)


def has_gap(graph: nx.MultiGraph, edge: Edge) -> bool:
    return bool(graph.edges[edge]["course"][:, GAP].any())
