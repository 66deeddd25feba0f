// What a build system relies on: depfiles, the platforms' compilers, and output that survives a kill or a full disk.
#define _POSIX_C_SOURCE 200809L
#include "tests/support.h"

#include "cli/image.h"
#include "compiler/folder.h"
#include "compiler/kiln.h"
#include "tests/onnx_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    Context *context;
    const char *home;
    const char *art; // relative to `home`: the model's folder
} Project;

static const char *const sources[] = {"net.json",   "base.json",    "w.bin",         "twice.px",
                                      "model.onnx", "outside.data", "schedule.json", "sample.npy"};

static void write_weights(const Project *project, const char *name, float value) {
    write_bytes(project->context, project->home, arena_printf(project->context, "%s/%s", project->art, name),
                (float[]){value, value}, 2 * sizeof value);
}

// Runs a script in the project's folder, with `kiln` on the path and the model's folder in $art.
static Outcome shell(const Project *project, const char *script) {
    Context *context = project->context;
    return RUN(context, "sh", "-ec",
               arena_printf(context, "PATH=$PWD/build:$PATH; cd \"$1\"; export art=\"$2\"\n%s", script), "sh",
               project->home, project->art);
}

static const char *succeed(const Project *project, const char *script) {
    return assert_exit(shell(project, script), 0).out;
}

// A model with one file of each kind.
static Project create_project(Context *context, const char *art) {
    Project project = {context, temporary_folder(context), art};
    const char *folder = arena_printf(context, "%s/%s", project.home, art);
    write_text(context, folder, "net.json", "{\"base\": \"base.json\"}");
    write_text(context, folder, "base.json",
               "{\"version\": 1, \"weights\": \"w.bin\", \"sources\": [\"twice.px\"],\n"
               " \"inputs\": [{\"name\": \"in\", \"channels\": 1}], \"outputs\": [{\"name\": \"c\"}],\n"
               " \"layers\": [{\"name\": \"a\", \"type\": \"conv\", \"channels\": 1, \"size\": 1},\n"
               "  {\"name\": \"b\", \"type\": \"onnx\", \"file\": \"model.onnx\", \"inputs\": [\"a\"]},\n"
               "  {\"name\": \"c\", \"type\": \"pixel\", \"function\": \"twice\", \"arguments\": [\"b\"]}]}");
    write_text(context, folder, "twice.px", "float twice(image x) { return 2.0 * read(x); }");
    write_weights(&project, "w.bin", 0.5f);
    OnnxWriter *writer = writer_begin(context, 17, "1 1 0 0");
    writer->folder = folder;
    writer_make_external(writer, writer_floats(writer, "w", "1 1 1 1", "1"), "outside.data", "0");
    writer_node(writer, "Conv", "x w", "y");
    writer_save(writer);
    write_weights(&project, "outside.data", 0.25f);
    image_write(context, arena_printf(context, "%s/sample.npy", folder),
                &(Image){IMAGE_NPY, {1, 1, 1, (float[]){2}}, 32}, LAYOUT_NCHW);
    succeed(&project, "kiln compile \"$art/net.json\" -o first --profile portable\n"
                      "mv first/net/portable/schedule.json \"$art\"; rm -r first");
    return project;
}

#define COMPILE "kiln compile \"$art/net.json\" -o out --profile portable "

// Depfiles.

static void make_and_ninja_rebuild_for_every_file_whatever_its_name(void **state) {
    Project project = create_project(*state, "my art #1 $HOME (d\xc3\xa9j\xc3\xa0) a:b [x] 50%, c\\ d");
    write_text(*state, project.home, "compile.sh",
               COMPILE "--quiet --schedule \"$art/schedule.json\" --calibrate \"in=$art/sample.npy\" \"$@\"\n");
    write_text(*state, project.home, "build.ninja",
               "rule kiln\n  command = sh compile.sh --depfile deps/ninja.d\n  depfile = deps/ninja.d\n  restat = 1\n"
               "build out/net.kiln.json: kiln\n");
    write_text(*state, project.home, "Makefile",
               "stamp:\n\tsh compile.sh --depfile make.d --depfile-target $@ && touch $@\n-include make.d\n");
    succeed(&project, "touch -d '1 hour ago' \"$art\"/*; ninja; make");
    for (int i = 0; i < COUNT_OF(sources); i++) {
        assert_contains(succeed(&project, "ninja -n; make -q"), "no work to do");
        succeed(&project, arena_printf(*state, "touch -d '1 hour' \"$art/%s\"", sources[i]));
        assert_contains(succeed(&project, "ninja -n"), "compile.sh");
        assert_exit(shell(&project, "make -q"), 1);
        succeed(&project, "touch -d '1 hour ago' \"$art\"/*");
    }
}

