// Reads what the tests need of a page of the manual: its fenced blocks, links and headings.
#ifndef KILN_TESTS_MARKDOWN_H
#define KILN_TESTS_MARKDOWN_H

#include "ir/context.h"

typedef struct {
    Location where;
    const char *mark;     // the command in the `<!-- test: COMMAND -->` just above the block, or NULL
    const char *language; // may be empty
    const char *text;     // empty for a mark with no block below it
} PageBlock;

typedef struct {
    Location where;
    const char *target;
} PageLink;

typedef struct {
    LIST(PageBlock) blocks;
    LIST(PageLink) links;
    StringList anchors; // as GitHub makes them from the headings
} Page;

Page page_read(Context *context, const char *path);

#endif
