// The plan and its host.
#include "tests/hand_plan.h"

#include "backends/spirv.h"
#include "ir/numbers.h"

#define PROLOGUE \
    "#version 450\n" \
    "layout(local_size_x = 8) in;\n" \
    "layout(binding = 0) uniform Constants { float gain; int width, width1, width2; float inverse_width; };\n" \
    "#define PIXEL ivec3(gl_GlobalInvocationID.xy, 0)\n"

static const char scale_source[] =
    PROLOGUE "layout(binding = 1) uniform sampler2D colour;\n"
             "layout(binding = 2) readonly buffer Weights { float weights[]; };\n"
             "layout(binding = 3) writeonly buffer Scaled { float scaled[]; };\n"
             "void main() {\n"
             "    if (PIXEL.x < width)\n"
             "        scaled[PIXEL.y * width + PIXEL.x] = texelFetch(colour, PIXEL.xy, 0).r * gain * weights[1];\n"
             "}\n";

static const char sum_source[] =
    PROLOGUE "layout(binding = 1) readonly buffer Scaled { float scaled[]; };\n"
             "layout(binding = 2) uniform sampler2DArray sum1;\n"
             "layout(binding = 3) uniform sampler2DArray sum2;\n"
             "layout(binding = 4, r32f) writeonly uniform image2DArray sum0;\n"
             "layout(binding = 5, rgba32f) writeonly uniform image2D result;\n"
             "void main() {\n"
             "    if (PIXEL.x >= width) return;\n"
             "    float sum = scaled[PIXEL.y * width + PIXEL.x];\n"
             "    sum += PIXEL.x < width1 ? texelFetch(sum1, PIXEL, 0).r : 0.0;\n"
             "    float older = PIXEL.x < width2 ? texelFetch(sum2, PIXEL, 0).r : 0.0;\n"
             "    imageStore(sum0, PIXEL, vec4(sum));\n"
             "    imageStore(result, PIXEL.xy, vec4(sum, older, width1, round(1.0 / inverse_width)));\n"
             "}\n";

static kiln_kernel make_kernel(Context *context, const char *name, const char *source) {
    Spirv spirv = spirv_compile(context, name, source, 1);
    return (kiln_kernel){name, spirv.words, spirv.count, 8};
}

Fixture *make_fixture(void **state) {
    static const kiln_parameter gain = {"gain", 0, 1};
    static const float default_gain = 1;
    Context *context = *state;
    Device *device = device_open(context, DEVICE_DEFAULT, true);
    uint32_t *weights = NEW(context, uint32_t, WEIGHT_BYTES / 4);
    weights[WEIGHT_OFFSET / 4 + 1] = float_bits(WEIGHT);
    Fixture *made = NEW(context, Fixture, 1);
    *made =
        (Fixture){.context = context_child(context),
                  .device = device,
                  .formulas = {{KILN_FORMULA_LINEAR, WIDTH, 0, 1, 0, 7, 8}},
                  .resources = {{"colour", KILN_RESOURCE_INPUT, WIDTH, HEIGHT, 2, KILN_FORMAT_RGBA16F, 1},
                                {"result", KILN_RESOURCE_OUTPUT, WIDTH, HEIGHT, 4, KILN_FORMAT_RGBA32F, 1},
                                {"scaled", KILN_RESOURCE_BUFFER, WIDTH, HEIGHT, .bytes_per_pixel = 4},
                                {"sum", KILN_RESOURCE_TEXTURE, WIDTH, HEIGHT, 0, KILN_FORMAT_R32F, 1, .history = 2}},
                  .constants = {{KILN_CONSTANT_PARAMETER, 0},
                                {KILN_CONSTANT_SIZE, WIDTH, 0},
                                {KILN_CONSTANT_SIZE, WIDTH, 1},
                                {KILN_CONSTANT_SIZE, WIDTH, 2},
                                {KILN_CONSTANT_INVERSE_WIDTH, SUM}},
                  .scale_bindings = {{KILN_BINDING_CONSTANTS},
                                     {KILN_BINDING_READ_IMAGE, INPUT},
                                     {KILN_BINDING_WEIGHTS_STORAGE, .offset = WEIGHT_OFFSET, .size = 16},
                                     {KILN_BINDING_WRITE_BUFFER, SCALED}},
                  .sum_bindings = {{KILN_BINDING_CONSTANTS},
                                   {KILN_BINDING_READ_BUFFER, SCALED},
                                   {KILN_BINDING_READ_IMAGE, SUM, 1},
                                   {KILN_BINDING_READ_IMAGE, SUM, 2},
                                   {KILN_BINDING_WRITE_IMAGE, SUM},
                                   {KILN_BINDING_WRITE_IMAGE, OUTPUT}},
                  .kernels = {make_kernel(context, "scale", scale_source), make_kernel(context, "sum", sum_source)},
                  .dispatches = {{"scale", 0, made->scale_bindings, COUNT_OF(made->scale_bindings), {GROUPS, HEIGHT}},
                                 {"sum", 1, made->sum_bindings, COUNT_OF(made->sum_bindings), {GROUPS, HEIGHT}, 1}},
                  .plan = {.version = KILN_PLAN_VERSION,
                           .model = "sums",
                           .profile = "portable",
                           .requirements = {.vulkan_minor = 1, .threads = 8},
                           .formulas = made->formulas,
                           .formula_count = COUNT_OF(made->formulas),
                           .resources = made->resources,
                           .resource_count = RESOURCE_COUNT,
                           .input_count = 1,
                           .output_count = 1,
                           .parameters = &gain,
                           .parameter_count = 1,
                           .parameter_defaults = &default_gain,
                           .parameter_floats = 1,
                           .constants = made->constants,
                           .constant_count = COUNT_OF(made->constants),
                           .weights = weights,
                           .weight_bytes = WEIGHT_BYTES,
                           .kernels = made->kernels,
                           .kernel_count = COUNT_OF(made->kernels),
                           .dispatches = made->dispatches,
                           .dispatch_count = COUNT_OF(made->dispatches)}};
    return made;
}

