// Parses an ONNX file with protobuf-c, and decodes its tensors wherever they are stored.
#include "compiler/import/onnx_file.h"

#include "ir/numbers.h"

#include <stdlib.h>

enum { MAX_NESTING = 48, MAX_FIELDS = 1 << 21 };

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    Context *context;
    Location where;
    int fields;
} Scan;

static _Noreturn void fail_damaged(const Scan *scan) {
    fail(scan->context, scan->where, "this is not an ONNX model, or it is damaged or cut short");
}

static uint64_t read_varint(const Scan *scan, Span *span) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && span->at < span->end; shift += 7) {
        uint8_t byte = *span->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    fail_damaged(scan);
}

static Span read_payload(const Scan *scan, Span *span, int wire_type) {
    uint64_t length = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT || wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        length = read_varint(scan, span);
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        length = 0;
    if (length > (uint64_t)(span->end - span->at))
        fail_damaged(scan);
    span->at += length;
    return (Span){span->at - length, span->at};
}

// protobuf-c recurses without limit, and takes quadratic time to merge a field that is given many times.
static void check_structure(Scan *scan, const ProtobufCMessageDescriptor *message, Span span, int depth) {
    if (depth > MAX_NESTING)
        fail(scan->context, scan->where, "the file's messages nest more than %d deep", MAX_NESTING);
    uint64_t seen = 0;
    while (span.at < span.end) {
        if (++scan->fields > MAX_FIELDS)
            fail(scan->context, scan->where, "the file holds more than %d protobuf fields", MAX_FIELDS);
        uint64_t key = read_varint(scan, &span);
        if (key > UINT32_MAX)
            fail_damaged(scan);
        Span payload = read_payload(scan, &span, (int)(key & 7));
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(message, (unsigned)(key >> 3));
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        uint64_t bit = (uint64_t)1 << (field - message->fields);
        if ((seen & bit) && field->label != PROTOBUF_C_LABEL_REPEATED)
            fail_damaged(scan);
        seen |= bit;
        check_structure(scan, field->descriptor, payload, depth + 1);
    }
}

static void *allocate(void *context, size_t size) {
    return arena_allocate(context, size, 1);
}

static void keep(void *context, void *memory) {
    (void)context, (void)memory;
}

Onnx__ModelProto *onnx_unpack(Context *context, Bytes bytes) {
    return onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, keep, context}, bytes.size,
                                     (const uint8_t *)bytes.data);
}

