// The table of targets.
#include "backends/target.h"

#include <string.h>

// Apple's matrix units have no Vulkan driver, and lavapipe's are for tests: neither belongs in a shipped header.
#define VULKAN_PROFILES "portable fp16 matrix-nvidia matrix-amd matrix-intel", "matrix-apple matrix-lavapipe"

const TargetInfo *target_info(Target target) {
    static const TargetInfo rows[TARGET_COUNT] = {
        [TARGET_SPIRV] = {"spirv", NULL, NULL, VULKAN_PROFILES},
        [TARGET_GLSL] = {"glsl", dialect_glsl, ".glsl", VULKAN_PROFILES},
        [TARGET_HLSL] = {"hlsl", dialect_hlsl, ".hlsl", "portable fp16", ""},
        [TARGET_MSL] = {"msl", dialect_msl, ".metal", "portable fp16 matrix-apple", ""},
        [TARGET_UNITY] = {"unity", dialect_unity, NULL, "portable", ""},
        [TARGET_TORCH] = {"torch", NULL, NULL, "", ""}, // printed from the Graph, so it has no profile
    };
    return &rows[target];
}

Target target_named(Context *context, const char *name) {
    Text names = {context};
    for (Target target = 0; target < TARGET_COUNT; target++) {
        if (strcmp(target_info(target)->name, name) == 0)
            return target;
        text_printf(&names, "%s%s",
                    !target                     ? ""
                    : target + 1 < TARGET_COUNT ? ", "
                                                : " and ",
                    target_info(target)->name);
    }
    fail(context, NOWHERE, "unknown target '%s'; there are %s", name, names.data);
}

Targets targets_for_profile(Targets targets, const Profile *profile, bool requested) {
    for (Target target = 0; target < TARGET_COUNT; target++) {
        const TargetInfo *info = target_info(target);
        if (!text_has_word(info->profiles, profile->name) &&
            !(requested && text_has_word(info->profiles_on_request, profile->name)))
            targets &= ~TARGET_BIT(target);
    }
    return targets;
}
