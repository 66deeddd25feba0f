// Parses the command line from one table of options.
#include "cli/options.h"

#include "ir/grid.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COUNT = 1000000 };

typedef enum {
    VALUE_FLAG,     // bool
    VALUE_TEXT,     // const char *
    VALUE_COUNT,    // int, from 1
    VALUE_REPEATED, // StringList: an item each time that the option is given
    VALUE_NAMES,    // StringList, also split at commas
    VALUE_SIZES,    // DimensionsList, likewise
} ValueKind;

typedef struct {
    const char *name;
    ValueKind kind;
    size_t offset; // in Options
    const char *value;
    const char *commands; // that take it; NULL for all
    const char *help;
    char letter;
} Option;

#define FIELD(name) offsetof(Options, name)
#define COMPILING "compile run verify bench inspect"

// clang-format off
static const Option table[] = {
    {"output", VALUE_REPEATED, FIELD(outputs), "PATH", "compile run expand tune decode",
     "where to write", 'o'},
    {"target", VALUE_NAMES, FIELD(targets), "T,...", "compile verify tune",
     "spirv, glsl, hlsl, msl, unity, torch (default: spirv,glsl); verify takes one, not msl or torch"},
    {"profile", VALUE_NAMES, FIELD(profiles), "P", COMPILING " tune",
     "portable, fp16, matrix, or a family such as matrix-amd; compile takes a list"},
    {"size", VALUE_SIZES, FIELD(sizes), "WxH", "verify bench inspect tune",
     "the render size; verify takes a list with commas, used frame by frame"},
    {"display", VALUE_SIZES, FIELD(displays), "WxH", "run verify bench inspect tune decode",
     "the output size, for a model that allows any ratio"},
    {"frames", VALUE_COUNT, FIELD(frames), "N", "run verify bench decode",
     "how many frames to run"},
    {"skip", VALUE_COUNT, FIELD(skip), "N", "decode",
     "leave out the first N of those frames"},
    {"device", VALUE_TEXT, FIELD(device), "cpu|N", "run verify bench tune play",
     "a number from 'kiln devices', or cpu for the interpreter"},
    {"set", VALUE_REPEATED, FIELD(settings), "PARAM=VALUE", "run verify bench",
     "a per-frame parameter, with commas between its numbers; may be repeated"},
    {"expect", VALUE_REPEATED, FIELD(expected), "FILE", "verify",
     "also compare with this output of your own; one for each output"},
    {"schedule", VALUE_REPEATED, FIELD(schedules), "FILE", COMPILING,
     "use this schedule instead of the default one; compile takes one for each device"},
    {"no-fuse", VALUE_FLAG, FIELD(no_fuse), NULL, COMPILING,
     "one kernel a layer"},
    {"weights", VALUE_TEXT, FIELD(weights), "WHERE", COMPILING " tune",
     "embedded (default), or external: in a file, so that retraining needs no new shaders"},
    {"keep", VALUE_TEXT, FIELD(keep), "DIR", "compile",
     "make external weights for the shaders in this earlier output, or say why not"},
    {"depfile", VALUE_TEXT, FIELD(depfile), "FILE", "compile",
     "list every file that was read, as a rule for Make or Ninja"},
    {"depfile-target", VALUE_TEXT, FIELD(depfile_target), "PATH", "compile",
     "that rule's target (default: the manifest, DIR/NAME.kiln.json)"},
    {"dxc", VALUE_TEXT, FIELD(dxc), "CMD", "compile",
     "also compile any HLSL to .cso files with this shell command, such as dxc"},
    {"metal", VALUE_TEXT, FIELD(metal), "CMD", "compile",
     "also compile any MSL to .metallib files, such as with 'xcrun -sdk macosx metal'"},
    {"quiet", VALUE_FLAG, FIELD(quiet), NULL, "compile",
     "print only warnings and errors"},
    {"range", VALUE_REPEATED, FIELD(ranges), "[NAME=]LOW:HIGH", COMPILING " tune",
     "the values that an input, or every input, can take; may be repeated"},
    {"calibrate", VALUE_REPEATED, FIELD(calibration), "[NAME=]FILE", COMPILING " tune",
     "widen an input's range to cover this image; may be repeated"},
    {"linear", VALUE_FLAG, FIELD(linear), NULL, COMPILING " tune",
     "the first input and the outputs are linear light: convert PNG and JPEG as sRGB"},
    {"budget", VALUE_COUNT, FIELD(budget), "SECONDS", "tune",
     "how long to take, in all (default: 60)"},
    {"runner", VALUE_TEXT, FIELD(runner), "CMD", "tune",
     "time candidates with this shell command instead of Vulkan; needs --profile"},
    {"validate", VALUE_FLAG, FIELD(validate), NULL, "run verify bench",
     "turn on Vulkan's validation layers, and fail if they report anything"},
    {"dump", VALUE_TEXT, FIELD(dump_pass), "PASS", COMPILING,
     "print the IR after a pass"},
    {"json", VALUE_FLAG, FIELD(json), NULL, "run verify bench inspect devices",
     "print the result as JSON"},
    {"graph", VALUE_FLAG, FIELD(graph), NULL, "inspect",
     "print the kernels and their layers as a Graphviz graph"},
    {"help", VALUE_FLAG, FIELD(help), NULL, NULL,
     "print this text", 'h'},
};
// clang-format on

