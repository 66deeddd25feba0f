// What every dialect asks of a kernel in order to declare its interface.
#include "backends/dialect.h"

#include <string.h>

int dialect_slot(const Dialect *dialect, const Kernel *kernel, const Memory *memory) {
    int slot = 0;
    for (const Memory *earlier = kernel->memories.items; earlier < memory; earlier++)
        slot +=
            earlier->kind != MEMORY_SHARED && strcmp(dialect->slots[earlier->kind], dialect->slots[memory->kind]) == 0;
    return slot;
}

const Uniform *dialect_uniform_at(const Kernel *kernel, int word) {
    for (int i = 0; i < kernel->uniforms.count; i++)
        if (kernel->uniforms.items[i].word == word)
            return &kernel->uniforms.items[i];
    return NULL;
}

int dialect_uniform_words(const Kernel *kernel) {
    int words = 0;
    for (int i = 0; i < kernel->uniforms.count; i++)
        words = max_int(words, kernel->uniforms.items[i].word + 1);
    return words;
}

bool dialect_uses_halves(const Kernel *kernel) {
    for (int i = 0; i < kernel->instructions.count; i++)
        if (kernel->instructions.items[i].live && kernel_operation(kernel, i)->type.scalar == SCALAR_HALF)
            return true;
    return false;
}

const char *dialect_texel_format(Context *context, const Memory *memory) {
    static const char *const texels[] = {"32f", "16f", "8"};
    return arena_printf(context, "%.*s%s", memory->lanes, "rgba", texels[memory->texel]);
}
