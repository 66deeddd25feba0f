#include "ir/context.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Under AddressSanitizer each allocation is a block of its own, and the block's header and the spare room of a list
// are out of bounds. So the arena hides no overflow.
#if ADDRESS_SANITIZED
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

#define LABEL "error: "

enum { BLOCK_BYTES = 64 * 1024, MESSAGE_BYTES = 8192, QUOTED_BYTES = 160 };

// MSVC has no max_align_t.
typedef union {
    long double number;
    long long integer;
    void *pointer;
} Aligned;

// The leak checker follows no pointer in poisoned memory, so `next` is not next to the data.
typedef struct Block {
    struct Block *next;
    Aligned guard[1], data[];
} Block;

typedef struct Deferred {
    struct Deferred *next;
    void (*release)(void *);
    void *object;
} Deferred;

// Shared by a context and its descendants.
typedef struct {
    jmp_buf *handler;
    char message[MESSAGE_BYTES];
    size_t length;
    bool has_file;
} Failure;

struct Context {
    Context *parent, *first_child, *next_sibling;
    Failure *failure;
    Block *blocks;
    char *free_space;
    size_t free_bytes;
    Deferred *deferred;
};

Context *context_create(void) {
    Context *context = calloc(1, sizeof *context);
    Failure *failure = calloc(1, sizeof *failure);
    if (!context || !failure) {
        free(context);
        free(failure);
        return NULL;
    }
    context->failure = failure;
    return context;
}

Context *context_child(Context *parent) {
    Context *child = calloc(1, sizeof *child);
    if (!child)
        fail(parent, NOWHERE, "out of memory");
    *child = (Context){.parent = parent, .next_sibling = parent->first_child, .failure = parent->failure};
    parent->first_child = child;
    return child;
}

