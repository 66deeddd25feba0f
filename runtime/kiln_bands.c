// Bands of rows. A binding starts at the first row that its band touches, and is as long as it may be.
#include "kiln_bands.h"

#include <inttypes.h>
#include <stdbool.h>

static bool binds_buffer(const kiln_binding *binding) {
    return binding->kind == KILN_BINDING_READ_BUFFER || binding->kind == KILN_BINDING_WRITE_BUFFER;
}

// Saturates far above any device's limit.
static uint64_t row_bytes(const kiln_playback *playback, const kiln_binding *binding) {
    uint64_t width = (uint32_t)kiln_playback_size(playback, binding->rows.width, binding->age);
    return width * binding->rows.bytes_per_pixel < UINT32_MAX ? width * binding->rows.bytes_per_pixel : UINT32_MAX;
}

static uint32_t row_count(const kiln_playback *playback, const kiln_binding *binding) {
    return (uint32_t)kiln_playback_size(playback, binding->rows.height, binding->age);
}

static uint64_t used_bytes(const kiln_playback *playback, const kiln_binding *binding) {
    return binding->rows.bytes_per_pixel ? row_bytes(playback, binding) * row_count(playback, binding)
                                         : kiln_playback_buffer_bytes(playback, binding->resource);
}

// The most rows of groups whose pixels fit in a binding, wherever they start; 0 if none do.
static uint64_t groups_that_fit(const kiln_playback *playback, const kiln_binding *binding, uint64_t limit) {
    const kiln_rows *rows = &binding->rows;
    if (!rows->bytes_per_pixel || limit < KILN_BINDING_ALIGNMENT)
        return 0;
    uint64_t room = (limit - KILN_BINDING_ALIGNMENT) / row_bytes(playback, binding);
    uint64_t reach = (uint64_t)((int64_t)rows->last - rows->first + 1);
    return room < reach ? 0 : 1 + (room - reach) * (uint64_t)rows->divide / (uint64_t)rows->scale;
}

kiln_status kiln_band_height(const kiln_playback *playback, const kiln_dispatch *dispatch, uint64_t limit,
                             uint32_t *height, kiln_error *error) {
    *height = 0;
    for (uint32_t i = 0; i < dispatch->binding_count; i++) {
        const kiln_binding *binding = &dispatch->bindings[i];
        if (!binds_buffer(binding) || used_bytes(playback, binding) <= limit)
            continue;
        uint64_t groups = groups_that_fit(playback, binding, limit);
        if (!groups)
            return kiln_fail(error, KILN_ERROR_SIZE,
                             "at %ux%u, one row of the groups of '%s' needs more of buffer '%s' than the %" PRIu64
                             " bytes that a binding may have",
                             playback->info.max_render.width, playback->info.max_render.height, dispatch->name,
                             playback->info.plan->resources[binding->resource].name, limit);
        if (!*height || groups < *height)
            *height = groups < INT32_MAX ? (uint32_t)groups : INT32_MAX;
    }
    return KILN_OK;
}

kiln_buffer_range kiln_band_range(const kiln_playback *playback, const kiln_binding *binding, uint32_t first_group,
                                  uint64_t limit) {
    const kiln_rows *rows = &binding->rows;
    uint64_t offset = 0, size = kiln_playback_buffer_bytes(playback, binding->resource);
    if (rows->bytes_per_pixel && used_bytes(playback, binding) > limit) {
        int64_t row = (int64_t)first_group * rows->scale / rows->divide + rows->first;
        offset = row > 0 ? (uint64_t)row * row_bytes(playback, binding) : 0;
        // The last groups may lie wholly below a short tensor, and then touch none of it.
        offset = (offset < size ? offset : size - 1) / KILN_BINDING_ALIGNMENT * KILN_BINDING_ALIGNMENT;
    }
    return (kiln_buffer_range){offset, size - offset < limit ? size - offset : limit};
}

void kiln_band_constants(kiln_playback *playback, const kiln_dispatch *dispatch, uint32_t first_group, uint64_t limit) {
    const kiln_plan *plan = playback->info.plan;
    for (uint32_t i = 0; i < plan->constant_count; i++) {
        uint32_t index = plan->constants[i].index;
        if (plan->constants[i].kind == KILN_CONSTANT_FIRST_GROUP)
            playback->constants[i] = first_group;
        else if (plan->constants[i].kind == KILN_CONSTANT_BINDING_START && index < dispatch->binding_count &&
                 binds_buffer(&dispatch->bindings[index]))
            playback->constants[i] =
                (uint32_t)(kiln_band_range(playback, &dispatch->bindings[index], first_group, limit).offset / 16);
    }
}
