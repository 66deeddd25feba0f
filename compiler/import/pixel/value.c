// The pixel language's types, conversions and operators.
#include "compiler/import/pixel/expander.h"

#include <stdlib.h>

// By ScalarType.
static const struct {
    const char *scalar, *vector;
} type_names[] = {{"image", "image"}, {"float", "vec"}, {"int", "ivec"}, {"bool", "bvec"}};

bool type_from_name(const char *name, Type *type) {
    for (ScalarType scalar = SCALAR_NONE; scalar <= SCALAR_BOOL; scalar++) {
        size_t length = strlen(type_names[scalar].vector);
        if (strncmp(name, type_names[scalar].vector, length) == 0) {
            char *end;
            long width = strtol(name + length, &end, 10);
            *type = (Type){scalar, name[length] ? (int)width : ANY};
            return !name[length] || (scalar != SCALAR_NONE && !*end && width >= 2 && width <= MAX_CHANNELS);
        }
        if (strcmp(name, type_names[scalar].scalar) == 0) {
            *type = (Type){scalar, 1};
            return true;
        }
    }
    return false;
}

const char *type_describe(Expander *expander, Type type) {
    const char *name = type.width == 1 ? type_names[type.scalar].scalar : type_names[type.scalar].vector;
    if (type.width > 1 && type.scalar != SCALAR_NONE)
        name = arena_printf(expander->context, "%s%d", name, type.width);
    if (type.length)
        name = arena_printf(expander->context, "%s[%.0d]", name, max_int(type.length, 0));
    return name;
}

int type_scalars(Type type) {
    return type.width * max_int(type.length, 1);
}

Value value_create(Expander *expander, Type type, int **nodes) {
    if (type_scalars(type) > MAX_VALUE_SCALARS)
        FAIL_AT(expander, expander->at - 1, "a value may hold at most %d numbers", MAX_VALUE_SCALARS);
    spend_steps(expander, 4 + type_scalars(type) / 2);
    *nodes = NEW(expander->context, int, type_scalars(type));
    return (Value){type, *nodes};
}

Value value_scalar(Expander *expander, int node) {
    int *nodes;
    Value value = value_create(expander, (Type){map_node(expander->builder, node)->type, 1}, &nodes);
    nodes[0] = node;
    return value;
}

// Component i of a vector; a scalar stands for every component.
static int value_component(Value value, int i) {
    return value.nodes[type_scalars(value.type) == 1 ? 0 : i];
}

bool node_constant(const Expander *expander, int node, Scalar *constant) {
    const Node *known = map_node(expander->builder, node);
    *constant = known->constant;
    return known->kind == NODE_CONSTANT;
}

int value_constant_int(Expander *expander, Value value, int component, Location where) {
    Scalar constant;
    if (value.type.scalar != SCALAR_INT || value.type.length)
        expander_fail(expander, where, "expected int, not %s", type_describe(expander, value.type));
    if (!node_constant(expander, value_component(value, component), &constant))
        expander_fail(expander, where, "this must be a constant: it cannot depend on the pixel or the frame");
    return constant.i;
}

static int cast_node(Expander *expander, int node, ScalarType to) {
    MapBuilder *builder = expander->builder;
    ScalarType from = map_node(builder, node)->type;
    if (from == to)
        return node;
    if (from == SCALAR_BOOL) {
        int zero = to == SCALAR_INT ? map_int(builder, 0) : map_float(builder, 0);
        int one = to == SCALAR_INT ? map_int(builder, 1) : map_float(builder, 1);
        return map_ternary(builder, to == SCALAR_INT ? OP_ISELECT : OP_SELECT, node, one, zero);
    }
    if (to != SCALAR_BOOL)
        return map_unary(builder, to == SCALAR_INT ? OP_TO_INT : OP_TO_FLOAT, node);
    int zero = from == SCALAR_INT ? map_int(builder, 0) : map_float(builder, 0);
    return map_unary(builder, OP_NOT, map_binary(builder, from == SCALAR_INT ? OP_IEQ : OP_EQ, node, zero));
}

static bool converts(ScalarType from, ScalarType to) {
    return from == to || (from == SCALAR_INT && to == SCALAR_FLOAT);
}

