// The calls to Windows, through its UTF-16 functions.
#include "ir/system_calls.h"

#ifdef _WIN32

#include "ir/text.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <direct.h>
#include <errno.h>
#include <io.h>
#include <math.h>
#include <shellapi.h>
#include <string.h>
#include <wchar.h>

enum { PATH_UNITS = 2048, POLL_MS = 5, RENAME_TRIES = 100 };

typedef struct {
    wchar_t text[PATH_UNITS];
} WidePath;

// Empty, which names no file, if the path is too long or is not UTF-8.
static WidePath widen(const char *path) {
    WidePath wide;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide.text, PATH_UNITS))
        wide.text[0] = 0;
    return wide;
}

static char *narrow(Context *context, const wchar_t *wide) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = NEW(context, char, size + 1);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text;
}

// Sets errno from the latest call to Windows, and returns it.
static int note_failure(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME:
        return errno = ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
        return errno = EACCES;
    case ERROR_DISK_FULL:
        return errno = ENOSPC;
    case ERROR_BAD_EXE_FORMAT:
        return errno = ENOEXEC;
    default:
        return errno = EIO;
    }
}

static void close_handle(void *handle) {
    CloseHandle(handle);
}

// Files.

static HANDLE open_to_query(const char *path) {
    WidePath wide = widen(path);
    return CreateFileW(wide.text, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

PathStatus system_status(const char *path) {
    HANDLE file = open_to_query(path);
    if (file == INVALID_HANDLE_VALUE) {
        note_failure();
        return (PathStatus){PATH_MISSING};
    }
    PathStatus status = {PATH_OTHER};
    BY_HANDLE_FILE_INFORMATION about;
    if (GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &about))
        status = (PathStatus){about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? PATH_FOLDER : PATH_FILE,
                              (uint64_t)about.nFileSizeHigh << 32 | about.nFileSizeLow};
    CloseHandle(file);
    return status;
}

FILE *system_open(const char *path, bool writing) {
    WidePath wide = widen(path);
    return _wfopen(wide.text, writing ? L"wb" : L"rb");
}

// A virus scanner or an indexer may have either file open for a moment.
bool system_rename(const char *from, const char *to) {
    WidePath source = widen(from), destination = widen(to);
    for (int tries = 1; !MoveFileExW(source.text, destination.text, MOVEFILE_REPLACE_EXISTING); tries++) {
        if (note_failure() != EACCES || tries == RENAME_TRIES)
            return false;
        Sleep(POLL_MS);
    }
    return true;
}

bool system_make_folder(const char *path) {
    WidePath wide = widen(path);
    return _wmkdir(wide.text) == 0;
}

long system_process_id(void) {
    return (long)GetCurrentProcessId();
}

const char *system_make_temporary_folder(Context *context) {
    WidePath wide = {{0}};
    GetTempPathW(PATH_UNITS, wide.text);
    const char *parent = narrow(context, wide.text);
    for (int number = 0;; number++) {
        const char *path = arena_printf(context, "%skiln-%ld-%d", parent, system_process_id(), number);
        if (system_make_folder(path))
            return path;
        if (errno != EEXIST)
            fail(context, (Location){.file = parent}, "cannot make a temporary folder: %s", strerror(errno));
    }
}

bool path_remove(const char *path) {
    WidePath wide = widen(path);
    return DeleteFileW(wide.text) || RemoveDirectoryW(wide.text);
}

static void close_search(void *search) {
    FindClose(search);
}

StringList folder_list(Context *context, const char *path, const char *extension) {
    WidePath pattern = widen(arena_printf(context, "%s/*", path));
    WIN32_FIND_DATAW entry;
    HANDLE search = FindFirstFileW(pattern.text, &entry);
    if (search == INVALID_HANDLE_VALUE)
        fail(context, (Location){.file = path}, "cannot read the folder: %s", strerror(note_failure()));
    Context *scratch = context_child(context);
    context_defer(scratch, close_search, search);
    StringList names = {0};
    do {
        const char *name = narrow(context, entry.cFileName);
        if (path_has_extension(name, extension))
            APPEND(context, names, name);
    } while (FindNextFileW(search, &entry));
    context_destroy(scratch);
    return names;
}

// Uses the room after the path's end.
static void remove_tree(WidePath *path) {
    size_t length = wcslen(path->text);
    if (!length || DeleteFileW(path->text) || RemoveDirectoryW(path->text) || length + MAX_PATH + 2 > PATH_UNITS ||
        GetFileAttributesW(path->text) & FILE_ATTRIBUTE_REPARSE_POINT)
        return;
    wcscpy(path->text + length, L"/*");
    WIN32_FIND_DATAW entry;
    HANDLE search = FindFirstFileW(path->text, &entry);
    if (search != INVALID_HANDLE_VALUE) {
        do {
            wcscpy(path->text + length + 1, entry.cFileName);
            if (wcscmp(entry.cFileName, L".") != 0 && wcscmp(entry.cFileName, L"..") != 0)
                remove_tree(path);
        } while (FindNextFileW(search, &entry));
        FindClose(search);
    }
    path->text[length] = 0;
    RemoveDirectoryW(path->text);
}

void folder_remove(const char *path) {
    WidePath wide = widen(path);
    remove_tree(&wide);
}

// The lock is a file that only one process can have open, and that goes when it is closed.
void folder_lock(Context *context, const char *path) {
    WidePath wide = widen(arena_printf(context, "%s/.kiln-lock", path));
    for (int refusals = 0; refusals < RENAME_TRIES; Sleep(POLL_MS)) {
        HANDLE lock = CreateFileW(wide.text, GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, NULL);
        if (lock != INVALID_HANDLE_VALUE) {
            context_defer(context, close_handle, lock);
            return;
        }
        refusals += GetLastError() != ERROR_SHARING_VIOLATION; // as while the last holder's file is being deleted
    }
}

const char *path_resolve(Context *context, const char *path) {
    HANDLE file = open_to_query(path);
    WidePath wide;
    DWORD length = file == INVALID_HANDLE_VALUE ? 0 : GetFinalPathNameByHandleW(file, wide.text, PATH_UNITS, 0);
    int cause = note_failure();
    if (file != INVALID_HANDLE_VALUE)
        CloseHandle(file);
    if (!length || length >= PATH_UNITS)
        fail(context, (Location){.file = path}, "cannot find it: %s", strerror(cause));
    // It is \\?\C:\... or \\?\UNC\server\..., and in those forms '/' is not a separator.
    const char *resolved = narrow(context, wide.text + 4);
    return strncmp(resolved, "UNC\\", 4) == 0 ? arena_printf(context, "\\%s", resolved + 3) : resolved;
}

// The process.

Function library_function(const char *library, const char *name) {
    WidePath wide = widen(library);
    HMODULE module = LoadLibraryExW(wide.text, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    return module ? (Function)GetProcAddress(module, name) : NULL;
}

static void free_local(void *memory) {
    LocalFree(memory);
}

StringList program_begin(Context *context, int count, char **arguments) {
    (void)arguments; // in a code page that may lack some of their letters
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    if (!wide)
        fail(context, NOWHERE, "out of memory");
    context_defer(context, free_local, wide);
    StringList words = {0};
    for (int i = 0; i < count; i++)
        APPEND(context, words, narrow(context, wide[i]));
    return words;
}

double clock_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

// A console handler takes no argument of ours, so this cannot be anywhere else.
static volatile LONG interrupted;

static BOOL WINAPI note_interrupt(DWORD event) {
    (void)event;
    InterlockedExchange(&interrupted, 1);
    return TRUE;
}

void interrupts_hold(void) {
    SetConsoleCtrlHandler(note_interrupt, TRUE);
}

void interrupts_release(void) {
    SetConsoleCtrlHandler(note_interrupt, FALSE);
    if (interrupted)
        ExitProcess(CONTROL_C_EXIT);
}

bool interrupt_is_pending(void) {
    return interrupted;
}

// Other processes.

static const char shell[] = "cmd.exe";

StringList shell_command(Context *context, const char *command) {
    const char *words[] = {shell, command};
    return (StringList){COPY(context, const char *, words, COUNT_OF(words)), COUNT_OF(words), COUNT_OF(words)};
}

// As the C library splits a command line: backslashes are special only before a quote.
static void append_quoted(Text *line, const char *word) {
    text_append(line, "\"", 1);
    for (size_t slashes; *word; word += slashes + (word[slashes] != 0)) {
        slashes = strspn(word, "\\");
        text_append(line, word, slashes);
        if (word[slashes] == '"' || !word[slashes])
            text_append(line, word, slashes);
        text_printf(line, "%s%.1s", word[slashes] == '"' ? "\\" : "", word + slashes);
    }
    text_append(line, "\"", 1);
}

static wchar_t *command_line(Context *context, const char *const *arguments) {
    Text line = {context};
    bool in_shell = arguments[0] == shell;
    if (in_shell)
        text_printf(&line, "%s /d /s /c \"%s", shell, arguments[1]);
    for (int i = in_shell ? 2 : 0; arguments[i]; i++) {
        text_printf(&line, "%s", i ? " " : "");
        append_quoted(&line, arguments[i]);
    }
    text_printf(&line, "%s", in_shell ? "\"" : "");
    wchar_t *wide = NEW(context, wchar_t, line.length + 1);
    MultiByteToWideChar(CP_UTF8, 0, line.data, -1, wide, (int)line.length + 1);
    return wide;
}

static HANDLE open_stream(Context *context, const char *path, DWORD access) {
    WidePath wide = widen(path);
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    HANDLE file = CreateFileW(wide.text, access, FILE_SHARE_READ | FILE_SHARE_WRITE, &inherited, OPEN_ALWAYS, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        fail(context, (Location){.file = path}, "cannot open the file: %s", strerror(note_failure()));
    context_defer(context, close_handle, file);
    return file;
}

// The job holds the child's own children, so that they can be stopped with it.
static Process watch(PROCESS_INFORMATION child, double deadline) {
    HANDLE job = CreateJobObjectW(NULL, NULL);
    AssignProcessToJobObject(job, child.hProcess);
    ResumeThread(child.hThread);
    bool stopped = false;
    while (WaitForSingleObject(child.hProcess, isfinite(deadline) && !stopped ? POLL_MS : INFINITE) == WAIT_TIMEOUT) {
        stopped = clock_seconds() >= deadline || interrupt_is_pending();
        if (stopped && !TerminateJobObject(job, 1))
            TerminateProcess(child.hProcess, 1);
    }
    DWORD exit_code = 1;
    GetExitCodeProcess(child.hProcess, &exit_code);
    CloseHandle(child.hThread);
    CloseHandle(child.hProcess);
    CloseHandle(job);
    return (Process){(int)exit_code, .stopped = stopped};
}

Process system_run(Context *context, const char *const *arguments, const char *out, const char *err, double deadline) {
    Context *scratch = context_child(context);
    STARTUPINFOW start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    start.hStdInput = open_stream(scratch, "NUL", GENERIC_READ);
    start.hStdOutput = open_stream(scratch, out, GENERIC_WRITE);
    start.hStdError = open_stream(scratch, err, GENERIC_WRITE);
    PROCESS_INFORMATION child;
    Process process = CreateProcessW(NULL, command_line(scratch, arguments), NULL, NULL, TRUE, CREATE_SUSPENDED, NULL,
                                     NULL, &start, &child)
                          ? watch(child, deadline)
                          : (Process){.err = strerror(note_failure())};
    context_destroy(scratch);
    return process;
}

#endif
