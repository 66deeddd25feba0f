// Plays a compiled model on Metal, through Apple's metal-cpp. Build it as C++17, with runtime/kiln_playback.c.
//
//     kiln::choose_metal_plan()       once: the best of NAME.plans.h for this device
//     kiln::MetalPipelines::create()  once: shared by every view
//     kiln::MetalView::create()       for each view: its scratch memory and history
//     kiln::MetalView::encode()       for each frame
//
// It never commits or waits, and makes Metal objects only in create(). Call it within an autorelease pool.
#ifndef KILN_METAL_HPP
#define KILN_METAL_HPP

#include "kiln_playback.h"

#include <Metal/Metal.hpp>
#include <vector>

namespace kiln {

// Metal gives no PCI numbers, so every device counts as Apple's.
constexpr uint32_t metal_vendor_id = 0x106b;

// The fastest of `plans` that the device can play, by kiln_plan_rank(); or null.
const kiln_plan *choose_metal_plan(MTL::Device *device, const kiln_plan *const *plans, uint32_t plan_count);
// Private, with the least usage that serves. For the host's images it is only a suggestion.
MTL::TextureDescriptor *describe_texture(const kiln_resource &resource, kiln_extent extent);
// Compiles kernels at run time. The files of one profile may be joined into one `source`. Null on failure.
NS::SharedPtr<MTL::Library> compile_metal(MTL::Device *device, const char *source, kiln_error *error);

class MetalPipelines {
  public:
    // `library` holds the kernels of the plan's profile. `plan` must outlive this object.
    kiln_status create(MTL::Device *device, const kiln_plan *plan, MTL::Library *library, kiln_error *error);

  private:
    friend class MetalView;
    using Pipeline = NS::SharedPtr<MTL::ComputePipelineState>;
    kiln_status create_pipeline(MTL::Library *library, const kiln_kernel &kernel, Pipeline *pipeline,
                                kiln_error *error);

    MTL::Device *device_ = nullptr;
    const kiln_plan *plan_ = nullptr;
    std::vector<Pipeline> kernels_;
    Pipeline clear_;
    NS::SharedPtr<MTL::Buffer> weights_;
};

// Up to four channels are a 2D texture; more are a 2D array, four channels a slice. An input needs ShaderRead usage and
// an output ShaderWrite. Either may have any float or normalised colour format with enough channels.
struct MetalImage {
    MTL::Texture *texture = nullptr;
    bool partial = false; // the texture may be larger than the picture
    kiln_placement placement = {};
};

struct MetalFrame {
    kiln_frame_settings settings = {};
    const MetalImage *images = nullptr; // the inputs and then the outputs, at the indices that the header names
    uint32_t image_count = 0;
};

// Frames must run in the order encoded, on one queue. The view's own resources are tracked, so Metal orders them
// between encoders. The host orders its own images if they are not tracked.
class MetalView {
  public:
    MetalView() = default;
    MetalView(const MetalView &) = delete;
    MetalView &operator=(const MetalView &) = delete;

    // `pipelines` must outlive this object. The display size matters only if plan->uses_display.
    kiln_status create(const MetalPipelines *pipelines, kiln_extent max_render, kiln_extent max_display,
                       kiln_error *error);
    // Encodes a frame between two memory barriers, which a serial encoder ignores. It changes the encoder's pipeline
    // and its lowest buffer and texture slots. A call that fails encodes nothing and leaves the history as it was.
    kiln_status encode(MTL::ComputeCommandEncoder *encoder, const MetalFrame &frame, kiln_error *error);
    // Call this if an encoded frame will never run. The next one starts with no history.
    void restart() {
        kiln_playback_restart(&playback_);
    }

    // For timing and debugging, encode() in parts: begin(), then each of the plan's dispatches in order.
    kiln_status begin(MTL::ComputeCommandEncoder *encoder, const MetalFrame &frame, kiln_error *error);
    void encode_dispatch(MTL::ComputeCommandEncoder *encoder, uint32_t index) const;
    const kiln_playback &playback() const {
        return playback_;
    }
    // A resource as written `age` frames before the latest. The one of the other kind is null.
    MTL::Buffer *buffer(uint32_t resource, uint32_t age) const {
        return copy(resource, age).buffer.get();
    }
    MTL::Texture *texture(uint32_t resource, uint32_t age) const {
        return copy(resource, age).texture.get();
    }

  private:
    struct Copy {
        NS::SharedPtr<MTL::Buffer> buffer;
        NS::SharedPtr<MTL::Texture> texture;
    };
    const Copy &copy(uint32_t resource, uint32_t age) const {
        return rings_[resource][kiln_playback_copy(&playback_, resource, age)];
    }
    kiln_status create_copy(uint32_t resource, Copy *copy, kiln_error *error);
    kiln_status check_image(const MetalFrame &frame, uint32_t resource, kiln_error *error);
    void clear_textures(MTL::ComputeCommandEncoder *encoder) const;

    const MetalPipelines *pipelines_ = nullptr;
    kiln_playback playback_ = {};
    std::vector<uint32_t> playback_words_;
    std::vector<std::vector<Copy>> rings_; // for each resource. The host's images have one copy: the latest frame's
};

} // namespace kiln

#endif
