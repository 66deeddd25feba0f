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


def read_members(model: Path, *derived: dict[str, Any]) -> dict[str, Any]:
    """The top-level keys of a model that Kiln has accepted, over those of its bases, as Kiln chooses them.

    `derived` are the files that led to this one.
    """
    text = re.sub(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])', r"\1", model.read_text("utf-8-sig", "replace"))  # last commas
    members: dict[str, Any] = json.loads(text, strict=False)
    unguided, base = members.pop("unguided", None), members.pop("base", None)
    has_own = any("arch" in file or isinstance(file.get("weights"), str) for file in derived)
    if unguided and has_own and not any("guided" in file for file in derived):
        return read_members(model.parent / unguided)
    return (read_members(model.parent / base, members, *derived) if base else {}) | members


def is_upscaler(members: dict[str, Any]) -> bool:
    return "arch" in members


def with_ceiling(members: dict[str, Any], ceiling: float) -> dict[str, Any]:
    """An upscaler's whole description with this ceiling. Other models have none of their own, and give nothing."""
    if not is_upscaler(members):
        return {}
    return members | {"tonemap": members["tonemap"] | {"lmax": ceiling}}


def trained_description(model: Path, ceiling: float, folder: Path, steps: int) -> dict[str, Any]:
    """The model with the weights that lie beside it in `folder`. An upscaler's description stands alone."""
    members = read_members(model)
    note = f"{model.stem}, trained for {steps} steps."
    if is_upscaler(members):
        return with_ceiling(members, ceiling) | {"note": note, "weights": f"{model.stem}.bin"}
    base = Path(os.path.relpath(model.parent.resolve() / model.name, folder.resolve())).as_posix()
    return {"base": base, "note": note, "weights": f"{model.stem}.safetensors"}


def replace_file(path: Path, data: bytes) -> None:
    """In one step, so that an interruption leaves the earlier file."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)
