// Reads JSON with the place of each value. cJSON parses; it keeps no positions, so a scan of the text finds where each
// key and value starts.
#include "compiler/import/json.h"

#include "compiler/import/spelling.h"
#include "ir/table.h"

#include <cjson/cJSON.h>
#include <float.h>
#include <math.h>
#include <string.h>

typedef struct {
    int line, column;
} Position;

typedef struct {
    Context *context, *scratch;
    const char *file, *source;
    LIST(Position) starts; // of keys and values, in order
    int next_start;
} Reader;

static Location locate(const Reader *reader, size_t offset) {
    Location where = {reader->file, 1, 1, reader->source};
    for (size_t i = 0; i < offset; i++) {
        bool line_ends = reader->source[i] == '\n';
        where.line += line_ends;
        where.column = line_ends ? 1 : where.column + 1;
    }
    return where;
}

static size_t string_length(const Reader *reader, char *text, size_t start) {
    size_t end = start + 1;
    for (; text[end] != '"'; end++) {
        if (strncmp(text + end, "\\u0000", 6) == 0)
            fail(reader->context, locate(reader, end), "a string cannot hold a zero character");
        // A Windows path, such as C:\users. cJSON would end the string there.
        if (strncmp(text + end, "\\u", 2) == 0 && strspn(text + end + 2, "0123456789abcdefABCDEF") < 4)
            text[end] = '/';
        if (text[end] == '\\' && !strchr("\"\\/bfnrtu", text[end + 1]))
            fail(reader->context, locate(reader, end), "an unknown escape; write a backslash as \\\\, or use /");
        end += text[end] == '\\';
        if (!text[end] || text[end] == '\n')
            fail(reader->context, locate(reader, start), "this string has no closing quote on its line");
    }
    return end + 1 - start;
}

// Records where keys and values start, and blanks trailing commas.
static void scan(Reader *reader, char *text) {
    static const char spaces[] = " \t\r\n";
    size_t line_start = 0;
    int line = 1, depth = 0, keys = 0;
    char previous = 0;
    for (size_t at = 0, length; text[at]; at += length) {
        char first = text[at];
        length = 1;
        if (first == '\n') {
            line++;
            line_start = at + 1;
        }
        if (strchr(spaces, first))
            continue;
        if (first == ',' && !strchr("[{,:", previous)) {
            char next = text[at + 1 + strspn(text + at + 1, spaces)];
            if (next == ']' || next == '}')
                text[at] = ' ';
        }
        depth += (first == '[' || first == '{') - (first == ']' || first == '}');
        if (depth > MAX_JSON_DEPTH)
            fail(reader->context, locate(reader, at), "JSON may nest at most %d levels deep", MAX_JSON_DEPTH);
        keys += first == ':' && previous == '"';
        if (reader->starts.count - keys > MAX_JSON_VALUES)
            fail(reader->context, locate(reader, at), "JSON may hold at most %d values", MAX_JSON_VALUES);
        if (!strchr(",:]}", first)) {
            if (!strchr("\"[{-0123456789tfn", first))
                fail(reader->context, locate(reader, at),
                     first == '/' || first == '#' ? "JSON has no comments"
                     : first & 0x80 ? "this character is not ASCII; was a no-break space or a curly quote pasted in?"
                                    : "expected a number, true, false, or text in straight double quotes");
            if (depth > (first == '[' || first == '{') && !strchr("[{,:", previous))
                fail(reader->context, locate(reader, at), "a comma or a colon is missing before this");
            APPEND(reader->scratch, reader->starts, (Position){line, (int)(at - line_start) + 1});
            if (first == '"')
                length = string_length(reader, text, at);
            else if (first != '[' && first != '{')
                length = strcspn(text + at, " \t\r\n,:[]{}\"");
        }
        previous = first;
    }
}

static Location next_location(Reader *reader) {
    Position start = reader->starts.items[reader->next_start++];
    return (Location){reader->file, start.line, start.column, reader->source};
}

static JsonKind kind_of(const cJSON *item) {
    return cJSON_IsBool(item)     ? JSON_BOOL
           : cJSON_IsNumber(item) ? JSON_NUMBER
           : cJSON_IsString(item) ? JSON_STRING
           : cJSON_IsArray(item)  ? JSON_ARRAY
           : cJSON_IsObject(item) ? JSON_OBJECT
                                  : JSON_NULL;
}

