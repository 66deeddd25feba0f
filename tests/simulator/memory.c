// A simulated group's loads and stores, with their checks.
#include "tests/simulator/group.h"

#include "cli/inputs.h"

static int memory_index(const Group *group) {
    return kernel_operation(group->kernel, group->at)->index;
}

static const Memory *declared(const Group *group) {
    return &group->kernel->memories.items[memory_index(group)];
}

static _Noreturn void refuse(const Group *group, const char *fault, int64_t element) {
    group_fail(group, arena_printf(group->kernel->context, "%s, at element %lld of %s", fault, (long long)element,
                                   declared(group)->name));
}

static Scalar *element_words(const Group *group, int64_t element) {
    const Bound *bound = &group->memories[memory_index(group)];
    int lanes = declared(group)->lanes;
    if (element * lanes < bound->first || (element + 1) * lanes > bound->end)
        refuse(group, "an index is out of bounds", element);
    return bound->words + element * lanes;
}

static bool comes_before(const Group *group, Touch earlier, Touch later) {
    if (earlier.time < group->barrier_time)
        return true;
    return earlier.subgroup == later.subgroup && (earlier.time < group->subgroup_barrier_times[later.subgroup] ||
                                                  (earlier.thread == later.thread && later.thread != SEVERAL));
}

const Scalar *memory_load(Group *group, int64_t element, int subgroup, int thread) {
    const Bound *bound = &group->memories[memory_index(group)];
    const Scalar *words = element_words(group, element);
    if (!bound->reads)
        return words;
    Touch now = {group->time, subgroup, thread}, *read = &bound->reads[element];
    if (!comes_before(group, bound->writes[element], now))
        refuse(group, "a read races with another thread's write", element);
    if (!comes_before(group, *read, now))
        now = (Touch){group->time, read->subgroup == subgroup ? subgroup : SEVERAL, SEVERAL};
    *read = now;
    return words;
}

// Groups run in no fixed order, so which of two values stayed would be a matter of luck.
static void store_once(const Group *group, Scalar *to, const Scalar *words, int count) {
    const Bound *bound = &group->memories[memory_index(group)];
    bool *stored = &bound->stored[to - bound->words];
    for (int i = 0; i < count; i++) {
        if (*stored && to[i].i != words[i].i)
            refuse(group, "two different values are stored", (to - bound->words) / count);
        to[i] = words[i];
    }
    *stored = true;
}

void memory_store(Group *group, int64_t element, int subgroup, int thread, const Scalar *words) {
    const Bound *bound = &group->memories[memory_index(group)];
    Scalar *to = element_words(group, element);
    if (!bound->writes) {
        store_once(group, to, words, declared(group)->lanes);
        return;
    }
    Touch now = {group->time, subgroup, thread};
    if (!comes_before(group, bound->writes[element], now))
        refuse(group, "a write races with another thread's write", element);
    if (!comes_before(group, bound->reads[element], now))
        refuse(group, "a write races with another thread's read", element);
    bound->writes[element] = now;
    memcpy(to, words, (size_t)declared(group)->lanes * sizeof *words);
}

static Scalar *texel_at(const Group *group, int x, int y, int layer) {
    const Bound *image = &group->memories[memory_index(group)];
    if (x < 0 || x >= image->width || y < 0 || y >= image->height || layer < 0 || layer >= image->layers)
        group_fail(group, arena_printf(group->kernel->context, "texel (%d, %d, %d) is outside %s", x, y, layer,
                                       declared(group)->name));
    return image->words + 4 * (((int64_t)layer * image->height + y) * image->width + x);
}

const Scalar *image_fetch(const Group *group, int x, int y, int layer) {
    return texel_at(group, x, y, layer);
}

// With exact weights. A texel whose weight is zero is still multiplied, as in hardware.
void image_sample(const Group *group, float u, float v, int layer, Scalar result[4]) {
    const Bound *image = &group->memories[memory_index(group)];
    float x = u * (float)image->width - 0.5f, y = v * (float)image->height - 0.5f;
    memset(result, 0, 4 * sizeof *result);
    for (int corner = 0; corner < 4; corner++) {
        float column = floorf(x) + (float)(corner & 1), row = floorf(y) + (float)(corner >> 1);
        const Scalar *texel = texel_at(group, (int)fminf(fmaxf(column, 0), (float)image->width - 1),
                                       (int)fminf(fmaxf(row, 0), (float)image->height - 1), layer);
        for (int lane = 0; lane < 4; lane++)
            result[lane].f += (1 - fabsf(column - x)) * (1 - fabsf(row - y)) * texel[lane].f;
    }
}

void image_store(const Group *group, int x, int y, int layer, const Scalar texel[4]) {
    static const Format formats[] = {
        [TEXEL_FLOAT32] = FORMAT_FLOAT32, [TEXEL_FLOAT16] = FORMAT_FLOAT16, [TEXEL_UNORM8] = FORMAT_UNORM8};
    Scalar rounded[4] = {[3].f = 1};
    for (int lane = 0; lane < declared(group)->lanes; lane++)
        rounded[lane].f = round_to_format(texel[lane].f, formats[declared(group)->texel]);
    store_once(group, texel_at(group, x, y, layer), rounded, 4);
}
