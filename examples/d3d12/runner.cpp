// A host for the player that speaks the protocol of docs/tuning.md. runner.sh builds it for one plan: PLAN, in the
// header PLANS_HEADER. The current folder has each kernel as NAME.cso, and any external weights. The images pass
// through stdin and stdout.
//
//     runner WIDTH HEIGHT DISPLAY_WIDTH DISPLAY_HEIGHT [FRAMES]
#ifndef NOMINMAX
#define NOMINMAX // or Microsoft's windows.h breaks std::max
#endif
#include "player.h"

#include PLANS_HEADER

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <dxgi1_4.h>
#include <fcntl.h>
#include <fstream>
#include <io.h>
#include <iterator>
#include <string>

using kiln::ComPtr;

static const double WARM_UP_MS = 200;
static const int TIMED_FRAMES = 9;

static void need(bool done, const char *otherwise) {
    if (done)
        return;
    std::fprintf(stderr, "error: %s\n", otherwise);
    std::exit(2);
}

#define CHECK(call) need(SUCCEEDED(call), #call " failed")

static std::vector<char> read_file(const std::string &name) {
    std::ifstream file(name, std::ios::binary);
    need(bool(file), ("cannot read " + name).c_str());
    return std::vector<char>(std::istreambuf_iterator<char>(file), {});
}

// One command list, executed and awaited in turn.
struct Gpu {
    ComPtr<ID3D12Device> device;
    ComPtr<ID3D12CommandQueue> queue;
    ComPtr<ID3D12CommandAllocator> allocator;
    ComPtr<ID3D12GraphicsCommandList> list;
    ComPtr<ID3D12Fence> fence;
    HANDLE finished = CreateEventW(nullptr, FALSE, FALSE, nullptr);
    uint64_t submissions = 0;
    DXGI_ADAPTER_DESC1 adapter_description;

    Gpu() {
        ComPtr<IDXGIFactory1> factory;
        ComPtr<IDXGIAdapter1> adapter;
        D3D12_COMMAND_QUEUE_DESC direct = {D3D12_COMMAND_LIST_TYPE_DIRECT};
        CHECK(CreateDXGIFactory1(IID_PPV_ARGS(factory.GetAddressOf())));
        CHECK(factory->EnumAdapters1(0, adapter.GetAddressOf()));
        CHECK(adapter->GetDesc1(&adapter_description));
        CHECK(D3D12CreateDevice(adapter.Get(), D3D_FEATURE_LEVEL_11_0, IID_PPV_ARGS(device.GetAddressOf())));
        CHECK(device->CreateCommandQueue(&direct, IID_PPV_ARGS(queue.GetAddressOf())));
        CHECK(device->CreateCommandAllocator(direct.Type, IID_PPV_ARGS(allocator.GetAddressOf())));
        CHECK(device->CreateCommandList(0, direct.Type, allocator.Get(), nullptr, IID_PPV_ARGS(list.GetAddressOf())));
        CHECK(device->CreateFence(0, D3D12_FENCE_FLAG_NONE, IID_PPV_ARGS(fence.GetAddressOf())));
    }

    void execute() {
        ID3D12CommandList *lists[] = {list.Get()};
        CHECK(list->Close());
        queue->ExecuteCommandLists(1, lists);
        CHECK(queue->Signal(fence.Get(), ++submissions));
        CHECK(fence->SetEventOnCompletion(submissions, finished));
        WaitForSingleObject(finished, INFINITE);
        CHECK(device->GetDeviceRemovedReason());
        CHECK(allocator->Reset());
        CHECK(list->Reset(allocator.Get(), nullptr));
    }
};

// A buffer that the CPU reads or writes.
struct Staging {
    ComPtr<ID3D12Resource> buffer;
    char *bytes = nullptr;

    Staging(Gpu &gpu, D3D12_HEAP_TYPE heap, uint64_t size) : buffer(kiln::create_buffer(gpu.device.Get(), heap, size)) {
        need(buffer.Get() && SUCCEEDED(buffer->Map(0, nullptr, (void **)&bytes)),
             "there is no memory for a staging buffer");
    }
};

