// Lets the C tests be a Metal host: examples/metal's player, on the stand-in device, with one concurrent encoder a
// frame.
#ifndef KILN_TESTS_METAL_HOST_H
#define KILN_TESTS_METAL_HOST_H

#include "runtime/kiln_playback.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MetalHost MetalHost;

const kiln_plan *metal_host_choose(const kiln_plan *const *plans, uint32_t plan_count);
// `source` is all the plan's kernels. NULL on failure.
MetalHost *metal_host_create(const kiln_plan *plan, const char *source, kiln_extent max_render, kiln_extent max_display,
                             kiln_error *error);
void metal_host_destroy(MetalHost *host);

// Texels are [layer][y][x], in the resource's format.
void metal_host_write(MetalHost *host, uint32_t input, kiln_extent extent, const void *texels);
// Likewise for an image; of a buffer, the first `bytes`. It is the copy that the latest frame writes.
void metal_host_read(MetalHost *host, uint32_t resource, kiln_extent extent, void *data, size_t bytes);
// First fills the outputs, and the buffers that hold no valid state, with NaN. Calls `hook` after each dispatch.
kiln_status metal_host_run(MetalHost *host, const kiln_frame_settings *settings,
                           void (*hook)(void *user, int dispatches_done), void *user, kiln_error *error);

#ifdef __cplusplus
}
#endif

#endif
