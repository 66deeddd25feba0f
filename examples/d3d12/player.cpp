// Every kernel's root signature is one table, whose descriptor i is the dispatch's binding i. The player follows the
// state of each resource that it owns, and those transitions are the plan's barriers.
#include "player.h"

#include <cstring>

namespace kiln {

static const D3D12_RESOURCE_STATES READ = D3D12_RESOURCE_STATE_NON_PIXEL_SHADER_RESOURCE;
static const D3D12_RESOURCE_STATES WRITE = D3D12_RESOURCE_STATE_UNORDERED_ACCESS;
static const D3D12_RESOURCE_STATES COMMON = D3D12_RESOURCE_STATE_COMMON;

// A constant buffer's view starts and ends on a multiple of 256 bytes.
static uint32_t aligned(uint32_t bytes) {
    return (bytes + 255) / 256 * 256;
}

DXGI_FORMAT dxgi_format(kiln_format format) {
    static const DXGI_FORMAT formats[] = {DXGI_FORMAT_UNKNOWN,
                                          DXGI_FORMAT_R32_FLOAT,
                                          DXGI_FORMAT_R32G32_FLOAT,
                                          DXGI_FORMAT_R32G32B32A32_FLOAT,
                                          DXGI_FORMAT_R16_FLOAT,
                                          DXGI_FORMAT_R16G16_FLOAT,
                                          DXGI_FORMAT_R16G16B16A16_FLOAT,
                                          DXGI_FORMAT_R8_UNORM,
                                          DXGI_FORMAT_R8G8_UNORM,
                                          DXGI_FORMAT_R8G8B8A8_UNORM};
    return formats[format];
}

static ComPtr<ID3D12Resource> commit(ID3D12Device *device, D3D12_HEAP_TYPE heap, D3D12_RESOURCE_DESC description,
                                     D3D12_RESOURCE_STATES state) {
    D3D12_HEAP_PROPERTIES properties = {heap};
    description.MipLevels = description.SampleDesc.Count = 1;
    if (heap == D3D12_HEAP_TYPE_DEFAULT)
        description.Flags = D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS;
    ComPtr<ID3D12Resource> resource;
    device->CreateCommittedResource(&properties, D3D12_HEAP_FLAG_NONE, &description, state, nullptr,
                                    IID_PPV_ARGS(resource.GetAddressOf()));
    return resource;
}

ComPtr<ID3D12Resource> create_buffer(ID3D12Device *device, D3D12_HEAP_TYPE heap, uint64_t bytes) {
    D3D12_RESOURCE_DESC description = {D3D12_RESOURCE_DIMENSION_BUFFER, 0, bytes, 1, 1};
    description.Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR;
    return commit(device, heap, description,
                  heap == D3D12_HEAP_TYPE_UPLOAD     ? D3D12_RESOURCE_STATE_GENERIC_READ
                  : heap == D3D12_HEAP_TYPE_READBACK ? D3D12_RESOURCE_STATE_COPY_DEST
                                                     : COMMON);
}

ComPtr<ID3D12Resource> create_texture(ID3D12Device *device, DXGI_FORMAT format, kiln_extent extent, uint32_t layers,
                                      D3D12_RESOURCE_STATES state) {
    return commit(device, D3D12_HEAP_TYPE_DEFAULT,
                  {D3D12_RESOURCE_DIMENSION_TEXTURE2D, 0, extent.width, extent.height, UINT16(layers), 1, format},
                  state);
}

D3D12_RESOURCE_BARRIER transition(ID3D12Resource *resource, D3D12_RESOURCE_STATES from, D3D12_RESOURCE_STATES to) {
    D3D12_RESOURCE_BARRIER barrier = {D3D12_RESOURCE_BARRIER_TYPE_TRANSITION};
    barrier.Transition = {resource, D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, from, to};
    return barrier;
}

// Creation.

kiln_status Player::create_resources(kiln_error *error) {
    copies.resize(plan->resource_count);
    for (uint32_t i = kiln_host_image_count(plan); i < plan->resource_count; i++) {
        const kiln_resource &resource = plan->resources[i];
        bool buffer = resource.kind == KILN_RESOURCE_BUFFER;
        if (buffer && kiln_playback_buffer_bytes(&playback, i) > INT32_MAX) // kernels address bytes with an int
            return kiln_fail(error, KILN_ERROR_SIZE, "'%s' needs more than 2 GiB at this size", resource.name);
        for (uint32_t copy = 0; copy <= resource.history; copy++) {
            if (buffer)
                copies[i].push_back(
                    {create_buffer(device.Get(), D3D12_HEAP_TYPE_DEFAULT, kiln_playback_buffer_bytes(&playback, i)),
                     COMMON, COMMON});
            else
                copies[i].push_back({create_texture(device.Get(), dxgi_format(resource.format),
                                                    kiln_playback_capacity(&playback, i), resource.layers, READ),
                                     READ, READ});
            if (!copies[i].back().resource)
                return kiln_fail(error, KILN_ERROR_MEMORY, "cannot create '%s'", resource.name);
            descriptors_a_frame++; // to clear it
        }
    }
    if (plan->weight_bytes)
        weights = {create_buffer(device.Get(), D3D12_HEAP_TYPE_DEFAULT, aligned(plan->weight_bytes)), COMMON, COMMON};
    upload = create_buffer(device.Get(), D3D12_HEAP_TYPE_UPLOAD,
                           aligned(plan->weight_bytes) + uint64_t(slots) * aligned(kiln_constant_bytes(plan)));
    if ((plan->weight_bytes && !weights.resource) || !upload || FAILED(upload->Map(0, nullptr, (void **)&uploaded)))
        return kiln_fail(error, KILN_ERROR_MEMORY, "cannot create the weights of '%s'", plan->model);
    if (plan->weight_bytes)
        std::memcpy(uploaded, plan->weights, plan->weight_bytes);
    return KILN_OK;
}

kiln_status Player::create_pipelines(const D3D12_SHADER_BYTECODE *kernels, kiln_error *error) {
    signatures.resize(plan->kernel_count);
    pipelines.resize(plan->kernel_count);
    for (uint32_t i = 0; i < plan->kernel_count; i++) {
        HRESULT result = device->CreateRootSignature(0, kernels[i].pShaderBytecode, kernels[i].BytecodeLength,
                                                     IID_PPV_ARGS(signatures[i].GetAddressOf()));
        D3D12_COMPUTE_PIPELINE_STATE_DESC description = {signatures[i].Get(), kernels[i]};
        if (SUCCEEDED(result))
            result = device->CreateComputePipelineState(&description, IID_PPV_ARGS(pipelines[i].GetAddressOf()));
        if (FAILED(result))
            return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "the device refuses kernel '%s' (HRESULT 0x%08x)",
                             plan->kernels[i].name, unsigned(result));
    }
    return KILN_OK;
}

