#include "ir/table.h"

#include <string.h>

struct TableEntry {
    const void *key;
    size_t size;
    uint32_t hash;
    int value;
};

uint64_t hash_extend(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}

// Eight bytes at a time, since most keys are a map's nodes. Nothing depends on the order of a table.
static uint32_t hash_bytes(const void *key, size_t size) {
    uint64_t hash = HASH_START, word;
    size_t at = 0;
    for (; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, (const char *)key + at, sizeof word);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    hash = hash_extend(hash, (const char *)key + at, size - at);
    return (uint32_t)(hash ^ (hash >> 32));
}

static struct TableEntry *find(const Table *table, const void *key, size_t size, uint32_t hash) {
    for (uint32_t slot = hash;; slot++) {
        struct TableEntry *entry = &table->entries[slot & (uint32_t)(table->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

int table_get(const Table *table, const void *key, size_t size) {
    if (!table->count)
        return -1;
    const struct TableEntry *entry = find(table, key, size, hash_bytes(key, size));
    return entry->key ? entry->value : -1;
}

static void grow(Table *table) {
    Table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 16;
    table->entries = NEW(table->context, struct TableEntry, table->capacity);
    for (int i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            *find(table, old.entries[i].key, old.entries[i].size, old.entries[i].hash) = old.entries[i];
}

void table_set(Table *table, const void *key, size_t size, int value) {
    if (2 * table->count >= table->capacity)
        grow(table);
    uint32_t hash = hash_bytes(key, size);
    struct TableEntry *entry = find(table, key, size, hash);
    if (!entry->key) {
        *entry = (struct TableEntry){.key = arena_copy(table->context, key, size, 1), .size = size, .hash = hash};
        table->count++;
    }
    entry->value = value;
}
