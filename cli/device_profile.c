// Which profile a device runs. The runtime decides, so the commands choose just as an engine would.
#include "cli/device.h"

#include "compiler/compile.h"

#include <string.h>

// A plan without kernels that asks for all that the profile allows.
static kiln_plan most_demanding_plan(const Profile *profile) {
    kiln_requirements needs = profile_features(profile);
    needs.shared_bytes = (uint32_t)profile->shared_bytes;
    needs.threads = (uint32_t)profile->threads;
    needs.uniform_bytes = (uint32_t)profile->uniform_bytes;
    needs.storage_buffers = (uint32_t)profile->storage_buffers;
    needs.storage_images = (uint32_t)profile->storage_images;
    needs.sampled_images = (uint32_t)profile->sampled_images;
    return (kiln_plan){.version = KILN_PLAN_VERSION, .model = "", .profile = profile->name, .requirements = needs};
}

bool device_supports(const Device *device, const Profile *profile) {
    kiln_plan plan = most_demanding_plan(profile);
    return kiln_check_support(&device->handles, &plan, NULL) == KILN_OK;
}

const kiln_plan *device_plan(const Device *device, const kiln_plan *const *plans, int count, const char *name) {
    Context *context = device->context;
    bool family = name && strcmp(name, "matrix") == 0;
    LIST(const kiln_plan *) named = {0};
    Text names = {context};
    for (int i = 0; i < count; i++) {
        if (!name || (family ? plans[i]->requirements.matrix[0] > 0 : strcmp(plans[i]->profile, name) == 0))
            APPEND(context, named, plans[i]);
        text_printf(&names, "%s%s", i ? ", " : "", plans[i]->profile);
    }
    if (!named.count)
        fail(context, NOWHERE, "there is no profile '%s' among these: %s", name ? name : "", count ? names.data : "");
    kiln_error error;
    const kiln_plan *plan = kiln_choose_plan(&device->handles, named.items, (uint32_t)named.count, &error);
    // A profile that is named in full may be another vendor's.
    if (!plan && name && !family && kiln_check_support(&device->handles, named.items[0], &error) == KILN_OK)
        plan = named.items[0];
    if (!plan)
        fail(context, NOWHERE, "%s cannot run this: %s", device->properties.deviceName, error.message);
    return plan;
}

const Profile *device_profile(const Device *device, const char *name) {
    kiln_plan *plans = NEW(device->context, kiln_plan, profile_count());
    const kiln_plan **list = NEW(device->context, const kiln_plan *, profile_count());
    for (int i = 0; i < profile_count(); i++) {
        plans[i] = most_demanding_plan(profile_at(i));
        list[i] = &plans[i];
    }
    return profile_at((int)(device_plan(device, list, profile_count(), name) - plans));
}
