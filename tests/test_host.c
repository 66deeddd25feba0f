// What an engine asks of the runtime: jitter and presets, and compiled kernels on images as engines have them.
#include "cli/device.h"
#include "compiler/compile.h"
#include "compiler/expand/expand.h"
#include "compiler/import/import.h"
#include "tests/model_text.h"

// Rendering.

static void presets_divide_the_display_size(void **state) {
    (void)state;
    const uint32_t widths[] = {3840, 2953, 2560, 2258, 1920, 1280};
    for (int i = 0; i < COUNT_OF(widths); i++)
        assert_int_equal(kiln_preset_render_side((kiln_preset)i, 3840), widths[i]);
    assert_int_equal(kiln_preset_render_side(KILN_PRESET_ULTRA_PERFORMANCE, 2), 1);
    assert_int_equal(kiln_preset_render_side((kiln_preset)COUNT_OF(widths), 3840), 0);
}

static void assert_jitter(const kiln_plan *plan, uint64_t frame, float x, float y) {
    float jitter[2];
    kiln_jitter(plan, frame, 960, 1920, jitter);
    assert_float_equal(jitter[0], x, 1e-7f);
    assert_float_equal(jitter[1], y, 1e-7f);
}

static void jitter_is_the_halton_sequence(void **state) {
    (void)state;
    const uint32_t phases[][2] = {{1920, 8}, {1280, 18}, {1129, 23}, {960, 32}, {640, 72}, {100000, 1}};
    for (int i = 0; i < COUNT_OF(phases); i++)
        assert_int_equal(kiln_jitter_phase_count(phases[i][0], 1920), phases[i][1]);
    assert_int_equal(kiln_jitter_phase_count(0, UINT32_MAX), UINT32_MAX);
    const kiln_plan plan = {.jitter_amplitude = 0.5f};
    assert_jitter(&plan, 0, 0, -1.0f / 6);
    assert_jitter(&plan, 1, -0.25f, 1.0f / 6);
    assert_jitter(&plan, 2, 0.25f, -7.0f / 18);
    assert_jitter(&plan, 31, 1.0f / 64 - 0.5f, 64.0f / 81 - 0.5f);
    assert_jitter(&plan, (1ull << 40) + 1, -0.25f, 1.0f / 6);
}

// Each pixel of `sum` is the mean of the colours at and below right of it, plus half of the last frame's sum.
#define MODEL(rest) \
    "{'version': 1, 'code': ['vec3 add(image color, image old) {'," \
    " '  return 0.5 * (read(color) + read(color, ivec2(1, 1)) + read(old)); }'," \
    " 'float far(image depth) { return 1.0 - read(depth); }']," \
    " 'inputs': [{'name': 'color', 'channels': 3}, {'name': 'depth', 'channels': 1}]," \
    " 'state': [{'name': 'old', 'of': 'sum', 'channels': 3}]," \
    " 'layers': [{'name': 'sum', 'type': 'pixel', 'function': 'add', 'arguments': ['color', 'old']}," \
    "            {'name': 'nearness', 'type': 'pixel', 'function': 'far', 'arguments': ['depth']}]," \
    " 'outputs': [{'name': 'sum'}, {'name': 'nearness'}]" rest "}"

static const kiln_plan *compile_plan(Context *context, const Graph *graph, const char *schedule_path) {
    return &compile_graph(context, graph, &(CompileOptions){profile_named("portable"), schedule_path})->plan;
}

