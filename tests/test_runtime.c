// The runtime, on a plan written by hand, so that these tests do not depend on the compiler.
#include "cli/player.h"
#include "tests/hand_plan.h"

// Through the player.

// The input is each pixel's index. Returns the output, and then any capture.
static const Tensor *run(Fixture *fixture, Player *player, int width, bool reset, const Capture *capture) {
    Tensor input = tensor_create(fixture->context, 2, width, 3);
    for (int i = 0; i < width * 3; i++)
        input.data[i] = (float)i;
    return player_run(player, &(PlayerFrame){{{width, 3}}, &input, NULL, reset, capture, capture != NULL});
}

// Returns the output's pixel (3, 1).
static const float *play(Fixture *fixture, Player *player, int width, bool reset) {
    const Tensor *output = run(fixture, player, width, reset, NULL);
    assert_int_equal(output->width, width);
    float *pixel = NEW(fixture->context, float, 4);
    for (int channel = 0; channel < 4; channel++)
        pixel[channel] = tensor_row(output, channel, 1)[3];
    return pixel;
}

static Player *make_player(Fixture *fixture) {
    return player_create(fixture->context, fixture->device, &fixture->plan, (PlayerOptions){{{20, 5}}, true});
}

static void state_follows_resizes_and_resets(void **state) {
    Fixture *fixture = make_fixture(state);
    Player *player = make_player(fixture);
    assert_pixel(play(fixture, player, 10, false), 26, 0, 0, 20);
    assert_pixel(play(fixture, player, 20, false), 26 + 46, 0, 10, 20);
    assert_pixel(play(fixture, player, 7, false), 72 + 20, 26, 20, 20);
    assert_pixel(play(fixture, player, 7, false), 92 + 20, 72, 7, 20);
    assert_pixel(play(fixture, player, 9, true), 24, 0, 0, 20);
    assert_pixel(play(fixture, player, 9, false), 48, 0, 9, 20);
    assert_pixel(play(fixture, player, 9, false), 72, 24, 9, 20);
    finish_silently(fixture);
}

static void a_named_profile_still_gets_the_plan_tuned_for_the_device(void **state) {
    Fixture *fixture = make_fixture(state);
    kiln_plan ours = fixture->plan, theirs = fixture->plan;
    ours.tuned_vendor_id = fixture->device->properties.vendorID;
    theirs.tuned_vendor_id = ours.tuned_vendor_id + 1;
    const kiln_plan *plans[] = {&theirs, &fixture->plan, &ours};
    for (int count = 1; count <= COUNT_OF(plans); count++)
        assert_ptr_equal(device_plan(fixture->device, plans, count, fixture->plan.profile), plans[count - 1]);
    finish_silently(fixture);
}

static void stored_values_can_be_read(void **state) {
    Fixture *fixture = make_fixture(state);
    Player *player = make_player(fixture);
    const Tensor *results = run(fixture, player, 10, false, &(Capture){{0, SCALED, .plane_channels = 1}, 1, 10, 3});
    assert_true(results[1].data[29] == 29 * WEIGHT);
    results = run(fixture, player, 10, false, &(Capture){{1, SUM}, 1, 10, 3});
    assert_true(results[1].data[29] == 2 * 29 * WEIGHT);
    finish_silently(fixture);
}

static void unwritten_pixels_are_nan(void **state) {
    Fixture *fixture = make_fixture(state);
    fixture->formulas[0].add = 0; // rounds the groups down
    Player *player = make_player(fixture);
    play(fixture, player, 10, false);
    assert_true(isfinite(player_output(player, 0)->data[7]));
    assert_true(isnan(player_output(player, 0)->data[8]));
}

static void layers_notice_a_missing_barrier(void **state) {
    Fixture *fixture = make_fixture(state);
    fixture->dispatches[1].barrier = 0;
    play(fixture, make_player(fixture), 10, false);
    assert_true(fixture->device->message_count > 0);
    assert_contains(fixture->device->first_message, "READ_AFTER_WRITE");
}

// As an engine would.

static void record(const Host *host, int view, int output, float gain) {
    kiln_frame frame = host_frame(host, output);
    frame.parameters = &gain;
    kiln_error error;
    if (kiln_context_record(host->views[view], host->fixture->device->commands, &frame, &error) != KILN_OK)
        fail_test("%s", error.message);
}

