// Every call to the operating system, on POSIX and Windows. Paths are UTF-8.
#ifndef KILN_IR_SYSTEM_H
#define KILN_IR_SYSTEM_H

#include "ir/context.h"

enum { MAX_FILE_BYTES = 1 << 30 };

typedef struct {
    const char *data; // followed by a zero byte
    size_t size;
} Bytes;

typedef struct {
    const char *path;
    const void *data;
    size_t size;
} File;

typedef LIST(File) FileList;

// A file that has been written under another name.
typedef struct {
    const char *path, *destination;
} Draft;

typedef LIST(Draft) Drafts;

// Fails at `named_at`, the place that names the file, or at the file itself if that is NOWHERE.
Bytes file_read(Context *context, const char *path, Location named_at);
// In bytes; 0 if there is no such file.
uint64_t file_size(const char *path);
// Replaces the file in one step, so that a reader or a crash sees the old bytes or the new. A file that already holds
// these bytes is not touched, which spares whatever is built from it. Its folder must exist.
void file_write(Context *context, const char *path, const void *data, size_t size);
// Likewise, and replaces no file until all have been written. Their paths differ.
void files_write(Context *context, const File *files, int count);
// The two halves of files_write(). The drafts go in `folder`, which is made if there are any, or with NULL beside their
// destinations. Either half removes them if it fails.
Drafts drafts_write(Context *context, const File *files, int count, const char *folder);
void drafts_commit(Context *context, Drafts drafts);
// Removes a file or an empty folder, and returns whether it did.
bool path_remove(const char *path);
// The names in a folder that end with `extension`, in no particular order.
StringList folder_list(Context *context, const char *path, const char *extension);
// Makes the folder and any missing parents.
void folder_create(Context *context, const char *path);
// Removes the folder, if it is there, with all that it holds. Does not follow links.
void folder_remove(const char *path);
// Waits until no one else has the folder locked, then locks it until the context is destroyed or the process ends. Does
// nothing on a file system without locks.
void folder_lock(Context *context, const char *path);
// A new empty folder, which is removed with all that it holds when the context is destroyed.
const char *temporary_folder(Context *context);
bool path_exists(const char *path);
bool path_is_folder(const char *path);

bool path_is_absolute(const char *path);
// The absolute path, without links or dots. Fails if there is nothing there.
const char *path_resolve(Context *context, const char *path);
// `relative` as seen from the folder that holds `file`. An absolute path is kept.
const char *path_beside(Context *context, const char *file, const char *relative);
// The file's name without its folder and extension.
const char *path_stem(Context *context, const char *path);
// `extension` is in lower case, with its dot; the path's may be in either case.
bool path_has_extension(const char *path, const char *extension);

typedef void (*Function)(void);

// Loads a shared library for the rest of the process's life. NULL if it or the function is missing.
Function library_function(const char *library, const char *name);
// For main() to call first. Returns its arguments in UTF-8, and makes a limit on file size an error, not a signal.
StringList program_begin(Context *context, int count, char **arguments);

// Seconds since an arbitrary moment. Never goes back.
double clock_seconds(void);

typedef struct {
    int exit_code; // 128 + the signal, if one ended it; 127 if it could not be started
    const char *out, *err;
    bool stopped; // by the deadline or an interrupt
} Process;

// Runs a program without a shell, and waits. `arguments` ends with NULL. At the deadline, which is in clock_seconds(),
// or at a held interrupt, the program is killed with its children.
Process process_run(Context *context, const char *const *arguments, double deadline);
// The first arguments of a process that runs a shell command. Any that are added reach the command as plain words.
StringList shell_command(Context *context, const char *command);

// Makes Ctrl+C and other requests to end wait, in this thread and those that it starts, until they are released.
void interrupts_hold(void);
bool interrupt_is_pending(void);
void interrupts_release(void);

#endif
