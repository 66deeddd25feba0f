"""Huber losses on the output, on its change from the last frame and on its edges, in tonemapped YCoCg."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .data import MOTION, Tensors, exposed, has_motion

GAMMA = 2.2
TOE = 1e-3  # keeps the gamma curve's slope finite at black
HUBER_DELTA = 0.2
LUMA_WEIGHT = 4.0
DISOCCLUSION = 0.1  # a change in the target's luma that motion does not explain

TERMS = ("output", "history", "sharpness")


def huber(error: Tensor) -> Tensor:
    """Scaled so that a large error costs its own size."""
    return F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=HUBER_DELTA)


def weighted_mean(losses: Tensor) -> Tensor:
    if losses.shape[1] != 3:
        return losses.mean()
    luma, orange, green = losses.mean((0, 2, 3))
    return (LUMA_WEIGHT * luma + orange + green) / (LUMA_WEIGHT + 2)


def reproject(earlier: Tensor, frame: Tensors) -> tuple[Tensor, Tensor]:
    """An image of the last frame where each pixel's surface was, and whether that was on screen."""
    if not has_motion(frame):
        return earlier, torch.ones_like(earlier[:, :1], dtype=torch.bool)
    motion = F.interpolate(frame[MOTION].nan_to_num(0.0, 0.0, 0.0), earlier.shape[2:], mode="nearest-exact")
    if "parameter/motion_scale" in frame:
        motion = motion * frame["parameter/motion_scale"][..., None, None]
    identity = torch.eye(2, 3, device=earlier.device).expand(len(earlier), 2, 3)
    grid = F.affine_grid(identity, list(earlier.shape), align_corners=False) - 2 * motion.permute(0, 2, 3, 1)
    return F.grid_sample(earlier, grid, padding_mode="border", align_corners=False), grid.abs().amax(3)[:, None] <= 1


@dataclass
class Losses:
    linear: bool  # the output is linear light, and not a displayed picture
    white: float
    ceiling: float
    history: float
    sharpness: float

    def encode(self, image: Tensor, frame: Tensors) -> Tensor:
        """Nothing is clipped, so that an output that is out of range is pulled back."""
        image = image / self.white
        if self.linear:
            sign = torch.where(image < 0, -1.0, 1.0)
            x = exposed(frame, image * sign)
            image = sign * ((x * (1 + x / self.ceiling**2) / (1 + x) + TOE) ** (1 / GAMMA) - TOE ** (1 / GAMMA))
        if image.shape[1] != 3:
            return image
        red, green, blue = image.split(1, 1)
        return torch.cat([(red + blue) / 4 + green / 2, (red - blue) / 2, green / 2 - (red + blue) / 4], 1)

    def measure(self, output: Tensor, frame: Tensors, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        """The weighted TERMS of a frame, and the next frame's `earlier`: the target's luma, then the error."""
        target = self.encode(frame["target"], frame)
        error = self.encode(output, frame) - target
        history = error.new_zeros(())
        if earlier is not None:
            moved, on_screen = reproject(earlier, frame)
            seen = on_screen & ((moved[:, :1] - target[:, :1]).abs() < DISOCCLUSION)
            history = weighted_mean(huber(error - moved[:, 1:]) * seen)
        edges = sum(huber(error[:, :1].diff(dim=axis)).sum() for axis in (2, 3)) / (2 * error[:, :1].numel())
        terms = torch.stack([weighted_mean(huber(error)), self.history * history, self.sharpness * edges])
        return terms, torch.cat([target[:, :1], error], 1)

    def displayed_error(self, output: Tensor, target: Tensor) -> float:
        """The mean squared error from which `kiln run` works out its PSNR."""
        both = (torch.stack([output, target]) / self.white).clamp(0, 1)
        if self.linear:
            colour = both[:, :, :3]
            both[:, :, :3] = torch.where(colour <= 0.0031308, 12.92 * colour, 1.055 * colour ** (1 / 2.4) - 0.055)
        return float((both[0] - both[1]).square().mean())