static void frames_in_flight_keep_their_own_images_and_constants(void **state) {
    Fixture *fixture = make_fixture(state);
    Host *host = make_host(fixture, &fixture->device->handles);
    device_begin(fixture->device);
    for (int i = 0; i < 3; i++)
        record(host, 0, i, (float)(1 << i));
    device_finish(fixture->device);
    assert_pixel(first_pixel(host, 0), 2, 0, 0, 12);
    assert_pixel(first_pixel(host, 1), 6, 0, 12, 12);
    assert_pixel(first_pixel(host, 2), 14, 2, 12, 12);
    finish_silently(fixture);
}

static void views_keep_their_own_history(void **state) {
    Fixture *fixture = make_fixture(state);
    Host *host = make_host(fixture, &fixture->device->handles);
    device_begin(fixture->device);
    for (int i = 0; i < 4; i++)
        record(host, i % 2, i % 2, i % 2 ? 100 : 1);
    device_finish(fixture->device);
    assert_pixel(first_pixel(host, 0), 4, 0, 12, 12);
    assert_pixel(first_pixel(host, 1), 400, 0, 12, 12);
    finish_silently(fixture);
}

static void restart_repeats_a_frame_that_was_never_submitted(void **state) {
    Fixture *fixture = make_fixture(state);
    Host *host = make_host(fixture, &fixture->device->handles);
    device_begin(fixture->device);
    record(host, 0, 0, 1);
    kiln_context_restart(host->views[0]);
    device_begin(fixture->device);
    record(host, 0, 0, 3);
    device_finish(fixture->device);
    assert_pixel(first_pixel(host, 0), 6, 0, 0, 12);
    finish_silently(fixture);
}

static void reset_removes_nan_from_the_state(void **state) {
    Fixture *fixture = make_fixture(state);
    Host *host = make_host(fixture, &fixture->device->handles);
    VkCommandBuffer commands = device_begin(fixture->device);
    record(host, 0, 0, 1);
    fill(fixture->device, kiln_context_storage(host->views[0], SUM, 0).image, NAN);
    record(host, 0, 0, 1);
    kiln_frame frame = host_frame(host, 1);
    frame.reset = VK_TRUE;
    assert_int_equal(kiln_context_record(host->views[0], commands, &frame, NULL), KILN_OK);
    device_finish(fixture->device);
    assert_true(isnan(first_pixel(host, 0)[0]));
    assert_pixel(first_pixel(host, 1), 2, 0, 0, 12);
    for (uint32_t age = 1; age <= 2; age++)
        assert_true(first_texel(host, kiln_context_storage(host->views[0], SUM, age).image)[0] == 0);
    finish_silently(fixture);
}