kiln_status Player::create(ID3D12Device *host_device, const kiln_playback_info &info,
                           const D3D12_SHADER_BYTECODE *kernels, uint32_t frames_in_flight, kiln_error *error) {
    KILN_TRY(kiln_check_version(info.plan, error));
    if (plan || !host_device || !kernels || !frames_in_flight)
        return kiln_fail(error, KILN_ERROR_ARGUMENT,
                         "create a player once, with a device, kernels and frames in flight");
    device = host_device;
    plan = info.plan;
    slots = frames_in_flight;
    playback_words.resize(kiln_playback_words(plan));
    KILN_TRY(kiln_playback_init(&playback, &info, playback_words.data(), error));
    KILN_TRY(create_pipelines(kernels, error));
    KILN_TRY(create_resources(error));
    for (uint32_t i = 0; i < plan->dispatch_count; i++)
        descriptors_a_frame += plan->dispatches[i].binding_count;
    barriers.reserve(descriptors_a_frame);

    const D3D12_DESCRIPTOR_HEAP_TYPE type = D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV;
    D3D12_DESCRIPTOR_HEAP_DESC hidden = {type, slots * descriptors_a_frame}, visible = hidden;
    visible.Flags = D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE;
    descriptor_size = device->GetDescriptorHandleIncrementSize(type);
    if (FAILED(device->CreateDescriptorHeap(&hidden, IID_PPV_ARGS(clear_heap.GetAddressOf()))) ||
        FAILED(device->CreateDescriptorHeap(&visible, IID_PPV_ARGS(heap.GetAddressOf()))))
        return kiln_fail(error, KILN_ERROR_MEMORY, "cannot create the descriptor heaps of '%s'", plan->model);
    return KILN_OK;
}

