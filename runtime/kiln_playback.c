// Sizes, constants and history from frame to frame. Nothing here knows a graphics API.
#include "kiln_playback.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_SIDE = 32768, USUAL_MAX_GROUPS = 65535 };

kiln_status kiln_fail(kiln_error *error, kiln_status status, const char *format, ...) {
    if (!error)
        return status;
    error->status = status;
    error->vulkan = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}

kiln_status kiln_check_version(const kiln_plan *plan, kiln_error *error) {
    if (!plan)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "there is no plan");
    if (plan->version != KILN_PLAN_VERSION)
        return kiln_fail(error, KILN_ERROR_PLAN, "the plan has version %u, but this runtime plays version %d",
                         plan->version, KILN_PLAN_VERSION);
    return plan->model && plan->profile ? KILN_OK : kiln_fail(error, KILN_ERROR_PLAN, "the plan has no name");
}

static bool is_for_another(uint32_t wanted, uint32_t actual) {
    return wanted && wanted != actual;
}

// Tuning compares schedules of one profile, so it says nothing of the others.
int kiln_plan_rank(const kiln_plan *plan, uint32_t vendor_id, uint32_t device_id) {
    const kiln_requirements *needs = &plan->requirements;
    if (is_for_another(needs->vendor_id, vendor_id) || is_for_another(plan->tuned_vendor_id, vendor_id) ||
        is_for_another(plan->tuned_device_id, device_id))
        return 0;
    return 1 + 16 * (needs->vendor_id != 0) + 8 * (needs->matrix[0] != 0) + 4 * (needs->float16 != 0) +
           2 * (plan->tuned_device_id != 0) + (plan->tuned_vendor_id != 0);
}

// External weights.

static kiln_status refuse_weights(const kiln_plan *plan, const char *fault, kiln_error *error) {
    return kiln_fail(error, KILN_ERROR_WEIGHTS, "the file given as %s of '%s' %s", plan->weights_file, plan->model,
                     fault);
}

static kiln_status check_weights_header(const kiln_plan *plan, const void *file, size_t size, kiln_error *error) {
    const kiln_weights_header *header = file;
    if (size >= sizeof header->magic && memcmp(file, KILN_WEIGHTS_MAGIC, sizeof header->magic) != 0)
        return refuse_weights(plan, "is not a Kiln weights file", error);
    if (size < sizeof *header)
        return refuse_weights(plan, "is cut short", error);
    if (header->version != KILN_WEIGHTS_VERSION)
        return refuse_weights(plan, "has a version that this runtime does not read", error);
    if (strncmp(header->fingerprint, plan->fingerprint, sizeof header->fingerprint) != 0)
        return kiln_fail(error, KILN_ERROR_WEIGHTS,
                         "these weights are for other kernels: they were written as %.56s for %.16s, and '%s' needs %s "
                         "for %s. After retraining, compile with --keep",
                         header->name, header->fingerprint, plan->model, plan->weights_file, plan->fingerprint);
    if (size - sizeof *header < plan->weight_bytes)
        return refuse_weights(plan, "is cut short", error);
    if (size - sizeof *header > plan->weight_bytes || header->weight_bytes != plan->weight_bytes)
        return refuse_weights(plan, "is damaged: its length is wrong", error);
    return KILN_OK;
}

kiln_status kiln_load_weights(kiln_plan *plan, const void *file, size_t size, kiln_error *error) {
    KILN_TRY(kiln_check_version(plan, error));
    if (!kiln_has_external_weights(plan) || !plan->weights_file)
        return kiln_fail(error, KILN_ERROR_WEIGHTS, "'%s' was not compiled with --weights external", plan->model);
    if (!file || (uintptr_t)file % sizeof(uint32_t))
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "kiln_load_weights needs a file's bytes, aligned to 4");
    KILN_TRY(check_weights_header(plan, file, size, error));
    const kiln_weights_header *header = file;
    const uint32_t *words = (const uint32_t *)(header + 1);
    if (kiln_weights_checksum(words, plan->weight_bytes / 4) != header->checksum)
        return refuse_weights(plan, "is damaged: its checksum is wrong", error);
    plan->weights = words;
    return KILN_OK;
}

kiln_status kiln_check_weights(const kiln_plan *plan, kiln_error *error) {
    if (plan->weights || !plan->weight_bytes)
        return KILN_OK;
    return kiln_fail(error, KILN_ERROR_WEIGHTS, "'%s' has no weights yet: give their file to kiln_load_weights()",
                     plan->model);
}

// Sizes.

// Operands are within ±INT32_MAX, so nothing here overflows.
static int64_t evaluate(const kiln_formula *formula, const int32_t *sizes) {
    int64_t a = sizes[formula->a], b = sizes[formula->b];
    if (formula->kind == KILN_FORMULA_MAX)
        return a > b ? a : b;
    int64_t sum = formula->scale_a * a + formula->scale_b * b + formula->add;
    return sum / formula->divide - (sum % formula->divide < 0);
}

