// Plays a plan from NAME.plans.h on Direct3D 12. Copy this pair and runtime/kiln_playback.* into an engine.
// It records into the host's command list, never submits or waits, and creates nothing in a frame.
#ifndef KILN_D3D12_PLAYER_H
#define KILN_D3D12_PLAYER_H

#include "kiln_playback.h"

#include <d3d12.h>
#include <vector>
#include <wrl/client.h>

namespace kiln {

using Microsoft::WRL::ComPtr;

DXGI_FORMAT dxgi_format(kiln_format format);
// A committed buffer, or null if there is no memory. It starts in the one state that its heap allows, or in COMMON.
ComPtr<ID3D12Resource> create_buffer(ID3D12Device *device, D3D12_HEAP_TYPE heap, uint64_t bytes);
// A committed texture that allows unordered access, or null.
ComPtr<ID3D12Resource> create_texture(ID3D12Device *device, DXGI_FORMAT format, kiln_extent extent, uint32_t layers,
                                      D3D12_RESOURCE_STATES state);
D3D12_RESOURCE_BARRIER transition(ID3D12Resource *resource, D3D12_RESOURCE_STATES from, D3D12_RESOURCE_STATES to);

// Mip 0 of one of the host's textures. An input must be in NON_PIXEL_SHADER_RESOURCE, perhaps among other read states,
// and an output in UNORDERED_ACCESS. They are left so; the barriers before and after the frame are the host's.
struct Image {
    ID3D12Resource *texture;
    DXGI_FORMAT view_format; // for a typeless texture, such as a depth buffer; else DXGI_FORMAT_UNKNOWN
    bool partial;            // the texture may be larger than the picture
    kiln_placement placement;
};

// One view, with its own history. Destroy it only once the GPU has finished its frames.
class Player {
  public:
    Player() = default;
    Player(const Player &) = delete;
    Player &operator=(const Player &) = delete;

    // Call once. `kernels` has the compiled HLSL of each of the plan's kernels, with its root signature.
    kiln_status create(ID3D12Device *host_device, const kiln_playback_info &info, const D3D12_SHADER_BYTECODE *kernels,
                       uint32_t frames_in_flight, kiln_error *error);

    // `images` are the inputs, then the outputs. The list is direct or compute; execute the lists on one queue, in the
    // order recorded. The GPU must have finished the frame recorded `frames_in_flight` calls ago. This replaces the
    // list's descriptor heaps, compute root signature and pipeline. If it fails it records nothing.
    // `timestamps`, if given, gets a query before each dispatch and one after the last, and no dispatches overlap.
    kiln_status record(ID3D12GraphicsCommandList *list, const kiln_frame_settings &settings, const Image *images,
                       kiln_error *error, ID3D12QueryHeap *timestamps = nullptr);

    // Call this if a recorded frame will never be executed. The next one uploads the weights again, and resets.
    void restart() {
        kiln_playback_restart(&playback);
    }

  private:
    // Between frames a resource rests in a fixed state. A buffer's is COMMON, which it would decay to anyway.
    struct Owned {
        ComPtr<ID3D12Resource> resource;
        D3D12_RESOURCE_STATES rest, state;
    };

    kiln_status create_resources(kiln_error *error);
    kiln_status create_pipelines(const D3D12_SHADER_BYTECODE *kernels, kiln_error *error);
    kiln_status take_image(const Image *images, uint32_t index, kiln_error *error);
    void require(Owned &owned, D3D12_RESOURCE_STATES state);
    void flush_barriers(ID3D12GraphicsCommandList *list);
    void clear_textures(ID3D12GraphicsCommandList *list);
    void bind(const kiln_binding &binding, const Image *images);
    void view_buffer(ID3D12Resource *buffer, bool written, uint64_t offset, uint64_t bytes);
    void view_texture(Image image, bool written, uint32_t array_layers, D3D12_CPU_DESCRIPTOR_HANDLE at);
    D3D12_CPU_DESCRIPTOR_HANDLE take_descriptor();
    D3D12_GPU_DESCRIPTOR_HANDLE next_table() const;

    ComPtr<ID3D12Device> device;
    const kiln_plan *plan = nullptr;
    kiln_playback playback = {};
    std::vector<uint32_t> playback_words;
    std::vector<ComPtr<ID3D12RootSignature>> signatures;
    std::vector<ComPtr<ID3D12PipelineState>> pipelines;
    std::vector<std::vector<Owned>> copies; // by resource; the host's images have none
    Owned weights = {};
    std::vector<D3D12_RESOURCE_BARRIER> barriers;

    // The weights, then the constants of each frame in flight. Descriptors take turns likewise.
    ComPtr<ID3D12Resource> upload;
    char *uploaded = nullptr;
    ComPtr<ID3D12DescriptorHeap> heap, clear_heap;
    uint32_t slots = 0, slot = 0, descriptors_a_frame = 0, next_descriptor = 0, descriptor_size = 0;
    uint64_t constants_offset = 0;
};

} // namespace kiln

#endif