// Barriers.

void Player::require(Owned &owned, D3D12_RESOURCE_STATES state) {
    if (owned.state != state) {
        barriers.push_back(transition(owned.resource.Get(), owned.state, state));
    } else if (state == WRITE) {
        barriers.push_back({D3D12_RESOURCE_BARRIER_TYPE_UAV});
        barriers.back().UAV.pResource = owned.resource.Get();
    }
    owned.state = state;
}

void Player::flush_barriers(ID3D12GraphicsCommandList *list) {
    if (!barriers.empty())
        list->ResourceBarrier(UINT(barriers.size()), barriers.data());
    barriers.clear();
}

// Descriptors.

D3D12_CPU_DESCRIPTOR_HANDLE Player::take_descriptor() {
    return {heap->GetCPUDescriptorHandleForHeapStart().ptr + SIZE_T(next_descriptor++) * descriptor_size};
}

D3D12_GPU_DESCRIPTOR_HANDLE Player::next_table() const {
    return {heap->GetGPUDescriptorHandleForHeapStart().ptr + UINT64(next_descriptor) * descriptor_size};
}

void Player::view_buffer(ID3D12Resource *buffer, bool written, uint64_t offset, uint64_t bytes) {
    if (written) {
        D3D12_UNORDERED_ACCESS_VIEW_DESC view = {DXGI_FORMAT_R32_TYPELESS, D3D12_UAV_DIMENSION_BUFFER};
        view.Buffer = {offset / 4, UINT(bytes / 4), 0, 0, D3D12_BUFFER_UAV_FLAG_RAW};
        device->CreateUnorderedAccessView(buffer, nullptr, &view, take_descriptor());
    } else {
        D3D12_SHADER_RESOURCE_VIEW_DESC view = {DXGI_FORMAT_R32_TYPELESS, D3D12_SRV_DIMENSION_BUFFER,
                                                D3D12_DEFAULT_SHADER_4_COMPONENT_MAPPING};
        view.Buffer = {offset / 4, UINT(bytes / 4), 0, D3D12_BUFFER_SRV_FLAG_RAW};
        device->CreateShaderResourceView(buffer, &view, take_descriptor());
    }
}

// `array_layers` is 0 for a plain 2D view.
void Player::view_texture(Image image, bool written, uint32_t array_layers, D3D12_CPU_DESCRIPTOR_HANDLE at) {
    DXGI_FORMAT format = image.view_format ? image.view_format : image.texture->GetDesc().Format;
    if (written) {
        D3D12_UNORDERED_ACCESS_VIEW_DESC view = {format, array_layers ? D3D12_UAV_DIMENSION_TEXTURE2DARRAY
                                                                      : D3D12_UAV_DIMENSION_TEXTURE2D};
        if (array_layers)
            view.Texture2DArray = {0, 0, array_layers};
        else
            view.Texture2D = {};
        device->CreateUnorderedAccessView(image.texture, nullptr, &view, at);
    } else {
        D3D12_SHADER_RESOURCE_VIEW_DESC view = {
            format, array_layers ? D3D12_SRV_DIMENSION_TEXTURE2DARRAY : D3D12_SRV_DIMENSION_TEXTURE2D,
            D3D12_DEFAULT_SHADER_4_COMPONENT_MAPPING};
        if (array_layers)
            view.Texture2DArray = {0, 1, 0, array_layers};
        else
            view.Texture2D = {0, 1};
        device->CreateShaderResourceView(image.texture, &view, at);
    }
}

