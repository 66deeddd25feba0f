// `kiln compile`, the library API, the C header and the compiled folder.
#include "tests/support.h"

#include "cli/image.h"
#include "compiler/folder.h"
#include "compiler/kiln.h"
#include "compiler/schema_json.h"

#include <dlfcn.h>
#include <string.h>

// Its pixel code is in a folder above it.
static const char model_text[] =
    "{\"version\": 1, \"weights\": {\"seed\": 3}, \"sources\": [\"../code/gain.px\"],\n"
    " \"inputs\": [{\"name\": \"color\", \"channels\": 3}],\n"
    " \"parameters\": [{\"name\": \"gain\", \"default\": 1.5}],\n"
    " \"state\": [{\"name\": \"before\", \"of\": \"mixed\", \"channels\": 3}],\n"
    " \"layers\": [{\"name\": \"first\", \"type\": \"conv\", \"channels\": 4, \"activation\": \"relu\"},\n"
    "            {\"name\": \"second\", \"type\": \"conv\", \"channels\": 3},\n"
    "            {\"name\": \"mixed\", \"type\": \"pixel\", \"function\": \"blend\",\n"
    "             \"arguments\": [\"second\", \"before\", \"gain\"]}],\n"
    " \"outputs\": [{\"name\": \"mixed\"}]}\n";
static const char pixel_text[] =
    "vec3 blend(image now, image before, float gain) { return gain * read(now) + 0.25 * read(before); }\n";

typedef struct {
    Context *context;
    const char *home, *model, *out;
} Project;

static const char *join(const Project *project, const char *folder, const char *name) {
    return arena_printf(project->context, "%s/%s", folder, name);
}

static Project create_project(Context *context) {
    Project project = {context, temporary_folder(context)};
    write_text(context, project.home, "my art/code/gain.px", pixel_text);
    project.model = write_text(context, project.home, "my art/models/net.json", model_text);
    project.out = join(&project, project.home, "out/n\xc3\xa9w");
    return project;
}

#define COMPILE(project, ...) RUN_KILN((project).context, "compile", (project).model, "-o", (project).out, __VA_ARGS__)

static Project compiled_project(Context *context) {
    Project project = create_project(context);
    assert_exit(COMPILE(project, "--profile", "portable", "--no-fuse", "--range", "-1:3"), 0);
    return project;
}

static bool has_file(const Project *project, const char *name) {
    return path_exists(join(project, project->out, name));
}

// Every file's name, identity and time.
static const char *snapshot(const Project *project) {
    return assert_exit(RUN(project->context, "find", project->out, "-type", "f", "-printf", "%p %i %T@\n"), 0).out;
}

// Returns the text that the file had.
static const char *edit_file(Context *context, const char *path, const char *from, const char *to) {
    const char *text = file_read(context, path, NOWHERE).data;
    assert_contains(text, from);
    const char *at = strstr(text, from);
    const char *edited = arena_printf(context, "%.*s%s%s", (int)(at - text), text, to, at + strlen(from));
    file_write(context, path, edited, strlen(edited));
    return text;
}

static void assert_plan_is_in_folder(const Project *project, const kiln_plan *plan, const char *name) {
    FileList files = {0};
    const char *path = arena_printf(project->context, "%s/%s/%s/plan.json", project->out, name, plan->profile);
    schema_json_write(project->context, &schema_plan, plan, path, &files);
    assert_true(files.count > (int)plan->kernel_count);
    for (int i = 0; i < files.count; i++) {
        Bytes saved = file_read(project->context, files.items[i].path, NOWHERE);
        assert_int_equal(saved.size, files.items[i].size);
        assert_memory_equal(saved.data, files.items[i].data, saved.size);
    }
}

