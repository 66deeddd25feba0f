#include "cli/transfer.h"

#include "cli/image.h"

const int32_t *plan_sizes(Context *context, const kiln_plan *plan, FrameSize size) {
    int32_t *sizes = NEW(context, int32_t, KILN_SIZE_GIVEN + plan->formula_count);
    kiln_error error;
    if (kiln_compute_sizes(plan, extent_of(size.render), extent_of(size.display), sizes, &error) != KILN_OK)
        fail(context, NOWHERE, "%s", error.message);
    return sizes;
}

Transfer transfer_for_image(const kiln_plan *plan, uint32_t resource) {
    static const struct {
        Format format;
        int channels;
    } texels[] = {[KILN_FORMAT_NONE] = {FORMAT_FLOAT32, 1},    [KILN_FORMAT_R32F] = {FORMAT_FLOAT32, 1},
                  [KILN_FORMAT_RG32F] = {FORMAT_FLOAT32, 2},   [KILN_FORMAT_RGBA32F] = {FORMAT_FLOAT32, 4},
                  [KILN_FORMAT_R16F] = {FORMAT_FLOAT16, 1},    [KILN_FORMAT_RG16F] = {FORMAT_FLOAT16, 2},
                  [KILN_FORMAT_RGBA16F] = {FORMAT_FLOAT16, 4}, [KILN_FORMAT_R8] = {FORMAT_UNORM8, 1},
                  [KILN_FORMAT_RG8] = {FORMAT_UNORM8, 2},      [KILN_FORMAT_RGBA8] = {FORMAT_UNORM8, 4}};
    kiln_format format = plan->resources[resource].format;
    return (Transfer){.resource = resource, .format = texels[format].format, .plane_channels = texels[format].channels};
}

static size_t plane_pixels(const Transfer *transfer) {
    return (size_t)transfer->tensor.width * (size_t)transfer->tensor.height;
}

int transfer_planes(const Transfer *transfer) {
    return ceil_divide(transfer->tensor.channels, transfer->plane_channels);
}

size_t transfer_bytes(const Transfer *transfer) {
    size_t number = transfer->format == FORMAT_FLOAT32 ? 4 : transfer->format == FORMAT_FLOAT16 ? 2 : 1;
    return (size_t)transfer_planes(transfer) * plane_pixels(transfer) * (size_t)transfer->plane_channels * number;
}

size_t plan_pixel_bytes(const kiln_plan *plan, uint32_t resource) {
    if (plan->resources[resource].kind == KILN_RESOURCE_BUFFER)
        return plan->resources[resource].bytes_per_pixel;
    Transfer texel = transfer_for_image(plan, resource);
    texel.tensor = (Tensor){texel.plane_channels, 1, 1};
    return plan->resources[resource].layers * transfer_bytes(&texel);
}

// Where the first number of a channel's row lies in the staging buffer.
static size_t row_start(const Transfer *transfer, int channel, int y) {
    int plane = channel / transfer->plane_channels;
    int row = transfer->from_buffer ? y * transfer_planes(transfer) + plane : plane * transfer->tensor.height + y;
    size_t step = (size_t)transfer->plane_channels;
    return (size_t)row * (size_t)transfer->tensor.width * step + (size_t)channel % step;
}

static void store_number(void *data, Format format, size_t at, float value) {
    if (format == FORMAT_FLOAT32)
        ((float *)data)[at] = value;
    else if (format == FORMAT_FLOAT16)
        ((uint16_t *)data)[at] = half_from_float(value);
    else
        ((uint8_t *)data)[at] = (uint8_t)unorm_from_float(value, 255);
}

static float load_number(const void *data, Format format, size_t at) {
    return format == FORMAT_FLOAT32   ? ((const float *)data)[at]
           : format == FORMAT_FLOAT16 ? half_to_float(((const uint16_t *)data)[at])
                                      : (float)((const uint8_t *)data)[at] / 255;
}

void transfer_pack(const Transfer *transfer, void *staging) {
    size_t pixels = plane_pixels(transfer), step = (size_t)transfer->plane_channels;
    for (int channel = 0; channel < transfer_planes(transfer) * transfer->plane_channels; channel++) {
        size_t start = row_start(transfer, channel, 0);
        for (size_t i = 0; i < pixels; i++)
            store_number(staging, transfer->format, start + i * step,
                         channel < transfer->tensor.channels ? transfer->tensor.data[(size_t)channel * pixels + i]
                                                             : NAN);
    }
}

void transfer_unpack(const Transfer *transfer, const void *staging) {
    size_t width = (size_t)transfer->tensor.width, step = (size_t)transfer->plane_channels;
    float *next = transfer->tensor.data;
    for (int channel = 0; channel < transfer->tensor.channels; channel++) {
        for (int y = 0; y < transfer->tensor.height; y++) {
            size_t start = row_start(transfer, channel, y);
            for (size_t x = 0; x < width; x++)
                *next++ = load_number(staging, transfer->format, start + x * step);
        }
    }
}

static Transfer transfer_for_capture(Context *context, const kiln_plan *plan, Capture capture, const int32_t *sizes) {
    uint32_t index = (uint32_t)capture.stored.resource;
    const kiln_resource *resource = &plan->resources[index];
    kiln_extent room = {(uint32_t)sizes[resource->width], (uint32_t)sizes[resource->height]};
    bool buffer = resource->kind == KILN_RESOURCE_BUFFER;
    Transfer transfer = transfer_for_image(plan, index);
    if (buffer) {
        transfer.from_buffer = true;
        transfer.format = capture.stored.half ? FORMAT_FLOAT16 : FORMAT_FLOAT32;
        transfer.plane_channels = max_int(capture.stored.plane_channels, 1);
    }
    transfer.tensor = tensor_create(context, capture.channels, capture.width, capture.height);
    if (buffer ? transfer_bytes(&transfer) > (size_t)room.width * room.height * resource->bytes_per_pixel
               : capture.width > (int)room.width || capture.height > (int)room.height ||
                     transfer_planes(&transfer) > (int)resource->layers)
        fail(context, NOWHERE, "the plan's resource '%s' cannot hold %d channels of %dx%d", resource->name,
             capture.channels, capture.width, capture.height);
    bool lasts = resource->kind == KILN_RESOURCE_OUTPUT || resource->history > 0;
    transfer.dispatches_done = lasts ? (int)plan->dispatch_count : capture.stored.dispatch + 1;
    return transfer;
}

TransferList transfers_for_results(Context *context, const kiln_plan *plan, FrameSize size, const Capture *captures,
                                   int capture_count) {
    const int32_t *sizes = plan_sizes(context, plan, size);
    TransferList transfers = {0};
    for (uint32_t i = plan->input_count; i < kiln_host_image_count(plan); i++) {
        const kiln_resource *output = &plan->resources[i];
        Capture whole = {{.resource = (int)i}, (int)output->channels, sizes[output->width], sizes[output->height]};
        APPEND(context, transfers, transfer_for_capture(context, plan, whole, sizes));
    }
    for (int i = 0; i < capture_count; i++)
        APPEND(context, transfers, transfer_for_capture(context, plan, captures[i], sizes));
    return transfers;
}

Tensor *transfer_tensors(Context *context, TransferList transfers) {
    Tensor *tensors = NEW(context, Tensor, transfers.count);
    for (int i = 0; i < transfers.count; i++)
        tensors[i] = transfers.items[i].tensor;
    return tensors;
}