// Formats come three to a kind, of 1, 2 and 4 components.
static float decode(kiln_format format, const char *row, uint32_t x, uint32_t component) {
    uint32_t kind = (format - KILN_FORMAT_R32F) / 3, index = (x << (format - KILN_FORMAT_R32F) % 3) + component;
    if (kind != 1)
        return kind == 0 ? ((const float *)row)[index] : ((const uint8_t *)row)[index] / 255.0f;
    int bits = ((const uint16_t *)row)[index], exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? NAN : std::ldexp(float(fraction + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

// Moves an input, which is rgba32f, from stdin to its texture, or an output from its texture to stdout.
static void transfer(Gpu &gpu, const kiln_resource &image, ID3D12Resource *texture) {
    bool input = image.kind == KILN_RESOURCE_INPUT;
    D3D12_RESOURCE_DESC description = texture->GetDesc();
    std::vector<D3D12_PLACED_SUBRESOURCE_FOOTPRINT> layers(image.layers);
    UINT64 size;
    gpu.device->GetCopyableFootprints(&description, 0, image.layers, 0, layers.data(), nullptr, nullptr, &size);
    Staging staging(gpu, input ? D3D12_HEAP_TYPE_UPLOAD : D3D12_HEAP_TYPE_READBACK, size);

    D3D12_RESOURCE_STATES usual =
        input ? D3D12_RESOURCE_STATE_NON_PIXEL_SHADER_RESOURCE : D3D12_RESOURCE_STATE_UNORDERED_ACCESS;
    D3D12_RESOURCE_STATES copying = input ? D3D12_RESOURCE_STATE_COPY_DEST : D3D12_RESOURCE_STATE_COPY_SOURCE;
    D3D12_RESOURCE_BARRIER before = kiln::transition(texture, usual, copying),
                           after = kiln::transition(texture, copying, usual);
    gpu.list->ResourceBarrier(1, &before);
    for (uint32_t layer = 0; layer < image.layers; layer++) {
        D3D12_TEXTURE_COPY_LOCATION far_side = {texture, D3D12_TEXTURE_COPY_TYPE_SUBRESOURCE_INDEX};
        D3D12_TEXTURE_COPY_LOCATION near_side = {
            staging.buffer.Get(), D3D12_TEXTURE_COPY_TYPE_PLACED_FOOTPRINT, {layers[layer]}};
        far_side.SubresourceIndex = layer;
        gpu.list->CopyTextureRegion(input ? &far_side : &near_side, 0, 0, 0, input ? &near_side : &far_side, nullptr);
    }
    gpu.list->ResourceBarrier(1, &after);

    if (!input)
        gpu.execute();
    std::vector<float> values(description.Width);
    for (uint32_t channel = 0; channel < image.channels; channel++) {
        for (uint32_t y = 0; y < description.Height; y++) {
            char *row = staging.bytes + layers[channel / 4].Offset + size_t(y) * layers[channel / 4].Footprint.RowPitch;
            need(!input || std::fread(values.data(), 4, values.size(), stdin) == values.size(),
                 "the input is too short");
            for (uint32_t x = 0; x < values.size(); x++) {
                if (input)
                    ((float *)row)[4 * x + channel % 4] = values[x];
                else
                    values[x] = decode(image.format, row, x, channel % 4);
            }
            need(input || std::fwrite(values.data(), 4, values.size(), stdout) == values.size(),
                 "cannot write the output");
        }
    }
    if (input)
        gpu.execute();
}

struct Host {
    Gpu gpu;
    kiln_plan plan = PLAN;
    std::vector<char> weights;
    kiln::Player player;
    std::vector<ComPtr<ID3D12Resource>> textures; // committed, so they start as zeros
    std::vector<kiln::Image> images;
    kiln_error error = {};

    Host(kiln_extent render, kiln_extent display, bool float_inputs) {
        if (kiln_has_external_weights(&plan)) {
            weights = read_file(plan.weights_file);
            need(kiln_load_weights(&plan, weights.data(), weights.size(), &error) == KILN_OK, error.message);
        }
        std::vector<std::vector<char>> files(plan.kernel_count);
        std::vector<D3D12_SHADER_BYTECODE> kernels;
        for (uint32_t i = 0; i < plan.kernel_count; i++) {
            files[i] = read_file(std::string(plan.kernels[i].name) + ".cso");
            kernels.push_back({files[i].data(), files[i].size()});
        }
        std::vector<int32_t> sizes(KILN_SIZE_GIVEN + plan.formula_count);
        need(kiln_compute_sizes(&plan, render, display, sizes.data(), &error) == KILN_OK, error.message);
        need(player.create(gpu.device.Get(), {&plan, render, display}, kernels.data(), 1, &error) == KILN_OK,
             error.message);
        for (uint32_t i = 0; i < kiln_host_image_count(&plan); i++) {
            const kiln_resource &image = plan.resources[i];
            bool input = i < plan.input_count;
            textures.push_back(kiln::create_texture(
                gpu.device.Get(), kiln::dxgi_format(input && float_inputs ? KILN_FORMAT_RGBA32F : image.format),
                {uint32_t(sizes[image.width]), uint32_t(sizes[image.height])}, image.layers,
                input ? D3D12_RESOURCE_STATE_NON_PIXEL_SHADER_RESOURCE : D3D12_RESOURCE_STATE_UNORDERED_ACCESS));
            need(textures.back().Get(), "there is no memory for the images");
            images.push_back({textures.back().Get()});
        }
    }

    void record(const float *parameters, ID3D12QueryHeap *timestamps) {
        need(player.record(gpu.list.Get(), {{}, {}, parameters}, images.data(), &error, timestamps) == KILN_OK,
             error.message);
    }
};

static void play_frames(Host &host, int frames) {
    const kiln_plan &plan = host.plan;
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    std::vector<float> parameters(plan.parameter_floats);
    for (int frame = 0; frame < frames; frame++) {
        need(std::fread(parameters.data(), 4, parameters.size(), stdin) == parameters.size(), "the input is too short");
        for (uint32_t i = 0; i < plan.input_count; i++)
            transfer(host.gpu, plan.resources[i], host.textures[i].Get());
        host.record(parameters.data(), nullptr);
        host.gpu.execute();
    }
    for (uint32_t i = plan.input_count; i < kiln_host_image_count(&plan); i++)
        transfer(host.gpu, plan.resources[i], host.textures[i].Get());
}

static double median(std::vector<double> times) {
    std::sort(times.begin(), times.end());
    return std::max(times[times.size() / 2], 1e-6);
}

static void time_frames(Host &host) {
    Gpu &gpu = host.gpu;
    uint32_t last = host.plan.dispatch_count;
    D3D12_QUERY_HEAP_DESC description = {D3D12_QUERY_HEAP_TYPE_TIMESTAMP, last + 1};
    ComPtr<ID3D12QueryHeap> queries;
    UINT64 frequency;
    CHECK(gpu.device->CreateQueryHeap(&description, IID_PPV_ARGS(queries.GetAddressOf())));
    CHECK(gpu.queue->GetTimestampFrequency(&frequency));
    Staging results(gpu, D3D12_HEAP_TYPE_READBACK, sizeof(uint64_t) * (last + 1));
    const uint64_t *ticks = (const uint64_t *)results.bytes;
    auto execute = [&](uint32_t query_count) {
        gpu.list->ResolveQueryData(queries.Get(), D3D12_QUERY_TYPE_TIMESTAMP, 0, query_count, results.buffer.Get(), 0);
        gpu.execute();
    };
    auto ms_after = [&](uint32_t query) { return 1e3 * double(ticks[query + 1] - ticks[query]) / double(frequency); };

    std::vector<std::vector<double>> times(last + 1); // of each dispatch, then of the frame
    for (ULONGLONG start = GetTickCount64(); times[last].size() < TIMED_FRAMES;) {
        bool warm = gpu.submissions && GetTickCount64() - start > WARM_UP_MS;
        host.record(nullptr, queries.Get());
        execute(last + 1);
        for (uint32_t i = 0; i < last && warm; i++)
            times[i].push_back(ms_after(i));

        // Then a frame as a host would play it, in which independent dispatches overlap.
        gpu.list->EndQuery(queries.Get(), D3D12_QUERY_TYPE_TIMESTAMP, 0);
        host.record(nullptr, nullptr);
        gpu.list->EndQuery(queries.Get(), D3D12_QUERY_TYPE_TIMESTAMP, 1);
        execute(2);
        if (warm)
            times[last].push_back(ms_after(0));
    }
    std::printf("{\"device\": \"");
    for (const WCHAR *at = gpu.adapter_description.Description; *at; at++)
        std::printf(*at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    std::printf("\", \"vendor_id\": %u, \"device_id\": %u, \"ms\": %g, \"dispatch_ms\": [",
                gpu.adapter_description.VendorId, gpu.adapter_description.DeviceId, median(times[last]));
    for (uint32_t i = 0; i < last; i++)
        std::printf("%s%g", i ? ", " : "", median(times[i]));
    std::printf("]}\n");
}

int main(int count, char **arguments) {
    need(count == 5 || count == 6, "usage: runner WIDTH HEIGHT DISPLAY_WIDTH DISPLAY_HEIGHT [FRAMES]");
    auto number = [&](int index) { return uint32_t(std::strtoul(arguments[index], nullptr, 10)); };
    Host host({number(1), number(2)}, {number(3), number(4)}, count == 6);
    if (count == 6)
        play_frames(host, int(number(5)));
    else
        time_frames(host);
    return 0;
}