static void bad_frames_are_refused_and_change_nothing(void **state) {
    Fixture *fixture = make_fixture(state);
    Host *host = make_host(fixture, &fixture->device->handles);
    VkCommandBuffer commands = device_begin(fixture->device);
    record(host, 0, 0, 1);
    record(host, 0, 0, 1);
    kiln_frame frame;
    kiln_image input, output;
    kiln_error error;
    const float not_a_number = NAN;
#define REFUSED(change, status, part) \
    (frame = host_frame(host, 0), input = *frame.inputs, output = *frame.outputs, frame.inputs = &input, \
     frame.outputs = &output, frame.reset = VK_TRUE, (change), \
     assert_refused(kiln_context_record(host->views[0], commands, &frame, &error), &error, status, part))
    REFUSED((frame.render = (VkExtent2D){13, 4}), KILN_ERROR_SIZE, "13x4, but the context was made for at most 12x4");
    REFUSED((frame.render = (VkExtent2D){5, 0}), KILN_ERROR_SIZE, "each side must be from 1");
    REFUSED(output.width = 6, KILN_ERROR_IMAGE, "output 'result' is 12x4 in this frame, but its image is 6x4");
    REFUSED((frame.render = (VkExtent2D){5, 4}, output.partial = VK_FALSE), KILN_ERROR_IMAGE, "set `partial`");
    REFUSED(input.height = 3, KILN_ERROR_IMAGE, "input 'colour' is 12x4");
    REFUSED(input.view = VK_NULL_HANDLE, KILN_ERROR_IMAGE, "no image view");
    REFUSED(input.layers = 2, KILN_ERROR_IMAGE, "layer count of 1, not 2");
    REFUSED(input.format = VK_FORMAT_R8G8B8A8_UINT, KILN_ERROR_IMAGE, "not an uncompressed float");
    REFUSED(input.format = VK_FORMAT_D32_SFLOAT, KILN_ERROR_IMAGE, "2 channels, too many for VK_FORMAT_D32_SFLOAT");
    REFUSED(output.format = VK_FORMAT_R8G8_UNORM, KILN_ERROR_IMAGE, "output 'result' has 4 channels, too many");
    REFUSED((output.format = VK_FORMAT_B8G8R8A8_SRGB, output.encode_srgb = VK_TRUE), KILN_ERROR_IMAGE,
            "give a UNORM view");
    REFUSED(input.encode_srgb = VK_TRUE, KILN_ERROR_IMAGE, "input 'colour' cannot be encoded as sRGB");
    REFUSED(output.x = 1, KILN_ERROR_IMAGE, "at (1, 0) it leaves its 12x4 image");
    REFUSED(input.y = UINT32_MAX, KILN_ERROR_IMAGE, "at (0, 4294967295) it leaves");
    REFUSED(input.samples = VK_SAMPLE_COUNT_4_BIT, KILN_ERROR_IMAGE, "has 4 samples a pixel");
    REFUSED(input.usage = VK_IMAGE_USAGE_STORAGE_BIT, KILN_ERROR_IMAGE, "lacks VK_IMAGE_USAGE_SAMPLED_BIT");
    REFUSED(output.usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT, KILN_ERROR_IMAGE, "lacks VK_IMAGE_USAGE_STORAGE_BIT");
    REFUSED(input.layout = VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL, KILN_ERROR_IMAGE, "a shader cannot read it");
    REFUSED(output.layout = VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL, KILN_ERROR_IMAGE, "VK_IMAGE_LAYOUT_GENERAL");
    REFUSED(output.view = input.view, KILN_ERROR_IMAGE, "the same image view as 'colour'");
    REFUSED(frame.input_count = 2, KILN_ERROR_ARGUMENT, "takes 1 input and 1 output images, not 2 and 1");
    REFUSED(frame.outputs = NULL, KILN_ERROR_ARGUMENT, "not 1 and 0");
    REFUSED(frame.parameters = &not_a_number, KILN_ERROR_ARGUMENT, "parameter 'gain' is NaN");
#undef REFUSED
    assert_int_equal(kiln_context_record(host->views[0], VK_NULL_HANDLE, &frame, NULL), KILN_ERROR_ARGUMENT);
    record(host, 0, 0, 1);
    device_finish(fixture->device);
    assert_pixel(first_pixel(host, 0), 6, 2, 12, 12);
    finish_silently(fixture);
}

// Creation.

static void release_nothing(void *user, void *allocation) {
    (void)user, (void)allocation;
}

static void missing_arguments_are_refused(void **state) {
    Fixture *fixture = make_fixture(state);
    const kiln_device *device = &fixture->device->handles;
    kiln_context_info crowded = {make_host(fixture, device)->pipelines, HOST_EXTENT, .frames_in_flight = 2000};
    kiln_pipelines *pipelines;
    kiln_context *view;
    kiln_error error;
#define REFUSED(call, part) assert_refused(call, &error, KILN_ERROR_ARGUMENT, part)
    REFUSED(kiln_pipelines_create(NULL, &pipelines, &error), "needs its info");
    REFUSED(kiln_pipelines_create(&(kiln_pipelines_info){device}, &pipelines, &error), "there is no plan");
    REFUSED(kiln_context_create(&(kiln_context_info){0}, &view, &error), "needs pipelines");
    REFUSED(kiln_context_create(&crowded, &view, &error), "2000 frames in flight");
    REFUSED(kiln_resource_extent(&fixture->plan, RESOURCE_COUNT, HOST_EXTENT, HOST_EXTENT, &(VkExtent2D){0}, &error),
            "a resource below 4");
#undef REFUSED
    assert_true(!pipelines && !view && !kiln_choose_plan(device, NULL, 0, &error));
    assert_contains(error.message, "no plans to choose from");
    finish_silently(fixture);
}