void Player::bind(const kiln_binding &binding, const Image *images) {
    bool written = binding.kind == KILN_BINDING_WRITE_BUFFER || binding.kind == KILN_BINDING_WRITE_IMAGE;
    if (binding.kind == KILN_BINDING_CONSTANTS) {
        D3D12_CONSTANT_BUFFER_VIEW_DESC view = {upload->GetGPUVirtualAddress() + constants_offset,
                                                aligned(kiln_constant_bytes(plan))};
        device->CreateConstantBufferView(&view, take_descriptor());
    } else if (binding.kind == KILN_BINDING_WEIGHTS_UNIFORM || binding.kind == KILN_BINDING_WEIGHTS_STORAGE) {
        require(weights, READ | D3D12_RESOURCE_STATE_VERTEX_AND_CONSTANT_BUFFER);
        D3D12_CONSTANT_BUFFER_VIEW_DESC view = {weights.resource->GetGPUVirtualAddress() + binding.offset,
                                                aligned(binding.size)};
        if (binding.kind == KILN_BINDING_WEIGHTS_UNIFORM)
            device->CreateConstantBufferView(&view, take_descriptor());
        else
            view_buffer(weights.resource.Get(), false, binding.offset, binding.size);
    } else if (binding.resource < kiln_host_image_count(plan)) {
        uint32_t layers = plan->resources[binding.resource].layers;
        view_texture(images[binding.resource], written, layers > 1 ? layers : 0, take_descriptor());
    } else {
        const kiln_resource &resource = plan->resources[binding.resource];
        Owned &owned = copies[binding.resource][kiln_playback_copy(&playback, binding.resource, binding.age)];
        require(owned, written ? WRITE : READ);
        if (resource.kind == KILN_RESOURCE_BUFFER)
            view_buffer(owned.resource.Get(), written, 0, kiln_playback_buffer_bytes(&playback, binding.resource));
        else
            view_texture({owned.resource.Get()}, written, resource.layers, take_descriptor());
    }
}

// Frames.

// A clear wants the view twice: in the heap that is bound, and in one that shaders cannot see.
void Player::clear_textures(ID3D12GraphicsCommandList *list) {
    const float zeros[4] = {};
    for (uint32_t i = 0; i < plan->resource_count; i++) {
        if (plan->resources[i].kind != KILN_RESOURCE_TEXTURE)
            continue;
        for (Owned &owned : copies[i]) {
            D3D12_GPU_DESCRIPTOR_HANDLE visible = next_table();
            D3D12_CPU_DESCRIPTOR_HANDLE hidden = {clear_heap->GetCPUDescriptorHandleForHeapStart().ptr +
                                                  SIZE_T(next_descriptor) * descriptor_size};
            view_texture({owned.resource.Get()}, true, plan->resources[i].layers, hidden);
            view_texture({owned.resource.Get()}, true, plan->resources[i].layers, take_descriptor());
            require(owned, WRITE);
            flush_barriers(list);
            list->ClearUnorderedAccessViewFloat(visible, hidden, owned.resource.Get(), zeros, 0, nullptr);
        }
    }
}

