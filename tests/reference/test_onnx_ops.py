"""Single ops over their attributes, and graphs as tf2onnx writes them, against ONNX Runtime at several sizes."""

import itertools

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_support import Builder, Refused, assert_close, assert_matches_runtime, noise, run_kiln, run_reference

IMAGE = [1, 4, "height", "width"]
SIZES = [(12, 15), (13, 14), (11, 16)]


def check(build, tmp_path, sizes=SIZES, **options):
    path = build.save(tmp_path, **options)
    for size in sizes:
        assert_matches_runtime(path, [noise(1, 4, *size)])


def padding_options(kernel):
    return [{}, {"pads": [1, 0, kernel[0] - 1, 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]


WINDOWS = [
    {"kernel_shape": kernel, "strides": strides, **padding}
    for kernel, strides in [([3, 3], [1, 1]), ([2, 3], [2, 2]), ([5, 4], [3, 2]), ([4, 4], [2, 4])]
    for padding in padding_options(kernel)
]
DILATED = [{**window, "dilations": [2, 3]} for window in WINDOWS if "auto_pad" not in window]


@pytest.mark.parametrize("window", WINDOWS + DILATED, ids=str)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(op, window, tmp_path):
    build = Builder(x=IMAGE)
    weights = noise(*((6, 2) if op == "Conv" else (4, 3)), *window["kernel_shape"])
    extra = {"output_padding": [window["strides"][0] - 1, 0]} if op != "Conv" and "pads" in window else {}
    build(op, "x", weights, noise(6), group=2, **window, **extra)
    check(build, tmp_path)


@pytest.mark.parametrize("window", WINDOWS + DILATED, ids=str)
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("counts_padding", [None, 0, 1])
def test_pool(counts_padding, ceil_mode, window, tmp_path):
    # ONNX Runtime miscounts padding that differs between the sides, and ONNX's own evaluator misplaces ceil_mode's.
    if counts_padding and ceil_mode:
        window = {**window, "auto_pad": "NOTSET", "pads": [1, 1, 1, 1] if "pads" in window else [0, 0, 0, 0]}
    build = Builder(x=IMAGE)
    if counts_padding is None:
        build("MaxPool", "x", ceil_mode=ceil_mode, **window)
    else:
        build("AveragePool", "x", ceil_mode=ceil_mode, count_include_pad=counts_padding, **window)
    if not counts_padding or ceil_mode:
        return check(build, tmp_path)
    path = build.save(tmp_path)
    for image in (noise(1, 4, *size) for size in SIZES):
        assert_close(run_kiln(path, [image]), ReferenceEvaluator(str(path)).run(None, {"x": image}))


FILTERS = [
    *({"nearest_mode": rounding} for rounding in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]
MAPPINGS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]


@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("scales", [(2.0, 4.0), (0.5, 0.25), (1.0, 2.0)], ids=str)
def test_resize_by_scales(scales, mapping, options, tmp_path):
    # At odd sizes this mapping lands exactly on pixels, where the runtime's float rounding picks either neighbour.
    on_pixels = mapping == "half_pixel_symmetric" and options.get("nearest_mode") in ("floor", "ceil")
    build = Builder(x=IMAGE)
    build("Resize", "x", "", [1.0, 1.0, *scales], coordinate_transformation_mode=mapping, **options)
    check(build, tmp_path, [(12, 16)] if on_pixels else SIZES, producer="pytorch")


@pytest.mark.parametrize("options", FILTERS[4:], ids=str)
@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("source", ["fraction", "pooled", "other input"])
def test_resize_at_uneven_ratios(source, mapping, options, tmp_path):
    options = {"coordinate_transformation_mode": mapping, **options}
    build = Builder(x=IMAGE, **({"y": [1, 4, "rows", "columns"]} if source == "other input" else {}))
    if source == "fraction":
        build("Resize", "x", "", [1.0, 1.0, 1.5, 0.75], **options)
    else:
        small = build("MaxPool", "x", kernel_shape=[2, 3], strides=[2, 3]) if source == "pooled" else "y"
        build("Resize", small, "", "", build("Shape", "x"), **options)
    path = build.save(tmp_path, producer="pytorch")
    for size in SIZES:
        assert_matches_runtime(path, [noise(1, 4, *size), noise(1, 4, 7, 19)][: len(build.inputs)])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialias(mode, tmp_path):
    build = Builder(x=IMAGE)
    build("Resize", "x", "", [1.0, 1.0, 0.5, 0.25], mode=mode, antialias=1, exclude_outside=1)
    check(build, tmp_path, [(12, 16), (20, 8)])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset", "scale"), [("Upsample", 9, 1.5), ("Resize", 10, 2.0), ("Resize", 10, 0.75)])
def test_old_resize(op, opset, scale, mode, tmp_path):
    build = Builder(opset, x=IMAGE)
    build(op, "x", [1.0, 1.0, scale, scale], mode=mode)
    check(build, tmp_path)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(aligned, padding, mode, tmp_path):
    build = Builder(20, x=IMAGE, grid=[1, "rows", "columns", 2])
    build("GridSample", "x", "grid", mode=mode, padding_mode=padding, align_corners=aligned)
    inputs = [noise(1, 4, 7, 9), 3 * noise(1, 12, 11, 2)]
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    expected = torch.nn.functional.grid_sample(*map(torch.from_numpy, inputs), name, padding, bool(aligned))
    assert_close(run_kiln(build.save(tmp_path), inputs), [expected.numpy()])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [[0, 0, 1, 2, 0, 0, 3, 0], [0, 1, 2, 0, 0, 2, 0, 1]], ids=str)
def test_pad(pads, mode, tmp_path):
    build = Builder(x=IMAGE)
    build("Pad", "x", pads, 0.25, mode=mode)
    check(build, tmp_path)


@pytest.mark.parametrize(("start", "end", "step"), list(itertools.product([0, 1], [-2, 2**63 - 1], [1, 3])))
def test_slice(start, end, step, tmp_path):
    build = Builder(x=IMAGE)
    build("Slice", "x", [start, 3, 2], [end, 0, -1], [2, 1, -1], [step, -2, 2])
    check(build, tmp_path)


@pytest.mark.parametrize(
    "op",
    ["Softplus", "Mish", "Sigmoid", "Tanh", "Elu", "Selu", "Celu", "Gelu", "Erf", "Softsign", "Softmax", "LogSoftmax"],
)
def test_activation_of_large_and_small_numbers(op, tmp_path):
    build = Builder(20, x=IMAGE)
    build(op, "x", **({"axis": 1} if "max" in op else {}))
    path = build.save(tmp_path)
    for scale in [0.05, 3, 200, 1e6]:
        assert_matches_runtime(path, [noise(1, 4, 9, 9) * np.float32(scale)])


@pytest.mark.parametrize("exponent", [3.0, -2.0, 0.0, 21.0, np.reshape([2.0, 3.0, 0.0, -1.0], (4, 1, 1))], ids=str)
def test_power_of_a_negative_base(exponent, tmp_path):
    build = Builder(x=IMAGE)
    build("Pow", "x", exponent)
    check(build, tmp_path)


def keras_convolution(build, x, inputs, outputs, **attributes):
    x = build("Transpose", x, perm=[0, 3, 1, 2])
    x = build("Conv", x, noise(outputs, inputs, 3, 3) / 4, noise(outputs), auto_pad="SAME_UPPER", **attributes)
    return build("Transpose", x, perm=[0, 2, 3, 1])


@pytest.mark.parametrize("shape", [["unk__1", "unk__2", "unk__3", 3], [1, 16, 24, 3]], ids=["dynamic", "fixed"])
def test_keras_network(shape, tmp_path):
    """NHWC between the convolutions, a dense gate, a resize to computed sizes and TensorFlow's depth to space."""

    def network(shape):
        build = Builder(13, x=shape)
        skip = build("Relu", keras_convolution(build, build("Sub", "x", noise(3)), 3, 8))
        x = build("PRelu", keras_convolution(build, skip, 8, 8, strides=[2, 2]), noise(1, 1, 8))
        mean = build("ReduceMean", x, axes=[1, 2], keepdims=0)
        gate = build("Sigmoid", build("Add", build("MatMul", mean, noise(8, 8)), noise(8)))
        x = build("Transpose", build("Mul", x, build("Reshape", gate, [-1, 1, 1, 8])), perm=[0, 3, 1, 2])
        sides = build("Cast", build("Slice", build("Shape", x), [2], [4]), to=6)
        sizes = build("Concat", [1, 8], build("Cast", build("Mul", sides, np.int32([2, 2])), to=7), axis=0)
        x = build("Transpose", build("Resize", x, "", "", sizes, mode="linear"), perm=[0, 2, 3, 1])
        x = build("Softmax", build("MatMul", build("Concat", x, skip, axis=-1), noise(16, 12)))
        x = build("DepthToSpace", build("Transpose", x, perm=[0, 3, 1, 2]), blocksize=2)
        build("Transpose", x, perm=[0, 2, 3, 1])
        return build

    for size in [(16, 24), (10, 6)]:
        inputs = [noise(1, *size, 3)]
        expected = run_reference(network([1, *size, 3]).save(tmp_path), inputs)
        assert_close(run_kiln(network(shape).save(tmp_path), inputs), expected)


def test_one_channel_transposed_by_reshape(tmp_path):
    """With one channel, tf2onnx changes the layout with Reshape; here it shuffles NHWC that way too."""

    def network(height, width):
        build = Builder(13, x=[1, height, width, 1])
        x = build("Conv", build("Reshape", "x", [1, 1, height, width]), noise(8, 1, 3, 3), pads=[1, 1, 1, 1])
        x = build("Reshape", build("Transpose", x, perm=[0, 2, 3, 1]), [-1, height, width, 2, 2, 2])
        build("Reshape", build("Transpose", x, perm=[0, 1, 3, 2, 4, 5]), [-1, 2 * height, 2 * width, 2])
        return build.save(tmp_path)

    inputs = [noise(1, 5, 9, 1)]
    expected = run_reference(network(5, 9), inputs)
    assert_close(run_kiln(network(8, 8), inputs), expected)


def test_reshape_that_scrambles_pixels_is_refused(tmp_path):
    build = Builder(x=[1, 4, 6, 10])
    build("Reshape", "x", [1, 4, 10, 6])
    with pytest.raises(Refused, match="not a shuffle"):
        run_kiln(build.save(tmp_path), [noise(1, 4, 6, 10)])


def branch(output, *nodes):
    """Each node is an op and its inputs, and makes `output`."""
    made = [helper.make_node(op, inputs, [output]) for op, *inputs in nodes]
    return helper.make_graph(made, output, [], [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)])


