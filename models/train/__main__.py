"""The command line."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

from .compiler import TrainingError


def at_least(low: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value < math.inf:
            raise argparse.ArgumentTypeError(f"it must be at least {low}, and finite")
        return value

    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev train", description="Trains a Kiln model on captures that have targets.")
    add = parser.add_argument
    add("model", type=Path, help="a model's .json file; training starts from its weights")
    add("captures", type=Path, nargs="+", metavar="capture", help="a manifest, or a folder with a manifest.json")
    add("-o", "--output", type=Path, metavar="DIR", help="resumes from a checkpoint there (default: trained/MODEL)")
    add("--validate", type=Path, nargs="+", metavar="CAPTURE", help="other scenes (default: the last of two or more)")

    def option(name: str, low: float, default: float | None, meaning: str, kind: type = int) -> None:
        meaning += "" if default is None else f" (default: {default})"
        add(name, type=at_least(low, kind), default=default, metavar="N" if kind is int else "X", help=meaning)

    option("--steps", 1, 10000, "updates of the weights, in all")
    option("--minutes", 0, None, "save and stop after this long; the same command goes on from there", float)
    option("--rate", 0, 0.001, "the highest learning rate", float)
    option("--seed", 0, 1, "for the order of clips and the places of crops")
    option("--batch", 1, 4, "clips in a step, for each process")
    option("--crop", 0, 48, "a clip's side in render pixels; 0 takes whole frames")
    option("--clips", 1, 16, "clips held in memory")
    option("--reload", 1, 200, "steps until other clips are loaded")
    option("--unroll", 1, 4, "frames in a step, through which gradients flow")
    option("--sequence", 1, None, "frames in the first sequences, which grow to twice that (default: the jitter cycle)")
    option("--ceiling", 0.01, None, "the tonemap's peak (default: the brightest target)", float)
    option("--history", 0, 0.5, "the weight of the history loss", float)
    option("--sharpness", 0, 0.5, "the weight of the sharpness loss", float)
    option("--save-every", 1, 500, "steps between validating and saving")
    option("--validation-frames", 1, 32, "of each validation capture")
    add("--cpu", action="store_true", help="even if there is a GPU")
    return parser.parse_args()


def main() -> int:
    options = parse()
    from .loop import train  # PyTorch takes seconds to load, which --help should not

    try:
        train(options)
    except (TrainingError, OSError) as error:
        print(error if "error: " in str(error) else f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted; the same command goes on from the last checkpoint", file=sys.stderr)
        return 130
    return 0


sys.exit(main())
