// Saves frames, and writes their manifest as it goes.
#include "capture.h"

#include "image_files.h"

#include <errno.h>
#include <string.h>

#ifdef _WIN32
#include <direct.h>
#define make_directory(path) _mkdir(path)
#else
#include <sys/stat.h>
#define make_directory(path) mkdir(path, 0777)
#endif

static const char manifest_name[] = "manifest.json", unfinished_name[] = "manifest.json.part";

typedef struct {
    char text[4096];
} Path;

static Path path_in(const Capture *capture, const char *name) {
    Path path;
    int length = snprintf(path.text, sizeof path.text, "%s/%s", capture->settings->folder, name);
    REQUIRE(length < (int)sizeof path.text, "the folder's name is too long");
    return path;
}

// With any parents that are missing.
static void make_folder(Path path) {
    for (char *end = path.text; *end++;) {
        char next = *end;
        if (next && next != '/')
            continue;
        *end = 0;
        REQUIRE(make_directory(path.text) == 0 || errno == EEXIST, "cannot make %s: %s", path.text, strerror(errno));
        *end = next;
    }
}

Capture capture_begin(Gpu *gpu, const Settings *settings) {
    VkExtent2D render = settings->render, display = settings->display;
    VkDeviceSize largest = (VkDeviceSize)display.width * display.height * 4 * sizeof(float);
    Capture capture = {gpu, settings, gpu_buffer(gpu, largest, VK_BUFFER_USAGE_TRANSFER_DST_BIT)};
    make_folder(path_in(&capture, ""));
    Path unfinished = path_in(&capture, unfinished_name), earlier = path_in(&capture, manifest_name);
    capture.manifest = fopen(unfinished.text, "w");
    REQUIRE(capture.manifest, "cannot write %s: %s", unfinished.text, strerror(errno));
    remove(earlier.text);
    fprintf(capture.manifest,
            "{\n  \"scene\": \"seed %d, %s\",\n  \"frame_count\": %d,\n"
            "  \"hr_width\": %u,\n  \"hr_height\": %u,\n  \"lr_width\": %u,\n  \"lr_height\": %u,\n"
            "  \"downsample_factor\": %g,\n  \"color_space\": \"linear-hdr\",\n"
            "  \"motion_convention\": \"uv_current_minus_previous\",\n  \"jitter_units\": \"texel_lr_px\",\n"
            "  \"samples\": [",
            settings->seed, settings->paths ? "path-traced" : "direct light", settings->frames, display.width,
            display.height, render.width, render.height, (double)display.width / render.width);
    return capture;
}

void capture_frame(Capture *capture, const Stream *streams, int count, const float jitter[2]) {
    int frame = capture->frames++;
    fprintf(capture->manifest, "%s\n    {\n      \"frame\": %d,\n", frame ? "," : "", frame);
    for (const Stream *stream = streams; stream < streams + count; stream++) {
        const kiln_image *view = &stream->image->view;
        char name[64];
        snprintf(name, sizeof name, "%s/%06d.%s", stream->name, stream->constant ? 0 : frame, image_extension(view));
        fprintf(capture->manifest, "      \"%s\": \"%s\",\n", stream->name, name);
        if (frame == 0)
            make_folder(path_in(capture, stream->name));
        Path path = path_in(capture, name);
        if (frame == 0 || !stream->constant)
            image_save(path.text, view, gpu_download(capture->gpu, stream->image, capture->download), stream->channels);
    }
    fprintf(capture->manifest, "      \"jitter\": [%.9g, %.9g]\n    }", jitter[0], jitter[1]);
}

void capture_end(Capture *capture) {
    Path unfinished = path_in(capture, unfinished_name), finished = path_in(capture, manifest_name);
    fputs("\n  ]\n}\n", capture->manifest);
    bool failed = ferror(capture->manifest) || fclose(capture->manifest) || rename(unfinished.text, finished.text);
    REQUIRE(!failed, "cannot write %s: %s", finished.text, strerror(errno));
    puts(finished.text);
}
