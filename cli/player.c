#include "cli/player.h"

// NaN as one float, and as two halves.
#define POISON_BITS 0x7fc07fc0u
// A bilinear fetch may give a texel outside the picture a weight of zero, so a filtered texture's poison is finite.
#define FILTERED_POISON (-3.0f)

struct Player {
    Context *context;
    Device *device;
    const kiln_plan *plan;
    PlayerOptions options;
    kiln_pipelines *pipelines;
    kiln_context *view;
    DeviceImage *images; // the inputs, then the outputs
    kiln_image *views;   // likewise
    bool *filtered;      // for each resource

    Context *run; // the latest run's memory
    kiln_frame frame;
    bool has_run;
    TransferList results; // the outputs, then the captures
    HostBuffer *staging;  // for each of those
};

// Commands.

static kiln_storage storage_of(const Player *player, uint32_t resource, uint32_t age) {
    if (resource < kiln_host_image_count(player->plan))
        return (kiln_storage){.image = player->images[resource].image};
    return kiln_context_storage(player->view, resource, age);
}

static VkBufferImageCopy image_region(const Transfer *transfer) {
    return (VkBufferImageCopy){
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, (uint32_t)transfer_planes(transfer)},
        .imageExtent = {(uint32_t)transfer->tensor.width, (uint32_t)transfer->tensor.height, 1}};
}

static void record_download(const Player *player, VkCommandBuffer commands, int result) {
    const Transfer *transfer = &player->results.items[result];
    VkBuffer to = player->staging[result].buffer;
    kiln_storage from = storage_of(player, transfer->resource, 0);
    VkBufferImageCopy region = image_region(transfer);
    if (from.image)
        player->device->vk.CmdCopyImageToBuffer(commands, from.image, VK_IMAGE_LAYOUT_GENERAL, to, 1, &region);
    else
        player->device->vk.CmdCopyBuffer(commands, from.buffer, to, 1,
                                         &(VkBufferCopy){.size = transfer_bytes(transfer)});
}

static void record_fill(const Player *player, VkCommandBuffer commands, kiln_storage storage, float value) {
    VkClearColorValue colour = {{value, value, value, value}};
    VkImageSubresourceRange all = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, VK_REMAINING_ARRAY_LAYERS};
    if (storage.image)
        player->device->vk.CmdClearColorImage(commands, storage.image, VK_IMAGE_LAYOUT_GENERAL, &colour, 1, &all);
    else
        player->device->vk.CmdFillBuffer(commands, storage.buffer, 0, VK_WHOLE_SIZE, POISON_BITS);
}

// Everything but the inputs and valid state.
static void record_poison(const Player *player, VkCommandBuffer commands) {
    const kiln_plan *plan = player->plan;
    bool forgotten = !player->has_run || player->frame.reset;
    device_barrier(player->device);
    for (uint32_t i = plan->input_count; i < plan->resource_count; i++)
        for (uint32_t age = 0; age <= (forgotten ? plan->resources[i].history : 0); age++)
            record_fill(player, commands, storage_of(player, i, age), player->filtered[i] ? FILTERED_POISON : NAN);
    device_barrier(player->device);
}

static void after_dispatches(void *user, VkCommandBuffer commands, uint32_t done) {
    const Player *player = user;
    if (done == 0 && player->options.poison)
        record_poison(player, commands);
    for (int i = 0; i < player->results.count; i++)
        if (player->results.items[i].dispatches_done == (int)done) {
            device_barrier(player->device);
            record_download(player, commands, i);
            device_barrier(player->device);
        }
}

// Runs.

static void check(const Player *player, kiln_status status, const kiln_error *error) {
    if (status != KILN_OK)
        fail(player->context, NOWHERE, "%s", error->message);
}

static VkExtent2D extent_from(const int size[2]) {
    return (VkExtent2D){(uint32_t)size[0], (uint32_t)size[1]};
}

static VkExtent2D resource_extent(const kiln_resource *resource, const int32_t *sizes) {
    return extent_from((int[]){sizes[resource->width], sizes[resource->height]});
}

static void destroy_runtime(void *object) {
    Player *player = object;
    kiln_context_destroy(player->view);
    kiln_pipelines_destroy(player->pipelines);
}

Player *player_create(Context *context, Device *device, const kiln_plan *plan, PlayerOptions options) {
    Player *player = NEW(context, Player, 1);
    *player = (Player){.context = context, .device = device, .plan = plan, .options = options};
    context_defer(context, destroy_runtime, player);
    kiln_error error;
    // The images have the plan's formats, so the kernels can run exactly as compiled.
    kiln_device handles = device->handles;
    handles.features &= ~(uint32_t)KILN_FEATURE_WRITE_WITHOUT_FORMAT;
    kiln_pipelines_info pipelines = {.device = &handles, .plan = plan};
    if (options.statistics && device->has_statistics)
        pipelines.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    check(player, kiln_pipelines_create(&pipelines, &player->pipelines, &error), &error);
    kiln_context_info view = {player->pipelines, extent_from(options.largest.render),
                              extent_from(options.largest.display), (uint32_t)options.frames_in_flight,
                              options.max_binding_bytes};
    check(player, kiln_context_create(&view, &player->view, &error), &error);

    const int32_t *sizes = plan_sizes(context, plan, options.largest);
    player->images = NEW(context, DeviceImage, kiln_host_image_count(plan));
    player->views = NEW(context, kiln_image, kiln_host_image_count(plan));
    for (uint32_t i = 0; i < kiln_host_image_count(plan); i++) {
        player->images[i] =
            device_image(context, device, &plan->resources[i], resource_extent(&plan->resources[i], sizes));
        player->views[i] = player->images[i].view;
    }
    player->filtered = NEW(context, bool, plan->resource_count);
    for (const kiln_dispatch *dispatch = plan->dispatches; dispatch < plan->dispatches + plan->dispatch_count;
         dispatch++)
        for (uint32_t i = 0; i < dispatch->binding_count; i++)
            if (dispatch->bindings[i].kind == KILN_BINDING_FILTER_IMAGE)
                player->filtered[dispatch->bindings[i].resource] = true;
    return player;
}

