// Which plans a device can play, and which of them is best.
#include "kiln_internal.h"

enum { MAX_MATRIX_SHAPES = 256 };

// In the order of the KILN_FEATURE_ bits.
static const char *const feature_names[] = {"shaderStorageImageExtendedFormats",
                                            "shaderFloat16",
                                            "subgroupSizeControl",
                                            "computeFullSubgroups",
                                            "vulkanMemoryModel",
                                            "cooperativeMatrix",
                                            "shaderStorageImageWriteWithoutFormat"};

const char *kiln_feature_name(uint32_t feature) {
    for (uint32_t i = 0; i < sizeof feature_names / sizeof *feature_names; i++)
        if (feature & 1u << i)
            return feature_names[i];
    return NULL;
}

static uint32_t core_features(const VkPhysicalDeviceFeatures *features) {
    return (features->shaderStorageImageExtendedFormats ? KILN_FEATURE_EXTENDED_FORMATS : 0) |
           (features->shaderStorageImageWriteWithoutFormat ? KILN_FEATURE_WRITE_WITHOUT_FORMAT : 0);
}

static uint32_t features_in(const VkBaseInStructure *any) {
#define HAS(Struct, member, feature) (((const Struct *)any)->member ? (uint32_t)KILN_FEATURE_##feature : 0)
    switch (any->sType) {
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2:
        return core_features(&((const VkPhysicalDeviceFeatures2 *)any)->features);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES:
        return HAS(VkPhysicalDeviceVulkan12Features, shaderFloat16, FLOAT16) |
               HAS(VkPhysicalDeviceVulkan12Features, vulkanMemoryModel, MEMORY_MODEL);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES:
        return HAS(VkPhysicalDeviceVulkan13Features, subgroupSizeControl, SUBGROUP_SIZE) |
               HAS(VkPhysicalDeviceVulkan13Features, computeFullSubgroups, FULL_SUBGROUPS);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES:
        return HAS(VkPhysicalDeviceShaderFloat16Int8Features, shaderFloat16, FLOAT16);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES:
        return HAS(VkPhysicalDeviceVulkanMemoryModelFeatures, vulkanMemoryModel, MEMORY_MODEL);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES:
        return HAS(VkPhysicalDeviceSubgroupSizeControlFeatures, subgroupSizeControl, SUBGROUP_SIZE) |
               HAS(VkPhysicalDeviceSubgroupSizeControlFeatures, computeFullSubgroups, FULL_SUBGROUPS);
    case VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR:
        return HAS(VkPhysicalDeviceCooperativeMatrixFeaturesKHR, cooperativeMatrix, COOPERATIVE_MATRIX);
    default:
        return 0;
    }
#undef HAS
}

uint32_t kiln_enabled_features(const VkDeviceCreateInfo *info) {
    uint32_t features = info->pEnabledFeatures ? core_features(info->pEnabledFeatures) : 0;
    for (const VkBaseInStructure *next = info->pNext; next; next = next->pNext)
        features |= features_in(next);
    return features;
}

uint32_t kiln_required_features(const kiln_plan *plan) {
    const kiln_requirements *needs = &plan->requirements;
    return (needs->extended_formats ? KILN_FEATURE_EXTENDED_FORMATS : 0) | (needs->float16 ? KILN_FEATURE_FLOAT16 : 0) |
           (needs->subgroup_size ? KILN_FEATURE_SUBGROUP_SIZE | KILN_FEATURE_FULL_SUBGROUPS : 0) |
           (needs->matrix[0] ? KILN_FEATURE_COOPERATIVE_MATRIX | KILN_FEATURE_MEMORY_MODEL : 0);
}

static kiln_status check_limits(const kiln_plan *plan, const VkPhysicalDeviceLimits *has, kiln_error *error) {
    const kiln_requirements *needs = &plan->requirements;
    const struct {
        const char *name;
        uint32_t needed, available;
    } limits[] = {
        {"maxComputeSharedMemorySize", needs->shared_bytes, has->maxComputeSharedMemorySize},
        {"maxComputeWorkGroupInvocations", needs->threads, has->maxComputeWorkGroupInvocations},
        {"maxComputeWorkGroupSize[0]", needs->threads, has->maxComputeWorkGroupSize[0]},
        {"maxUniformBufferRange", needs->uniform_bytes, has->maxUniformBufferRange},
        {"maxPerStageDescriptorStorageBuffers", needs->storage_buffers, has->maxPerStageDescriptorStorageBuffers},
        {"maxPerStageDescriptorStorageImages", needs->storage_images, has->maxPerStageDescriptorStorageImages},
        {"maxPerStageDescriptorSampledImages", needs->sampled_images, has->maxPerStageDescriptorSampledImages},
        {"maxPerStageDescriptorSamplers", needs->sampled_images, has->maxPerStageDescriptorSamplers},
    };
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        if (limits[i].needed > limits[i].available)
            return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "profile '%s' needs a %s of %u, but the device has %u",
                             plan->profile, limits[i].name, limits[i].needed, limits[i].available);
    return KILN_OK;
}

