// Each limit of docs/limits.md is refused by name with 1 GB of address space, and so are small files that would expand
// past one. The CPU time of each refusal is printed.
#define _XOPEN_SOURCE 700
#include "compiler/import/import.h"
#include "tests/model_text.h"
#include "tests/onnx_writer.h"

#include <sys/resource.h>
#include <unistd.h>

static double children_seconds(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

// In `command`, "$0" is the file.
static Outcome run_capped(Context *context, const char *command, const char *path) {
    if (ADDRESS_SANITIZED) {
        print_message("AddressSanitizer does not run in 1 GB of address space\n");
        skip();
    }
    const char *script = arena_printf(context, "ulimit -v %d && exec build/kiln %s", 1000000000 / 1024, command);
    return RUN(context, "sh", "-c", script, path);
}

static void assert_refused(Context *context, const char *command, const char *path, const char *part) {
    double start = children_seconds();
    const char *message = assert_exit(run_capped(context, command, path), 2).err;
    assert_contains(message, part);
    assert_contains(message, path_beside(context, path, ""));
    print_message("%.2f s  %s\n", children_seconds() - start, part);
}

static void assert_model_refused(Context *context, const char *path, const char *part) {
    assert_refused(context, "inspect \"$0\"", path, part);
}

// `format` may hold one %d, for the position.
static const char *repeated(Context *context, const char *format, int count) {
    Text text = {context};
    const char *number = strstr(format, "%d");
    for (int i = 0; i < count; i++) {
        if (number)
            text_printf(&text, "%.*s%d%s", (int)(number - format), format, i, number + 2);
        else
            text_append(&text, format, strlen(format));
    }
    return text.data;
}

// It takes no room on the disk.
static const char *write_sparse(Context *context, const char *folder, const char *name, int mebibytes) {
    const char *path = write_text(context, folder, name, "");
    assert_int_equal(truncate(path, (off_t)mebibytes << 20), 0);
    return path;
}

// `members` and `layers` end with a comma. The input "in" has 1,024 channels.
static const char *write_model(Context *context, const char *folder, const char *members, const char *layers) {
    return write_model_text(context, folder,
                            arena_printf(context,
                                         "{'version': 1, 'inputs': [{'name': 'in', 'channels': 1024}], %s\n"
                                         "'layers': [%s], 'outputs': [{'name': 'in'}]}",
                                         members, layers));
}

static void assert_members_refused(Context *context, const char *members, const char *layers, const char *part) {
    assert_model_refused(context, write_model(context, NULL, members, layers), part);
}

// Blocks that repeat `layer` 16,000 times.
static void assert_repeats_refused(Context *context, const char *folder, const char *members, const char *layer,
                                   const char *part) {
    const char *blocks = arena_printf(context, "%s 'blocks': {'b': {'layers': [%s]}},", members, layer);
    assert_model_refused(
        context, write_model(context, folder, blocks, "{'name': 'a', 'type': 'block', 'block': 'b', 'repeat': 16000},"),
        part);
}

static void file_sizes(void **state) {
    const char *folder = temporary_folder(*state);
    assert_model_refused(*state, write_sparse(*state, folder, "a.json", 1000), "JSON may be at most 16 MiB");
    assert_model_refused(*state, write_sparse(*state, folder, "a.onnx", 1025), "the limit of 1 GiB");
    write_sparse(*state, folder, "a.bin", 513);
    assert_model_refused(*state, write_model(*state, folder, "'weights': 'a.bin',", ""), "more than 134217728 weights");
    write_sparse(*state, folder, "a.px", 1000);
    assert_model_refused(*state, write_model(*state, folder, "'sources': ['a.px'],", ""), "at most 8 MiB long");
    write_text(*state, folder, "b.px", repeated(*state, "// a comment.  \n", 1 << 16));
    const char *sources = arena_printf(*state, "'sources': [%s],", repeated(*state, "'b.px',", 256));
    assert_model_refused(*state, write_model(*state, folder, sources, ""), "at most 8 MiB long in all");
}

static void json(void **state) {
    assert_members_refused(*state, repeated(*state, "'note': {", 100), "", "nest at most 64");
    assert_members_refused(*state, "", repeated(*state, "0,0,0,0,0,0,0,0,", 1000000), "at most 1048576 values");
    assert_members_refused(*state, "'base': 'model.json',", "", "a chain of bases may have at most 8");
    assert_members_refused(*state, "'base': 'model.json',", repeated(*state, "0,0,0,0,0,0,0,0,", 130000),
                           "at most 524288 values in all");
    assert_members_refused(*state, arena_printf(*state, "'constants': {%s},", repeated(*state, "'c%d': 1,", 257)),
                           "'$c0',", "at most 256 keys");
}

static void layers(void **state) {
    assert_members_refused(*state, "", repeated(*state, "{'name': 'a%d', 'type': 'upsample', 'factor': 1},", 16384),
                           "more than 16384 stages");
    assert_members_refused(*state, "", "{'name': 'a', 'type': 'concat', 'inputs': ['in', 'in']},",
                           "2048 channels; the limit is 1024");
    assert_members_refused(*state, "", "{'name': 'a', 'type': 'conv', 'channels': 1, 'size': 65},", "from 1 to 64");
    assert_members_refused(*state, "", repeated(*state, "{'name': 'a%d', 'type': 'upsample'},", 13),
                           "more than a factor of 4096");
    assert_members_refused(*state, "",
                           arena_printf(*state, "{'name': '%s', 'type': 'upsample'},", repeated(*state, "a", 4097)),
                           "at most 4096 bytes");
    assert_members_refused(
        *state, arena_printf(*state, "'parameters': [%s],", repeated(*state, "{'name': 'p%d', 'default': 0},", 1025)),
        "", "at most 1024 floats");
    assert_members_refused(*state, "", "{'name': 'a', 'type': 'conv', 'channels': 1, 'padding': 4097},", "0 to 4096");
    assert_members_refused(*state, "'state': [{'name': 'a', 'of': 'in', 'channels': 1024, 'age': 9}],", "", "1 to 8");
    assert_refused(*state, "inspect \"$0\" --size 1024x1024",
                   write_model(*state, NULL, "", "{'name': 'a', 'type': 'upsample', 'factor': 64},"),
                   "from 1 to 32768 pixels a side");
}

static void huge_layers_are_not_probed(void **state) {
    const char *const layers[] = {"{'name': 'a', 'type': 'upsample', 'factor': 64}",
                                  "{'name': 'a', 'type': 'conv', 'channels': 16, 'size': 1, 'padding': 4096}"};
    for (int i = 0; i < COUNT_OF(layers); i++) {
        const char *text = arena_printf(*state,
                                        "{'version': 1, 'weights': {'seed': 1}, 'layers': [%s],"
                                        " 'inputs': [{'name': 'in', 'channels': 64}], 'outputs': [{'name': 'a'}]}",
                                        layers[i]);
        assert_exit(
            run_capped(*state, "inspect \"$0\" --size 4x4 --profile fp16", write_model_text(*state, NULL, text)), 0);
    }
}

static void blocks(void **state) {
    assert_repeats_refused(*state, NULL, "", "{'name': 'a', 'type': 'block', 'block': 'b'}", "nested at most 8 deep");
    assert_members_refused(*state,
                           "'blocks': {'none': {'layers': []},"
                           " 'b': {'layers': [{'name': 'a', 'type': 'block', 'block': 'none', 'repeat': 9999}]}},",
                           "{'name': 'a', 'type': 'block', 'block': 'b', 'repeat': 9999},", "used 16384 times in all");
    assert_repeats_refused(*state, NULL, "",
                           repeated(*state, "{'name': 'a%d', 'type': 'block', 'block': 'b', 'repeat': 0},", 100),
                           "more than 65536 names");
    const char *note = arena_printf(*state, "'constants': {'many': [%s]},", repeated(*state, "0,", 100000));
    assert_members_refused(*state, note, repeated(*state, "'$many',", 16000), "more than 2097152 JSON values");
    assert_repeats_refused(*state, NULL, "'weights': {'seed': 1},", "{'name': 'a', 'type': 'conv', 'channels': 1024}",
                           "more than 134217728 weights");
    assert_repeats_refused(*state, NULL, "", "{'name': 'a', 'type': 'pool', 'mode': 'max', 'size': 64, 'input': 'in'}",
                           "more than 1048576 operations in all");
}

static void assert_code_refused(Context *context, const char *body, const char *part) {
    const char *folder = temporary_folder(context);
    write_text(context, folder, "f.px", arena_printf(context, "float f() { float x = pixel().x; %s return x; }", body));
    assert_repeats_refused(context, folder, "'sources': ['f.px'],", "{'name': 'a', 'type': 'pixel', 'function': 'f'}",
                           part);
}

static void pixel_code(void **state) {
    const char *loop = "for (int i = 0; i < 4096; i++) ", *loops = repeated(*state, loop, 3);
    assert_code_refused(*state, repeated(*state, ";;;;;;;;", 1000000), "at most 2097152 tokens");
    assert_code_refused(*state, repeated(*state, "x", 257), "at most 256 characters");
    assert_code_refused(*state, repeated(*state, loop, 300), "at most 200 levels");
    assert_code_refused(*state, "for (; true;) {}", "at most 4096 times");
    assert_code_refused(*state, "float a[16385];", "from 1 to 16384 elements");
    assert_code_refused(*state, arena_printf(*state, "%s x *= x;", loops), "more than 65536 operations");
    assert_code_refused(*state, arena_printf(*state, "vec4 a = x + vec4(1, 2, 3, 4); %s a = a * a + a;", loop),
                        "more than 1048576 operations in all");
    assert_code_refused(*state, arena_printf(*state, "%s {}", loops), "more than 16777216 steps");
    assert_code_refused(*state, arena_printf(*state, "vec1024 a; %s a = a * a + a;", loops),
                        "more than 16777216 steps");
    assert_code_refused(*state, arena_printf(*state, "%s x = abs(vec2(x, i).y);", loops), "more than 16777216 steps");
}

static OnnxWriter *with_constant(Context *context, const char *shape) {
    OnnxWriter *writer = writer_begin(context, 17, "1 1024 0 0");
    writer_integers(writer, "shape", shape);
    writer_node(writer, "ConstantOfShape", "shape", "t0");
    return writer;
}

// Adds a chain of nodes from "t0" to "y". `others` are the further inputs of each.
static const char *save_chain(OnnxWriter *writer, const char *op, const char *others, int count) {
    Context *context = writer->context;
    for (int i = 0; i < count; i++)
        writer_node(writer, op, arena_printf(context, "t%d %s", i, others),
                    i + 1 < count ? arena_printf(context, "t%d", i + 1) : "y");
    return writer_save(writer);
}

static void onnx_constants(void **state) {
    const char *steps = "takes more than 33554432 steps";
    assert_model_refused(*state, save_chain(with_constant(*state, "8192 8193"), "Neg", "", 1), "67108864 elements");
    assert_model_refused(*state, save_chain(with_constant(*state, "8192 8192"), "Neg", "", 1), steps);
    assert_model_refused(*state, save_chain(with_constant(*state, "1000000"), "Neg", "", 1000), steps);
    assert_model_refused(*state, save_chain(with_constant(*state, "1000000"), "Squeeze", "", 1000), steps);
    assert_model_refused(*state, save_chain(with_constant(*state, "4"), "Tile", "shape", 1000), steps);
    OnnxWriter *writer = with_constant(*state, "8000 1");
    writer_integers(writer, "wide", "1 8000");
    assert_model_refused(*state, save_chain(writer, "Expand", "wide", 1), steps);
    writer = with_constant(*state, "1");
    writer_floats(writer, "end", "", "1e7");
    writer_floats(writer, "step", "", "1");
    assert_model_refused(*state, save_chain(writer, "Range", "end step", 1), "more than 65536 operations");
    // Each use of a file is within the limits.
    writer = with_constant(*state, "1000000");
    writer_node(writer, "ReduceMax", "t0", "most");
    writer_node(writer, "Add", "x most", "y");
    writer_save(writer);
    assert_repeats_refused(*state, writer->folder, "",
                           "{'name': 'a', 'type': 'onnx', 'file': 'model.onnx', 'inputs': ['in']}", steps);
}

// A larger file may take more steps. This tensor is not read.
static OnnxWriter *with_ballast(OnnxWriter *writer, int mebibytes) {
    writer_floats(writer, "ballast", arena_printf(writer->context, "%d 262144", mebibytes), "1");
    return writer;
}

static void onnx_memory(void **state) {
    const char *memory = "take more than 512 MiB at once";
    OnnxWriter *writer = with_ballast(with_constant(*state, "8192 8192"), 2);
    assert_model_refused(*state, save_chain(writer, "Neg", "", 1), memory);
    // Tensors that all wait for the last node, both large ones and ones too small to be freed.
    const char *const shapes[] = {"1000000", "4000"};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        writer = with_ballast(with_constant(*state, shapes[i]), 4);
        for (int k = 0; k < (i ? 20000 : 100); k++)
            writer_node(writer, "ConstantOfShape", "shape", arena_printf(*state, "c%d", k));
        for (int k = 0, count = i ? 20000 : 100; k < count; k++)
            writer_node(writer, "Add", arena_printf(*state, "t%d c%d", k, k),
                        k + 1 < count ? arena_printf(*state, "t%d", k + 1) : "y");
        assert_model_refused(*state, writer_save(writer), memory);
    }
    // Each convolution keeps its own copy.
    writer = with_ballast(writer_begin(*state, 17, "1 1024 0 0"), 1);
    writer_floats(writer, "weights", "1024 1024 1 1", "0.001");
    writer_node(writer, "Relu", "x", "t0");
    assert_model_refused(*state, save_chain(writer, "Conv", "weights", 200), memory);
    // Stored ones are counted before their side file is read.
    writer = writer_begin(*state, 17, "1 1024 0 0");
    write_sparse(*state, writer->folder, "side", 1000);
    for (int i = 0; i < 15; i++) {
        Onnx__TensorProto *weights = writer_floats(writer, arena_printf(*state, "w%d", i), "1 1 3 3", "");
        weights->dims[0] = weights->dims[1] = 1024;
        writer_make_external(writer, weights, "side", arena_printf(*state, "%d", i * (36 << 20)));
        writer_node(writer, "Conv", arena_printf(*state, "t%d w%d", i, i), arena_printf(*state, "t%d", i + 1));
    }
    writer_node(writer, "Relu", "x", "t0");
    writer_node(writer, "Relu", "t15", "y");
    assert_model_refused(*state, writer_save(writer), memory);
}