static void a_model_says_how_it_was_trained(void **state) {
    const kiln_plan *usual = compile_plan(*state, import_model_text(*state, NULL, MODEL("")), NULL);
    assert_jitter(usual, 1, -0.25f, 1.0f / 6);
    assert_float_equal(kiln_mip_bias(usual, 960, 1920), -2, 1e-6f);

    const char *path =
        write_model_text(*state, NULL, MODEL(", 'rendering': {'jitter_amplitude': 0.25, 'mip_offset': 0}"));
    FileList files = expand_model(*state, path, ".");
    const char *folder = temporary_folder(*state);
    for (int i = files.count - 1; i >= 0; i--)
        path = write_bytes(*state, folder, files.items[i].path, files.items[i].data, files.items[i].size);
    const kiln_plan *gentle = compile_plan(*state, import_model(*state, path), NULL);
    assert_jitter(gentle, 1, -0.125f, 1.0f / 12);
    assert_float_equal(kiln_mip_bias(gentle, 1280, 1920), -0.5849625f, 1e-6f);

    const char *description =
        "{'weights': {'seed': 1}, 'tonemap': {'mode': 'hlg', 'lmax': 2}, 'rendering': {'mip_offset': 0.5},"
        " 'arch': {'depth_input': true, 'gbuffer_input': true, 'hidden': [8, 8, 8, 8, 8], 'params': 3175}}";
    assert_true(import_model_text(*state, NULL, description)->rendering.mip_offset == 0.5f);
    assert_import_fails(*state, write_model_text(*state, NULL, MODEL(", 'rendering': {'jitter_amplitude': 2}")),
                        "'jitter_amplitude' must be from 0 to 0.5");
}

// Images. Every texture is SIDE x SIDE, and is the last layer of an array.

enum { SIDE = 24, TEXELS = SIDE * SIDE, LAYERS = 3, WIDTH = 9, HEIGHT = 7 };
enum { COLOR, DEPTH, SUM, NEARNESS, IMAGE_COUNT };
static const float untouched = 1;

typedef struct {
    Context *context;
    Device *device;
    const Graph *graph;
    kiln_pipelines *pipelines;
    kiln_context *views[2];
    Interpreter *references[2];
    DeviceImage images[IMAGE_COUNT], floats; // texels are converted by blits from and to `floats`
    HostBuffer staging;
    uint64_t seed;
} Host;

static void destroy_host(void *object) {
    Host *host = object;
    for (int i = 0; i < COUNT_OF(host->views); i++)
        kiln_context_destroy(host->views[i]);
    kiln_pipelines_destroy(host->pipelines);
}

static VkImageSubresourceLayers last_layer(const DeviceImage *image) {
    bool depth = image->view.format == VK_FORMAT_D32_SFLOAT;
    return (VkImageSubresourceLayers){depth ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT, 0, LAYERS - 1, 1};
}

static DeviceImage make_texture(Host *host, VkFormat format, VkFormat view_format, VkImageUsageFlags usage) {
    VkImageCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
        .flags = format == view_format ? 0 : VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT | VK_IMAGE_CREATE_EXTENDED_USAGE_BIT,
        .imageType = VK_IMAGE_TYPE_2D,
        .format = format,
        .extent = {SIDE, SIDE, 1},
        .mipLevels = 1,
        .arrayLayers = LAYERS,
        .samples = VK_SAMPLE_COUNT_1_BIT,
        .usage = usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    VkImageAspectFlags aspect = last_layer(&(DeviceImage){.view.format = format}).aspectMask;
    return device_custom_image(host->context, host->device, &info, view_format,
                               (VkImageSubresourceRange){aspect, 0, 1, LAYERS - 1, 1});
}

static void set_format(Host *host, int image, VkFormat format) {
    host->images[image] =
        make_texture(host, format, format, image < SUM ? VK_IMAGE_USAGE_SAMPLED_BIT : VK_IMAGE_USAGE_STORAGE_BIT);
}

