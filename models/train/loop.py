"""Sets a run up, trains sequence by sequence, validates and saves."""

import io
import json
import math
import pickle
import sys
import tempfile
import time
from argparse import Namespace
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from . import curves
from .compiler import (
    TrainingError,
    compile_module,
    module_identity,
    read_description,
    replace_file,
    trained_description,
    with_ceiling,
)
from .data import SHORTEST_SEQUENCE, Capture, Clips, Survey, Tensors, members
from .losses import TERMS, Losses
from .optimizer import Soap
from .team import Team

CHECKPOINT, CHECKPOINT_VERSION = "checkpoint.pt", 2
DAMAGE = (RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError, pickle.UnpicklingError)
WARM_UP_STEPS = 50
LARGEST_GRADIENT = 1.0
LARGEST_CEILING = 65504.0


def open_captures(options: Namespace) -> tuple[list[Capture], list[Capture]]:
    """Those to train on, and those to validate on."""
    training = [Capture(options.model, path) for path in options.captures]
    validation = [Capture(options.model, path) for path in options.validate or []]
    if not validation and len(training) > 1:
        validation = [training.pop()]
    for capture in validation:
        if any(capture.manifest.samefile(other.manifest) for other in training):
            raise TrainingError(f"{capture.manifest}: error: it is trained on, so it cannot validate too")
    for capture in training + validation:
        if capture.linear != training[0].linear:
            raise TrainingError(f"{capture.manifest}: error: its color_space is not that of {training[0].manifest}")
    return training, validation


def choose_ceiling(options: Namespace, upscaler: dict[str, Any], survey: Survey) -> float:
    """An upscaler that is already trained keeps the ceiling that its weights have learned."""
    if options.ceiling:
        return options.ceiling
    if upscaler and not isinstance(upscaler["weights"], dict):
        return upscaler["tonemap"]["lmax"]
    return min(max(survey.brightest, 1.0), LARGEST_CEILING)


def sequence_length(step: int, steps: int, shortest: int, longest: int) -> int:
    """It grows over the first half of training."""
    return shortest + round((longest - shortest) * min(2 * step / steps, 1))


def learning_rate(step: int, steps: int, highest: float) -> float:
    warmed = min((step + 1) / min(WARM_UP_STEPS, steps / 10), 1)
    return highest * warmed * (0.505 + 0.495 * math.cos(math.pi * step / steps))


def shapes(weights: Tensors) -> dict[str, torch.Size]:
    return {name: weights[name].shape for name in weights}


