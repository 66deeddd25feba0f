// ONNX files that are damaged, unsafe or out of scope get a message that names the place and the cause.
#include "compiler/import/import.h"
#include "tests/model_text.h"
#include "tests/onnx_writer.h"

static OnnxWriter *one_node(void **state, const char *op, const char *inputs) {
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 0 0");
    writer_node(writer, op, inputs, "y");
    return writer;
}

static const char *assert_refused(OnnxWriter *writer, const char *part) {
    const char *message = assert_import_fails(writer->context, writer_save(writer), part);
    assert_contains(message, "model.onnx: error: ");
    return message;
}

static void one_message_lists_every_unsupported_op(void **state) {
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 0 0");
    writer_node(writer, "MatMul", "x x", "scores");
    writer_node(writer, "Relu", "scores", "positive");
    writer_node(writer, "TopK", "positive", "best");
    writer_node(writer, "TopK", "best", "very_best");
    writer_node(writer, "Relu", "very_best", "y");
    writer->nodes.items[4]->domain = "com.example";
    const char *message = assert_refused(writer, "node 'scores' (MatMul): the second operand must be a constant");
    assert_contains(message, "node 'best' (TopK, and 1 more): this op is not supported");
    assert_contains(message, "node 'y' (com.example.Relu)");
    assert_null(strstr(message, "positive"));
}

static void a_name_with_a_control_character_is_given_once(void **state) {
    OnnxWriter *writer = one_node(state, "Relu", "x");
    writer_int(writer, "ceiling", 6);
    writer->nodes.items[0]->name = "a\rb";
    const char *message = assert_refused(writer, "node 'a?b' (Relu): attribute 'ceiling'");
    assert_null(strstr(strstr(message, "a?b") + 1, "a?b"));
}

static void attention_is_refused(void **state) {
    assert_import_fails(*state, shared_path(*state, "models/lytnet_320x240.onnx"), "self_attention/MatMul' (MatMul");
}

static void no_attribute_is_ignored(void **state) {
    OnnxWriter *writer = one_node(state, "Relu", "x");
    writer_int(writer, "ceiling", 6);
    assert_refused(writer, "node 'y' (Relu): attribute 'ceiling' is not supported");
    writer = one_node(state, "LeakyRelu", "x");
    writer_int(writer, "alpha", 1);
    assert_refused(writer, "attribute 'alpha' has the wrong type");
    writer = one_node(state, "Resize", "x - scales");
    writer_floats(writer, "scales", "4", "1");
    writer_string(writer, "coordinate_transformation_mode", "tf_crop_and_resize");
    assert_refused(writer, "'tf_crop_and_resize' is not supported");
    writer = one_node(state, "BatchNormalization", "x one one one one");
    writer_floats(writer, "one", "1", "1");
    writer_int(writer, "training_mode", 1);
    assert_refused(writer, "training mode");
}

static void weights_must_be_finite(void **state) {
    OnnxWriter *writer = one_node(state, "Conv", "x weights");
    writer_floats(writer, "weights", "1 1 1 2", "1 nan");
    assert_refused(writer, "node 'y' (Conv): a weight or constant is NaN");
    writer = one_node(state, "Mul", "x gain");
    writer_floats(writer, "gain", "2 1 1", "1 inf");
    assert_refused(writer, "is infinite");
    writer = one_node(state, "Clip", "x - top");
    writer_floats(writer, "top", "", "inf");
    assert_non_null(import_model(*state, writer_save(writer)));
}

static void assert_side_file_refused(void **state, const char *location, const char *offset, const char *part) {
    OnnxWriter *writer = one_node(state, "Conv", "x weights");
    write_bytes(*state, writer->folder, "weights.bin", FLOATS(1, 2), 2 * sizeof(float));
    writer->folder = arena_printf(*state, "%s/inner", writer->folder);
    write_bytes(*state, writer->folder, "weights.bin", FLOATS(1, 2), 2 * sizeof(float));
    writer_make_external(writer, writer_floats(writer, "weights", "1 1 1 2", ""), location, offset);
    assert_refused(writer, part);
}

static void side_files_must_be_whole_and_inside_the_folder(void **state) {
    assert_side_file_refused(state, "absent.bin", "0", "absent.bin");
    assert_side_file_refused(state, "weights.bin", "4", "is too short");
    assert_side_file_refused(state, "weights.bin", "99999999999999999999999", "is too short");
    assert_side_file_refused(state, "weights.bin", "-4", "not a number of bytes");
    assert_side_file_refused(state, "../weights.bin", "0", "not inside the model's folder");
    assert_side_file_refused(state, "a\\..\\..\\weights.bin", "0", "not inside the model's folder");
    const char *absolute =
        write_bytes(*state, temporary_folder(*state), "weights.bin", FLOATS(1, 2), 2 * sizeof(float));
    assert_side_file_refused(state, absolute, "0", "not inside the model's folder");
}

