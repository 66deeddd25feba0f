// Records one frame. Everything that can fail is checked before the first command.
#include "kiln_internal.h"

static const kiln_image *host_image(const kiln_frame *frame, uint32_t resource) {
    return resource < frame->input_count ? &frame->inputs[resource] : &frame->outputs[resource - frame->input_count];
}

// Checks.

static bool share_texels(const kiln_playback *playback, const kiln_frame *frame, uint32_t first, uint32_t second) {
    const kiln_image *a = host_image(frame, first), *b = host_image(frame, second);
    kiln_extent of_a = kiln_playback_extent(playback, first), of_b = kiln_playback_extent(playback, second);
    return a->view == b->view && a->x < b->x + of_b.width && b->x < a->x + of_a.width && a->y < b->y + of_b.height &&
           b->y < a->y + of_a.height;
}

// Checks the frame's images, and puts their placements in its constants.
static kiln_status accept_images(kiln_context *context, const kiln_frame *frame, kiln_error *error) {
    kiln_playback *playback = &context->playback;
    const kiln_plan *plan = playback->info.plan;
    uint32_t inputs = frame->inputs ? frame->input_count : 0, outputs = frame->outputs ? frame->output_count : 0;
    if (frame->input_count != inputs || inputs != plan->input_count || outputs != plan->output_count)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "'%s' takes %u input and %u output images, not %u and %u",
                         plan->model, plan->input_count, plan->output_count, inputs, outputs);
    for (uint32_t i = 0; i < inputs + outputs; i++) {
        const kiln_resource *resource = &plan->resources[i];
        const kiln_image *image = host_image(frame, i);
        kiln_placement placement = {image->x, image->y, !image->flip_y != !frame->flip_y, image->encode_srgb};
        KILN_TRY(kiln_check_image(context, i, image, error));
        KILN_TRY(kiln_playback_place_image(playback, i, (kiln_extent){image->width, image->height}, placement, error));
        for (uint32_t other = 0; i >= inputs && other < i; other++)
            if (share_texels(playback, frame, i, other))
                return kiln_fail(error, KILN_ERROR_IMAGE,
                                 "output '%s' has the same image view as '%s', and overlaps it", resource->name,
                                 plan->resources[other].name);
    }
    return KILN_OK;
}

// Bands.

typedef struct {
    uint32_t first_group, groups; // rows of them
    uint32_t set, block;          // its descriptor set among the frame's, and its block of constants
} Band;

// A frame below the largest size has bands of the same height, and fewer. Returns false past the last.
static bool find_band(const kiln_context *context, uint32_t dispatch, uint32_t index, Band *band) {
    const kiln_banding *banding = &context->bandings[dispatch];
    uint32_t groups = kiln_playback_groups(&context->playback, &context->pipelines->plan->dispatches[dispatch]).height;
    uint32_t first = index * banding->height, rest = groups - first;
    *band = (Band){first, banding->height && banding->height < rest ? banding->height : rest,
                   banding->first_set + index, banding->first_block + index};
    return index < banding->count && first < groups;
}

// Transfers.

static void upload_block(const kiln_context *context, VkCommandBuffer commands, uint32_t block) {
    const kiln_plan *plan = context->pipelines->plan;
    context->pipelines->vk.CmdUpdateBuffer(commands, context->constants.storage.buffer,
                                           (VkDeviceSize)block * kiln_constant_stride(plan), kiln_constant_bytes(plan),
                                           context->playback.constants);
}

static void upload_constants(kiln_context *context, VkCommandBuffer commands) {
    const kiln_plan *plan = context->pipelines->plan;
    upload_block(context, commands, 0);
    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        Band band;
        for (uint32_t k = 0; context->bandings[i].height && find_band(context, i, k, &band); k++) {
            kiln_band_constants(&context->playback, &plan->dispatches[i], band.first_group, context->binding_limit);
            upload_block(context, commands, band.block);
        }
    }
}

