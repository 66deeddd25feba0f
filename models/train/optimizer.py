"""SOAP (Vyas and others, 2024): Adam, in the basis in which a tensor's gradients are uncorrelated.

Neighbouring pixels are nearly equal, so a convolution's gradient is nearly the same for all its taps. Adam follows that
common part, and takes thousands of steps to find the differences between taps, which are what sharpens a picture.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
REFRESH = 20  # steps between finding the bases anew
LARGEST_AXIS = 320  # a basis costs the cube of its length


def folded(tensor: Tensor) -> Tensor:
    """A kernel as [outputs, inputs * taps], or as [outputs, inputs, taps] if that is too long."""
    if tensor.dim() < 3:
        return tensor.view(-1)
    return tensor.flatten(1 if tensor[0].numel() <= LARGEST_AXIS else 2)


def rotated(tensor: Tensor, bases: list[Tensor | None], back: bool = False) -> Tensor:
    """Each turn takes the first axis to the end, so that all end up where they were."""
    for basis in bases:
        tensor = tensor.movedim(0, -1)
        if basis is not None:
            tensor = tensor @ (basis.T if back else basis)
    return tensor


class Soap(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__(weights, {})

    @torch.no_grad()
    def advance(self, rate: float) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.sub_(direction(self.state[weight], folded(weight.grad.contiguous())).reshape_as(weight), alpha=rate)


def direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """Takes in a gradient, and gives the step for a rate of 1."""
    if not state:
        sides = [side if gradient.dim() > 1 and side <= LARGEST_AXIS else 0 for side in gradient.shape]
        state |= {"steps": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
        state["covariances"] = [gradient.new_zeros(side, side) if side else None for side in sides]
        state["bases"] = [None] * len(sides)
    state["steps"] += 1
    steps, bases = state["steps"], state["bases"]
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["square"].lerp_(rotated(gradient, bases).square(), 1 - MEMORY)
    spread = (state["square"] / (1 - MEMORY**steps)).sqrt_().add_(1e-10)
    result = rotated(rotated(state["mean"], bases) / spread, bases, back=True) / (1 - MOMENTUM**steps)
    for axis, covariance in enumerate(state["covariances"]):
        if covariance is not None:
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=MEMORY)
            if steps % REFRESH == 1:
                refresh(state, axis)
    return result


def refresh(state: dict[str, Any], axis: int) -> None:
    """Finds an axis's basis anew, and shares the mean squares out among its directions."""
    old, covariance = state["bases"][axis], state["covariances"][axis].double()
    # The ridge keeps the solver converging where a dead channel has no gradient.
    ridge = torch.eye(len(covariance), device=covariance.device) * 1e-9
    new = torch.linalg.eigh(covariance / (covariance.trace() + 1e-300) + ridge).eigenvectors.float()
    shares = (new if old is None else old.T @ new).square()
    state["square"] = (state["square"].movedim(axis, -1) @ shares).movedim(-1, axis).contiguous()
    state["bases"][axis] = new
