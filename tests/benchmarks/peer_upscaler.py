"""models/upscaler-plain.json as one would write it for speed in PyTorch: a frame with history, at twice the size."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LMAX, GAMMA, CLAMP, JITTER = 2.5, 2.2, 1.5, (0.25, -0.25)
# Channels and scale of: color, depth, motion, hr_depth, hr_normal, hr_albedo, the history and the previous depth.
INPUTS = [(3, 1), (1, 1), (2, 1), (1, 2), (3, 2), (3, 2), (4, 2), (1, 1)]


def random_inputs(width: int, height: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    images = [random.random((1, channels, height * scale, width * scale), np.float32) for channels, scale in INPUTS]
    images[2] = 0.01 + 0.001 * images[2]  # smooth motion, as the caches would see in a game
    return images


def luma(rgb: Tensor) -> Tensor:
    return (rgb[:, :1] + 2 * rgb[:, 1:2] + rgb[:, 2:]) / 4


def centres(image: Tensor) -> Tensor:
    height, width = image.shape[2:]
    y, x = ((torch.arange(side, device=image.device) + 0.5) / side for side in (height, width))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def sample(image: Tensor, uv: Tensor, mode: str = "bilinear") -> Tensor:
    return F.grid_sample(image.float(), uv.permute(0, 2, 3, 1) * 2 - 1, mode, "border", align_corners=False)


def doubled(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=2)


class Upscaler(nn.Module):
    """As in Kiln, the convolutions have the module's precision and the rest is fp32. Sizes are multiples of 4."""

    def __init__(self) -> None:
        super().__init__()
        widths = [(4, 8), (8, 8), (8, 8), (8, 8), (8, 8), (20, 3)]
        self.convs = nn.ModuleList(nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in widths)

    def features(self, x: Tensor) -> Tensor:
        full = self.convs[0](x).relu()
        half = self.convs[1](F.avg_pool2d(full, 2)).relu()
        quarter = self.convs[2](F.avg_pool2d(half, 2)).relu()
        return self.convs[4](doubled(self.convs[3](doubled(quarter) + half).relu()) + full).relu()

    def warp(self, encoded: Tensor, depth: Tensor, motion: Tensor, history: Tensor, before: Tensor) -> list[Tensor]:
        """The history's colour, its count of samples, and the distance from a texel centre."""
        around, depths = (F.pad(image, (1, 1, 1, 1), "replicate") for image in (encoded, depth))
        mean = F.avg_pool2d(around, 3, 1)
        reach = CLAMP * (F.avg_pool2d(around * around, 3, 1) - mean * mean).clamp(min=0).sqrt()
        source = centres(depth) - motion
        old = sample(before, source, "nearest")
        margin = 0.1 * torch.minimum(old, 1 - old).abs() + 1e-6
        known = (old >= -F.max_pool2d(-depths, 3, 1) - margin) & (old <= F.max_pool2d(depths, 3, 1) + margin)
        known = doubled((known & ((source >= 0) & (source <= 1)).all(1, keepdim=True)).float())
        source, mean, reach = centres(history) - doubled(motion), doubled(mean), doubled(reach)
        old = sample(history, source)
        x, y = ((source[:, i : i + 1] * history.shape[3 - i]) % 1 - 0.5 for i in range(2))
        colour = torch.lerp(mean, old[:, :3].clamp(mean - reach, mean + reach), known)
        return [colour, old[:, 3:] * known, ((x * x + y * y).sqrt() / 0.7071).clamp(max=1) * known]

    def forward(self, *images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the picture and the next history."""
        color, depth, motion, hr_depth, normal, albedo, history, before = (image.float() for image in images)
        precision = images[0].dtype
        light = color.clamp(0, LMAX)
        rgb = (light * (1 + light / LMAX**2) / (1 + light)) ** (1 / GAMMA)
        encoded = torch.cat([luma(rgb), (rgb[:, :1] - rgb[:, 2:]) / 2, rgb[:, 1:2] - luma(rgb)], 1)
        features = self.features(torch.cat([encoded, depth], 1).to(precision))
        old, count, distance = self.warp(encoded, depth, motion, history, before)
        uv = centres(history)
        steady = torch.stack([uv[:, i] - JITTER[i] / depth.shape[3 - i] for i in range(2)], 1)
        jitter = [torch.full_like(count, amount) for amount in JITTER]
        change = sample(encoded[:, :1], steady) - old[:, :1]
        seen = [sample(features, steady), old, change, *jitter, hr_depth, normal, luma(albedo), distance]
        head = self.convs[5](torch.cat([part.to(precision) for part in seen], 1)).float()
        blended = torch.lerp(head, old, count / (count + 1))
        y, co, cg = blended.split(1, 1)
        t = torch.cat([y + co - cg, y + cg, y - co - cg], 1).clamp(0, 1) ** GAMMA
        picture = 2 * t / (1 - t + ((1 - t) ** 2 + 4 * t / LMAX**2).sqrt())
        return picture.to(precision), torch.cat([blended, (count + 1).clamp(max=32)], 1).to(precision)
