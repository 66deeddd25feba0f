// `kiln inspect`: the kernels that a model compiles to, and what they cost at one size. Needs no device.
#include "cli/commands.h"
#include "cli/drawing.h"
#include "cli/model_options.h"
#include "cli/synthetic.h"
#include "cli/transfer.h"
#include "compiler/import/json.h"
#include "compiler/settings.h"

#include <stdio.h>
#include <string.h>

enum { LINE_WIDTH = 100 };

typedef struct {
    Context *context;
    const Graph *graph;
    const Program *program;
    FrameSize size;
    Work *work; // for each dispatch
    Work total;
    double scratch_bytes, history_bytes, device_bytes;
} Inspection;

static FrameSize choose_size(Context *context, const Graph *graph, const Options *options) {
    if (options->sizes.count > 1 || options->displays.count > 1)
        fail(context, NOWHERE, "'kiln inspect' takes one size");
    return synthetic_size(graph, synthetic_render_sizes(context, graph, options->sizes, (Dimensions){1920, 1080}),
                          options->displays, 0);
}

// What the runtime allocates, before the driver's alignment. The host's own images are not counted.
static void measure_memory(Inspection *inspection) {
    const kiln_plan *plan = &inspection->program->plan;
    const int32_t *sizes = plan_sizes(inspection->context, plan, inspection->size);
    for (uint32_t i = kiln_host_image_count(plan); i < plan->resource_count; i++) {
        const kiln_resource *resource = &plan->resources[i];
        double pixels = (double)sizes[resource->width] * sizes[resource->height];
        double bytes = (double)plan_pixel_bytes(plan, i) * pixels * (resource->history + 1);
        *(resource->history ? &inspection->history_bytes : &inspection->scratch_bytes) += bytes;
    }
    inspection->device_bytes = inspection->scratch_bytes + inspection->history_bytes + plan->weight_bytes;
}

static void measure_work(Inspection *inspection) {
    const Program *program = inspection->program;
    inspection->work = NEW(inspection->context, Work, program->plan.dispatch_count);
    for (int i = 0; i < (int)program->plan.dispatch_count; i++) {
        Work work = inspection->work[i] = program_measure(program, i, inspection->size);
        inspection->total.macs += work.macs;
        inspection->total.issued_macs += work.issued_macs;
        inspection->total.bytes_moved += work.bytes_moved;
    }
}

static void print_json_work(Work work) {
    printf("\"macs\": %.0f, \"issued_macs\": %.0f, \"bytes_moved\": %.0f", work.macs, work.issued_macs,
           work.bytes_moved);
}

static void print_json(const Inspection *inspection) {
    Context *context = inspection->context;
    const Graph *graph = inspection->graph;
    const kiln_plan *plan = &inspection->program->plan;
    const FrameSize *size = &inspection->size;
    printf("{\n  \"model\": %s,\n  \"profile\": \"%s\",\n  \"size\": [%d, %d],\n", json_quote(context, graph->name),
           plan->profile, size->render[0], size->render[1]);
    if (plan->uses_display)
        printf("  \"display\": [%d, %d],\n", size->display[0], size->display[1]);
    printf("  \"parameters\": %lld,\n  ", (long long)graph->weight_count);
    print_json_work(inspection->total);
    printf(",\n  \"device_bytes\": %.0f, \"scratch_bytes\": %.0f, \"history_bytes\": %.0f, \"weight_bytes\": %u,\n"
           "  \"kernels\": [",
           inspection->device_bytes, inspection->scratch_bytes, inspection->history_bytes, plan->weight_bytes);
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        const DispatchInfo *info = &inspection->program->dispatches[i];
        const kiln_kernel *kernel = &plan->kernels[plan->dispatches[i].kernel];
        printf(
            "%s\n    {\"name\": %s, \"strategy\": \"%s\", \"tile\": [%d, %d], \"threads\": %u, \"weights\": \"%s\",\n"
            "     \"shared_bytes\": %u, ",
            i ? "," : "", json_quote(context, plan->dispatches[i].name), info->strategy, info->tile[0], info->tile[1],
            kernel->threads, info->weights, kernel->shared_bytes);
        print_json_work(inspection->work[i]);
        printf(",\n     \"layers\": [");
        for (int k = 0; k < info->layers.count; k++)
            printf("%s%s", k ? ", " : "", json_quote(context, info->layers.items[k]));
        printf("]}");
    }
    printf("\n  ]\n}\n");
}

