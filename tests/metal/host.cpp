// The tests' Metal host. Its images are made at the largest size, with a margin of NaN above and left of the picture.
#include "tests/metal/host.h"

#include "examples/metal/kiln_metal.hpp"

#include <cstring>

constexpr kiln_placement margin = {2, 1, 0, 0};

struct MetalHost {
    NS::SharedPtr<NS::AutoreleasePool> pool = NS::TransferPtr(NS::AutoreleasePool::alloc()->init());
    NS::SharedPtr<MTL::Device> device = NS::TransferPtr(MTL::CreateSystemDefaultDevice());
    NS::SharedPtr<MTL::CommandQueue> queue = NS::TransferPtr(device->newCommandQueue());
    kiln::MetalPipelines pipelines;
    kiln::MetalView view;
    std::vector<NS::SharedPtr<MTL::Texture>> textures;
    std::vector<kiln::MetalImage> images;
};

const kiln_plan *metal_host_choose(const kiln_plan *const *plans, uint32_t plan_count) {
    return kiln::choose_metal_plan(MetalHost().device.get(), plans, plan_count);
}

MetalHost *metal_host_create(const kiln_plan *plan, const char *source, kiln_extent max_render, kiln_extent max_display,
                             kiln_error *error) {
    auto host = std::make_unique<MetalHost>();
    auto library = kiln::compile_metal(host->device.get(), source, error);
    if (!library || host->pipelines.create(host->device.get(), plan, library.get(), error) != KILN_OK ||
        host->view.create(&host->pipelines, max_render, max_display, error) != KILN_OK)
        return nullptr;
    for (uint32_t i = 0; i < kiln_host_image_count(plan); i++) {
        const kiln_resource &resource = plan->resources[i];
        kiln_extent extent = kiln_playback_capacity(&host->view.playback(), i);
        auto *descriptor = kiln::describe_texture(resource, {margin.x + extent.width, margin.y + extent.height});
        host->textures.push_back(NS::TransferPtr(host->device->newTexture(descriptor)));
        host->images.push_back({host->textures.back().get(), true, margin});
    }
    return host.release();
}

void metal_host_destroy(MetalHost *host) {
    delete host;
}

void metal_host_write(MetalHost *host, uint32_t input, kiln_extent extent, const void *texels) {
    MTL::Texture *texture = host->textures[input].get();
    size_t row = extent.width * texture->texel_bytes();
    texture->its_memory.poison();
    for (NS::UInteger layer = 0; layer < texture->arrayLength(); layer++)
        texture->replaceRegion(MTL::Region(margin.x, margin.y, extent.width, extent.height), 0, layer,
                               static_cast<const char *>(texels) + layer * extent.height * row, row, 0);
}

void metal_host_read(MetalHost *host, uint32_t resource, kiln_extent extent, void *data, size_t bytes) {
    MTL::Texture *texture = host->view.texture(resource, 0);
    if (!texture) {
        std::memcpy(data, host->view.buffer(resource, 0)->its_memory.data, bytes);
        return;
    }
    size_t row = extent.width * texture->texel_bytes(), slice = extent.height * row;
    kiln_placement origin = resource < host->images.size() ? margin : kiln_placement{};
    for (size_t layer = 0; layer < bytes / slice; layer++)
        texture->getBytes(static_cast<char *>(data) + layer * slice, row, 0,
                          MTL::Region(origin.x, origin.y, extent.width, extent.height), 0, layer);
}

// The player's own textures are left alone: they start as NaN, and it must clear them.
static void poison(const kiln::MetalView &view) {
    const kiln_plan *plan = view.playback().info.plan;
    for (uint32_t i = plan->input_count; i < plan->resource_count; i++) {
        if (plan->resources[i].kind == KILN_RESOURCE_OUTPUT)
            view.texture(i, 0)->its_memory.poison();
        for (uint32_t age = 0; age <= (view.playback().clears ? plan->resources[i].history : 0); age++)
            if (MTL::Buffer *buffer = view.buffer(i, age))
                buffer->its_memory.poison();
    }
}

kiln_status metal_host_run(MetalHost *host, const kiln_frame_settings *settings,
                           void (*hook)(void *user, int dispatches_done), void *user, kiln_error *error) {
    MTL::CommandBuffer *commands = host->queue->commandBuffer();
    MTL::ComputeCommandEncoder *encoder = commands->computeCommandEncoder(MTL::DispatchTypeConcurrent);
    KILN_TRY(host->view.begin(encoder, {*settings, host->images.data(), uint32_t(host->images.size())}, error));
    poison(host->view);
    for (uint32_t i = 0; i < host->view.playback().info.plan->dispatch_count; i++) {
        host->view.encode_dispatch(encoder, i);
        hook(user, int(i) + 1);
    }
    NS::Error *failure = commands->error();
    return failure ? kiln_fail(error, KILN_ERROR_ARGUMENT, "%s", failure->localizedDescription()->utf8String())
                   : KILN_OK;
}
