// Options, help, exit codes and `kiln inspect`.
#include "tests/support.h"

#include "cli/options.h"
#include "compiler/import/json.h"
#include "compiler/kiln.h"

#include <string.h>

static void options_and_operands_mix_in_any_order(void **state) {
    const char *arguments[] = {"verify", "--size=3x4,50X60", "model", "--set", "a=1,2",    "in.png", "--json", "--set",
                               "b=3",    "--frames",         "7",     "--",    "--odd.png"};
    Options options = options_parse(*state, COUNT_OF(arguments), arguments);
    assert_string_equal(options.model, "model");
    assert_int_equal(options.inputs.count, 2);
    assert_string_equal(options.inputs.items[1], "--odd.png");
    assert_int_equal(options.sizes.count, 2);
    assert_true(options.sizes.items[0].height == 4 && options.sizes.items[1].width == 50);
    assert_int_equal(options.settings.count, 2);
    assert_string_equal(options.settings.items[0], "a=1,2");
    assert_true(options.json && options.frames == 7 && !options.no_fuse);
}

static void bad_usage_exits_with_2_and_says_why(void **state) {
    const char *model = "models/upscaler.json";
    const struct {
        const char *message, *arguments[6];
    } cases[] = {
        {"Usage: kiln COMMAND", {"build/kiln"}},
        {"unknown command 'bake'", {"build/kiln", "bake"}},
        {"no model given", {"build/kiln", "inspect"}},
        {"-o DIR", {"build/kiln", "compile", model}},
        {"--output needs a value", {"build/kiln", "compile", model, "-o"}},
        {"unexpected argument 'more'", {"build/kiln", "inspect", model, "more"}},
        {"no option '--colour'", {"build/kiln", "inspect", model, "--colour"}},
        {"no option '--frames'", {"build/kiln", "inspect", model, "--frames", "2"}},
        {"no option '--json=1'", {"build/kiln", "inspect", model, "--json=1"}},
        {"no option '--d'", {"build/kiln", "inspect", model, "--d", "2"}},
        {"no option '-x'", {"build/kiln", "inspect", model, "-x"}},
        {"needs --depfile", {"build/kiln", "compile", model, "-oout", "--depfile-t=x"}},
        {"not '0x4'", {"build/kiln", "inspect", model, "--size", "0x4"}},
        {"not '4x4x4'", {"build/kiln", "inspect", model, "--size", "4x4x4"}},
        {"not '4294967300x4'", {"build/kiln", "inspect", model, "--size", "4294967300x4"}},
        {"one size", {"build/kiln", "inspect", model, "--size", "4x4,5x5"}},
        {"not '2.5'", {"build/kiln", "run", model, "--frames", "2.5"}},
        {"not '1'", {"build/kiln", "inspect", model, "--range", "1"}},
        {"finite and rise", {"build/kiln", "inspect", model, "--range", "0:inf"}},
        {"one profile", {"build/kiln", "inspect", model, "--profile", "portable,fp16"}},
        {"there are portable, fp16", {"build/kiln", "inspect", model, "--profile", "fast"}},
        {"absent.json: error:", {"build/kiln", "inspect", "absent.json"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = assert_exit(run_program(*state, cases[i].arguments), 2);
        assert_contains(outcome.err, cases[i].message);
        assert_string_equal(outcome.out, "");
    }
}

static void every_command_has_help_and_every_option_is_in_the_manual(void **state) {
    const char *const commands[] = {"compile", "run",     "verify", "bench",  "tune",
                                    "play",    "inspect", "expand", "decode", "devices"};
    const char *overview = assert_exit(RUN_KILN(*state, "--help"), 0).out;
    const char *manual =
        assert_exit(RUN(*state, "cat", "docs/commands.md", "docs/tuning.md", "docs/training.md"), 0).out;
    for (int i = 0; i < COUNT_OF(commands); i++) {
        assert_contains(overview, commands[i]);
        const char *help = assert_exit(RUN_KILN(*state, commands[i], "--help"), 0).out;
        assert_contains(help, arena_printf(*state, "Example:\n  kiln %s", commands[i]));
        assert_string_equal(RUN_KILN(*state, "help", commands[i]).out, help);
        for (const char *at = help; (at = strstr(at, " --")); at++)
            assert_contains(manual, arena_printf(*state, "%.*s", (int)strcspn(at + 1, " \n"), at + 1));
    }
    assert_string_equal(assert_exit(RUN_KILN(*state, "--version"), 0).out, "kiln " KILN_VERSION "\n");
}

static const char *write_two_layers(Context *context) {
    return write_text(
        context, temporary_folder(context), "two.json",
        "{\"version\": 1, \"weights\": {\"seed\": 1}, \"inputs\": [{\"name\": \"in\", \"channels\": 4}],\n"
        " \"layers\": [{\"name\": \"a \\\"b\\\"\\n\", \"type\": \"conv\", \"channels\": 8},\n"
        "            {\"name\": \"last\", \"type\": \"conv\", \"channels\": 4}],\n"
        " \"outputs\": [{\"name\": \"last\"}]}");
}

static const Json *parse_output(Context *context, Outcome outcome) {
    const char *text = assert_exit(outcome, 0).out;
    return json_parse(context, "stdout", (Bytes){text, strlen(text)});
}

static int number_at(const Json *object, const char *key) {
    return json_int(json_get(object, key), 0, INT32_MAX);
}

static void inspect_counts_work_and_memory(void **state) {
    enum { PIXELS = 100 * 50, LAYER_MACS = 3 * 3 * 4 * 8 };
    const char *model = write_two_layers(*state);
    const Json *report = parse_output(
        *state, RUN_KILN(*state, "inspect", model, "--size", "100x50", "--profile", "portable", "--no-fuse", "--json"));
    assert_int_equal(number_at(report, "parameters"), 2 * LAYER_MACS + 8 + 4);
    assert_int_equal(number_at(report, "macs"), 2 * LAYER_MACS * PIXELS);
    assert_true(number_at(report, "issued_macs") >= 2 * LAYER_MACS * PIXELS);
    assert_int_equal(number_at(report, "bytes_moved"), (4 + 8 + 8 + 4) * sizeof(float) * PIXELS);
    assert_int_equal(number_at(report, "scratch_bytes"), 8 * sizeof(float) * PIXELS);
    const Json *kernels = json_array(json_get(report, "kernels"));
    assert_int_equal(kernels->count, 2);
    assert_int_equal(number_at(&kernels->items[1], "macs"), LAYER_MACS * PIXELS);
    const Json *layers = json_get(&kernels->items[0], "layers");
    assert_string_equal(json_string(&layers->items[layers->count - 1]), "a \"b\"\n");
}

static void inspect_has_defaults_and_prints_text(void **state) {
    const char *model = write_two_layers(*state);
    const char *text = assert_exit(RUN_KILN(*state, "inspect", model), 0).out;
    assert_contains(text, "two: 588 parameters, profile matrix-nvidia");
    assert_contains(text, "last: 1920x1080, 4 channels");
    assert_contains(text, "1.19 G");
    assert_string_equal(RUN_KILN(*state, "inspect", model, "--profile", "matrix").out, text);

    Outcome dumped = RUN_KILN(*state, "inspect", model, "--json", "--dump", "import");
    parse_output(*state, dumped);
    assert_contains(dumped.err, "= conv");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(options_and_operands_mix_in_any_order),
        CONTEXT_TEST(bad_usage_exits_with_2_and_says_why),
        CONTEXT_TEST(every_command_has_help_and_every_option_is_in_the_manual),
        CONTEXT_TEST(inspect_counts_work_and_memory),
        CONTEXT_TEST(inspect_has_defaults_and_prints_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
