// Chooses the codec for an image file, and holds what the codecs share.
#include "cli/image_codecs.h"

static const struct {
    const char *magic, *extensions[2];
    int most_channels;
    Image (*decode)(const ImageFile *file);
    Bytes (*encode)(const ImageFile *file, const Image *image);
} codecs[] = {
    [IMAGE_NPY] = {"\x93NUMPY", {".npy"}, MAX_CHANNELS, decode_npy, encode_npy},
    [IMAGE_PNG] = {"\x89PNG", {".png"}, 4, decode_png, encode_png},
    [IMAGE_JPEG] = {"\xff\xd8\xff", {".jpg", ".jpeg"}, 4, decode_jpeg, encode_jpeg},
    [IMAGE_EXR] = {"v/1\x01", {".exr"}, MAX_CHANNELS, decode_exr, encode_exr},
};

// -1 if the extension is no image's.
static int kind_by_extension(const char *path) {
    for (int kind = 0; kind < COUNT_OF(codecs); kind++)
        for (int i = 0; i < 2 && codecs[kind].extensions[i]; i++)
            if (path_has_extension(path, codecs[kind].extensions[i]))
                return kind;
    return -1;
}

// A selection follows a colon that follows an image's extension. Other colons belong to the path or to the selection.
static void split_name(ImageFile *file, const char *name) {
    file->where.file = name;
    for (const char *colon = strchr(name, ':'); colon && !path_exists(name); colon = strchr(colon + 1, ':')) {
        const char *path = arena_printf(file->scratch, "%.*s", (int)(colon - name), name);
        if (kind_by_extension(path) >= 0) {
            file->where.file = path;
            file->selection = colon + 1;
            return;
        }
    }
}

const char *image_path(Context *context, const char *name) {
    ImageFile file = {.scratch = context};
    split_name(&file, name);
    return file.where.file;
}

typedef struct {
    ImageFile file;
    Image image;
} Reading;

static void decode(Context *context, void *argument) {
    Reading *reading = argument;
    ImageFile *file = &reading->file;
    file->bytes = file_read(file->scratch, file->where.file, NOWHERE);
    for (int kind = 0; kind < COUNT_OF(codecs); kind++) {
        if (strncmp(file->bytes.data, codecs[kind].magic, strlen(codecs[kind].magic)) == 0) {
            reading->image = codecs[kind].decode(file);
            reading->image.kind = (ImageKind)kind;
            return;
        }
    }
    fail(context, file->where, "%s",
         file->bytes.size ? "this is not a PNG, JPEG, EXR or .npy file" : "the file is empty");
}

Image image_read(Context *context, const char *name, TensorLayout layout) {
    Reading reading = {{context, context_child(context), .layout = layout}};
    split_name(&reading.file, name);
    context_reading(context, reading.file.where.file, decode, &reading);
    context_destroy(reading.file.scratch);
    return reading.image;
}

ImageKind image_kind_to_write(Context *context, const char *path, int channels) {
    int kind = kind_by_extension(path);
    if (kind < 0)
        fail(context, (Location){path}, "the name must end in .png, .jpg, .jpeg, .exr or .npy");
    if (channels > codecs[kind].most_channels)
        fail(context, (Location){path}, "this kind of file cannot hold %d channels; use .exr or .npy", channels);
    return (ImageKind)kind;
}

void image_write(Context *context, const char *path, const Image *image, TensorLayout layout) {
    ImageFile file = {context, context_child(context), {path}, layout};
    Bytes bytes = codecs[image->kind].encode(&file, image);
    file_write(file.scratch, path, bytes.data, bytes.size);
    context_destroy(file.scratch);
}

void image_check_size(const ImageFile *file, int64_t channels, int64_t width, int64_t height) {
    if (width < 1 || height < 1 || width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE)
        fail(file->context, file->where, "the image is %lldx%lld; it must have from 1 to %d pixels a side",
             (long long)width, (long long)height, MAX_IMAGE_SIDE);
    if (channels < 1 || channels > MAX_CHANNELS)
        fail(file->context, file->where, "the image has %lld channels; it must have from 1 to %d", (long long)channels,
             MAX_CHANNELS);
    if (channels * width * height > MAX_IMAGE_VALUES)
        fail(file->context, file->where, "%lldx%lld with %lld channels is more than the limit of %d values",
             (long long)width, (long long)height, (long long)channels, MAX_IMAGE_VALUES);
}

Image image_from_samples(const ImageFile *file, const void *samples, int bits, int channels, int width, int height) {
    static const char *const grey[] = {"Y", "A"}, *const colour[] = {"R", "G", "B", "A"};
    ChannelChoice choice = image_choose_channels(file, channels < 3 ? grey : colour, channels);
    image_check_size(file, choice.channels.count, width, height);
    Tensor pixels = tensor_create(file->context, choice.channels.count, width, height);
    for (int channel = 0; channel < pixels.channels; channel++) {
        float *plane = tensor_row(&pixels, channel, 0);
        for (size_t i = 0, at = choice.channels.items[channel]; i < (size_t)width * height; i++, at += channels)
            plane[i] =
                bits == 16 ? ((const uint16_t *)samples)[at] / 65535.0f : ((const uint8_t *)samples)[at] / 255.0f;
    }
    return (Image){.pixels = pixels, .bits = bits, .alpha = choice.alpha};
}

void *image_to_samples(Context *context, const Tensor *pixels, int bits, int channels) {
    size_t count = (size_t)pixels->width * pixels->height;
    void *samples = arena_allocate(context, count * channels, bits / 8);
    for (int channel = 0; channel < min_int(channels, pixels->channels); channel++) {
        const float *plane = tensor_row(pixels, channel, 0);
        for (size_t i = 0, at = channel; i < count; i++, at += channels) {
            if (bits == 16)
                ((uint16_t *)samples)[at] = (uint16_t)unorm_from_float(plane[i], 65535);
            else
                ((uint8_t *)samples)[at] = (uint8_t)unorm_from_float(plane[i], 255);
        }
    }
    return samples;
}
