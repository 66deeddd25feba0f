#include "ir/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { IDENTIFIER_BYTES = 48 };

static char *extend(Text *text, size_t length) {
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * (text->length + length) + 64;
        char *grown = NEW(text->context, char, text->capacity);
        if (text->length)
            memcpy(grown, text->data, text->length);
        text->data = grown;
    }
    text->length += length;
    text->data[text->length] = 0;
    return text->data + text->length - length;
}

void text_append(Text *text, const char *bytes, size_t length) {
    char *end = extend(text, length);
    if (length)
        memcpy(end, bytes, length);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = extend(text, length);
    va_start(arguments, format);
    vsnprintf(end, length + 1, format, arguments);
    va_end(arguments);
}

const char *text_from_utf8(Context *context, const char *file, const char *bytes, size_t size) {
    if (memchr(bytes, 0, size))
        fail(context, (Location){file}, "the file has zero bytes, as UTF-16 and binary files do; save it as UTF-8");
    int mark = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return arena_printf(context, "%.*s", (int)size - mark, bytes + mark);
}

bool text_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

int text_find_word(const char *words, const char *word, size_t length) {
    for (int index = 0; *words; index++) {
        size_t own = strcspn(words, " ");
        if (own == length && memcmp(words, word, length) == 0)
            return index;
        words += own + (words[own] == ' ');
    }
    return -1;
}

bool text_has_word(const char *words, const char *word) {
    return text_find_word(words, word, strlen(word)) >= 0;
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

const char *text_identifier(Context *context, const char *name) {
    // Exporters' names are paths whose end says the most.
    size_t length = strlen(name);
    if (length > IDENTIFIER_BYTES)
        name += length - IDENTIFIER_BYTES;
    char *identifier = NEW(context, char, IDENTIFIER_BYTES + 2), *end = identifier;
    bool gap = false;
    for (; *name; name++) {
        if (!is_letter(*name) && !is_digit(*name)) {
            gap = end > identifier;
            continue;
        }
        if (end == identifier && is_digit(*name))
            *end++ = 'n';
        if (gap)
            *end++ = '_';
        *end++ = *name;
        gap = false;
    }
    return end > identifier ? identifier : "unnamed";
}

const char *text_unique(Table *used, const char *wanted) {
    wanted = wanted[0] ? wanted : "unnamed";
    const char *name = wanted;
    // A name's value is the last number tried after it.
    while (table_get(used, name, strlen(name)) >= 0) {
        int number = table_get(used, wanted, strlen(wanted)) + 1;
        table_set(used, wanted, strlen(wanted), number);
        name = arena_printf(used->context, "%s_%d", wanted, number);
    }
    table_set(used, name, strlen(name), 1);
    return name;
}

const char *text_float(Context *context, float value) {
    char digits[32];
    for (int precision = 6; precision <= 9; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, (double)value);
        if (strtof(digits, NULL) == value)
            break;
    }
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    return arena_printf(context, "%s%s", digits, strpbrk(digits, ".en") ? "" : ".0");
}
