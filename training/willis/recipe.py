"""Training the three networks from a prepared cache. Needs torch, numpy, scipy and safetensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dicom_io.volume import Array
from pipelines.manifest import Manifest
from pipelines.runtime.precision import in_mixed_precision
from pipelines.willis.anatomy import BIFURCATIONS, MIRRORED_BIFURCATIONS
from pipelines.willis.network import RingNetworks
from training.cache import read_cache, write_arrays, write_cache
from training.loop import Schedule, fit
from training.losses import Loss, centreline_loss
from training.tables import Design, Table
from training.willis.graphs import labeller_loss, name_tree, with_picas
from training.willis.patches import CENTRELINE, Patches, SiteScan
from training.willis.trees import NamedSketch, Tree

TREES_FILE, SITE_FILE = "trees.npz", "site.npz"
CENTRELINE_WEIGHT = 0.01
STAGES = ("vessels", "labeller", "classifier")

Record = TypeVar("Record", bound=NamedSketch)


@dataclass(frozen=True, kw_only=True)
class Material:
    traced: Sequence[NamedSketch]
    named: Sequence[Tree]
    masks: Sequence[Tree]
    site: Sequence[SiteScan]

    def write(self, work: Path) -> None:
        write_cache(work / SITE_FILE, [scan.example for scan in self.site])
        arrays = {
            f"{group}.{index}.{name}": value
            for group, records in vars(self).items()
            for index, record in enumerate(records)
            for name, value in vars(record).items()
            if name != "example"
        }
        write_arrays(
            work / TREES_FILE, arrays | {"sizes": np.array(list(map(len, vars(self).values())))}
        )

    @staticmethod
    def read(work: Path, device: torch.device) -> "Material":
        with np.load(work / TREES_FILE) as file:
            arrays = dict(file)

        def records(group: str, kind: type[Record], count: int) -> list[Record]:
            return [kind(**_values(arrays, f"{group}.{index}", kind)) for index in range(count)]

        traced, named, masks, _ = arrays["sizes"]
        return Material(
            traced=records("traced", NamedSketch, traced),
            named=records("named", Tree, named),
            masks=records("masks", Tree, masks),
            site=[
                SiteScan(example=example.to(device), **_values(arrays, f"site.{index}", SiteScan))
                for index, example in enumerate(read_cache(work / SITE_FILE))
            ],
        )


@dataclass(frozen=True, kw_only=True)
class Recipe(Table):
    model: Design
    schedule: Schedule

    def manifest(self, name: str, version: str) -> Manifest:
        return self.model.manifest("willis", name, version, BIFURCATIONS)


def classification_loss(
    network: nn.Module, images: Tensor, classes: Tensor, smoothing: float = 0
) -> Tensor:
    """The last layers are narrower than their kernels, so a CPU keeps to full precision."""
    logits = in_mixed_precision(network, images) if images.is_cuda else network(images)
    return nn.functional.cross_entropy(logits, classes, label_smoothing=smoothing)


def train_networks(
    networks: RingNetworks,
    work: Path,
    manifest: Manifest,
    schedule: Schedule,
    stages: Sequence[str] = STAGES,
) -> Iterator[tuple[str, int, float]]:
    """Each of `stages` in turn, on the cache in `work`. Yields the stage, its step and its loss."""
    device = networks.eval().fusion.device
    material = Material.read(work, device)
    patches = Patches(
        named=material.named,
        masks=material.masks,
        site=material.site,
        spacing_mm=manifest.spacing_mm,
        window_top=manifest.window[1],
        device=device,
    )

    def stage(
        name: str, loss: Callable[[np.random.Generator], Tensor]
    ) -> Iterator[tuple[str, int, float]]:
        if name not in stages:
            return
        network: nn.Module = getattr(networks, name)
        for step, value in fit(network, loss, schedule, work / f"{name}.safetensors"):
            yield name, step, value
        network.eval()

    def vessel_loss(rng: np.random.Generator) -> Tensor:
        images, labels = patches.for_vessels(rng)
        logits = in_mixed_precision(networks.vessels, images)
        thin = centreline_loss(logits, labels == CENTRELINE)
        return Loss()(logits.softmax(dim=1), (labels > 0).long()) + CENTRELINE_WEIGHT * thin

    def classifier_loss(rng: np.random.Generator) -> Tensor:
        return classification_loss(networks.classifier, *patches.for_classifier(rng), 0.02)

    traced = [with_picas(graph) for graph in material.traced]
    yield from stage("vessels", vessel_loss)
    yield from stage(
        "labeller", lambda rng: labeller_loss(networks.labeller, traced, material.named, rng)
    )
    if "classifier" in stages:
        patches = replace(
            patches, masks=[name_tree(networks.labeller, tree) for tree in material.masks]
        )
    yield from stage("classifier", classifier_loss)
    if traced:
        usual_mm, spread_mm = usual_places([*traced, *material.named])
        networks.usual_mm.copy_(torch.tensor(usual_mm))
        networks.spread_mm.copy_(torch.tensor(spread_mm))


def usual_places(graphs: Sequence[NamedSketch]) -> tuple[Array, Array]:
    """The mean and spread of each bifurcation's place, from between the carotid termini."""
    places = np.full((len(graphs), len(BIFURCATIONS), 3), np.nan)
    for place, graph in zip(places, graphs, strict=True):
        nodes, names = np.nonzero(graph.junctions[:, : len(BIFURCATIONS)] == 1)
        place[names] = graph.lps_mm[nodes]
        place -= place[["terminus" in name for name in BIFURCATIONS]].mean(axis=0)
    mirrored = places[:, MIRRORED_BIFURCATIONS] * (-1, 1, 1)
    both = np.concatenate([places, mirrored])
    return np.nanmean(both, axis=0), np.nanstd(both, axis=0)


def _values(arrays: Mapping[str, Array], prefix: str, kind: Any) -> dict[str, Any]:
    return {f.name: arrays[f"{prefix}.{f.name}"] for f in fields(kind) if f.name != "example"}
