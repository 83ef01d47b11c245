"""What the graph and the image say of each junction."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logit

from dicom_io.errors import NothingFound
from dicom_io.volume import Array
from pipelines.runtime.resampling import Field
from pipelines.willis.anatomy import ARTERIES, BIFURCATIONS, beside, branches_of
from pipelines.willis.classifier import patches_at
from pipelines.willis.graph import Edge, sketch_of
from pipelines.willis.intensity import NO_ANGIOGRAM
from pipelines.willis.network import RingNetworks

LOG_ODDS_LIMIT = 8
MOST_CANDIDATES = 64
CLUSTER_MM = 5.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """`graph` has `arteries` on each edge: the probability of each of ARTERIES."""

    graph: nx.MultiGraph
    candidates: list[int]  # nodes
    log_odds: Array  # (candidates, BIFURCATIONS, 2): by the graph, and by the patch
    ring_mm: Array  # between the carotid termini

    def position(self, node: int) -> Array:
        return self.graph.nodes[node]["point"][:3]

    def probability(self, edge: Edge, *arteries: str) -> float:
        return float(sum(self.graph.edges[edge]["arteries"][ARTERIES.index(a)] for a in arteries))

    def branches(self, node: int, bifurcation: str) -> list[Edge]:
        """The edges from `node` that best fit the parent and the two daughters."""
        edges = list(self.graph.edges(node, keys=True))
        names = branches_of(bifurcation)
        fit = np.log([[self.probability(edge, name) + 1e-4 for edge in edges] for name in names])
        chosen = [edges[index] for index in linear_sum_assignment(-fit)[1]]
        if names[0] == names[1]:  # a side branch: the artery carries on towards its own end
            end = beside(bifurcation, "ICA_terminus") if bifurcation.startswith("ICA") else "BA_tip"
            goal = self.candidates[self.log_odds[:, BIFURCATIONS.index(end)].sum(axis=1).argmax()]
            rest = nx.restricted_view(self.graph, [node] if goal != node else [], [])
            hops = nx.single_source_shortest_path_length(rest, goal)
            chosen[:2] = sorted(
                chosen[:2], key=lambda e: (-hops.get(e[1], np.inf), self.position(e[1])[2])
            )
        return chosen

    def name_parent(self, node: int, bifurcation: str) -> None:
        """A stump at the edge of a slab says little by itself, but its bifurcation names it."""
        row = self.graph.edges[self.branches(node, bifurcation)[0]]["arteries"]
        other, parent = ARTERIES.index("other"), ARTERIES.index(branches_of(bifurcation)[0])
        row[parent], row[other] = row[parent] + row[other], 0


def gather_evidence(graph: nx.MultiGraph, image: Field, networks: RingNetworks) -> Evidence:
    sketch = sketch_of(graph)
    junctions, arteries = networks.labeller.consensus(sketch)
    for edge, row in zip(graph.edges, arteries, strict=True):
        graph.edges[edge]["arteries"] = row
    by_graph = logit(junctions[:, : len(BIFURCATIONS)])
    ranked = np.argsort(-by_graph.max(axis=1)).tolist()
    candidates = [node for node in ranked if graph.degree[node] > 2][:MOST_CANDIDATES]
    if not candidates:
        raise NothingFound(NO_ANGIOGRAM)
    patches = patches_at(image, sketch.lps_mm[candidates])
    by_patch = networks.classifier(patches).softmax(dim=1)[:, :-1].logit(1e-6).cpu().numpy()
    both = np.stack([by_graph[candidates], by_patch], axis=-1)
    both = both.clip(-LOG_ODDS_LIMIT, LOG_ODDS_LIMIT)
    both[..., 0] = pooled(both, sketch.lps_mm[candidates])
    # Each likely name implies a place for the ring.
    implied_mm = sketch.lps_mm[candidates, None] - networks.usual_mm.cpu().numpy()
    ring_mm = np.average(
        implied_mm.reshape(-1, 3), axis=0, weights=expit(both.sum(axis=2)).ravel() ** 2
    )
    return Evidence(graph=graph, candidates=candidates, log_odds=both, ring_mm=ring_mm)


def pooled(log_odds: Array, lps_mm: Array) -> Array:
    """The graph's log-odds, where each candidate also counts the weaker ones close to it.

    Strands and touching branches turn one bifurcation into a cluster, which shares its probability.
    """
    close = np.linalg.norm(lps_mm[:, None] - lps_mm, axis=2) < CLUSTER_MM
    own, support = expit(log_odds[..., 0]), log_odds.sum(axis=2)
    together = ((close[..., None] & (support[:, None] >= support)) * own).sum(axis=1)
    together /= np.maximum(own.sum(axis=0), 1)  # nothing makes a name's shares add up to 1
    return logit(together.clip(own, expit(LOG_ODDS_LIMIT)))
