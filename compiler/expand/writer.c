// Names, numbers and grids as model JSON spells them.
#include "compiler/expand/writer.h"

#include <float.h>

const char *stage_json(const Writer *writer, int stage) {
    return json_quote(writer->context, writer->names[stage]);
}

const char *float_text(Context *context, float value) {
    return text_float(context, fminf(fmaxf(value, -FLT_MAX), FLT_MAX));
}

const char *pair_json(Context *context, int x, int y) {
    return x == y ? arena_printf(context, "%d", x) : arena_printf(context, "[%d, %d]", x, y);
}

const char *grid_json(Context *context, const Grid *grid) {
    static const char *const bases[] = {"\"render\"", "\"display\"", "\"unit\""};
    const char *json = bases[grid->base];
    for (int i = 0; i < max_int(grid->axis[0].count, grid->axis[1].count); i++) {
        ExtentStep x = i < grid->axis[0].count ? grid->axis[0].steps[i] : (ExtentStep){1, 0, 1};
        ExtentStep y = i < grid->axis[1].count ? grid->axis[1].steps[i] : (ExtentStep){1, 0, 1};
        Text step = {context};
        text_printf(&step, "{\"of\": %s", json);
        if (x.multiply != 1 || y.multiply != 1)
            text_printf(&step, ", \"multiply\": %s", pair_json(context, x.multiply, y.multiply));
        if (x.add || y.add)
            text_printf(&step, ", \"add\": %s", pair_json(context, x.add, y.add));
        if (x.divide != 1 || y.divide != 1)
            text_printf(&step, ", \"divide\": %s", pair_json(context, x.divide, y.divide));
        text_printf(&step, "}");
        json = step.data;
    }
    return json;
}
