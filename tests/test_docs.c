// Runs the manual: each fenced block of README.md and docs/*.md is a test, and so are each page's links.
// tests/docs/marks.sh says how a block is marked. KILN_PAGES=docs/models.md tests one page.
// The blocks run build/kiln and build/renderer.
#include "tests/markdown.h"
#include "tests/onnx_writer.h"
#include "tests/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, BLOCK_SECONDS = 600 };

// Files that the manual's commands name, for the reader's own. marks.sh adds the others.
static const char *folder_with_stand_ins(Context *context) {
    const char *folder = temporary_folder(context);
    Tensor photo = tensor_create(context, 3, 32, 18);
    for (size_t i = 0; i < tensor_count(&photo); i++)
        photo.data[i] = (float)(i % 97) / 96;
    write_tensor(context, folder, "photo.png", photo);
    write_tensor(context, folder, "photo.jpg", photo);
    write_tensor(context, folder, "input.npy", photo);

    OnnxWriter *writer = writer_begin(context, 17, "1 3 0 0");
    writer_floats(writer, "first", "4 3 1 1", "0.2 0.4 0.1 0.3 0.25");
    writer_floats(writer, "second", "12 4 1 1", "0.1 0.3 0.2 0.35 0.15");
    writer_node(writer, "Conv", "x first", "conv1");
    writer_node(writer, "Relu", "conv1", "relu");
    writer_node(writer, "Conv", "relu second", "conv2");
    writer_node(writer, "DepthToSpace", "conv2", "y");
    writer_int(writer, "blocksize", 2);
    Bytes network = file_read(context, writer_save(writer), NOWHERE);
    write_bytes(context, folder, "network.onnx", network.data, network.size);
    return folder;
}

typedef struct {
    Context *context;
    const char *folder; // which the blocks of one page share
    PageBlock block;
    const char *skipped; // the reason
} BlockTest;

static void run_block(Context *context, void *argument) {
    BlockTest *test = argument;
    const PageBlock *block = &test->block;
    if (!block->mark)
        fail(context, block->where,
             "this block has no mark. Put one of these on the line above it:\n"
             "    <!-- test: run -->                  for commands\n"
             "    <!-- test: save NAME && CHECK -->   for a file, with a command that reads it\n"
             "    <!-- test: fragment -->             for statements in C or C++\n"
             "    <!-- test: skip REASON -->          if it cannot run in the tests\n"
             "or open it with ```text if it is neither code nor commands. tests/docs/marks.sh has the rest.");
    write_text(context, test->folder, ".test/block", block->text);
    const char *arguments[] = {"bash", "tests/docs/marks.sh", test->folder, block->language, block->mark, NULL};
    Process process = process_run(context, arguments, clock_seconds() + BLOCK_SECONDS);
    if (process.exit_code == SKIPPED)
        test->skipped = process.out;
    else if (process.exit_code != 0)
        fail(context, block->where, "this block %s:\n%s%s", process.stopped ? "did not end" : "failed", process.out,
             process.err);
}

static void check_links(Context *context, void *path) {
    Page page = page_read(context, path);
    for (const PageLink *link = page.links.items; link < page.links.items + page.links.count; link++) {
        if (strstr(link->target, "://"))
            continue;
        int length = (int)strcspn(link->target, "#");
        const char *file =
            length ? path_beside(context, path, arena_printf(context, "%.*s", length, link->target)) : path;
        if (!path_exists(file))
            fail(context, link->where, "there is no %s", file);
        if (!link->target[length])
            continue;
        StringList anchors = page_read(context, file).anchors;
        bool found = false;
        for (int i = 0; i < anchors.count; i++)
            found |= strcmp(anchors.items[i], link->target + length + 1) == 0;
        if (!found)
            fail(context, link->where, "%s has no heading for %s", file, link->target + length);
    }
}

