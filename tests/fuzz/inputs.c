// The fuzz targets for what a model runs on: images and capture manifests.
#include "cli/image.h"
#include "cli/manifest.h"
#include "compiler/import/import.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support.h"

// The decoders of PNG, JPEG and EXR are not instrumented, so it is Kiln's code around them that guides the fuzzer.
static void read_image(Context *context, const char *folder, const void *fixture, Bytes input) {
    static const char *const selections[] = {"", "", "", "", "", ":A", ":B,R,B", ":Normal"};
    (void)fixture;
    uint64_t choice = hash_extend(HASH_START, input.data, input.size) >> 32;
    const char *path = write_bytes(context, folder, "image.exr", input.data, input.size);
    image_read(context, arena_printf(context, "%s%s", path, selections[choice / 2 % COUNT_OF(selections)]),
               choice % 2 ? LAYOUT_NHWC : LAYOUT_NCHW);
}

const FuzzTarget fuzz_image = {"image", NULL, NULL, read_image};

static const void *prepare_manifest(const Workspace *workspace) {
    static const char seed[] =
        "{\"version\": 1, \"lr_width\": 8, \"lr_height\": 4, \"hr_width\": 16, \"hr_height\": 8, \"frame_count\": 2,"
        " \"color_space\": \"linear-hdr\", \"motion_convention\": \"uv_current_minus_previous\", \"scene\": \"room\","
        " \"jitter_units\": \"texel_lr_px\", \"downsample_factor\": 2, \"samples\": ["
        "{\"frame\": 0, \"color\": \"a.exr\", \"hr_depth\": \"b.exr:R\", \"motion\": \"/c.exr\", \"jitter\": [0, "
        "0.25]},"
        "{\"lr_color\": \"a.png\", \"depth\": \"b.npy\", \"motion\": \"c.exr\", \"target\": \"d.exr\", \"reset\": true,"
        " \"exposure\": 2, \"lr_width\": 6}]}";
    fuzz_add_seed(workspace, seed, strlen(seed));
    return import_model(workspace->context, "models/upscaler.json");
}

static void read_manifest(Context *context, const char *folder, const void *fixture, Bytes input) {
    manifest_read(context, write_bytes(context, folder, "manifest.json", input.data, input.size), fixture,
                  graph_default_parameters(context, fixture));
}

const FuzzTarget fuzz_manifest = {"manifest", mutate_json, prepare_manifest, read_manifest};
