// Runs a plan on a device, from Tensors to Tensors. It is a host like any other: it uses only the public runtime.
#ifndef KILN_CLI_PLAYER_H
#define KILN_CLI_PLAYER_H

#include "cli/device.h"
#include "cli/transfer.h"

typedef struct Player Player;

typedef struct {
    FrameSize largest;
    // Before each frame, fills the outputs and whatever the frame may not rely on with NaN, so that a pixel that is
    // never written, or is read too early, shows.
    bool poison;
    bool statistics;            // asks the driver to keep each pipeline's statistics, if it can
    int frames_in_flight;       // how many player_record() may put in one command buffer; 0 means a few
    uint32_t max_binding_bytes; // 0 means the device's limit
} PlayerOptions;

typedef struct {
    FrameSize size;
    // For each input, at its logical extent. Values are rounded to the input's format on their way to the device.
    const Tensor *inputs;
    const float *parameters; // NULL for the defaults
    bool reset;
    // Outputs and state are read after the frame. Any other value is read as soon as it is written, with barriers that
    // could hide a missing one in the plan.
    const Capture *captures;
    int capture_count;
    // For timing, where moving whole frames would take longer than the measurement.
    bool repeat_inputs; // they may be smaller, and are repeated across and down their images
    bool skip_results;  // nothing is read back
} PlayerFrame;

// The player lives as long as `context`, which must not outlive the device; so must the plan.
Player *player_create(Context *context, Device *device, const kiln_plan *plan, PlayerOptions options);
// Runs one frame, and waits for it. Returns its outputs, at their logical extents, and then its captures. They are
// valid until the next run.
const Tensor *player_run(Player *player, const PlayerFrame *frame);
// Of the latest run.
const Tensor *player_output(const Player *player, int output);

// For timing: records the latest run's frame again, from the inputs already on the device, with a kiln_frame's hook.
void player_record(Player *player, VkCommandBuffer commands, void (*hook)(void *, VkCommandBuffer, uint32_t),
                   void *user);
const kiln_pipelines *player_pipelines(const Player *player);
const kiln_context *player_context(const Player *player);

#endif
