// A profile is what kernels may assume of a device, and what the cost model believes of its speed.
#ifndef KILN_IR_PROFILE_H
#define KILN_IR_PROFILE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    uint32_t vendor_id; // PCI; 0 for the general profiles
    int vulkan_minor;
    bool float16;
    int subgroup_size; // 0 if not pinned, which rules out subgroup operations
    int matrix[3];     // M, N, K; zeros without matrix units
    int shared_bytes, threads, uniform_bytes;
    int storage_buffers, storage_images, sampled_images;
    int literal_budget; // multiply-add instructions with literal weights, in one kernel
    int matrix_speed;   // of the matrix units, in tenths of the fp16 FMA rate
    int byte_cost;      // of device memory, in FMAs, as a multiple of an H100's
    bool rounds_once;   // a matrix product adds its K terms at a higher precision, so fp16 sums lose little
    bool short_code;    // its driver takes so long to compile a matrix product that fewer are better than faster
} Profile;

// From the least demanding to the most.
int profile_count(void);
const Profile *profile_at(int index);
// NULL if there is none.
const Profile *profile_named(const char *name);

static inline bool profile_has_matrix(const Profile *profile) {
    return profile->matrix[0] > 0;
}

#endif
