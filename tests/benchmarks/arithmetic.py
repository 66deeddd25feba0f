"""Prints the error that each cheaper kind of arithmetic would give a model, in its 3x3 layers of 32 channels or more.

Each kind gets its best case: sums are exact, and int8 has a scale for every channel, fitted to this very picture.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from peer_graph import Graph, read_graph
from peers import TORCH_OPS
from PIL import Image

LEAST_CHANNELS, SIDE = 32, 128

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of a padded image and weights


def half(x: torch.Tensor) -> torch.Tensor:
    return x.half().float()


def fp16(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.conv2d(half(x), half(weight))


def winograd(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """F(2,3) along rows: four products for each pair of pixels, where there were six."""
    a, b, c, d = (half(x)[..., tap : x.shape[3] - 3 + tap : 2] for tap in range(4))
    left, middle, right = weight.split(1, 3)
    first, last = fp16(a - c, left), fp16(b - d, right)
    plus, minus = fp16(b + c, (left + middle + right) / 2), fp16(c - b, (left - middle + right) / 2)
    return torch.stack([first + plus + minus, plus - minus - last], 4).flatten(3)


def int8(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    step = ((high - low) / 255).clamp_min(1e-20)
    scaled = weight * step
    weight_step = (scaled.abs().amax((1, 2, 3), keepdim=True) / 127).clamp_min(1e-30)
    return F.conv2d((x / step).round(), (scaled / weight_step).round() * weight_step)


def run(graph: Graph, picture: torch.Tensor, product: Product) -> torch.Tensor:
    def conv(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, *, pad: int, groups: int) -> torch.Tensor:
        if weight.shape[1] < LEAST_CHANNELS or weight.shape[3] != 3 or groups > 1:
            return F.conv2d(x, weight, bias, padding=pad, groups=groups)
        return product(F.pad(x, [pad] * 4), weight) + bias[:, None, None]

    return graph.function(TORCH_OPS | {"Conv": conv}, torch.tensor)(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with one input")
    parser.add_argument("pictures", type=Path, nargs="+", help="the input takes their first channels")
    arguments = parser.parse_args()
    graph = read_graph(arguments.model)
    channels, _ = next(iter(graph.inputs.values()))
    planes = np.concatenate([np.asarray(Image.open(path).convert("RGB")) for path in arguments.pictures], 2)
    top, left = (planes.shape[0] - SIDE) // 2, (planes.shape[1] - SIDE) // 2
    picture = torch.tensor(planes[top : top + SIDE, left : left + SIDE, :channels]).permute(2, 0, 1)[None] / 255
    exact = run(graph, picture, F.conv2d)
    for product in (fp16, winograd, int8):
        print(f"{product.__name__:10} {(run(graph, picture, product) - exact).norm() / exact.norm():.1e}")


if __name__ == "__main__":
    main()
