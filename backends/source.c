// One printer for every language. A value that is used once, with no effect in between, is written where it is used
// while the line stays short; every other value gets a name that starts with its layer's.
#include "backends/source.h"

#include "backends/overflow.h"

enum { INLINE_BYTES = 56 };

typedef struct {
    const char *text;
    bool compound; // needs brackets beside an operator
} Expression;

typedef struct {
    Context *context;
    const Kernel *kernel;
    const Dialect *dialect;
    Text *text;
    Expression *expressions;
    const bool *overflows;
    int *uses;       // as often as the spellings repeat it
    int *last_epoch; // effects before its last use
    int depth, names;
} Printer;

static const char *type_name(const Printer *printer, Type type) {
    const Dialect *dialect = printer->dialect;
    if (type.matrix == MATRIX_SUM)
        return type.scalar == SCALAR_HALF ? dialect->half_sum : dialect->float_sum;
    if (type.matrix)
        return type.matrix == MATRIX_A ? dialect->matrix_a : dialect->matrix_b;
    return dialect->types[type.scalar][type.lanes - 1];
}

static const char *literal(const Printer *printer, ScalarType scalar, Scalar value) {
    if (scalar == SCALAR_BOOL)
        return value.i ? "true" : "false";
    if (scalar == SCALAR_WORD)
        return arena_printf(printer->context, "%uu", (unsigned)value.i);
    if (scalar == SCALAR_INT)
        return value.i == INT32_MIN ? "-2147483647 - 1" : arena_printf(printer->context, "%d", value.i);
    if (!isfinite(value.f))
        return arena_printf(printer->context, "%s(%s(0x%08xu))", printer->dialect->types[scalar][0],
                            printer->dialect->bits_as_float, (unsigned)value.i);
    const char *suffix = scalar == SCALAR_FLOAT ? printer->dialect->float_suffix : printer->dialect->half_suffix;
    return arena_printf(printer->context, "%s%s", text_float(printer->context, value.f), suffix ? suffix : "");
}

static Expression constant(const Printer *printer, Type type, const Scalar lanes[2]) {
    const char *text = literal(printer, type.scalar, lanes[0]);
    if (type.lanes == 1 && !type.matrix)
        return (Expression){text, text[0] == '-'};
    for (int lane = 1; lane < type.lanes; lane++)
        text = arena_printf(printer->context, "%s, %s", text, literal(printer, type.scalar, lanes[lane == 1]));
    const char *fill = type.matrix ? printer->dialect->matrix_constant : NULL;
    return (Expression){arena_printf(printer->context, "%s(%s)", fill ? fill : type_name(printer, type), text), false};
}

static const char *zero(const Printer *printer, Type type) {
    return constant(printer, type, (const Scalar[2]){{0}}).text;
}

static int packing(Type type) {
    return type.scalar == SCALAR_HALF ? 2 : type.lanes - 1;
}

static const Memory *memory_of(const Printer *printer, const Operation *operation) {
    return &printer->kernel->memories.items[operation->index];
}

static const char *access_spelling(const Printer *printer, const Operation *operation) {
    const Dialect *dialect = printer->dialect;
    MemoryKind kind = memory_of(printer, operation)->kind;
    bool raw = dialect->buffer_load && (kind == MEMORY_READ_BUFFER || kind == MEMORY_WRITE_BUFFER);
    if (operation->code == CODE_STORE)
        return raw ? dialect->buffer_store : dialect->codes[CODE_STORE];
    if (operation->operands[1] == NO_VALUE)
        return raw ? dialect->buffer_load : dialect->codes[CODE_LOAD];
    return raw ? dialect->guarded_buffer_load : dialect->guarded_load;
}

static const char *spelling(const Printer *printer, int value) {
    static const char *const constructors[] = {"$t($0, $1)", "$t($0, $1, $2)", "$t($0, $1, $2, $3)"};
    static const char *const lanes[] = {"$0.x", "$0.y", "$0.z", "$0.w"};
    const Dialect *dialect = printer->dialect;
    const Operation *operation = kernel_operation(printer->kernel, value);
    const char *usual = dialect->codes[operation->code];
    switch (operation->code) {
    case CODE_BUILTIN:
        return dialect->builtins[operation->index];
    case CODE_OP:
        if (printer->overflows[value] && dialect->overflowing_ops[operation->index])
            return dialect->overflowing_ops[operation->index];
        return dialect->ops[operation->index] ? dialect->ops[operation->index]
                                              : op_info((Op)operation->index)->spelling;
    case CODE_CONVERT:
        return operation->type.matrix && dialect->matrix_convert ? dialect->matrix_convert : usual;
    case CODE_CONSTRUCT:
        return constructors[operation->type.lanes - 2];
    case CODE_EXTRACT:
        return lanes[operation->index];
    case CODE_PACK:
        return dialect->pack[packing(kernel_operation(printer->kernel, operation->operands[0])->type)];
    case CODE_UNPACK:
        return dialect->unpack[packing(operation->type)];
    case CODE_VARIABLE:
        return operation->operands[0] == NO_VALUE ? "$z" : "$0";
    case CODE_GET:
        return "$0";
    case CODE_SET:
        return "$0 = $1;";
    case CODE_IF:
        return "if ($0) {";
    case CODE_END:
        return "}";
    case CODE_LOOP:
        return operation->index ? dialect->unrolled_loop : usual;
    case CODE_LOAD:
    case CODE_STORE:
        return access_spelling(printer, operation);
    case CODE_MATRIX_LOAD:
        return operation->type.matrix == MATRIX_B ? dialect->matrix_b_load : usual;
    case CODE_FETCH:
        return memory_of(printer, operation)->layered ? dialect->layered_fetch : usual;
    case CODE_IMAGE_STORE:
        return memory_of(printer, operation)->layered ? dialect->layered_store : usual;
    default:
        return usual ? usual : "";
    }
}