static void the_block_works(void **state) {
    BlockTest *test = *state;
    if (!context_try(test->context, run_block, test))
        fail_test("%s", context_error(test->context));
    if (test->skipped) {
        print_message("%s", test->skipped);
        skip();
    }
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static StringList chosen_pages(Context *context) {
    const char *chosen = getenv("KILN_PAGES");
    StringList pages = {0};
    APPEND(context, pages, chosen ? chosen : "README.md");
    StringList names = chosen ? (StringList){0} : folder_list(context, "docs", ".md");
    for (int i = 0; i < names.count; i++)
        APPEND(context, pages, arena_printf(context, "docs/%s", names.items[i]));
    qsort((void *)pages.items, (size_t)pages.count, sizeof *pages.items, by_name);
    return pages;
}

static void links_lead_somewhere_and_the_readme_lists_every_page(void **state) {
    const char *readme = file_read(*state, "README.md", NOWHERE).data;
    StringList pages = chosen_pages(*state);
    int faults = 0;
    for (const char **page = pages.items; page < pages.items + pages.count; page++) {
        if (!context_try(*state, check_links, (void *)*page) && ++faults)
            print_error("%s\n", context_error(*state));
        if (strcmp(*page, "README.md") != 0 && !strstr(readme, arena_printf(*state, "](%s)", *page)) && ++faults)
            print_error("README.md: error: its table of pages has no link to %s\n", *page);
    }
    assert_int_equal(faults, 0);
}

static void wrong_pages_fail(void **state) {
    const char *folder = temporary_folder(*state);
    const char *const blocks[][2] = {
        {"\n```sh\ntrue\n```\n", "page.md:2: error: this block has no mark"},
        {"<!-- test: run && true -->\n```sh\nfalse\ntrue\n```\n", "this block failed"},
        {"<!-- test: run -->\n```sh\nkiln inspect absent.json | cat\n```\n", "absent.json"},
        {"<!-- test: prints -->\n```text\nnever printed\n```\n", "not printed: never printed"},
        {"<!-- test: fragment -->\n```c\nunknown_function();\n```\n", "unknown_function"}};
    for (int i = 0; i < COUNT_OF(blocks); i++) {
        Page page = page_read(*state, write_text(*state, folder, "page.md", blocks[i][0]));
        assert_fails(*state, run_block, &(BlockTest){*state, folder, page.blocks.items[0]}, blocks[i][1]);
    }
    const char *const links[][2] = {{"`a[0](b)` [a](absent.md)\n", "absent.md"},
                                    {"# A `b`\n[a](#a-b) [b](page.md#b)\n", "no heading for #b"}};
    for (int i = 0; i < COUNT_OF(links); i++)
        assert_fails(*state, check_links, (void *)write_text(*state, folder, "page.md", links[i][0]), links[i][1]);
}

static void test_pages(Context *context, void *failures) {
    LIST(struct CMUnitTest) tests = {0};
    APPEND(context, tests, (struct CMUnitTest)CONTEXT_TEST(wrong_pages_fail));
    APPEND(context, tests, (struct CMUnitTest)CONTEXT_TEST(links_lead_somewhere_and_the_readme_lists_every_page));
    StringList pages = chosen_pages(context);
    for (int i = 0; i < pages.count; i++) {
        Page page = page_read(context, pages.items[i]);
        const char *folder = folder_with_stand_ins(context);
        for (const PageBlock *block = page.blocks.items; block < page.blocks.items + page.blocks.count; block++) {
            if (!block->mark && strcmp(block->language, "text") == 0)
                continue;
            BlockTest test = {context, folder, *block};
            APPEND(context, tests,
                   (struct CMUnitTest){arena_printf(context, "%s:%d", block->where.file, block->where.line),
                                       the_block_works, .initial_state = COPY(context, BlockTest, &test, 1)});
        }
    }
    *(int *)failures = _cmocka_run_group_tests("docs", tests.items, (size_t)tests.count, NULL, NULL);
}

int main(void) {
    Context *context = context_create();
    int failures = 1;
    if (context && !context_try(context, test_pages, &failures))
        fprintf(stderr, "%s\n", context_error(context));
    context_destroy(context);
    return failures != 0;
}