static void upload_weights(const kiln_context *context, VkCommandBuffer commands) {
    const kiln_plan *plan = context->pipelines->plan;
    for (VkDeviceSize offset = 0; offset < plan->weight_bytes; offset += KILN_MAX_UPDATE_BYTES) {
        VkDeviceSize rest = plan->weight_bytes - offset;
        context->pipelines->vk.CmdUpdateBuffer(commands, context->weights.storage.buffer, offset,
                                               rest < KILN_MAX_UPDATE_BYTES ? rest : KILN_MAX_UPDATE_BYTES,
                                               plan->weights + offset / 4);
    }
}

static void clear_texture(const kiln_functions *vk, VkCommandBuffer commands, VkImage image) {
    VkImageMemoryBarrier discard = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
        .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
        .oldLayout = VK_IMAGE_LAYOUT_UNDEFINED,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .image = image,
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, VK_REMAINING_ARRAY_LAYERS}};
    vk->CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0, NULL, 0,
                           NULL, 1, &discard);
    VkClearColorValue zero = {{0}};
    vk->CmdClearColorImage(commands, image, VK_IMAGE_LAYOUT_GENERAL, &zero, 1, &discard.subresourceRange);
}

static void clear_textures(const kiln_context *context, VkCommandBuffer commands) {
    for (uint32_t i = 0; i < context->pipelines->plan->resource_count; i++)
        for (uint32_t k = 0; k < context->rings[i].count; k++)
            if (context->rings[i].copies[k].storage.image)
                clear_texture(&context->pipelines->vk, commands, context->rings[i].copies[k].storage.image);
}

// Dispatches.

static VkDescriptorBufferInfo describe_buffer(const kiln_context *context, const kiln_binding *binding,
                                              const Band *band) {
    const kiln_plan *plan = context->pipelines->plan;
    if (binding->kind == KILN_BINDING_CONSTANTS)
        return (VkDescriptorBufferInfo){context->constants.storage.buffer,
                                        (VkDeviceSize)band->block * kiln_constant_stride(plan),
                                        kiln_constant_bytes(plan)};
    if (binding->kind == KILN_BINDING_WEIGHTS_UNIFORM || binding->kind == KILN_BINDING_WEIGHTS_STORAGE)
        return (VkDescriptorBufferInfo){context->weights.storage.buffer, binding->offset, binding->size};
    kiln_buffer_range range = kiln_band_range(&context->playback, binding, band->first_group, context->binding_limit);
    return (VkDescriptorBufferInfo){kiln_context_storage(context, binding->resource, binding->age).buffer, range.offset,
                                    range.bytes};
}

static VkDescriptorImageInfo describe_image(const kiln_context *context, const kiln_frame *frame,
                                            const kiln_binding *binding) {
    const kiln_pipelines *pipelines = context->pipelines;
    VkSampler sampler = binding->kind == KILN_BINDING_FILTER_IMAGE ? pipelines->bilinear : pipelines->nearest;
    const kiln_allocation *own = kiln_context_copy(context, binding->resource, binding->age);
    if (own)
        return (VkDescriptorImageInfo){sampler, own->view, VK_IMAGE_LAYOUT_GENERAL};
    const kiln_image *image = host_image(frame, binding->resource);
    VkImageLayout usual =
        binding->kind == KILN_BINDING_WRITE_IMAGE ? VK_IMAGE_LAYOUT_GENERAL : VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL;
    return (VkDescriptorImageInfo){sampler, image->view, image->layout ? image->layout : usual};
}

static void write_descriptors(const kiln_context *context, const kiln_frame *frame, const kiln_dispatch *dispatch,
                              const Band *band, VkDescriptorSet set) {
    VkWriteDescriptorSet writes[KILN_MAX_BINDINGS];
    VkDescriptorBufferInfo buffers[KILN_MAX_BINDINGS];
    VkDescriptorImageInfo images[KILN_MAX_BINDINGS];
    for (uint32_t i = 0; i < dispatch->binding_count; i++) {
        const kiln_binding *binding = &dispatch->bindings[i];
        VkDescriptorType type = kiln_descriptor_type(binding->kind);
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = set,
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = type};
        if (type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) {
            buffers[i] = describe_buffer(context, binding, band);
            writes[i].pBufferInfo = &buffers[i];
        } else {
            images[i] = describe_image(context, frame, binding);
            writes[i].pImageInfo = &images[i];
        }
    }
    const kiln_pipelines *pipelines = context->pipelines;
    pipelines->vk.UpdateDescriptorSets(pipelines->device.device, dispatch->binding_count, writes, 0, NULL);
}

