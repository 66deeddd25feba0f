// `kiln expand`: what it writes imports to the same bits.
#include "compiler/expand/expand.h"
#include "compiler/import/import.h"
#include "tests/model_text.h"

static const FrameSize odd_size = {{19, 17}, {31, 27}};

// Returns the JSON's path.
static const char *expand_and_compare(Context *context, const char *path) {
    FileList files = expand_model(context, path, temporary_folder(context));
    files_write(context, files.items, files.count);
    assert_same_results(import_model(context, path), import_model(context, files.items[0].path), odd_size);
    return files.items[0].path;
}

static const char *text_of(Context *context, const char *path) {
    return file_read(context, path, NOWHERE).data;
}

static void the_upscaler_keeps_its_library_calls(void **state) {
    const char *expanded = expand_and_compare(*state, "models/upscaler.json");
    assert_contains(text_of(*state, expanded), "\"function\": \"guided_warp_exposed\"");
    assert_contains(text_of(*state, path_beside(*state, expanded, "upscaler.px")), "vec4 upscaler_exposed_history(");
    assert_contains(text_of(*state, path_beside(*state, expanded, "upscaler.px")), "vec11 guided_warp_exposed(");
    expand_and_compare(*state, expanded); // now as plain model JSON
}

static void the_least_int_survives(void **state) {
    expand_and_compare(
        *state,
        write_model_text(*state, NULL,
                         "{'version': 1, 'inputs': [{'name': 'in', 'channels': 1}], 'outputs': [{'name': 'a'}],"
                         " 'code': 'float f(image a) { return read(a) + float((pixel().x - 2) & (-2147483647 - 1)); }',"
                         " 'layers': [{'name': 'a', 'type': 'pixel', 'function': 'f', 'arguments': ['in']}]}"));
}

static void every_kind_of_layer_survives(void **state) {
    const char *path = write_model_text(
        *state, NULL,
        "{'version': 1, 'weights': {'seed': 3}, 'note': 'a \\'note\\'',"
        "'inputs': [{'name': 'in \\\\ */', 'channels': 4, 'range': [-2, 2], 'layout': 'nhwc'},"
        "  {'name': 'small', 'channels': 1, 'format': 'unorm8', 'grid': {'divide': 2}}],"
        "'parameters': [{'name': 'a.conv', 'default': [0.5, -3], 'range': [-4, 4]}],"
        "'state': [{'name': 'old', 'of': 'gated', 'channels': 4, 'age': 2, 'format': 'float16'}],"
        "'code': 'vec f(image a, image b, vec2 p) { int n = pixel().x % 3; if (n == 1 && !valid(b)) return vec2(-0.0);"
        "  return vec2(read(a, ivec2(1, -1), REFLECT) - -1e-20, sample(b, uv() * p).y + (padded_size(a).x >> 1)); }',"
        "'layers': ["
        "  {'name': 'a', 'type': 'conv', 'channels': 8, 'size': [2, 3], 'groups': 2, 'activation': 'prelu'},"
        "  {'name': 'b', 'type': 'conv', 'channels': 8, 'stride': 2, 'border': 'clamp', 'activation': 'leaky_relu'},"
        "  {'name': 'c', 'type': 'multiply', 'inputs': ['b', 'small']},"
        "  {'name': 'd', 'type': 'shuffle', 'order': 'dcr', 'format': 'float16'},"
        "  {'name': 'e', 'type': 'pixel', 'function': 'f', 'arguments': ['small', 'old', 'a.conv'], 'grid': 'render'},"
        "  {'name': 'f', 'type': 'concat', 'inputs': ['d', 'e']},"
        "  {'name': 'mean', 'type': 'global_pool', 'mode': 'mean', 'activation': 'sigmoid'},"
        "  {'name': 'gated', 'type': 'multiply', 'inputs': ['f', 'mean']},"
        "  {'name': 'g', 'type': 'unshuffle'},"
        "  {'name': 'h', 'type': 'slice', 'first': 9, 'step': -2, 'channels': 3},"
        "  {'name': 'i', 'type': 'pool', 'mode': 'max', 'size': [2, 1]}],"
        "'outputs': [{'name': 'gated'}, {'name': 'bytes', 'of': 'i', 'format': 'unorm8'}, {'name': 'small'}]}");
    const char *expanded = expand_and_compare(*state, path), *text = text_of(*state, expanded);
    static const char *const plain[] = {"\"multiply\"", "\"shuffle\"", "\"concat\"", "\"unshuffle\"",
                                        "\"slice\"",    "\"pool\"",    "\"nhwc\"",   "\"leaky_relu\""};
    for (int i = 0; i < COUNT_OF(plain); i++)
        assert_contains(text, plain[i]);
    assert_string_equal(import_model(*state, expanded)->note, "a \"note\"");
}

static void other_peoples_networks_survive(void **state) {
    SharedCases cases = shared_cases(*state);
    for (int i = 0; i < cases.count; i++) {
        Context *memory = context_child(*state);
        expand_and_compare(memory, cases.items[i].model);
        context_destroy(memory);
    }
}

static void edits_are_never_overwritten(void **state) {
    const char *folder = arena_printf(*state, "%s/new folder", temporary_folder(*state));
    for (int i = 0; i < 2; i++)
        assert_contains(assert_exit(RUN_KILN(*state, "expand", "models/upscaler.json", "-o", folder), 0).out,
                        "upscaler.px");
    const char *edited = write_text(*state, folder, "upscaler.px", "// mine");
    assert_contains(assert_exit(RUN_KILN(*state, "expand", "models/upscaler.json", "-o", folder), 2).err,
                    "would change");
    assert_string_equal(text_of(*state, edited), "// mine");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(the_upscaler_keeps_its_library_calls),
                                       CONTEXT_TEST(every_kind_of_layer_survives), CONTEXT_TEST(the_least_int_survives),
                                       CONTEXT_TEST(other_peoples_networks_survive),
                                       CONTEXT_TEST(edits_are_never_overwritten)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
