// Plays a plan on simulated groups: its resources, bindings and barriers.
#include "tests/simulator/simulator.h"

#include "compiler/lower/lower.h"
#include "tests/simulator/group.h"

// One copy of a resource.
typedef struct {
    Bound bound;
    int read_at, written_at; // the count of the plan's barriers before its latest use
} Storage;

typedef struct {
    Context *context;
    const kiln_plan *plan;
    Kernel *const *kernels;
    kiln_playback playback;
    Storage **copies; // for each resource
    int barriers;
} Simulator;

Kernel **simulator_kernels(Context *context, const Program *program) {
    const Schedule *schedule = program->schedule;
    PlanBuilder *plan = plan_begin(context, schedule);
    Kernel **kernels = NEW(context, Kernel *, schedule->kernels.count);
    for (int i = 0; i < schedule->kernels.count; i++) {
        Fusion *fusion = fusion_create(context, schedule, &schedule->kernels.items[i]);
        fusion_size(fusion);
        Lowered lowered = lower_kernel(plan, fusion, program->plan.dispatches[i].name);
        plan_add_dispatch(plan, lowered.dispatch);
        kernels[i] = lowered.kernel;
    }
    return kernels;
}

// Resources.

static Storage *storage_of(const Simulator *simulator, uint32_t resource, uint32_t age) {
    return &simulator->copies[resource][kiln_playback_copy(&simulator->playback, resource, age)];
}

static Scalar *number_at(const Bound *image, int channel, int x, int y) {
    return image->words + 4 * (((int64_t)channel / 4 * image->height + y) * image->width + x) + channel % 4;
}

static void fill(const Bound *bound, int32_t word) {
    for (int64_t i = 0; i < bound->end; i++)
        bound->words[i].i = word;
}

// As a player would leave things at worst. Its own textures it must clear, since they may be filtered.
static void begin_frame(const Simulator *simulator, const Tensor *inputs) {
    const kiln_plan *plan = simulator->plan;
    for (uint32_t i = 0; i < plan->resource_count; i++) {
        bool texture = plan->resources[i].kind == KILN_RESOURCE_TEXTURE;
        for (uint32_t age = 0; age <= (simulator->playback.clears ? plan->resources[i].history : 0); age++)
            fill(&storage_of(simulator, i, age)->bound, texture ? (int32_t)float_bits(-3) : POISON_WORD);
    }
    for (uint32_t i = 0; i < plan->input_count; i++)
        for (int channel = 0; channel < inputs[i].channels; channel++)
            for (int y = 0; y < inputs[i].height; y++)
                for (int x = 0; x < inputs[i].width; x++)
                    number_at(&simulator->copies[i]->bound, channel, x, y)->f = tensor_row(&inputs[i], channel, y)[x];
}

static void read_back(const Simulator *simulator, const Transfer *transfer) {
    const Bound *bound = &storage_of(simulator, transfer->resource, 0)->bound;
    const Tensor *tensor = &transfer->tensor;
    if (transfer->from_buffer) {
        transfer_unpack(transfer, bound->words);
        return;
    }
    for (int channel = 0; channel < tensor->channels; channel++)
        for (int y = 0; y < tensor->height; y++)
            for (int x = 0; x < tensor->width; x++)
                tensor_row(tensor, channel, y)[x] = number_at(bound, channel, x, y)->f;
}

// Dispatches.

static Bound bind(Simulator *simulator, Context *memory, const kiln_dispatch *dispatch, const kiln_binding *binding) {
    const kiln_plan *plan = simulator->plan;
    if (binding->kind == KILN_BINDING_CONSTANTS)
        return (Bound){0};
    if (binding->kind == KILN_BINDING_WEIGHTS_UNIFORM || binding->kind == KILN_BINDING_WEIGHTS_STORAGE)
        return (Bound){COPY(memory, Scalar, plan->weights + binding->offset / 4, binding->size / 4), 0,
                       binding->size / 4};
    Storage *storage = storage_of(simulator, binding->resource, binding->age);
    bool writes = binding->kind == KILN_BINDING_WRITE_BUFFER || binding->kind == KILN_BINDING_WRITE_IMAGE;
    if (storage->written_at == simulator->barriers || (writes && storage->read_at == simulator->barriers))
        fail(memory, NOWHERE, "dispatch %s races with another use of '%s'", dispatch->name,
             plan->resources[binding->resource].name);
    *(writes ? &storage->written_at : &storage->read_at) = simulator->barriers;
    Bound bound = storage->bound;
    bound.stored = writes ? NEW(memory, bool, bound.end) : NULL;
    return bound;
}

