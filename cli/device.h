// A Vulkan device without a window, for the commands and the tests.
#ifndef KILN_CLI_DEVICE_H
#define KILN_CLI_DEVICE_H

#include "ir/context.h"
#include "ir/profile.h"
#include "runtime/kiln_runtime.h"

enum { DEVICE_DEFAULT = -1 }; // the best real GPU, else a software one

// The loader is opened only when a device is, so that the other commands run without one.
// clang-format off
#define DEVICE_FUNCTIONS(F) \
    F(AllocateCommandBuffers) F(AllocateMemory) F(BeginCommandBuffer) F(BindBufferMemory) F(BindImageMemory) \
    F(CmdClearColorImage) F(CmdCopyBuffer) F(CmdCopyBufferToImage) F(CmdCopyImageToBuffer) F(CmdFillBuffer) \
    F(CmdPipelineBarrier) F(CmdResetQueryPool) F(CmdWriteTimestamp) F(CreateBuffer) F(CreateCommandPool) \
    F(CreateDevice) F(CreateImage) F(CreateImageView) F(CreateQueryPool) F(DestroyBuffer) F(DestroyCommandPool) \
    F(DestroyDevice) F(DestroyImage) F(DestroyImageView) F(DestroyInstance) F(DestroyQueryPool) F(EndCommandBuffer) \
    F(EnumerateDeviceExtensionProperties) F(EnumeratePhysicalDevices) F(FreeMemory) F(GetBufferMemoryRequirements) \
    F(GetDeviceQueue) F(GetImageMemoryRequirements) F(GetPhysicalDeviceFeatures2) \
    F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceQueueFamilyProperties) \
    F(GetQueryPoolResults) F(MapMemory) F(QueueSubmit) F(QueueWaitIdle) F(ResetCommandPool)
// clang-format on

typedef struct {
#define MEMBER(name) PFN_vk##name name;
    DEVICE_FUNCTIONS(MEMBER)
#undef MEMBER
} DeviceFunctions;

typedef struct {
    Context *context;
    DeviceFunctions vk;
    int index;
    kiln_device handles; // with every feature that a plan may need, where the device has it
    VkPhysicalDeviceProperties properties;
    VkQueue queue;
    VkCommandPool pool;
    VkCommandBuffer commands;
    uint32_t timestamp_bits; // 0 if the queue has no timestamps
    bool has_statistics;     // VK_KHR_pipeline_executable_properties is enabled
    VkDebugUtilsMessengerEXT messenger;
    int message_count; // warnings and errors from the validation layers
    char first_message[2048];
} Device;

// A function that is not in `vk`, such as an extension's.
#define DEVICE_FUNCTION(device, name) \
    ((PFN_##name)(device)->handles.get_instance_proc_addr((device)->handles.instance, #name))

// Fails if there is no Vulkan loader or driver.
int device_count(Context *context);
// `validate` turns on the validation layers with their synchronisation checks, and fails if they are not installed.
// The device is closed with `context`, after whatever was made later in that context or in its children.
Device *device_open(Context *context, int index, bool validate);
// Closes it early, so that the messages include objects left undestroyed.
void device_close(Device *device);
// What the validation layers have reported, or NULL if nothing.
const char *device_complaint(Context *context, const Device *device);

// What `--profile NAME` means here: NULL is the best profile that the device supports, and "matrix" its own family of
// matrix units. Fails, with the reason, if the name is unknown or the device cannot run the profile.
const Profile *device_profile(const Device *device, const char *name);
// The same choice among compiled plans.
const kiln_plan *device_plan(const Device *device, const kiln_plan *const *plans, int count, const char *name);
bool device_supports(const Device *device, const Profile *profile);

// Starts recording the device's one command buffer.
VkCommandBuffer device_begin(Device *device);
// Submits it and waits. What transfers wrote is then visible to the host.
void device_finish(Device *device);
// Fails unless `result` is a success. `action` completes "cannot ...".
void device_check(const Device *device, VkResult result, const char *action);

// Resources live as long as `owner`.

typedef struct {
    VkBuffer buffer;
    void *data; // mapped and coherent
} HostBuffer;

typedef struct {
    VkImage image;
    kiln_image view;
} DeviceImage;

HostBuffer device_host_buffer(Context *owner, Device *device, size_t size);
// Any image, with a view of `range`, which is left in VK_IMAGE_LAYOUT_GENERAL.
DeviceImage device_custom_image(Context *owner, Device *device, const VkImageCreateInfo *info, VkFormat view_format,
                                VkImageSubresourceRange range);
// One that suits the plan's input or output `resource`.
DeviceImage device_image(Context *owner, Device *device, const kiln_resource *resource, VkExtent2D extent);

// Orders all earlier transfers and dispatches before all later ones.
void device_barrier(const Device *device);

#endif