static void release_tree(Context *context) {
    for (Context *child = context->first_child, *next; child; child = next) {
        next = child->next_sibling;
        release_tree(child);
    }
    for (Deferred *deferred = context->deferred; deferred; deferred = deferred->next)
        deferred->release(deferred->object);
    for (Block *block = context->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(context);
}

void context_destroy(Context *context) {
    if (!context)
        return;
    if (context->parent) {
        Context **link = &context->parent->first_child;
        while (*link != context)
            link = &(*link)->next_sibling;
        *link = context->next_sibling;
    } else {
        free(context->failure);
    }
    release_tree(context);
}

bool context_try(Context *context, void (*job)(Context *, void *), void *argument) {
    Failure *failure = context->failure;
    jmp_buf handler, *outer = failure->handler;
    failure->handler = &handler;
    if (setjmp(handler)) {
        failure->handler = outer;
        return false;
    }
    job(context, argument);
    failure->handler = outer;
    return true;
}

void context_reading(Context *context, const char *file, void (*job)(Context *, void *), void *argument) {
    if (context_try(context, job, argument))
        return;
    if (!context->failure->has_file)
        fail(context, (Location){file}, "%s", context->failure->message + strlen(LABEL));
    fail_again(context);
}

const char *context_error(const Context *context) {
    return context->failure->message;
}

char *context_cause(Context *context) {
    const char *message = context_error(context), *label = strstr(message, LABEL);
    const char *cause = label ? label + strlen(LABEL) : message;
    return arena_printf(context, "%.*s", (int)strcspn(cause, "\n"), cause);
}

static void say_list(Failure *failure, const char *format, va_list arguments) {
    size_t room = sizeof failure->message - failure->length;
    int length = vsnprintf(failure->message + failure->length, room, format, arguments);
    if (length > 0)
        failure->length += (size_t)length < room ? (size_t)length : room - 1;
}

PRINTF_LIKE(2, 3) static void say(Failure *failure, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say_list(failure, format, arguments);
    va_end(arguments);
}

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

// Quotes the line, or the part of a long line around the column, and puts a caret under the column.
static void quote_line(Failure *failure, Location where) {
    const char *start = where.source;
    for (int line = 1; line < where.line && start; line++) {
        start = strchr(start, '\n');
        start = start ? start + 1 : NULL;
    }
    if (!start)
        return;
    const char *end = start + strcspn(start, "\r\n");
    const char *caret = where.column - 1 < end - start ? start + where.column - 1 : end;
    if (caret - start > QUOTED_BYTES / 2)
        start = caret - QUOTED_BYTES / 2;
    if (end - start > QUOTED_BYTES)
        end = start + QUOTED_BYTES;
    while (start < caret && continues_character(*start))
        start++;
    while (end > caret && continues_character(*end))
        end--;
    say(failure, "\n%.*s\n", (int)(end - start), start);
    for (const char *at = start; at < caret; at++)
        if (!continues_character(*at))
            say(failure, "%c", *at == '\t' ? '\t' : ' ');
    say(failure, "^");
}

char *hide_controls(char *text) {
    for (char *at = text; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f)
            *at = '?';
    return text;
}

void fail(Context *context, Location where, const char *format, ...) {
    // The arguments may point into the previous message, so the new one is composed apart.
    Failure composed = {.handler = context->failure->handler, .has_file = where.file};
    if (where.file && where.line && where.column)
        say(&composed, "%s:%d:%d: ", where.file, where.line, where.column);
    else if (where.file && where.line)
        say(&composed, "%s:%d: ", where.file, where.line);
    else if (where.file)
        say(&composed, "%s: ", where.file);
    say(&composed, LABEL);
    if (where.part)
        say(&composed, "%s: ", where.part);
    va_list arguments;
    va_start(arguments, format);
    say_list(&composed, format, arguments);
    va_end(arguments);
    if (where.source && where.line && where.column)
        quote_line(&composed, where);
    hide_controls(composed.message);
    *context->failure = composed;
    fail_again(context);
}

void fail_again(Context *context) {
    if (context->failure->handler)
        longjmp(*context->failure->handler, 1);
    // A call outside context_try() is a programming error.
    fprintf(stderr, "%s\n", context->failure->message);
    abort();
}

void context_defer(Context *context, void (*release)(void *), void *object) {
    Block *block = malloc(sizeof(Block) + sizeof(Deferred));
    if (!block) {
        release(object);
        fail(context, NOWHERE, "out of memory");
    }
    block->next = context->blocks;
    context->blocks = block;
    Deferred *deferred = (Deferred *)block->data;
    *deferred = (Deferred){context->deferred, release, object};
    context->deferred = deferred;
}

static char *add_block(Context *context, size_t bytes) {
    Block *block = calloc(1, sizeof(Block) + bytes);
    if (!block)
        fail(context, NOWHERE, "out of memory (%zu bytes)", bytes);
    block->next = context->blocks;
    context->blocks = block;
    ASAN_POISON_MEMORY_REGION(block->guard, sizeof block->guard);
    return (char *)block->data;
}

void *arena_allocate(Context *context, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 2 / size)
        fail(context, NOWHERE, "out of memory");
    if (ADDRESS_SANITIZED)
        return add_block(context, count * size);
    size_t bytes = (count * size / sizeof(Aligned) + 1) * sizeof(Aligned);
    if (bytes > BLOCK_BYTES / 4)
        return add_block(context, bytes);
    if (bytes > context->free_bytes) {
        context->free_space = add_block(context, BLOCK_BYTES);
        context->free_bytes = BLOCK_BYTES;
    }
    char *memory = context->free_space;
    context->free_space += bytes;
    context->free_bytes -= bytes;
    return memory;
}

void *arena_copy(Context *context, const void *items, size_t count, size_t size) {
    void *copy = arena_allocate(context, count, size);
    if (count)
        memcpy(copy, items, count * size);
    return copy;
}

char *arena_printf(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(context, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *list_reserve(Context *context, void *items, int count, int *capacity, size_t size) {
    size_t used = (size_t)count * size;
    if (count >= *capacity) {
        if (count > INT_MAX / 2)
            fail(context, NOWHERE, "out of memory");
        *capacity = count < 4 ? 8 : 2 * count;
        char *grown = arena_allocate(context, (size_t)*capacity, size);
        if (count)
            memcpy(grown, items, used);
        ASAN_POISON_MEMORY_REGION(grown + used, (size_t)*capacity * size - used);
        items = grown;
    }
    ASAN_UNPOISON_MEMORY_REGION((char *)items + used, size);
    return items;
}
