// libFuzzer's entry points. Besides libFuzzer's own options, the program takes --target=NAME and --seeds=FOLDER.
#include "tests/fuzz/fuzz.h"
#include "tests/random_model.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const char *data, size_t size);
size_t LLVMFuzzerMutate(char *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(char *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const char *data, size_t size, const char *donor, size_t donor_size, char *result,
                                 size_t room, unsigned seed);

// libFuzzer's calls carry no state.
static struct {
    const FuzzTarget *target;
    Workspace workspace;
    const void *fixture;
} run;

static const char *option(char **arguments, const char *prefix) {
    for (; *arguments; arguments++)
        if (strncmp(*arguments, prefix, strlen(prefix)) == 0)
            return *arguments + strlen(prefix);
    return NULL;
}

static void finish(void) {
    context_destroy(run.workspace.context);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    (void)count;
    const FuzzTarget *const targets[] = {&fuzz_model, &fuzz_pixel,    &fuzz_onnx,     &fuzz_weights,
                                         &fuzz_image, &fuzz_schedule, &fuzz_manifest, &fuzz_plan};
    const char *name = option(*arguments, "--target="), *seeds = option(*arguments, "--seeds=");
    for (int i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(name, targets[i]->name) == 0)
            run.target = targets[i];
    if (!run.target) {
        fprintf(stderr, "give --target=NAME, one of those in tests/fuzz/fuzz.h\n");
        exit(2);
    }
    Context *context = context_create();
    run.workspace = (Workspace){context, temporary_folder(context), seeds ? seeds : temporary_folder(context)};
    run.fixture = run.target->prepare ? run.target->prepare(&run.workspace) : NULL;
    return atexit(finish);
}

static void read_input(Context *context, void *argument) {
    const Bytes *given = argument;
    char *input = NEW(context, char, given->size + 1);
    memcpy(input, given->data, given->size);
    run.target->read(context, run.workspace.folder, run.fixture, (Bytes){input, given->size});
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    // Messages quote the input, so with this word in it any of them could pass for a finding.
    static const char word[] = "internal";
    for (size_t at = 0; at + strlen(word) <= size; at++)
        if (data[at] == word[0] && memcmp(data + at, word, strlen(word)) == 0)
            return 0;
    Context *context = context_child(run.workspace.context);
    fuzz_try(context, read_input, &(Bytes){data, size});
    context_destroy(context);
    return 0;
}

// Returns the size of `result`, or zero if the target's mutator made nothing that fits.
static size_t mutate_parts(uint64_t seed, Bytes input, Bytes donor, char *result, size_t room) {
    Context *context = context_create();
    Bytes changed = run.target->mutate(context, &seed, input, donor);
    size_t size = changed.size <= room ? changed.size : 0;
    if (size)
        memcpy(result, changed.data, size);
    context_destroy(context);
    return size;
}

size_t LLVMFuzzerCustomMutator(char *data, size_t size, size_t room, unsigned seed) {
    Bytes input = {data, size};
    size_t changed = run.target->mutate && seed % 8 ? mutate_parts(seed, input, input, data, room) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, room);
}

size_t LLVMFuzzerCustomCrossOver(const char *data, size_t size, const char *donor, size_t donor_size, char *result,
                                 size_t room, unsigned seed) {
    if (run.target->mutate)
        return mutate_parts(seed, (Bytes){data, size}, (Bytes){donor, donor_size}, result, room);
    // Puts a piece of the donor into the input.
    uint64_t state = seed;
    size_t at = (size_t)random_below(&state, (int)size + 1), from = (size_t)random_below(&state, (int)donor_size + 1);
    size_t length = (size_t)random_below(&state, min_int((int)(donor_size - from), 80) + 1);
    if (size + length > room)
        return 0;
    memcpy(result, data, at);
    memcpy(result + at, donor + from, length);
    memcpy(result + at + length, data + at, size - at);
    return size + length;
}