static void make_goes_on_when_a_listed_file_has_gone(void **state) {
    Project project = create_project(*state, "my art");
    write_text(*state, project.home, "Makefile", "out/net.kiln.json:\n\techo again\ninclude d\n");
    assert_string_equal(succeed(&project, COMPILE "--depfile d; rm \"$art/w.bin\"; make -s"), "again\n");
}

static void a_depfile_lists_kept_plans_but_never_its_own_output(void **state) {
    Project project = create_project(*state, "art");
    succeed(&project, COMPILE "--weights external; cp -r out shipped");
    assert_contains(succeed(&project, COMPILE "--keep shipped --depfile d; cat d"), "shipped/net/portable/plan.json");
    const char *rule = succeed(&project, COMPILE "--keep ./out --depfile d; cat d");
    assert_contains(rule, "out/net.kiln.json: \\\n  art/net.json \\\n");
    assert_null(strstr(rule, "./out"));
}

static void a_depfile_lists_an_image_without_its_choice_of_channels(void **state) {
    Project project = create_project(*state, "art");
    image_write(*state, arena_printf(*state, "%s/art/sample.exr", project.home),
                &(Image){IMAGE_EXR, {3, 1, 1, (float[]){1, 2, 3}}, 32}, LAYOUT_NCHW);
    for (int i = 0; i < 2; i++) // the second compile also compares each name with the depfile's own
        assert_contains(succeed(&project, COMPILE "--calibrate art/sample.exr:G --depfile d; cat d"),
                        "\n  art/sample.exr\n");
}

static void a_depfile_that_cannot_be_written_stops_the_compile(void **state) {
    Project project = create_project(*state, "two\nlines");
    assert_contains(assert_exit(shell(&project, COMPILE "--depfile d"), 2).err, "a depfile cannot hold");
    assert_contains(assert_exit(shell(&project, COMPILE "--depfile \"$art/w.bin\""), 2).err, "would replace");
    succeed(&project, "test ! -e out; test ! -e d");
}

// The platforms' compilers.

static void shader_compilers_get_each_kernel_and_may_fail(void **state) {
    Project project = create_project(*state, "art");
    // Writes its options, then its source.
    write_text(*state, project.home, "my tool",
               "while [ $# -gt 2 ]; do all=\"$all $1\"; shift; done\n"
               "{ echo \"$all\"; cat \"$2\"; } >\"$1\"\n");
    succeed(&project,
            COMPILE "--profile fp16 --no-fuse --target hlsl,msl --dxc 'sh my\\ tool' --metal 'sh my\\ tool -g'\n"
                    "for file in out/net/*/*.hlsl; do sed 1d ${file%hlsl}cso | cmp - $file; done\n"
                    "cat out/net/fp16/*.metal >joined; sed 1d out/net/fp16/kernels.metallib | cmp - joined");
    assert_string_equal(
        succeed(&project, "head -qn1 out/net/portable/k0*.cso out/net/fp16/k0*.cso out/net/fp16/*.metallib"),
        " -T cs_6_0 -Fo\n -T cs_6_2 -enable-16bit-types -Fo\n -g -o\n");
    succeed(&project, "cp -r out before");
    const char *message = assert_exit(shell(&project, COMPILE "--target hlsl --dxc 'echo too long >&2; false'"), 2).err;
    assert_contains(message, ".cso (exit code 1):\ntoo long");
    assert_contains(assert_exit(shell(&project, COMPILE "--target msl --metal true"), 2).err, "did not make");
    succeed(&project, "diff -r before out\n" COMPILE "--target hlsl; test -z \"$(find out -name '*.cso')\"");
}

// Faults while writing. The linker sends calls of fclose() and rename() to the two functions below.

typedef struct {
    int closes, renames; // the call that goes wrong, from 1; 0 for none
    bool kills;          // or else the disk is full
} Fault;

static Fault fault;

static bool goes_wrong(int *countdown) {
    if (!*countdown || --*countdown)
        return false;
    if (fault.kills)
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

int __real_fclose(FILE *stream);
int __wrap_fclose(FILE *stream);
int __wrap_fclose(FILE *stream) {
    bool writes = (fcntl(fileno(stream), F_GETFL) & O_ACCMODE) == O_WRONLY;
    int result = __real_fclose(stream);
    return writes && goes_wrong(&fault.closes) ? EOF : result;
}

int __wrap_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to) {
    return goes_wrong(&fault.renames) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

static void release_compilation(void *compilation) {
    kiln_compilation_destroy(compilation);
}

// Also writes it into the project's folder `name`.
static kiln_compilation *compile_version(const Project *project, const char *name, const char *profile, float weight) {
    write_weights(project, "w.bin", weight);
    kiln_compilation *compilation =
        kiln_compile(&(kiln_compile_info){arena_printf(project->context, "%s/%s/net.json", project->home, project->art),
                                          .profiles = &profile, .profile_count = 1});
    context_defer(project->context, release_compilation, compilation);
    assert_true(kiln_compilation_write(compilation, arena_printf(project->context, "%s/%s", project->home, name)));
    return compilation;
}

static pid_t start_writing(kiln_compilation *compilation, const char *folder, Fault wanted) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        fault = wanted;
        _exit(kiln_compilation_write(compilation, folder) ? 0 : 2);
    }
    return child;
}