class Run:
    def __init__(self, options: Namespace, team: Team, scratch: Path) -> None:
        self.options, self.team = options, team
        self.folder: Path = options.output or Path("trained", options.model.stem)
        self.model = compile_module(options.model, scratch)
        if options.model.suffix.lower() != ".json" or not list(self.model.parameters()):
            raise TrainingError(
                f"{options.model}: error: it has no weights to learn. An ONNX file's become such with 'kiln expand'"
            )
        # Of what is trained, and not of its first weights: those may have been replaced by this run's.
        self.identity = module_identity(options.model, scratch)
        checkpoint = team.agree(self.read_checkpoint() if team.leads else None)
        training, self.validation = open_captures(options)
        survey = Survey()
        for capture in tqdm(training, "reading captures", leave=False, disable=None if team.leads else True):
            capture.survey(survey)
        for capture in self.validation:
            for _ in capture.frames(self.validated(capture)):  # a bad file is found now, and not after an hour
                pass
        self.plan_sequences(survey)

        self.upscaler = read_description(options.model, scratch)
        ceiling = choose_ceiling(options, self.upscaler, survey)
        if checkpoint and not options.ceiling:
            ceiling = checkpoint["ceiling"]
        if self.upscaler:
            self.upscaler = with_ceiling(self.upscaler, ceiling)
            weights = scratch / options.model.stem / "torch" / "weights.safetensors"
            derived = self.upscaler | {"weights": str(weights)}
            (scratch / "model.json").write_text(json.dumps(derived))
            self.model = compile_module(scratch / "model.json", scratch / "derived")
        self.losses = Losses(training[0].linear, training[0].white, ceiling, options.history, options.sharpness)
        self.model.to(team.device)
        self.optimizer = Soap(self.model.parameters())
        self.log: curves.Log = []  # a row for each step
        if checkpoint:
            self.model.load_state_dict(checkpoint["weights"])
            if checkpoint["version"] > 1:  # the first held the state of another optimiser
                self.optimizer.load_state_dict(checkpoint["optimizer"])
            self.log = checkpoint["log"]
            self.say(f"resuming at step {self.step}")
        count = sum(tensor.numel() for tensor in self.model.parameters())
        self.say(f"{count} weights on {team.size} x {team.device.type}; ceiling {ceiling:g}")
        names = ", ".join(str(capture.manifest) for capture in self.validation)
        self.say(f"validating on {names}" if names else "no validation: that needs a second capture")

    @property
    def step(self) -> int:
        return len(self.log)

    def say(self, text: str) -> None:
        if self.team.leads:
            tqdm.write(text, sys.stderr)

    def validated(self, capture: Capture) -> range:
        return range(min(capture.length, self.options.validation_frames))

    def plan_sequences(self, survey: Survey) -> None:
        options, team = self.options, self.team
        wanted = options.sequence or max(survey.cycle, SHORTEST_SEQUENCE) if self.model.HAS_STATE else 1
        self.shortest = min(wanted, max(len(run) for _, run in survey.runs))
        if self.shortest < wanted:
            self.say(f"warning: sequences should have {wanted} frames, but no capture has more than {self.shortest}")
        runs = [(capture, run) for capture, run in survey.runs if len(run) >= self.shortest]
        for capture, run in survey.runs:
            if len(run) < self.shortest:
                self.say(f"{capture.manifest}: warning: frames {run[0]} to {run[-1]} are too few for a sequence")
        self.longest = min(2 * self.shortest, *(len(run) for _, run in runs)) if self.model.HAS_STATE else 1
        side = 0 if self.model.FIXED_SIZES else options.crop
        self.clips = Clips(runs, self.longest, options.clips, side, options.seed, team.rank, team.size)

    def read_checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / CHECKPOINT
        if not path.exists():
            for suffix in (".json", ".safetensors", ".bin"):
                if (other := self.folder / (self.options.model.stem + suffix)).exists():
                    raise TrainingError(f"{other}: error: training would replace it; choose another folder with -o")
            self.folder.mkdir(parents=True, exist_ok=True)
            return None
        try:
            checkpoint = torch.load(io.BytesIO(path.read_bytes()), "cpu", weights_only=True)
            version, identity = checkpoint["version"], checkpoint["identity"]
            # The first version's identity covered Kiln's own code too, so only its tensors can be compared.
            alike = shapes(checkpoint["weights"]) == shapes(self.model.state_dict())
        except DAMAGE as error:
            raise TrainingError(f"{path}: error: it is damaged, or is not a checkpoint") from error
        if not alike or (version != 1 and (version, identity) != (CHECKPOINT_VERSION, self.identity)):
            raise TrainingError(f"{path}: error: it is of another model or another Kiln; choose another folder with -o")
        return checkpoint

    def forward(self, frame: Tensors, state: Any, earlier: Tensor | None) -> tuple[Tensor, Tensor, Any, Tensor]:
        """A batch of frames. Returns the first output, the losses, and the next frame's `state` and `earlier`."""
        render, display = (tuple(frame[key][0].int().tolist()) for key in ("render", "display"))
        frame = {key: value.to(self.team.device) for key, value in frame.items()}
        outputs, state = self.model(members(frame, "input"), members(frame, "parameter"), state, render, display)
        output = next(iter(outputs.values()))
        if output.shape != frame["target"].shape:
            raise TrainingError("the model's output does not keep to a crop's proportions; add --crop 0")
        terms, earlier = self.losses.measure(output, frame, earlier)
        return output, terms, state, earlier

    def update(self, terms: Tensor) -> None:
        self.optimizer.zero_grad()
        if terms.requires_grad:  # weights that act only on the history have no part in a first frame
            terms.sum().backward()
        weights = list(self.model.parameters())
        for tensor in weights:
            tensor.grad = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        self.team.average([*(tensor.grad for tensor in weights), *self.model.buffers(), terms])
        if not (torch.nn.utils.clip_grad_norm_(weights, LARGEST_GRADIENT) + terms.sum()).isfinite():
            raise TrainingError(f"step {self.step + 1} gave NaN or infinity; try a lower --rate")
        self.optimizer.advance(learning_rate(self.step, self.options.steps, self.options.rate))

    def train_sequence(self, bar: Any) -> None:
        """From a reset. The state runs through all of it, and gradients through each step's frames."""
        options = self.options
        length = sequence_length(self.step, options.steps, self.shortest, self.longest)
        self.clips.load(self.step // options.reload)
        self.model.train()
        state: Any = None
        earlier: Tensor | None = None
        for frames in batched(self.clips.sequence(self.step, options.batch, length), options.unroll):
            measured = []
            for frame in frames:
                _, terms, state, earlier = self.forward(frame, state, earlier)
                measured.append(terms)
            terms = torch.stack(measured).mean(0)
            self.update(terms)
            state, earlier = self.model.detached(state), None if earlier is None else earlier.detach()
            row = dict(zip(TERMS, terms.tolist(), strict=True))
            self.log.append({"step": self.step + 1, "frames": length, "loss": sum(row.values())} | row)
            bar.set_postfix(loss=f"{fmean(row['loss'] for row in self.log[-50:]):.5f}", refresh=False)
            bar.update()
            if self.step == options.steps:
                return

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Whole frames, as they will run."""
        self.model.eval()
        losses, errors = [], []
        for capture in self.validation:
            state, earlier = None, None
            for frame in capture.frames(self.validated(capture)):
                if frame["reset"]:
                    state, earlier = None, None
                batch = {key: value[None] for key, value in frame.items()}
                if earlier is not None and earlier.shape[2:] != frame["target"].shape[1:]:
                    earlier = None
                output, terms, state, earlier = self.forward(batch, state, earlier)
                losses.append(float(terms.sum()))
                errors.append(self.losses.displayed_error(output.cpu(), batch["target"]))
        return {"validation": fmean(losses), "psnr": -10 * math.log10(max(fmean(errors), 1e-30))}

    def report(self) -> dict[str, float]:
        scores = self.validate() if self.validation else {}
        if scores:
            self.say(f"step {self.step}: validation loss {scores['validation']:.5f}, PSNR {scores['psnr']:.2f} dB")
        return scores

    def save(self) -> None:
        """The checkpoint comes first, since it marks the folder as this run's."""
        model, ceiling = self.options.model, self.losses.ceiling
        weights = {name: tensor.cpu() for name, tensor in self.model.state_dict().items()}
        checkpoint = io.BytesIO()
        facts = {"version": CHECKPOINT_VERSION, "identity": self.identity, "ceiling": ceiling, "log": self.log}
        torch.save(facts | {"weights": weights, "optimizer": self.optimizer.state_dict()}, checkpoint)
        files = {CHECKPOINT: checkpoint.getvalue(), f"{model.stem}.safetensors": save(weights)}
        description = trained_description(model, self.upscaler, self.folder, self.step)
        if self.upscaler:
            blob = torch.cat([weights[name].flatten() for name in self.model.TENSORS])
            files[description["weights"]] = blob.numpy().astype("<f4").tobytes()
        files[f"{model.stem}.json"] = (json.dumps(description, indent=2) + "\n").encode()
        files |= {"loss.csv": curves.table(self.log).encode(), "loss.svg": curves.picture(self.log).encode()}
        for name, data in files.items():
            replace_file(self.folder / name, data)


def train(options: Namespace) -> None:
    deadline = math.inf if options.minutes is None else time.monotonic() + 60 * options.minutes
    torch.set_flush_denormal(True)  # they are slow, and gradients that fade through a history end up as them
    team = Team(options.cpu)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(options, team, Path(scratch))
    if team.leads and not run.step:
        run.report()
    with tqdm(total=options.steps, initial=run.step, unit="step", disable=None if team.leads else True) as bar:
        late = False
        while run.step < options.steps and not late:
            # Saving only between sequences leaves no state to save, so a resumed run is the run that went on.
            period = run.step // options.save_every
            run.train_sequence(bar)
            late = team.agree(time.monotonic() > deadline)
            if team.leads and (late or run.step == options.steps or run.step // options.save_every > period):
                run.log[-1] |= run.report()
                run.save()
    if team.leads:
        run.save()  # even if there was nothing left to do, in case the last run stopped while it wrote
        run.say(f"{run.step} of {options.steps} steps done")
        print(run.folder / f"{options.model.stem}.json")
    team.leave()