void finish_silently(Fixture *fixture) {
    context_destroy(fixture->context);
    device_close(fixture->device);
    if (fixture->device->message_count)
        fail_test("%s", fixture->device->first_message);
}

void assert_pixel(const float actual[4], float sum, float older, float previous_width, float allocated) {
    const float expected[4] = {sum, older, previous_width, allocated};
    for (int i = 0; i < 4; i++)
        if (actual[i] != expected[i])
            fail_test("component %d is %g, not %g", i, actual[i], expected[i]);
}

void assert_refused(kiln_status status, const kiln_error *error, kiln_status expected, const char *part) {
    assert_int_equal(status, expected);
    assert_int_equal(error->status, expected);
    assert_contains(error->message, part);
}

static void destroy_host(void *object) {
    Host *host = object;
    for (int i = 0; i < COUNT_OF(host->views); i++)
        kiln_context_destroy(host->views[i]);
    kiln_pipelines_destroy(host->pipelines);
}

void fill(const Device *device, VkImage image, float value) {
    device_barrier(device);
    vkCmdClearColorImage(device->commands, image, VK_IMAGE_LAYOUT_GENERAL,
                         &(VkClearColorValue){{value, value, value, value}}, 1,
                         &(VkImageSubresourceRange){VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1});
    device_barrier(device);
}

Host *make_host(Fixture *fixture, const kiln_device *device) {
    Host *host = NEW(fixture->context, Host, 1);
    host->fixture = fixture;
    context_defer(fixture->context, destroy_host, host);
    assert_int_equal(kiln_pipelines_create(&(kiln_pipelines_info){device, &fixture->plan}, &host->pipelines, NULL), 0);
    for (int i = 0; i < COUNT_OF(host->views); i++)
        assert_int_equal(kiln_context_create(&(kiln_context_info){host->pipelines, HOST_EXTENT}, &host->views[i], NULL),
                         0);
    host->input = device_image(fixture->context, fixture->device, &fixture->resources[INPUT], HOST_EXTENT);
    for (int i = 0; i < COUNT_OF(host->outputs); i++)
        host->outputs[i] = device_image(fixture->context, fixture->device, &fixture->resources[OUTPUT], HOST_EXTENT);
    device_begin(fixture->device);
    fill(fixture->device, host->input.image, 1);
    device_finish(fixture->device);
    return host;
}

kiln_frame host_frame(const Host *host, int output) {
    return (kiln_frame){
        .inputs = &host->input.view, .outputs = &host->outputs[output].view, .input_count = 1, .output_count = 1};
}

const float *first_texel(const Host *host, VkImage image) {
    Device *device = host->fixture->device;
    HostBuffer buffer = device_host_buffer(host->fixture->context, device, 4 * sizeof(float));
    VkCommandBuffer commands = device_begin(device);
    device_barrier(device);
    VkBufferImageCopy region = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = {1, 1, 1}};
    vkCmdCopyImageToBuffer(commands, image, VK_IMAGE_LAYOUT_GENERAL, buffer.buffer, 1, &region);
    device_finish(device);
    return buffer.data;
}

const float *first_pixel(const Host *host, int output) {
    return first_texel(host, host->outputs[output].image);
}

kiln_status try_creating(const Fixture *fixture, const kiln_device *device, VkExtent2D size, kiln_error *error) {
    kiln_pipelines *pipelines;
    kiln_context *view = NULL;
    kiln_status status = kiln_pipelines_create(&(kiln_pipelines_info){device, &fixture->plan}, &pipelines, error);
    if (status == KILN_OK)
        status = kiln_context_create(&(kiln_context_info){pipelines, size}, &view, error);
    assert_true((status == KILN_OK) == (view != NULL));
    kiln_context_destroy(view);
    kiln_pipelines_destroy(pipelines);
    return status;
}
