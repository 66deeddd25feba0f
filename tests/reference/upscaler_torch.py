"""The temporal upscaler in PyTorch, from its definition in docs/upscaler.md. It shares no code with Kiln.

Tensors are [1, channels, height, width] in float64. Sizes and vectors are (x, y).
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

TO_YCOCG = torch.tensor([[0.25, 0.5, 0.25], [0.5, 0, -0.5], [-0.25, 0.5, -0.25]], dtype=torch.float64)
HLG_A, HLG_B, HLG_C = 0.17883277, 0.28466892, 0.55991073


def transform(matrix, image):
    return torch.einsum("oc,nchw->nohw", matrix, image)


def tonemap(light, mode, lmax, gamma):
    x = light.clamp(0, lmax)
    if mode == "bounded_reinhard":
        t = x * (1 + x / lmax**2) / (1 + x)
    elif mode == "logarithmic":
        t = x.log1p() / math.log1p(lmax)
    else:
        x = x / lmax
        t = torch.where(x <= 1 / 12, (3 * x).sqrt(), HLG_A * (12 * x - HLG_B).log() + HLG_C)
    return t ** (1 / gamma)


def inverse_tonemap(encoded, **curve):
    """By bisection, so that no formula for the inverse is taken on trust."""
    low, high = torch.zeros_like(encoded), torch.full_like(encoded, curve["lmax"])
    for _ in range(40):
        middle = (low + high) / 2
        below = tonemap(middle, **curve) < encoded
        low, high = torch.where(below, middle, low), torch.where(below, high, middle)
    return low


def reexpose(color, change, curve):
    if change == 1:
        return color
    light = inverse_tonemap(transform(TO_YCOCG.inverse(), color), **curve)
    return transform(TO_YCOCG, tonemap(light * change, **curve))


def as_half(image):
    return image.half().double()


def vector(pair):
    return torch.tensor(pair, dtype=torch.float64).view(1, 2, 1, 1)


def size_of(image):
    return image.shape[3], image.shape[2]


def centres(size):
    y, x = torch.meshgrid(torch.arange(size[1]), torch.arange(size[0]), indexing="ij")
    return (torch.stack([x, y])[None] + 0.5) / vector(size)


def sample(image, uv, mode="bilinear"):
    return F.grid_sample(image, uv.permute(0, 2, 3, 1) * 2 - 1, mode, "border", align_corners=False)


def nearest(image, size):
    x, y = ((2 * torch.arange(to) + 1) * old // (2 * to) for old, to in zip(size_of(image), size, strict=True))
    return image[:, :, y][:, :, :, x]


def neighbourhood(image):
    """The 3x3 pixels around each, row by row, along a new first axis."""
    width, height = size_of(image)
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    return torch.stack([padded[:, :, y : y + height, x : x + width] for y in range(3) for x in range(3)])


def rcas(image, sharpness):
    ring = neighbourhood(image)[[1, 3, 5, 7]]
    low, high = ring.amin(0), ring.amax(0)
    to_black = torch.where(high > 0, -torch.minimum(low, image) / (4 * high), -1)
    to_white = torch.where(low < 1, (1 - torch.maximum(high, image)) / (4 * low - 4), -1)
    weight = torch.maximum(to_black, to_white).amax(1, keepdim=True).clamp(-3 / 16, 0)
    weight = weight * (2 ** -(2 - 2 * sharpness) if sharpness > 0 else 0)
    return (image + weight * ring.sum(0)) / (1 + 4 * weight)


def was_visible(depth, previous_depth, motion):
    source = centres(size_of(depth)) - motion
    before = sample(previous_depth, source, "nearest")
    margin = 0.1 * torch.minimum(before, 1 - before).abs() + 1e-6
    around = neighbourhood(depth)
    on_screen = ((source >= 0) & (source <= 1)).all(1, keepdim=True)
    return on_screen & (before >= around.amin(0) - margin) & (before <= around.amax(0) + margin)


def bounds(encoded, display):
    around = neighbourhood(encoded)
    mean, sigma = around.mean(0), around.std(0, correction=0)
    return (nearest(as_half(mean + sign * 1.5 * sigma), display) for sign in (-1, 1))


class Upscaler(nn.Module):
    def __init__(self, curve, hidden=(8,) * 5, depth_input=True, gbuffer=5, learned_blend=False, sharpen=False):
        super().__init__()
        self.curve, self.depth_input, self.gbuffer = curve, depth_input, gbuffer
        self.learned_blend, self.sharpen = learned_blend, sharpen
        inputs = [3 + depth_input, *hidden[:4], hidden[4] + 7 + gbuffer]
        outputs = [*hidden, 3 + learned_blend]
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in zip(inputs, outputs, strict=True))
        self.detail = nn.ParameterList([torch.tensor([0.7])] * learned_blend)
        self.double().requires_grad_(False)
        self.history = self.previous_depth = self.previous_exposure = None
        self.changing_exposure, self.max_alpha = False, 0.95

    def features(self, x):
        width, height = size_of(x)
        x = F.pad(x, (0, -width % 4, 0, -height % 4), "replicate")
        full = self.convs[0](x).relu()
        half = self.convs[1](F.avg_pool2d(full, 2)).relu()
        x = self.convs[2](F.avg_pool2d(half, 2)).relu()
        x = self.convs[3](F.interpolate(x, scale_factor=2) + half).relu()
        x = self.convs[4](F.interpolate(x, scale_factor=2) + full).relu()
        return as_half(x[:, :, :height, :width])

    def recall(self, motion, display, exposure):
        """Returns the history where each pixel's surface was, and the distance from a texel centre."""
        source = centres(display) - nearest(motion, display)
        old = sample(self.history, source)
        if self.changing_exposure:
            old[:, :3] = reexpose(old[:, :3], exposure / self.previous_exposure, self.curve)
        texel = source * vector(display)
        return old, ((texel - (texel.floor() + 0.5)).norm(dim=1, keepdim=True) / 0.7071).clamp(max=1)

    def warp(self, encoded, depth, motion, reactive, display, exposure):
        """Returns the history's colour, its count of samples and the distance from a texel centre."""
        low, high = bounds(encoded, display)
        fallback, nothing = (low + high) / 2, torch.zeros_like(low[:, :1])
        if self.history is None:
            return fallback, nothing, nothing
        known = nearest(was_visible(depth, self.previous_depth, motion) * (1 - reactive), display)
        old, distance = self.recall(motion, display, exposure)
        return torch.lerp(fallback, old[:, :3].clamp(low, high), known), old[:, 3:] * known, distance * known

    def guide(self, images, inverted_depth):
        if self.gbuffer == 5:
            return [
                (inverted_depth - images["hr_depth"]).abs(),
                images["hr_normal"],
                transform(TO_YCOCG[:1], images["hr_albedo"]),
            ]
        return [images["gbuffer"]] if self.gbuffer else []

    def blend(self, head, history, count, distance):
        if not self.learned_blend:
            return torch.lerp(head, history, count / (count + 1))
        return self.mix(head[:, :3], history, self.max_alpha * head[:, 3:].sigmoid() * count.clamp(max=1), distance)

    def mix(self, fresh, history, alpha, distance):
        blended, change = torch.lerp(fresh, history, alpha), fresh[:, :1] - history[:, :1]
        t = ((change.abs() - 0.02) / (0.1 - 0.02)).clamp(0, 1)
        blended[:, :1] += change * self.detail[0].sigmoid() * distance * t * t * (3 - 2 * t)
        return blended

    def advance(self, encoded, images, motion, reactive, display, jitter, exposure, inverted_depth):
        """Returns the next history."""
        depth = images["depth"]
        features = self.features(
            torch.cat([encoded, (inverted_depth - depth).abs()], 1) if self.depth_input else encoded
        )
        history, count, distance = self.warp(encoded, depth, motion, reactive, display, exposure)
        steady = centres(display) - vector(jitter) / vector(size_of(depth))
        luma_delta = sample(as_half(encoded[:, :1]), steady) - history[:, :1]
        inputs = [sample(features, steady), history, luma_delta, vector(jitter).expand_as(steady)]
        head = self.convs[5](torch.cat([*inputs, *self.guide(images, inverted_depth), distance], 1))
        return torch.cat([self.blend(head, history, count, distance), (count + 1).clamp(max=32)], 1)

    def sharpened(self, rgb, sharpness):
        return rcas(rgb, sharpness)

    def forward(self, images, display, jitter, motion_scale, exposure, inverted_depth=0, sharpness=0, reset=False):
        if reset:
            self.history = None
        depth = images["depth"]
        encoded = transform(TO_YCOCG, tonemap(images["color"] * exposure, **self.curve))
        motion, reactive = images["motion"] * vector(motion_scale), images.get("reactive", torch.zeros_like(depth))
        self.history = as_half(
            self.advance(encoded, images, motion, as_half(reactive), display, jitter, exposure, inverted_depth)
        )
        self.previous_depth, self.previous_exposure = depth, exposure
        rgb = transform(TO_YCOCG.inverse(), self.history[:, :3]).clamp(0, 1)
        return inverse_tonemap(self.sharpened(rgb, sharpness) if self.sharpen else rgb, **self.curve) / exposure


