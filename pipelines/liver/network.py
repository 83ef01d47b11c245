"""The liver model's network."""

from pipelines.liver.anatomy import NUMERALS
from pipelines.manifest import Manifest
from pipelines.runtime.unet import UNet


def build_network(manifest: Manifest) -> UNet:
    manifest.expect("unet", NUMERALS)
    return UNet(manifest.channels, len(NUMERALS) + 1)
