// What the manual's loop over a plan takes a graphics layer to have.
#include "kiln_playback.h"

#include <stdlib.h>

typedef struct Resource *Resource;

const kiln_plan *plan;
kiln_error error;
kiln_extent max_render, max_display, render, display, extents[8];
uint32_t layers[8], reset;
const float *parameters;
Resource weights, images[8], own[64][9];

Resource make_buffer(uint64_t bytes, const void *data);
Resource make_texture_array(kiln_extent size, uint32_t layer_count, kiln_format format);
void fill_own_textures_with_zeros(void);
void barrier(void);
void use_kernel(uint32_t kernel);
void bind(uint32_t slot, Resource resource);
void bind_bytes(uint32_t slot, const void *data, size_t size);
void bind_range(uint32_t slot, Resource buffer, uint32_t offset, uint32_t size);
void run_groups(uint32_t x, uint32_t y, uint32_t z);