// Three digits and a decimal prefix, such as "1.25 G".
static const char *scaled(Context *context, double value, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int power = 0;
    for (; value >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        value /= 1000;
    return arena_printf(context, "%.3g%s%s%s", value, power || *unit ? " " : "", prefixes[power], unit);
}

// Quoted if it holds a character that would disturb a terminal.
static const char *printable(Context *context, const char *name) {
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ')
            return json_quote(context, name);
    return name;
}

static void print_image(const Inspection *inspection, const char *role, const char *name, int index) {
    const Stage *stage = graph_stage(inspection->graph, index);
    Size size = graph_size(inspection->graph, &stage->grid, inspection->size);
    printf("  %-9s %s: %dx%d, %d channel%s\n", role, printable(inspection->context, name), size.logical[0],
           size.logical[1], stage->channels, stage->channels == 1 ? "" : "s");
}

static void print_interface(const Inspection *inspection) {
    Context *context = inspection->context;
    const Graph *graph = inspection->graph;
    printf("%s: %lld parameters, profile %s\n", printable(context, graph->name), (long long)graph->weight_count,
           inspection->program->plan.profile);
    if (graph->note)
        printf("%s\n", printable(context, graph->note));
    printf("\n");
    for (int i = 0; i < graph->inputs.count; i++)
        print_image(inspection, "input", graph->inputs.items[i].name, graph->inputs.items[i].stage);
    for (int i = 0; i < graph->outputs.count; i++)
        print_image(inspection, "output", graph->outputs.items[i].name, graph->outputs.items[i].stage);
    for (const Parameter *at = graph->parameters.items; at < graph->parameters.items + graph->parameters.count; at++) {
        printf("  per frame %s=", printable(context, at->name));
        for (int i = 0; i < at->count; i++)
            printf("%g%s", (double)at->defaults[i], i + 1 < at->count ? "," : "\n");
    }
}

static void print_work(Context *context, Work work) {
    printf(" %9s %9s %9s\n", scaled(context, work.macs, ""), scaled(context, work.issued_macs, ""),
           scaled(context, work.bytes_moved, "B"));
}

static void print_layers(Context *context, const DispatchInfo *info) {
    int column = 0;
    for (int i = 0; i < info->layers.count; i++) {
        const char *name = printable(context, info->layers.items[i]);
        if (column && column + (int)strlen(name) > LINE_WIDTH) {
            printf("\n");
            column = 0;
        }
        column += printf("%s%s%s", column ? " " : "      ", name, i + 1 < info->layers.count ? "," : "\n");
    }
}

static void print_text(const Inspection *inspection) {
    Context *context = inspection->context;
    const kiln_plan *plan = &inspection->program->plan;
    print_interface(inspection);
    printf("\n  #  strategy       tile threads  weights    shared      MACs    issued     moved\n");
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        const DispatchInfo *info = &inspection->program->dispatches[i];
        const kiln_kernel *kernel = &plan->kernels[plan->dispatches[i].kernel];
        printf("%3u  %-9s %9s %7u  %-7s %9s", i, info->strategy,
               arena_printf(context, "%dx%d", info->tile[0], info->tile[1]), kernel->threads, info->weights,
               scaled(context, kernel->shared_bytes, "B"));
        print_work(context, inspection->work[i]);
        print_layers(context, info);
    }
    printf("%-51s", "total");
    print_work(context, inspection->total);
    printf("\ndevice memory: %s (scratch %s, history %s, weights %s)\n", scaled(context, inspection->device_bytes, "B"),
           scaled(context, inspection->scratch_bytes, "B"), scaled(context, inspection->history_bytes, "B"),
           scaled(context, plan->weight_bytes, "B"));
}

int command_inspect(Context *context, const Options *options) {
    if (options->graph && options->json)
        fail(context, NOWHERE, "give --graph or --json, not both");
    const char *name = options_profile_name(context, options);
    const Profile *profile = settings_profile(context, name && strcmp(name, "matrix") != 0 ? name : "matrix-nvidia");
    Inspection inspection = {context, options_import_model(context, options)};
    inspection.size = choose_size(context, inspection.graph, options);
    CompileOptions compile = options_for_compiler(options, profile);
    compile.skip_spirv = true;
    inspection.program = compile_and_warn(context, inspection.graph, &compile);
    measure_work(&inspection);
    measure_memory(&inspection);
    if (options->graph)
        fputs(draw_program(context, inspection.program, inspection.size), stdout);
    else if (options->json)
        print_json(&inspection);
    else
        print_text(&inspection);
    return EXIT_OK;
}