kiln_status Player::take_image(const Image *images, uint32_t index, kiln_error *error) {
    const Image &image = images[index];
    const kiln_resource &resource = plan->resources[index];
    if (!image.texture)
        return kiln_fail(error, KILN_ERROR_IMAGE, "'%s' has no texture", resource.name);
    D3D12_RESOURCE_DESC has = image.texture->GetDesc();
    if (has.Dimension != D3D12_RESOURCE_DIMENSION_TEXTURE2D || has.SampleDesc.Count != 1)
        return kiln_fail(error, KILN_ERROR_IMAGE, "'%s' must be a 2D texture with one sample", resource.name);
    if (resource.kind == KILN_RESOURCE_OUTPUT &&
        ((image.view_format ? image.view_format : has.Format) != dxgi_format(resource.format) ||
         !(has.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS)))
        return kiln_fail(error, KILN_ERROR_IMAGE, "output '%s' must allow unordered access, as DXGI_FORMAT %d",
                         resource.name, int(dxgi_format(resource.format)));
    for (uint32_t i = 0; resource.kind == KILN_RESOURCE_OUTPUT && i < plan->input_count; i++)
        if (images[i].texture == image.texture) // it cannot be in both states
            return kiln_fail(error, KILN_ERROR_IMAGE, "output '%s' has the same texture as input '%s'", resource.name,
                             plan->resources[i].name);
    kiln_extent extent = {uint32_t(has.Width), has.Height};
    KILN_TRY(kiln_playback_check_image(&playback, index, extent, has.DepthOrArraySize, image.partial, error));
    return kiln_playback_place_image(&playback, index, extent, image.placement, error);
}

kiln_status Player::record(ID3D12GraphicsCommandList *list, const kiln_frame_settings &settings, const Image *images,
                           kiln_error *error, ID3D12QueryHeap *timestamps) {
    if (!heap || !list || !images)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "a frame needs a created player, a command list and images");
    KILN_TRY(kiln_playback_prepare(&playback, &settings, error));
    for (uint32_t i = 0; i < kiln_host_image_count(plan); i++)
        KILN_TRY(take_image(images, i, error));
    kiln_playback_advance(&playback);

    slot = (slot + 1) % slots;
    next_descriptor = slot * descriptors_a_frame;
    constants_offset = aligned(plan->weight_bytes) + uint64_t(slot) * aligned(kiln_constant_bytes(plan));
    std::memcpy(uploaded + constants_offset, playback.constants, kiln_constant_bytes(plan));
    list->SetDescriptorHeaps(1, heap.GetAddressOf());
    if (playback.first && plan->weight_bytes) {
        require(weights, D3D12_RESOURCE_STATE_COPY_DEST);
        flush_barriers(list);
        list->CopyBufferRegion(weights.resource.Get(), 0, upload.Get(), 0, plan->weight_bytes);
    }
    if (playback.clears)
        clear_textures(list);

    for (uint32_t i = 0; i < plan->dispatch_count; i++) {
        const kiln_dispatch &dispatch = plan->dispatches[i];
        D3D12_GPU_DESCRIPTOR_HANDLE table = next_table();
        for (uint32_t k = 0; k < dispatch.binding_count; k++)
            bind(dispatch.bindings[k], images);
        if (timestamps) // with no resource, this waits for every earlier dispatch
            barriers.push_back({D3D12_RESOURCE_BARRIER_TYPE_UAV});
        flush_barriers(list);
        if (timestamps)
            list->EndQuery(timestamps, D3D12_QUERY_TYPE_TIMESTAMP, i);
        list->SetComputeRootSignature(signatures[dispatch.kernel].Get());
        list->SetPipelineState(pipelines[dispatch.kernel].Get());
        list->SetComputeRootDescriptorTable(0, table);
        kiln_extent groups = kiln_playback_groups(&playback, &dispatch);
        list->Dispatch(groups.width, groups.height, 1);
    }

    require(weights, weights.rest);
    for (std::vector<Owned> &resource : copies)
        for (Owned &owned : resource)
            require(owned, owned.rest);
    flush_barriers(list);
    if (timestamps)
        list->EndQuery(timestamps, D3D12_QUERY_TYPE_TIMESTAMP, plan->dispatch_count);
    return KILN_OK;
}

} // namespace kiln
