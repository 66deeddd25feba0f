// Lays out the demo's picture: one whole frame with a region marked, then that region of each image, magnified.
#include "cli/image.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "Usage: sheet OUTPUT.png X Y LABEL FRAME.png [LABEL IMAGE.png]...\n"
                            "X and Y are the region's corner, in the frame's pixels.";

enum { COLUMNS = 3, ZOOM = 3, GAP = 6, GLYPH_WIDTH = 5, GLYPH_HEIGHT = 7, TEXT_ZOOM = 2 };
enum { LABEL_HEIGHT = TEXT_ZOOM * GLYPH_HEIGHT + 2 * GAP, ADVANCE = TEXT_ZOOM * (GLYPH_WIDTH + 1) };

// Each glyph is seven rows from the top, and each row a digit of base 32 whose highest bit is on the left.
static const char row_digits[] = "0123456789abcdefghijklmnopqrstuv";
static const char glyph_names[] = "0123456789.,ABCDEFGHIJKLMNOPQRSTUVWXYZdx";
static const char *const glyphs[] = {
    "ehjlphe", "4c4444e", "eh1248v", "v2421he", "26aiv22", "vgu11he", "68guhhe", "v124888", "ehhehhe", "ehhf12c",
    "00000cc", "0000c48", "ehhvhhh", "uhhuhhu", "ehggghe", "uhhhhhu", "vgguggv", "vgguggg", "ehgnhhf", "hhhvhhh",
    "e44444e", "72222ic", "hikokih", "ggggggv", "hrllhhh", "hhpljhh", "ehhhhhe", "uhhuggg", "ehhhlid", "uhhukih",
    "fgge11u", "v444444", "hhhhhhe", "hhhhha4", "hhhllla", "hha4ahh", "hha4444", "v1248gv", "11djhhf", "00ha4ah"};

typedef struct {
    int x, y, width, height;
} Box;

static void fill(const Tensor *sheet, Box box, float grey) {
    for (int channel = 0; channel < sheet->channels; channel++)
        for (int y = box.y; y < box.y + box.height; y++)
            for (int x = box.x; x < box.x + box.width; x++)
                tensor_row(sheet, channel, y)[x] = grey;
}

static void outline(const Tensor *sheet, Box box) {
    fill(sheet, (Box){box.x, box.y, box.width, 1}, 1);
    fill(sheet, (Box){box.x, box.y + box.height - 1, box.width, 1}, 1);
    fill(sheet, (Box){box.x, box.y, 1, box.height}, 1);
    fill(sheet, (Box){box.x + box.width - 1, box.y, 1, box.height}, 1);
}

// Above the cell, as far as it fits. A character without a glyph is a space.
static void write_label(const Tensor *sheet, Box cell, const char *text) {
    for (int i = 0; text[i] && (i + 1) * ADVANCE <= cell.width; i++) {
        const char *name = strchr(glyph_names, text[i]);
        for (int y = 0; name && y < GLYPH_HEIGHT; y++) {
            ptrdiff_t row = strchr(row_digits, glyphs[name - glyph_names][y]) - row_digits;
            int top = cell.y - LABEL_HEIGHT + GAP + y * TEXT_ZOOM;
            for (int x = 0; x < GLYPH_WIDTH; x++)
                if (row >> (GLYPH_WIDTH - 1 - x) & 1)
                    fill(sheet, (Box){cell.x + i * ADVANCE + x * TEXT_ZOOM, top, TEXT_ZOOM, TEXT_ZOOM}, 1);
        }
    }
}

// Repeats pixels, and so hides nothing. `region` is in the pixels of a frame, which has the size of a cell.
static void magnify(const Tensor *sheet, Box cell, const Tensor *image, Box region) {
    for (int channel = 0; channel < sheet->channels; channel++) {
        for (int y = 0; y < cell.height; y++) {
            int down = (region.y + y * region.height / cell.height) * image->height / cell.height;
            for (int x = 0; x < cell.width; x++) {
                int across = (region.x + x * region.width / cell.width) * image->width / cell.width;
                tensor_row(sheet, channel, cell.y + y)[cell.x + x] =
                    tensor_row(image, channel % image->channels, down)[across];
            }
        }
    }
}

static int corner(Context *context, const char *text, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        fail(context, NOWHERE, "'%s' is not from 0 to %d", text, most);
    return (int)value;
}

typedef struct {
    int count;
    char **items;
} Arguments;

static void lay_out(Context *context, void *argument) {
    const Arguments *arguments = argument;
    if (arguments->count < 6 || arguments->count % 2)
        fail(context, NOWHERE, "%s", usage);
    char *const *panels = arguments->items + 4;
    int count = (arguments->count - 4) / 2, rows = (count + COLUMNS - 1) / COLUMNS;
    Tensor frame = image_read(context, panels[1], LAYOUT_NCHW).pixels;
    Box whole = {0, 0, frame.width, frame.height}, region = {0, 0, frame.width / ZOOM, frame.height / ZOOM};
    region.x = corner(context, arguments->items[2], whole.width - region.width);
    region.y = corner(context, arguments->items[3], whole.height - region.height);
    int across = whole.width + GAP, down = whole.height + LABEL_HEIGHT;
    Tensor sheet = tensor_create(context, 3, COLUMNS * across + GAP, rows * down + GAP);
    fill(&sheet, (Box){0, 0, sheet.width, sheet.height}, 0.1f);
    for (int i = 0; i < count; i++, panels += 2) {
        Box cell = {GAP + i % COLUMNS * across, LABEL_HEIGHT + i / COLUMNS * down, whole.width, whole.height};
        Tensor image = i ? image_read(context, panels[1], LAYOUT_NCHW).pixels : frame;
        write_label(&sheet, cell, panels[0]);
        magnify(&sheet, cell, &image, i ? region : whole);
    }
    outline(&sheet, (Box){GAP + region.x, LABEL_HEIGHT + region.y, region.width, region.height});
    image_write(context, arguments->items[1], &(Image){IMAGE_PNG, sheet}, LAYOUT_NCHW);
}

int main(int count, char **arguments) {
    Context *context = context_create();
    if (!context)
        return 2;
    bool done = context_try(context, lay_out, &(Arguments){count, arguments});
    if (!done)
        fprintf(stderr, "%s\n", context_error(context));
    context_destroy(context);
    return done ? 0 : 2;
}
