"""A person's arteries as centrelines and as a graph, with whatever names are known."""

from dataclasses import dataclass

from dicom_io.volume import Array
from pipelines.willis.sketch import Sketch


@dataclass(frozen=True, kw_only=True, eq=False)
class NamedSketch(Sketch):
    junctions: Array  # (nodes, JUNCTIONS): 1, 0, or NaN where it is not known
    arteries: Array  # (edges, ARTERIES): True for each name that the edge may have


@dataclass(frozen=True, kw_only=True, eq=False)
class Tree(NamedSketch):
    """The origin is the middle of the ring."""

    points: Array  # (points, 4): x, y, z and radius
    edge_of: Array  # (points,)
