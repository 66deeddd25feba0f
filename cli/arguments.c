#include "cli/arguments.h"

#include "ir/system.h"

#include <stdlib.h>

Names input_names(Context *context, const Graph *graph) {
    Names inputs = {"input"};
    for (int i = 0; i < graph->inputs.count; i++)
        APPEND(context, inputs.names, graph->inputs.items[i].name);
    return inputs;
}

static const char *describe(Context *context, const Names *all) {
    Text text = {context};
    text_printf(&text, all->names.count ? "its %ss are" : "it has no %ss", all->noun);
    for (int i = 0; i < all->names.count; i++)
        text_printf(&text, "%s '%s'", i ? "," : "", all->names.items[i]);
    return text.data;
}

int take_name(Context *context, const Names *all, const char **argument) {
    for (int i = 0; i < all->names.count; i++) {
        size_t length = strlen(all->names.items[i]);
        if (strncmp(*argument, all->names.items[i], length) == 0 && (*argument)[length] == '=') {
            *argument += length + 1;
            return i;
        }
    }
    int length = (int)strcspn(*argument, "=/\\");
    if ((*argument)[length] == '=' && !path_exists(*argument))
        fail(context, NOWHERE, "the model has no %s '%.*s'; %s", all->noun, length, *argument, describe(context, all));
    return -1;
}

// Files without a name go, in order, to whatever has not been named.
static const char **match_files(Context *context, const Names *all, StringList arguments) {
    const char **files = NEW(context, const char *, all->names.count);
    StringList unnamed = {0};
    for (int i = 0; i < arguments.count; i++) {
        const char *file = arguments.items[i];
        int named = take_name(context, all, &file), length = (int)(file - arguments.items[i]) - 1;
        if (named < 0)
            APPEND(context, unnamed, file);
        else if (files[named])
            fail(context, NOWHERE, "%s '%.*s' is given twice", all->noun, length, arguments.items[i]);
        else
            files[named] = file;
    }
    int used = 0;
    for (int i = 0; i < all->names.count && used < unnamed.count; i++)
        if (!files[i])
            files[i] = unnamed.items[used++];
    if (used < unnamed.count)
        fail(context, NOWHERE, "the model has no %s left for '%s'; %s", all->noun, unnamed.items[used],
             describe(context, all));
    return files;
}

const char **files_for_inputs(Context *context, const Graph *graph, StringList arguments) {
    Names inputs = input_names(context, graph);
    const char **files = match_files(context, &inputs, arguments);
    for (int i = 0; i < graph->inputs.count; i++)
        if (!files[i])
            fail(context, NOWHERE, "no file is given for the model's input '%s'; %s", inputs.names.items[i],
                 describe(context, &inputs));
    return files;
}

const char **files_for_outputs(Context *context, const Graph *graph, StringList arguments) {
    Names outputs = {"output"};
    for (int i = 0; i < graph->outputs.count; i++)
        APPEND(context, outputs.names, graph->outputs.items[i].name);
    return match_files(context, &outputs, arguments);
}

void apply_settings(Context *context, const Graph *graph, StringList settings, float *floats) {
    Names parameters = {"parameter"};
    for (int i = 0; i < graph->parameters.count; i++)
        APPEND(context, parameters.names, graph->parameters.items[i].name);
    for (int i = 0; i < settings.count; i++) {
        const char *text = settings.items[i];
        int named = take_name(context, &parameters, &text);
        if (named < 0)
            fail(context, NOWHERE, "--set takes PARAM=VALUE, not '%s'", text);
        const Parameter *parameter = &graph->parameters.items[named];
        for (int k = 0; k < parameter->count; k++) {
            char *end;
            float value = floats[parameter->offset + k] = strtof(text, &end);
            if (end == text || !isfinite(value) || *end != (k + 1 < parameter->count ? ',' : 0))
                fail(context, NOWHERE, "--set %s: '%s' takes %d finite number%s", settings.items[i], parameter->name,
                     parameter->count, parameter->count == 1 ? "" : "s, with commas between them");
            text = end + 1;
        }
    }
}
