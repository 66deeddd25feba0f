// Files, paths and processes: the part that is the same on every system.
#include "ir/system_calls.h"

#include <errno.h>
#include <string.h>

_Noreturn static void fail_to_read(Context *context, const char *path, Location named_at, const char *cause) {
    if (named_at.file)
        fail(context, named_at, "cannot read '%s': %s", path, cause);
    fail(context, (Location){.file = path}, "cannot read the file: %s", cause);
}

Bytes file_read(Context *context, const char *path, Location named_at) {
    PathStatus status = system_status(path);
    if (status.kind == PATH_MISSING)
        fail_to_read(context, path, named_at, strerror(errno));
    if (status.kind != PATH_FILE)
        fail_to_read(context, path, named_at, "it is not a regular file");
    if (status.size > MAX_FILE_BYTES)
        fail_to_read(context, path, named_at, "it is larger than the limit of 1 GiB");
    size_t size = (size_t)status.size;
    char *data = NEW(context, char, size + 1);
    FILE *file = system_open(path, false);
    if (!file)
        fail_to_read(context, path, named_at, strerror(errno));
    bool whole = fread(data, 1, size, file) == size;
    fclose(file);
    if (!whole)
        fail_to_read(context, path, named_at, "it ended early");
    return (Bytes){data, size};
}

uint64_t file_size(const char *path) {
    return system_status(path).size;
}

static bool file_holds(const File *file) {
    PathStatus status = system_status(file->path);
    if (status.kind != PATH_FILE || status.size != file->size)
        return false;
    FILE *stream = system_open(file->path, false);
    if (!stream)
        return false;
    char chunk[16384];
    size_t at = 0, count;
    while ((count = fread(chunk, 1, sizeof chunk, stream)) > 0 && count <= file->size - at &&
           memcmp(chunk, (const char *)file->data + at, count) == 0)
        at += count;
    fclose(stream);
    return at == file->size;
}

// Returns the cause of a failure, or NULL.
static const char *write_draft(const File *file, const char *draft) {
    PathStatus status = system_status(file->path);
    if (status.kind != PATH_MISSING && status.kind != PATH_FILE)
        return "it exists and is not a regular file";
    FILE *stream = system_open(draft, true);
    bool whole = stream && (file->size == 0 || fwrite(file->data, 1, file->size, stream) == file->size);
    return stream && fclose(stream) == 0 && whole ? NULL : strerror(errno);
}

_Noreturn static void fail_to_write(Context *context, const char *path, const char *cause, Drafts drafts) {
    for (int i = 0; i < drafts.count; i++)
        path_remove(drafts.items[i].path);
    fail(context, (Location){.file = path}, "cannot write the file: %s", cause);
}

Drafts drafts_write(Context *context, const File *files, int count, const char *folder) {
    Drafts drafts = {0};
    for (int i = 0; i < count; i++) {
        if (file_holds(&files[i]))
            continue;
        if (folder && !drafts.count)
            folder_create(context, folder);
        const char *path = folder ? arena_printf(context, "%s/%d", folder, i)
                                  : arena_printf(context, "%s.%ld.tmp", files[i].path, system_process_id());
        APPEND(context, drafts, (Draft){path, files[i].path});
        const char *cause = write_draft(&files[i], path);
        if (cause)
            fail_to_write(context, files[i].path, cause, drafts);
    }
    return drafts;
}

void drafts_commit(Context *context, Drafts drafts) {
    for (int i = 0; i < drafts.count; i++)
        if (!system_rename(drafts.items[i].path, drafts.items[i].destination))
            fail_to_write(context, drafts.items[i].destination, strerror(errno), drafts);
}

void files_write(Context *context, const File *files, int count) {
    drafts_commit(context, drafts_write(context, files, count, NULL));
}

void file_write(Context *context, const char *path, const void *data, size_t size) {
    files_write(context, &(File){path, data, size}, 1);
}

void folder_create(Context *context, const char *path) {
    // The server in \\server\share is not a folder.
    int start = strspn(path, "\\") == 2 ? 2 + (int)strcspn(path + 2, SEPARATORS) : 0;
    for (int length = start && path[start] ? start + 1 : 1; path[length - 1]; length++) {
        if (!strchr(SEPARATORS, path[length]))
            continue;
        const char *folder = arena_printf(context, "%.*s", length, path);
        int cause = system_make_folder(folder) ? 0 : errno;
        if (!path_is_folder(folder))
            fail(context, (Location){.file = folder}, "cannot make the folder: %s", strerror(cause));
    }
}

static void remove_deferred(void *path) {
    folder_remove(path);
}

const char *temporary_folder(Context *context) {
    const char *path = system_make_temporary_folder(context);
    context_defer(context, remove_deferred, (void *)path);
    return path;
}

bool path_exists(const char *path) {
    return system_status(path).kind != PATH_MISSING;
}

bool path_is_folder(const char *path) {
    return system_status(path).kind == PATH_FOLDER;
}

// Unlike tolower(), it ignores the locale.
static int lower_case(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static const char *file_name(const char *path) {
    for (const char *at = path; *at; at++)
        if (*at == '/' || *at == '\\')
            path = at + 1;
    return path;
}

bool path_is_absolute(const char *path) {
    int drive = lower_case(path[0]);
    return path[0] == '/' || strncmp(path, "\\\\", 2) == 0 || (drive >= 'a' && drive <= 'z' && path[1] == ':');
}

const char *path_beside(Context *context, const char *file, const char *relative) {
    bool absolute = path_is_absolute(relative);
    return arena_printf(context, "%.*s%s", absolute ? 0 : (int)(file_name(file) - file), file, relative);
}

const char *path_stem(Context *context, const char *path) {
    const char *name = file_name(path), *dot = strrchr(name, '.');
    return arena_printf(context, "%.*s", dot && dot > name ? (int)(dot - name) : (int)strlen(name), name);
}

bool path_has_extension(const char *path, const char *extension) {
    size_t length = strlen(path), wanted = strlen(extension);
    for (size_t i = 0; i < wanted; i++)
        if (length < wanted || lower_case(path[length - wanted + i]) != extension[i])
            return false;
    return true;
}

Process process_run(Context *context, const char *const *arguments, double deadline) {
    const char *folder = temporary_folder(context);
    const char *out = arena_printf(context, "%s/out", folder), *err = arena_printf(context, "%s/err", folder);
    Process process = system_run(context, arguments, out, err, deadline);
    if (process.err)
        return (Process){127, "", arena_printf(context, "cannot start '%s': %s", arguments[0], process.err)};
    process.out = file_read(context, out, NOWHERE).data;
    process.err = file_read(context, err, NOWHERE).data;
    return process;
}