// Whether a spelling has an operator outside all brackets.
static bool is_compound(const char *pattern) {
    int depth = 0;
    for (const char *at = pattern; *at; at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        if (depth == 0 && strchr(" -!", *at))
            return true;
    }
    return false;
}

// Whether the placeholder at `at` is a whole argument, subscript or right-hand side.
static bool stands_alone(const char *pattern, const char *at) {
    bool opens = at == pattern || at[-1] == '(' || at[-1] == '[' ||
                 (at - pattern >= 3 && (at[-2] == ',' || (at[-2] == '=' && at[-3] == ' ')));
    return opens && (!at[2] || strchr("),];", at[2]));
}

static const char *describe_memory(const Printer *printer, const Memory *memory, char placeholder) {
    static const char *const widths[] = {"", "", "2", "3", "4"}, *const swizzles[] = {"", ".x", ".xy", ".xyz", ""};
    return placeholder == 'm'   ? memory->name
           : placeholder == 'a' ? printer->dialect->address_spaces[memory->kind]
           : placeholder == 'w' ? widths[memory->lanes]
           : placeholder == 's' ? swizzles[memory->lanes]
                                : arena_printf(printer->context, "%d", 4 * memory->lanes);
}

static const char *expand(const Printer *printer, const char *pattern, const Operation *operation, const char *name) {
    Text text = {printer->context};
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') {
            text_append(&text, at, 1);
            continue;
        }
        if (at[1] >= '0' && at[1] <= '3') {
            Expression operand = printer->expressions[operation->operands[at[1] - '0']];
            text_printf(&text, operand.compound && !stands_alone(pattern, at) ? "(%s)" : "%s", operand.text);
        } else if (strchr("mwsba", at[1])) {
            text_printf(&text, "%s", describe_memory(printer, memory_of(printer, operation), at[1]));
        } else {
            text_printf(&text, "%s",
                        at[1] == 't'   ? type_name(printer, operation->type)
                        : at[1] == 'z' ? zero(printer, operation->type)
                                       : name);
        }
        at++;
    }
    return text.data;
}

static void count_uses(Printer *printer) {
    for (int i = 0, epoch = 0; i < printer->kernel->instructions.count; i++) {
        const Operation *operation = kernel_operation(printer->kernel, i);
        if (!printer->kernel->instructions.items[i].live)
            continue;
        for (const char *at = spelling(printer, i); *at; at++) {
            if (at[0] != '$' || at[1] < '0' || at[1] > '3')
                continue;
            int operand = operation->operands[at[1] - '0'];
            printer->uses[operand]++;
            printer->last_epoch[operand] = epoch + (operation->code == CODE_LOOP); // a loop's bounds are read again
        }
        epoch += code_has_effect(operation->code);
    }
}

static void print_line(const Printer *printer, const char *line) {
    text_printf(printer->text, "%*s%s\n", 4 * printer->depth, "", line);
}

static const char *give_name(Printer *printer, int value) {
    const Instruction *instruction = &printer->kernel->instructions.items[value];
    const char *stem = instruction->operation.type.scalar == SCALAR_INT    ? "i"
                       : instruction->operation.type.scalar == SCALAR_BOOL ? "ok"
                                                                           : instruction->label;
    printer->expressions[value] = (Expression){arena_printf(printer->context, "%s_%d", stem, printer->names++), false};
    return printer->expressions[value].text;
}

static void print_definition(Printer *printer, int value, const char *text) {
    const char *type = type_name(printer, kernel_operation(printer->kernel, value)->type);
    print_line(printer, arena_printf(printer->context, "%s %s = %s;", type, give_name(printer, value), text));
}

