// Between Tensors and the bytes of a plan's resources, on any API.
#ifndef KILN_CLI_TRANSFER_H
#define KILN_CLI_TRANSFER_H

#include "compiler/compile.h"
#include "ir/interpreter.h"
#include "runtime/kiln_playback.h"

// A value to read back, with the shape that it has in this frame.
typedef struct {
    StoredValue stored;
    int channels, width, height;
} Capture;

// A value on its way between a resource and a Tensor. An image's bytes are [plane][y][x][plane_channels].
typedef struct {
    uint32_t resource;
    int dispatches_done; // when it is read back
    Format format;
    int plane_channels;
    Tensor tensor;
    bool from_buffer; // its planes alternate by rows, where an image's follow each other
} Transfer;

typedef LIST(Transfer) TransferList;

static inline kiln_extent extent_of(const int size[2]) {
    return (kiln_extent){(uint32_t)size[0], (uint32_t)size[1]};
}

// The caller gives it a tensor.
Transfer transfer_for_image(const kiln_plan *plan, uint32_t resource);
// A frame's outputs and then its captures, with new tensors. Fails if a resource cannot hold what is asked of it.
TransferList transfers_for_results(Context *context, const kiln_plan *plan, FrameSize size, const Capture *captures,
                                   int capture_count);
Tensor *transfer_tensors(Context *context, TransferList transfers);
int transfer_planes(const Transfer *transfer);
size_t transfer_bytes(const Transfer *transfer);
// Components that hold no channel get NaN: a kernel must not depend on them.
void transfer_pack(const Transfer *transfer, void *staging);
void transfer_unpack(const Transfer *transfer, const void *staging);

// What the plan's resources and dispatches index. Fails if the plan does not allow the size.
const int32_t *plan_sizes(Context *context, const kiln_plan *plan, FrameSize size);
// Of one copy of the resource, over all its layers.
size_t plan_pixel_bytes(const kiln_plan *plan, uint32_t resource);

#endif
