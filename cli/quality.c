// PSNR, SSIM and flicker.
#include "cli/quality.h"

#include "compiler/import/json.h"
#include "ir/numbers.h"

#include <stdio.h>

// SSIM as Wang, Bovik, Sheikh and Simoncelli define it.

enum { WINDOW = 11 };
// Weighted means of the two images, of the sum of their squares and of their product.
enum { MEAN_A, MEAN_B, SQUARES, PRODUCT, MOMENT_COUNT };

typedef struct {
    double of[MOMENT_COUNT];
} Moments;

static void gaussian_weights(double weights[WINDOW]) {
    const double sigma = 1.5, middle = (WINDOW - 1) / 2.0;
    double total = 0;
    for (int i = 0; i < WINDOW; i++)
        total += weights[i] = exp(-(i - middle) * (i - middle) / (2 * sigma * sigma));
    for (int i = 0; i < WINDOW; i++)
        weights[i] /= total;
}

static void add_weighted(Moments *sum, double weight, const Moments *moments) {
    for (int i = 0; i < MOMENT_COUNT; i++)
        sum->of[i] += weight * moments->of[i];
}

static double window_ssim(const Moments *window) {
    const double luminance_floor = 0.01 * 0.01, contrast_floor = 0.03 * 0.03, *of = window->of;
    double product = of[MEAN_A] * of[MEAN_B], squares = of[MEAN_A] * of[MEAN_A] + of[MEAN_B] * of[MEAN_B];
    return (2 * product + luminance_floor) * (2 * (of[PRODUCT] - product) + contrast_floor) /
           ((squares + luminance_floor) * (of[SQUARES] - squares + contrast_floor));
}

// The mean over every channel and every window that lies inside the image.
static double ssim(Context *scratch, const Tensor *first, const Tensor *second) {
    int across = first->width - WINDOW + 1, down = first->height - WINDOW + 1;
    if (across < 1 || down < 1)
        return NAN;
    double weights[WINDOW], total = 0;
    gaussian_weights(weights);
    Moments *columns = NEW(scratch, Moments, first->width);
    for (int channel = 0; channel < first->channels; channel++) {
        for (int y = 0; y < down; y++) {
            memset(columns, 0, first->width * sizeof *columns);
            for (int tap = 0; tap < WINDOW; tap++) {
                const float *row_a = tensor_row(first, channel, y + tap), *row_b = tensor_row(second, channel, y + tap);
                for (int x = 0; x < first->width; x++) {
                    double a = row_a[x], b = row_b[x];
                    add_weighted(&columns[x], weights[tap], &(Moments){{a, b, a * a + b * b, a * b}});
                }
            }
            for (int x = 0; x < across; x++) {
                Moments window = {{0}};
                for (int tap = 0; tap < WINDOW; tap++)
                    add_weighted(&window, weights[tap], &columns[x + tap]);
                total += window_ssim(&window);
            }
        }
    }
    return total / ((double)first->channels * across * down);
}

// Sequences.

static double mean_squared_difference(const Tensor *first, const Tensor *second) {
    double total = 0;
    for (size_t i = 0; i < tensor_count(first); i++) {
        double difference = first->data[i] - second->data[i];
        total += difference * difference;
    }
    return total / (double)tensor_count(first);
}

void quality_add(Quality *quality, int frame, const Tensor *picture, const Tensor *target, bool cut) {
    Context *memory = context_child(quality->context);
    Tensor error = tensor_create(memory, picture->channels, picture->width, picture->height);
    for (size_t i = 0; i < tensor_count(&error); i++)
        error.data[i] = picture->data[i] - target->data[i];
    bool follows = !cut && quality->latest && quality->scores.items[quality->scores.count - 1].frame == frame - 1 &&
                   quality->error.width == error.width && quality->error.height == error.height;
    Score score = {frame, mean_squared_difference(picture, target), ssim(memory, picture, target),
                   follows ? mean_squared_difference(&error, &quality->error) : NAN};
    APPEND(quality->context, quality->scores, score);
    context_destroy(quality->latest);
    quality->latest = memory;
    quality->error = error;
}

// Reports.

typedef struct {
    double total;
    int count;
} Mean;

static void mean_add(Mean *mean, double value) {
    if (!isnan(value))
        *mean = (Mean){mean->total + value, mean->count + 1};
}

static double mean_value(Mean mean) {
    return mean.count ? mean.total / mean.count : NAN;
}

static Score mean_score(const Quality *quality) {
    Mean error = {0}, similarity = {0}, change = {0};
    for (int i = 0; i < quality->scores.count; i++) {
        mean_add(&error, quality->scores.items[i].squared_error);
        mean_add(&similarity, quality->scores.items[i].ssim);
        mean_add(&change, quality->scores.items[i].squared_flicker);
    }
    return (Score){0, mean_value(error), mean_value(similarity), mean_value(change)};
}

static double psnr(Score score) {
    return 10 * log10(1 / score.squared_error);
}

// In 8-bit levels.
static double flicker(Score score) {
    return 255 * sqrt(score.squared_flicker);
}

static const char *cell(Context *context, int decimals, double value) {
    return isnan(value) ? "-" : arena_printf(context, "%.*f", decimals, value);
}

static void print_row(Context *context, const char *label, Score score) {
    printf("%-14s %6.2f dB  %6s  %7s\n", label, psnr(score), cell(context, 4, score.ssim),
           cell(context, 2, flicker(score)));
}

void quality_print(const Quality *quality) {
    Context *context = quality->context;
    int count = quality->scores.count;
    printf("%-14s %9s  %6s  %7s\n", "", "PSNR", "SSIM", "flicker");
    if (count > 1)
        print_row(context, arena_printf(context, "%d frames", count), mean_score(quality));
    Score last = quality->scores.items[count - 1];
    print_row(context, arena_printf(context, "frame %d", last.frame), last);
}

static void print_json_score(Context *context, Score score) {
    printf("\"mse\": %s, \"psnr\": %s, \"ssim\": %s, \"flicker\": %s", json_number(context, score.squared_error),
           json_number(context, psnr(score)), json_number(context, score.ssim), json_number(context, flicker(score)));
}

void quality_print_json(const Quality *quality) {
    printf(",\n  ");
    print_json_score(quality->context, mean_score(quality));
    printf(",\n  \"scores\": [");
    for (int i = 0; i < quality->scores.count; i++) {
        printf("%s\n    {\"frame\": %d, ", i ? "," : "", quality->scores.items[i].frame);
        print_json_score(quality->context, quality->scores.items[i]);
        printf("}");
    }
    printf("\n  ]");
}
