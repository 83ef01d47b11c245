"""A step of the liver's default recipe, on the phantom."""

import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pipelines.liver.phantom import abdomen
from pipelines.processor import Processor
from training.cache import prepare, write_cache, write_shapes
from training.liver.recipe import CACHE_FILE, SHAPES_FILE, Recipe, first_network, train_network
from training.recipe_files import read_tables, validated

STEPS = 12


def step_seconds() -> float:
    recipe, scan = validated(Recipe, read_tables("liver", "default")), abdomen()
    liver, manifest = Processor("liver"), recipe.manifest("timed", "1")
    labels = liver.pipeline.analyse(scan, liver.model).labels
    with TemporaryDirectory() as scratch:
        work, network = Path(scratch), first_network(recipe, manifest, None)
        write_cache(work / CACHE_FILE, [prepare("phantom", scan, labels, manifest)])
        write_shapes(work / SHAPES_FILE, [])
        steps = train_network(network, work, manifest, recipe, torch.device("cpu"))
        return float(np.median(np.diff([time.perf_counter() for _ in islice(steps, STEPS)])))