// 640 MB pass through, and the first tensor is read again at the end, by a view of it.
static void onnx_tensors_are_freed_after_their_last_reader(void **state) {
    OnnxWriter *writer = with_ballast(writer_begin(*state, 17, "1 1 0 0"), 4);
    writer_floats(writer, "first", "1 500000", "1 2 3 4");
    writer_node(writer, "Squeeze", "first", "view");
    writer_node(writer, "Identity", "first", "t0");
    for (int i = 0; i < 160; i++)
        writer_node(writer, "Transpose", arena_printf(*state, "t%d", i), arena_printf(*state, "t%d", i + 1));
    writer_node(writer, "Mul", "t160 view", "squares");
    writer_node(writer, "ReduceMax", "squares", "most");
    writer_node(writer, "Mul", "x most", "y");
    Interpreter *interpreter = interpreter_create(*state, import_model(*state, writer_save(writer)));
    ASSERT_CLOSE(next_output(interpreter, (Tensor){1, 1, 1, FLOATS(2)}), 32);
}

static void onnx_structure(void **state) {
    const char *folder = temporary_folder(*state);
    assert_model_refused(*state, write_text(*state, folder, "a.onnx", repeated(*state, "\10\1\10\1\10\1", 1000000)),
                         "more than 2097152 protobuf fields");
    OnnxWriter *writer = writer_begin(*state, 17, "1 1 0 0");
    writer_node(writer, "Shape", "x", "t0");
    assert_model_refused(*state, save_chain(writer, "Neg", "", 600), "more than 512 operations");
    writer = writer_begin(*state, 17, "1 1 0 0");
    writer_node(writer, "Relu", "x", "t0");
    assert_model_refused(*state, save_chain(writer, "Relu", "", 20000), "more than 16384 stages");
    assert_model_refused(*state, save_chain(with_constant(*state, "1 1 1 1 1 1 1 1 1"), "Neg", "", 1),
                         "more than 8 dimensions");
    writer = with_constant(*state, "1");
    for (int i = 0; i < 64; i++)
        writer_input(writer, arena_printf(*state, "x%d", i), "1");
    assert_model_refused(*state, save_chain(writer, "Neg", "", 1), "more than 64 inputs");
    // Import goes on after a node has failed.
    writer = writer_begin(*state, 17, "1 1024 0 0");
    for (int i = 0; i < 1000; i++) {
        writer_node(writer, "LRN", "x", arena_printf(*state, "t%d", i));
        writer_int(writer, "size", 100);
    }
    writer_node(writer, "Sum", repeated(*state, "t%d ", 1000), "y");
    assert_model_refused(*state, writer_save(writer), "more than 65536 operations");
}

