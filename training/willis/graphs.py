"""Teaching the graph labeller, scoring it, and letting it name the unnamed masks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dicom_io.volume import Array
from pipelines.willis.anatomy import JUNCTIONS
from pipelines.willis.labeller import Labeller
from pipelines.willis.sketch import Sketch
from training.willis.damage import damage
from training.willis.trees import NamedSketch, Tree

TRACED_IN_BATCH, EXTRACTED_IN_BATCH = 13, 3
SURE, SURELY_NOT = 0.8, 0.05
PUBLISHED = np.array(["PICA" not in name for name in JUNCTIONS])


def labeller_loss(
    labeller: Labeller,
    traced: Sequence[NamedSketch],
    extracted: Sequence[NamedSketch],
    rng: np.random.Generator,
) -> Tensor:
    batch = [
        damage(source[index], rng, traced=source is traced)
        for source, count in ((traced, TRACED_IN_BATCH), (extracted, EXTRACTED_IN_BATCH))
        for index in rng.integers(len(source), size=count)
    ]
    junction_logits, artery_logits = labeller(batch)
    junctions = junction_logits.new_tensor(np.concatenate([sketch.junctions for sketch in batch]))
    allowed = artery_logits.new_tensor(np.concatenate([sketch.arteries for sketch in batch]))
    of_junctions = functional.binary_cross_entropy_with_logits(
        junction_logits, junctions.nan_to_num(), junctions.isfinite().float(), reduction="sum"
    )
    of_arteries = -((artery_logits.softmax(dim=1) * allowed).sum(dim=1) + 1e-6).log().mean()
    return of_junctions / len(junctions) + 0.5 * of_arteries


@torch.inference_mode()
def predict(labeller: Labeller, sketch: Sketch) -> tuple[Array, Array]:
    junctions, arteries = labeller([sketch])
    return junctions.sigmoid().cpu().numpy(), arteries.softmax(dim=1).cpu().numpy()


def name_tree(labeller: Labeller, tree: Tree) -> Tree:
    """Model-labelled names. Where the labeller is not sure, they stay unknown."""
    junctions, arteries = predict(labeller, tree)
    best = (junctions == junctions.max(axis=0)) & (junctions > SURE)
    return replace(
        tree,
        junctions=np.where(best, 1, np.where(junctions < SURELY_NOT, 0, np.nan)),
        arteries=(arteries > SURE) | (arteries.max(axis=1, keepdims=True) <= SURE),
    )


def node_accuracy(labeller: Labeller, graphs: Sequence[NamedSketch]) -> float:
    """Over every node, named or not, and the names that the published graphs have."""
    right = []
    for graph in graphs:
        probabilities = predict(labeller, graph)[0][:, PUBLISHED]
        said = np.where(probabilities.max(axis=1) > 0.5, probabilities.argmax(axis=1), -1)
        true = graph.junctions[:, PUBLISHED]
        right.append(said == np.where(true.any(axis=1), true.argmax(axis=1), -1))
    return float(np.concatenate(right).mean())