// A player may bind no more than these rows.
static void narrow_to_rows(const Simulator *simulator, const kiln_binding *binding, int group, Bound *bound) {
    const kiln_rows *rows = &binding->rows;
    if (!rows->bytes_per_pixel)
        return;
    int64_t width = kiln_playback_size(&simulator->playback, rows->width, binding->age);
    int height = kiln_playback_size(&simulator->playback, rows->height, binding->age);
    int top = floor_divide(group * rows->scale, rows->divide);
    bound->first = max_int(top + rows->first, 0) * width * rows->bytes_per_pixel / 4;
    bound->end = min_int(top + rows->last + 1, height) * width * rows->bytes_per_pixel / 4;
}

static void run_dispatch(Simulator *simulator, const kiln_dispatch *dispatch, const Kernel *kernel) {
    Context *memory = context_child(simulator->context);
    Group *group = group_create(memory, kernel);
    group->constants = simulator->playback.constants;
    simulator->barriers += dispatch->barrier != 0;
    Bound **bound = NEW(memory, Bound *, dispatch->binding_count);
    for (uint32_t i = 0, index = 0; i < dispatch->binding_count; i++) {
        while (kernel->memories.items[index].kind == MEMORY_SHARED)
            index++;
        bound[i] = &group->memories[index++];
        *bound[i] = bind(simulator, memory, dispatch, &dispatch->bindings[i]);
    }
    kiln_extent groups = kiln_playback_groups(&simulator->playback, dispatch);
    for (group->position[1] = 0; group->position[1] < (int)groups.height; group->position[1]++) {
        for (uint32_t i = 0; i < dispatch->binding_count; i++)
            narrow_to_rows(simulator, &dispatch->bindings[i], group->position[1], bound[i]);
        for (group->position[0] = 0; group->position[0] < (int)groups.width; group->position[0]++)
            group_run(group);
    }
    context_destroy(memory);
}

static const Tensor *play(void *user, Context *memory, const PlayerFrame *frame) {
    Simulator *simulator = user;
    const kiln_plan *plan = simulator->plan;
    kiln_frame_settings settings = {extent_of(frame->size.render), extent_of(frame->size.display), frame->parameters,
                                    frame->reset};
    kiln_error error;
    if (kiln_playback_prepare(&simulator->playback, &settings, &error) != KILN_OK)
        fail(memory, NOWHERE, "%s", error.message);
    kiln_playback_advance(&simulator->playback);
    begin_frame(simulator, frame->inputs);
    TransferList results = transfers_for_results(memory, plan, frame->size, frame->captures, frame->capture_count);
    simulator->barriers++;
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        run_dispatch(simulator, &plan->dispatches[i], simulator->kernels[i]);
        for (int k = 0; k < results.count; k++)
            if (results.items[k].dispatches_done == (int)i + 1)
                read_back(simulator, &results.items[k]);
    }
    return transfer_tensors(memory, results);
}

static Bound allocate(const Simulator *simulator, uint32_t index) {
    const kiln_resource *resource = &simulator->plan->resources[index];
    kiln_extent extent = kiln_playback_capacity(&simulator->playback, index);
    int64_t words = resource->kind == KILN_RESOURCE_BUFFER
                        ? (int64_t)kiln_playback_buffer_bytes(&simulator->playback, index) / 4
                        : (int64_t)4 * extent.width * extent.height * resource->layers;
    return (Bound){
        NEW(simulator->context, Scalar, words), 0, words, (int)extent.width, (int)extent.height, (int)resource->layers};
}

void simulator_attach(Context *context, Check *check, Kernel *const *kernels) {
    const kiln_plan *plan = &check->program->plan;
    Simulator *simulator = NEW(context, Simulator, 1);
    *simulator = (Simulator){context, plan, kernels, .copies = NEW(context, Storage *, plan->resource_count)};
    FrameSize largest = check_largest_size(check);
    kiln_playback_info info = {plan, extent_of(largest.render), extent_of(largest.display)};
    kiln_error error;
    if (kiln_playback_init(&simulator->playback, &info, NEW(context, uint32_t, kiln_playback_words(plan)), &error))
        fail(context, NOWHERE, "%s", error.message);
    for (uint32_t i = 0; i < plan->resource_count; i++) {
        simulator->copies[i] = NEW(context, Storage, plan->resources[i].history + 1);
        for (uint32_t copy = 0; copy <= plan->resources[i].history; copy++)
            simulator->copies[i][copy].bound = allocate(simulator, i);
    }
    check->play = play;
    check->user = simulator;
}
