// The calls to Linux and macOS.
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE // for flock() and mkdtemp()
#include "ir/system_calls.h"

#ifndef _WIN32

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

PathStatus system_status(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return (PathStatus){PATH_MISSING};
    return (PathStatus){S_ISREG(status.st_mode)   ? PATH_FILE
                        : S_ISDIR(status.st_mode) ? PATH_FOLDER
                                                  : PATH_OTHER,
                        (uint64_t)status.st_size};
}

FILE *system_open(const char *path, bool writing) {
    return fopen(path, writing ? "wb" : "rb");
}

bool system_rename(const char *from, const char *to) {
    return rename(from, to) == 0;
}

bool system_make_folder(const char *path) {
    return mkdir(path, 0777) == 0;
}

const char *system_make_temporary_folder(Context *context) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *path = arena_printf(context, "%s/kiln-XXXXXX", parent);
    if (!mkdtemp(path))
        fail(context, (Location){.file = parent}, "cannot make a temporary folder: %s", strerror(errno));
    return path;
}

long system_process_id(void) {
    return (long)getpid();
}

bool path_remove(const char *path) {
    return remove(path) == 0;
}

static void close_folder(void *folder) {
    closedir(folder);
}

StringList folder_list(Context *context, const char *path, const char *extension) {
    DIR *folder = opendir(path);
    if (!folder)
        fail(context, (Location){.file = path}, "cannot read the folder: %s", strerror(errno));
    context_defer(context, close_folder, folder);
    StringList names = {0};
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (path_has_extension(entry->d_name, extension))
            APPEND(context, names, arena_printf(context, "%s", entry->d_name));
    return names;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void folder_remove(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void folder_lock(Context *context, const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    context_defer(context, close_folder, folder);
    while (flock(dirfd(folder), LOCK_EX) != 0 && errno == EINTR)
        continue;
}

const char *path_resolve(Context *context, const char *path) {
    char *resolved = realpath(path, NULL);
    if (!resolved)
        fail(context, (Location){.file = path}, "cannot find it: %s", strerror(errno));
    context_defer(context, free, resolved);
    return resolved;
}

Function library_function(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL), *symbol = handle ? dlsym(handle, name) : NULL;
    Function function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

StringList program_begin(Context *context, int count, char **arguments) {
    signal(SIGXFSZ, SIG_IGN);
    return (StringList){COPY(context, const char *, arguments, count), count, count};
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};

static void mask_interrupts(int how) {
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < COUNT_OF(interrupts); i++) {
        struct sigaction action;
        // One that is ignored, as under nohup, would become pending if it were held.
        if (sigaction(interrupts[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, interrupts[i]);
    }
    sigprocmask(how, &set, NULL);
}

void interrupts_hold(void) {
    mask_interrupts(SIG_BLOCK);
}

void interrupts_release(void) {
    mask_interrupts(SIG_UNBLOCK);
}

bool interrupt_is_pending(void) {
    sigset_t pending;
    sigpending(&pending);
    for (int i = 0; i < COUNT_OF(interrupts); i++)
        if (sigismember(&pending, interrupts[i]))
            return true;
    return false;
}

extern char **environ;

// Returns 0, or the cause of a failure.
static int start_process(pid_t *child, const char *const *arguments, const char *out, const char *err, bool own_group) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err, O_WRONLY | O_CREAT, 0600);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, (short)(POSIX_SPAWN_SETSIGMASK | (own_group ? POSIX_SPAWN_SETPGROUP : 0)));
    int cause = posix_spawnp(child, arguments[0], &files, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

Process system_run(Context *context, const char *const *arguments, const char *out, const char *err, double deadline) {
    pid_t child, ended;
    bool watched = isfinite(deadline), stopped = false;
    int status = 0, cause = start_process(&child, arguments, out, err, watched);
    if (cause)
        return (Process){.err = strerror(cause)};
    while ((ended = waitpid(child, &status, watched && !stopped ? WNOHANG : 0)) == 0) {
        stopped = clock_seconds() >= deadline || interrupt_is_pending();
        if (stopped)
            kill(-child, SIGKILL);
        else
            nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
    if (ended < 0)
        fail(context, NOWHERE, "cannot wait for '%s': %s", arguments[0], strerror(errno));
    return (Process){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), .stopped = stopped};
}

StringList shell_command(Context *context, const char *command) {
    const char *words[] = {"/bin/sh", "-c", arena_printf(context, "%s \"$@\"", command), "sh"};
    return (StringList){COPY(context, const char *, words, COUNT_OF(words)), COUNT_OF(words), COUNT_OF(words)};
}

#endif
