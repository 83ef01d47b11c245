"""A 3D U-Net shaped for the CPU."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Layer(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv3d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False),
            nn.BatchNorm3d(outputs),
            nn.ReLU(inplace=True),
        )


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)  # type: ignore[no-untyped-call]


class UNet(nn.Module):
    """(batch, 1, D, H, W) to logits (batch, classes, D, H, W); sizes divide by `stride`.

    Thin layers at full resolution are what a CPU does worst, so there are none: the first layer
    halves the resolution, and the last gives each of its eight voxels logits of their own.
    """

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        first = channels[0]
        self.stride: int = 2 ** len(channels)
        self.stem = nn.Sequential(Layer(1, first, 4, 2), Residual(Layer(first, first)))
        self.down = nn.ModuleList(
            nn.Sequential(Layer(fine, coarse, 2, 2), _block(coarse))
            for fine, coarse in pairwise(channels)
        )
        self.narrow = nn.ModuleList(Layer(coarse, fine, 1) for fine, coarse in pairwise(channels))
        self.up = nn.ModuleList(_block(fine) for fine in channels[:-1])
        self.head = nn.Conv3d(first, 8 * classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for level in reversed(range(len(levels))):
            coarse = nn.functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](levels.pop() + coarse)
        return _unfold_voxels(self.head(features))


def fold_batch_norm(network: nn.Module) -> None:
    """Merge each normalisation into its convolution. The network can then only infer."""
    for layer in network.eval().modules():
        if isinstance(layer, Layer):
            convolution, norm, _ = layer
            assert isinstance(convolution, nn.Conv3d) and isinstance(norm, nn.BatchNorm3d)
            layer[0], layer[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()


def _block(channels: int) -> nn.Module:
    return Residual(Layer(channels, channels), Layer(channels, channels))


def _unfold_voxels(folded: Tensor) -> Tensor:
    """(batch, 8 * classes, D, H, W) to (batch, classes, 2 * D, 2 * H, 2 * W)."""
    batch, _, depth, height, width = folded.shape
    parts = folded.reshape(batch, -1, 2, 2, 2, depth, height, width).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return parts.reshape(batch, -1, 2 * depth, 2 * height, 2 * width)
