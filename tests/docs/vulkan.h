// What the manual's fragments take a Vulkan renderer to have.
#include "upscaler.h"

VkInstance instance;
VkPhysicalDevice physical_device;
VkDevice logical_device;
VkDeviceCreateInfo device_create_info;
VkCommandBuffer command_buffer;
VkImage color_image, output_image;
VkExtent2D display;
uint32_t max_render_width;
uint64_t frame_number;
VkBool32 camera_was_cut;
float jitter_x, jitter_y;

const kiln_plan *plan, *chosen;
kiln_context *context;
kiln_error error;
upscaler_inputs inputs;
upscaler_outputs outputs;
upscaler_parameters parameters;

int log_error(const char *message);
void *read_asset(const char *name, size_t *size);
