// Writes depfiles with the escapes that GNU Make, Ninja and CMake have in common.
#include "cli/depfile.h"

#include "ir/system.h"
#include "ir/text.h"

#include <string.h>

static void append_name(Text *text, const char *name) {
    size_t length = strlen(name);
    if (strpbrk(name, "\t\r\n") || name[length - 1] == '\\')
        fail(text->context, (Location){name},
             "a depfile cannot hold a name with a tab, a line break or a final backslash");
    size_t slashes = 0;
    for (size_t i = 0; i < length; i++) {
        bool after_drive = i == 1 && path_is_absolute(name);
        if (name[i] == ' ') // only here do backslashes escape each other
            text_append(text, name + i - slashes, slashes);
        if (name[i] == ' ' || name[i] == '#' || (name[i] == ':' && !after_drive))
            text_append(text, "\\", 1);
        text_printf(text, "%s%c", name[i] == '$' ? "$" : "", name[i]);
        slashes = name[i] == '\\' ? slashes + 1 : 0;
    }
}

void depfile_write(Context *context, const char *path, const char *target, StringList dependencies) {
    Text text = {context};
    append_name(&text, target);
    text_printf(&text, ":");
    for (int i = 0; i < dependencies.count; i++) {
        text_printf(&text, " \\\n  ");
        append_name(&text, dependencies.items[i]);
    }
    text_printf(&text, "\n");
    // Empty rules, so that Make compiles again rather than stops when one of the files has gone.
    for (int i = 0; i < dependencies.count; i++) {
        append_name(&text, dependencies.items[i]);
        text_printf(&text, ":\n");
    }
    folder_create(context, path_beside(context, path, ""));
    file_write(context, path, text.data, text.length);
}
