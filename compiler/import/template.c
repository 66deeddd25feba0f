// Base files and constants. docs/models.md defines them, under "Writing it once".
#include "compiler/import/template.h"

#include "compiler/import/spelling.h"

enum { MAX_BASES = 8, MAX_NAMED_ENTRIES = 256, MAX_FILLED_VALUES = 2 * MAX_JSON_VALUES };

// Names are searched for one by one, so there must not be many.
static const Json *small_object(const Json *value) {
    value = json_object(value);
    if (value->count > MAX_NAMED_ENTRIES)
        fail(value->context, value->where, "this object may have at most %d keys", MAX_NAMED_ENTRIES);
    return value;
}

static void offer_keys(Spelling *spelling, const Json *object) {
    for (int i = 0; object && i < object->count; i++)
        spelling_offer(spelling, object->items[i].key);
}

// The members of `over`, then those that only `under` has.
static Json *merge(const Json *under, const Json *over) {
    Json *merged = NEW(over->context, Json, 1);
    Json *items = NEW(over->context, Json, small_object(under)->count + small_object(over)->count);
    *merged = *over;
    merged->items = items;
    for (int i = 0; i < over->count; i++)
        items[i] = over->items[i];
    for (int i = 0; under && i < under->count; i++)
        if (!json_find(over, under->items[i].key))
            items[merged->count++] = under->items[i];
    return merged;
}

const Json *template_override(const Json *constants, const Json *given) {
    for (int i = 0; i < small_object(given)->count; i++) {
        const Json *member = &given->items[i];
        if (json_find(small_object(constants), member->key))
            continue;
        Spelling spelling = {member->key};
        offer_keys(&spelling, constants);
        fail(given->context, member->key_where, "there is no constant '%s' to replace%s", member->key,
             spelling_hint(given->context, &spelling));
    }
    return given ? merge(constants, given) : constants;
}

typedef struct {
    Graph *graph;
    ChooseStandIn choose_stand_in;
} Reader;

// `size` is that of the files that led here.
static const Json *read_with_bases(const Reader *reader, const char *path, Location named_at, const Derived *derived,
                                   int depth, int size) {
    Graph *graph = reader->graph;
    const Json *own = json_read_file(graph->context, path, named_at), *name = json_find(own, "base");
    APPEND(graph->context, graph->files, path);
    const Json *stand_in = derived ? reader->choose_stand_in(own, derived) : NULL;
    if (stand_in) {
        const char *other = path_beside(graph->context, path, json_string(stand_in));
        const Json naming = {.kind = JSON_OBJECT, .items = stand_in, .count = 1};
        return merge(&naming, read_with_bases(reader, other, stand_in->where, NULL, depth, size));
    }
    if (!name)
        return own;
    if (depth == MAX_BASES)
        fail(graph->context, name->where, "a chain of bases may have at most %d; is a file its own base?", MAX_BASES);
    if (size + own->size > MAX_JSON_VALUES / 2)
        fail(graph->context, name->where, "the files laid over a base may hold at most %d values in all",
             MAX_JSON_VALUES / 2);
    const char *base_path = path_beside(graph->context, path, json_string(name));
    const Json *base =
        read_with_bases(reader, base_path, name->where, &(Derived){own, derived}, depth + 1, size + own->size);
    Json *merged = merge(base, own), *items = NEW(graph->context, Json, merged->count);
    int count = 0;
    for (int i = 0; i < merged->count; i++) {
        const Json *member = &merged->items[i], *inherited = json_find(base, member->key);
        if (inherited && strcmp(member->key, "constants") == 0)
            member = template_override(inherited, member);
        else if (inherited && strcmp(member->key, "blocks") == 0)
            member = merge(inherited, member);
        // The base's note may call its weights untrained, so it goes when they do.
        if (strcmp(member->key, "base") != 0 &&
            (i < own->count || strcmp(member->key, "note") != 0 || !json_find(own, "weights")))
            items[count++] = *member;
    }
    merged->items = items;
    merged->count = count;
    return merged;
}

const Json *template_read_file(Graph *graph, const char *path, ChooseStandIn choose_stand_in) {
    return read_with_bases(&(Reader){graph, choose_stand_in}, path, NOWHERE, NULL, 0, 0);
}

void template_spend(Template *constants, const Json *value, int values) {
    constants->values_made += values;
    if (constants->values_made > MAX_FILLED_VALUES)
        fail(value->context, value->where, "written out, the constants and blocks come to more than %d JSON values",
             MAX_FILLED_VALUES);
}

static Json look_up(Template *constants, const Json *reference) {
    const char *name = reference->text + 1;
    const Json *found = json_find(small_object(constants->local), name);
    if (!found)
        found = json_find(small_object(constants->global), name);
    if (!found) {
        Spelling spelling = {name};
        offer_keys(&spelling, constants->local);
        offer_keys(&spelling, constants->global);
        fail(reference->context, reference->where, "there is no constant '%s'%s", name,
             spelling_hint(reference->context, &spelling));
    }
    if (found->kind == JSON_NULL)
        fail(reference->context, reference->where, "the constant '%s' has not been given a value", name);
    template_spend(constants, reference, found->size);
    Json value = *found;
    value.key = reference->key;
    value.key_where = reference->key_where;
    return value;
}

static bool is_verbatim(const Json *member) {
    static const char *const keys[] = {"note", "code", "constants", "blocks"};
    for (int i = 0; member->key && i < COUNT_OF(keys); i++)
        if (strcmp(member->key, keys[i]) == 0)
            return true;
    return false;
}

static Json fill(Template *constants, const Json *value, bool is_entry);

static bool is_turned_on(Template *constants, const Json *entry) {
    const Json *condition = entry->kind == JSON_OBJECT ? json_find(entry, "if") : NULL;
    if (!condition)
        return true;
    Json filled = fill(constants, condition, false);
    return json_bool(&filled);
}

static Json fill(Template *constants, const Json *value, bool is_entry) {
    template_spend(constants, value, value->count ? value->count : value->size - 1);
    if (is_verbatim(value))
        return *value;
    if (value->kind == JSON_STRING && value->text[0] == '$')
        return look_up(constants, value);
    Json filled = *value, *items = value->count ? NEW(value->context, Json, value->count) : NULL;
    filled.items = items;
    filled.count = 0;
    for (int i = 0; i < value->count; i++) {
        const Json *item = &value->items[i];
        if (value->kind == JSON_ARRAY ? is_turned_on(constants, item) : !is_entry || strcmp(item->key, "if") != 0)
            items[filled.count++] = fill(constants, item, value->kind == JSON_ARRAY);
    }
    return filled;
}

const Json *template_fill(Template *constants, const Json *value) {
    Json *filled = NEW(value->context, Json, 1);
    *filled = fill(constants, value, false);
    return filled;
}
