"""Kiln's interpreter on upscaler descriptions, against the PyTorch version, over sequences with motion."""

import json

import pytest
import torch
from safetensors.torch import save_file
from sequences import ROOT, assert_agree, byte_noise, derive, interpret, moving_disc, noise
from upscaler_torch import GuidedUpscaler, Upscaler, tonemap

REINHARD = {"mode": "bounded_reinhard", "lmax": 2.5, "gamma": 2.2}
FRAMES, RESET_FRAME = 8, 5


def make_model(curve=REINHARD, kind=Upscaler, **options):
    """Random weights, large enough for every input to matter, and a bias that keeps most colours in range."""
    torch.manual_seed(1)
    model = kind(curve, **options)
    for conv in model.convs[:5]:
        torch.nn.init.kaiming_uniform_(conv.weight)
    model.convs[5].weight[:3] *= 0.3
    model.convs[5].bias[:3] = torch.tensor([0.55 * (kind is Upscaler), 0, 0])
    return model.float().double()


def describe(model, folder, **extra):
    blob = torch.cat([weights.flatten() for weights in model.parameters()]).float().numpy()
    blob.tofile(folder / "model.bin")
    arch = {
        "depth_input": model.depth_input,
        "gbuffer_input": model.gbuffer > 0,
        "gbuffer_channels": model.gbuffer,
        "hidden": [conv.out_channels for conv in model.convs[:5]],
        "params": len(blob),
    }
    description = {"arch": arch, "tonemap": model.curve, "history_clamp": 1.5, "sharpen": model.sharpen}
    (folder / "model.json").write_text(json.dumps(description | extra))


def make_images(model, index, render, display):
    images = moving_disc(index, render)
    if model.gbuffer == 5:
        images["hr_depth"] = noise(1, display)
        images |= {name: byte_noise(3, display) for name in ("hr_normal", "hr_albedo")}
    elif model.gbuffer:
        images["gbuffer"] = noise(model.gbuffer, display)
    return images


def compare(model, folder, renders, display, inverted_depth=0, reactive=False, speeds=(1,)):
    """Returns the share of pixels that had a history in each frame."""
    frames, expected, shares = [], [], []
    for index in range(FRAMES):
        render = renders[index % len(renders)]
        images = make_images(model, index, render, display)
        if reactive:
            images["reactive"] = byte_noise(1, render) * (noise(1, render) < 0.3)
        settings = {
            "jitter": (torch.rand(2) - 0.5).tolist(),
            "motion_scale": [1, -0.5] if index == 3 else [speeds[index % len(speeds)]] * 2,
            "exposure": 1 + 0.125 * index,
            "inverted_depth": inverted_depth,
            "reset": index == RESET_FRAME,
        }
        if model.sharpen:
            settings["sharpness"] = index / (FRAMES - 1)
        expected.append(model(images, display, **settings))
        shares.append((model.history[:, 3] > 1).double().mean().item())
        frames.append(images | settings)
    assert_agree(interpret(folder, frames, display), expected)
    return shares


@pytest.mark.parametrize("learned_blend", [False, True])
@pytest.mark.parametrize(
    ("renders", "display"),
    [
        ([(37, 23)], (74, 46)),
        ([(130, 70)], (195, 105)),
        ([(37, 23)], (63, 39)),
        ([(32, 20)], (32, 20)),
        ([(37, 23), (50, 31), (25, 15), (44, 27)], (74, 46)),
    ],
)
def test_ratios_and_changing_sizes(tmp_path, learned_blend, renders, display):
    model = make_model(learned_blend=learned_blend)
    describe(model, tmp_path)
    assert sum(weights.numel() for weights in model.parameters()) == (3357 if learned_blend else 3175)
    for index, share in enumerate(compare(model, tmp_path, renders, display)):
        assert share == 0 if index in (0, RESET_FRAME) else 0.7 < share < 1


def test_one_pixel(tmp_path):
    model = make_model()
    describe(model, tmp_path)
    compare(model, tmp_path, [(1, 1)], (2, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"curve": {"mode": "logarithmic", "lmax": 4, "gamma": 1}},
        {"curve": {"mode": "hlg", "lmax": 3, "gamma": 1}},
        {"sharpen": True},
        {"hidden": (6, 12, 12, 6, 5), "learned_blend": True},
        {"depth_input": False, "gbuffer": 0},
        {"gbuffer": 7},
    ],
    ids=str,
)
def test_variations(tmp_path, options):
    model = make_model(**options)
    describe(model, tmp_path)
    compare(model, tmp_path, [(37, 23)], (63, 39))


@pytest.mark.parametrize("learned_blend", [False, True])
def test_reactive_mask_and_inverted_depth(tmp_path, learned_blend):
    model = make_model(learned_blend=learned_blend, sharpen=True)
    describe(model, tmp_path, reactive=True)
    compare(model, tmp_path, [(37, 23)], (63, 39), inverted_depth=1, reactive=True)


def test_changing_exposure(tmp_path):
    model = make_model()
    model.changing_exposure = True
    describe(model, tmp_path, changing_exposure=True)
    compare(model, tmp_path, [(37, 23), (25, 15)], (63, 39))


@pytest.mark.parametrize(
    ("renders", "display", "extras"),
    [([(37, 23)], (74, 46), False), ([(32, 20)], (32, 20), False), ([(37, 23), (25, 15)], (63, 39), True)],
)
def test_guided(tmp_path, renders, display, extras):
    """Frames are still, nearly still or moving, so that histories settle and are let go."""
    model = make_model(kind=GuidedUpscaler, sharpen=extras)
    model.changing_exposure = extras
    describe(model, tmp_path, guided=True, reactive=extras, changing_exposure=extras)
    compare(model, tmp_path, renders, display, int(extras), reactive=extras, speeds=(0, 0, 0, 1, 0.03))


@pytest.mark.parametrize("name", ["upscaler", "upscaler-complete"])
def test_the_shipped_weights(tmp_path, name):
    description, complete = json.loads((ROOT / "models/upscaler.json").read_text()), name != "upscaler"
    model = make_model(description["tonemap"], GuidedUpscaler, sharpen=complete)
    model.changing_exposure, model.max_alpha = True, description["accumulation"]["max_alpha"]
    blob = torch.frombuffer(bytearray((ROOT / "models/upscaler.bin").read_bytes()), dtype=torch.float32)
    torch.nn.utils.vector_to_parameters(blob.double(), model.parameters())
    derive(tmp_path, name)
    compare(model, tmp_path, [(37, 23)], (74, 46), reactive=complete, speeds=(0, 0, 0, 1, 0.03))


def test_safetensors_from_pytorch(tmp_path):
    model = make_model(learned_blend=True).bfloat16().double()
    names = ["encoder1", "encoder2", "bottleneck", "decoder2", "decoder1", "head"]
    tensors = {"detail": model.detail[0].float()}
    for name, conv in zip(names, model.convs, strict=True):
        tensors |= {f"{name}.weight": conv.weight.bfloat16(), f"{name}.bias": conv.bias.half()}
    save_file(tensors, tmp_path / "trained.safetensors", metadata={"format": "pt"})
    describe(model, tmp_path, weights="trained.safetensors")
    compare(model, tmp_path, [(20, 12)], (40, 24))


def test_the_reference_tonemap_has_the_documented_values():
    encoded = tonemap(torch.tensor([0.1, 1, 2], dtype=torch.float64), **REINHARD)
    assert encoded.tolist() == pytest.approx([0.338667, 0.780670, 0.943550], abs=1e-6)
