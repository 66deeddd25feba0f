// How the rules of elementwise ops are written, and those rules that reductions and normalisations use too.
#ifndef KILN_COMPILER_IMPORT_ONNX_RULES_H
#define KILN_COMPILER_IMPORT_ONNX_RULES_H

#include "compiler/import/onnx_importer.h"

// Shorthand for the rules, in which `builder` is in scope.
#define NUMBER(value) map_float(builder, value)
#define ATTRIBUTE(name, absent) NUMBER(onnx_float(importer, name, absent))
#define UNARY(op, a) map_unary(builder, OP_##op, a)
#define BINARY(op, a, b) map_binary(builder, OP_##op, a, b)
#define TERNARY(op, a, b, c) map_ternary(builder, OP_##op, a, b, c)

// Defines a rule that is one expression.
#define RULE(name, expression) \
    static inline int name(Importer *importer, MapBuilder *builder, const int *x) { \
        (void)importer; \
        return expression; \
    }

RULE(rule_sub, BINARY(SUB, x[0], x[1]))
RULE(rule_neg, UNARY(NEG, x[0]))
RULE(rule_abs, UNARY(ABS, x[0]))
RULE(rule_sqrt, UNARY(SQRT, x[0]))
RULE(rule_log, UNARY(LOG, x[0]))
RULE(rule_square, BINARY(MUL, x[0], x[0]))

static inline Value *apply_one(Importer *importer, const char *name, Rule rule, Value *x) {
    return onnx_apply(importer, name, rule, &x, 1, x->type);
}

static inline Value *apply_two(Importer *importer, const char *name, Rule rule, Value *a, Value *b) {
    return onnx_apply(importer, name, rule, (Value *[]){a, b}, 2, a->type);
}

#endif
