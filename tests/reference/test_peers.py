"""The benchmark's peers must compute the same networks as Kiln, or their times would mean nothing."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import upscaler_torch
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
BENCHMARKS = ROOT / "tests" / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))

import peer_upscaler  # noqa: E402
import peers  # noqa: E402
from peer_graph import read_graph  # noqa: E402

FILES = [line.split()[0] for line in (BENCHMARKS / "models.txt").read_text().splitlines() if line[0] not in "#."]


def relative_error(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


def kiln_result(path, graph, inputs, folder):
    if path.suffix == ".json":
        save_file(graph.constants, folder / "weights.safetensors")
        model = json.loads(path.read_text().replace('"float16"', '"float32"')) | {"weights": "weights.safetensors"}
        path = folder / "model.json"
        path.write_text(json.dumps(model))
    files = [folder / f"input{index}.npy" for index in range(len(inputs))]
    for file, image in zip(files, inputs, strict=True):
        np.save(file, image)
    subprocess.run([ROOT / "build/kiln", "run", path, *files, "-o", folder / "out.npy", "--device", "cpu"], check=True)
    return np.load(folder / "out.npy")


@pytest.mark.parametrize("peer", ["cudnn", "xla"])
@pytest.mark.parametrize("file", FILES)
def test_a_peer_computes_what_kiln_does(peer, file, tmp_path):
    path = BENCHMARKS / file if file.endswith(".json") else ROOT.parent / "shared" / "models" / file
    if not path.exists():
        pytest.skip(f"{path} is absent")
    graph = read_graph(path)
    inputs = graph.random_inputs(48, 32)
    if peer == "xla":
        pytest.importorskip("jax")
        function, arguments = peers.xla_call(graph, inputs, "cpu")
        result = np.moveaxis(np.asarray(function(*arguments)), -1, 1)
    else:
        function, arguments = peers.torch_call(peer, graph, inputs, "cpu")
        result = function(*arguments).numpy()
    assert relative_error(result, kiln_result(path, graph, inputs, tmp_path)) < 1e-5


@torch.no_grad()
def test_the_quick_upscaler_matches_the_reference():
    description = json.loads((ROOT / "models/upscaler-plain.json").read_text())
    torch.manual_seed(0)
    quick, reference = peer_upscaler.Upscaler(), upscaler_torch.Upscaler(description["tonemap"])
    quick.convs[5].bias[0] = 0.5
    reference.load_state_dict(quick.state_dict())
    images = [torch.tensor(image) for image in peer_upscaler.random_inputs(48, 32)]
    *frame, reference.history, reference.previous_depth = (image.double() for image in images)
    named = dict(zip(["color", "depth", "motion", "hr_depth", "hr_normal", "hr_albedo"], frame, strict=True))
    expected = reference(named, (96, 64), peer_upscaler.JITTER, (1, 1), 1)
    picture, history = quick(*images)
    # The reference rounds three images to fp16.
    assert relative_error(picture, expected) < 2e-3
    assert relative_error(history, reference.history) < 1e-3
