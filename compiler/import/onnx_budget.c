// Bounds the time and the memory that import takes. A tensor is freed after its last reader, so the memory of a model
// is its weights as floats, and the few tensors that are on their way there.
#include "compiler/import/onnx_importer.h"

enum { FREE_STEPS = 1 << 25, STEPS_PER_BYTE = 64, MAX_HELD_BYTES = 512 << 20, LEAST_FREED_BYTES = 32 << 10 };

static bool has_too_many_steps(const Importer *importer) {
    OnnxBudget *budget = importer->budget;
    if (importer->file->bytes > budget->largest_file)
        budget->largest_file = importer->file->bytes;
    return budget->steps > FREE_STEPS + STEPS_PER_BYTE * budget->largest_file;
}

static bool holds_too_much(const Importer *importer) {
    return importer->held_bytes + importer->budget->weight_bytes > MAX_HELD_BYTES;
}

bool onnx_is_overspent(const Importer *importer) {
    return has_too_many_steps(importer) || holds_too_much(importer);
}

void onnx_work(const Importer *importer, int64_t steps) {
    importer->budget->steps += steps;
    if (has_too_many_steps(importer))
        REFUSE(importer,
               "working out the model's constants and sizes takes more than %d steps, and %d for each byte of its file",
               FREE_STEPS, STEPS_PER_BYTE);
}

static _Noreturn void refuse_memory(const Importer *importer) {
    REFUSE(importer, "the model's constants, stored and computed, take more than %d MiB at once", MAX_HELD_BYTES >> 20);
}

void onnx_check_stored(const Importer *importer, double count) {
    if (count * sizeof(float) > MAX_HELD_BYTES)
        refuse_memory(importer);
}

static void hold(Importer *importer, int64_t *total, int64_t bytes) {
    *total += bytes;
    if (holds_too_much(importer))
        refuse_memory(importer);
}

void *onnx_allocate(Importer *importer, int64_t count, size_t size, Storage **storage) {
    int64_t bytes = count * (int64_t)size;
    hold(importer, &importer->held_bytes, bytes);
    if (bytes < LEAST_FREED_BYTES)
        return arena_allocate(importer->context, (size_t)count, size);
    Storage made = {context_child(importer->context), bytes, importer->position};
    *storage = COPY(importer->context, Storage, &made, 1);
    APPEND(importer->context, importer->storages, *storage);
    return arena_allocate(made.context, (size_t)count, size);
}

float *onnx_allocate_weights(Importer *importer, int64_t count) {
    onnx_work(importer, count);
    hold(importer, &importer->budget->weight_bytes, count * (int64_t)sizeof(float));
    return NEW(importer->graph->context, float, count);
}

void onnx_free_unread(Importer *importer) {
    onnx_work(importer, importer->storages.count / 4);
    int kept = 0;
    for (int i = 0; i < importer->storages.count; i++) {
        Storage *storage = importer->storages.items[i];
        if (storage->last_reader >= importer->position) {
            importer->storages.items[kept++] = storage;
            continue;
        }
        context_destroy(storage->context);
        storage->context = NULL;
        importer->held_bytes -= storage->bytes;
    }
    importer->storages.count = kept;
}
