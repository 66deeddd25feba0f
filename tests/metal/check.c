#include "tests/metal/check.h"

#include "backends/c_header.h"
#include "tests/support.h"

#include <dlfcn.h>

void metal_need_clang(Context *context) {
    if (RUN(context, "sh", "-c", "command -v clang++-19").exit_code != 0)
        skip();
}

static void close_library(void *library) {
    dlclose(library);
}

static const kiln_plan *load_header(Context *context, const Program *program) {
    const char *folder = temporary_folder(context), *library = arena_printf(context, "%s/plan.so", folder);
    const kiln_plan *plan = &program->plan;
    Text header = {context};
    c_header_print(program->imported, &plan, 1, HEADER_NEUTRAL, &header);
    const char *plans =
        strstr(header.data, "\nstatic const kiln_plan *const ") + strlen("\nstatic const kiln_plan *const ");
    text_printf(&header, "const kiln_plan *const *const plans = %.*s;\n", (int)strcspn(plans, "["), plans);
    assert_exit(RUN(context, "cc", "-std=c99", "-Wpedantic", "-Werror", "-Iruntime", "-shared", "-fPIC", "-o", library,
                    write_text(context, folder, "plan.c", header.data)),
                0);
    void *handle = dlopen(library, RTLD_NOW);
    assert_non_null(handle);
    context_defer(context, close_library, handle);
    return **(const kiln_plan *const *const *)dlsym(handle, "plans");
}

MetalCheck metal_compile(Context *context, const Graph *graph, CompileOptions options) {
    metal_need_clang(context);
    options.skip_spirv = true;
    options.targets = TARGET_BIT(TARGET_MSL);
    const Program *program = compile_graph(context, graph, &options);
    Text source = {context};
    for (uint32_t i = 0; i < program->plan.kernel_count; i++)
        text_printf(&source, "%s", program->sources[TARGET_MSL][i]);
    int age = graph_longest_age(graph);
    return (MetalCheck){
        context, {graph, program, .frames = age ? age + 3 : 1}, *load_header(context, program), source.data};
}

typedef struct {
    const MetalCheck *metal;
    MetalHost *host;
    Context *memory; // of the frame
    TransferList results;
} Playing;

static kiln_extent tensor_extent(const Tensor *tensor) {
    return (kiln_extent){(uint32_t)tensor->width, (uint32_t)tensor->height};
}

static void read_results(void *user, int dispatches_done) {
    const Playing *playing = user;
    for (int i = 0; i < playing->results.count; i++) {
        const Transfer *transfer = &playing->results.items[i];
        if (transfer->dispatches_done != dispatches_done)
            continue;
        void *bytes = NEW(playing->memory, uint32_t, transfer_bytes(transfer) / 4 + 1);
        metal_host_read(playing->host, transfer->resource, tensor_extent(&transfer->tensor), bytes,
                        transfer_bytes(transfer));
        transfer_unpack(transfer, bytes);
    }
}

static const Tensor *play(void *user, Context *memory, const PlayerFrame *frame) {
    const Playing *whole = user;
    Playing playing = {whole->metal, whole->host, memory};
    for (uint32_t i = 0; i < playing.metal->plan.input_count; i++) {
        Transfer transfer = transfer_for_image(&playing.metal->plan, i);
        transfer.tensor = frame->inputs[i];
        void *bytes = NEW(memory, uint32_t, transfer_bytes(&transfer) / 4 + 1);
        transfer_pack(&transfer, bytes);
        metal_host_write(playing.host, i, tensor_extent(&transfer.tensor), bytes);
    }
    playing.results =
        transfers_for_results(memory, &playing.metal->plan, frame->size, frame->captures, frame->capture_count);
    kiln_frame_settings settings = {extent_of(frame->size.render), extent_of(frame->size.display), frame->parameters,
                                    frame->reset};
    kiln_error error;
    if (metal_host_run(playing.host, &settings, read_results, &playing, &error) != KILN_OK)
        fail(memory, NOWHERE, "%s", error.message);
    return transfer_tensors(memory, playing.results);
}

static void destroy_host(void *host) {
    metal_host_destroy(host);
}

void metal_attach(Context *context, const MetalCheck *metal, Check *check) {
    FrameSize largest = check_largest_size(check);
    kiln_error error;
    MetalHost *host =
        metal_host_create(&metal->plan, metal->source, extent_of(largest.render), extent_of(largest.display), &error);
    if (!host)
        fail(context, NOWHERE, "%s", error.message);
    context_defer(context, destroy_host, host);
    check->play = play;
    check->user = COPY(context, Playing, (&(Playing){metal, host}), 1);
}

typedef struct {
    const MetalCheck *metal;
    Verdict verdict;
} Job;

static void check_job(Context *context, void *argument) {
    Job *job = argument;
    Check check = job->metal->check;
    metal_attach(context, job->metal, &check);
    job->verdict = check_program(job->metal->context, &check);
}

Verdict metal_check(const MetalCheck *metal) {
    Context *scratch = context_child(metal->context);
    Job job = {metal};
    if (!context_try(scratch, check_job, &job))
        APPEND(metal->context, job.verdict.failures, arena_printf(metal->context, "%s", context_error(scratch)));
    context_destroy(scratch);
    return job.verdict;
}