static bool takes(const char *command, const Option *option) {
    return !option->commands || text_has_word(option->commands, command);
}

// The command's option that `name` is, or else is the start of. NULL if there is none, or more than one.
static const Option *option_named(const char *command, const char *name, size_t length) {
    const Option *found = NULL;
    int matches = 0;
    for (const Option *option = table; option < table + COUNT_OF(table); option++) {
        if (!takes(command, option) || strncmp(option->name, name, length) != 0)
            continue;
        if (!option->name[length])
            return option;
        found = option;
        matches++;
    }
    return matches == 1 ? found : NULL;
}

// Reads --name, --name=value, -x or -xvalue. `*value` is NULL if the word has none.
static const Option *find_option(const char *command, const char *word, const char **value) {
    if (word[1] == '-') {
        size_t length = strcspn(word + 2, "=");
        *value = word[2 + length] ? word + 3 + length : NULL;
        return option_named(command, word + 2, length);
    }
    *value = word[2] ? word + 2 : NULL;
    for (const Option *option = table; option < table + COUNT_OF(table); option++)
        if (option->letter == word[1] && takes(command, option))
            return option;
    return NULL;
}

// Moves `*text` past a number from 1 to `limit`. Returns 0 if there is none.
static int take_count(const char **text, int limit) {
    char *end;
    long value = strtol(*text, &end, 10);
    bool valid = isdigit((unsigned char)**text) && value <= limit;
    *text = end;
    return valid ? (int)value : 0;
}

int options_count(Context *context, const char *what, const char *text, int limit) {
    const char *rest = text;
    int count = take_count(&rest, limit);
    if (!count || *rest)
        fail(context, NOWHERE, "%s takes a number from 1 to %d, not '%s'", what, limit, text);
    return count;
}

static Dimensions parse_size(Context *context, const Option *option, const char *text) {
    const char *rest = text;
    Dimensions size = {take_count(&rest, MAX_IMAGE_SIDE), 0};
    if (*rest == 'x' || *rest == 'X') {
        rest++;
        size.height = take_count(&rest, MAX_IMAGE_SIDE);
    }
    if (!size.width || !size.height || *rest)
        fail(context, NOWHERE, "--%s takes a size such as 1920x1080, from 1 to %d a side, not '%s'", option->name,
             MAX_IMAGE_SIDE, text);
    return size;
}

static void store_items(Context *context, const Option *option, void *field, const char *value) {
    do {
        size_t length = strcspn(value, ",");
        const char *item = arena_printf(context, "%.*s", (int)length, value);
        if (option->kind == VALUE_NAMES)
            APPEND(context, *(StringList *)field, item);
        else
            APPEND(context, *(DimensionsList *)field, parse_size(context, option, item));
        value += length;
    } while (*value++);
}

static void store(Context *context, Options *options, const Option *option, const char *value) {
    void *field = (char *)options + option->offset;
    if (option->kind == VALUE_FLAG)
        *(bool *)field = true;
    else if (!value || !*value)
        fail(context, NOWHERE, "--%s needs a value: %s", option->name, option->value);
    else if (option->kind == VALUE_TEXT)
        *(const char **)field = value;
    else if (option->kind == VALUE_COUNT)
        *(int *)field = options_count(context, arena_printf(context, "--%s", option->name), value, MAX_COUNT);
    else if (option->kind == VALUE_REPEATED)
        APPEND(context, *(StringList *)field, value);
    else
        store_items(context, option, field, value);
}

static void store_operand(Context *context, Options *options, const char *operand) {
    if (options->model)
        APPEND(context, options->inputs, operand);
    else
        options->model = operand;
}

Options options_parse(Context *context, int count, const char *const *arguments) {
    const char *command = arguments[0];
    Options options = {.dump = NEW(context, Text, 1)};
    options.dump->context = context;
    bool only_operands = false;
    for (int i = 1; i < count; i++) {
        const char *word = arguments[i], *value;
        if (only_operands || word[0] != '-' || !word[1]) {
            store_operand(context, &options, word);
        } else if (strcmp(word, "--") == 0) {
            only_operands = true;
        } else {
            const Option *option = find_option(command, word, &value);
            if (!option || (value && !option->value))
                fail(context, NOWHERE, "'kiln %s' has no option '%s'; see 'kiln %s --help'", command, word, command);
            store(context, &options, option, option->value && !value && i + 1 < count ? arguments[++i] : value);
        }
    }
    if (options.depfile_target && !options.depfile)
        fail(context, NOWHERE, "--depfile-target needs --depfile FILE");
    options.external_weights = options.weights && strcmp(options.weights, "external") == 0;
    if (options.weights && !options.external_weights && strcmp(options.weights, "embedded") != 0)
        fail(context, NOWHERE, "--weights takes embedded or external, not '%s'", options.weights);
    if (options.weights && !options.external_weights && options.keep)
        fail(context, NOWHERE, "--keep makes external weights, so it cannot go with --weights embedded");
    return options;
}

void options_describe(Text *text, const char *command) {
    for (int i = 0; i < COUNT_OF(table); i++) {
        const Option *option = &table[i];
        const char *letter = option->letter ? arena_printf(text->context, "-%c,", option->letter) : "";
        const char *form = arena_printf(text->context, "%s %s", option->name, option->value ? option->value : "");
        if (takes(command, option))
            text_printf(text, "  %3s --%-22s %s\n", letter, form, option->help);
    }
}