static bool has_subgroups(const kiln_device *device, const kiln_functions *vk, uint32_t size) {
    VkPhysicalDeviceSubgroupSizeControlProperties control = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
                                                    .pNext = &control};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
    vk->GetPhysicalDeviceProperties2(device->physical_device, &all);
    return size >= control.minSubgroupSize && size <= control.maxSubgroupSize &&
           (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
           (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT);
}

// With fp16 operands, and with both fp16 and fp32 sums.
static bool has_matrices(const kiln_device *device, const uint32_t shape[3]) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)device->get_instance_proc_addr(
            device->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRIX_SHAPES];
    uint32_t count = MAX_MATRIX_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!list || list(device->physical_device, &count, shapes) < 0)
        return false;
    bool half_sums = false, float_sums = false;
    for (const VkCooperativeMatrixPropertiesKHR *has = shapes; has < shapes + count; has++) {
        if (has->MSize != shape[0] || has->NSize != shape[1] || has->KSize != shape[2] ||
            has->AType != VK_COMPONENT_TYPE_FLOAT16_KHR || has->BType != VK_COMPONENT_TYPE_FLOAT16_KHR ||
            has->CType != has->ResultType || has->scope != VK_SCOPE_SUBGROUP_KHR || has->saturatingAccumulation)
            continue;
        half_sums |= has->CType == VK_COMPONENT_TYPE_FLOAT16_KHR;
        float_sums |= has->CType == VK_COMPONENT_TYPE_FLOAT32_KHR;
    }
    return half_sums && float_sums;
}

kiln_status kiln_check_support(const kiln_device *device, const kiln_plan *plan, kiln_error *error) {
    kiln_functions vk;
    KILN_TRY(kiln_check_version(plan, error));
    KILN_TRY(kiln_load_instance_functions(device, &vk, error));
    const kiln_requirements *needs = &plan->requirements;
    VkPhysicalDeviceProperties properties;
    vk.GetPhysicalDeviceProperties(device->physical_device, &properties);

    uint32_t asked = device->api_version ? device->api_version : VK_API_VERSION_1_1;
    uint32_t minor = VK_API_VERSION_MINOR(asked < properties.apiVersion ? asked : properties.apiVersion);
    if (minor < needs->vulkan_minor)
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "profile '%s' needs Vulkan 1.%u, but the %s has 1.%u",
                         plan->profile, needs->vulkan_minor, asked < properties.apiVersion ? "instance" : "device",
                         minor);
    uint32_t missing = kiln_required_features(plan) & ~device->features;
    if (missing)
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "profile '%s' needs the feature %s, which is not enabled",
                         plan->profile, kiln_feature_name(missing));
    if (needs->subgroup_size && !has_subgroups(device, &vk, needs->subgroup_size))
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED,
                         "profile '%s' needs subgroups of %u with shuffles, which the device lacks", plan->profile,
                         needs->subgroup_size);
    if (needs->matrix[0] && !has_matrices(device, needs->matrix))
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED,
                         "profile '%s' needs %ux%ux%u fp16 cooperative matrices, which the device lacks", plan->profile,
                         needs->matrix[0], needs->matrix[1], needs->matrix[2]);
    return check_limits(plan, &properties.limits, error);
}

static kiln_status choose(const kiln_device *device, const kiln_plan *const *plans, uint32_t plan_count,
                          const kiln_plan **best, kiln_error *error) {
    kiln_functions vk;
    KILN_TRY(kiln_load_instance_functions(device, &vk, error));
    if (!plans || !plan_count)
        return kiln_fail(error, KILN_ERROR_ARGUMENT, "there are no plans to choose from");
    VkPhysicalDeviceProperties properties;
    vk.GetPhysicalDeviceProperties(device->physical_device, &properties);
    const kiln_plan *least = NULL;
    int least_rank = 0, best_rank = 0;
    for (uint32_t i = 0; i < plan_count; i++) {
        const kiln_plan *plan = plans[i];
        KILN_TRY(kiln_check_version(plan, error));
        int rank = kiln_plan_rank(plan, properties.vendorID, properties.deviceID);
        if (rank && (!least || rank < least_rank)) {
            least = plan;
            least_rank = rank;
        }
        if (rank > best_rank && kiln_check_support(device, plan, NULL) == KILN_OK) {
            *best = plan;
            best_rank = rank;
        }
    }
    if (!least)
        return kiln_fail(error, KILN_ERROR_UNSUPPORTED, "no plan was made for this device's vendor, 0x%04x",
                         properties.vendorID);
    return *best ? KILN_OK : kiln_check_support(device, least, error);
}

const kiln_plan *kiln_choose_plan(const kiln_device *device, const kiln_plan *const *plans, uint32_t plan_count,
                                  kiln_error *error) {
    const kiln_plan *best = NULL;
    return choose(device, plans, plan_count, &best, error) == KILN_OK ? best : NULL;
}
