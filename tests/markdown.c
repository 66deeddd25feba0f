// The little of Markdown that the manual's tests need.
#include "tests/markdown.h"

#include "ir/system.h"
#include "ir/text.h"

#include <ctype.h>
#include <string.h>

// Returns the next line without its end, or NULL, and moves `rest` and `where` on.
static const char *next_line(Context *context, const char **rest, Location *where) {
    if (!**rest)
        return NULL;
    int length = (int)strcspn(*rest, "\n");
    const char *line = arena_printf(context, "%.*s", length, *rest);
    *rest += length + ((*rest)[length] == '\n');
    where->line++;
    return line;
}

static const char *unindented(const char *line) {
    return line + strspn(line, " ");
}

static const char *anchor_of(Context *context, const char *heading) {
    char *anchor = NEW(context, char, strlen(heading) + 1), *end = anchor;
    for (const char *at = heading + strspn(heading, "# "); *at; at++)
        if (isalnum((unsigned char)*at) || strchr(" -_", *at))
            *end++ = (char)(*at == ' ' ? '-' : tolower((unsigned char)*at));
    return anchor;
}

static void add_links(Context *context, Page *page, const char *line, Location where) {
    bool in_code = false;
    for (const char *at = line; *at; at++) {
        in_code ^= *at == '`';
        if (!in_code && text_starts_with(at, "]("))
            APPEND(context, page->links,
                   (PageLink){where, arena_printf(context, "%.*s", (int)strcspn(at + 2, ")"), at + 2)});
    }
}

// The lines up to the closing fence.
static const char *read_block(Context *context, const char **rest, Location *where) {
    Location opening = *where;
    Text text = {context};
    text_append(&text, "", 0);
    for (const char *line; (line = next_line(context, rest, where));) {
        if (text_starts_with(unindented(line), "```"))
            return text.data;
        text_printf(&text, "%s\n", line);
    }
    fail(context, opening, "this block is not closed");
}

Page page_read(Context *context, const char *path) {
    const char *const mark_start = "<!-- test: ", *rest = file_read(context, path, NOWHERE).data;
    Page page = {0};
    Location where = {path};
    for (const char *line; (line = next_line(context, &rest, &where));) {
        PageBlock block = {where, NULL, "", ""};
        line = unindented(line);
        if (text_starts_with(line, mark_start)) {
            const char *mark = line + strlen(mark_start), *end = strstr(mark, "-->");
            if (!end)
                fail(context, where, "a mark must end on its own line");
            block.mark = arena_printf(context, "%.*s", (int)(end - mark), mark);
            if (text_starts_with(unindented(rest), "```"))
                line = unindented(next_line(context, &rest, &where));
        }
        bool fenced = text_starts_with(line, "```");
        if (fenced) {
            block.language = line + 3;
            block.text = read_block(context, &rest, &where);
        }
        if (fenced || block.mark)
            APPEND(context, page.blocks, block);
        else if (*line == '#')
            APPEND(context, page.anchors, anchor_of(context, line));
        else
            add_links(context, &page, line, where);
    }
    return page;
}