static kiln_status check_given(const char *what, kiln_extent size, kiln_error *error) {
    if (size.width >= 1 && size.height >= 1 && size.width <= MAX_SIDE && size.height <= MAX_SIDE)
        return KILN_OK;
    return kiln_fail(error, KILN_ERROR_SIZE, "the %s size is %ux%u; each side must be from 1 to %d", what, size.width,
                     size.height, MAX_SIDE);
}

static kiln_status refuse_size(const kiln_plan *plan, kiln_extent render, const char *fault, kiln_error *error) {
    return kiln_fail(error, KILN_ERROR_SIZE, "a render size of %ux%u is too %s for '%s'", render.width, render.height,
                     fault, plan->model);
}

kiln_status kiln_compute_sizes(const kiln_plan *plan, kiln_extent render, kiln_extent display, int32_t *sizes,
                               kiln_error *error) {
    if (!plan->uses_display)
        display = render;
    KILN_TRY(check_given("render", render, error));
    KILN_TRY(check_given("display", display, error));
    sizes[KILN_RENDER_WIDTH] = (int32_t)render.width;
    sizes[KILN_RENDER_HEIGHT] = (int32_t)render.height;
    sizes[KILN_DISPLAY_WIDTH] = (int32_t)display.width;
    sizes[KILN_DISPLAY_HEIGHT] = (int32_t)display.height;
    for (uint32_t i = 0; i < KILN_SIZE_GIVEN; i++)
        if (plan->fixed_size[i] && plan->fixed_size[i] != (uint32_t)sizes[i])
            return kiln_fail(error, KILN_ERROR_SIZE, "the model runs only at a %s %s of %u, not %d",
                             i < KILN_DISPLAY_WIDTH ? "render" : "display", i % 2 ? "height" : "width",
                             plan->fixed_size[i], sizes[i]);
    for (uint32_t i = 0; i < plan->formula_count; i++) {
        int64_t size = evaluate(&plan->formulas[i], sizes);
        if (size > INT32_MAX || size < -INT32_MAX)
            return refuse_size(plan, render, "large", error);
        sizes[KILN_SIZE_GIVEN + i] = (int32_t)size;
    }
    for (uint32_t i = 0; i < plan->extent_count; i++)
        if (sizes[plan->extents[i]] < 1 || sizes[plan->extents[i]] > MAX_SIDE)
            return refuse_size(plan, render, sizes[plan->extents[i]] < 1 ? "small" : "large", error);
    for (uint32_t i = 0; i < plan->resource_count; i++)
        if (sizes[plan->resources[i].width] < 1 || sizes[plan->resources[i].height] < 1)
            return refuse_size(plan, render, "small", error);
    return KILN_OK;
}

static kiln_extent extent_in(const kiln_resource *resource, const int32_t *sizes) {
    return (kiln_extent){(uint32_t)sizes[resource->width], (uint32_t)sizes[resource->height]};
}

static kiln_status compute_dispatchable_sizes(const kiln_playback_info *info, kiln_extent render, kiln_extent display,
                                              int32_t *sizes, kiln_error *error) {
    KILN_TRY(kiln_compute_sizes(info->plan, render, display, sizes, error));
    for (uint32_t i = 0; i < info->plan->dispatch_count; i++) {
        const kiln_dispatch *dispatch = &info->plan->dispatches[i];
        for (int axis = 0; axis < 2; axis++) {
            int32_t groups = sizes[dispatch->groups[axis]];
            uint32_t limit = info->max_groups[axis] ? info->max_groups[axis] : USUAL_MAX_GROUPS;
            if (groups < 0 || (uint32_t)groups > limit)
                return kiln_fail(error, KILN_ERROR_SIZE,
                                 "'%s' needs %d groups on an axis, but the device's limit is %u", dispatch->name,
                                 groups, limit);
        }
    }
    return KILN_OK;
}

// A view.

static size_t size_count(const kiln_plan *plan) {
    return KILN_SIZE_GIVEN + (size_t)plan->formula_count;
}

static uint32_t count_size_rows(const kiln_plan *plan) {
    uint32_t rows = 2;
    for (uint32_t i = 0; i < plan->constant_count; i++)
        if (plan->constants[i].age + 2 > rows)
            rows = plan->constants[i].age + 2;
    return rows;
}

size_t kiln_playback_words(const kiln_plan *plan) {
    return kiln_constant_bytes(plan) / 4 + (1 + count_size_rows(plan)) * size_count(plan);
}

