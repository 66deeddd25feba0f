// What the parts of the pixel language share. There is no syntax tree: a function's tokens are parsed again for each
// call and each turn of a loop, and parsing adds scalar code to a MapBuilder.
#ifndef KILN_COMPILER_IMPORT_PIXEL_EXPANDER_H
#define KILN_COMPILER_IMPORT_PIXEL_EXPANDER_H

#include "compiler/import/pixel/pixel.h"
#include "compiler/import/spelling.h"
#include "ir/map_builder.h"

enum {
    MAX_SOURCE_BYTES = 8 << 20, // for a whole model, as are the tokens
    MAX_TOKENS = 1 << 21,
    MAX_TOKEN_BYTES = 256,
    MAX_NESTING = 200, // of calls, statements and expressions together
    MAX_LOOP_TURNS = 4096,
    MAX_VALUE_SCALARS = 16384,
    MAX_EXPANSION_STEPS = 1 << 24, // for a whole model; a step is about one token or one scalar operation
};

typedef struct {
    const char *file, *quoted;
    bool library;
} Source;

typedef enum { TOKEN_END, TOKEN_NAME, TOKEN_INT, TOKEN_FLOAT, TOKEN_SYMBOL } TokenKind;

typedef struct {
    TokenKind kind;
    int line, column;
    union {
        Scalar number;
        int span; // from an opening bracket to its closing one
    };
    const char *text;
    const Source *source;
} Token;

// A function, or a constant outside any function.
typedef struct {
    const Token *start, *name; // `start` is its type
    bool function;
} Definition;

struct PixelProgram {
    Graph *graph;
    LIST(const Definition *) definitions;
    Table names[2]; // by Source.library: name -> definition
    int64_t steps;
    size_t source_bytes;
    int tokens;
};

enum { ANY = -1 };

// A scalar is a vector of width one. An image has SCALAR_NONE, and a width of its channels.
typedef struct {
    ScalarType scalar;
    int width;  // ANY in a declaration that takes its value's
    int length; // 0 unless it is an array; may be ANY likewise
} Type;

typedef struct {
    Type type;
    const int *nodes; // element by element; never changed once the value is built
    Channel image;
} Value;

typedef struct {
    const char *name;
    Value value;
    bool constant;
} Variable;

enum { UNREACHED = -1 };

// The variables at one point of a function, and the bool node that says whether a pixel gets there.
typedef struct {
    int reach;
    LIST(Variable) variables;
} Flow;

typedef struct Call {
    struct Call *caller;
    const Token *site; // NULL for the layer's own call
    const Definition *definition;
    Type result_type;
    Flow flow;
    Flow returned; // its one variable is the result
    struct Loop *loop;
} Call;

typedef struct {
    PixelProgram *program;
    Context *context; // freed with the layer
    MapBuilder *builder;
    const PixelCall *layer;
    const Token *at;
    Call *call;
    int depth;
} Expander;

// A call of a function, with its arguments evaluated.
typedef struct {
    const Token *name;
    const Value *values;
    const Location *places;
    int count;
} Arguments;

// lexer.c

// Ends with TOKEN_END. Brackets are known to match.
const Token *tokenize(PixelProgram *program, const Source *source, const char *text);
Location token_place(const Token *token);
bool token_is(const Token *token, const char *text);
// The next token, or the one after the closing bracket if this one opens.
const Token *token_skip(const Token *token);

// pixel.c

// An error inside the library is reported at the model's call of it.
_Noreturn void expander_fail(Expander *expander, Location where, const char *format, ...) PRINTF_LIKE(3, 4);
#define FAIL_AT(expander, token, ...) expander_fail(expander, token_place(token), __VA_ARGS__)
void spend_steps(Expander *expander, int steps);
void enter_nesting(Expander *expander);
const Token *take_token(Expander *expander);
bool accept_token(Expander *expander, const char *text);
void expect_token(Expander *expander, const char *text);
// The library sees only itself; a model sees its own definitions first. NULL if there is none.
const Definition *find_definition(const PixelProgram *program, const char *name, bool from_library);
void offer_definitions(const PixelProgram *program, bool functions, Spelling *spelling);

// value.c

// Whether `name` is a type, such as "ivec2".
bool type_from_name(const char *name, Type *type);
const char *type_describe(Expander *expander, Type type);
int type_scalars(Type type);
// The caller fills `*nodes`.
Value value_create(Expander *expander, Type type, int **nodes);
Value value_scalar(Expander *expander, int node);
bool node_constant(const Expander *expander, int node, Scalar *constant);
// Fails unless the value is a constant int or int vector.
int value_constant_int(Expander *expander, Value value, int component, Location where);
// As an assignment converts: only from int to float.
Value value_convert(Expander *expander, Value value, Type type, Location where);
Value value_construct(Expander *expander, Type type, const Arguments *arguments);
// Component by component, on operands that convert to the op's types.
Value value_apply(Expander *expander, Op op, const Value *operands, const Token *where);
// `float_op`, or `int_op` if both are ints.
Value value_arithmetic(Expander *expander, Op float_op, Op int_op, Value a, Value b, const Token *where);
Value value_operator(Expander *expander, const char *symbol, Value a, Value b, const Token *where);
Value value_select(Expander *expander, Value condition, Value a, Value b, const Token *where);

// expression.c

Value parse_expression(Expander *expander);
// Any indices and swizzles after a value. `positions` means that its nodes are places to assign to.
Value parse_selectors(Expander *expander, Value value, bool positions);
// What follows the `=` of a declaration.
Value parse_initializer(Expander *expander, Type type);
// An optional `[length]` or `[]`.
Type parse_array_suffix(Expander *expander, Type element);
// NULL if the function has none of that name in scope.
Variable *find_variable(Expander *expander, const char *name);

// statement.c

// A function's result, or a constant's value. `arguments->name` is NULL for the layer's own call.
Value expand_definition(Expander *expander, const Definition *definition, const Arguments *arguments);

// builtin.c and image.c

typedef struct {
    const char *name;
    int fewest, most; // arguments
    Value (*expand)(Expander *expander, const Arguments *arguments);
} Builtin;

// Ends with a row without a name.
const Builtin *image_builtins(void);
// Fails if there is no such function.
Value expand_builtin(Expander *expander, const Arguments *arguments);

#endif
