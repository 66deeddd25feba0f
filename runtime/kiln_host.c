// What the runtime takes from its host and gives back: Vulkan's functions, memory and error reports.
#include "kiln_internal.h"

#include <stdlib.h>
#include <string.h>

const char *kiln_describe_result(VkResult result) {
    return result == VK_ERROR_OUT_OF_HOST_MEMORY     ? "out of host memory"
           : result == VK_ERROR_OUT_OF_DEVICE_MEMORY ? "out of device memory"
           : result == VK_ERROR_DEVICE_LOST          ? "the device was lost, as after a driver reset or a timeout"
                                                     : "the driver refused";
}

kiln_status kiln_check_vulkan(kiln_error *error, VkResult result, const char *action, const char *name) {
    if (result == VK_SUCCESS)
        return KILN_OK;
    bool memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    kiln_status status =
        kiln_fail(error, memory ? KILN_ERROR_MEMORY : KILN_ERROR_VULKAN, "cannot %s '%s': %s (VkResult %d)", action,
                  name, kiln_describe_result(result), (int)result);
    if (error)
        error->vulkan = result;
    return status;
}

void *kiln_allocate(const kiln_device *device, size_t count, size_t size) {
    if (count > SIZE_MAX / size)
        return NULL;
    size_t bytes = count ? count * size : 1;
    const VkAllocationCallbacks *host = device->host_allocator;
    void *memory =
        host ? host->pfnAllocation(host->pUserData, bytes, 16, VK_SYSTEM_ALLOCATION_SCOPE_OBJECT) : malloc(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void kiln_free(const kiln_device *device, void *memory) {
    const VkAllocationCallbacks *host = device->host_allocator;
    if (host)
        host->pfnFree(host->pUserData, memory);
    else
        free(memory);
}

kiln_status kiln_out_of_memory(kiln_error *error) {
    return kiln_fail(error, KILN_ERROR_MEMORY, "out of host memory");
}

static PFN_vkVoidFunction found(PFN_vkVoidFunction function, const char *name, const char **missing) {
    if (!function)
        *missing = name;
    return function;
}

static kiln_status check_found(const char *missing, kiln_error *error) {
    return missing
               ? kiln_fail(error, KILN_ERROR_UNSUPPORTED, "the host's loader has no %s; Kiln needs Vulkan 1.1", missing)
               : KILN_OK;
}

#define LOAD(name) vk->name = (PFN_vk##name)found(load(owner, "vk" #name), "vk" #name, &missing);

kiln_status kiln_load_instance_functions(const kiln_device *device, kiln_functions *vk, kiln_error *error) {
    if (!device || !device->instance || !device->physical_device || !device->get_instance_proc_addr)
        return kiln_fail(error, KILN_ERROR_ARGUMENT,
                         "the kiln_device needs an instance, a physical device and get_instance_proc_addr");
    PFN_vkGetInstanceProcAddr load = device->get_instance_proc_addr;
    VkInstance owner = device->instance;
    const char *missing = NULL;
    KILN_INSTANCE_FUNCTIONS(LOAD)
    return check_found(missing, error);
}

kiln_status kiln_load_device_functions(const kiln_device *device, kiln_functions *vk, kiln_error *error) {
    KILN_TRY(kiln_load_instance_functions(device, vk, error));
    if (!device->device)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "the kiln_device has no VkDevice");
    PFN_vkGetDeviceProcAddr load = vk->GetDeviceProcAddr;
    VkDevice owner = device->device;
    const char *missing = NULL;
    KILN_DEVICE_FUNCTIONS(LOAD)
    return check_found(missing, error);
}
