// Stands between a program and the C library, and logs the files that it opens. See file_log.py.
#include <dlfcn.h>

// Their headers would also declare the functions below, with other types.
extern "C" char* getenv(const char*);
extern "C" int dprintf(int, const char*, ...);

namespace {

enum { ASKS_THE_SIZE = -2, STARTS_A_PROGRAM = -1, READ = 0, WRITE = 01, TRUNCATE = 01000, APPEND = 02000 };

template <class Result, class... Argument> Result in_library(const char* name, Argument... arguments) {
    return reinterpret_cast<Result (*)(Argument...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

void note(int flags, const char* path) {
    static int log = in_library<int>("open", getenv("NPUSIM_FILE_LOG"), WRITE | APPEND);
    dprintf(log, "%d %s%c", flags, path, 0);
}

int flags_of(const char* mode) { return *mode == 'w' ? WRITE | TRUNCATE : READ; }

}  // namespace

#define LOGGED(Result, name, flags, parameters, ...) \
    extern "C" Result name parameters { return note(flags, path), in_library<Result>(#name, __VA_ARGS__); }

LOGGED(void*, fopen, flags_of(mode), (const char* path, const char* mode), path, mode)
LOGGED(void*, fopen64, flags_of(mode), (const char* path, const char* mode), path, mode)
LOGGED(void*, freopen, flags_of(mode), (const char* path, const char* mode, void* file), path, mode, file)
LOGGED(int, open, flags, (const char* path, int flags, int mode), path, flags, mode)
LOGGED(int, open64, flags, (const char* path, int flags, int mode), path, flags, mode)
LOGGED(int, __xstat, ASKS_THE_SIZE, (int version, const char* path, void* status), version, path, status)
LOGGED(int, access, ASKS_THE_SIZE, (const char* path, int mode), path, mode)
LOGGED(void*, opendir, READ, (const char* path), path)
LOGGED(int, system, STARTS_A_PROGRAM, (const char* path), path)
LOGGED(void*, popen, STARTS_A_PROGRAM, (const char* path, const char* mode), path, mode)
