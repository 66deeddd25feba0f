// A growing string, and the spelling of names and numbers.
#ifndef KILN_IR_TEXT_H
#define KILN_IR_TEXT_H

#include "ir/table.h"

// Start with `Text text = {context}`. After the first append, `data` ends with a zero byte.
typedef struct {
    Context *context;
    char *data;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);

// A copy of a text file's bytes without the byte order mark. Fails on zero bytes, which UTF-16 files have.
const char *text_from_utf8(Context *context, const char *file, const char *bytes, size_t size);

bool text_starts_with(const char *text, const char *start);
// The place of a word among `words`, which have single spaces between them, or -1.
int text_find_word(const char *words, const char *word, size_t length);
bool text_has_word(const char *words, const char *word);

// A user's name as ASCII letters, digits and single underscores, starting with a letter: safe in any comment, and as
// an identifier once a prefix or suffix keeps it from the keywords. Different names may give the same result.
const char *text_identifier(Context *context, const char *name);
// `wanted` itself ("unnamed" if empty) or else that with _2, _3 and so on: whichever is first not among `used`, which
// it then joins.
const char *text_unique(Table *used, const char *wanted);
// The shortest decimal that reads back as the finite `value`, with a point or an exponent, whatever the locale.
const char *text_float(Context *context, float value);

#endif
