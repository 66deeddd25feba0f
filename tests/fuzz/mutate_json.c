// Changes JSON a value at a time, so that most inputs get past the parser.
#include "tests/fuzz/fuzz.h"
#include "tests/random_model.h"

#include <cjson/cJSON.h>

typedef struct {
    cJSON *parent, *item;
} Member;

typedef LIST(Member) Members;

static void collect(Context *context, cJSON *parent, Members *members) {
    for (cJSON *item = parent->child; item; item = item->next) {
        APPEND(context, *members, (Member){parent, item});
        collect(context, item, members);
    }
}

static void release_document(void *document) {
    cJSON_Delete(document);
}

static Members parse(Context *context, Bytes text) {
    Members members = {0};
    cJSON *root = cJSON_ParseWithLength(text.data, text.size);
    context_defer(context, release_document, root);
    if (root)
        collect(context, root, &members);
    return members;
}

// An array's items go by the array's key.
static const char *key_of(Member member) {
    return member.item->string ? member.item->string : member.parent->string ? member.parent->string : "";
}

// Most often one that has the same key as `like`, or else the same type.
static const cJSON *choose_donor(uint64_t *seed, Members donors, Member like) {
    bool by_key = random_below(seed, 2);
    for (int tries = 0;; tries++) {
        Member donor = donors.items[random_below(seed, donors.count)];
        if (tries == 40 || (donor.item->type == like.item->type && (!by_key || !strcmp(key_of(donor), key_of(like)))))
            return donor.item;
    }
}

// In an object, it takes the place of any other member with its key.
static void add_copy(Member beside, const cJSON *donor, int position) {
    cJSON *copy = cJSON_Duplicate(donor, true);
    if (cJSON_IsObject(beside.parent) && donor->string)
        cJSON_DeleteItemFromObjectCaseSensitive(beside.parent, donor->string);
    if (cJSON_IsObject(beside.parent) ? !cJSON_AddItemToObject(beside.parent, donor->string, copy)
                                      : !cJSON_InsertItemInArray(beside.parent, position, copy))
        cJSON_Delete(copy);
}

static void replace(Member member, cJSON *value) {
    if (member.item->string)
        cJSON_ReplaceItemInObjectCaseSensitive(member.parent, member.item->string, value);
    else
        cJSON_ReplaceItemViaPointer(member.parent, member.item, value);
}

Bytes mutate_json(Context *context, uint64_t *seed, Bytes input, Bytes donor) {
    Members members = parse(context, input), donors = parse(context, donor);
    if (!members.count || !donors.count)
        return (Bytes){0};
    Member member = members.items[random_below(seed, members.count)];
    const cJSON *given = choose_donor(seed, donors, member);
    int change = random_below(seed, 10);
    if (change == 0)
        cJSON_Delete(cJSON_DetachItemViaPointer(member.parent, member.item));
    else if (change <= 2)
        add_copy(member, given, random_below(seed, cJSON_GetArraySize(member.parent) + 1));
    else if (change == 3 || (change <= 8 && cJSON_IsNumber(member.item)))
        replace(member, cJSON_CreateNumber(change == 4 ? fuzz_real(seed) : (double)fuzz_integer(seed)));
    else
        replace(member, cJSON_Duplicate(given, true));
    char *text = cJSON_PrintUnformatted(members.items[0].parent);
    context_defer(context, cJSON_free, text);
    return (Bytes){text, strlen(text)};
}
