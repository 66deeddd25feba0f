"""`./dev train`, in runs of a few steps on tiny captures."""

import csv
import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from test_captures import KILN, ROOT, output_of, render

sys.path.append(str(ROOT / "models"))
from train import compiler, data, losses  # noqa: E402

UPSCALER = ROOT / "models" / "upscaler.json"
SMALL = ["--crop", "12", "--batch", "2", "--clips", "4", "--sequence", "4", "--unroll", "2", "--reload", "6", "--cpu"]


def capture(folder, seed, ratio=2, frames=8, size=(32, 18)):
    sizes = [f"--size={size[0]}x{size[1]}", f"--display={size[0] * ratio}x{size[1] * ratio}"]
    options = [f"--seed={seed}", f"--frames={frames}", "--no-upscale", "--target-samples=4"]
    return output_of(ROOT / "build" / "renderer", folder / f"scene {seed}", *sizes, *options).strip()


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return [capture(tmp_path_factory.mktemp("captures"), seed) for seed in (1, 2)]


def train(model, captures, folder, *options, status=0, **environment):
    command = [ROOT / "dev", "train", model, *captures, "-o", folder, *SMALL, *map(str, options)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr


def log_of(folder):
    with open(folder / "loss.csv") as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


def psnr(model, manifest):
    return json.loads(output_of(KILN, "run", model, manifest, "--device", "cpu", "--json"))["psnr"]


@pytest.mark.parametrize(
    ("shipped", "ratio", "rate"), [("upscaler", 2, 0.002), ("hnet-fast", 4, 0.002), ("denoiser", 2, 0.0005)]
)
def test_training_helps_and_kiln_agrees(tmp_path, shipped, ratio, rate):
    model, manifests = tmp_path / f"{shipped}.json", [capture(tmp_path, seed, ratio) for seed in (1, 2)]
    model.write_text(json.dumps({"base": str(ROOT / "models" / model.name), "weights": {"seed": 1}}))
    said = train(model, manifests, tmp_path / "out", "--steps", 40, "--rate", rate)
    last, trained = log_of(tmp_path / "out")[-1], tmp_path / "out" / f"{shipped}.json"
    assert last["validation"] < float(said.split("step 0: validation loss ")[1].split(",")[0])
    assert psnr(trained, manifests[1]) == pytest.approx(last["psnr"], abs=1e-3)
    assert "<polyline" in (tmp_path / "out" / "loss.svg").read_text()
    if shipped == "upscaler":
        description = json.loads(trained.read_text())
        frames = data.Capture(model, tmp_path / "scene 1").frames(range(8))
        assert description["tonemap"]["lmax"] == max(1, *(frame["target"].max().item() for frame in frames))
        assert description["weights"] == "upscaler.bin"
        trained.write_text(json.dumps(description | {"weights": "upscaler.safetensors"}))
        assert psnr(trained, manifests[1]) == pytest.approx(last["psnr"], abs=1e-3)
        lengths = [row["frames"] for row in log_of(tmp_path / "out")]
        assert lengths == sorted(lengths) and (lengths[0], lengths[-1]) == (4, 8)


def test_resuming_gives_the_same_bytes_and_a_seed_others(tmp_path, captures):
    train(UPSCALER, captures, tmp_path / "whole", "--steps", 10)
    assert "2 of 10 steps" in train(UPSCALER, captures, tmp_path / "parts", "--steps", 10, "--minutes", 0)
    assert "resuming at step 2" in train(UPSCALER, captures, tmp_path / "parts", "--steps", 10)
    train(UPSCALER, captures, tmp_path / "other", "--steps", 10, "--seed", 2)
    whole, parts, other = ((tmp_path / name / "upscaler.bin").read_bytes() for name in ("whole", "parts", "other"))
    assert whole == parts != other
    assert "another model" in train(ROOT / "models" / "denoiser.json", captures, tmp_path / "whole", status=2)


def test_a_checkpoint_of_the_first_version_resumes(tmp_path, captures):
    """It holds Adam's state, and an identity that no later Kiln computes."""
    plain = ROOT / "models" / "upscaler-plain.json"
    module = compiler.compile_module(plain, tmp_path)
    adam = torch.optim.Adam(module.parameters())
    sum(tensor.sum() for tensor in module.parameters()).backward()
    adam.step()
    row = {"step": 1, "frames": 4, "loss": 0.3} | dict.fromkeys(losses.TERMS, 0.1)
    facts = {"version": 1, "identity": "0" * 64, "ceiling": 3.0, "log": [row]}
    torch.save(facts | {"weights": module.state_dict(), "optimizer": adam.state_dict()}, tmp_path / "checkpoint.pt")
    assert "another model" in train(UPSCALER, captures, tmp_path, status=2)
    assert "resuming at step 1" in train(plain, captures, tmp_path, "--steps", 3, "--rate", 1e-6)
    assert len(log_of(tmp_path)) == 3
    torch.testing.assert_close(
        load_file(tmp_path / "upscaler-plain.safetensors"), module.state_dict(), atol=1e-4, rtol=0
    )


def test_the_identity_is_the_models_and_not_kilns(tmp_path):
    def identity(opening, **members):
        model = tmp_path / "model.json"
        model.write_text(json.dumps({"base": str(UPSCALER)} | members))
        compiler.compile_module(model, tmp_path)
        module = tmp_path / "model" / "torch" / "model.py"
        module.write_text(module.read_text().replace("\ndef guarded(", opening + "\ndef guarded("))
        return compiler.module_identity(model, tmp_path)

    assert identity("") == identity("# changed", weights={"seed": 2}) != identity("", history_clamp=1)


@pytest.mark.parametrize(
    ("chain", "count"),
    [
        ([{"weights": {"seed": 1}}], 3357),
        ([{"weights": "3175.bin"}], 3175),
        ([{"weights": "3175.bin"}, {"weights": {"seed": 1}}], 3175),
        ([{"weights": "3357.bin", "guided": True}], 3357),
        ([{"guided": True}, {"weights": "3357.bin"}], 3357),
    ],
)
def test_the_trainer_chooses_the_design_that_kiln_does(tmp_path, chain, count):
    (tmp_path / f"{count}.bin").write_bytes(bytes(4 * count))
    model = UPSCALER
    for i, members in enumerate(chain):
        base, model = model, tmp_path / f"over{i}.json"
        model.write_text(json.dumps({"base": str(base)} | members))
    whole = tmp_path / model.stem / "torch" / "description.json"  # the first compile writes it
    for file in (model, whole):
        assert sum(tensor.numel() for tensor in compiler.compile_module(file, tmp_path).parameters()) == count
    assert compiler.module_identity(model, tmp_path) == compiler.module_identity(whole, tmp_path)
    assert compiler.read_description(model, tmp_path)["arch"]["params"] == count


def test_two_processes(tmp_path, captures):
    """Where there is only one batch to deal, two give one's weights. Otherwise the second's clips count."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    two = {"TORCHRUN": f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}", "GLOO_SOCKET_IFNAME": "lo"}

    def difference(name, *options):
        train(UPSCALER, captures, tmp_path / name / "one", "--steps", 4, *options)
        assert "on 2 x cpu" in train(UPSCALER, captures, tmp_path / name / "two", "--steps", 4, *options, **two)
        first, second = (load_file(tmp_path / name / run / "upscaler.safetensors") for run in ("one", "two"))
        return max((first[key] - second[key]).abs().max() for key in first)

    assert difference("same", "--crop", 0, "--sequence", 8) == 0
    assert difference("cropped") > 1e-4


def test_bad_input(tmp_path, captures):
    out = tmp_path / "out"
    assert "no weights to learn" in train(ROOT / "models" / "taa.json", captures, out, status=2)
    assert "cannot validate too" in train(UPSCALER, captures, out, "--validate", captures[0], status=2)
    manifest = tmp_path / "untargeted" / "manifest.json"
    render(manifest.parent, 2, (16, 8), 2)
    members = json.loads(manifest.read_text())
    del members["samples"][1]["target"]
    manifest.write_text(json.dumps(members))
    assert "frame 1 has no target" in train(UPSCALER, [manifest], out, status=2)
    (out / "upscaler.json").write_text("mine")
    assert "would replace it" in train(UPSCALER, captures, out, status=2)
    (out / "checkpoint.pt").write_text("not one")
    assert "damaged" in train(UPSCALER, captures, out, status=2)
    assert (out / "upscaler.json").read_text() == "mine"


def test_the_jitter_cycle_is_found(tmp_path):
    survey = data.Survey()
    capture(tmp_path, 1, ratio=1, frames=20, size=(16, 8))
    data.Capture(UPSCALER, tmp_path / "scene 1").survey(survey)
    assert survey.cycle == 8


def test_crops_keep_images_aligned_and_motion_in_pixels():
    """At a ratio of 1.5. A pattern that moves with its motion has no history loss, whatever its error."""

    def frame(shift):
        target = torch.sin((torch.arange(36.0) - shift) / 3).expand(3, 18, 36) * 0.4 + 0.5
        motion = torch.tensor([3 / 36, 0]).view(2, 1, 1).expand(2, 12, 24)
        sizes = {"render": torch.tensor([24.0, 12]), "display": torch.tensor([36.0, 18])}
        cropped = data.crop({"target": target, "input/motion": motion} | sizes, 7, (0.5, 0.5))
        return {key: value[None] for key, value in cropped.items()}

    before, after = frame(0), frame(3)
    assert before["target"].shape == (1, 3, 12, 12) and before["render"].tolist() == [[8, 8]]
    measure = losses.Losses(True, 1, 2.0, 1, 1).measure
    earlier = measure(before["target"] ** 2, before, None)[1]
    assert measure(after["target"] ** 2, after, earlier)[0][1] < 1e-9
    assert measure(after["target"], after, earlier)[0][1] > 1e-3
