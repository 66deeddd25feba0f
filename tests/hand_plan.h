// For the runtime's tests: a plan written by hand, and a host that plays it under the validation layers.
//
// With x = input * gain * weight, the plan remembers sum = x + the previous sum, and writes
// (sum, the sum of two frames ago, the previous frame's width, the allocated width of its state).
#ifndef KILN_TESTS_HAND_PLAN_H
#define KILN_TESTS_HAND_PLAN_H

#include "cli/device.h"
#include "tests/support.h"

#define HOST_EXTENT ((VkExtent2D){12, 4})

enum { INPUT, OUTPUT, SCALED, SUM, RESOURCE_COUNT };
enum { WIDTH = KILN_RENDER_WIDTH, HEIGHT = KILN_RENDER_HEIGHT, GROUPS = KILN_SIZE_GIVEN };
// The weight lies beyond what one vkCmdUpdateBuffer can carry.
enum { WEIGHT = 2, WEIGHT_OFFSET = 65536 + 256, WEIGHT_BYTES = WEIGHT_OFFSET + 16 };

typedef struct {
    Context *context;
    Device *device;
    kiln_plan plan;
    kiln_formula formulas[1];
    kiln_resource resources[RESOURCE_COUNT];
    kiln_constant constants[5];
    kiln_binding scale_bindings[4], sum_bindings[6];
    kiln_kernel kernels[2];
    kiln_dispatch dispatches[2];
} Fixture;

typedef struct {
    Fixture *fixture;
    kiln_pipelines *pipelines;
    kiln_context *views[2];
    DeviceImage input, outputs[3];
} Host;

Fixture *make_fixture(void **state);
// The layers also report, as the device closes, every object that was not destroyed.
void finish_silently(Fixture *fixture);
void assert_pixel(const float actual[4], float sum, float older, float previous_width, float allocated);
void assert_refused(kiln_status status, const kiln_error *error, kiln_status expected, const char *part);
void fill(const Device *device, VkImage image, float value);
// Its input is all ones.
Host *make_host(Fixture *fixture, const kiln_device *device);
kiln_frame host_frame(const Host *host, int output);
const float *first_texel(const Host *host, VkImage image);
const float *first_pixel(const Host *host, int output);
// Makes and destroys a context.
kiln_status try_creating(const Fixture *fixture, const kiln_device *device, VkExtent2D size, kiln_error *error);

#endif