Value value_convert(Expander *expander, Value value, Type type, Location where) {
    if (!converts(value.type.scalar, type.scalar) || (type.width != ANY && type.width != value.type.width) ||
        (type.length == ANY ? !value.type.length : type.length != value.type.length))
        expander_fail(expander, where, "expected %s, not %s%s", type_describe(expander, type),
                      type_describe(expander, value.type),
                      value.type.scalar == SCALAR_NONE ? "; read(image) gives its pixel" : "");
    if (value.type.scalar == type.scalar)
        return value;
    int *nodes;
    Value result = value_create(expander, (Type){type.scalar, value.type.width, value.type.length}, &nodes);
    for (int i = 0; i < type_scalars(value.type); i++)
        nodes[i] = cast_node(expander, value.nodes[i], type.scalar);
    return result;
}

Value value_construct(Expander *expander, Type type, const Arguments *arguments) {
    IntList given = {0};
    for (int i = 0; i < arguments->count; i++) {
        Value part = arguments->values[i];
        if (part.type.scalar == SCALAR_NONE)
            expander_fail(expander, arguments->places[i], "expected numbers, not image; read(image) gives its pixel");
        spend_steps(expander, type_scalars(part.type));
        for (int k = 0; k < type_scalars(part.type) && given.count <= MAX_CHANNELS; k++)
            APPEND(expander->context, given, part.nodes[k]);
    }
    if (type.scalar == SCALAR_NONE)
        FAIL_AT(expander, arguments->name, "images come only from a layer's arguments");
    if (!given.count || (type.width == ANY && given.count > MAX_CHANNELS))
        FAIL_AT(expander, arguments->name, "a vector has from 1 to %d components", MAX_CHANNELS);
    type.width = type.width == ANY ? given.count : type.width;
    // One scalar fills a vector, and one longer vector is cut short.
    if (given.count != type.width && given.count != 1 && (arguments->count > 1 || given.count < type.width))
        FAIL_AT(expander, arguments->name, "%s needs %d components, not %d", type_describe(expander, type), type.width,
                given.count);
    int *nodes;
    Value result = value_create(expander, type, &nodes);
    for (int i = 0; i < type.width; i++)
        nodes[i] = cast_node(expander, given.items[given.count == 1 ? 0 : i], type.scalar);
    return result;
}

// The width of operands that are scalars or vectors of one width.
static int common_width(Expander *expander, const Value *operands, int count, const Token *where) {
    int widest = 0;
    for (int i = 1; i < count; i++) {
        int width = operands[i].type.width, so_far = operands[widest].type.width;
        if (width != 1 && so_far != 1 && width != so_far)
            FAIL_AT(expander, where, "'%s' cannot combine %s and %s", where->text,
                    type_describe(expander, operands[widest].type), type_describe(expander, operands[i].type));
        widest = width > so_far ? i : widest;
    }
    return operands[widest].type.width;
}

// Adds what the builder does not fold: `x && false` and `x || true`.
static int apply_to_nodes(Expander *expander, Op op, const int nodes[3]) {
    Scalar constant;
    for (int i = 0; (op == OP_AND || op == OP_OR) && i < 2; i++)
        if (node_constant(expander, nodes[i], &constant) && constant.i == (op == OP_OR))
            return nodes[i];
    return map_ternary(expander->builder, op, nodes[0], nodes[1], nodes[2]);
}

Value value_apply(Expander *expander, Op op, const Value *operands, const Token *where) {
    const OpInfo *info = op_info(op);
    Value converted[3] = {0};
    for (int i = 0; i < info->arity; i++)
        converted[i] = value_convert(expander, operands[i], (Type){info->operands[i], ANY}, token_place(where));
    int *nodes;
    Type type = {info->result, common_width(expander, converted, info->arity, where)};
    Value result = value_create(expander, type, &nodes);
    spend_steps(expander, type.width);
    for (int i = 0; i < type.width; i++) {
        int components[3] = {-1, -1, -1};
        for (int k = 0; k < info->arity; k++)
            components[k] = value_component(converted[k], i);
        Scalar constant;
        if ((op == OP_IDIV || op == OP_UDIV) && node_constant(expander, components[1], &constant) && constant.i < 1)
            FAIL_AT(expander, where, "an int can be divided only by a positive one, not by %d", constant.i);
        if (op == OP_SHR && node_constant(expander, components[1], &constant) && (constant.i < 0 || constant.i > 31))
            FAIL_AT(expander, where, "a shift must be from 0 to 31 bits");
        nodes[i] = apply_to_nodes(expander, op, components);
        if (type.scalar == SCALAR_FLOAT && node_constant(expander, nodes[i], &constant) && !isfinite(constant.f))
            FAIL_AT(expander, where, "the result of this '%s' is always infinite or NaN", where->text);
    }
    return result;
}

