// `kiln bench`: a model's time on a device, in all and kernel by kernel.
#include "cli/commands.h"
#include "cli/device_options.h"
#include "cli/statistics.h"
#include "cli/synthetic.h"
#include "cli/timer.h"
#include "compiler/import/json.h"

#include <stdio.h>

typedef struct {
    const char *name;
    double ms;
    Work work;
    StatisticList statistics;
} Row;

typedef struct {
    const Device *device;
    const kiln_plan *plan;
    FrameSize size;
    Timing timing;
    double memory_bytes;
    Row *rows; // for each dispatch
    Row total;
} Report;

static double teraflops(const Row *row) {
    return 2 * row->work.macs / row->ms * 1e-9;
}

static double gigabytes_a_second(const Row *row) {
    return row->work.bytes_moved / row->ms * 1e-6;
}

static void print_row(const Row *row, int width) {
    printf("%-*s  %9.4f  %8.4g  %8.4g", width, row->name, row->ms, teraflops(row), gigabytes_a_second(row));
    for (int i = 0; i < row->statistics.count; i++)
        if (statistic_is_about_registers(row->statistics.items[i].name))
            printf("  %s: %g", row->statistics.items[i].name, row->statistics.items[i].value);
    printf("\n");
}

static void print_text(const Report *report) {
    const kiln_plan *plan = report->plan;
    printf("%s: profile %s, %dx%d", plan->model, plan->profile, report->size.render[0], report->size.render[1]);
    if (plan->uses_display)
        printf(" to %dx%d", report->size.display[0], report->size.display[1]);
    printf(", on %s\n", report->device->properties.deviceName);
    int width = (int)strlen("kernel");
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        width = max_int(width, (int)strlen(report->rows[i].name));
    printf("%-*s  %9s  %8s  %8s\n", width, "kernel", "ms", "TFLOP/s", "GB/s");
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        print_row(&report->rows[i], width);
    print_row(&report->total, width);
    printf("The median of %d batches of %d frame%s, which took from %.4f to %.4f ms a frame. Memory: %.1f MB.\n",
           TIMER_BATCHES, report->timing.batch_frames, report->timing.batch_frames == 1 ? "" : "s",
           report->timing.fastest_ms, report->timing.slowest_ms, report->memory_bytes * 1e-6);
}

static void print_json_rates(Context *context, const Row *row) {
    printf("\"ms\": %s, \"tflops\": %s, \"gb_per_second\": %s", json_number(context, row->ms),
           json_number(context, teraflops(row)), json_number(context, gigabytes_a_second(row)));
}

static void print_json(Context *context, const Report *report) {
    const FrameSize *size = &report->size;
    printf("{\n  \"model\": %s,\n  \"device\": %s,\n  \"profile\": %s,\n  \"size\": [%d, %d],\n",
           json_quote(context, report->plan->model), json_quote(context, report->device->properties.deviceName),
           json_quote(context, report->plan->profile), size->render[0], size->render[1]);
    if (report->plan->uses_display)
        printf("  \"display\": [%d, %d],\n", size->display[0], size->display[1]);
    printf("  ");
    print_json_rates(context, &report->total);
    printf(",\n  \"fastest_ms\": %s, \"slowest_ms\": %s, \"batch_frames\": %d,\n  \"memory_bytes\": %.0f,\n",
           json_number(context, report->timing.fastest_ms), json_number(context, report->timing.slowest_ms),
           report->timing.batch_frames, report->memory_bytes);
    printf("  \"kernels\": [");
    for (uint32_t i = 0; i < report->plan->dispatch_count; i++) {
        const Row *row = &report->rows[i];
        printf("%s\n    {\"name\": %s, ", i ? "," : "", json_quote(context, row->name));
        print_json_rates(context, row);
        printf(", \"statistics\": {");
        for (int k = 0; k < row->statistics.count; k++)
            printf("%s%s: %s", k ? ", " : "", json_quote(context, row->statistics.items[k].name),
                   json_number(context, row->statistics.items[k].value));
        printf("}}");
    }
    printf("\n  ]\n}\n");
}

static Report measure(Context *context, Device *device, const Program *program, FrameSize size,
                      const Options *options) {
    const kiln_plan *plan = &program->plan;
    Context *scratch = context_child(context);
    Player *player = player_create(scratch, device, plan,
                                   (PlayerOptions){size, .statistics = true, .frames_in_flight = MAX_BATCH_FRAMES});
    const Tensor *patches = synthetic_patches(scratch, program->imported, size);
    float *parameters = graph_default_parameters(scratch, program->imported);
    apply_settings(scratch, program->imported, options->settings, parameters);
    player_run(player, &(PlayerFrame){size, patches, parameters, .repeat_inputs = true, .skip_results = true});

    Report report = {device, plan, size};
    report.timing =
        time_frames(context, device, plan, player, (TimerOptions){timer_warm_seconds(device), options->frames, true});
    report.memory_bytes = (double)kiln_context_memory(player_context(player));
    report.total = (Row){"total", report.timing.ms};
    report.rows = NEW(context, Row, plan->dispatch_count);
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        VkPipeline pipeline = kiln_pipelines_handle(player_pipelines(player), plan->dispatches[i].kernel);
        report.rows[i] = (Row){plan->dispatches[i].name, report.timing.dispatch_ms[i],
                               program_measure(program, (int)i, size), statistics_read(context, device, pipeline)};
        report.total.work.macs += report.rows[i].work.macs;
        report.total.work.bytes_moved += report.rows[i].work.bytes_moved;
    }
    context_destroy(scratch);
    return report;
}

int command_bench(Context *context, const Options *options) {
    if (options->sizes.count != 1 || options->displays.count > 1)
        fail(context, NOWHERE, "bench takes one size, such as --size 1920x1080, and at most one --display");
    Device *device = device_for_timing(context, options, "bench");
    const Graph *graph = options_import_model(context, options);
    FrameSize size = synthetic_size(graph, options->sizes, options->displays, 0);
    Report report = measure(context, device, device_compile(context, device, graph, options), size, options);
    if (options->json)
        print_json(context, &report);
    else
        print_text(&report);
    return device_conclude(context, device);
}