kiln_status kiln_playback_init(kiln_playback *playback, const kiln_playback_info *info, uint32_t *words,
                               kiln_error *error) {
    const kiln_plan *plan = info->plan;
    KILN_TRY(kiln_check_version(plan, error));
    KILN_TRY(kiln_check_weights(plan, error));
    memset(words, 0, kiln_playback_words(plan) * sizeof *words);
    int32_t *sizes = (int32_t *)words + kiln_constant_bytes(plan) / 4;
    *playback = (kiln_playback){.info = *info,
                                .sizes = sizes,
                                .constants = words,
                                .largest_sizes = sizes,
                                .recent_sizes = sizes + size_count(plan),
                                .size_rows = count_size_rows(plan)};
    return compute_dispatchable_sizes(info, info->max_render, info->max_display, sizes, error);
}

kiln_extent kiln_playback_capacity(const kiln_playback *playback, uint32_t resource) {
    return extent_in(&playback->info.plan->resources[resource], playback->largest_sizes);
}

uint64_t kiln_playback_buffer_bytes(const kiln_playback *playback, uint32_t resource) {
    kiln_extent extent = kiln_playback_capacity(playback, resource);
    uint64_t pixels = (uint64_t)extent.width * extent.height;
    return ((pixels < UINT32_MAX ? pixels : UINT32_MAX) * playback->info.plan->resources[resource].bytes_per_pixel +
            15) /
           16 * 16;
}

// Frames.

static int32_t *sizes_of(const kiln_playback *playback, uint64_t frame) {
    return playback->recent_sizes + (size_t)(frame % playback->size_rows) * size_count(playback->info.plan);
}

static bool exceeds(kiln_extent extent, kiln_extent limit) {
    return extent.width > limit.width || extent.height > limit.height;
}

// Replaces a size of zero with the maximum.
static kiln_status resolve_size(const char *what, kiln_extent *size, kiln_extent maximum, kiln_error *error) {
    if (!size->width && !size->height)
        *size = maximum;
    if (exceeds(*size, maximum))
        return kiln_fail(error, KILN_ERROR_SIZE, "the %s size is %ux%u, but the context was made for at most %ux%u",
                         what, size->width, size->height, maximum.width, maximum.height);
    return KILN_OK;
}

static kiln_status compute_frame_sizes(const kiln_playback *playback, const kiln_frame_settings *settings,
                                       int32_t *sizes, kiln_error *error) {
    const kiln_plan *plan = playback->info.plan;
    kiln_extent render = settings->render, display = settings->display;
    KILN_TRY(resolve_size("render", &render, playback->info.max_render, error));
    if (plan->uses_display)
        KILN_TRY(resolve_size("display", &display, playback->info.max_display, error));
    KILN_TRY(compute_dispatchable_sizes(&playback->info, render, display, sizes, error));
    for (uint32_t i = kiln_host_image_count(plan); i < plan->resource_count; i++)
        if (exceeds(extent_in(&plan->resources[i], sizes), kiln_playback_capacity(playback, i)))
            return kiln_fail(error, KILN_ERROR_SIZE, "at %ux%u, '%s' is larger than at the context's maximum size",
                             render.width, render.height, plan->resources[i].name);
    return KILN_OK;
}

// One NaN would reach every pixel. A test of bits, because hosts often build with fast math.
static kiln_status check_parameters(const kiln_plan *plan, const float *parameters, kiln_error *error) {
    for (uint32_t i = 0; parameters && i < plan->parameter_count; i++) {
        const kiln_parameter *parameter = &plan->parameters[i];
        for (uint32_t k = 0; k < parameter->count; k++) {
            uint32_t bits;
            memcpy(&bits, &parameters[parameter->offset + k], sizeof bits);
            if ((bits & 0x7f800000u) == 0x7f800000u)
                return kiln_fail(error, KILN_ERROR_ARGUMENT, "parameter '%s' is NaN or infinite", parameter->name);
        }
    }
    return KILN_OK;
}

int32_t kiln_playback_size(const kiln_playback *playback, uint32_t size, uint32_t age) {
    if (!playback->prepared)
        return playback->largest_sizes[size];
    return age <= playback->remembered ? sizes_of(playback, playback->prepared - age)[size] : 0;
}

static void fill_constants(const kiln_playback *playback, const float *parameters) {
    const kiln_plan *plan = playback->info.plan;
    for (uint32_t i = 0; i < plan->constant_count; i++) {
        const kiln_constant *constant = &plan->constants[i];
        uint32_t *word = &playback->constants[i];
        if (constant->kind == KILN_CONSTANT_PARAMETER) {
            memcpy(word, &parameters[constant->index], sizeof *word);
        } else if (constant->kind == KILN_CONSTANT_SIZE) {
            *word = (uint32_t)kiln_playback_size(playback, constant->index, constant->age);
        } else if (constant->kind >= KILN_CONSTANT_IMAGE_LEFT) {
            *word = 0;
        } else {
            kiln_extent extent = kiln_playback_capacity(playback, constant->index);
            float inverse = 1 / (float)(constant->kind == KILN_CONSTANT_INVERSE_WIDTH ? extent.width : extent.height);
            memcpy(word, &inverse, sizeof *word);
        }
    }
}

