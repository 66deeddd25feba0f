// The CPU time of kiln_context_record() for a model, from 1080p to 4K, and whether it allocates. Each plan is recorded
// into the driver, and into a null device whose commands do nothing, which leaves the runtime's own time.
#include "cli/device.h"
#include "compiler/kiln.h"
#include "ir/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FRAMES = 2000 };

static const VkExtent2D render = {1920, 1080}, display = {3840, 2160};

// The linker sends the runtime's calls here, and not the driver's.
static long allocations;
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes) {
    allocations++;
    return __real_malloc(bytes);
}

static void do_nothing(void) {
}

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL null_device_function(VkDevice device, const char *name) {
    bool records = strncmp(name, "vkCmd", 5) == 0 || strcmp(name, "vkUpdateDescriptorSets") == 0;
    return records ? do_nothing : vkGetDeviceProcAddr(device, name);
}

static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL null_instance_function(VkInstance instance, const char *name) {
    return strcmp(name, "vkGetDeviceProcAddr") == 0 ? (PFN_vkVoidFunction)null_device_function
                                                    : vkGetInstanceProcAddr(instance, name);
}

static void require(Context *context, kiln_status status, const kiln_error *error) {
    if (status != KILN_OK)
        fail(context, NOWHERE, "%s", error->message);
}

static kiln_frame make_frame(Context *context, Device *device, const kiln_plan *plan) {
    kiln_image *images = NEW(context, kiln_image, kiln_host_image_count(plan));
    for (uint32_t i = 0; i < kiln_host_image_count(plan); i++) {
        kiln_error error;
        VkExtent2D extent;
        require(context, kiln_resource_extent(plan, i, render, display, &extent, &error), &error);
        images[i] = device_image(context, device, &plan->resources[i], extent).view;
    }
    return (kiln_frame){render, display, images, images + plan->input_count, plan->input_count, plan->output_count};
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(Context *context, Device *device, const kiln_plan *plan, const kiln_frame *frame, bool null) {
    kiln_device handles = device->handles;
    if (null)
        handles.get_instance_proc_addr = null_instance_function;
    kiln_error error;
    kiln_pipelines *pipelines;
    kiln_context *view;
    long at_start = allocations;
    require(context, kiln_pipelines_create(&(kiln_pipelines_info){&handles, plan}, &pipelines, &error), &error);
    require(context, kiln_context_create(&(kiln_context_info){pipelines, render, display}, &view, &error), &error);
    long created = allocations;
    if (created == at_start)
        fail(context, NOWHERE, "the runtime's allocations are not being counted");

    double seconds[FRAMES];
    for (int i = 0; i < FRAMES; i++) {
        VkCommandBuffer commands = device_begin(device);
        double start = clock_seconds();
        kiln_status status = kiln_context_record(view, commands, frame, &error);
        seconds[i] = clock_seconds() - start;
        require(context, status, &error);
    }
    if (allocations != created)
        fail(context, NOWHERE, "recording allocated %ld times", allocations - created);
    qsort(seconds, FRAMES, sizeof *seconds, compare_times);
    printf("%-16s %2u dispatches  %-11s  median %5.1f us, 99%% within %5.1f us, no allocation\n", plan->profile,
           plan->dispatch_count, null ? "null device" : "driver", 1e6 * seconds[FRAMES / 2],
           1e6 * seconds[FRAMES * 99 / 100]);
    device_begin(device);
    kiln_context_destroy(view);
    kiln_pipelines_destroy(pipelines);
}

static void measure_plans(Context *context, void *argument) {
    const kiln_compilation *compilation = argument;
    Device *device = device_open(context, DEVICE_DEFAULT, false);
    puts(device->properties.deviceName);
    for (size_t i = 0; i < compilation->plan_count; i++) {
        const kiln_plan *plan = compilation->plans[i];
        if (kiln_check_support(&device->handles, plan, NULL) != KILN_OK)
            continue;
        Context *scratch = context_child(context);
        kiln_frame frame = make_frame(scratch, device, plan);
        measure(scratch, device, plan, &frame, true);
        measure(scratch, device, plan, &frame, false);
        context_destroy(scratch);
    }
}

int main(int count, char **arguments) {
    kiln_compilation *compilation = kiln_compile(&(kiln_compile_info){count > 1 ? arguments[1] : NULL});
    Context *context = context_create();
    const char *error = !compilation || !context                           ? "error: out of memory"
                        : compilation->error                               ? compilation->error
                        : context_try(context, measure_plans, compilation) ? NULL
                                                                           : context_error(context);
    if (error)
        fprintf(stderr, "%s\n", error);
    context_destroy(context);
    kiln_compilation_destroy(compilation);
    return error != NULL;
}
