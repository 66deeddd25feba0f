// Image files: PNG, JPEG, EXR and .npy. Numbers are read and written as they are stored, with no colour management.
#ifndef KILN_CLI_IMAGE_H
#define KILN_CLI_IMAGE_H

#include "ir/interpreter.h"

// Besides MAX_IMAGE_SIDE and MAX_CHANNELS: 16384x16384 RGBA.
enum { MAX_IMAGE_VALUES = 1 << 30 };

typedef enum { IMAGE_NPY, IMAGE_PNG, IMAGE_JPEG, IMAGE_EXR } ImageKind;

typedef struct {
    ImageKind kind;
    Tensor pixels; // PNG and JPEG span 0 to 1
    int bits;      // of a stored value. Writing: PNG has 16 if this is 16, else 8; EXR has 16, else 32; .npy has 32
    bool alpha;    // reading: the last channel is alpha
} Image;

static inline bool image_has_integers(ImageKind kind) {
    return kind == IMAGE_PNG || kind == IMAGE_JPEG;
}

// The nearest of the integers 0 to `steps` that stand for 0 to 1. NaN is zero.
static inline float unorm_from_float(float value, float steps) {
    return value > 0 ? rintf((value < 1 ? value : 1) * steps) : 0;
}

// `name` is FILE, FILE:LAYER or FILE:CHANNEL,CHANNEL. The contents decide the kind. `layout` is for .npy files.
Image image_read(Context *context, const char *name, TensorLayout layout);
// The FILE of such a name.
const char *image_path(Context *context, const char *name);
// The kind that the extension asks for. Fails if there is none, or if it cannot hold so many channels.
ImageKind image_kind_to_write(Context *context, const char *path, int channels);
// Replaces the file in one step. One channel is grey, two are red and green, and a fourth is alpha, which JPEG drops.
void image_write(Context *context, const char *path, const Image *image, TensorLayout layout);

#endif