static void output_is_the_same_from_any_folder_and_without_a_driver(void **state) {
    Project first = create_project(*state), second = create_project(*state);
    assert_exit(RUN_KILN(*state, "compile", first.model, "-o", first.out), 0);
    assert_exit(RUN(*state, "sh", "-c",
                    "kiln=$PWD/build/kiln; cd \"$1\"; VK_DRIVER_FILES=none \"$kiln\" compile net.json -o \"$2\"", "sh",
                    path_beside(*state, second.model, ""), second.out),
                0);
    assert_exit(RUN(*state, "diff", "-r", first.out, second.out), 0);
    assert_string_equal(RUN(*state, "ls", join(&first, first.out, "net")).out,
                        "fp16\nmatrix-amd\nmatrix-intel\nmatrix-nvidia\nportable\nsource\n");
}

static void matrix_means_every_family(void **state) {
    Project project = create_project(*state);
    assert_exit(COMPILE(project, "--profile", "matrix,matrix-amd", "--target", "glsl"), 0);
    assert_string_equal(RUN(*state, "ls", join(&project, project.out, "net")).out,
                        "matrix-amd\nmatrix-apple\nmatrix-intel\nmatrix-lavapipe\nmatrix-nvidia\nsource\n");
    assert_contains(snapshot(&project), ".glsl ");
    assert_null(strstr(snapshot(&project), ".spv "));
    assert_false(has_file(&project, "net.h"));
}

static void a_repeated_or_failed_compile_touches_nothing(void **state) {
    Project project = compiled_project(*state);
    const char *before = snapshot(&project);
    assert_exit(COMPILE(project, "--profile", "portable", "--no-fuse", "--range", "-1:3"), 0);
    assert_contains(assert_exit(COMPILE(project, "--profile", "portable,fast"), 2).err, "unknown profile 'fast'");
    assert_contains(assert_exit(COMPILE(project, "--target", "cuda"), 2).err, "unknown target 'cuda'");
    assert_contains(assert_exit(COMPILE(project, "--range", "depth=0:1"), 2).err, "inputs are 'color'");

    // The header and the portable plan would change before this is reached.
    folder_create(*state, join(&project, project.out, "net/fp16/schedule.json"));
    assert_contains(assert_exit(COMPILE(project, "--profile", "portable,fp16"), 2).err, "schedule.json: error: cannot");

    edit_file(*state, project.model, "\"channels\": 4", "\"chanels\": 4");
    assert_contains(assert_exit(COMPILE(project, "--profile", "portable"), 2).err, "net.json:5:");
    assert_string_equal(snapshot(&project), before);
}

static void only_its_own_stale_files_are_removed(void **state) {
    Project project = compiled_project(*state);
    write_text(*state, project.out, "notes.txt", "mine");
    write_text(*state, project.out, "net/notes.txt", "mine");
    edit_file(*state, join(&project, project.out, "net.kiln.json"), "\"net.h\",",
              "\"net.h\", \"notes.txt\", \"net/../notes.txt\",");
    assert_exit(COMPILE(project, "--profile", "fp16"), 0);
    assert_false(has_file(&project, "net/portable"));
    assert_true(has_file(&project, "net/fp16/plan.json"));
    assert_true(has_file(&project, "notes.txt") && has_file(&project, "net/notes.txt"));
}

static void the_written_schedule_gives_the_same_plan(void **state) {
    Project project = compiled_project(*state), again = project;
    again.out = temporary_folder(*state);
    const char *schedule = join(&project, project.out, "net/portable/schedule.json");
    assert_exit(COMPILE(again, "--profile", "portable", "--schedule", schedule, "--range", "-1:3"), 0);
    assert_exit(RUN(*state, "diff", "-r", project.out, again.out), 0);
}

static void calibration_widens_the_range_that_is_compiled_for(void **state) {
    Project project = create_project(*state);
    const char *sample = join(&project, project.home, "sample.npy");
    image_write(*state, sample, &(Image){IMAGE_NPY, {3, 1, 1, (float[]){0.5f, 40, 1}}, 32}, LAYOUT_NCHW);
    assert_exit(COMPILE(project, "--profile", "fp16", "--range", "color=-2:2", "--calibrate", sample), 0);
    const float *range = folder_read(*state, project.out, TARGET_SPIRV).graph->inputs.items[0].range;
    assert_true(range[0] == -2 && range[1] >= 40);
}