static void assert_image_refused(Context *context, Bytes image, const char *part) {
    assert_refused(context, "run models/bilinear.json --device cpu --display 8x8 \"$0\" -o \"$0.npy\"",
                   write_bytes(context, temporary_folder(context), "image", image.data, image.size), part);
}

static Bytes small_image(Context *context, const char *name) {
    return file_read(context, write_tensor(context, temporary_folder(context), name, tensor_create(context, 3, 8, 8)),
                     NOWHERE);
}

// The bytes that follow `mark`.
static char *after(Bytes image, const char *mark) {
    char *at = (char *)image.data;
    while (memcmp(at, mark, strlen(mark)) != 0)
        at++;
    return at + strlen(mark);
}

static void store_big_endian(char *bytes, int size, uint32_t value) {
    for (int i = 0; i < size; i++)
        bytes[i] = (char)(value >> 8 * (size - 1 - i));
}

static Bytes png_claiming(Context *context, uint32_t width, uint32_t height) {
    enum { TYPE_BYTES = 4, HEADER_BYTES = 13 };
    Bytes image = small_image(context, "a.png");
    char *header = after(image, "IHDR");
    store_big_endian(header, 4, width);
    store_big_endian(header + 4, 4, height);
    uint32_t crc = UINT32_MAX;
    for (int bit = 0; bit < 8 * (TYPE_BYTES + HEADER_BYTES); bit++)
        crc = crc >> 1 ^ ((crc ^ (uint8_t)header[bit / 8 - TYPE_BYTES] >> bit % 8) & 1 ? 0xedb88320 : 0);
    store_big_endian(header + HEADER_BYTES, 4, ~crc);
    return image;
}

