// Fits a picture's channels to a model's input, and puts what was left over back into its output.
#include "cli/picture.h"

#include "cli/resample.h"
#include "ir/elementary.h"

static size_t plane_count(const Tensor *tensor) {
    return (size_t)tensor->width * tensor->height;
}

static Tensor channel_view(const Tensor *tensor, int first, int count) {
    return (Tensor){count, tensor->width, tensor->height, tensor_row(tensor, first, 0)};
}

static void copy_channel(const Tensor *source, int from, Tensor *result, int to) {
    memcpy(tensor_row(result, to, 0), tensor_row(source, from, 0), plane_count(source) * sizeof(float));
}

static float linear_from_srgb(float x) {
    return x <= 0.04045f ? x / 12.92f : elementary_pow((x + 0.055f) / 1.055f, 2.4f);
}

static float srgb_from_linear(float x) {
    return x <= 0.0031308f ? x * 12.92f : 1.055f * elementary_pow(x, 1 / 2.4f) - 0.055f;
}

static void decode(Tensor values, Coding coding) {
    for (size_t i = 0; i < tensor_count(&values); i++)
        values.data[i] = (coding.linear ? linear_from_srgb(values.data[i]) : values.data[i]) * coding.white;
}

static void encode(Tensor values, Coding coding) {
    for (size_t i = 0; i < tensor_count(&values); i++) {
        float value = values.data[i] / coding.white;
        values.data[i] = coding.linear ? srgb_from_linear(value) : value;
    }
}

static void clip(Tensor values) {
    for (size_t i = 0; i < tensor_count(&values); i++)
        values.data[i] = fminf(fmaxf(values.data[i], 0), 1);
}

Tensor picture_displayed(Context *context, const Tensor *value, Coding coding) {
    Tensor shown = *value;
    shown.data = COPY(context, float, value->data, tensor_count(value));
    int colours = min_int(shown.channels, 3);
    encode(channel_view(&shown, 0, colours), coding);
    encode(channel_view(&shown, colours, shown.channels - colours), (Coding){coding.white});
    clip(shown);
    return shown;
}

static bool is_grey(const Tensor *colour) {
    size_t bytes = plane_count(colour) * sizeof(float);
    return memcmp(colour->data, tensor_row(colour, 1, 0), 2 * bytes) == 0;
}

// BT.601, as in JPEG, which is what luma networks are trained on. Leaves the chroma in `colour`.
static Tensor take_luma(Context *context, Tensor *colour) {
    Tensor luma = tensor_create(context, 1, colour->width, colour->height);
    float *red = colour->data, *green = tensor_row(colour, 1, 0), *blue = tensor_row(colour, 2, 0);
    for (size_t i = 0; i < plane_count(colour); i++) {
        luma.data[i] = 0.299f * red[i] + 0.587f * green[i] + 0.114f * blue[i];
        red[i] -= luma.data[i];
        green[i] -= luma.data[i];
        blue[i] -= luma.data[i];
    }
    return luma;
}

// Grey fills red, green and blue, and a picture without alpha is opaque.
static Tensor expand(Context *context, const Image *image, int channels, float opaque) {
    const Tensor *pixels = &image->pixels;
    Tensor result = tensor_create(context, channels, pixels->width, pixels->height);
    for (int channel = 0; channel < 3; channel++)
        copy_channel(pixels, pixels->channels < 3 ? 0 : channel, &result, channel);
    for (size_t i = 0; channels == 4 && i < plane_count(pixels); i++)
        tensor_row(&result, 3, 0)[i] = image->alpha ? tensor_row(pixels, pixels->channels - 1, 0)[i] : opaque;
    return result;
}