static void bad_plans_and_sizes_are_refused(void **state) {
    Fixture *fixture = make_fixture(state);
    const Fixture whole = *fixture;
    kiln_device device;
    VkExtent2D size;
    kiln_error error;
#define REFUSED(change, status, part) \
    (*fixture = whole, device = fixture->device->handles, size = HOST_EXTENT, (change), \
     assert_refused(try_creating(fixture, &device, size, &error), &error, status, part))
    REFUSED(fixture->plan.version = 99, KILN_ERROR_PLAN, "version 99");
    REFUSED(fixture->plan.weights = NULL, KILN_ERROR_PLAN, "a list is missing");
    REFUSED(fixture->formulas[0].divide = 0, KILN_ERROR_PLAN, "formula 0");
    REFUSED(fixture->formulas[0].a = GROUPS, KILN_ERROR_PLAN, "formula 0");
    REFUSED(fixture->resources[SUM].format = KILN_FORMAT_NONE, KILN_ERROR_PLAN, "resource 3");
    REFUSED(fixture->resources[OUTPUT].kind = KILN_RESOURCE_BUFFER, KILN_ERROR_PLAN, "resource 1");
    REFUSED(fixture->constants[0].index = 1, KILN_ERROR_PLAN, "constant 0");
    REFUSED(fixture->scale_bindings[2].size = 32, KILN_ERROR_PLAN, "dispatch 0");
    REFUSED(fixture->sum_bindings[1].rows.bytes_per_pixel = 4, KILN_ERROR_PLAN, "dispatch 1");
    REFUSED(fixture->sum_bindings[3].age = 3, KILN_ERROR_PLAN, "dispatch 1");
    REFUSED(fixture->sum_bindings[5].resource = INPUT, KILN_ERROR_PLAN, "dispatch 1");
    REFUSED(fixture->dispatches[1].kernel = 0, KILN_ERROR_PLAN, "dispatch 1");
    REFUSED(fixture->kernels[1].spirv = NULL, KILN_ERROR_PLAN, "kernel 1");
    REFUSED(device.device = VK_NULL_HANDLE, KILN_ERROR_ARGUMENT, "no VkDevice");
    REFUSED(device.get_instance_proc_addr = NULL, KILN_ERROR_ARGUMENT, "get_instance_proc_addr");
    REFUSED((device.features = 0, fixture->plan.requirements.float16 = 1), KILN_ERROR_UNSUPPORTED, "shaderFloat16");
    REFUSED((device.api_version = 0, fixture->plan.requirements.vulkan_minor = 3), KILN_ERROR_UNSUPPORTED,
            "needs Vulkan 1.3, but the instance has 1.1");
    REFUSED(fixture->plan.requirements.shared_bytes = 1 << 30, KILN_ERROR_UNSUPPORTED, "maxComputeSharedMemorySize");
    REFUSED(device.allocator.release = release_nothing, KILN_ERROR_ARGUMENT, "needs both `bind` and `release`");
    REFUSED(fixture->resources[SUM].layers = 4096, KILN_ERROR_UNSUPPORTED, "maxImageArrayLayers");
    if (fixture->device->properties.limits.maxImageDimension2D < 32768)
        REFUSED(size.width = 32768, KILN_ERROR_SIZE, "maxImageDimension2D");
    REFUSED(size.width = 0, KILN_ERROR_SIZE, "0x4");
    REFUSED((size = (VkExtent2D){4096, 4096}, fixture->resources[SCALED].bytes_per_pixel = 512), KILN_ERROR_SIZE,
            "buffer 'scaled' takes 8589934592 bytes, but the device's maxMemoryAllocationSize");
    REFUSED((fixture->formulas[0].scale_a = INT32_MAX), KILN_ERROR_SIZE, "12x4 is too large for 'sums'");
    REFUSED((fixture->formulas[0].scale_a = 1 << 20, fixture->dispatches[0].groups[1] = GROUPS), KILN_ERROR_SIZE,
            "groups on an axis");
    REFUSED((fixture->formulas[0].add = -8, fixture->resources[SUM].width = GROUPS), KILN_ERROR_SIZE, "too small");
#undef REFUSED
    finish_silently(fixture);
}

