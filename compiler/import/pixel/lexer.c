// Splits the pixel language into tokens, and pairs its brackets.
#include "compiler/import/pixel/expander.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

typedef struct {
    Context *context;
    const Source *source;
    const char *at, *line_start;
    int line;
    char *texts; // room for the tokens' texts
} Lexer;

Location token_place(const Token *token) {
    return (Location){token->source->file, token->line, token->column, token->source->quoted};
}

bool token_is(const Token *token, const char *text) {
    return token->text[0] == text[0] && strcmp(token->text, text) == 0;
}

const Token *token_skip(const Token *token) {
    return token + 1 + (token->kind == TOKEN_SYMBOL ? token->span : 0);
}

static Token token_here(const Lexer *lexer) {
    return (Token){.line = lexer->line, .column = (int)(lexer->at - lexer->line_start) + 1, .source = lexer->source};
}

static void advance_to(Lexer *lexer, const char *end) {
    for (; lexer->at < end; lexer->at++) {
        if (*lexer->at == '\n') {
            lexer->line++;
            lexer->line_start = lexer->at + 1;
        }
    }
}

static void skip_blanks(Lexer *lexer) {
    for (;;) {
        advance_to(lexer, lexer->at + strspn(lexer->at, " \t\r\n"));
        if (strncmp(lexer->at, "//", 2) == 0) {
            lexer->at += strcspn(lexer->at, "\r\n");
        } else if (strncmp(lexer->at, "/*", 2) == 0) {
            const char *end = strstr(lexer->at + 2, "*/");
            Token start = token_here(lexer);
            if (!end)
                fail(lexer->context, token_place(&start), "this comment never ends");
            advance_to(lexer, end + 2);
        } else {
            return;
        }
    }
}

// Returns the number's length.
static size_t lex_number(Lexer *lexer, Token *token) {
    const char *start = lexer->at;
    int whole = (int)strspn(start, DIGITS), point = start[whole] == '.';
    int fraction = point ? (int)strspn(start + whole + 1, DIGITS) : 0;
    const char *end = start + whole + point + fraction;
    double exponent = 0;
    if (*end == 'e' || *end == 'E') {
        const char *digits = end + 1 + (end[1] == '+' || end[1] == '-');
        if (strspn(digits, DIGITS)) {
            exponent = (double)strtol(end + 1, NULL, 10);
            end = digits + strspn(digits, DIGITS);
        }
    }
    token->kind = end == start + whole ? TOKEN_INT : TOKEN_FLOAT;
    end += token->kind == TOKEN_FLOAT && (*end == 'f' || *end == 'F');
    if (strspn(end, NAME_CHARACTERS ".") || (token->kind == TOKEN_INT && whole > 1 && *start == '0'))
        fail(lexer->context, token_place(token), "a malformed number; write it like 12, 0.5 or 1e-3");
    if (token->kind == TOKEN_INT) {
        long long value = strtoll(start, NULL, 10);
        if (value > INT32_MAX)
            fail(lexer->context, token_place(token), "this number is too large for an int");
        token->number.i = (int32_t)value;
    } else {
        // Without its point, a number reads the same in every locale.
        token->number.f = strtof(arena_printf(lexer->context, "%.*s%.*se%.0f", whole, start, fraction,
                                              start + whole + point, exponent - fraction),
                                 NULL);
        if (!isfinite(token->number.f))
            fail(lexer->context, token_place(token), "this number is too large for a float");
    }
    return (size_t)(end - start);
}

static size_t symbol_length(Lexer *lexer, const Token *token) {
    static const char *const pairs[] = {"<=", ">=", "==", "!=", "&&", "||", "<<",
                                        ">>", "+=", "-=", "*=", "/=", "++", "--"};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (strncmp(lexer->at, pairs[i], 2) == 0)
            return 2;
    if (*lexer->at & 0x80)
        fail(lexer->context, token_place(token),
             "this character is not ASCII, as all outside comments must be; was a no-break space or a dash pasted in?");
    if (!strchr("+-*/%<>=!&?:;,.()[]{}", *lexer->at))
        fail(lexer->context, token_place(token),
             *lexer->at == '#' ? "there is no preprocessor; use a const or a function"
                               : "this character has no meaning in the pixel language");
    return 1;
}

static Token next_token(Lexer *lexer) {
    skip_blanks(lexer);
    Token token = token_here(lexer);
    size_t length = strspn(lexer->at, NAME_CHARACTERS);
    if (strspn(lexer->at + (*lexer->at == '.'), DIGITS)) {
        length = lex_number(lexer, &token);
    } else if (length) {
        token.kind = TOKEN_NAME;
    } else if (*lexer->at) {
        token.kind = TOKEN_SYMBOL;
        length = symbol_length(lexer, &token);
    }
    if (length > MAX_TOKEN_BYTES)
        fail(lexer->context, token_place(&token), "a name or a number may have at most %d characters", MAX_TOKEN_BYTES);
    token.text = memcpy(lexer->texts, lexer->at, length);
    lexer->texts += length + 1;
    lexer->at += length;
    return token;
}

static void pair_brackets(Context *context, Token *tokens) {
    static const char openers[] = "([{", closers[] = ")]}";
    Token *open[MAX_NESTING];
    int depth = 0;
    for (Token *token = tokens; token->kind != TOKEN_END; token++) {
        if (strchr(openers, token->text[0])) {
            if (depth == MAX_NESTING)
                fail(context, token_place(token), "code may nest at most %d levels deep", MAX_NESTING);
            open[depth++] = token;
        } else if (strchr(closers, token->text[0])) {
            if (!depth)
                fail(context, token_place(token), "this '%s' closes nothing", token->text);
            Token *opener = open[--depth];
            if (closers[strchr(openers, opener->text[0]) - openers] != token->text[0])
                fail(context, token_place(opener), "this '%s' is not closed before the '%s' on line %d", opener->text,
                     token->text, token->line);
            opener->span = (int)(token - opener);
        }
    }
    if (depth)
        fail(context, token_place(open[depth - 1]), "this '%s' is never closed", open[depth - 1]->text);
}

const Token *tokenize(PixelProgram *program, const Source *source, const char *text) {
    Context *context = program->graph->context;
    Lexer lexer = {context, source, text, text, 1, NEW(context, char, 2 * strlen(text) + 1)};
    LIST(Token) tokens = {0};
    do {
        Token token = next_token(&lexer);
        if (++program->tokens > MAX_TOKENS)
            fail(context, token_place(&token), "a model's pixel code may have at most %d tokens", MAX_TOKENS);
        APPEND(context, tokens, token);
    } while (tokens.items[tokens.count - 1].kind != TOKEN_END);
    pair_brackets(context, tokens.items);
    return tokens.items;
}
