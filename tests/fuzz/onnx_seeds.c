#include "tests/fuzz/onnx_seeds.h"

#include "compiler/import/onnx_importer.h"
#include "tests/onnx_writer.h"

#include <stdlib.h>

// Nodes are separated by ";", and their parts by "|": the op, its inputs, its outputs, then attributes. An attribute
// is a list of integers after "=", one integer after ":", a string after "~", or a graph of one node after "@".
static const char *const models[] = {
    "AveragePool|x|y|kernel_shape=3 2|strides=2 2|pads=1 0 1 1|ceil_mode:1|count_include_pad:1",
    "MaxPool|x|y|kernel_shape=5 5|dilations=2 1|strides=2 3|auto_pad~SAME_LOWER",
    "Conv|x kernel vector|y|group:2|dilations=1 2|pads=1 1 0 0|kernel_shape=2 2",
    "ConvTranspose|x kernel vector|y|group:2|strides=2 2|output_padding=1 0|pads=0 1 0 0",
    "ConvTranspose|x kernel|y|strides=2 2|output_shape=16 16|auto_pad~SAME_UPPER",
    "GlobalMaxPool|x|a;Flatten|a|b|axis:1;Gemm|b matrix vector|c|transB:1;Unsqueeze|c sides|d;Mul|x d|y",
    "Transpose|x|a|perm=0 2 3 1;MatMul|a matrix|y",
    "Resize|x - scales|y|mode~cubic|coordinate_transformation_mode~align_corners|exclude_outside:1",
    "Resize|x - halves|y|mode~linear|antialias:1|nearest_mode~ceil",
    "Resize|x - - ends|y|axes=2 3|keep_aspect_ratio_policy~not_larger",
    "Shape|x|a|start:2;Mul|a sides|b;Resize|x - - b|y|axes=2 3|mode~linear",
    "Transpose|x|a|perm=0 2 3 1;Split|a|b c|axis:3;GridSample|x b|y|mode~cubic|padding_mode~reflection|align_corners:1",
    "Slice|x sides ends sides sides|y",
    "Slice|x one ends1 one|a;Concat|a x|b|axis:1;Gather|b sides|y|axis:1",
    "Pad|x pads scalar|a;Pad|a pads|y|mode~wrap",
    "Shape|x|a;Gather|a two|b;Range|zero b two|c;Gather|x c|y|axis:2",
    "Shape|x|a;ConstantOfShape|a|b;Expand|scalar a|c;Sum|x b c|y",
    "Shape|x|a|start:3;Mod|a two|b;Concat|pads7 b|c|axis:0;Pad|x c|y|mode~edge",
    "Tile|x repeats|a;Reshape|a shape|b;Squeeze|b|c;Unsqueeze|c zero|y",
    "Transpose|x|a|perm=1 0 2 3;Unsqueeze|sides one|b;GatherND|a b|y",
    "DepthToSpace|x|a|blocksize:2|mode~CRD;SpaceToDepth|a|y|blocksize:2",
    "QuantizeLinear|x vector|a|axis:1;DequantizeLinear|a vector|b;Cast|b|y|to:10",
    "GroupNormalization|x vector vector|a|num_groups:2;LRN|a|y|size:3",
    "LayerNormalization|x scalar scalar|a b c|axis:1;LpNormalization|a|y|p:1|axis:1",
    "ReduceMean|x three|a|keepdims:0;ReduceMean|a two|y",
    "Less|x scalar|a;Where|a x scalar|b;Pow|b three|c;PRelu|c scalar|d;Cast|d|y|to:9",
    "If|one|a|then_branch@Relu,x,b|else_branch@Neg,scalar,b;Add|x a|y",
    "ConstantOfShape|large|a;If|one|b|then_branch@Identity,a,c|else_branch@Neg,a,c;Sub|b a|d;ReduceMax|d|e;Mul|x e|y",
    "MaxPool|other|a|kernel_shape=2 2|strides=2 2;Concat|x a|y|axis:1",
    "Shape|other|a;Resize|x - - a|b;Add|b other|y",
    "Constant||a|value_ints=1;ReduceProd|x a|y|keepdims:1|noop_with_empty_axes:1",
};