static void print_value(Printer *printer, int value, int epoch) {
    const Operation *operation = kernel_operation(printer->kernel, value);
    const char *pattern = spelling(printer, value);
    if (strstr(pattern, "$n")) { // a statement that declares its result
        print_line(printer, expand(printer, pattern, operation, give_name(printer, value)));
        return;
    }
    const char *text = expand(printer, pattern, operation, NULL);
    bool unchanged = printer->last_epoch[value] == epoch;
    bool brief = operation->code == CODE_GET || (printer->uses[value] == 1 && strlen(text) <= INLINE_BYTES);
    if (operation->code != CODE_VARIABLE && unchanged && brief)
        printer->expressions[value] = (Expression){text, is_compound(pattern)};
    else
        print_definition(printer, value, text);
}

static void print_effect(Printer *printer, int value) {
    const Instruction *instruction = &printer->kernel->instructions.items[value];
    const Operation *operation = &instruction->operation;
    if (operation->code == CODE_COMMENT) {
        text_printf(printer->text, "\n%*s// %s\n", 4 * printer->depth, "", instruction->label);
        return;
    }
    const char *counter = operation->code == CODE_LOOP ? give_name(printer, value) : NULL;
    printer->depth -= operation->code == CODE_END;
    print_line(printer, expand(printer, spelling(printer, value), operation, counter));
    printer->depth += operation->code == CODE_LOOP || operation->code == CODE_IF;
}

// What belongs to the whole kernel is declared first, wherever it was made.
static void print_prologue(Printer *printer) {
    static const char *const builtins[] = {"thread_index", "group_x", "group_y", "subgroup", "lane"};
    for (int i = 0; i < printer->kernel->instructions.count; i++) {
        const Operation *operation = kernel_operation(printer->kernel, i);
        if (!printer->kernel->instructions.items[i].live)
            continue;
        if (operation->code == CODE_CONSTANT) {
            printer->expressions[i] = constant(printer, operation->type, operation->constant);
        } else if (operation->code == CODE_UNIFORM) {
            const char *prefix = printer->dialect->uniform_prefix;
            printer->expressions[i].text = arena_printf(printer->context, "%s%s", prefix ? prefix : "",
                                                        printer->kernel->uniforms.items[operation->index].name);
        } else if (operation->code == CODE_BUILTIN) {
            printer->expressions[i].text = builtins[operation->index];
            print_line(printer, arena_printf(printer->context, "int %s = %s;", builtins[operation->index],
                                             spelling(printer, i)));
        } else if (operation->code == CODE_VARIABLE && operation->operands[0] == NO_VALUE) {
            print_definition(printer, i, zero(printer, operation->type));
        }
    }
}

static void print_binding(const Printer *printer, const Memory *memory) {
    static const char *const kinds[] = {"the frame's constants",
                                        "weights, as constants",
                                        "buffer, read",
                                        "buffer, written",
                                        "read",
                                        "read with a bilinear sampler that clamps",
                                        "written as "};
    const char *slot = arena_printf(printer->context, "%s%d", printer->dialect->slots[memory->kind],
                                    dialect_slot(printer->dialect, printer->kernel, memory));
    text_printf(printer->text, "//     %s  %s: ", slot, memory->name);
    if (memory->kind >= MEMORY_READ_IMAGE)
        text_printf(printer->text, "2D %s, ", memory->layered ? "array" : "image");
    text_printf(printer->text, "%s", kinds[memory->kind]);
    if (memory->kind == MEMORY_WRITE_IMAGE)
        text_printf(printer->text, "%s", dialect_texel_format(printer->context, memory));
    text_printf(printer->text, "\n");
}

static void print_opening_comment(const Printer *printer) {
    const Kernel *kernel = printer->kernel;
    text_printf(printer->text,
                "%s// A group is %d x 1 x 1 threads, and shares %d bytes. The bindings, in the plan's order:\n",
                kernel->summary, kernel->threads, kernel_shared_bytes(kernel));
    for (int i = 0; i < kernel->memories.count; i++)
        if (kernel->memories.items[i].kind != MEMORY_SHARED)
            print_binding(printer, &kernel->memories.items[i]);
}

const char *source_print(Context *context, const Kernel *kernel, const Dialect *dialect) {
    Context *scratch = context_child(context);
    int count = kernel->instructions.count;
    Text text = {scratch};
    Printer printer = {.context = scratch,
                       .kernel = kernel,
                       .dialect = dialect,
                       .text = &text,
                       .expressions = NEW(scratch, Expression, count),
                       .overflows = overflow_find(scratch, kernel),
                       .uses = NEW(scratch, int, count),
                       .last_epoch = NEW(scratch, int, count),
                       .depth = 1};
    count_uses(&printer);
    print_opening_comment(&printer);
    dialect->print_interface(kernel, &text);
    print_prologue(&printer);
    for (int i = 0, epoch = 0; i < count; i++) {
        if (!kernel->instructions.items[i].live || printer.expressions[i].text)
            continue;
        if (code_has_effect(kernel_operation(kernel, i)->code)) {
            print_effect(&printer, i);
            epoch++;
        } else {
            print_value(&printer, i, epoch);
        }
    }
    text_printf(&text, "}\n");
    const char *source = COPY(context, char, text.data, text.length + 1);
    context_destroy(scratch);
    return source;
}
