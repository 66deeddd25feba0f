#include "cli/device.h"

#include "ir/system.h"

#include <stdio.h>
#include <string.h>

enum { MAX_DEVICES = 32, MAX_QUEUE_FAMILIES = 32 };

#if defined _WIN32
static const char loader[] = "vulkan-1.dll";
#elif defined __APPLE__
static const char loader[] = "libvulkan.1.dylib";
#else
static const char loader[] = "libvulkan.so.1";
#endif
static const char validation_layer[] = "VK_LAYER_KHRONOS_validation";

void device_check(const Device *device, VkResult result, const char *action) {
    if (result < 0)
        fail(device->context, NOWHERE, "cannot %s: %s (VkResult %d)", action, kiln_describe_result(result),
             (int)result);
}

// The instance.

static VKAPI_ATTR VkBool32 VKAPI_CALL on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                 VkDebugUtilsMessageTypeFlagsEXT type,
                                                 const VkDebugUtilsMessengerCallbackDataEXT *data, void *user) {
    (void)severity;
    (void)type;
    Device *device = user;
    if (device->message_count++ == 0)
        snprintf(device->first_message, sizeof device->first_message, "%s", data->pMessage);
    return VK_FALSE;
}

const char *device_complaint(Context *context, const Device *device) {
    return device->message_count
               ? arena_printf(context, "the validation layers gave %d message%s, starting with: %s",
                              device->message_count, device->message_count == 1 ? "" : "s", device->first_message)
               : NULL;
}

static void listen_to_layers(Device *device) {
    VkDebugUtilsMessengerCreateInfoEXT info = {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
                                               .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                                                                  VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
                                               .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                                                              VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
                                               .pfnUserCallback = on_message,
                                               .pUserData = device};
    PFN_vkCreateDebugUtilsMessengerEXT create = DEVICE_FUNCTION(device, vkCreateDebugUtilsMessengerEXT);
    device_check(device, create(device->handles.instance, &info, NULL, &device->messenger),
                 "listen to the validation layers");
}

static void close_deferred(void *device) {
    device_close(device);
}

// A Device that has only its instance.
static Device *open_instance(Context *context, bool validate) {
    Device *device = NEW(context, Device, 1);
    device->context = context;
    PFN_vkGetInstanceProcAddr load = (PFN_vkGetInstanceProcAddr)library_function(loader, "vkGetInstanceProcAddr");
    if (!load)
        fail(context, NOWHERE, "there is no Vulkan loader (%s): install it with your GPU's driver, or Mesa's lavapipe",
             loader);
    device->handles = (kiln_device){.get_instance_proc_addr = load, .api_version = VK_API_VERSION_1_3};
    context_defer(context, close_deferred, device);

    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "kiln", .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    // Without the second setting, the synchronisation checks ignore what shaders read and write.
    const VkBool32 on = VK_TRUE;
    const VkLayerSettingEXT settings[] = {
        {validation_layer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
        {validation_layer, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on}};
    VkLayerSettingsCreateInfoEXT layer_info = {.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                               .settingCount = COUNT_OF(settings),
                                               .pSettings = settings};
    const char *layers[] = {validation_layer};
    const char *extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
    if (validate) {
        info.pNext = &layer_info;
        info.enabledLayerCount = COUNT_OF(layers);
        info.ppEnabledLayerNames = layers;
        info.enabledExtensionCount = COUNT_OF(extensions);
        info.ppEnabledExtensionNames = extensions;
    }
    VkInstance instance = VK_NULL_HANDLE;
    VkResult result = DEVICE_FUNCTION(device, vkCreateInstance)(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        fail(context, NOWHERE, "there is no Vulkan driver: install your GPU's, or Mesa's lavapipe");
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        fail(context, NOWHERE,
             "the Vulkan validation layers (%s) are not installed, or cannot be loaded: VK_LOADER_DEBUG=error shows "
             "which",
             validation_layer);
    device_check(device, result, "start Vulkan");
    device->handles.instance = instance;
#define LOAD(name) device->vk.name = DEVICE_FUNCTION(device, vk##name);
    DEVICE_FUNCTIONS(LOAD)
#undef LOAD
    if (validate)
        listen_to_layers(device);
    return device;
}

static int list_devices(const Device *device, VkPhysicalDevice *physical) {
    uint32_t count = MAX_DEVICES;
    VkResult result = device->vk.EnumeratePhysicalDevices(device->handles.instance, &count, physical);
    // The loader reports drivers without hardware in the first way.
    if (result == VK_ERROR_INITIALIZATION_FAILED || (result == VK_SUCCESS && count == 0))
        fail(device->context, NOWHERE, "there is no Vulkan device: install your GPU's driver, or Mesa's lavapipe");
    device_check(device, result, "list the Vulkan devices");
    return (int)count;
}

static int preference(const Device *device, VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties properties;
    device->vk.GetPhysicalDeviceProperties(physical, &properties);
    if (properties.apiVersion < VK_API_VERSION_1_1)
        return 0;
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU     ? 4
           : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 3
           : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU            ? 1
                                                                             : 2;
}

static void pick_physical_device(Device *device, int index) {
    VkPhysicalDevice physical[MAX_DEVICES];
    int count = list_devices(device, physical);
    if (index < DEVICE_DEFAULT || index >= count)
        fail(device->context, NOWHERE, "there is no device %d; `kiln devices` lists them", index);
    if (index == DEVICE_DEFAULT) {
        index = 0;
        for (int i = 1; i < count; i++)
            if (preference(device, physical[i]) > preference(device, physical[index]))
                index = i;
    }
    device->index = index;
    device->handles.physical_device = physical[index];
    device->vk.GetPhysicalDeviceProperties(physical[index], &device->properties);
    if (device->properties.apiVersion < VK_API_VERSION_1_1)
        fail(device->context, NOWHERE, "%s has only Vulkan 1.0; Kiln needs 1.1", device->properties.deviceName);
}

int device_count(Context *context) {
    VkPhysicalDevice physical[MAX_DEVICES];
    Device *device = open_instance(context, false);
    int count = list_devices(device, physical);
    device_close(device);
    return count;
}

// The logical device.

static bool has_extension(const Device *device, const char *name) {
    VkPhysicalDevice physical = device->handles.physical_device;
    uint32_t count = 0;
    device_check(device, device->vk.EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL),
                 "list extensions");
    VkExtensionProperties *all = NEW(device->context, VkExtensionProperties, count);
    device_check(device, device->vk.EnumerateDeviceExtensionProperties(physical, NULL, &count, all), "list extensions");
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(all[i].extensionName, name) == 0)
            return true;
    return false;
}