static const char hostile_model[] =
    "{\"version\": 1, \"weights\": {\"seed\": 1}, \"note\": \"*/\\n#error note\\\\\",\n"
    " \"inputs\": [{\"name\": \"class\", \"channels\": 2}, {\"name\": \"a b\", \"channels\": 2},\n"
    "            {\"name\": \"a-b\", \"channels\": 2}, {\"name\": \"kiln_image\", \"channels\": 2},\n"
    "            {\"name\": \"\\u8272\", \"channels\": 2}, {\"name\": \"NULL\", \"channels\": 2}],\n"
    " \"parameters\": [{\"name\": \"near\", \"default\": 1e-3}, {\"name\": \"2 ?\?/\", \"default\": [-4, 5e20]},\n"
    "                {\"name\": \"size_t\", \"default\": 7}],\n"
    " \"layers\": [{\"name\": \"../../up\", \"type\": \"concat\",\n"
    "             \"inputs\": [\"class\", \"a b\", \"a-b\", \"kiln_image\", \"\\u8272\", \"NULL\"]},\n"
    "            {\"name\": \"\\\"}; */\\n#error %s%n \\\\\", \"type\": \"conv\", \"channels\": 32},\n"
    "            {\"name\": \"float\", \"type\": \"conv\", \"channels\": 1}],\n"
    " \"outputs\": [{\"name\": \"x\\r\\n#error y\\\\\", \"of\": \"float\"}]}\n";

static const char host_text[] =
    "#include \"2 \xc3\xa9t\xc3\xa9.h\"\n"
    "#ifdef __cplusplus\nextern \"C\"\n#endif\n"
    "const kiln_plan *plan_at(int index) {\n"
    "    static n2_t_inputs inputs;\n"
    "    static n2_t_outputs outputs;\n"
    "    n2_t_parameters parameters = n2_t_default_parameters;\n"
    "    kiln_frame frame = n2_t_frame(&inputs, &outputs, &parameters);\n"
    "    int right = &frame.inputs[0] == &inputs.class_ && &frame.inputs[2] == &inputs.a_b_2 &&\n"
    "        &frame.inputs[5] == &inputs.null && frame.input_count == 6 && frame.outputs == &outputs.x_error_y &&\n"
    "        parameters.near_ == 1e-3f && parameters.n2[1] == 5e20f && frame.parameters[3] == 7;\n"
    "    return right && index < n2_t_plan_count ? n2_t_plans[index] : NULL;\n"
    "}\n";

static void close_library(void *library) {
    dlclose(library);
}

static void the_header_holds_the_plans_in_c_and_cpp_whatever_the_names(void **state) {
    Project project = create_project(*state);
    project.model = write_text(*state, project.home, "2 \xc3\xa9t\xc3\xa9.json", hostile_model);
    assert_exit(COMPILE(project, "--profile", "portable,matrix-nvidia", "--no-fuse"), 0);
    const char *host = write_text(*state, project.out, "host.c", host_text);
    const char *const compilers[][3] = {{"cc", "c", "-std=c99"}, {"c++", "c++", "-std=c++11"}};
    for (int i = 0; i < COUNT_OF(compilers); i++) {
        const char *path = arena_printf(*state, "%s/host%d.so", project.home, i);
        assert_exit(RUN(*state, compilers[i][0], "-x", compilers[i][1], compilers[i][2], "-Wall", "-Wextra",
                        "-pedantic", "-Werror", "-Iruntime", "-shared", "-fPIC", host, "-o", path),
                    0);
        void *library = dlopen(path, RTLD_NOW), *symbol = library ? dlsym(library, "plan_at") : NULL;
        if (!symbol)
            fail_test("%s", dlerror());
        context_defer(*state, close_library, library);
        const kiln_plan *(*plan_at)(int);
        memcpy(&plan_at, &symbol, sizeof plan_at);
        assert_null(plan_at(2));
        for (int k = 0; k < 2; k++) {
            assert_non_null(plan_at(k));
            assert_string_equal(plan_at(k)->resources[6].name, "x\r\n#error y\\");
            assert_plan_is_in_folder(&project, plan_at(k), "2 \xc3\xa9t\xc3\xa9");
        }
        assert_true(plan_at(1)->weight_bytes > 0);
    }
}

