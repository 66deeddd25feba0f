#include "ir/profile.h"

#include "ir/context.h"

#include <string.h>

// clang-format off
static const Profile profiles[] = {
    // name             vendor   1.x fp16  subgroup, matrix   shared threads uniform buffers, images, literals, speed, bytes
    {"portable",        0,       1, false, 0,  {0, 0, 0},     16384, 128,    16384,  4,  4, 16,       2400, 0,  1},
    {"fp16",            0,       2, true,  0,  {0, 0, 0},     32768, 256,    16384,  16, 8, 16,       4700, 0,  1},
    {"matrix-nvidia",   0x10de,  3, true,  32, {16, 16, 16},  49152, 1024,   65536,  16, 8, 32,       4700, 57, 1, true},
    {"matrix-amd",      0x1002,  3, true,  32, {16, 16, 16},  32768, 1024,   65536,  16, 8, 32,       4700, 20, 2},
    {"matrix-intel",    0x8086,  3, true,  16, {8, 16, 16},   32768, 1024,   65536,  16, 8, 32,       4700, 40, 2},
    {"matrix-apple",    0x106b,  3, true,  32, {8, 8, 8},     32768, 512,    65536,  16, 8, 32,       4700, 15, 2},
    {"matrix-lavapipe", 0x10005, 3, true,  8,  {8, 8, 8},     32768, 256,    65536,  16, 8, 32,       4700, 57, 2, .short_code = true},
};
// clang-format on

int profile_count(void) {
    return COUNT_OF(profiles);
}

const Profile *profile_at(int index) {
    return &profiles[index];
}

const Profile *profile_named(const char *name) {
    for (int i = 0; i < COUNT_OF(profiles); i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    return NULL;
}