def mixes(color, nearness, own_nearness, position, ratio):
    """Of the four samples around `position`, in render pixels: bilinear, by depth, the near ones, their weight."""
    corners = [(position - 0.5).floor() + vector(corner) + 0.5 for corner in [(0, 0), (1, 0), (0, 1), (1, 1)]]
    colors, depths = (
        torch.stack([sample(image, corner / vector(size_of(color)), "nearest") for corner in corners])
        for image in (color, nearness)
    )
    away = (torch.stack(corners) - position).abs()
    tent = (1 - away).prod(2, keepdim=True)
    alike = tent / (1 + (20 * (depths - own_nearness) / (depths + own_nearness + 1e-4)) ** 2)
    near = ((1 - away * ratio / 0.75).clamp(min=0) * ratio / 0.75).prod(2, keepdim=True)
    return (tent * colors).sum(0), (alike * colors).sum(0) / alike.sum(0), (near * colors).sum(0), near.sum(0)


class GuidedUpscaler(Upscaler):
    def __init__(self, curve, **options):
        super().__init__(curve, learned_blend=True, **options)
        self.white = tonemap(torch.tensor(1.0), **curve).item()

    def sharpened(self, rgb, sharpness):
        return torch.lerp(rgb, rcas(rgb, sharpness).clamp(max=self.white), (4 * (1 - rgb / self.white)).clamp(0, 1))

    def advance(self, encoded, images, motion, reactive, display, jitter, exposure, inverted_depth):
        render, depth = size_of(encoded), images["depth"]
        near, hr_near = ((1 - inverted_depth - images[name]).abs() for name in ("depth", "hr_depth"))
        ring = neighbourhood(near)[[1, 3, 5, 7]].mean(0)
        features = self.features(torch.cat([encoded, (near - ring) / (near + ring + 1e-4)], 1))
        position = centres(display) * vector(render) - vector(jitter)
        bilinear, alike, added, weight = mixes(
            as_half(encoded), as_half(near), hr_near, position, vector(display) / vector(render)
        )
        current = torch.lerp(bilinear, alike, 0.6)
        moving = ((nearest(motion, display) * vector(display)).norm(dim=1, keepdim=True) / 0.1).clamp(max=1)
        still, known = 1 - moving, torch.zeros_like(moving)
        history, count, distance = current, known + 3, known
        if self.history is not None:
            old, distance = self.recall(motion, display, exposure)
            settled = still * (old[:, 3:] - 3).clamp(0, 1)
            on_screen = ((centres(render) - motion - 0.5).abs() <= 0.5).all(1, keepdim=True)
            visible = nearest(was_visible(depth, self.previous_depth, motion), display)
            known = torch.where(visible, 1, settled) * nearest(on_screen * (1 - reactive), display)
            low, high = bounds(encoded, display)
            slack = still * (high - low) / 2 + 0.02 * settled
            history = torch.lerp(current, old[:, :3].clamp(low - slack, high + slack), known)
            count = 3 + (old[:, 3:] - 3) * still * known
            history = (count * history + still * known * added) / (count + still * known * weight)
            count, distance = count + still * known * weight, distance * known
        change = current[:, :1] - history[:, :1]
        inputs = [sample(features, position / vector(render)), history, change, change.abs(), (moving + 1) * known - 1]
        inputs += [(alike - bilinear)[:, :1], *self.guide(images, inverted_depth)[1:], distance]
        head = self.convs[5](torch.cat(inputs, 1))
        alpha = self.max_alpha * (head[:, 3:] + 2 * still).sigmoid() * known
        blended = self.mix(current + head[:, :3], history, alpha, distance)
        blended, current, history = (transform(TO_YCOCG.inverse(), image) for image in (blended, current, history))
        blended = transform(TO_YCOCG, blended.minimum(current.maximum(history).clamp(min=self.white)))
        return torch.cat([blended, (3 + (count - 3) * alpha).clamp(max=32)], 1)