static void a_moved_folder_reads_back_without_its_model(void **state) {
    Project project = compiled_project(*state);
    const char *moved = join(&project, temporary_folder(*state), "moved");
    assert_exit(RUN(*state, "mv", project.out, moved), 0);
    assert_exit(RUN(*state, "rm", "-r", project.home), 0);
    project.out = moved;

    assert_true(folder_is_named_by(moved));
    CompiledModel model = folder_read(*state, moved, TARGET_SPIRV);
    assert_true(model.graph->inputs.items[0].range[0] == -1 && model.graph->inputs.items[0].range[1] == 3);
    assert_int_equal(model.programs.count, 1);
    const Program *read = model.programs.items[0];
    assert_plan_is_in_folder(&project, &read->plan, "net");
    const Program *fresh =
        compile_graph(*state, model.graph, &(CompileOptions){profile_named("portable"), .no_fuse = true});
    assert_plan_is_in_folder(&project, &fresh->plan, "net");
    assert_true(read->uses_half == fresh->uses_half && read->uses_filtering == fresh->uses_filtering);
    assert_int_equal(read->stored.count, fresh->stored.count);
    for (int i = 0; i < read->stored.count; i++) {
        StoredValue a = read->stored.items[i], b = fresh->stored.items[i];
        assert_true(a.dispatch == b.dispatch && a.resource == b.resource && a.stage == b.stage && a.half == b.half &&
                    a.plane_channels == b.plane_channels);
    }
    assert_exit(RUN_KILN(*state, "verify", moved, "--size", "9x7", "--frames", "2"), 0);
}

static void a_damaged_folder_is_refused(void **state) {
    static const struct {
        const char *file, *from, *to, *message;
    } damage[] = {
        {"net/source/code/gain.px", "0.25", "0.5", "has changed since it was compiled"},
        {"net/source/_/net.json", "\"seed\": 3", "\"seed\": 4", "has changed since it was compiled"},
        {"net.kiln.json", "\"version\": 1", "\"version\": 2, \"new\": 0", "reads version 1"},
        {"net.kiln.json", "\"range\": [-", "\"range\": [9", "net.kiln.json: error: a range must"},
        {"net.kiln.json", "\"input\": \"", "\"input\": \"x", "net.kiln.json: error: a range is given for"},
        {"net/portable/plan.json", "\"version\": 1", "\"version\": 2", "reads version 1"},
        {"net/portable/plan.json", "\"barrier\"", "\"barier\"", "barier"},
        {"net/portable/plan.json", "\"kind\": \"input\"", "\"kind\": \"inlet\"", "inlet"},
        {"net/portable/plan.json", "\"input_count\": 1", "\"input_count\": 900", "not the model's"},
        {"net/portable/plan.json", "\"kernel\": 0", "\"kernel\": -1", "plan.json:"},
        {"net/portable/plan.json", "\"kernel\": 0", "\"kernel\": 99", "damaged"},
        {"net/portable/plan.json", "\"resource\": ", "\"resource\": 9, \"resource\": ", "plan.json:"},
        {"net/portable/plan.json", "\"groups\": [", "\"groups\": [999", "damaged"},
        {"net/portable/plan.json", "\"groups\": [", "\"groups\": [0, ", "2 items"},
        {"net/portable/plan.json", "\"spirv\": \"", "\"spirv\": \"../", "in the same folder"},
        {"net/portable/plan.json", "\"spirv\": \"", "\"spirv\": \"x", "cannot read"},
        {"net/portable/checks.json", "\"resource\": ", "\"resource\": 99", "no such place"},
        {"net/portable/checks.json", "\"layer\": \"", "\"layer\": \"x", "no layer"},
    };
    Project project = compiled_project(*state);
    for (int i = 0; i < COUNT_OF(damage); i++) {
        const char *text = edit_file(*state, join(&project, project.out, damage[i].file), damage[i].from, damage[i].to);
        assert_contains(assert_exit(RUN_KILN(*state, "verify", project.out, "--size", "4x4"), 2).err,
                        damage[i].message);
        write_text(*state, project.out, damage[i].file, text);
    }

    const char *folder = join(&project, project.out, "net/portable");
    const char *name = folder_list(*state, folder, ".spv").items[0];
    Bytes spirv = file_read(*state, join(&project, folder, name), NOWHERE);
    write_bytes(*state, folder, name, spirv.data, spirv.size / 8 * 4);
    assert_contains(assert_exit(RUN_KILN(*state, "verify", project.out), 2).err, "not valid SPIR-V");
    assert_exit(COMPILE(project, "--profile", "portable", "--target", "glsl"), 0);
    assert_contains(assert_exit(RUN_KILN(*state, "verify", project.out), 2).err, "--target spirv");
}