static void convert(Reader *reader, const cJSON *item, Json *value) {
    Context *context = value->context = reader->context;
    value->kind = kind_of(item);
    value->where = next_location(reader);
    value->number = value->kind == JSON_BOOL ? cJSON_IsTrue(item) : item->valuedouble;
    if (value->kind == JSON_STRING)
        value->text = arena_printf(context, "%s", item->valuestring);
    value->size = 1 + (value->text ? (int)strlen(value->text) / 64 : 0);
    if (!item->child)
        return;
    Json *items = NEW(context, Json, cJSON_GetArraySize(item));
    Table keys = {reader->scratch};
    for (const cJSON *child = item->child; child; child = child->next) {
        Json *member = &items[value->count];
        *member = (Json){.key = value->key, .key_where = value->key_where};
        if (value->kind == JSON_OBJECT) {
            member->key = arena_printf(context, "%s", child->string);
            member->key_where = next_location(reader);
            int earlier = table_get(&keys, member->key, strlen(member->key));
            if (earlier >= 0)
                fail(context, member->key_where, "'%s' is given twice; the first is on line %d", member->key,
                     items[earlier].key_where.line);
            table_set(&keys, member->key, strlen(member->key), value->count);
        }
        convert(reader, child, member);
        value->count++;
        value->size += member->size;
    }
    value->items = items;
}

static void release_document(void *document) {
    cJSON_Delete(document);
}

static void check_length(Context *context, const char *file, uint64_t bytes) {
    if (bytes > MAX_JSON_BYTES)
        fail(context, (Location){file}, "JSON may be at most %d MiB long", MAX_JSON_BYTES >> 20);
}

const Json *json_parse(Context *context, const char *file, Bytes text) {
    check_length(context, file, text.size);
    Reader reader = {context, context_child(context), file, text_from_utf8(context, file, text.data, text.size)};
    char *tidy = arena_printf(reader.scratch, "%s", reader.source);
    scan(&reader, tidy);
    if (!reader.starts.count)
        fail(context, (Location){file}, "the file holds no JSON");
    const char *end = tidy;
    cJSON *document = cJSON_ParseWithOpts(tidy, &end, true);
    if (!document)
        fail(context, locate(&reader, (size_t)(end - tidy)),
             *end ? "this is not valid JSON" : "the JSON ends early: a value or a closing bracket is missing");
    context_defer(reader.scratch, release_document, document);
    Json *root = NEW(context, Json, 1);
    convert(&reader, document, root);
    context_destroy(reader.scratch);
    return root;
}

const Json *json_read_file(Context *context, const char *path, Location named_at) {
    check_length(context, path, file_size(path));
    return json_parse(context, path, file_read(context, path, named_at));
}

static const char *subject(const Json *value) {
    return value->key ? arena_printf(value->context, "'%s'", value->key) : "the file";
}

static const Json *expect(const Json *value, JsonKind kind) {
    static const char *const kinds[] = {"null", "true or false", "a number", "a string", "an array", "an object"};
    if (value->kind != kind)
        fail(value->context, value->where, "%s needs %s here, not %s", subject(value), kinds[kind], kinds[value->kind]);
    return value;
}

// The closest of `words`, as the end of a message. All are listed if none is close, or if `lists_all`.
static const char *alternatives(Context *context, const char *words, const char *word, bool lists_all) {
    Spelling spelling = {word};
    Text all = {context};
    for (const char *at = words; *at;) {
        size_t length = strcspn(at, " ");
        const char *known = arena_printf(context, "%.*s", (int)length, at);
        spelling_offer(&spelling, known);
        text_printf(&all, "%s %s", at == words ? "" : at[length] ? "," : " or", known);
        at += length + (at[length] == ' ');
    }
    const char *hint = spelling_hint(context, &spelling);
    return spelling.best && !lists_all
               ? hint
               : arena_printf(context, "%s%s%s", hint, *hint ? " The choices are" : "; expected", all.data);
}

void json_allow_keys(const Json *value, const char *keys) {
    expect(value, JSON_OBJECT);
    for (int i = 0; i < value->count; i++) {
        const Json *member = &value->items[i];
        if (!text_has_word(keys, member->key))
            fail(value->context, member->key_where, "unknown key '%s'%s", member->key,
                 alternatives(value->context, keys, member->key, false));
    }
}

const Json *json_find(const Json *object, const char *key) {
    object = json_object(object);
    for (int i = 0; i < object->count; i++)
        if (strcmp(object->items[i].key, key) == 0)
            return &object->items[i];
    return NULL;
}

const Json *json_get(const Json *object, const char *key) {
    const Json *value = json_find(object, key);
    if (value)
        return value;
    Spelling spelling = {key};
    for (int i = 0; i < object->count; i++)
        spelling_offer(&spelling, object->items[i].key);
    if (spelling.best)
        fail(object->context, json_find(object, spelling.best)->key_where, "'%s' is missing; is '%s' meant to be it?",
             key, spelling.best);
    fail(object->context, object->where, "'%s' is missing", key);
}

