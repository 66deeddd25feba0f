// A runner for `kiln tune` on Apple silicon: docs/tuning.md has the protocol. runner.sh starts it as
//     metal_runner PLAN_LIBRARY SOURCE WEIGHTS WIDTH HEIGHT DISPLAY_WIDTH DISPLAY_HEIGHT
//                  [FRAMES INPUT_FILE OUTPUT_FILE]
// WEIGHTS is read only if the plan's weights are external.
#define NS_PRIVATE_IMPLEMENTATION
#define MTL_PRIVATE_IMPLEMENTATION
#include "kiln_metal.hpp"

#include <algorithm>
#include <cstdio>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

namespace {

constexpr double warm_ms = 500;
constexpr int timed_frames = 15;

void require(bool holds, const std::string &fault) {
    if (!holds)
        throw std::runtime_error(fault);
}

std::vector<char> read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    require(bool(file), "cannot read " + path);
    return {std::istreambuf_iterator<char>(file), {}};
}

double median(std::vector<double> times) {
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

class Runner {
  public:
    // When `exact`, every image has four float components, so that no number is converted here.
    Runner(const kiln_plan *plan, const std::string &source, kiln_extent render, kiln_extent display, bool exact)
        : plan_(plan) {
        require(bool(device_), "there is no Metal device");
        queue_ = NS::TransferPtr(device_->newCommandQueue());
        auto library = kiln::compile_metal(device_.get(), source.c_str(), &error_);
        check(library ? pipelines_.create(device_.get(), plan, library.get(), &error_) : error_.status);
        check(view_.create(&pipelines_, render, display, &error_));
        for (uint32_t i = 0; i < kiln_host_image_count(plan); i++) {
            kiln_resource resource = plan->resources[i];
            if (exact)
                resource.format = KILN_FORMAT_RGBA32F;
            auto *descriptor = kiln::describe_texture(resource, kiln_playback_capacity(&view_.playback(), i));
            descriptor->setStorageMode(MTL::StorageModeShared);
            textures_.push_back(NS::TransferPtr(device_->newTexture(descriptor)));
            require(bool(textures_.back()), std::string("cannot allocate ") + resource.name);
            images_.push_back({textures_.back().get()});
        }
        frame_.images = images_.data();
        frame_.image_count = uint32_t(images_.size());
    }

    // Apple's GPUs have no timestamps between dispatches, so each is timed in a command buffer of its own.
    void print_times() {
        for (uint32_t i = 0; i < plan_->input_count; i++)
            fill(i);
        for (double spent = 0; spent < warm_ms;)
            spent += play_frame();
        std::vector<double> frames;
        std::vector<std::vector<double>> dispatches(plan_->dispatch_count);
        for (int repeat = 0; repeat < timed_frames; repeat++) {
            frames.push_back(play_frame());
            submit([&](auto *encoder) { check(view_.begin(encoder, frame_, &error_)); });
            for (uint32_t i = 0; i < plan_->dispatch_count; i++)
                dispatches[i].push_back(submit([&](auto *encoder) { view_.encode_dispatch(encoder, i); }));
        }
        std::printf(R"({"device": "%s", "vendor_id": %u, "ms": %g, "dispatch_ms": [)", device_->name()->utf8String(),
                    kiln::metal_vendor_id, median(frames));
        for (uint32_t i = 0; i < plan_->dispatch_count; i++)
            std::printf("%s%g", i ? ", " : "", median(dispatches[i]));
        std::printf("]}\n");
    }

    void play_files(int frames, const char *input_path, const char *output_path) {
        std::ifstream input(input_path, std::ios::binary);
        std::vector<float> parameters(plan_->parameter_floats);
        frame_.settings.parameters = parameters.data();
        for (int frame = 0; frame < frames; frame++) {
            input.read(reinterpret_cast<char *>(parameters.data()), std::streamsize(4 * parameters.size()));
            for (uint32_t i = 0; i < plan_->input_count; i++)
                visit_numbers(i, [&](char *number) { input.read(number, 4); });
            require(bool(input), std::string("cannot read every frame from ") + input_path);
            play_frame();
        }
        std::ofstream output(output_path, std::ios::binary);
        for (uint32_t i = plan_->input_count; i < kiln_host_image_count(plan_); i++)
            visit_numbers(i, [&](char *number) { output.write(number, 4); });
        require(bool(output.flush()), std::string("cannot write ") + output_path);
    }

  private:
    void check(kiln_status status) const {
        require(status == KILN_OK, error_.message);
    }

    // Waits, and returns the GPU's time in milliseconds.
    template <class Encode> double submit(Encode encode) {
        auto pool = NS::TransferPtr(NS::AutoreleasePool::alloc()->init());
        MTL::CommandBuffer *commands = queue_->commandBuffer();
        MTL::ComputeCommandEncoder *encoder = commands->computeCommandEncoder(MTL::DispatchTypeConcurrent);
        encode(encoder);
        encoder->endEncoding();
        commands->commit();
        commands->waitUntilCompleted();
        if (NS::Error *failure = commands->error())
            require(false, failure->localizedDescription()->utf8String());
        return std::max(1e3 * (commands->GPUEndTime() - commands->GPUStartTime()), 1e-3);
    }

    double play_frame() {
        return submit([&](auto *encoder) { check(view_.encode(encoder, frame_, &error_)); });
    }

    // These bytes are a small positive number in every format. No texel has more than 16.
    void fill(uint32_t input) {
        MTL::Texture *texture = textures_[input].get();
        MTL::Region all(0, 0, texture->width(), texture->height());
        std::vector<char> bytes(16 * texture->width() * texture->height(), 0x1c);
        for (NS::UInteger layer = 0; layer < texture->arrayLength(); layer++)
            texture->replaceRegion(all, 0, layer, bytes.data(), 16 * texture->width(), 0);
    }

    // Visits an exact image as [channel][y][x], and keeps what the visits change.
    template <class Visit> void visit_numbers(uint32_t resource, Visit visit) {
        MTL::Texture *texture = textures_[resource].get();
        MTL::Region all(0, 0, texture->width(), texture->height());
        std::vector<char> bytes(16 * texture->width() * texture->height());
        for (uint32_t channel = 0; channel < plan_->resources[resource].channels; channel++) {
            texture->getBytes(bytes.data(), 16 * texture->width(), 0, all, 0, channel / 4);
            for (size_t at = 4 * (channel % 4); at < bytes.size(); at += 16)
                visit(&bytes[at]);
            texture->replaceRegion(all, 0, channel / 4, bytes.data(), 16 * texture->width(), 0);
        }
    }

    const kiln_plan *plan_;
    kiln_error error_ = {};
    NS::SharedPtr<MTL::Device> device_ = NS::TransferPtr(MTL::CreateSystemDefaultDevice());
    NS::SharedPtr<MTL::CommandQueue> queue_;
    kiln::MetalPipelines pipelines_;
    kiln::MetalView view_;
    std::vector<NS::SharedPtr<MTL::Texture>> textures_;
    std::vector<kiln::MetalImage> images_;
    kiln::MetalFrame frame_;
};

void run(const std::vector<std::string> &arguments) {
    require(arguments.size() == 7 || arguments.size() == 10, "runner.sh starts this program; see docs/metal.md");
    void *library = dlopen(arguments[0].c_str(), RTLD_NOW), *symbol = library ? dlsym(library, "plan") : nullptr;
    require(symbol, "cannot load the plan from " + arguments[0]);
    kiln_plan plan = **static_cast<const kiln_plan *const *>(symbol);
    std::vector<char> source = read_file(arguments[1]), weights;
    if (kiln_has_external_weights(&plan)) {
        weights = read_file(arguments[2]);
        kiln_error error = {};
        kiln_status status = kiln_load_weights(&plan, weights.data(), weights.size(), &error);
        require(status == KILN_OK, error.message);
    }
    auto number = [&](size_t index) { return uint32_t(std::stoul(arguments[index])); };
    bool checking = arguments.size() == 10;
    Runner runner(&plan, {source.begin(), source.end()}, {number(3), number(4)}, {number(5), number(6)}, checking);
    if (checking)
        runner.play_files(int(number(7)), arguments[8].c_str(), arguments[9].c_str());
    else
        runner.print_times();
}

} // namespace

int main(int count, char **arguments) {
    auto pool = NS::TransferPtr(NS::AutoreleasePool::alloc()->init());
    try {
        run({arguments + 1, arguments + count});
    } catch (const std::exception &failure) {
        std::fprintf(stderr, "metal_runner: %s\n", failure.what());
        return 1;
    }
    return 0;
}
