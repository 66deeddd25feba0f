// The fuzz targets for what the compiler writes and later reads: schedules, and the plans and other JSON of a folder.
#include "compiler/folder.h"
#include "compiler/import/import.h"
#include "compiler/schema_json.h"
#include "runtime/kiln_internal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/model_text.h"
#include "tests/random_model.h"

static const char model_text[] =
    "{'version': 1, 'weights': {'seed': 1}, 'inputs': [{'name': 'color', 'channels': 2}],"
    " 'parameters': [{'name': 'gain', 'default': 1}],"
    " 'state': [{'name': 'past', 'of': 'mixed', 'channels': 2, 'grid': 'display', 'format': 'float16'}],"
    " 'code': 'vec2 blend(image a, image b, float gain) { return sample(a, uv()).xy * gain + sample(b, uv() / 2); }',"
    " 'layers': [{'name': 'first', 'type': 'conv', 'channels': 8, 'size': [3, 1], 'activation': 'relu'},"
    "  {'name': 'second', 'type': 'conv', 'channels': 8, 'size': [1, 3]},"
    "  {'name': 'small', 'type': 'pool', 'mode': 'max'},"
    "  {'name': 'third', 'type': 'conv', 'channels': 8, 'size': 1},"
    "  {'name': 'large', 'type': 'shuffle'},"
    "  {'name': 'mean', 'type': 'global_pool', 'mode': 'mean'},"
    "  {'name': 'sum', 'type': 'add', 'inputs': ['large', 'mean', 'color']},"
    "  {'name': 'mixed', 'type': 'pixel', 'function': 'blend', 'grid': 'display', 'arguments': ['sum', 'past', "
    "'gain']}],"
    " 'outputs': [{'name': 'mixed'}]}";

// Schedules.

static const char *const profiles[] = {"portable", "fp16", "matrix-nvidia"};

static const void *prepare_schedule(const Workspace *workspace) {
    Context *context = workspace->context;
    const Graph *graph = import_model_text(context, workspace->folder, model_text);
    Dataflow *flows = NEW(context, Dataflow, COUNT_OF(profiles));
    for (int i = 0; i < COUNT_OF(profiles); i++) {
        flows[i] = *compile_analyse(context, graph, &(CompileOptions){profile_named(profiles[i])});
        for (uint64_t k = 0; k < 8; k++) {
            Schedule *schedule = random_schedule(context, &(uint64_t){k}, &flows[i]);
            if (k == 0)
                schedule->tuning = (Tuning){{"a device", 0x10de, 1}, {{64, 48}, {128, 96}}, 1, 2};
            const char *text = schedule_write(context, schedule);
            if (k == 1)
                text = arena_printf(context, "{\"float_sums\": [\"third\"], \"textures\": [\"small\"], %s", text + 1);
            fuzz_add_seed(workspace, text, strlen(text));
        }
    }
    return flows;
}

// A schedule that is accepted must compile.
static void read_schedule(Context *context, const char *folder, const void *fixture, Bytes input) {
    const Dataflow *flow = fixture;
    for (int i = 1; i < COUNT_OF(profiles); i++)
        if (strstr(input.data, profiles[i]))
            flow = (const Dataflow *)fixture + i;
    const char *path = write_bytes(context, folder, "schedule.json", input.data, input.size);
    compile_schedule(context, flow->imported, schedule_read(context, flow, path),
                     &(CompileOptions){flow->profile, .skip_spirv = true});
}

const FuzzTarget fuzz_schedule = {"schedule", mutate_json, prepare_schedule, read_schedule};

// A compiled folder. The input takes the place of the file whose key it has, or else of the plan.

static const struct {
    const char *path, *key;
} folder_parts[] = {{"model/portable/plan.json", ""},
                    {"model/portable/checks.json", "\"stored\""},
                    {"model/portable/precision.json", "\"half_layers\""},
                    {"model.kiln.json", "\"plans\""}};

static const void *prepare_plan(const Workspace *workspace) {
    Context *context = workspace->context;
    const char *path = write_model_text(context, NULL, model_text);
    CompiledModel model = {import_model(context, path)};
    CompileOptions options = {profile_named("portable"), .targets = TARGET_BIT(TARGET_SPIRV) | TARGET_BIT(TARGET_GLSL),
                              .external_weights = true};
    APPEND(context, model.programs, compile_graph(context, model.graph, &options));
    folder_write(context, workspace->folder, folder_files(context, &model, path));
    Bytes *originals = NEW(context, Bytes, COUNT_OF(folder_parts));
    for (int i = 0; i < COUNT_OF(folder_parts); i++) {
        originals[i] =
            file_read(context, arena_printf(context, "%s/%s", workspace->folder, folder_parts[i].path), NOWHERE);
        fuzz_add_seed(workspace, originals[i].data, originals[i].size);
    }
    return originals;
}

static void play_dispatch(kiln_playback *playback, const kiln_dispatch *dispatch) {
    enum { BINDING_LIMIT = 8192 };
    uint32_t height;
    if (kiln_band_height(playback, dispatch, BINDING_LIMIT, &height, NULL) != KILN_OK ||
        kiln_playback_prepare(playback, &(kiln_frame_settings){{40, 30}, {64, 50}}, NULL) != KILN_OK)
        return;
    kiln_playback_advance(playback);
    kiln_band_constants(playback, dispatch, kiln_playback_groups(playback, dispatch).height / 2, BINDING_LIMIT);
}

// All that the runtime does with a plan without a device.
static void play(Context *context, const kiln_plan *plan) {
    kiln_error error;
    kiln_playback playback;
    if (kiln_check_plan(plan, &error) != KILN_OK ||
        kiln_playback_init(&playback, &(kiln_playback_info){plan, {48, 36}, {64, 64}},
                           NEW(context, uint32_t, kiln_playback_words(plan)), &error) != KILN_OK)
        return;
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        kiln_playback fresh = playback;
        play_dispatch(&fresh, &plan->dispatches[i]);
    }
    for (uint32_t i = 0; i < plan->kernel_count; i++)
        kiln_remove_image_formats(&plan->kernels[i], NEW(context, uint32_t, plan->kernels[i].spirv_words + 2));
}

static void play_plan_file(Context *context, void *path) {
    play(context, schema_json_read(context, &schema_plan, path, KILN_PLAN_VERSION));
}

static void read_kept(Context *context, void *folder) {
    folder_read_kept(context, folder, &(StringList){0});
}

static void read_plan(Context *context, const char *folder, const void *fixture, Bytes input) {
    int replaced = COUNT_OF(folder_parts) - 1;
    while (!strstr(input.data, folder_parts[replaced].key))
        replaced--;
    for (int i = 0; i < COUNT_OF(folder_parts); i++) {
        Bytes bytes = i == replaced ? input : ((const Bytes *)fixture)[i];
        write_bytes(context, folder, folder_parts[i].path, bytes.data, bytes.size);
    }
    if (replaced == 0)
        fuzz_try(context, play_plan_file, arena_printf(context, "%s/%s", folder, folder_parts[0].path));
    // The rest is slow, and validating SPIR-V is the slowest.
    if (input.size % 4 == 1)
        fuzz_try(context, read_kept, (void *)folder);
    if (replaced || input.size % 4 == 0)
        folder_read(context, folder, input.size % 32 ? TARGET_GLSL : TARGET_SPIRV);
}

const FuzzTarget fuzz_plan = {"plan", mutate_json, prepare_plan, read_plan};