Tensor picture_read(Context *context, const char *name, const char *purpose, int channels, TensorLayout layout,
                    Coding coding, Remainder *remainder) {
    Image image = image_read(context, name, layout);
    const Tensor *pixels = &image.pixels;
    if (image.kind == IMAGE_NPY && pixels->channels != channels)
        fail(context, (Location){name}, "%s has %d channels, but read as %s this array is %dx%d with %d", purpose,
             channels, layout == LAYOUT_NHWC ? "NHWC" : "NCHW", pixels->width, pixels->height, pixels->channels);
    Tensor colour = channel_view(pixels, 0, pixels->channels - image.alpha);
    Tensor alpha = channel_view(pixels, colour.channels, image.alpha);
    bool takes_alpha = channels == pixels->channels || channels == 4;
    if (image.kind == IMAGE_EXR && coding.srgb) {
        encode(colour, (Coding){1, .linear = true});
        clip(colour);
    } else if (!image_has_integers(image.kind)) {
        coding = (Coding){1};
    }
    decode(colour, coding);
    if (takes_alpha)
        decode(alpha, (Coding){coding.white});
    if (remainder)
        *remainder = (Remainder){.alpha = takes_alpha ? (Tensor){0} : alpha,
                                 .deep = image.kind == IMAGE_PNG && image.bits == 16};

    if (channels == pixels->channels || channels == colour.channels)
        return channel_view(pixels, 0, channels);
    if (colour.channels == 3 && (channels == 2 || (channels == 1 && is_grey(&colour))))
        return channel_view(pixels, 0, channels);
    if (colour.channels == 3 && channels == 1 && remainder) {
        remainder->chroma = colour;
        return take_luma(context, &colour);
    }
    if ((colour.channels == 1 || colour.channels == 3) && (channels == 3 || channels == 4))
        return expand(context, &image, channels, coding.white);
    fail(context, (Location){name}, "%s has %d channel%s, but this image has %d%s", purpose, channels,
         channels == 1 ? "" : "s", pixels->channels,
         channels < pixels->channels ? "; choose with FILE:CHANNEL,CHANNEL" : "");
}

static Tensor restore(Context *context, const Tensor *value, const Remainder *remainder, const float scale[2]) {
    bool chroma = value->channels == 1 && remainder->chroma.channels;
    bool alpha = (value->channels == 1 || value->channels == 3) && remainder->alpha.channels;
    int colours = chroma || alpha ? 3 : value->channels;
    Tensor result = tensor_create(context, colours + alpha, value->width, value->height);
    for (int channel = 0; channel < colours; channel++)
        copy_channel(value, channel % value->channels, &result, channel);
    if (chroma) {
        Tensor resized = resample(context, &remainder->chroma, value->width, value->height, scale);
        for (size_t i = 0; i < tensor_count(&resized); i++)
            result.data[i] += resized.data[i];
    }
    if (alpha) {
        Tensor resized = resample(context, &remainder->alpha, value->width, value->height, scale);
        clip(resized);
        copy_channel(&resized, 0, &result, 3);
    }
    return result;
}

static float share_clipped(Tensor values) {
    size_t clipped = 0;
    for (size_t i = 0; i < tensor_count(&values); i++)
        clipped += values.data[i] < -0.25f || values.data[i] > 1.25f;
    return (float)clipped / (float)tensor_count(&values);
}

float picture_write(Context *context, const char *path, const Tensor *value, const Output *output, Coding coding,
                    const Remainder *remainder, const float scale[2]) {
    Context *scratch = context_child(context);
    Image image = {image_kind_to_write(scratch, path, value->channels), *value};
    if (image.kind != IMAGE_NPY)
        image.pixels = restore(scratch, value, remainder, scale);
    float clipped = 0;
    Tensor colour = channel_view(&image.pixels, 0, min_int(image.pixels.channels, 3));
    bool to_linear = image.kind == IMAGE_EXR && coding.srgb;
    if (image_has_integers(image.kind) || to_linear) {
        encode(colour, coding);
        if (value->channels == 4)
            encode(channel_view(&image.pixels, 3, 1), (Coding){coding.white});
    }
    if (to_linear)
        decode(colour, (Coding){1, .linear = true});
    if (image_has_integers(image.kind)) {
        clipped = share_clipped(colour);
        image.bits = remainder->deep ? 16 : 8;
    } else {
        image.bits = output->format == FORMAT_FLOAT16 ? 16 : 32;
    }
    image_write(scratch, path, &image, output->layout);
    context_destroy(scratch);
    return clipped;
}
