"""A Kiln model in PyTorch.

    model = Model()  # with the weights that it was compiled with
    state = None
    for inputs, parameters in frames:
        outputs, state = model(inputs, parameters, state)
    safetensors.torch.save_file(model.state_dict(), "trained.safetensors")

Images are float32, as [batch, channel, y, x]. Sizes are (width, height).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

Pair = tuple[int, int]
Steps = Sequence[tuple[int, int, int]]


def guarded(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """`function` of the operands. Where its gradient is NaN or infinite, as that of sqrt is at zero, it is zero."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not any(tensor.requires_grad for tensor in tensors):
        return function(*operands)
    shape = torch.broadcast_tensors(*tensors)[0].shape

    def guard(operand: Any) -> Any:
        if isinstance(operand, Tensor) and operand.requires_grad:
            operand = operand.expand(shape)  # so that one bad pixel does not spoil a sum over all of them
            operand.register_hook(lambda gradient: None if gradient is None else gradient.nan_to_num(0.0, 0.0, 0.0))
        return operand

    return function(*map(guard, operands))


def minimum(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor):
        return torch.minimum(a, b) if isinstance(b, Tensor) else a.clamp_max(b)
    return minimum(b, a) if isinstance(b, Tensor) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor):
        return torch.maximum(a, b) if isinstance(b, Tensor) else a.relu() if b == 0 else a.clamp_min(b)
    return maximum(b, a) if isinstance(b, Tensor) else max(a, b)


def unsigned(a: Any) -> Any:
    return (a.long() if isinstance(a, Tensor) else a) & 0xFFFFFFFF


def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """The value of `rounded`, with the gradient of `x`."""
    return rounded + (x - x.detach()) if x.requires_grad else rounded


def round_through(x: Tensor) -> Tensor:
    return straight_through(x, x.detach().round())


def round_half(x: Tensor) -> Tensor:
    """Saturates, and rounds to 11 bits as the kernels do: ties go away from zero, and nothing is subnormal."""
    x = x.nan_to_num(0.0).clamp(-65504, 65504)
    return straight_through(x, ((x.detach().view(torch.int32) + 0x1000) & -0x2000).view(torch.float32))


class Size(NamedTuple):
    """A stage is computed over its padded extent. The logical one corresponds to the caller's pixels."""

    logical: Pair
    padded: Pair


class Axis(NamedTuple):
    """With n = multiply * x + offset, pixel x reads pixel n // divide, and adds step * (n % divide) to the channel."""

    offset: int = 0
    multiply: int = 1
    divide: int = 1
    step: int = 0

    @property
    def phases(self) -> int:
        return self.divide if self.step else 1


SAME = Axis()


@lru_cache(maxsize=4096)
def positions(axis: Axis, count: int, extent: int, border: str) -> tuple[int, ...]:
    """What each of `count` pixels reads along an axis whose phases are interleaved. One past the end means zero."""
    result = []
    for x in range(count):
        pixel, phase = divmod(axis.multiply * x + axis.offset, axis.divide)
        if border == "reflect" and extent > 1:
            pixel = extent - 1 - abs(pixel % (2 * extent - 2) - (extent - 1))
        elif border != "zero":
            pixel = min(max(pixel, 0), extent - 1)
        result.append(pixel * axis.phases + phase % axis.phases if 0 <= pixel < extent else extent * axis.phases)
    return tuple(result)


def take(data: Tensor, dimension: int, indices: Sequence[int]) -> Tensor:
    """Selects along a dimension, as a view where that is possible. An index one past the end gives zero."""
    first, last, extent = indices[0], indices[-1], data.shape[dimension]
    if max(indices) == extent:
        data = F.pad(data, (0, 0) * (3 - dimension) + (0, 1))
    step = indices[1] - first if len(indices) > 1 else 1
    if step > 0 and list(indices) == list(range(first, last + 1, step)):
        whole = len(indices) == data.shape[dimension]
        return data if whole else data[(slice(None),) * dimension + (slice(first, last + 1, step),)]
    shape = [len(indices) if i == dimension else side for i, side in enumerate(data.shape)]
    index = torch.tensor(indices, device=data.device).view([-1 if i == dimension else 1 for i in range(4)])
    return data.gather(dimension, index.expand(shape))