static void record_input(Player *player, VkCommandBuffer commands, uint32_t input, const PlayerFrame *frame,
                         const int32_t *sizes) {
    const kiln_resource *resource = &player->plan->resources[input];
    const DeviceImage *image = &player->images[input];
    const Tensor *tensor = &frame->inputs[input];
    VkExtent2D extent = resource_extent(resource, sizes);
    bool whole = tensor->width == (int)extent.width && tensor->height == (int)extent.height;
    if (tensor->channels != (int)resource->channels || !(whole || frame->repeat_inputs))
        fail(player->context, NOWHERE, "input '%s' is %dx%d with %d channels, but must be %ux%u with %u",
             resource->name, tensor->width, tensor->height, tensor->channels, extent.width, extent.height,
             resource->channels);
    Transfer transfer = transfer_for_image(player->plan, input);
    transfer.tensor = *tensor;
    HostBuffer staging = device_host_buffer(player->run, player->device, transfer_bytes(&transfer));
    transfer_pack(&transfer, staging.data);
    if (player->options.poison) {
        record_fill(player, commands, storage_of(player, input, 0), NAN);
        device_barrier(player->device);
    }
    VkBufferImageCopy region = image_region(&transfer);
    region.bufferRowLength = region.imageExtent.width;
    region.bufferImageHeight = region.imageExtent.height;
    for (int y = 0; y < (int)extent.height; y += tensor->height) {
        for (int x = 0; x < (int)extent.width; x += tensor->width) {
            region.imageOffset = (VkOffset3D){x, y, 0};
            region.imageExtent.width = (uint32_t)min_int(tensor->width, (int)extent.width - x);
            region.imageExtent.height = (uint32_t)min_int(tensor->height, (int)extent.height - y);
            player->device->vk.CmdCopyBufferToImage(commands, staging.buffer, image->image, VK_IMAGE_LAYOUT_GENERAL, 1,
                                                    &region);
        }
    }
}

static void prepare_results(Player *player, const PlayerFrame *frame) {
    player->results = frame->skip_results ? (TransferList){0}
                                          : transfers_for_results(player->run, player->plan, frame->size,
                                                                  frame->captures, frame->capture_count);
    player->staging = NEW(player->run, HostBuffer, player->results.count);
    for (int i = 0; i < player->results.count; i++)
        player->staging[i] = device_host_buffer(player->run, player->device, transfer_bytes(&player->results.items[i]));
}

const Tensor *player_run(Player *player, const PlayerFrame *frame) {
    const kiln_plan *plan = player->plan;
    context_destroy(player->run);
    player->run = context_child(player->context);
    player->frame = (kiln_frame){.render = extent_from(frame->size.render),
                                 .display = extent_from(frame->size.display),
                                 .inputs = player->views,
                                 .outputs = player->views + plan->input_count,
                                 .input_count = plan->input_count,
                                 .output_count = plan->output_count,
                                 .reset = frame->reset};
    if (frame->parameters)
        player->frame.parameters = COPY(player->run, float, frame->parameters, plan->parameter_floats);
    const int32_t *sizes = plan_sizes(player->run, plan, frame->size);
    prepare_results(player, frame);

    VkCommandBuffer commands = device_begin(player->device);
    device_barrier(player->device);
    for (uint32_t i = 0; i < plan->input_count; i++)
        record_input(player, commands, i, frame, sizes);
    device_barrier(player->device);
    player_record(player, commands, after_dispatches, player);
    device_finish(player->device);
    player->has_run = true;
    player->frame.reset = VK_FALSE;
    for (int i = 0; i < player->results.count; i++)
        transfer_unpack(&player->results.items[i], player->staging[i].data);
    return transfer_tensors(player->run, player->results);
}

void player_record(Player *player, VkCommandBuffer commands, void (*hook)(void *, VkCommandBuffer, uint32_t),
                   void *user) {
    player->frame.hook = hook;
    player->frame.user = user;
    kiln_error error;
    check(player, kiln_context_record(player->view, commands, &player->frame, &error), &error);
}

const Tensor *player_output(const Player *player, int output) {
    return &player->results.items[output].tensor;
}

const kiln_pipelines *player_pipelines(const Player *player) {
    return player->pipelines;
}

const kiln_context *player_context(const Player *player) {
    return player->view;
}
