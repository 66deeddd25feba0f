// One group of a simulated dispatch. Its threads run in step, an instruction at a time.
#ifndef KILN_TESTS_SIMULATOR_GROUP_H
#define KILN_TESTS_SIMULATOR_GROUP_H

#include "ir/kernel.h"

// NaN as one float, and as two halves.
enum { POISON_WORD = 0x7fc07fc0 };
// In place of a thread or a subgroup.
enum { SEVERAL = -1 };

typedef struct {
    int time; // how many barriers came before
    int subgroup, thread;
} Touch;

// What one of the kernel's memories is bound to. An image has four floats for each [layer][y][x].
typedef struct {
    Scalar *words;
    int64_t first, end; // the words of an array that this group may touch
    int width, height, layers;
    bool *stored;          // written device memory: for each word, whether this dispatch has stored it
    Touch *reads, *writes; // shared memory: the latest of each element
} Bound;

typedef struct {
    Scalar *data; // [thread][lane]. A subgroup's matrix is therefore in one piece, by rows
    int lanes;
    int stride; // from thread to thread; 0 where all have the same
} Register;

typedef struct {
    const Kernel *kernel;
    Bound *memories;
    const uint32_t *constants;
    int position[2];

    Register *registers; // for each instruction
    int *ends;           // of each loop and if
    int subgroup_size;   // 1 if it is not pinned
    int at;              // the running instruction
    int time, barrier_time, *subgroup_barrier_times;
} Group;

// The caller binds all but shared memory, and sets `constants` and `position`.
Group *group_create(Context *context, const Kernel *kernel);
void group_run(Group *group);
_Noreturn void group_fail(const Group *group, const char *fault);

// Of the running instruction's memory. `thread` is SEVERAL for a matrix, which its whole subgroup moves.
const Scalar *memory_load(Group *group, int64_t element, int subgroup, int thread);
void memory_store(Group *group, int64_t element, int subgroup, int thread, const Scalar *words);
const Scalar *image_fetch(const Group *group, int x, int y, int layer);
void image_sample(const Group *group, float u, float v, int layer, Scalar result[4]);
void image_store(const Group *group, int x, int y, int layer, const Scalar texel[4]);

#endif