class Image(NamedTuple):
    """A stage's value. State that is not valid yet has a size of zero, and reads as zero."""

    data: Tensor
    size: Size

    def zeros(self, channels: range) -> Tensor:
        return self.data.new_zeros(1, len(channels), 1, 1)

    def cropped(self) -> Tensor:
        return self.data[:, :, : self.size.logical[1], : self.size.logical[0]]

    def read(self, channels: range, size: Size, x: Axis = SAME, y: Axis = SAME, border: str = "zero") -> Tensor:
        width, height = self.size.padded
        if not width:
            return self.zeros(channels)
        wanted = [c + j * y.step + i * x.step for c in channels for j in range(y.phases) for i in range(x.phases)]
        data = take(self.data, 1, wanted)
        if x.step or y.step:
            data = data.unflatten(1, (-1, y.phases, x.phases)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        data = take(data, 2, positions(y, size.padded[1], height, border))
        return take(data, 3, positions(x, size.padded[0], width, border))

    def fetch(self, channels: range, x: Tensor, y: Tensor, padded: bool = False) -> Tensor:
        width, height = self.size.padded if padded else self.size.logical
        if not width:
            return self.zeros(channels)
        index = y.long().clamp(0, height - 1) * self.size.padded[0] + x.long().clamp(0, width - 1)
        data = take(self.data, 1, channels)
        shape = torch.broadcast_shapes(index.shape, (*data.shape[:2], 1, 1))
        return data.flatten(2).expand(*shape[:2], -1).gather(2, index.expand(shape).flatten(2)).view(shape)

    def sample(self, channels: range, u: Tensor, v: Tensor) -> Tensor:
        """Bilinear, with the interpreter's arithmetic: grid_sample() rounds positions differently."""
        width, height = self.size.logical
        if not width:
            return self.zeros(channels)
        across = (u * width - 0.5).nan_to_num(0.0).clamp(0, width - 1)
        down = (v * height - 0.5).nan_to_num(0.0).clamp(0, height - 1)
        x, y = across.long(), down.long()
        right, below = across - x, down - y
        top, bottom = (
            self.fetch(channels, x, row) * (1 - right) + self.fetch(channels, x + 1, row) * right for row in (y, y + 1)
        )
        return top * (1 - below) + bottom * below

    def conv(self, size: Size, weight: Tensor, bias: Tensor | None, pad: Sequence[int], **options: Any) -> "Image":
        """`pad` is left, right, top and bottom."""
        data = self.data
        if not self.size.padded[0]:
            zeros = weight.new_zeros(len(weight)) if bias is None else bias
            return Image(zeros.view(1, -1, 1, 1).expand(len(data), -1, *size.padded[::-1]), size)
        if pad[0] == pad[1] and pad[2] == pad[3]:
            return Image(F.conv2d(data, weight, bias, padding=(pad[2], pad[0]), **options), size)
        return Image(F.conv2d(F.pad(data, pad), weight, bias, **options), size)

    def batch_norm(
        self, mean: Tensor, variance: Tensor, gain: Tensor, bias: Tensor, training: bool, epsilon: float
    ) -> "Image":
        return Image(F.batch_norm(self.data, mean, variance, gain, bias, training, eps=epsilon), self.size)

    def reduce(self, function: Callable[..., Tensor]) -> "Image":
        return Image(function(self.data, (2, 3), keepdim=True), Size((1, 1), (1, 1)))


class Channels:
    """A read's channels. They are split once, so that their gradients are joined once."""

    def __init__(self, data: Tensor) -> None:
        self.data = data
        self.planes: Sequence[Tensor] = ()

    def __getitem__(self, index: int | slice) -> Tensor:
        if isinstance(index, slice):
            return take(self.data, 1, range(index.start, index.stop))
        self.planes = self.planes or self.data.split(1, 1)
        return self.planes[index]


# For each stage that is remembered, its values, newest first.
State = dict[str, list[Image]]


class Frame:
    """What one call of the model is given, and the state that it leaves."""

    def __init__(
        self,
        model: "KilnModule",
        inputs: Mapping[str, Tensor],
        parameters: Mapping[str, Any],
        state: State,
        bases: dict[str, Pair | None],
    ) -> None:
        if missing := model.INPUTS.keys() - inputs.keys():
            raise ValueError(f"the model needs the inputs {sorted(missing)}")
        if unknown := parameters.keys() - model.PARAMETERS.keys():
            raise ValueError(f"the model has no parameters {sorted(unknown)}")
        self.inputs, self.state, self.bases, self.padding = inputs, state, bases, model.PADDING
        self.next_state: State = {}
        self.tensors = model.state_dict(keep_vars=True)
        self.device, self.batch = model.anchor.device, max(map(len, inputs.values()), default=1)
        self.parameters = {
            name: self.value(parameters.get(name, default)).float().reshape(-1, len(default), 1, 1)
            for name, default in model.PARAMETERS.items()
        }
        for name, base in model.INPUTS.items():
            if base and not bases[base]:
                bases[base] = (inputs[name].shape[3], inputs[name].shape[2])
        for base, fixed in model.FIXED_SIZES.items():
            if any(only and only != side for only, side in zip(fixed, bases[base] or fixed, strict=True)):
                raise ValueError(f"the model is right only at a {base} size of {fixed}")

    def size(self, base: str, x: Steps = (), y: Steps = ()) -> Size:
        """A grid's size. Each step takes n to (multiply * n + add) // divide."""
        given = self.bases[base]
        if not given:
            raise ValueError(f"no input has the {base} size, so give it as {base}=(width, height)")
        logical, padded = [], []
        for side, steps, (modulus, residue) in zip(given, (x, y), self.padding[base], strict=True):
            extra = (residue - side) % modulus
            side += extra
            for multiply, add, divide in steps:
                side = (multiply * side + add) // divide
            padded.append(side)
            logical.append(side - extra * math.prod(s[0] for s in steps) // math.prod(s[2] for s in steps))
        return Size((logical[0], logical[1]), (padded[0], padded[1]))

    def value(self, numbers: Any) -> Tensor:
        return torch.as_tensor(numbers, dtype=torch.int32 if isinstance(numbers, int) else None, device=self.device)

    def parameter(self, name: str, index: int) -> Tensor:
        return self.parameters[name][:, index : index + 1]

    def coordinate(self, size: Size, axis: int) -> Tensor:
        steps = torch.arange(size.padded[axis], dtype=torch.int32, device=self.device)
        return steps.view((1, 1, -1, 1) if axis else (1, 1, 1, -1))

    def input(self, name: str, size: Size, channels: int) -> Image:
        data, (width, height) = self.inputs[name], size.logical
        if data.shape[1:] != (channels, height, width):
            raise ValueError(f"input {name!r} is {list(data.shape)}; it must be [N, {channels}, {height}, {width}]")
        if size.padded != size.logical:
            data = F.pad(data, (0, size.padded[0] - width, 0, size.padded[1] - height), mode="replicate")
        return Image(data, size)

    def image(self, size: Size, channels: int, *parts: Any) -> Image:
        """Joins a map's results, any of which may be the same for all pixels. A single one may serve all channels."""
        shape = (self.batch, channels, size.padded[1], size.padded[0])
        values = [self.value(part) for part in parts]
        if len(values) == 1:
            return Image(values[0] if values[0].shape == shape else values[0].expand(shape), size)
        return Image(
            torch.cat([v.expand(self.batch, v.shape[1] if v.dim() else 1, *shape[2:]) for v in values], 1), size
        )

    def recall(self, name: str, age: int) -> Image:
        earlier = self.state.get(name, [])
        if age <= len(earlier):
            return earlier[age - 1]
        return Image(torch.zeros(self.batch, 1, 1, 1, device=self.device), Size((0, 0), (0, 0)))

    def remember(self, name: str, image: Image, frames: int) -> None:
        self.next_state[name] = [image, *self.state.get(name, [])][:frames]


class Declared(NamedTuple):
    shape: list[int]
    learned: bool = True


class KilnModule(torch.nn.Module):
    """Its state_dict() has the names and shapes of the model's weights file."""

    TENSORS: ClassVar[dict[str, Declared]]  # in a blob's order
    INPUTS: ClassVar[dict[str, str | None]]  # the base whose size each has, if any
    PARAMETERS: ClassVar[dict[str, list[float]]]  # the per-frame ones, with their defaults
    PADDING: ClassVar[dict[str, list[Pair]]]  # a base's sides are padded until side % modulus == residue
    FIXED_SIZES: ClassVar[dict[str, Pair]]  # the only sides at which the model is right; zero where any will do
    HAS_STATE: ClassVar[bool]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # follows the module to its device
        first = load_file(Path(__file__).with_name("weights.safetensors"))
        for name, declared in self.TENSORS.items():
            # Not by register_parameter(), which refuses names such as "train" that a layer may well have.
            *path, leaf = name.split(".")
            owner: Any = self
            for part in path:
                owner = owner._modules.setdefault(part, torch.nn.Module())
            value = first[name].view(declared.shape).clone()
            if declared.learned:
                owner._parameters[leaf] = torch.nn.Parameter(value)
            else:
                owner._buffers[leaf] = value

    def compute(self, frame: Frame) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(
        self,
        inputs: Mapping[str, Tensor],
        parameters: Mapping[str, Any] | None = None,
        state: State | None = None,
        render: Pair | None = None,
        display: Pair | None = None,
    ) -> tuple[dict[str, Tensor], State]:
        """One frame: its outputs by name, and the next frame's state. No state is a reset.

        A parameter is a number, a list, or a [batch, count] tensor. The sizes are needed only if no input has them.
        """
        frame = Frame(
            self, inputs, parameters or {}, state or {}, {"render": render, "display": display, "unit": (1, 1)}
        )
        return self.compute(frame), frame.next_state

    @staticmethod
    def detached(state: State) -> State:
        """The same state, through which no gradient reaches earlier frames."""
        return {name: [Image(image.data.detach(), image.size) for image in kept] for name, kept in state.items()}
