// A strict JSON reader. Every value knows its line and column, and every getter fails there if the value is not what
// was asked for. A byte order mark, CRLF and trailing commas are accepted; a key given twice is refused.
#ifndef KILN_COMPILER_IMPORT_JSON_H
#define KILN_COMPILER_IMPORT_JSON_H

#include "ir/system.h"
#include "ir/text.h"

enum { MAX_JSON_BYTES = 16 << 20, MAX_JSON_DEPTH = 64, MAX_JSON_VALUES = 1 << 20 };

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct Json {
    Context *context;
    JsonKind kind;
    Location where;
    const char *key; // in its object; an array's items have their array's. NULL at the top
    Location key_where;
    double number; // 0 or 1 for a bool
    const char *text;
    const struct Json *items; // of an array or an object, in the file's order
    int count;
    int size; // as parsed: itself and the values in it, and one more for each 64 bytes of their text
} Json;

const Json *json_read_file(Context *context, const char *path, Location named_at);
// `file` is for messages. The text is copied.
const Json *json_parse(Context *context, const char *file, Bytes text);

// Lists of words, here and below, are separated by single spaces: "name channels grid".
// Fails unless `value` is an object with no other keys than these.
void json_allow_keys(const Json *value, const char *keys);
// NULL if the key is absent, or if `object` is NULL.
const Json *json_find(const Json *object, const char *key);
const Json *json_get(const Json *object, const char *key);

// These return `value`, or an empty one if that is NULL.
const Json *json_object(const Json *value);
const Json *json_array(const Json *value);

const char *json_string(const Json *value);
bool json_bool(const Json *value);
float json_float(const Json *value);
int json_int(const Json *value, int low, int high);
// The position of a string among `words`.
int json_choice(const Json *value, const char *words);
// [x, y], or one number for both.
void json_int_pair(const Json *value, int low, int high, int pair[2]);

// For keys that may be absent.
const char *json_string_or(const Json *object, const char *key, const char *fallback);
bool json_bool_or(const Json *object, const char *key, bool fallback);
float json_float_or(const Json *object, const char *key, float fallback);
float json_bounded_or(const Json *object, const char *key, float low, float high, float fallback);
int json_int_or(const Json *object, const char *key, int low, int high, int fallback);
int json_choice_or(const Json *object, const char *key, const char *words, int fallback);
// Leaves `pair` as it is if the key is absent.
void json_optional_pair(const Json *object, const char *key, int low, int high, int pair[2]);

// For writing: `string` in double quotes, with escapes.
const char *json_quote(Context *context, const char *string);
// To nine digits; null if it is not finite.
const char *json_number(Context *context, double number);
// Appends `value` on one line. Numbers with a fraction are rounded to floats.
void json_print(Text *text, const Json *value);

#endif