@pytest.mark.parametrize("condition", [True, False])
def test_a_branch_takes_a_large_outer_tensor(tmp_path, condition):
    """One branch reads it, and the other returns it. Nothing else keeps it from being freed."""
    build, numbers = Builder(x=IMAGE), noise(100, 100)
    large = build("Exp", numbers)
    image = build("Relu", "x")
    chosen = build("If", condition, then_branch=branch("negated", ("Neg", large)), else_branch=branch(large))
    build("Mul", image, build("ReduceMax", chosen))
    x, factor = noise(1, 4, 3, 5), (-np.exp(numbers) if condition else np.exp(numbers)).max()
    assert_close(run_kiln(build.save(tmp_path), [x]), [np.maximum(x, 0) * factor])


@pytest.mark.parametrize("name", ["nowhere", "inner"])
def test_a_branch_cannot_read_what_is_not_in_scope(tmp_path, name):
    build = Builder(x=IMAGE)
    first = branch("inner", ("Neg", build.name(noise(100, 100))))
    bound = build("ReduceMax", build("If", True, then_branch=first, else_branch=first))
    second = branch("clipped", ("Clip", build("Mul", "x", bound), name))
    build("If", True, then_branch=second, else_branch=second)
    with pytest.raises(Refused, match=f"'{name}' is used, but nothing defines it"):
        run_kiln(build.save(tmp_path), [noise(1, 4, 3, 5)])
