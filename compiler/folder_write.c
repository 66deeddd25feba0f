// Replaces what an earlier compile left on the disk, so that no reader takes a mixture of the two for a whole.
#include "compiler/folder_format.h"

#include <string.h>

typedef struct {
    const char *path;
    StringList files;
} Earlier;

static void read_earlier_files(Context *context, void *argument) {
    Earlier *earlier = argument;
    const Manifest *manifest = schema_json_read(context, &manifest_schema, earlier->path, FOLDER_VERSION);
    for (int i = 0; i < manifest->files.count; i++)
        APPEND(context, earlier->files, manifest->files.items[i]);
}

// Whatever an edited manifest lists, only the model's headers and what is below its own folder can go. On Windows a
// backslash could lead out of it.
static void remove_stale_file(Context *context, const char *folder, const char *manifest, const char *listed) {
    size_t length = strlen(manifest) - strlen(MANIFEST_EXTENSION);
    int climbs;
    if (strcmp(folder_simplify_path(context, listed, &climbs), listed) != 0 || strncmp(listed, manifest, length) != 0 ||
        strchr(listed + length, '\\') ||
        (listed[length] != '/' && strcmp(listed + length, folder_header_extension(HEADER_VULKAN)) != 0 &&
         strcmp(listed + length, folder_header_extension(HEADER_NEUTRAL)) != 0))
        return;
    char *path = arena_printf(context, "%s/%s", folder, listed), *slash;
    while ((path_remove(path) || !path_exists(path)) && (slash = strrchr(path + strlen(folder) + 1, '/')))
        *slash = 0;
}

// The headers go beside the user's own files, where upscale.json may well meet a hand-written upscale.h.
static void spare_foreign_header(Context *context, const char *folder, const char *name, StringList earlier) {
    if (strchr(name, '/') || !path_has_extension(name, ".h"))
        return;
    for (int i = 0; i < earlier.count; i++)
        if (strcmp(earlier.items[i], name) == 0)
            return;
    const char *path = arena_printf(context, "%s/%s", folder, name);
    if (!path_is_folder(path) && file_size(path) && !strstr(file_read(context, path, NOWHERE).data, C_HEADER_MARK))
        fail(context, (Location){path},
             "the model's header would replace this file, which Kiln did not write; move it, or choose another folder");
}

typedef struct {
    const char *folder;
    FileList files;
} Writing;

static void remove_drafts(void *folder) {
    folder_remove(folder);
}

static void replace_files(Context *context, const File *files, int count, const char *drafts_folder, File unfinished) {
    folder_remove(drafts_folder);
    context_defer(context, remove_drafts, (void *)drafts_folder);
    Drafts drafts = drafts_write(context, files, count, drafts_folder);
    if (!drafts.count)
        return;
    Drafts mark = drafts_write(context, &unfinished, 1, arena_printf(context, "%s/mark", drafts_folder));
    for (int i = 0; i < drafts.count; i++)
        folder_create(context, path_beside(context, drafts.items[i].destination, ""));
    drafts_commit(context, mark);
    drafts_commit(context, drafts);
}

static void write_folder(Context *context, void *argument) {
    const char *folder = ((Writing *)argument)->folder;
    FileList files = ((Writing *)argument)->files;
    folder_create(context, folder);
    folder_lock(context, folder);
    File *placed = COPY(context, File, files.items, files.count);
    Table current = {context};
    for (int i = 0; i < files.count; i++) {
        table_set(&current, placed[i].path, strlen(placed[i].path), 0);
        placed[i].path = arena_printf(context, "%s/%s", folder, placed[i].path);
    }
    File manifest = placed[files.count - 1], unfinished = manifest;
    unfinished.path = manifest_sibling(context, manifest.path, "unfinished");
    // Without a manifest that can be read, nothing is known to be stale.
    Earlier earlier = {manifest.path};
    context_try(context, read_earlier_files, &earlier);
    earlier.path = unfinished.path;
    context_try(context, read_earlier_files, &earlier);
    for (int i = 0; i < files.count; i++)
        spare_foreign_header(context, folder, files.items[i].path, earlier.files);

    replace_files(context, placed, files.count, manifest_sibling(context, manifest.path, "drafts"), unfinished);
    for (int i = 0; i < earlier.files.count; i++)
        if (table_get(&current, earlier.files.items[i], strlen(earlier.files.items[i])) < 0)
            remove_stale_file(context, folder, files.items[files.count - 1].path, earlier.files.items[i]);
    path_remove(unfinished.path);
}

void folder_write(Context *context, const char *folder, FileList files) {
    Context *scratch = context_child(context); // its end removes the drafts and unlocks the folder
    bool written = context_try(scratch, write_folder, &(Writing){folder, files});
    context_destroy(scratch);
    if (!written)
        fail_again(context);
}
