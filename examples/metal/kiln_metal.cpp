// The Metal player. Sizes, constants and history come from kiln_playback.h; this file only makes and binds objects.
#include "kiln_metal.hpp"

namespace kiln {
namespace {

constexpr uint32_t max_inline_bytes = 4096; // of setBytes()
constexpr uint32_t max_texture_side = 16384;

// A kernel rather than a blit, so that a frame needs only the host's compute encoder.
constexpr kiln_kernel clear_kernel = {"kiln_clear", nullptr, 0, 64, 0, 0};
constexpr char clear_source[] = R"(#include <metal_stdlib>
using namespace metal;

[[max_total_threads_per_threadgroup(64)]]
kernel void kiln_clear(
    texture2d_array<float, access::write> image [[texture(0)]],
    uint3 at [[thread_position_in_grid]]) {
    if (at.x < image.get_width())
        image.write(float4(0.0f), uint2(at.x, at.y), at.z);
}
)";

NS::String *to_string(const char *text) {
    return NS::String::string(text, NS::UTF8StringEncoding);
}

const char *describe(NS::Error *failure) {
    return failure ? failure->localizedDescription()->utf8String() : "Metal gave no reason";
}

bool can_play(MTL::Device *device, const kiln_plan *plan) {
    const kiln_requirements &needs = plan->requirements;
    return needs.shared_bytes <= device->maxThreadgroupMemoryLength() &&
           (!needs.subgroup_size || device->supportsFamily(MTL::GPUFamilyApple7));
}

MTL::TextureType texture_type(const kiln_resource &resource) {
    return resource.kind == KILN_RESOURCE_TEXTURE || resource.layers > 1 ? MTL::TextureType2DArray : MTL::TextureType2D;
}

MTL::TextureUsage texture_usage(const kiln_resource &resource) {
    MTL::TextureUsage read = MTL::TextureUsageShaderRead, write = MTL::TextureUsageShaderWrite;
    return resource.kind == KILN_RESOURCE_INPUT ? read : resource.kind == KILN_RESOURCE_OUTPUT ? write : read | write;
}

void barrier(MTL::ComputeCommandEncoder *encoder) {
    encoder->memoryBarrier(MTL::BarrierScope(MTL::BarrierScopeBuffers | MTL::BarrierScopeTextures));
}

} // namespace

const kiln_plan *choose_metal_plan(MTL::Device *device, const kiln_plan *const *plans, uint32_t plan_count) {
    const kiln_plan *best = nullptr;
    int best_rank = 0;
    for (uint32_t i = 0; i < plan_count; i++) {
        int rank = kiln_plan_rank(plans[i], metal_vendor_id, 0);
        if (rank > best_rank && can_play(device, plans[i])) {
            best = plans[i];
            best_rank = rank;
        }
    }
    return best;
}

MTL::TextureDescriptor *describe_texture(const kiln_resource &resource, kiln_extent extent) {
    static constexpr MTL::PixelFormat formats[] = {
        MTL::PixelFormatInvalid,  MTL::PixelFormatR32Float,  MTL::PixelFormatRG32Float,   MTL::PixelFormatRGBA32Float,
        MTL::PixelFormatR16Float, MTL::PixelFormatRG16Float, MTL::PixelFormatRGBA16Float, MTL::PixelFormatR8Unorm,
        MTL::PixelFormatRG8Unorm, MTL::PixelFormatRGBA8Unorm};
    auto *descriptor =
        MTL::TextureDescriptor::texture2DDescriptor(formats[resource.format], extent.width, extent.height, false);
    descriptor->setTextureType(texture_type(resource));
    descriptor->setArrayLength(resource.layers);
    descriptor->setUsage(texture_usage(resource));
    descriptor->setStorageMode(MTL::StorageModePrivate);
    return descriptor;
}

NS::SharedPtr<MTL::Library> compile_metal(MTL::Device *device, const char *source, kiln_error *error) {
    NS::Error *failure = nullptr;
    auto library = NS::TransferPtr(device->newLibrary(to_string(source), nullptr, &failure));
    if (!library)
        kiln_fail(error, KILN_ERROR_UNSUPPORTED, "cannot compile the kernels: %s", describe(failure));
    return library;
}

// Pipelines.

