// What playing a plan takes on any graphics API: its sizes, the checks of a frame, the frame's constants and the turns
// of each resource's copies. The Vulkan runtime and the players for other APIs are all built on this. It needs only
// kiln_playback.c and libc, and never allocates.
//
//     kiln_playback_init()         for each view; then make the resources at kiln_playback_capacity()
//     kiln_playback_prepare()      for each frame: checks it, and computes its sizes and constants
//     kiln_playback_check_image()  for each of the host's images
//     kiln_playback_advance()      once nothing else can refuse the frame; then issue the plan's dispatches
#ifndef KILN_PLAYBACK_H
#define KILN_PLAYBACK_H

#include "kiln_plan.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Errors.

typedef enum kiln_status {
    KILN_OK,
    KILN_ERROR_ARGUMENT,    // a missing handle or a wrong count
    KILN_ERROR_PLAN,        // the plan is damaged, or of another version
    KILN_ERROR_UNSUPPORTED, // the device lacks, or the host did not enable, something that the plan needs
    KILN_ERROR_SIZE,        // too small for the model, or too large for the context or the device
    KILN_ERROR_IMAGE,       // one of the host's images cannot be used
    KILN_ERROR_MEMORY,      // of the host or the device
    KILN_ERROR_VULKAN,      // any other failure of a Vulkan call
    KILN_ERROR_WEIGHTS      // external weights are missing, damaged, or for other kernels
} kiln_status;

// Filled when a call fails. Every function accepts NULL in its place.
typedef struct kiln_error {
    kiln_status status;
    int32_t vulkan; // the VkResult of the call that failed, else 0
    char message[512];
} kiln_error;

// Fills `error` and returns `status`.
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
kiln_status
kiln_fail(kiln_error *error, kiln_status status, const char *format, ...);

// Returns from the calling function unless `call` gives KILN_OK.
#define KILN_TRY(call) \
    do { \
        kiln_status tried = (call); \
        if (tried != KILN_OK) \
            return tried; \
    } while (0)

// Plans.

typedef struct kiln_extent {
    uint32_t width, height;
} kiln_extent;

kiln_status kiln_check_version(const kiln_plan *plan, kiln_error *error);
// For the device with these PCI numbers: 0 if the plan was made or tuned for another, else higher the faster it is.
// Play the highest whose requirements the device meets.
int kiln_plan_rank(const kiln_plan *plan, uint32_t vendor_id, uint32_t device_id);
// Checks the contents of plan->weights_file, and points `plan`, the host's copy of a header's plan, at the weights in
// them. `file` is aligned to 4 bytes, and must last as long as the plan points into it. A failure changes nothing.
kiln_status kiln_load_weights(kiln_plan *plan, const void *file, size_t size, kiln_error *error);
// Fails if the plan still waits for kiln_load_weights().
kiln_status kiln_check_weights(const kiln_plan *plan, kiln_error *error);
// Fills KILN_SIZE_GIVEN + plan->formula_count sizes.
kiln_status kiln_compute_sizes(const kiln_plan *plan, kiln_extent render, kiln_extent display, int32_t *sizes,
                               kiln_error *error);

// The resources below this index are the host's images.
static inline uint32_t kiln_host_image_count(const kiln_plan *plan) {
    return plan->input_count + plan->output_count;
}

// Of the frame's constants, in whole 16-byte vectors.
static inline uint32_t kiln_constant_bytes(const kiln_plan *plan) {
    return plan->constant_count ? (plan->constant_count + 3) / 4 * 16 : 16;
}

// A view.

typedef struct kiln_playback_info {
    // Trusted, as one in a generated header can be. It must outlive the playback.
    const kiln_plan *plan;
    kiln_extent max_render, max_display; // the display size matters only if plan->uses_display
    uint32_t max_groups[2];              // the device's limits on a dispatch; 0 means 65535
} kiln_playback_info;

