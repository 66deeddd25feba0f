// What test programs share: cmocka, temporary files, running programs, and expected failures.
// Tests run in the repository's root.
#ifndef KILN_TESTS_SUPPORT_H
#define KILN_TESTS_SUPPORT_H

#include "ir/system.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
// cmocka's fail() would hide Kiln's. Use fail_test().
#undef fail
#undef fail_msg

// A row of a cmocka table. The test's `*state` is a fresh Context, destroyed afterwards. If KILN_KEEP_FILES is
// set, it is not, and so its temporary files stay.
#define CONTEXT_TEST(function) cmocka_unit_test_setup_teardown(function, test_context_create, test_context_destroy)
int test_context_create(void **state);
int test_context_destroy(void **state);

_Noreturn void fail_test(const char *format, ...) PRINTF_LIKE(1, 2);
void assert_contains(const char *text, const char *part);
// `job` must fail() with a message that contains `part`. Returns the message.
const char *assert_fails(Context *context, void (*job)(Context *, void *), void *argument, const char *part);

// These make the folders that `name` needs, and return the file's path.
const char *write_bytes(Context *context, const char *folder, const char *name, const void *data, size_t size);
const char *write_text(Context *context, const char *folder, const char *name, const char *text);
// The path of a file in ../shared, which holds other people's models and images. Skips the test if it is absent.
const char *shared_path(Context *context, const char *relative);

typedef Process Outcome;

// Runs a program without a shell. `arguments` ends with NULL.
Outcome run_program(Context *context, const char *const *arguments);
#define RUN(context, ...) run_program(context, (const char *const[]){__VA_ARGS__, NULL})
#define RUN_KILN(context, ...) RUN(context, "build/kiln", __VA_ARGS__)
// Shows what the program printed if its exit code is another. Returns `outcome`.
Outcome assert_exit(Outcome outcome, int exit_code);

#endif