static bool finishes(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    return status == 0;
}

static void read_folder(Context *context, void *path) {
    folder_read(context, path, TARGET_SPIRV);
}

static void a_full_disk_or_a_kill_while_writing_leaves_the_earlier_output(void **state) {
    Project project = create_project(*state, "art");
    kiln_compilation *old = compile_version(&project, "old", "portable", 1);
    kiln_compilation *new = compile_version(&project, "new", "fp16", 2);
    const char *out = arena_printf(*state, "%s/out", project.home);
    int call = 1;
    for (;; call++) {
        assert_true(kiln_compilation_write(old, out));
        fault = (Fault){.closes = call};
        if (kiln_compilation_write(new, out))
            break;
        assert_contains(new->error, "error: cannot write the file: No space left on device");
        succeed(&project, "diff -r old out");
        assert_false(finishes(start_writing(new, out, (Fault){.closes = call, .kills = true})));
        succeed(&project, "diff -r -x net.kiln.drafts old out");
    }
    fault = (Fault){0};
    assert_true(call > 8);
    succeed(&project, "diff -r new out");
}

static void a_kill_while_renaming_is_noticed_and_repaired(void **state) {
    Project project = create_project(*state, "art");
    kiln_compilation *old = compile_version(&project, "out", "portable", 1);
    kiln_compilation *new = compile_version(&project, "new", "fp16", 2);
    char *out = arena_printf(*state, "%s/out", project.home);
    succeed(&project, "cp -r out old");
    int call = 2; // the first one puts the mark in place
    for (; !finishes(start_writing(new, out, (Fault){.renames = call, .kills = true})); call++) {
        assert_fails(*state, read_folder, out, "a compile was stopped");
        assert_true(kiln_compilation_write(old, out));
        succeed(&project, "diff -r old out");
    }
    assert_true(call > 8);
}

static void compiles_at_once_take_turns(void **state) {
    Project project = create_project(*state, "art");
    kiln_compilation *versions[] = {compile_version(&project, "a", "portable", 1),
                                    compile_version(&project, "b", "fp16", 2)};
    pid_t children[8];
    for (int i = 0; i < COUNT_OF(children); i++)
        children[i] = start_writing(versions[i % 2], arena_printf(*state, "%s/out", project.home), (Fault){0});
    for (int i = 0; i < COUNT_OF(children); i++)
        assert_true(finishes(children[i]));
    succeed(&project, "diff -r a out || diff -r b out");
}

static void a_limit_on_file_size_is_an_error(void **state) {
    Project project = create_project(*state, "art");
    succeed(&project, COMPILE "; cp -r out before");
    Outcome outcome = assert_exit(shell(&project, "ulimit -f 1; " COMPILE "--no-fuse"), 2);
    assert_contains(outcome.err, "out/net.h: error: cannot write the file: File too large");
    succeed(&project, "diff -r before out");
}

static void a_header_that_kiln_did_not_write_is_spared(void **state) {
    Project project = create_project(*state, "art");
    Outcome outcome = assert_exit(shell(&project, "mkdir out; echo 'int mine;' >out/net.h; " COMPILE), 2);
    assert_contains(outcome.err, "out/net.h: error: the model's header would replace this file");
    assert_string_equal(succeed(&project, "ls out; cat out/net.h"), "net.h\nint mine;\n");
    // A build system's empty placeholder, a header that has lost its manifest, and a damaged one that has not.
    succeed(&project, ": >out/net.h; " COMPILE "; cp -r out before\n"
                      "rm out/net.kiln.json; " COMPILE "--no-fuse\n"
                      "echo damaged >out/net.h; " COMPILE "; diff -r before out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(make_and_ninja_rebuild_for_every_file_whatever_its_name),
        CONTEXT_TEST(make_goes_on_when_a_listed_file_has_gone),
        CONTEXT_TEST(a_depfile_lists_kept_plans_but_never_its_own_output),
        CONTEXT_TEST(a_depfile_lists_an_image_without_its_choice_of_channels),
        CONTEXT_TEST(a_depfile_that_cannot_be_written_stops_the_compile),
        CONTEXT_TEST(shader_compilers_get_each_kernel_and_may_fail),
        CONTEXT_TEST(a_full_disk_or_a_kill_while_writing_leaves_the_earlier_output),
        CONTEXT_TEST(a_kill_while_renaming_is_noticed_and_repaired),
        CONTEXT_TEST(compiles_at_once_take_turns),
        CONTEXT_TEST(a_limit_on_file_size_is_an_error),
        CONTEXT_TEST(a_header_that_kiln_did_not_write_is_spared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
