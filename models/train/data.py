"""Captures, and the cropped clips that are held in memory. Kiln decodes the files, as it does for `kiln run`."""

import json
import math
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load
from torch import Tensor

from .compiler import TrainingError, kiln

# What `kiln decode` writes: "input/NAME", "parameter/NAME", "target", "render", "display" and "reset".
Tensors = dict[str, Tensor]

MOTION = "input/motion"
DECODED_AT_ONCE = 8
CROPS_OF_A_WINDOW = 4
USUAL_CYCLE = 32
SHORTEST_SEQUENCE = 8  # for a history to build up where there is no jitter
SHORTEST_WINDOW = 16  # so that a model without state has many frames to choose from


def members(frame: Tensors, kind: str) -> Tensors:
    return {key.removeprefix(f"{kind}/"): value for key, value in frame.items() if key.startswith(f"{kind}/")}


def images(frame: Tensors) -> Tensors:
    return {key: value for key, value in frame.items() if value.dim() == 3}


def shapes(frame: Tensors) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in frame.items()}


def period(values: list[list[float]]) -> int:
    """After how many values they repeat, or USUAL_CYCLE if they never do."""
    repeats = (n for n in range(1, len(values)) if values[n] == values[0] and values[n:] == values[:-n])
    return next(repeats, USUAL_CYCLE)


@dataclass
class Survey:
    """What one pass over the training captures finds."""

    runs: list[tuple["Capture", range]] = field(default_factory=list)  # of frames without a reset or a change of size
    brightest: float = 0.0
    cycle: int = 1


class Capture:
    def __init__(self, model: Path, path: Path) -> None:
        self.model = model.absolute()
        self.manifest = (path / "manifest.json" if path.is_dir() else path).absolute()
        if self.manifest.suffix.lower() != ".json":
            raise TrainingError(f"{path}: error: a capture is a manifest's .json file, or a folder with manifest.json")
        with tempfile.TemporaryDirectory() as folder:
            facts = json.loads(kiln("decode", self.model, self.manifest, "-o", folder, "--frames", 1))
        self.length: int = facts["frames"]
        self.linear: bool = facts["linear"]
        self.white: int = facts["white"]

    def frames(self, wanted: range) -> Iterator[Tensors]:
        """Only a few are on disk at a time, and one in memory."""
        for first in wanted[::DECODED_AT_ONCE]:
            end = min(first + DECODED_AT_ONCE, wanted.stop)
            with tempfile.TemporaryDirectory() as folder:
                skip = ["--skip", first] if first else []
                kiln("decode", self.model, self.manifest, "-o", folder, "--frames", end, *skip)
                for index in range(first, end):
                    frame = load(Path(folder, f"{index}.safetensors").read_bytes())
                    if "target" not in frame:
                        raise TrainingError(f"{self.manifest}: error: frame {index} has no target to learn from")
                    frame["target"] = frame["target"].nan_to_num(0.0, 0.0, 0.0)
                    yield frame

    def survey(self, found: Survey) -> None:
        starts, jitters, previous = [], [], None
        for index, frame in enumerate(self.frames(range(self.length))):
            if frame["reset"] or shapes(frame) != previous:
                starts.append(index)
            previous = shapes(frame)
            found.brightest = max(found.brightest, float(exposed(frame, frame["target"]).max()))
            jitters.append(frame.get("parameter/jitter", torch.zeros(1)).tolist())
        found.runs += [(self, range(*run)) for run in zip(starts, [*starts[1:], self.length], strict=True)]
        found.cycle = max(found.cycle, period(jitters))


def exposed(frame: Tensors, light: Tensor) -> Tensor:
    """`light` times the model's parameter `exposure`, if it has one."""
    return light * frame["parameter/exposure"][..., :1, None, None] if "parameter/exposure" in frame else light


def crop(frame: Tensors, side: int, place: tuple[float, float]) -> Tensors:
    """About `side` render pixels each way, on pixel boundaries that all the images share. `place` is from 0 to 1."""
    result = {key: value if value.dim() == 3 else value.clone() for key, value in frame.items()}
    for axis, dimension in enumerate((2, 1)):
        render, display = int(frame["render"][axis]), int(frame["display"][axis])
        cells = math.gcd(render, display, *(image.shape[dimension] for image in images(frame).values()))
        kept = min(math.ceil(side * cells / render), cells) if side else cells
        # Places past the edges are moved inside, so that the edges are seen as often as the middle.
        first = min(max(int(place[axis] * (cells + kept)) - kept, 0), cells - kept)
        for key, image in images(result).items():
            cell = image.shape[dimension] // cells
            result[key] = image.narrow(dimension, first * cell, kept * cell)
        result["render"][axis], result["display"][axis] = render // cells * kept, display // cells * kept
    if has_motion(frame):  # it is in UV, which now spans less
        result[MOTION] = result[MOTION] * (frame["render"] / result["render"]).view(2, 1, 1)
    return {key: value.clone() for key, value in result.items()}


def has_motion(frame: Tensors) -> bool:
    return MOTION in frame and frame[MOTION].shape[-3] == 2


@dataclass
class Clips:
    """Deals out batches of sequences. What it deals depends only on the seed, the process and the step."""

    runs: list[tuple[Capture, range]]
    longest: int  # sequence
    count: int
    side: int
    seed: int
    rank: int
    processes: int
    turn: int = -1
    held: list[list[Tensors]] = field(default_factory=list)

    def windows(self) -> list[tuple[Capture, range]]:
        """Stretches of frames that cover the runs."""
        result = []
        for capture, run in self.runs:
            length = min(max(self.longest, SHORTEST_WINDOW), len(run))
            for first in run[::length]:
                first = min(first, run.stop - length)
                result.append((capture, range(first, first + length)))
        return result

    def load(self, turn: int) -> None:
        """Replaces the clips with crops of the next windows, in an order that is shuffled for each pass."""
        if turn == self.turn:
            return
        self.turn, self.held = turn, []
        windows = self.windows()
        crops = max(CROPS_OF_A_WINDOW, math.ceil(self.count / len(windows)))  # rather than decode a window twice
        taken = math.ceil(self.count / crops)
        for i in range(taken):
            lap, position = divmod((turn * self.processes + self.rank) * taken + i, len(windows))
            capture, window = random.Random(f"order {self.seed} {lap}").sample(windows, len(windows))[position]
            chance = random.Random(f"crops {self.seed} {lap} {position}")
            places = [(chance.random(), chance.random()) for _ in range(crops)]
            places = places[: self.count - len(self.held)]
            cropped = [[crop(frame, self.side, place) for place in places] for frame in capture.frames(window)]
            self.held += map(list, zip(*cropped, strict=True))

    def sequence(self, step: int, batch: int, length: int) -> Iterator[Tensors]:
        """Batches of consecutive frames. The clips in a batch have one shape, so captures may differ in ratio."""
        chance = random.Random(f"batch {self.seed} {self.rank} {step}")
        shape = shapes(chance.choice(self.held)[0])
        alike = [clip for clip in self.held if shapes(clip[0]) == shape]
        chosen = chance.sample(alike, batch, counts=[math.ceil(batch / len(alike))] * len(alike))
        starts = [chance.randint(0, len(clip) - length) for clip in chosen]
        for index in range(length):
            frames = [clip[start + index] for clip, start in zip(chosen, starts, strict=True)]
            yield {key: torch.stack([frame[key] for frame in frames]) for key in shape}
