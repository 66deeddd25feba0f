// An ONNX file's bytes: the protobuf message, and the numbers in its tensors.
#ifndef KILN_COMPILER_IMPORT_ONNX_FILE_H
#define KILN_COMPILER_IMPORT_ONNX_FILE_H

#include "ir/system.h"
#include "ir/table.h"

#include "onnx.pb-c.h"

#include <string.h>

#define ONNX_TYPE(name) ONNX__TENSOR_PROTO__DATA_TYPE__##name
#define ONNX_ATTRIBUTE(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

enum { OLDEST_OPSET = 1, NEWEST_OPSET = 26 };

typedef struct {
    const char *path;
    Bytes bytes;
} SideFile;

typedef struct {
    Context *context;
    const char *path;
    const Onnx__ModelProto *model; // has a graph
    int opset;
    int64_t bytes;             // of the file, and of its side files so far
    LIST(SideFile) side_files; // the external weights read so far
    Table side_file_names;
} OnnxFile;

// protobuf-c alone, without the limits of onnx_file_read(). NULL if the bytes are not a model.
Onnx__ModelProto *onnx_unpack(Context *context, Bytes bytes);
OnnxFile *onnx_file_read(Context *context, const char *path, Location named_at);

typedef struct {
    const Onnx__TensorProto *tensor;
    const uint8_t *raw; // NULL if the tensor lists its numbers
} StoredNumbers;

// Fails unless the tensor holds `count` numbers, the product of its dimensions.
StoredNumbers onnx_file_numbers(OnnxFile *file, const Onnx__TensorProto *tensor, int count, Location where);
// Integers past 2^24 are rounded.
float onnx_stored_number(StoredNumbers numbers, size_t index);

bool onnx_type_is_float(int type);
// Floats of 16 bits or more, integers of 8 bits or more, and bool.
bool onnx_type_is_supported(int type);

// Protobuf leaves an absent string NULL.
static inline const char *onnx_text(const char *text) {
    return text ? text : "";
}

static inline bool onnx_is_standard_domain(const char *domain) {
    return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

#endif
