// JPEG files, through libjpeg: the decoder behind Pillow and OpenCV, so a model sees the pixels that it was trained on.
#include "cli/image_codecs.h"

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include <jerror.h>

enum { MAX_SCANS = 100, QUALITY = 95, EXIF_MARKER = JPEG_APP0 + 1, ORIENTATION_TAG = 0x112, EXIF_ENTRY_BYTES = 12 };

typedef struct {
    struct jpeg_error_mgr manager;
    const ImageFile *file;
} Errors;

static void on_error(j_common_ptr codec) {
    const ImageFile *file = ((const Errors *)codec->err)->file;
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    fail(file->context, file->where, "cannot %s the JPEG file: %s", codec->is_decompressor ? "read" : "write", message);
}

// After these warnings libjpeg goes on with pixels that it has made up.
static void on_message(j_common_ptr codec, int level) {
    int code = codec->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(codec);
}

// A scan of a few bytes can take a pass over the whole picture. Encoders write about ten.
static void on_progress(j_common_ptr codec) {
    const ImageFile *file = ((const Errors *)codec->err)->file;
    if (((j_decompress_ptr)codec)->input_scan_number > MAX_SCANS)
        fail(file->context, file->where, "the JPEG file has more than %d scans", MAX_SCANS);
}

static void destroy_codec(void *codec) {
    jpeg_destroy(codec);
}

// `size` is that of libjpeg's struct for compression or decompression.
static void *allocate_codec(const ImageFile *file, size_t size) {
    Errors *errors = NEW(file->scratch, Errors, 1);
    j_common_ptr codec = arena_allocate(file->scratch, 1, size);
    codec->err = jpeg_std_error(&errors->manager);
    errors->manager.error_exit = on_error;
    errors->manager.emit_message = on_message;
    errors->file = file;
    context_defer(file->scratch, destroy_codec, codec);
    return codec;
}

// Exif's orientation, from 1 to 8. Its data is a TIFF file: a byte order, then the place of a counted list of entries.
static int find_orientation(jpeg_saved_marker_ptr marker) {
    static const char prefix[] = "Exif\0";
    for (; marker; marker = marker->next) {
        if (marker->data_length < sizeof prefix + 8 || memcmp(marker->data, prefix, sizeof prefix) != 0)
            continue;
        const char *tiff = (const char *)marker->data + sizeof prefix;
        bool big_endian = tiff[0] == 'M';
        uint64_t size = marker->data_length - sizeof prefix, at = load_integer(tiff + 4, 4, big_endian) + 2;
        uint64_t count = at <= size ? load_integer(tiff + at - 2, 2, big_endian) : 0;
        for (; count && at + EXIF_ENTRY_BYTES <= size; count--, at += EXIF_ENTRY_BYTES) {
            int value = (int)load_integer(tiff + at + 8, 2, big_endian);
            if (load_integer(tiff + at, 2, big_endian) == ORIENTATION_TAG && value >= 1 && value <= 8)
                return value;
        }
    }
    return 1;
}

// The picture is turned upright, as viewers show it.
Image decode_jpeg(const ImageFile *file) {
    j_decompress_ptr codec = allocate_codec(file, sizeof *codec);
    jpeg_create_decompress(codec);
    codec->progress = COPY(file->scratch, struct jpeg_progress_mgr, &(struct jpeg_progress_mgr){on_progress}, 1);
    jpeg_mem_src(codec, (const unsigned char *)file->bytes.data, file->bytes.size);
    jpeg_save_markers(codec, EXIF_MARKER, 0xffff);
    jpeg_read_header(codec, TRUE);
    if (codec->out_color_space != JCS_GRAYSCALE && codec->out_color_space != JCS_RGB)
        fail(file->context, file->where, "the JPEG file is neither grey nor RGB; convert CMYK to RGB");
    int channels = codec->num_components, width = (int)codec->image_width, height = (int)codec->image_height;
    image_check_size(file, channels, width, height);
    // Huffman codes take at least a bit for each block of 8x8.
    if (!codec->arith_code && (size_t)width * height / 64 / 8 > file->bytes.size)
        fail(file->context, file->where, "the file is too short for a JPEG of %dx%d", width, height);
    int orientation = find_orientation(codec->marker_list);
    bool transposed = orientation > 4;
    bool from_right = strchr("2378", '0' + orientation), from_bottom = strchr("3467", '0' + orientation);

    JSAMPLE *samples = NEW(file->scratch, JSAMPLE, (size_t)width * height * channels);
    JSAMPROW row = NEW(file->scratch, JSAMPLE, (size_t)width * channels);
    jpeg_start_decompress(codec);
    for (int y = 0; y < height; y++) {
        jpeg_read_scanlines(codec, &row, 1);
        for (int x = 0; x < width; x++) {
            size_t across = from_right ? width - 1 - x : x, down = from_bottom ? height - 1 - y : y;
            size_t pixel = transposed ? across * height + down : down * width + across;
            memcpy(samples + pixel * channels, row + (size_t)x * channels, channels);
        }
    }
    return image_from_samples(file, samples, 8, channels, transposed ? height : width, transposed ? width : height);
}

Bytes encode_jpeg(const ImageFile *file, const Image *image) {
    const Tensor *pixels = &image->pixels;
    int channels = pixels->channels == 1 ? 1 : 3;
    JSAMPLE *samples = image_to_samples(file->scratch, pixels, 8, channels);
    j_compress_ptr codec = allocate_codec(file, sizeof *codec);
    jpeg_create_compress(codec);
    codec->image_width = pixels->width;
    codec->image_height = pixels->height;
    codec->input_components = channels;
    codec->in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, QUALITY, TRUE);
    codec->comp_info[0].h_samp_factor = codec->comp_info[0].v_samp_factor = 1; // chroma at full resolution

    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_mem_dest(codec, &bytes, &size);
    jpeg_start_compress(codec, TRUE);
    for (int y = 0; y < pixels->height; y++)
        jpeg_write_scanlines(codec, &(JSAMPROW){samples + (size_t)y * pixels->width * channels}, 1);
    jpeg_finish_compress(codec);
    context_defer(file->scratch, free, bytes);
    return (Bytes){(const char *)bytes, size};
}
