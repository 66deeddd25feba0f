// What test programs share.
#include "tests/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int test_context_create(void **state) {
    *state = context_create();
    return *state ? 0 : -1;
}

int test_context_destroy(void **state) {
    if (!getenv("KILN_KEEP_FILES"))
        context_destroy(*state);
    return 0;
}

void fail_test(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _fail(__FILE__, __LINE__);
    abort();
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_test("expected \"%s\" in:\n%s", part, text);
}

const char *assert_fails(Context *context, void (*job)(Context *, void *), void *argument, const char *part) {
    if (context_try(context, job, argument))
        fail_test("expected a failure with \"%s\", but it succeeded", part);
    assert_contains(context_error(context), part);
    return arena_printf(context, "%s", context_error(context));
}

const char *write_bytes(Context *context, const char *folder, const char *name, const void *data, size_t size) {
    const char *path = arena_printf(context, "%s/%s", folder, name);
    folder_create(context, path_beside(context, path, ""));
    file_write(context, path, data, size);
    return path;
}

const char *write_text(Context *context, const char *folder, const char *name, const char *text) {
    return write_bytes(context, folder, name, text, strlen(text));
}

const char *shared_path(Context *context, const char *relative) {
    const char *path = arena_printf(context, "../shared/%s", relative);
    if (!path_exists(path)) {
        print_message("%s is absent\n", path);
        skip();
    }
    return path;
}

Outcome run_program(Context *context, const char *const *arguments) {
    return process_run(context, arguments, INFINITY);
}

Outcome assert_exit(Outcome outcome, int exit_code) {
    if (outcome.exit_code != exit_code)
        fail_test("exit code %d, expected %d:\n%s%s", outcome.exit_code, exit_code, outcome.out, outcome.err);
    return outcome;
}