kiln_status kiln_playback_prepare(kiln_playback *playback, const kiln_frame_settings *settings, kiln_error *error) {
    const kiln_plan *plan = playback->info.plan;
    int32_t *sizes = sizes_of(playback, playback->frame + 1);
    KILN_TRY(compute_frame_sizes(playback, settings, sizes, error));
    KILN_TRY(check_parameters(plan, settings->parameters, error));
    playback->sizes = sizes;
    playback->first = playback->valid_frames == 0;
    playback->clears = playback->first || settings->reset;
    playback->prepared = playback->frame + 1;
    playback->remembered = playback->clears ? 0 : playback->valid_frames;
    fill_constants(playback, settings->parameters ? settings->parameters : plan->parameter_defaults);
    return KILN_OK;
}

kiln_extent kiln_playback_extent(const kiln_playback *playback, uint32_t resource) {
    return extent_in(&playback->info.plan->resources[resource], playback->sizes);
}

static const char *role_of(const kiln_resource *image) {
    return image->kind == KILN_RESOURCE_INPUT ? "input" : "output";
}

kiln_status kiln_playback_check_image(const kiln_playback *playback, uint32_t resource, kiln_extent extent,
                                      uint32_t layers, uint32_t partial, kiln_error *error) {
    const kiln_resource *image = &playback->info.plan->resources[resource];
    const char *role = role_of(image);
    kiln_extent picture = kiln_playback_extent(playback, resource);
    bool too_small = exceeds(picture, extent);
    if (too_small || (!partial && exceeds(extent, picture)))
        return kiln_fail(error, KILN_ERROR_IMAGE, "%s '%s' is %ux%u in this frame, but its image is %ux%u%s", role,
                         image->name, picture.width, picture.height, extent.width, extent.height,
                         too_small ? "" : "; set `partial` to use only a part of it");
    if (layers != image->layers)
        return kiln_fail(error, KILN_ERROR_IMAGE, "%s '%s' needs a view with a layer count of %u, not %u", role,
                         image->name, image->layers, layers);
    return KILN_OK;
}

kiln_status kiln_playback_place_image(kiln_playback *playback, uint32_t resource, kiln_extent extent,
                                      kiln_placement placement, kiln_error *error) {
    const kiln_plan *plan = playback->info.plan;
    const kiln_resource *image = &plan->resources[resource];
    kiln_extent picture = kiln_playback_extent(playback, resource);
    if ((uint64_t)placement.x + picture.width > extent.width || (uint64_t)placement.y + picture.height > extent.height)
        return kiln_fail(error, KILN_ERROR_IMAGE,
                         "%s '%s' is %ux%u in this frame, so at (%u, %u) it leaves its %ux%u image", role_of(image),
                         image->name, picture.width, picture.height, placement.x, placement.y, extent.width,
                         extent.height);
    if (placement.encode_srgb && !kiln_can_encode_srgb(image))
        return kiln_fail(error, KILN_ERROR_IMAGE,
                         "%s '%s' cannot be encoded as sRGB: that is for an output of up to four channels that the "
                         "model declares as float16 or float32",
                         role_of(image), image->name);
    // In the order of the constants' kinds.
    const uint32_t words[] = {placement.x, placement.y + (placement.flip_y ? picture.height - 1 : 0),
                              placement.flip_y != 0, placement.encode_srgb != 0};
    for (uint32_t i = 0; i < plan->constant_count; i++) {
        const kiln_constant *constant = &plan->constants[i];
        if (constant->kind >= KILN_CONSTANT_IMAGE_LEFT && constant->kind <= KILN_CONSTANT_IMAGE_SRGB &&
            constant->index == resource)
            playback->constants[i] = words[constant->kind - KILN_CONSTANT_IMAGE_LEFT];
    }
    return KILN_OK;
}

void kiln_playback_advance(kiln_playback *playback) {
    playback->frame++;
    playback->valid_frames = playback->clears ? 1 : playback->valid_frames + 1;
}

uint32_t kiln_playback_copy(const kiln_playback *playback, uint32_t resource, uint32_t age) {
    uint32_t copies = playback->info.plan->resources[resource].history + 1;
    return (uint32_t)((playback->frame + copies - age) % copies);
}

kiln_extent kiln_playback_groups(const kiln_playback *playback, const kiln_dispatch *dispatch) {
    return (kiln_extent){(uint32_t)playback->sizes[dispatch->groups[0]],
                         (uint32_t)playback->sizes[dispatch->groups[1]]};
}

void kiln_playback_restart(kiln_playback *playback) {
    playback->valid_frames = 0;
}
