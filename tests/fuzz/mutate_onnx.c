// Changes an ONNX file a field at a time, by protobuf-c's descriptors, so that most inputs get past the parser.
#include "compiler/import/onnx_file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/random_model.h"

// One value in a message: item `index` if the field is repeated.
typedef struct {
    char *message;
    const ProtobufCFieldDescriptor *field;
    size_t index;
} Place;

typedef LIST(Place) Places;

static bool is_repeated(Place place) {
    return place.field->label == PROTOBUF_C_LABEL_REPEATED;
}

static size_t value_size(Place place) {
    switch (place.field->type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return 8;
    default:
        return 4;
    }
}

static void *member_at(Place place, unsigned offset) {
    return place.message + offset;
}

static void *value_at(Place place) {
    void *member = member_at(place, place.field->offset);
    return is_repeated(place) ? *(char **)member + place.index * value_size(place) : member;
}

static size_t value_count(Place place) {
    const void *quantifier = member_at(place, place.field->quantifier_offset);
    if (is_repeated(place))
        return *(const size_t *)quantifier;
    if (place.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == place.field->id;
    return place.field->quantifier_offset ? *(const protobuf_c_boolean *)quantifier : *(void **)value_at(place) != NULL;
}

static void collect(Context *context, ProtobufCMessage *message, Places *places) {
    enum { MOST_ITEMS = 64 };
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        Place place = {(char *)message, &message->descriptor->fields[i]};
        for (; place.index < value_count(place) && place.index < MOST_ITEMS; place.index++) {
            APPEND(context, *places, place);
            if (place.field->type == PROTOBUF_C_TYPE_MESSAGE)
                collect(context, *(ProtobufCMessage **)value_at(place), places);
        }
    }
}

static Places parse(Context *context, Bytes bytes) {
    Places places = {0};
    Onnx__ModelProto *model = onnx_unpack(context, bytes);
    if (model)
        collect(context, &model->base, &places);
    return places;
}

// Repeats the item at `place`, or removes it.
static void resize(Context *context, Place place, bool grows) {
    size_t *count = member_at(place, place.field->quantifier_offset), size = value_size(place);
    char **items = member_at(place, place.field->offset), *old = *items;
    size_t head = place.index + grows, tail = *count - place.index - !grows;
    *items = arena_allocate(context, head + tail, size);
    memcpy(*items, old, head * size);
    memcpy(*items + head * size, old + (*count - tail) * size, tail * size);
    *count = head + tail;
}

// Returns false if the field is not a number.
static bool set_number(uint64_t *seed, Place place) {
    ProtobufCType type = place.field->type;
    if (type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)value_at(place) = (float)fuzz_real(seed);
    else if (type == PROTOBUF_C_TYPE_INT64)
        *(int64_t *)value_at(place) = fuzz_integer(seed);
    else if (type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM)
        *(int32_t *)value_at(place) = random_below(seed, 18);
    else
        return false;
    return true;
}

// From the same field of any message. A node's input may also take any name, which rewires the graph.
static void copy_value(uint64_t *seed, Place place, Places donors) {
    bool any_name = place.field->type == PROTOBUF_C_TYPE_STRING && strcmp(place.field->name, "input") == 0;
    for (int tries = 0; tries < 4 * donors.count; tries++) {
        Place donor = donors.items[random_below(seed, donors.count)];
        if (donor.field == place.field || (any_name && donor.field->type == PROTOBUF_C_TYPE_STRING)) {
            memcpy(value_at(place), value_at(donor), value_size(place));
            return;
        }
    }
}

Bytes mutate_onnx(Context *context, uint64_t *seed, Bytes input, Bytes donor) {
    Places places = parse(context, input), donors = parse(context, donor);
    if (!places.count || !donors.count)
        return (Bytes){0};
    Place place = places.items[random_below(seed, places.count)];
    int change = random_below(seed, 8);
    if (change <= 2 && is_repeated(place))
        resize(context, place, change);
    if ((change || !is_repeated(place)) && !set_number(seed, place))
        copy_value(seed, place, donors);
    const ProtobufCMessage *model = (const ProtobufCMessage *)places.items[0].message;
    uint8_t *bytes = NEW(context, uint8_t, protobuf_c_message_get_packed_size(model));
    return (Bytes){(const char *)bytes, protobuf_c_message_pack(model, bytes)};
}
