// What system.c needs from system_posix.c or system_windows.c, besides the functions of system.h that they define.
// These set errno when they fail.
#ifndef KILN_IR_SYSTEM_CALLS_H
#define KILN_IR_SYSTEM_CALLS_H

#include "ir/system.h"

#include <stdio.h>

#ifdef _WIN32
#define SEPARATORS "/\\"
#else
#define SEPARATORS "/"
#endif

typedef struct {
    enum { PATH_MISSING, PATH_FILE, PATH_FOLDER, PATH_OTHER } kind;
    uint64_t size;
} PathStatus;

// Follows links.
PathStatus system_status(const char *path);
// In binary mode.
FILE *system_open(const char *path, bool writing);
// Replaces any file at `to`, in one step.
bool system_rename(const char *from, const char *to);
bool system_make_folder(const char *path);
// Makes a new empty folder among the system's temporary files.
const char *system_make_temporary_folder(Context *context);
long system_process_id(void);
// process_run() up to the reading of the two files that the program prints to. Sets `err` if it could not be started.
Process system_run(Context *context, const char *const *arguments, const char *out, const char *err, double deadline);

#endif