// One kernel writes both outputs, whose formats differ, and the state.
static Host *make_host(void **state, uint32_t features) {
    Host *host = NEW(*state, Host, 1);
    host->device = device_open(*state, DEVICE_DEFAULT, true);
    Context *context = host->context = context_child(*state);
    kiln_device device = host->device->handles;
    if ((device.features & features) != features)
        skip();
    device.features = features;
    host->graph = import_model_text(context, NULL, MODEL(""));
    const char *schedule = write_text(context, temporary_folder(context), "schedule.json",
                                      "{\"kiln_schedule\": 1, \"kernels\": [{\"layers\": [\"sum\", \"nearness\"]}]}");
    const kiln_plan *plan = compile_plan(context, host->graph, schedule);
    context_defer(context, destroy_host, host);
    assert_int_equal(kiln_pipelines_create(&(kiln_pipelines_info){&device, plan}, &host->pipelines, NULL), KILN_OK);
    for (int i = 0; i < COUNT_OF(host->views); i++) {
        assert_int_equal(
            kiln_context_create(&(kiln_context_info){host->pipelines, {WIDTH, HEIGHT}}, &host->views[i], NULL),
            KILN_OK);
        host->references[i] = interpreter_create(context, host->graph);
    }
    for (int i = 0; i < IMAGE_COUNT; i++)
        set_format(host, i, i == DEPTH ? VK_FORMAT_D32_SFLOAT : kiln_vulkan_format(plan->resources[i].format));
    host->floats =
        make_texture(host, VK_FORMAT_R32G32B32A32_SFLOAT, VK_FORMAT_R32G32B32A32_SFLOAT, VK_IMAGE_USAGE_SAMPLED_BIT);
    host->staging = device_host_buffer(context, host->device, sizeof(float[TEXELS][4]));
    return host;
}

static void finish_silently(Host *host) {
    context_destroy(host->context);
    device_close(host->device);
    if (host->device->message_count)
        fail_test("%s", host->device->first_message);
}

static void record_blit(const Device *device, VkCommandBuffer commands, const DeviceImage *from,
                        const DeviceImage *to) {
    VkImageBlit blit = {last_layer(from), {{0}, {SIDE, SIDE, 1}}, last_layer(to), {{0}, {SIDE, SIDE, 1}}};
    device_barrier(device);
    vkCmdBlitImage(commands, from->image, VK_IMAGE_LAYOUT_GENERAL, to->image, VK_IMAGE_LAYOUT_GENERAL, 1, &blit,
                   VK_FILTER_NEAREST);
    device_barrier(device);
}

// Not every device can blit to this format.
static bool is_packed_float(const DeviceImage *image) {
    return image->view.format == VK_FORMAT_B10G11R11_UFLOAT_PACK32;
}