// Those without a shape are lists of integers.
static const struct {
    const char *name, *shape, *values;
} constants[] = {
    {"kernel", "4 2 2 2", "1 -1 0.5"},
    {"matrix", "4 4", "1 2 0"},
    {"vector", "4", "1 2"},
    {"scalar", "", "0.5"},
    {"scales", "4", "1 1 2 1.5"},
    {"halves", "4", "1 1 0.5 0.5"},
    {"sides", NULL, "2 3"},
    {"ends", NULL, "7 99999"},
    {"ends1", NULL, "-1"},
    {"zero", NULL, "0"},
    {"one", NULL, "1"},
    {"two", NULL, "2"},
    {"three", NULL, "3"},
    {"pads", NULL, "0 1 1 0 0 0 2 1"},
    {"large", NULL, "70 70"},
    {"pads7", NULL, "0 0 0 0 0 0 0"},
    {"repeats", NULL, "1 2 1 1"},
    {"shape", NULL, "1 -1 0 0"},
};

static StringList split(Context *context, const char *text, const char *separators) {
    StringList parts = {0};
    do {
        size_t length = strcspn(text, separators);
        APPEND(context, parts, arena_printf(context, "%.*s", (int)length, text));
        text += length;
    } while (*text++);
    return parts;
}

static void add_branch(OnnxWriter *writer, const char *name, const char *text) {
    Context *context = writer->context;
    StringList parts = split(context, text, ",");
    OnnxWriter *inner = writer_begin(context, writer->opset, "");
    writer_node(inner, parts.items[0], parts.items[1], parts.items[2]);
    inner->outputs.items[0]->name = (char *)parts.items[2];
    writer_int(writer, name, 0);
    const Onnx__NodeProto *node = writer->nodes.items[writer->nodes.count - 1];
    Onnx__AttributeProto *attribute = node->attribute[node->n_attribute - 1];
    attribute->type = ONNX_ATTRIBUTE(GRAPH);
    attribute->g = onnx_unpack(context, file_read(context, writer_save(inner), NOWHERE))->graph;
}

static void add_node(OnnxWriter *writer, const char *text) {
    StringList parts = split(writer->context, text, "|");
    writer_node(writer, parts.items[0], parts.items[1], parts.items[2]);
    for (int i = 3; i < parts.count; i++) {
        StringList attribute = split(writer->context, parts.items[i], "=:~@");
        char sign = parts.items[i][strlen(attribute.items[0])];
        if (sign == ':')
            writer_int(writer, attribute.items[0], (int)strtol(attribute.items[1], NULL, 10));
        else if (sign == '@')
            add_branch(writer, attribute.items[0], attribute.items[1]);
        else
            (sign == '=' ? writer_ints : writer_string)(writer, attribute.items[0], attribute.items[1]);
    }
}

static void add_model(const Workspace *workspace, const char *text) {
    static const char *const shapes[] = {"1 4 0 0", "1 4 8 8"};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Context *context = context_child(workspace->context);
        OnnxWriter *writer = writer_begin(context, 21, shapes[i]);
        if (strstr(text, "other"))
            writer_input(writer, "other", shapes[0]);
        for (int k = 0; k < COUNT_OF(constants); k++) {
            if (strstr(text, constants[k].name) && constants[k].shape)
                writer_floats(writer, constants[k].name, constants[k].shape, constants[k].values);
            else if (strstr(text, constants[k].name))
                writer_integers(writer, constants[k].name, constants[k].values);
        }
        StringList nodes = split(context, text, ";");
        for (int k = 0; k < nodes.count; k++)
            add_node(writer, nodes.items[k]);
        Bytes bytes = file_read(context, writer_save(writer), NOWHERE);
        fuzz_add_seed(workspace, bytes.data, bytes.size);
        context_destroy(context);
    }
}

void add_onnx_seeds(const Workspace *workspace) {
    static const char *const inputs[] = {"", "x", "x vector", "x vector vector", "", "x vector vector vector vector"};
    const OnnxOp *const tables[] = {onnx_elementwise_ops, onnx_shape_ops,  onnx_index_ops,
                                    onnx_window_ops,      onnx_resize_ops, onnx_reduce_ops};
    for (int i = 0; i < COUNT_OF(models); i++)
        add_model(workspace, models[i]);
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const OnnxOp *op = tables[i]; op->name; op++)
            add_model(workspace,
                      arena_printf(workspace->context, "%s|%s|y", op->name,
                                   op->rule && op->least_inputs == 2 ? "x scalar" : inputs[op->least_inputs]));
}
