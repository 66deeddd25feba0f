// PNG files, through libspng.
#include "cli/image_codecs.h"

#include <spng.h>
#include <stdlib.h>

static void free_codec(void *codec) {
    spng_ctx_free(codec);
}

static spng_ctx *create_codec(const ImageFile *file, int flags) {
    spng_ctx *codec = spng_ctx_new(flags);
    if (!codec)
        fail(file->context, file->where, "out of memory");
    context_defer(file->scratch, free_codec, codec);
    return codec;
}

static void check(const ImageFile *file, int error) {
    if (error)
        fail(file->context, file->where, "cannot %s the PNG file: %s", file->bytes.data ? "read" : "write",
             spng_strerror(error));
}

Image decode_png(const ImageFile *file) {
    spng_ctx *codec = create_codec(file, 0);
    struct spng_ihdr header;
    check(file, spng_set_png_buffer(codec, file->bytes.data, file->bytes.size));
    check(file, spng_get_ihdr(codec, &header));
    image_check_size(file, 4, header.width, header.height);
    // Deflate makes at most 1032 bytes of one.
    if ((uint64_t)header.width * header.height * header.bit_depth / 8 / 1032 > file->bytes.size)
        fail(file->context, file->where, "the file is too short for a PNG of %ux%u", header.width, header.height);
    struct spng_trns transparency;
    int error = spng_get_trns(codec, &transparency);
    check(file, error == SPNG_ECHUNKAVAIL ? 0 : error);

    // A colour type's bits say that there is colour, and that there is alpha.
    int colours = header.color_type & SPNG_COLOR_TYPE_TRUECOLOR ? 3 : 1;
    int channels = colours + (!error || header.color_type & SPNG_COLOR_TYPE_GRAYSCALE_ALPHA);
    int bits = header.bit_depth == 16 ? 16 : 8;
    size_t count = (size_t)header.width * header.height, size = bits / 8;
    char *samples = NEW(file->scratch, char, count * 4 * size);
    check(file, spng_decode_image(codec, samples, count * 4 * size, bits == 16 ? SPNG_FMT_RGBA16 : SPNG_FMT_RGBA8,
                                  SPNG_DECODE_TRNS));
    // Only RGBA can be decoded from every PNG, so the channels that the file lacks are dropped here.
    for (size_t i = 0; channels < 4 && i < count; i++) {
        memmove(samples + i * channels * size, samples + i * 4 * size, colours * size);
        memmove(samples + (i * channels + colours) * size, samples + (i * 4 + 3) * size, (channels - colours) * size);
    }
    return image_from_samples(file, samples, bits, channels, (int)header.width, (int)header.height);
}

Bytes encode_png(const ImageFile *file, const Image *image) {
    const Tensor *pixels = &image->pixels;
    int channels = pixels->channels == 2 ? 3 : pixels->channels, bits = image->bits == 16 ? 16 : 8;
    struct spng_ihdr header = {pixels->width, pixels->height, bits,
                               channels == 1   ? SPNG_COLOR_TYPE_GRAYSCALE
                               : channels == 3 ? SPNG_COLOR_TYPE_TRUECOLOR
                                               : SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};
    spng_ctx *codec = create_codec(file, SPNG_CTX_ENCODER);
    check(file, spng_set_option(codec, SPNG_ENCODE_TO_BUFFER, 1));
    check(file, spng_set_ihdr(codec, &header));
    check(file, spng_encode_image(codec, image_to_samples(file->scratch, pixels, bits, channels),
                                  (size_t)pixels->width * pixels->height * channels * bits / 8, SPNG_FMT_PNG,
                                  SPNG_ENCODE_FINALIZE));
    int error;
    size_t size;
    void *bytes = spng_get_png_buffer(codec, &size, &error);
    check(file, error);
    context_defer(file->scratch, free, bytes);
    return (Bytes){bytes, size};
}