static Bytes jpeg_claiming(Context *context, uint32_t side) {
    Bytes image = small_image(context, "a.jpg");
    store_big_endian(after(image, "\xff\xc0") + 3, 4, side << 16 | side);
    return image;
}

// A progressive file that gives the first coefficients of its one block again and again.
static Bytes jpeg_of_many_scans(Context *context) {
    static const char scan[] = {'\xff', '\xda', 0, 8, 1, 1, 0, 0, 0, 0, 0};
    Bytes image = small_image(context, "a.jpg");
    after(image, "\xff\xc0")[-1] = '\xc2';
    Text file = {context};
    text_append(&file, image.data, (size_t)(after(image, "\xff\xda") - 2 - image.data));
    for (int i = 0; i < 1000; i++)
        text_append(&file, scan, sizeof scan);
    return (Bytes){file.data, file.length};
}

static Bytes exr_displaying(Context *context, int32_t side) {
    Bytes image = small_image(context, "a.exr");
    memcpy(after(image, "displayWindow") + sizeof "\0box2i" + 4, (int32_t[]){0, 0, side - 1, side - 1}, 16);
    return image;
}

// Channels named by number go in front of the one that the file has.
static Bytes exr_with_channels(Context *context, int count) {
    enum { NAME_BYTES = 6, ENTRY_BYTES = NAME_BYTES + 16 };
    Bytes image = file_read(
        context, write_tensor(context, temporary_folder(context), "a.exr", tensor_create(context, 1, 8, 8)), NOWHERE);
    char *length = after(image, "chlist") + 1;
    int32_t bytes;
    memcpy(&bytes, length, sizeof bytes);
    bytes += (count - 1) * ENTRY_BYTES;
    Text file = {context};
    text_append(&file, image.data, (size_t)(length - image.data));
    text_append(&file, (const char *)&bytes, sizeof bytes);
    for (int i = 0; i < count - 1; i++) {
        text_append(&file, arena_printf(context, "%05d", i), NAME_BYTES);
        text_append(&file, (const char *)(int32_t[]){2, 0, 1, 1}, ENTRY_BYTES - NAME_BYTES); // float, not subsampled
    }
    text_append(&file, length + sizeof bytes, image.size - (size_t)(length + sizeof bytes - image.data));
    return (Bytes){file.data, file.length};
}

