// Linked into every program. It sends requests to Python, and reports how the program crashes. See worker.py.
#define _GNU_SOURCE
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "npusim/host.h"

typedef struct NpusimOperand Operand;

enum { MAX_OPERANDS = 128, MAX_FRAMES = 64, MAX_NESTED_LAUNCHES = 16 };
enum { RETURN, READ, WRITE, STACK };

struct Command { uint64_t action, value, bytes; };
struct Message { char name[56]; uint64_t thread; Operand operands[MAX_OPERANDS]; };

static int channel;
static pid_t own_process;  // its forks share the channel
static char* window;  // shared with Python; all bytes go through it
static pthread_mutex_t talking = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;  // a crash may interrupt a request

static Operand number(uint64_t value) { return (Operand){'Q', 0, value, 0}; }
static Operand bytes(const void* start, size_t count) { return (Operand){'b', 0, (uint64_t)start, count}; }
static Operand text(const char* start) { return (Operand){'t', 0, (uint64_t)start, strlen(start)}; }

static void send_message(const char* name, const Operand* operands, size_t count) {
    static struct Message message;
    strncpy(message.name, name, sizeof(message.name));
    message.thread = pthread_self();
    memcpy(message.operands, operands, (count < MAX_OPERANDS ? count : MAX_OPERANDS) * sizeof(Operand));
    size_t size = offsetof(struct Message, operands) + (count < MAX_OPERANDS ? count : MAX_OPERANDS) * sizeof(Operand);
    if (TEMP_FAILURE_RETRY(send(channel, &message, size, MSG_NOSIGNAL)) < 0) _exit(1);
}

// Carry out Python's commands until it gives the call's value.
static int64_t converse(const char* name, const Operand* operands, size_t count) {
    pthread_mutex_lock(&talking);
    send_message(name, operands, count);
    for (struct Command command;; send_message("", operands, 0)) {
        if (TEMP_FAILURE_RETRY(recv(channel, &command, sizeof(command), 0)) != sizeof(command)) _exit(1);
        if (command.action == RETURN) {
            pthread_mutex_unlock(&talking);
            return command.value;
        }
        if (command.action == READ) memcpy(window, (void*)command.value, command.bytes);
        if (command.action == WRITE) memcpy((void*)command.value, window, command.bytes);
        if (command.action == STACK) ((void**)window)[backtrace((void**)window, MAX_FRAMES)] = NULL;
    }
}

// What the program has printed must come before what the call prints.
int64_t npusim_request(const char* name, const Operand* operands, size_t count) {
    fflush(stdout);
    return converse(name, operands, count);
}

void* npusim_allocate(size_t size) {
    void* memory = NULL;
    return size && !posix_memalign(&memory, 64, size) ? memory : NULL;
}

// A launch's arguments may themselves launch kernels.
static _Thread_local struct { unsigned blocks; void* stream; } configurations[MAX_NESTED_LAUNCHES];
static _Thread_local unsigned configured;

void npusim_configure(unsigned blocks, void* stream) {
    configurations[configured % MAX_NESTED_LAUNCHES].blocks = blocks;
    configurations[configured++ % MAX_NESTED_LAUNCHES].stream = stream;
}

void npusim_launch(const char* kernel, const void* arguments, size_t size) {
    if (!configured) npusim_request("CallWithoutLaunch", (Operand[]){text(kernel)}, 1);
    unsigned last = --configured % MAX_NESTED_LAUNCHES;
    Operand blocks = number(configurations[last].blocks), stream = number((uint64_t)configurations[last].stream);
    npusim_request("Launch", (Operand[]){text(kernel), blocks, bytes(arguments, size), stream}, 4);
}

// The system keeps only the low byte of a status, so a count of 256 wrong elements would pass for success.
static void report_status(int status, void* unused) {
    Operand whole = {'q', 0, status, 0};
    if ((status < 0 || status > 255) && getpid() == own_process) npusim_request("Exits", &whole, 1);
}

void _Exit(int status) {
    report_status(status, NULL);
    for (;;) syscall(SYS_exit_group, status);
}

void _exit(int status) { _Exit(status); }

// Python ends the process on each of the following requests.

void __assert_fail(const char* condition, const char* file, unsigned line, const char* function) {
    npusim_request("AssertionFails", (Operand[]){text(condition)}, 1);
    _exit(1);
}

// libc++abi's last words, as for an uncaught exception.
void __abort_message(const char* format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof(message), format, values);
    npusim_request("Terminates", (Operand[]){text(message)}, 1);
    _exit(1);
}

static void report_crash(int signal, siginfo_t* info, void* context) {
    greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
    if (!ftrylockfile(stdout)) fflush(stdout);
    Operand operands[] = {
        number(signal), number(info->si_code == SI_KERNEL), number((uint64_t)info->si_addr), number(registers[REG_RSP]),
        number(registers[REG_RIP]), bytes(registers, REG_RSP * sizeof(greg_t)),
    };
    converse("Crashes", operands, 6);
    _exit(1);
}

__attribute__((constructor(101))) static void start(void) {
    int window_file;
    size_t window_bytes;
    sscanf(getenv("NPUSIM_WORKER"), "%d %d %zu", &channel, &window_file, &window_bytes);
    unsetenv("NPUSIM_WORKER");
    window = mmap(NULL, window_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, window_file, 0);
    close(window_file);
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    own_process = getpid();
    on_exit(report_status, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setvbuf(stdout, NULL, _IOLBF, 0);
    backtrace((void**)window, 1);  // its first call loads a library, which may be impossible after a crash

    static char handler_stack[1 << 17];  // the program's own may have overflowed
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof(handler_stack)}, NULL);
    struct sigaction action = {.sa_sigaction = report_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND};
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++) sigaction(signals[i], &action, NULL);
}

// LLVM calls these for bfloat16_t, and zig's library lacks them. They round to the nearest even number.
__bf16 __truncsfbf2(float value) {
    union { float number; uint32_t bits; } wide = {value};
    union { uint16_t bits; __bf16 number; } narrow;
    narrow.bits = value != value ? wide.bits >> 16 | 0x40 : (wide.bits + 0x7FFF + (wide.bits >> 16 & 1)) >> 16;
    return narrow.number;
}

__bf16 __truncdfbf2(double value) { return __truncsfbf2((float)value); }
