"""What the trainer asks of `kiln`, and the model files that it reads and writes."""

import hashlib
import json
import os
import re
import runpy
import subprocess
from pathlib import Path
from typing import Any

KILN = Path(__file__).parents[2] / "build" / "kiln"


class TrainingError(Exception):
    """Bad input, with a message for the user."""


def kiln(*arguments: object) -> str:
    done = subprocess.run([KILN, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise TrainingError(done.stderr.strip() or f"kiln ended with status {done.returncode}")
    return done.stdout


def compile_module(model: Path, folder: Path) -> Any:
    """The model as a PyTorch module, with its weights."""
    kiln("compile", model.absolute(), "--target", "torch", "-o", folder)
    return runpy.run_path(str(folder / model.stem / "torch" / "model.py"))["Model"]()


def module_identity(model: Path, folder: Path) -> str:
    """A hash of the module in `folder`, less the opening that all modules share, which changes with Kiln."""
    text = (folder / model.stem / "torch" / "model.py").read_bytes()
    own = re.split(rb"\n(?:def map_|class Model\()", text, maxsplit=1)[1]
    return hashlib.sha256(own).hexdigest()


def read_description(model: Path, folder: Path) -> dict[str, Any]:
    """An upscaler's whole description, which lies beside the module in `folder`. It is empty for other models."""
    file = folder / model.stem / "torch" / "description.json"
    return json.loads(file.read_text("utf-8", "replace")) if file.exists() else {}


def with_ceiling(description: dict[str, Any], ceiling: float) -> dict[str, Any]:
    return description | {"tonemap": description["tonemap"] | {"lmax": ceiling}}


def trained_description(model: Path, upscaler: dict[str, Any], folder: Path, steps: int) -> dict[str, Any]:
    """The model with the weights that lie beside it in `folder`. An upscaler's description stands alone."""
    note = f"{model.stem}, trained for {steps} steps."
    if upscaler:
        return upscaler | {"note": note, "weights": f"{model.stem}.bin"}
    base = Path(os.path.relpath(model.parent.resolve() / model.name, folder.resolve())).as_posix()
    return {"base": base, "note": note, "weights": f"{model.stem}.safetensors"}


def replace_file(path: Path, data: bytes) -> None:
    """In one step, so that an interruption leaves the earlier file."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)
