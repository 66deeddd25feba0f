// The buffers and images that the commands own, as opposed to the runtime's.
#include "cli/device.h"

typedef struct {
    const DeviceFunctions *vk;
    VkDevice device;
    VkBuffer buffer;
    VkImage image;
    VkImageView view;
    VkDeviceMemory memory;
} Owned;

static void release(void *object) {
    const Owned *owned = object;
    owned->vk->DestroyImageView(owned->device, owned->view, NULL);
    owned->vk->DestroyImage(owned->device, owned->image, NULL);
    owned->vk->DestroyBuffer(owned->device, owned->buffer, NULL);
    owned->vk->FreeMemory(owned->device, owned->memory, NULL);
}

static Owned *own(Context *owner, const Device *device) {
    Owned *owned = NEW(owner, Owned, 1);
    owned->vk = &device->vk;
    owned->device = device->handles.device;
    context_defer(owner, release, owned);
    return owned;
}

// The first type that has the `required` properties, and the `preferred` ones too if any has.
static VkDeviceMemory allocate(const Device *device, VkMemoryRequirements needs, VkMemoryPropertyFlags required,
                               VkMemoryPropertyFlags preferred) {
    VkPhysicalDeviceMemoryProperties has;
    device->vk.GetPhysicalDeviceMemoryProperties(device->handles.physical_device, &has);
    const VkMemoryPropertyFlags tries[] = {required | preferred, required};
    for (int i = 0; i < COUNT_OF(tries); i++)
        for (uint32_t type = 0; type < has.memoryTypeCount; type++) {
            if (!(needs.memoryTypeBits >> type & 1) || (has.memoryTypes[type].propertyFlags & tries[i]) != tries[i])
                continue;
            VkMemoryAllocateInfo info = {
                .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type};
            VkDeviceMemory memory = VK_NULL_HANDLE;
            device_check(device, device->vk.AllocateMemory(device->handles.device, &info, NULL, &memory),
                         "allocate memory");
            return memory;
        }
    fail(device->context, NOWHERE, "%s has no suitable type of memory", device->properties.deviceName);
}

HostBuffer device_host_buffer(Context *owner, Device *device, size_t size) {
    Owned *owned = own(owner, device);
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    device_check(device, device->vk.CreateBuffer(owned->device, &info, NULL, &owned->buffer), "create a buffer");
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(owned->device, owned->buffer, &needs);
    owned->memory = allocate(device, needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                             VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    device_check(device, device->vk.BindBufferMemory(owned->device, owned->buffer, owned->memory, 0), "bind a buffer");
    HostBuffer buffer = {owned->buffer, NULL};
    device_check(device, device->vk.MapMemory(owned->device, owned->memory, 0, VK_WHOLE_SIZE, 0, &buffer.data),
                 "map a buffer");
    return buffer;
}

static void make_general(Device *device, VkImage image, VkImageSubresourceRange range) {
    VkImageMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                    .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
                                    .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                    .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .image = image,
                                    .subresourceRange = range};
    device->vk.CmdPipelineBarrier(device_begin(device), VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT,
                                  VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);
    device_finish(device);
}

DeviceImage device_custom_image(Context *owner, Device *device, const VkImageCreateInfo *info, VkFormat view_format,
                                VkImageSubresourceRange range) {
    Owned *owned = own(owner, device);
    device_check(device, device->vk.CreateImage(owned->device, info, NULL, &owned->image), "create an image");
    VkMemoryRequirements needs;
    device->vk.GetImageMemoryRequirements(owned->device, owned->image, &needs);
    owned->memory = allocate(device, needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0);
    device_check(device, device->vk.BindImageMemory(owned->device, owned->image, owned->memory, 0), "bind an image");
    VkImageViewCreateInfo view = {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                  .image = owned->image,
                                  .viewType =
                                      range.layerCount > 1 ? VK_IMAGE_VIEW_TYPE_2D_ARRAY : VK_IMAGE_VIEW_TYPE_2D,
                                  .format = view_format,
                                  .subresourceRange = range};
    device_check(device, device->vk.CreateImageView(owned->device, &view, NULL, &owned->view), "create an image view");
    make_general(device, owned->image, range);
    return (DeviceImage){owned->image,
                         {owned->view, view_format, info->extent.width, info->extent.height, range.layerCount,
                          VK_IMAGE_LAYOUT_GENERAL, VK_TRUE, .usage = info->usage, .samples = info->samples}};
}

DeviceImage device_image(Context *owner, Device *device, const kiln_resource *resource, VkExtent2D extent) {
    VkImageUsageFlags usage =
        resource->kind == KILN_RESOURCE_INPUT ? VK_IMAGE_USAGE_SAMPLED_BIT : VK_IMAGE_USAGE_STORAGE_BIT;
    VkImageCreateInfo info = {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = kiln_vulkan_format(resource->format),
                              .extent = {extent.width, extent.height, 1},
                              .mipLevels = 1,
                              .arrayLayers = resource->layers,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    return device_custom_image(owner, device, &info, info.format,
                               (VkImageSubresourceRange){VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, resource->layers});
}
