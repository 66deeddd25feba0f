// Memory and failure for one job. Everything allocated from a Context lives until the Context is destroyed, so
// fail() can unwind from any depth to the nearest context_try() without leaking.
#ifndef KILN_IR_CONTEXT_H
#define KILN_IR_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined __MINGW32__ && !defined __clang__ // there, `printf` means Microsoft's, without %zu
#define PRINTF_LIKE(format_index, first) __attribute__((format(gnu_printf, format_index, first)))
#elif defined __GNUC__
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))
#else
#define PRINTF_LIKE(format_index, first)
#endif

// 1 under AddressSanitizer, which gcc and MSVC announce in one way and clang in another.
#ifdef __has_feature
#define ADDRESS_SANITIZED __has_feature(address_sanitizer)
#elif defined __SANITIZE_ADDRESS__
#define ADDRESS_SANITIZED 1
#else
#define ADDRESS_SANITIZED 0
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct Context Context;

// Where in a user's file something came from. Any field may be zero.
typedef struct {
    const char *file;
    int line, column;   // from 1; the column counts bytes
    const char *source; // the file's whole text: the message then quotes the line, with a caret
    const char *part;   // for files without lines, such as "node 'conv1'"
} Location;

#define NOWHERE ((Location){0})

// Returns NULL when out of memory.
Context *context_create(void);
// A context for temporary memory. It fails to its parent's handler and dies with its parent at the latest.
Context *context_child(Context *parent);
void context_destroy(Context *context);

// Calls `job`, and returns false if it failed. Calls may nest.
bool context_try(Context *context, void (*job)(Context *, void *), void *argument);
// Calls `job`. A failure that names no file, as when memory runs out, is passed on as one in `file`.
void context_reading(Context *context, const char *file, void (*job)(Context *, void *), void *argument);
// The latest failure, as "file:line:column: error: cause", without a final newline.
const char *context_error(const Context *context);
// A copy of the cause alone, up to the end of its first line.
char *context_cause(Context *context);
// Changes text as fail() does its message, which quotes users' files: their bytes must not steer a terminal.
char *hide_controls(char *text);
_Noreturn void fail(Context *context, Location where, const char *format, ...) PRINTF_LIKE(3, 4);
// Passes on the failure that context_try() has just reported.
_Noreturn void fail_again(Context *context);

// Calls `release(object)` when the context is destroyed, latest first. For objects that libraries own.
void context_defer(Context *context, void (*release)(void *), void *object);

// Zeroed, aligned for any type, never NULL.
void *arena_allocate(Context *context, size_t count, size_t size);
void *arena_copy(Context *context, const void *items, size_t count, size_t size);
char *arena_printf(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);

#define NEW(context, Type, count) ((Type *)arena_allocate(context, (size_t)(count), sizeof(Type)))
#define COPY(context, Type, items, count) ((Type *)arena_copy(context, items, (size_t)(count), sizeof(Type)))

// A growing array; zero is empty. APPEND moves the items, and its value must not append to the same list.
#define LIST(Type) \
    struct { \
        Type *items; \
        int count, capacity; \
    }
#define APPEND(context, list, ...) \
    ((list).items = list_reserve(context, (list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)

void *list_reserve(Context *context, void *items, int count, int *capacity, size_t size);

typedef LIST(int) IntList;
typedef LIST(const char *) StringList;

#endif