typedef struct kiln_playback {
    kiln_playback_info info;

    // Of the frame last prepared.
    const int32_t *sizes;
    uint32_t *constants; // kiln_constant_bytes() long
    uint32_t first;      // no frame has come before: the weights are not on the device yet
    // The history is forgotten. Fill the player's own textures with zeros before the dispatches: a bilinear fetch at
    // the picture's edge gives the texel beyond it no weight, but zero times NaN is NaN.
    uint32_t clears;

    // Private.
    int32_t *largest_sizes;
    int32_t *recent_sizes; // a row a frame. One row is spare, so that a frame can be refused without harm
    uint32_t size_rows;
    uint64_t prepared, remembered; // the prepared frame's number, or 0; and how many before it are valid
    uint64_t frame;                // the number of the latest frame, from 1
    uint64_t valid_frames;         // since the latest reset, including the latest frame
} kiln_playback;

// How many 32-bit words kiln_playback_init() needs.
size_t kiln_playback_words(const kiln_plan *plan);
// `words` belong to the playback for as long as it is used. There is nothing else to release.
kiln_status kiln_playback_init(kiln_playback *playback, const kiln_playback_info *info, uint32_t *words,
                               kiln_error *error);
// The extent at which to make each of the history + 1 copies of a resource.
kiln_extent kiln_playback_capacity(const kiln_playback *playback, uint32_t resource);
// Likewise for a buffer, in whole 16-byte vectors. Saturates far above any device's limit.
uint64_t kiln_playback_buffer_bytes(const kiln_playback *playback, uint32_t resource);

// Frames.

typedef struct kiln_frame_settings {
    kiln_extent render, display; // up to the maximum; 0 x 0 means the maximum
    const float *parameters;     // plan->parameter_floats of them, or NULL for the defaults
    uint32_t reset;              // forgets the history, as after a camera cut
} kiln_frame_settings;

// A frame that is prepared and never advanced leaves no trace in later ones.
kiln_status kiln_playback_prepare(kiln_playback *playback, const kiln_frame_settings *settings, kiln_error *error);
// The extent of a resource's picture in the prepared frame.
kiln_extent kiln_playback_extent(const kiln_playback *playback, uint32_t resource);
// Whether an image of this extent and layer count can be input or output `resource` in the prepared frame. If
// `partial`, it may be larger than the picture, which lies at its top left unless it is placed.
kiln_status kiln_playback_check_image(const kiln_playback *playback, uint32_t resource, kiln_extent extent,
                                      uint32_t layers, uint32_t partial, kiln_error *error);

// How an image holds its picture. All zeros is the default.
typedef struct kiln_placement {
    uint32_t x, y;        // the texel at which the picture's rectangle starts
    uint32_t flip_y;      // the picture's top row is the rectangle's last
    uint32_t encode_srgb; // outputs: the kernel encodes the first three channels
} kiln_placement;

// Optional, for an image of this extent that has been checked. Changes the prepared frame's constants.
kiln_status kiln_playback_place_image(kiln_playback *playback, uint32_t resource, kiln_extent extent,
                                      kiln_placement placement, kiln_error *error);
// A size as it was `age` frames before the prepared one, or 0 if a reset has come since. Before any frame, its largest.
int32_t kiln_playback_size(const kiln_playback *playback, uint32_t size, uint32_t age);
// Makes the prepared frame the latest.
void kiln_playback_advance(kiln_playback *playback);
// Which copy of a resource, from 0 to its history, was written `age` frames before the latest.
uint32_t kiln_playback_copy(const kiln_playback *playback, uint32_t resource, uint32_t age);
// The groups of a dispatch in the prepared frame.
kiln_extent kiln_playback_groups(const kiln_playback *playback, const kiln_dispatch *dispatch);
// For when an advanced frame will never run: the next is `first` again.
void kiln_playback_restart(kiln_playback *playback);

#ifdef __cplusplus
}
#endif

#endif
