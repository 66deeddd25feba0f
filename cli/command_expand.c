// `kiln expand`: writes a model as files that its author can edit.
#include "cli/commands.h"

#include "compiler/expand/expand.h"

#include <stdio.h>
#include <string.h>

// What is there may be an earlier expansion with edits in it, or the model itself.
static void refuse_to_replace(Context *context, const File *file) {
    if (!path_exists(file->path))
        return;
    Bytes old = file_read(context, file->path, NOWHERE);
    if (old.size != file->size || memcmp(old.data, file->data, old.size) != 0)
        fail(context, (Location){file->path}, "this file exists and would change; remove it, or choose another folder");
}

int command_expand(Context *context, const Options *options) {
    if (options->outputs.count != 1)
        fail(context, NOWHERE, "give one folder to write to, with -o DIR");
    FileList files = expand_model(context, options->model, options->outputs.items[0]);
    for (int i = 0; i < files.count; i++)
        refuse_to_replace(context, &files.items[i]);
    folder_create(context, options->outputs.items[0]);
    files_write(context, files.items, files.count);
    for (int i = 0; i < files.count; i++)
        puts(files.items[i].path);
    return EXIT_OK;
}