static void images(void **state) {
    assert_image_refused(*state, png_claiming(*state, 32769, 1), "from 1 to 32768 pixels a side");
    assert_image_refused(*state, png_claiming(*state, 32768, 32768), "the limit of 1073741824 values");
    assert_image_refused(*state, png_claiming(*state, 16384, 16384), "too short for a PNG of 16384x16384");
    assert_image_refused(*state, jpeg_claiming(*state, 32768), "the limit of 1073741824 values");
    assert_image_refused(*state, jpeg_claiming(*state, 18000), "too short for a JPEG of 18000x18000");
    assert_image_refused(*state, jpeg_of_many_scans(*state), "more than 100 scans");
    assert_image_refused(*state, exr_displaying(*state, 32768), "the limit of 1073741824 values");
    assert_image_refused(*state, exr_displaying(*state, 16384), "image: error: out of memory");
    assert_image_refused(*state, exr_with_channels(*state, 16385), "16385 channels; it must have from 1 to 16384");
    assert_image_refused(*state, exr_with_channels(*state, 1025), "1025 channels; it must have from 1 to 1024");
}

static void schedules(void **state) {
    const char *text = arena_printf(*state, "{'kiln_schedule': 1, 'kernels': [%s]}", repeated(*state, "{},", 16385));
    assert_refused(*state, "inspect models/bilinear.json --schedule \"$0\"", write_model_text(*state, NULL, text),
                   "at most 16384 kernels");
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(file_sizes),     CONTEXT_TEST(json),
        CONTEXT_TEST(layers),         CONTEXT_TEST(blocks),
        CONTEXT_TEST(pixel_code),     CONTEXT_TEST(onnx_constants),
        CONTEXT_TEST(onnx_memory),    CONTEXT_TEST(onnx_tensors_are_freed_after_their_last_reader),
        CONTEXT_TEST(onnx_structure), CONTEXT_TEST(images),
        CONTEXT_TEST(schedules),      CONTEXT_TEST(huge_layers_are_not_probed)};
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
