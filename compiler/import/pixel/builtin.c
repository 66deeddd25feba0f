// The built-in functions on numbers. Every row of the op table is one; those that the language can express itself, such
// as mix() and dot(), are in models/lib/core.px.
#include "compiler/import/pixel/expander.h"

#include "ir/layers.h"

static Value expand_min(Expander *expander, const Arguments *arguments) {
    return value_arithmetic(expander, OP_MIN, OP_IMIN, arguments->values[0], arguments->values[1], arguments->name);
}

static Value expand_max(Expander *expander, const Arguments *arguments) {
    return value_arithmetic(expander, OP_MAX, OP_IMAX, arguments->values[0], arguments->values[1], arguments->name);
}

static Value expand_clamp(Expander *expander, const Arguments *arguments) {
    Value raised = expand_max(expander, arguments);
    return value_arithmetic(expander, OP_MIN, OP_IMIN, raised, arguments->values[2], arguments->name);
}

static Value expand_abs(Expander *expander, const Arguments *arguments) {
    Value x = arguments->values[0];
    if (x.type.scalar != SCALAR_INT)
        return value_apply(expander, OP_ABS, &x, arguments->name);
    Value zero = value_scalar(expander, map_int(expander->builder, 0));
    Value negated = value_operator(expander, "-", zero, x, arguments->name);
    return value_apply(expander, OP_IMAX, (Value[]){x, negated}, arguments->name);
}

static Value expand_sigmoid(Expander *expander, const Arguments *arguments) {
    Value x = value_convert(expander, arguments->values[0], (Type){SCALAR_FLOAT, ANY}, arguments->places[0]);
    int *nodes;
    Value result = value_create(expander, x.type, &nodes);
    for (int i = 0; i < x.type.width; i++)
        nodes[i] = map_sigmoid(expander->builder, x.nodes[i]);
    return result;
}

// Components of a vector, or channels of an image.
static Value expand_slice(Expander *expander, const Arguments *arguments) {
    Value value = arguments->values[0];
    value = value_convert(expander, value, (Type){value.type.scalar, ANY}, arguments->places[0]);
    int bounds[2];
    for (int i = 0; i < 2; i++) {
        Location where = arguments->places[i + 1];
        Value bound = value_convert(expander, arguments->values[i + 1], (Type){SCALAR_INT, 1}, where);
        bounds[i] = value_constant_int(expander, bound, 0, where);
    }
    int first = bounds[0], count = bounds[1];
    if (first < 0 || count < 1 || count > value.type.width - first)
        FAIL_AT(expander, arguments->name, "cannot take %d from position %d of %d", count, first, value.type.width);
    value.type.width = count;
    if (value.type.scalar == SCALAR_NONE)
        value.image.first += first;
    else
        value.nodes += first;
    return value;
}

static const Builtin number_builtins[] = {{"min", 2, 2, expand_min},
                                          {"max", 2, 2, expand_max},
                                          {"clamp", 3, 3, expand_clamp},
                                          {"abs", 1, 1, expand_abs},
                                          {"sigmoid", 1, 1, expand_sigmoid},
                                          {"slice", 3, 3, expand_slice},
                                          {0}};

static void check_count(Expander *expander, const Arguments *arguments, int fewest, int most) {
    if (arguments->count >= fewest && arguments->count <= most)
        return;
    const char *range = fewest == most ? "" : arena_printf(expander->context, "%d to ", fewest);
    FAIL_AT(expander, arguments->name, "'%s' takes %s%d argument%s, not %d", arguments->name->text, range, most,
            most == 1 ? "" : "s", arguments->count);
}

_Noreturn static void fail_unknown(Expander *expander, const Token *name, const Builtin *const tables[2]) {
    // What GLSL and HLSL call them.
    static const char *const synonyms[][2] = {{"texture", "sample"},    {"textureLod", "sample"},
                                              {"texelFetch", "fetch"},  {"imageLoad", "fetch"},
                                              {"textureSize", "size"},  {"imageSize", "size"},
                                              {"lerp", "mix"},          {"frac", "fract"},
                                              {"rsqrt", "inversesqrt"}, {"mad", "fma"}};
    for (int i = 0; i < COUNT_OF(synonyms); i++)
        if (token_is(name, synonyms[i][0]))
            FAIL_AT(expander, name, "there is no function '%s'; use '%s'", name->text, synonyms[i][1]);
    Spelling spelling = {name->text};
    offer_definitions(expander->program, true, &spelling);
    for (int i = 0; i < 2; i++)
        for (const Builtin *builtin = tables[i]; builtin->name; builtin++)
            spelling_offer(&spelling, builtin->name);
    for (Op op = 0; op < OP_COUNT; op++)
        spelling_offer(&spelling, op_info(op)->name);
    FAIL_AT(expander, name, "there is no function '%s'%s", name->text, spelling_hint(expander->context, &spelling));
}

Value expand_builtin(Expander *expander, const Arguments *arguments) {
    const Builtin *const tables[2] = {number_builtins, image_builtins()};
    for (int i = 0; i < 2; i++) {
        for (const Builtin *builtin = tables[i]; builtin->name; builtin++) {
            if (token_is(arguments->name, builtin->name)) {
                check_count(expander, arguments, builtin->fewest, builtin->most);
                return builtin->expand(expander, arguments);
            }
        }
    }
    for (Op op = 0; op < OP_COUNT; op++) {
        if (token_is(arguments->name, op_info(op)->name)) {
            check_count(expander, arguments, op_info(op)->arity, op_info(op)->arity);
            return value_apply(expander, op, arguments->values, arguments->name);
        }
    }
    fail_unknown(expander, arguments->name, tables);
}
