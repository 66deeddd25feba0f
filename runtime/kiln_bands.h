// For an API whose buffer bindings have a size limit: runs a dispatch as several bands of groups, each of which binds
// only the rows that it touches. Nothing here names a graphics API. `limit` is that size in bytes.
#ifndef KILN_BANDS_H
#define KILN_BANDS_H

#include "kiln_playback.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KILN_BINDING_ALIGNMENT = 256 }; // of every offset into a buffer

typedef struct kiln_buffer_range {
    uint64_t offset, bytes;
} kiln_buffer_range;

// How many rows of groups a band may have, in any frame; 0 if the dispatch needs no bands. Call it after
// kiln_playback_init(), before any frame. Fails if even one row of groups touches too much.
kiln_status kiln_band_height(const kiln_playback *playback, const kiln_dispatch *dispatch, uint64_t limit,
                             uint32_t *height, kiln_error *error);
// What to bind of a buffer in the prepared frame, for the band that starts at this row of groups.
kiln_buffer_range kiln_band_range(const kiln_playback *playback, const kiln_binding *binding, uint32_t first_group,
                                  uint64_t limit);
// Changes playback->constants to that band's. A dispatch without bands needs the prepared frame's own.
void kiln_band_constants(kiln_playback *playback, const kiln_dispatch *dispatch, uint32_t first_group, uint64_t limit);

#ifdef __cplusplus
}
#endif

#endif