// The staging buffer has four floats a texel; but one for the depth, and a word for packed floats on their way up.
static void transfer(Host *host, int index, bool upload) {
    const DeviceImage *image = &host->images[index];
    const DeviceImage *copied = index == DEPTH || (upload && is_packed_float(image)) ? image : &host->floats;
    VkBufferImageCopy region = {.imageSubresource = last_layer(copied), .imageExtent = {SIDE, SIDE, 1}};
    VkCommandBuffer commands = device_begin(host->device);
    device_barrier(host->device);
    if (upload)
        vkCmdCopyBufferToImage(commands, host->staging.buffer, copied->image, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
    if (copied != image)
        record_blit(host->device, commands, upload ? copied : image, upload ? image : copied);
    if (!upload)
        vkCmdCopyImageToBuffer(commands, copied->image, VK_IMAGE_LAYOUT_GENERAL, host->staging.buffer, 1, &region);
    device_barrier(host->device);
    device_finish(host->device);
}

// Where a picture's number lies in the staging buffer.
static float *number_at(const Host *host, int index, const kiln_frame *frame, int channel, int x, int y) {
    const kiln_image *view = &host->images[index].view;
    int row = (int)view->y + (view->flip_y != frame->flip_y ? (int)frame->render.height - 1 - y : y);
    return (float *)host->staging.data + (ptrdiff_t)(row * SIDE + (int)view->x + x) * (index == DEPTH ? 1 : 4) +
           channel;
}

// Fills an input with noise, and returns the picture as its format has rounded it.
static Tensor draw_input(Host *host, int index, const kiln_frame *frame) {
    float *numbers = host->staging.data;
    for (int i = 0; i < 4 * TEXELS; i++)
        numbers[i] = (float)(++host->seed * 2654435761u % 1009) / 2018;
    const uint32_t below_one = 0x3bf | 0x3bf << 11 | 0x1df << 22;
    for (int i = 0; i < TEXELS && is_packed_float(&host->images[index]); i++)
        ((uint32_t *)host->staging.data)[i] = (uint32_t)(++host->seed * 2654435761u) & below_one;
    transfer(host, index, true);
    transfer(host, index, false);
    Tensor picture =
        tensor_create(host->context, index == DEPTH ? 1 : 3, (int)frame->render.width, (int)frame->render.height);
    for (int i = 0; i < (int)tensor_count(&picture); i++)
        picture.data[i] = *number_at(host, index, frame, i / picture.width / picture.height, i % picture.width,
                                     i / picture.width % picture.height);
    return picture;
}

static void assert_output(Host *host, int index, const kiln_frame *frame, const Tensor *expected, float tolerance) {
    transfer(host, index, false);
    for (int i = 0; i < (int)tensor_count(expected); i++) {
        float *number = number_at(host, index, frame, i / expected->width / expected->height, i % expected->width,
                                  i / expected->width % expected->height);
        assert_float_equal(*number, expected->data[i], tolerance);
        *number = untouched;
    }
    for (int i = 0; i < 4 * TEXELS; i++)
        if (i % 4 < expected->channels && ((const float *)host->staging.data)[i] != untouched)
            fail_test("texel (%d, %d) is outside the picture, but was written", i / 4 % SIDE, i / 4 / SIDE);
}

static kiln_status record(Host *host, int view, kiln_frame frame, kiln_error *error) {
    kiln_image views[IMAGE_COUNT];
    for (int i = 0; i < IMAGE_COUNT; i++)
        views[i] = host->images[i].view;
    frame.inputs = views;
    frame.outputs = views + SUM;
    frame.input_count = frame.output_count = 2;
    kiln_status status = kiln_context_record(host->views[view], device_begin(host->device), &frame, error);
    device_finish(host->device);
    return status;
}

// Runs a frame of one view. Its outputs must be the interpreter's, and the rest of their images as it was.
static void assert_frame(Host *host, int view, kiln_frame frame, float tolerance) {
    if (!frame.render.width)
        frame.render = (VkExtent2D){WIDTH, HEIGHT};
    const Tensor inputs[] = {draw_input(host, COLOR, &frame), draw_input(host, DEPTH, &frame)};
    VkCommandBuffer commands = device_begin(host->device);
    VkClearColorValue blank = {{untouched, untouched, untouched, untouched}};
    for (int i = SUM; i < IMAGE_COUNT; i++)
        vkCmdClearColorImage(commands, host->images[i].image, VK_IMAGE_LAYOUT_GENERAL, &blank, 1,
                             &(VkImageSubresourceRange){VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, LAYERS - 1, 1});
    device_barrier(host->device);
    device_finish(host->device);
    kiln_error error;
    if (record(host, view, frame, &error) != KILN_OK)
        fail_test("%s", error.message);
    Interpreter *reference = host->references[view];
    interpreter_run(reference, &(InterpreterFrame){{{inputs[0].width, inputs[0].height}}, inputs, NULL, frame.reset});
    assert_output(host, SUM, &frame, interpreter_output(reference, 0), tolerance);
    assert_output(host, NEARNESS, &frame, interpreter_output(reference, 1), tolerance);
    interpreter_advance(reference);
}

// The two views take turns. In each frame their size changes, and every image moves and may turn over.
static void pictures_lie_anywhere_either_way_up(void **state) {
    Host *host = make_host(state, 0);
    for (uint32_t number = 0; number < 10; number++) {
        for (uint32_t i = 0; i < IMAGE_COUNT; i++) {
            kiln_image *view = &host->images[i].view;
            view->x = (5 * number + 3 * i) % (SIDE - WIDTH + 1);
            view->y = (7 * number + 5 * i) % (SIDE - HEIGHT + 1);
            view->flip_y = number >> i & 1;
        }
        kiln_frame frame = {{WIDTH - number % 3, HEIGHT - number % 5}, .reset = number == 5, .flip_y = number % 3 == 2};
        assert_frame(host, (int)number % 2, frame, 1e-6f);
    }
    kiln_report report = kiln_context_report(host->views[1]);
    assert_string_equal(report.profile, "portable");
    assert_true(report.render.width == WIDTH && report.render.height == HEIGHT - 4 && report.dispatches == 1);
    assert_true(report.memory_bytes > 0 && !report.any_output_format);
    assert_int_equal(report.frames_since_reset, 3);
    assert_int_equal(kiln_context_report(host->views[0]).frames_since_reset, 5);
    finish_silently(host);
}

static void images_take_the_formats_of_engines(void **state) {
    Host *host = make_host(state, KILN_FEATURE_WRITE_WITHOUT_FORMAT);
    const struct {
        VkFormat color, sum, nearness;
        float tolerance; // a step of the coarser output
    } cases[] = {
        {VK_FORMAT_B10G11R11_UFLOAT_PACK32, VK_FORMAT_R16G16B16A16_SFLOAT, VK_FORMAT_R16_UNORM, 1.0f / 2048},
        {VK_FORMAT_R8G8B8A8_SRGB, VK_FORMAT_B10G11R11_UFLOAT_PACK32, VK_FORMAT_R8_UNORM, 1.0f / 64},
        {VK_FORMAT_B8G8R8A8_SRGB, VK_FORMAT_A2B10G10R10_UNORM_PACK32, VK_FORMAT_R16G16_SFLOAT, 1.0f / 1023},
        {VK_FORMAT_A2B10G10R10_UNORM_PACK32, VK_FORMAT_B8G8R8A8_UNORM, VK_FORMAT_R8G8B8A8_UNORM, 1.0f / 255},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        set_format(host, COLOR, cases[i].color);
        set_format(host, SUM, cases[i].sum);
        set_format(host, NEARNESS, cases[i].nearness);
        assert_frame(host, 0, (kiln_frame){0}, cases[i].tolerance);
    }
    assert_true(kiln_context_report(host->views[0]).any_output_format);
    finish_silently(host);
}

// The device decodes what the kernel encoded. Below 0.5, a step of sRGB is less than 1 / 160.
static void an_srgb_target_is_written_through_a_unorm_view(void **state) {
    Host *host = make_host(state, KILN_FEATURE_WRITE_WITHOUT_FORMAT);
    host->images[SUM] =
        make_texture(host, VK_FORMAT_R8G8B8A8_SRGB, VK_FORMAT_R8G8B8A8_UNORM, VK_IMAGE_USAGE_STORAGE_BIT);
    host->images[SUM].view.encode_srgb = VK_TRUE;
    assert_frame(host, 0, (kiln_frame){0}, 1.0f / 160);
    finish_silently(host);
}

static void assert_format_refused(void **state, uint32_t features, int image, VkFormat format, const char *part) {
    Host *host = make_host(state, features);
    host->images[image].view.format = format;
    kiln_error error;
    assert_int_equal(record(host, 0, (kiln_frame){0}, &error), KILN_ERROR_IMAGE);
    assert_contains(error.message, part);
    assert_int_equal(kiln_context_report(host->views[0]).dispatches, 0);
    finish_silently(host);
}

static void a_format_that_cannot_be_written_is_refused(void **state) {
    assert_format_refused(
        state, 0, SUM, VK_FORMAT_R8G8B8A8_UNORM,
        "not VK_FORMAT_R8G8B8A8_UNORM; other formats need the feature shaderStorageImageWriteWithoutFormat");
    assert_format_refused(state, KILN_FEATURE_WRITE_WITHOUT_FORMAT, NEARNESS, VK_FORMAT_D24_UNORM_S8_UINT,
                          "output 'nearness' is VK_FORMAT_D24_UNORM_S8_UINT, which kernels cannot write");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(presets_divide_the_display_size),
        CONTEXT_TEST(jitter_is_the_halton_sequence),
        CONTEXT_TEST(a_model_says_how_it_was_trained),
        CONTEXT_TEST(pictures_lie_anywhere_either_way_up),
        CONTEXT_TEST(images_take_the_formats_of_engines),
        CONTEXT_TEST(an_srgb_target_is_written_through_a_unorm_view),
        CONTEXT_TEST(a_format_that_cannot_be_written_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