static bool both_are(ScalarType scalar, Value a, Value b) {
    return a.type.scalar == scalar && b.type.scalar == scalar;
}

Value value_arithmetic(Expander *expander, Op float_op, Op int_op, Value a, Value b, const Token *where) {
    return value_apply(expander, both_are(SCALAR_INT, a, b) ? int_op : float_op, (Value[]){a, b}, where);
}

static Value negated(Expander *expander, Value value, const Token *where) {
    return value_apply(expander, OP_NOT, &value, where);
}

static Value equal(Expander *expander, Value a, Value b, const Token *where) {
    if (both_are(SCALAR_BOOL, a, b))
        return value_select(expander, a, b, negated(expander, b, where), where);
    return value_arithmetic(expander, OP_EQ, OP_IEQ, a, b, where);
}

// The operators that are more than one op.
static Value derived_operator(Expander *expander, const char *symbol, Value a, Value b, const Token *where) {
    if (strcmp(symbol, "%") == 0) {
        Value quotient = value_apply(expander, OP_IDIV, (Value[]){a, b}, where);
        return value_operator(expander, "-", a, value_operator(expander, "*", quotient, b, where), where);
    }
    if (strcmp(symbol, "<<") == 0) {
        Value shift = value_convert(expander, b, (Type){SCALAR_INT, 1}, token_place(where));
        int bits = value_constant_int(expander, shift, 0, token_place(where));
        if (bits < 0 || bits > 30)
            FAIL_AT(expander, where, "a left shift must be from 0 to 30 bits");
        Value factor = value_scalar(expander, map_int(expander->builder, 1 << bits));
        return value_apply(expander, OP_IMUL, (Value[]){a, factor}, where);
    }
    if (symbol[0] == '>')
        return value_operator(expander, symbol[1] ? "<=" : "<", b, a, where);
    if (symbol[0] == '<' && both_are(SCALAR_INT, a, b))
        return negated(expander, value_operator(expander, "<", b, a, where), where);
    if (symbol[0] == '<')
        return value_apply(expander, OP_LE, (Value[]){a, b}, where);
    Value same = equal(expander, a, b, where);
    return symbol[0] == '!' ? negated(expander, same, where) : same;
}

Value value_operator(Expander *expander, const char *symbol, Value a, Value b, const Token *where) {
    static const struct {
        const char *symbol;
        Op float_op, int_op;
    } simple[] = {{"+", OP_ADD, OP_IADD},  {"-", OP_SUB, OP_ISUB}, {"*", OP_MUL, OP_IMUL},
                  {"/", OP_DIV, OP_IDIV},  {"<", OP_LT, OP_ILT},   {">>", OP_SHR, OP_SHR},
                  {"&", OP_IAND, OP_IAND}, {"&&", OP_AND, OP_AND}, {"||", OP_OR, OP_OR}};
    for (int i = 0; i < COUNT_OF(simple); i++)
        if (strcmp(symbol, simple[i].symbol) == 0)
            return value_arithmetic(expander, simple[i].float_op, simple[i].int_op, a, b, where);
    return derived_operator(expander, symbol, a, b, where);
}

Value value_select(Expander *expander, Value condition, Value a, Value b, const Token *where) {
    if (both_are(SCALAR_NONE, a, b)) {
        if (a.type.width != b.type.width || memcmp(&a.image, &b.image, sizeof a.image) != 0)
            FAIL_AT(expander, where, "only a constant condition can choose between images");
        return a;
    }
    if (a.type.length && memcmp(&a.type, &b.type, sizeof a.type) == 0 && condition.type.width == 1) {
        Type array = a.type;
        a.type = b.type = (Type){array.scalar, type_scalars(array)};
        return (Value){array, value_select(expander, condition, a, b, where).nodes};
    }
    if (both_are(SCALAR_BOOL, a, b)) {
        Value first = value_operator(expander, "&&", condition, a, where);
        Value second = value_operator(expander, "&&", negated(expander, condition, where), b, where);
        return value_operator(expander, "||", first, second, where);
    }
    return value_apply(expander, both_are(SCALAR_INT, a, b) ? OP_ISELECT : OP_SELECT, (Value[]){condition, a, b},
                       where);
}