kiln_status MetalPipelines::create_pipeline(MTL::Library *library, const kiln_kernel &kernel, Pipeline *pipeline,
                                            kiln_error *error) {
    auto function = NS::TransferPtr(library->newFunction(to_string(kernel.name)));
    if (!function)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "the library has no kernel '%s' of the profile '%s'", kernel.name,
                         plan_->profile);
    NS::Error *failure = nullptr;
    *pipeline = NS::TransferPtr(device_->newComputePipelineState(function.get(), &failure));
    if (!*pipeline)
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "cannot create the pipeline '%s': %s", kernel.name,
                         describe(failure));
    if ((*pipeline)->maxTotalThreadsPerThreadgroup() < kernel.threads ||
        (kernel.subgroup_size && (*pipeline)->threadExecutionWidth() != kernel.subgroup_size))
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED,
                         "the device cannot run '%s' with the threads that the profile '%s' needs", kernel.name,
                         plan_->profile);
    return KILN_OK;
}

kiln_status MetalPipelines::create(MTL::Device *device, const kiln_plan *plan, MTL::Library *library,
                                   kiln_error *error) {
    if (!device || !library)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "the pipelines need a device and a library");
    KILN_TRY(kiln_check_version(plan, error));
    KILN_TRY(kiln_check_weights(plan, error));
    if (!can_play(device, plan))
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "the device cannot play the profile '%s'", plan->profile);
    if (kiln_constant_bytes(plan) > max_inline_bytes)
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "'%s' has %u bytes of constants; the limit is %u", plan->model,
                         kiln_constant_bytes(plan), max_inline_bytes);
    device_ = device;
    plan_ = plan;
    kernels_.resize(plan->kernel_count);
    for (uint32_t i = 0; i < plan->kernel_count; i++)
        KILN_TRY(create_pipeline(library, plan->kernels[i], &kernels_[i], error));
    auto clear_library = compile_metal(device, clear_source, error);
    if (!clear_library)
        return KILN_ERROR_UNSUPPORTED;
    KILN_TRY(create_pipeline(clear_library.get(), clear_kernel, &clear_, error));
    if (!plan->weight_bytes)
        return KILN_OK;
    weights_ = NS::TransferPtr(device->newBuffer(plan->weights, plan->weight_bytes, MTL::ResourceStorageModeShared));
    return weights_ ? KILN_OK : kiln_fail(error, KILN_ERROR_MEMORY, "cannot allocate the weights");
}

// A view's resources.

kiln_status MetalView::create_copy(uint32_t resource, Copy *copy, kiln_error *error) {
    MTL::Device *device = pipelines_->device_;
    const kiln_resource &wanted = pipelines_->plan_->resources[resource];
    bool is_buffer = wanted.kind == KILN_RESOURCE_BUFFER;
    uint64_t bytes = kiln_playback_buffer_bytes(&playback_, resource);
    kiln_extent extent = kiln_playback_capacity(&playback_, resource);
    // Kernels count a buffer's words in an int.
    if (is_buffer ? bytes > device->maxBufferLength() || bytes / 4 > INT32_MAX
                  : extent.width > max_texture_side || extent.height > max_texture_side)
        return kiln_fail(error, KILN_ERROR_SIZE, "at %ux%u, '%s' is too large for the device", extent.width,
                         extent.height, wanted.name);
    if (is_buffer)
        copy->buffer = NS::TransferPtr(device->newBuffer(bytes, MTL::ResourceStorageModePrivate));
    else
        copy->texture = NS::TransferPtr(device->newTexture(describe_texture(wanted, extent)));
    return copy->buffer || copy->texture ? KILN_OK
                                         : kiln_fail(error, KILN_ERROR_MEMORY, "cannot allocate '%s'", wanted.name);
}

kiln_status MetalView::create(const MetalPipelines *pipelines, kiln_extent max_render, kiln_extent max_display,
                              kiln_error *error) {
    const kiln_plan *plan = pipelines->plan_;
    pipelines_ = pipelines;
    playback_words_.resize(kiln_playback_words(plan));
    kiln_playback_info info = {plan, max_render, max_display, {0, 0}};
    KILN_TRY(kiln_playback_init(&playback_, &info, playback_words_.data(), error));
    rings_.assign(plan->resource_count, {});
    for (uint32_t i = 0; i < plan->resource_count; i++) {
        rings_[i].resize(plan->resources[i].history + 1);
        if (i >= kiln_host_image_count(plan))
            for (Copy &copy : rings_[i])
                KILN_TRY(create_copy(i, &copy, error));
    }
    return KILN_OK;
}

// Frames.