static void broken_graphs_are_named(void **state) {
    assert_refused(one_node(state, "Relu", "ghost"), "tensor 'ghost' is used, but nothing defines it");
    assert_refused(one_node(state, "Relu", "y"), "node 'y' depends on its own result");
    assert_refused(one_node(state, "Add", "x"), "input 1 is missing");
    OnnxWriter *writer = one_node(state, "Relu", "x");
    writer->opset = NEWEST_OPSET + 1;
    assert_refused(writer, "opset");
    writer_node(writer, "Relu", "x", "y");
    writer->opset = NEWEST_OPSET;
    assert_refused(writer, "tensor 'y' is defined twice");
    writer = one_node(state, "Conv", "x weights");
    Onnx__TensorProto *weights = writer_floats(writer, "weights", "1 2 1 1", "1");
    assert_refused(writer, "the weights are for 2 input channels, but the input has 1");
    weights->n_float_data = 1;
    assert_refused(writer, "tensor 'weights' holds 4 bytes, but its shape needs 8");
    writer = writer_begin(*state, 17, "1 10");
    writer_node(writer, "Relu", "x", "y");
    assert_refused(writer, "no input is an image");
}

static void what_fits_one_size_only_is_refused(void **state) {
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 2 2");
    writer_node(writer, "Add", "x positions", "y");
    writer_floats(writer, "positions", "2 2", "1 2 3 9");
    assert_refused(writer, "'positions', of shape [2, 2], holds a value for each pixel");
    writer = one_node(state, "Resize", "x - - sizes");
    writer_integers(writer, "sizes", "1 1 224 224");
    assert_refused(writer, "the result has a fixed size");
    writer = one_node(state, "Softmax", "x");
    assert_refused(writer, "only one side of the image");
}

static void huge_tensors_are_refused_before_they_are_made(void **state) {
    OnnxWriter *writer = one_node(state, "ConstantOfShape", "shape");
    writer_integers(writer, "shape", "100000 100000 100000");
    assert_refused(writer, "has more than");
}

static void every_truncation_is_refused(void **state) {
    OnnxWriter *writer = one_node(state, "Conv", "x weights");
    writer_floats(writer, "weights", "1 1 3 3", "1");
    Bytes whole = file_read(*state, writer_save(writer), NOWHERE);
    for (size_t size = 0; size < whole.size; size++)
        assert_import_fails(*state, write_bytes(*state, writer->folder, "cut.onnx", whole.data, size),
                            "cut.onnx: error");
    const char *pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_import_fails(*state, write_text(*state, writer->folder, "pointer.onnx", pointer), "Git LFS pointer");
}

static void deep_nesting_is_refused(void **state) {
    enum { LEVELS = 3 * 100000, HEADER_BYTES = 4 };
    static const uint8_t fields[] = {1, 5, 6}; // a graph's node, a node's attribute, an attribute's graph
    uint8_t *bytes = NEW(*state, uint8_t, LEVELS * HEADER_BYTES);
    for (int i = 0; i < LEVELS; i++) {
        int rest = (LEVELS - 1 - i) * HEADER_BYTES, field = i ? fields[(i - 1) % 3] : 7; // the model's graph
        const uint8_t header[] = {field << 3 | 2, rest | 0x80, rest >> 7 | 0x80, rest >> 14};
        memcpy(bytes + i * HEADER_BYTES, header, HEADER_BYTES);
    }
    const char *path = write_bytes(*state, temporary_folder(*state), "deep.onnx", bytes, LEVELS * HEADER_BYTES);
    assert_import_fails(*state, path, "nest more than");
}

static void assert_binding_refused(void **state, const char *inputs, const char *part) {
    OnnxWriter *writer = one_node(state, "Mul", "x gain");
    writer_input(writer, "gain", "1");
    writer_save(writer);
    const char *text =
        arena_printf(*state,
                     "{'version': 1, 'inputs': [{'name': 'grey', 'channels': 1}, {'name': 'colour', 'channels': 3}],"
                     " 'parameters': [{'name': 'one', 'default': 1}, {'name': 'two', 'default': [1, 2]}],"
                     " 'layers': [{'name': 'net', 'type': 'onnx', 'file': 'model.onnx', 'inputs': %s}],"
                     " 'outputs': [{'name': 'net'}]}",
                     inputs);
    assert_contains(assert_import_fails(*state, write_model_text(*state, writer->folder, text), part), "model.json:1:");
}

static void bindings_must_fit(void **state) {
    assert_binding_refused(state, "['grey']", "is not bound");
    assert_binding_refused(state, "{'z': 'grey'}", "has no input 'z'; its inputs are 'x', 'gain'");
    assert_binding_refused(state, "['colour', 'one']", "has 1 channels, but");
    assert_binding_refused(state, "['grey', 'two']", "parameter 'two' has 2 floats");
    assert_binding_refused(state, "['grey', 'grey']", "is not an image");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(one_message_lists_every_unsupported_op),
        CONTEXT_TEST(a_name_with_a_control_character_is_given_once),
        CONTEXT_TEST(attention_is_refused),
        CONTEXT_TEST(no_attribute_is_ignored),
        CONTEXT_TEST(weights_must_be_finite),
        CONTEXT_TEST(side_files_must_be_whole_and_inside_the_folder),
        CONTEXT_TEST(broken_graphs_are_named),
        CONTEXT_TEST(what_fits_one_size_only_is_refused),
        CONTEXT_TEST(huge_tensors_are_refused_before_they_are_made),
        CONTEXT_TEST(every_truncation_is_refused),
        CONTEXT_TEST(deep_nesting_is_refused),
        CONTEXT_TEST(bindings_must_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