static uint32_t pick_queue_family(Device *device) {
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    device->vk.GetPhysicalDeviceQueueFamilyProperties(device->handles.physical_device, &count, families);
    for (uint32_t i = 0; i < count; i++)
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            device->timestamp_bits = families[i].timestampValidBits;
            return i;
        }
    fail(device->context, NOWHERE, "%s has no compute queue", device->properties.deviceName);
}

static void chain(VkPhysicalDeviceFeatures2 *head, void *features) {
    ((VkBaseOutStructure *)features)->pNext = head->pNext;
    head->pNext = features;
}

// Enables no more than plans declare, so that the validation layers notice a kernel that needs something else.
static void create_logical_device(Device *device, uint32_t family) {
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    VkPhysicalDeviceShaderFloat16Int8Features halves = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR};
    const char *extensions[2];
    uint32_t extension_count = 0;
    if (device->properties.apiVersion >= VK_API_VERSION_1_2) {
        chain(&all, &halves);
        chain(&all, &memory_model);
    }
    if (device->properties.apiVersion >= VK_API_VERSION_1_3) {
        chain(&all, &subgroups);
        if (has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) {
            extensions[extension_count++] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
            chain(&all, &matrices);
        }
    }
    if (has_extension(device, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME)) {
        extensions[extension_count++] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
        chain(&all, &statistics);
    }
    device->vk.GetPhysicalDeviceFeatures2(device->handles.physical_device, &all);
    all.features = (VkPhysicalDeviceFeatures){
        .shaderStorageImageExtendedFormats = all.features.shaderStorageImageExtendedFormats,
        .shaderStorageImageWriteWithoutFormat = all.features.shaderStorageImageWriteWithoutFormat};
    halves.shaderInt8 = VK_FALSE;
    memory_model.vulkanMemoryModelDeviceScope = VK_FALSE;
    memory_model.vulkanMemoryModelAvailabilityVisibilityChains = VK_FALSE;
    matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;

    const float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &all,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = extension_count,
                               .ppEnabledExtensionNames = extensions};
    VkDevice logical = VK_NULL_HANDLE;
    device_check(device, device->vk.CreateDevice(device->handles.physical_device, &info, NULL, &logical),
                 "open the device");
    device->handles.device = logical;
    device->handles.features = kiln_enabled_features(&info);
    device->has_statistics = statistics.pipelineExecutableInfo;
    device->vk.GetDeviceQueue(logical, family, 0, &device->queue);
}

static void create_command_buffer(Device *device, uint32_t family) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family};
    device_check(device, device->vk.CreateCommandPool(device->handles.device, &pool, NULL, &device->pool),
                 "create a command pool");
    VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = device->pool, .commandBufferCount = 1};
    device_check(device, device->vk.AllocateCommandBuffers(device->handles.device, &info, &device->commands),
                 "allocate a command buffer");
}

Device *device_open(Context *context, int index, bool validate) {
    Device *device = open_instance(context, validate);
    pick_physical_device(device, index);
    uint32_t family = pick_queue_family(device);
    create_logical_device(device, family);
    create_command_buffer(device, family);
    return device;
}

void device_close(Device *device) {
    if (device->handles.device) {
        device->vk.DestroyCommandPool(device->handles.device, device->pool, NULL);
        device->vk.DestroyDevice(device->handles.device, NULL);
    }
    if (device->messenger)
        DEVICE_FUNCTION(device, vkDestroyDebugUtilsMessengerEXT)(device->handles.instance, device->messenger, NULL);
    if (device->handles.instance)
        device->vk.DestroyInstance(device->handles.instance, NULL);
    device->handles = (kiln_device){0};
    device->messenger = VK_NULL_HANDLE;
}

// Commands.

VkCommandBuffer device_begin(Device *device) {
    device_check(device, device->vk.ResetCommandPool(device->handles.device, device->pool, 0),
                 "reset the command pool");
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    device_check(device, device->vk.BeginCommandBuffer(device->commands, &info), "begin a command buffer");
    return device->commands;
}

void device_finish(Device *device) {
    VkMemoryBarrier to_host = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    device->vk.CmdPipelineBarrier(device->commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                  &to_host, 0, NULL, 0, NULL);
    device_check(device, device->vk.EndCommandBuffer(device->commands), "record a command buffer");
    VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &device->commands};
    device_check(device, device->vk.QueueSubmit(device->queue, 1, &submit, VK_NULL_HANDLE),
                 "submit work to the device");
    device_check(device, device->vk.QueueWaitIdle(device->queue), "finish the device's work");
}

void device_barrier(const Device *device) {
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    device->vk.CmdPipelineBarrier(device->commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}