// `from` and `to` each hold the compute stage, the transfer stage or both.
static void record_barrier(const kiln_functions *vk, VkCommandBuffer commands, VkPipelineStageFlags from,
                           VkPipelineStageFlags to) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    if (from & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_SHADER_WRITE_BIT;
    if (from & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
    if (to & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.dstAccessMask |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_UNIFORM_READ_BIT;
    if (to & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
    vk->CmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

// Returns how many bands it took.
static uint32_t record_dispatch(const kiln_context *context, VkCommandBuffer commands, const kiln_frame *frame,
                                uint32_t index) {
    const kiln_functions *vk = &context->pipelines->vk;
    const kiln_dispatch *dispatch = &context->pipelines->plan->dispatches[index];
    const kiln_pipeline *pipeline = &context->pipelines->kernels[dispatch->kernel];
    const VkDescriptorSet *sets =
        context->sets + context->playback.frame % context->frames_in_flight * context->sets_in_frame;
    uint32_t done = 0;
    for (Band band; find_band(context, index, done, &band); done++) {
        write_descriptors(context, frame, dispatch, &band, sets[band.set]);
        // Bands write different pixels, but through bindings that overlap, which validation would report.
        if (done > 0 || (dispatch->barrier && index > 0))
            record_barrier(vk, commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
        vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
        vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1, &sets[band.set], 0,
                                  NULL);
        vk->CmdDispatch(commands, kiln_playback_groups(&context->playback, dispatch).width, band.groups, 1);
    }
    return done;
}

kiln_status kiln_context_record(kiln_context *context, VkCommandBuffer commands, const kiln_frame *frame,
                                kiln_error *error) {
    if (!context || !commands || !frame)
        return kiln_fail(error, KILN_ERROR_ARGUMENT,
                         "kiln_context_record needs a context, a command buffer and a frame");
    const kiln_functions *vk = &context->pipelines->vk;
    kiln_playback *playback = &context->playback;
    kiln_frame_settings settings = {kiln_from_vulkan(frame->render), kiln_from_vulkan(frame->display),
                                    frame->parameters, frame->reset};
    KILN_TRY(kiln_playback_prepare(playback, &settings, error));
    KILN_TRY(accept_images(context, frame, error));
    kiln_playback_advance(playback);

    // The previous frame may still be reading the constants, and writing what this one reads.
    const VkPipelineStageFlags both = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    record_barrier(vk, commands, both, VK_PIPELINE_STAGE_TRANSFER_BIT);
    if (playback->first)
        upload_weights(context, commands);
    if (playback->clears)
        clear_textures(context, commands);
    upload_constants(context, commands);
    record_barrier(vk, commands, both, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    const int32_t *sizes = playback->sizes;
    context->latest =
        (kiln_report){.render = {(uint32_t)sizes[KILN_RENDER_WIDTH], (uint32_t)sizes[KILN_RENDER_HEIGHT]},
                      .display = {(uint32_t)sizes[KILN_DISPLAY_WIDTH], (uint32_t)sizes[KILN_DISPLAY_HEIGHT]},
                      .frames_since_reset = playback->valid_frames};
    for (uint32_t i = 0; i <= context->pipelines->plan->dispatch_count; i++) {
        if (i > 0)
            context->latest.dispatches += record_dispatch(context, commands, frame, i - 1);
        if (frame->hook)
            frame->hook(frame->user, commands, i);
    }
    return KILN_OK;
}

void kiln_context_restart(kiln_context *context) {
    kiln_playback_restart(&context->playback);
}