kiln_status MetalView::check_image(const MetalFrame &frame, uint32_t resource, kiln_error *error) {
    const kiln_resource &wanted = pipelines_->plan_->resources[resource];
    const MetalImage &image = frame.images[resource];
    MTL::Texture *texture = image.texture;
    bool input = wanted.kind == KILN_RESOURCE_INPUT;
    if (!texture || texture->textureType() != texture_type(wanted) ||
        (texture->usage() != MTL::TextureUsageUnknown && !(texture->usage() & texture_usage(wanted))))
        return kiln_fail(error, KILN_ERROR_IMAGE, "'%s' needs a 2D %s with Shader%s usage", wanted.name,
                         wanted.layers > 1 ? "array" : "texture", input ? "Read" : "Write");
    for (uint32_t other = 0; !input && other < resource; other++)
        if (frame.images[other].texture == texture)
            return kiln_fail(error, KILN_ERROR_IMAGE, "output '%s' has the same texture as '%s'", wanted.name,
                             pipelines_->plan_->resources[other].name);
    kiln_extent extent = {uint32_t(texture->width()), uint32_t(texture->height())};
    KILN_TRY(kiln_playback_check_image(&playback_, resource, extent, uint32_t(texture->arrayLength()), image.partial,
                                       error));
    return kiln_playback_place_image(&playback_, resource, extent, image.placement, error);
}

void MetalView::clear_textures(MTL::ComputeCommandEncoder *encoder) const {
    NS::UInteger threads = clear_kernel.threads;
    encoder->setComputePipelineState(pipelines_->clear_.get());
    for (size_t i = kiln_host_image_count(pipelines_->plan_); i < rings_.size(); i++) {
        for (const Copy &copy : rings_[i]) {
            MTL::Texture *texture = copy.texture.get();
            if (!texture)
                continue;
            encoder->setTexture(texture, 0);
            encoder->dispatchThreadgroups(
                MTL::Size((texture->width() + threads - 1) / threads, texture->height(), texture->arrayLength()),
                MTL::Size(threads, 1, 1));
        }
    }
    barrier(encoder);
}

kiln_status MetalView::begin(MTL::ComputeCommandEncoder *encoder, const MetalFrame &frame, kiln_error *error) {
    const kiln_plan *plan = pipelines_->plan_;
    if (!encoder || !frame.images || frame.image_count != kiln_host_image_count(plan))
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "'%s' needs an encoder and %u images", plan->model,
                         kiln_host_image_count(plan));
    KILN_TRY(kiln_playback_prepare(&playback_, &frame.settings, error));
    for (uint32_t i = 0; i < frame.image_count; i++)
        KILN_TRY(check_image(frame, i, error));
    kiln_playback_advance(&playback_);
    for (uint32_t i = 0; i < frame.image_count; i++)
        rings_[i][0].texture = NS::RetainPtr(frame.images[i].texture);
    barrier(encoder);
    if (playback_.clears)
        clear_textures(encoder);
    return KILN_OK;
}

// Buffers and textures each take their slots in the order of the bindings.
void MetalView::encode_dispatch(MTL::ComputeCommandEncoder *encoder, uint32_t index) const {
    const kiln_plan *plan = pipelines_->plan_;
    const kiln_dispatch &dispatch = plan->dispatches[index];
    if (dispatch.barrier && index > 0)
        barrier(encoder);
    encoder->setComputePipelineState(pipelines_->kernels_[dispatch.kernel].get());
    NS::UInteger buffers = 0, textures = 0;
    for (uint32_t i = 0; i < dispatch.binding_count; i++) {
        const kiln_binding &binding = dispatch.bindings[i];
        if (binding.kind == KILN_BINDING_CONSTANTS)
            encoder->setBytes(playback_.constants, kiln_constant_bytes(plan), buffers++);
        else if (binding.kind == KILN_BINDING_WEIGHTS_UNIFORM || binding.kind == KILN_BINDING_WEIGHTS_STORAGE)
            encoder->setBuffer(pipelines_->weights_.get(), binding.offset, buffers++);
        else if (binding.kind == KILN_BINDING_READ_BUFFER || binding.kind == KILN_BINDING_WRITE_BUFFER)
            encoder->setBuffer(buffer(binding.resource, binding.age), 0, buffers++);
        else
            encoder->setTexture(texture(binding.resource, binding.age), textures++);
    }
    kiln_extent groups = kiln_playback_groups(&playback_, &dispatch);
    encoder->dispatchThreadgroups(MTL::Size(groups.width, groups.height, 1),
                                  MTL::Size(plan->kernels[dispatch.kernel].threads, 1, 1));
}

kiln_status MetalView::encode(MTL::ComputeCommandEncoder *encoder, const MetalFrame &frame, kiln_error *error) {
    KILN_TRY(begin(encoder, frame, error));
    for (uint32_t i = 0; i < pipelines_->plan_->dispatch_count; i++)
        encode_dispatch(encoder, i);
    barrier(encoder);
    return KILN_OK;
}

} // namespace kiln