static void the_best_enabled_plan_is_chosen(void **state) {
    Fixture *fixture = make_fixture(state);
    kiln_device device = fixture->device->handles;
    if (!(device.features & KILN_FEATURE_FLOAT16))
        skip();
    kiln_plan portable = fixture->plan, half = portable, ours = portable, theirs = portable, odd = portable;
    half.requirements.float16 = 1;
    ours.requirements = theirs.requirements = odd.requirements = half.requirements;
    odd.requirements.vendor_id = ours.requirements.vendor_id = fixture->device->properties.vendorID;
    theirs.requirements.vendor_id = ours.requirements.vendor_id + 1;
    odd.requirements.matrix[0] = odd.requirements.matrix[1] = odd.requirements.matrix[2] = 3;
    const kiln_plan *plans[] = {&theirs, &odd, &half, &portable, &ours};
    kiln_error error;
    assert_ptr_equal(kiln_choose_plan(&device, plans, 5, &error), &ours);
    assert_ptr_equal(kiln_choose_plan(&device, plans, 4, &error), &half);
    assert_null(kiln_choose_plan(&device, plans, 1, &error));
    assert_contains(error.message, "no plan was made for this device's vendor");
    device.features = 0;
    assert_ptr_equal(kiln_choose_plan(&device, plans, 5, &error), &portable);
    assert_null(kiln_choose_plan(&device, plans, 3, &error));
    assert_contains(error.message, "shaderFloat16");
}

static void enabled_features_are_found_in_any_struct(void **state) {
    (void)state;
    VkPhysicalDeviceVulkan13Features newer = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                                              .computeFullSubgroups = VK_TRUE};
    VkPhysicalDeviceVulkan12Features older = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &newer,
                                              .shaderFloat16 = VK_TRUE};
    VkPhysicalDeviceFeatures oldest = {.shaderStorageImageExtendedFormats = VK_TRUE};
    assert_int_equal(kiln_enabled_features(&(VkDeviceCreateInfo){.pNext = &older, .pEnabledFeatures = &oldest}),
                     KILN_FEATURE_FULL_SUBGROUPS | KILN_FEATURE_FLOAT16 | KILN_FEATURE_EXTENDED_FORMATS);
}

// The library.

static void only_its_own_names_are_exported_and_vulkan_is_not_linked(void **state) {
    const char *symbols = assert_exit(RUN(*state, "nm", "-P", "-g", "build/libkiln_runtime.a"), 0).out;
    assert_contains(symbols, "kiln_context_record T");
    for (const char *line = symbols; *line; line += strcspn(line, "\n") + 1) {
        size_t length = strcspn(line, " \n");
        bool defined = line[length] == ' ' && line[length + 1] != 'U';
        // Names with two underscores are the compiler's, as in a sanitised build.
        if (defined ? strncmp(line, "kiln_", 5) != 0 && strncmp(line, "__", 2) != 0 : strncmp(line, "vk", 2) == 0)
            fail_test("the runtime has the symbol %.*s", (int)length, line);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(state_follows_resizes_and_resets),
        CONTEXT_TEST(a_named_profile_still_gets_the_plan_tuned_for_the_device),
        CONTEXT_TEST(stored_values_can_be_read),
        CONTEXT_TEST(unwritten_pixels_are_nan),
        CONTEXT_TEST(layers_notice_a_missing_barrier),
        CONTEXT_TEST(frames_in_flight_keep_their_own_images_and_constants),
        CONTEXT_TEST(views_keep_their_own_history),
        CONTEXT_TEST(restart_repeats_a_frame_that_was_never_submitted),
        CONTEXT_TEST(reset_removes_nan_from_the_state),
        CONTEXT_TEST(bad_frames_are_refused_and_change_nothing),
        CONTEXT_TEST(missing_arguments_are_refused),
        CONTEXT_TEST(bad_plans_and_sizes_are_refused),
        CONTEXT_TEST(the_best_enabled_plan_is_chosen),
        CONTEXT_TEST(enabled_features_are_found_in_any_struct),
        CONTEXT_TEST(only_its_own_names_are_exported_and_vulkan_is_not_linked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