const Json *json_object(const Json *value) {
    static const Json empty = {.kind = JSON_OBJECT};
    return value ? expect(value, JSON_OBJECT) : &empty;
}

const Json *json_array(const Json *value) {
    static const Json empty = {.kind = JSON_ARRAY};
    return value ? expect(value, JSON_ARRAY) : &empty;
}

const char *json_string(const Json *value) {
    return expect(value, JSON_STRING)->text;
}

bool json_bool(const Json *value) {
    return expect(value, JSON_BOOL)->number != 0;
}

float json_float(const Json *value) {
    // FLT_MAX written with nine digits is a little larger than itself.
    if (fabs(expect(value, JSON_NUMBER)->number) > FLT_MAX * (1 + 1e-8))
        fail(value->context, value->where, "%s is too large for a float", subject(value));
    return (float)value->number;
}

int json_int(const Json *value, int low, int high) {
    double number = expect(value, JSON_NUMBER)->number;
    if (number < low || number > high || number != floor(number))
        fail(value->context, value->where, "%s must be a whole number from %d to %d", subject(value), low, high);
    return (int)number;
}

int json_choice(const Json *value, const char *words) {
    const char *word = json_string(value);
    int index = text_find_word(words, word, strlen(word));
    if (index < 0)
        fail(value->context, value->where, "%s cannot be '%s'%s", subject(value), value->text,
             alternatives(value->context, words, value->text, true));
    return index;
}

void json_int_pair(const Json *value, int low, int high, int pair[2]) {
    if (value->kind == JSON_ARRAY && value->count != 2)
        fail(value->context, value->where, "%s needs one number, or two as [x, y]", subject(value));
    for (int axis = 0; axis < 2; axis++)
        pair[axis] = json_int(value->kind == JSON_ARRAY ? &value->items[axis] : value, low, high);
}

const char *json_string_or(const Json *object, const char *key, const char *fallback) {
    const Json *value = json_find(object, key);
    return value ? json_string(value) : fallback;
}

bool json_bool_or(const Json *object, const char *key, bool fallback) {
    const Json *value = json_find(object, key);
    return value ? json_bool(value) : fallback;
}

float json_float_or(const Json *object, const char *key, float fallback) {
    const Json *value = json_find(object, key);
    return value ? json_float(value) : fallback;
}

float json_bounded_or(const Json *object, const char *key, float low, float high, float fallback) {
    float value = json_float_or(object, key, fallback);
    if (value < low || value > high)
        fail(object->context, json_find(object, key)->where, "'%s' must be from %g to %g", key, low, high);
    return value;
}

int json_int_or(const Json *object, const char *key, int low, int high, int fallback) {
    const Json *value = json_find(object, key);
    return value ? json_int(value, low, high) : fallback;
}

int json_choice_or(const Json *object, const char *key, const char *words, int fallback) {
    const Json *value = json_find(object, key);
    return value ? json_choice(value, words) : fallback;
}

void json_optional_pair(const Json *object, const char *key, int low, int high, int pair[2]) {
    const Json *value = json_find(object, key);
    if (value)
        json_int_pair(value, low, high, pair);
}

static void release_string(void *string) {
    cJSON_free(string);
}

const char *json_quote(Context *context, const char *string) {
    cJSON *item = cJSON_CreateStringReference(string);
    char *quoted = item ? cJSON_PrintUnformatted(item) : NULL;
    cJSON_Delete(item);
    if (!quoted)
        fail(context, NOWHERE, "out of memory");
    context_defer(context, release_string, quoted);
    return quoted;
}

const char *json_number(Context *context, double number) {
    return isfinite(number) ? arena_printf(context, "%.9g", number) : "null";
}

static const char *scalar_text(Context *context, const Json *value) {
    if (value->kind == JSON_STRING)
        return json_quote(context, value->text);
    if (value->kind != JSON_NUMBER)
        return value->kind == JSON_NULL ? "null" : json_bool(value) ? "true" : "false";
    float number = json_float(value);
    return value->number == floor(value->number) ? arena_printf(context, "%.0f", value->number)
                                                 : text_float(context, number);
}

void json_print(Text *text, const Json *value) {
    bool keyed = value->kind == JSON_OBJECT;
    if (!keyed && value->kind != JSON_ARRAY) {
        text_printf(text, "%s", scalar_text(text->context, value));
        return;
    }
    text_printf(text, keyed ? "{" : "[");
    for (int i = 0; i < value->count; i++) {
        text_printf(text, "%s%s%s", i ? ", " : "", keyed ? json_quote(text->context, value->items[i].key) : "",
                    keyed ? ": " : "");
        json_print(text, &value->items[i]);
    }
    text_printf(text, keyed ? "}" : "]");
}