OnnxFile *onnx_file_read(Context *context, const char *path, Location named_at) {
    Context *scratch = context_child(context); // unpacking copies what it needs
    Bytes bytes = file_read(scratch, path, named_at);
    Scan scan = {context, {.file = path}};
    const char lfs_pointer[] = "version https://git-lfs";
    if (strncmp(bytes.data, lfs_pointer, sizeof lfs_pointer - 1) == 0)
        fail(context, scan.where, "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
    const uint8_t *data = (const uint8_t *)bytes.data;
    check_structure(&scan, &onnx__model_proto__descriptor, (Span){data, data + bytes.size}, 0);
    const Onnx__ModelProto *model = onnx_unpack(context, bytes);
    context_destroy(scratch);
    if (!model || !model->graph)
        fail_damaged(&scan);
    int64_t opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (onnx_is_standard_domain(model->opset_import[i]->domain))
            opset = model->opset_import[i]->version;
    if (opset < OLDEST_OPSET || opset > NEWEST_OPSET)
        fail(context, scan.where, "the model uses opset %lld; export it with one from %d to %d", (long long)opset,
             OLDEST_OPSET, NEWEST_OPSET);
    OnnxFile *file = NEW(context, OnnxFile, 1);
    *file = (OnnxFile){context, path, model, (int)opset, (int64_t)bytes.size, .side_file_names = {context}};
    return file;
}

bool onnx_type_is_float(int type) {
    return type == ONNX_TYPE(FLOAT) || type == ONNX_TYPE(FLOAT16) || type == ONNX_TYPE(DOUBLE) ||
           type == ONNX_TYPE(BFLOAT16);
}

// Zero for a type that is not supported.
static size_t type_bytes(int type) {
    static const size_t bytes[] = {[ONNX_TYPE(FLOAT)] = 4,   [ONNX_TYPE(UINT8)] = 1,  [ONNX_TYPE(INT8)] = 1,
                                   [ONNX_TYPE(UINT16)] = 2,  [ONNX_TYPE(INT16)] = 2,  [ONNX_TYPE(INT32)] = 4,
                                   [ONNX_TYPE(INT64)] = 8,   [ONNX_TYPE(BOOL)] = 1,   [ONNX_TYPE(DOUBLE)] = 8,
                                   [ONNX_TYPE(FLOAT16)] = 2, [ONNX_TYPE(UINT32)] = 4, [ONNX_TYPE(UINT64)] = 8,
                                   [ONNX_TYPE(BFLOAT16)] = 2};
    return type >= 0 && type < COUNT_OF(bytes) ? bytes[type] : 0;
}

bool onnx_type_is_supported(int type) {
    return type_bytes(type) != 0;
}

static float number_from_bits(int type, uint64_t bits) {
    double wide;
    switch (type) {
    case ONNX_TYPE(FLOAT):
        return bits_float((uint32_t)bits);
    case ONNX_TYPE(FLOAT16):
        return half_to_float((uint16_t)bits);
    case ONNX_TYPE(BFLOAT16):
        return bits_float((uint32_t)bits << 16);
    case ONNX_TYPE(DOUBLE):
        memcpy(&wide, &bits, sizeof wide);
        return (float)wide;
    case ONNX_TYPE(INT8):
        return (int8_t)bits;
    case ONNX_TYPE(INT16):
        return (int16_t)bits;
    case ONNX_TYPE(INT32):
        return (float)(int32_t)bits;
    case ONNX_TYPE(INT64):
        return (float)(int64_t)bits;
    default:
        return (float)bits;
    }
}

static bool stays_in_folder(const char *path) {
    if (!*path || *path == '/' || *path == '\\' || strchr(path, ':'))
        return false;
    for (const char *part = path; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return true;
}

static const char *external_entry(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(onnx_text(tensor->external_data[i]->key), key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

static uint64_t external_number(OnnxFile *file, const Onnx__TensorProto *tensor, const char *key, uint64_t absent,
                                Location where) {
    const char *text = external_entry(tensor, key);
    if (text && (!*text || text[strspn(text, "0123456789")]))
        fail(file->context, where, "the %s of tensor '%s' is '%s', not a number of bytes", key, onnx_text(tensor->name),
             text);
    return text ? strtoull(text, NULL, 10) : absent;
}

static Span external_bytes(OnnxFile *file, const Onnx__TensorProto *tensor, size_t expected, Location where) {
    const char *name = onnx_text(external_entry(tensor, "location"));
    if (!stays_in_folder(name))
        fail(file->context, where, "tensor '%s' is stored in '%s', which is not inside the model's folder",
             onnx_text(tensor->name), name);
    int index = table_get(&file->side_file_names, name, strlen(name));
    if (index < 0) {
        const char *path = path_beside(file->context, file->path, name);
        SideFile side = {path, file_read(file->context, path, where)};
        index = file->side_files.count;
        file->bytes += (int64_t)side.bytes.size;
        APPEND(file->context, file->side_files, side);
        table_set(&file->side_file_names, name, strlen(name), index);
    }
    const SideFile *side = &file->side_files.items[index];
    uint64_t offset = external_number(file, tensor, "offset", 0, where);
    uint64_t length = external_number(file, tensor, "length", expected, where);
    if (offset > side->bytes.size || length > side->bytes.size - offset)
        fail(file->context, where, "'%s' is too short: it has %zu bytes, but tensor '%s' takes %llu from byte %llu",
             side->path, side->bytes.size, onnx_text(tensor->name), (unsigned long long)length,
             (unsigned long long)offset);
    const uint8_t *start = (const uint8_t *)side->bytes.data + offset;
    return (Span){start, start + length};
}

static float listed_number(const Onnx__TensorProto *tensor, size_t index) {
    if (tensor->n_float_data)
        return tensor->float_data[index];
    if (tensor->n_double_data)
        return (float)tensor->double_data[index];
    if (tensor->n_int64_data)
        return (float)tensor->int64_data[index];
    if (tensor->n_uint64_data)
        return (float)tensor->uint64_data[index];
    return number_from_bits(tensor->data_type, (uint32_t)tensor->int32_data[index]);
}

static size_t listed_count(const Onnx__TensorProto *tensor) {
    const size_t counts[] = {tensor->n_float_data, tensor->n_double_data, tensor->n_int64_data, tensor->n_uint64_data};
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (counts[i])
            return counts[i];
    return tensor->n_int32_data;
}

StoredNumbers onnx_file_numbers(OnnxFile *file, const Onnx__TensorProto *tensor, int count, Location where) {
    Context *context = file->context;
    size_t width = type_bytes(tensor->data_type), expected = (size_t)count * width;
    if (!width)
        fail(context, where, "tensor '%s' has element type %d, which is not supported", onnx_text(tensor->name),
             tensor->data_type);
    Span raw = {0};
    if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        raw = external_bytes(file, tensor, expected, where);
    else if (tensor->raw_data.len)
        raw = (Span){tensor->raw_data.data, tensor->raw_data.data + tensor->raw_data.len};
    size_t stored = raw.at ? (size_t)(raw.end - raw.at) : listed_count(tensor) * width;
    if (stored != expected)
        fail(context, where, "tensor '%s' holds %zu bytes, but its shape needs %zu", onnx_text(tensor->name), stored,
             expected);
    return (StoredNumbers){tensor, raw.at};
}

float onnx_stored_number(StoredNumbers numbers, size_t index) {
    if (!numbers.raw)
        return listed_number(numbers.tensor, index);
    uint64_t bits = 0;
    for (size_t width = type_bytes(numbers.tensor->data_type), byte = 0; byte < width; byte++)
        bits |= (uint64_t)numbers.raw[index * width + byte] << 8 * byte;
    return number_from_bits(numbers.tensor->data_type, bits);
}