static void read_folder(Context *context, void *path) {
    folder_read(context, path, TARGET_SPIRV);
}

static void models_share_a_folder(void **state) {
    Project project = compiled_project(*state);
    assert_fails(*state, read_folder, (void *)project.home, "did not write this folder");
    project.model = write_text(*state, project.home, "my art/models/other.json", model_text);
    assert_exit(COMPILE(project, "--profile", "portable"), 0);
    assert_fails(*state, read_folder, (void *)project.out, "holds 2 models");
    assert_string_equal(folder_read(*state, join(&project, project.out, "net.kiln.json"), TARGET_SPIRV).graph->name,
                        "net");
}

static void the_library_compiles_in_memory_and_reports_failures(void **state) {
    Project project = create_project(*state);
    kiln_compile_info info = {project.model, .profiles = (const char *[]){"fp16"}, .profile_count = 1};
    kiln_compilation *compilation = kiln_compile(&info);
    assert_null(compilation->error);
    assert_int_equal(compilation->plan_count, 1);
    assert_string_equal(compilation->files[0].path, "net.h");
    assert_false(path_exists(project.out));
    assert_false(kiln_compilation_write(compilation, project.model));
    assert_contains(compilation->error, "cannot make the folder");
    assert_true(kiln_compilation_write(compilation, project.out));
    assert_plan_is_in_folder(&project, compilation->plans[0], "net");
    kiln_compilation_destroy(compilation);

    info.model = "absent.json";
    compilation = kiln_compile(&info);
    assert_false(kiln_compilation_write(compilation, project.out));
    assert_contains(compilation->error, "absent.json: error:");
    kiln_compilation_destroy(compilation);
    assert_exit(RUN(*state, "c++", "-x", "c++", "-Wall", "-Werror", "-fsyntax-only", "compiler/kiln.h"), 0);
}

// As in an editor that compiles a model and then plays it.
static void the_public_headers_go_together(void **state) {
    assert_exit(RUN(*state, "c++", "-x", "c++", "-Wall", "-Werror", "-fsyntax-only", "-include",
                    "runtime/kiln_runtime.h", "-include", "runtime/kiln_bands.h", "compiler/kiln.h"),
                0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(output_is_the_same_from_any_folder_and_without_a_driver),
        CONTEXT_TEST(matrix_means_every_family),
        CONTEXT_TEST(a_repeated_or_failed_compile_touches_nothing),
        CONTEXT_TEST(only_its_own_stale_files_are_removed),
        CONTEXT_TEST(the_written_schedule_gives_the_same_plan),
        CONTEXT_TEST(calibration_widens_the_range_that_is_compiled_for),
        CONTEXT_TEST(the_header_holds_the_plans_in_c_and_cpp_whatever_the_names),
        CONTEXT_TEST(a_moved_folder_reads_back_without_its_model),
        CONTEXT_TEST(a_damaged_folder_is_refused),
        CONTEXT_TEST(models_share_a_folder),
        CONTEXT_TEST(the_library_compiles_in_memory_and_reports_failures),
        CONTEXT_TEST(the_public_headers_go_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
