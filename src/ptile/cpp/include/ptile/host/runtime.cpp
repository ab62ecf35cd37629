// Linked into every host program. It knows no call's meaning: it passes each one to ptile's process, and then reads,
// writes and protects its own memory as it is told until the result comes. `host/channel.py` is the other end.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

enum Order : uint64_t { RETURN, READ, WRITE, MAP, UNMAP, PROTECT };
constexpr int MOST_WORDS = 8;

struct Request {
    uint64_t name_size, file_size, line, count, words[MOST_WORDS];
};

pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
int channel = -1;
thread_local bool is_calling;
thread_local const char* here_file = "";
thread_local int here_line;

template <class Transfer> void whole(Transfer transfer, char* bytes, size_t size) {
    while (size) {
        ssize_t done = transfer(channel, bytes, size);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) _exit(125);  // ptile has gone
        bytes += done, size -= done;
    }
}
void put(const void* bytes, size_t size) { whole(write, (char*)bytes, size); }
void get(void* bytes, size_t size) { whole(read, (char*)bytes, size); }

// The bytes pass through a buffer, so that a bad pointer is a fault here and no error of the channel.
void move(Order order, char* memory, size_t size) {
    static char buffer[1 << 16];
    for (size_t part; (part = size < sizeof buffer ? size : sizeof buffer); memory += part, size -= part) {
        if (order == READ) memcpy(buffer, memory, part), put(buffer, part);
        else get(buffer, part), memcpy(memory, buffer, part);
    }
}

void on_fault(int, siginfo_t*, void*);

void open_channel() {
    const char* number = getenv("PTILE_CHANNEL");
    if (!number) fputs("this program runs only under `ptile exec`\n", stderr), _exit(125);
    fcntl(channel = atoi(number), F_SETFD, FD_CLOEXEC);
    struct sigaction action = {};
    action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr), sigaction(SIGBUS, &action, nullptr);
}

template <class... Words> uint64_t call(const char* name, Words... words) {
    Request request = {strlen(name), strlen(here_file), uint64_t(here_line), sizeof...(words), {uint64_t(words)...}};
    pthread_mutex_lock(&turn);
    is_calling = true;
    if (channel < 0) open_channel();
    put(&request, sizeof request), put(name, request.name_size), put(here_file, request.file_size);
    here_file = "", here_line = 0;
    struct { Order order; char* memory; size_t size; uint64_t value; } reply;
    while (get(&reply, sizeof reply), reply.order != RETURN) {
        if (reply.order == MAP) {
            void* memory = mmap(nullptr, reply.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            put(&(memory = memory == MAP_FAILED ? nullptr : memory), sizeof memory);
        } else if (reply.order == UNMAP) {
            munmap(reply.memory, reply.size);
        } else if (reply.order == PROTECT) {
            mprotect(reply.memory, reply.size, reply.value);
        } else {
            move(reply.order, reply.memory, reply.size);
        }
    }
    is_calling = false;
    pthread_mutex_unlock(&turn);
    return reply.value;
}

// On return the access is made again: ptile has lifted its protection, or else it now ends the program.
void on_fault(int number, siginfo_t* fault, void*) {
    int error = errno;
    if (is_calling || !call("fault", fault->si_addr)) signal(number, SIG_DFL), raise(number);
    errno = error;
}

thread_local struct {
    unsigned blocks;
    const void* stream;
    const char* file;
    int line;
} configurations[16];  // a launch's arguments may themselves launch
thread_local unsigned depth;

}  // namespace

#define PTILE_CALL(name, parameters, ...) extern "C" int name parameters { return call(#name, __VA_ARGS__); }
#include <acl/acl.h>
#include <runtime/rt.h>

extern "C" {

void __ptile_here(const char* file, int line) { here_file = file, here_line = line; }
void __ptile_argument(size_t position, void* value, size_t size) { call("argument", position, value, size); }

const char* aclGetRecentErrMsg() {
    static thread_local char text[1024];
    return call("aclGetRecentErrMsg", text, sizeof text) ? text : nullptr;
}

const char* aclrtGetSocName() {
    static char text[32];
    return call("aclrtGetSocName", text), text;
}

float aclFloat16ToFloat(aclFloat16 bits) { return __builtin_bit_cast(_Float16, bits); }
aclFloat16 aclFloatToFloat16(float value) { return __builtin_bit_cast(aclFloat16, _Float16(value)); }

// clang's code for a file of kernels. In place of device code, its binary holds the path of the file.

struct Binary { int magic, version; const char* text; };
void** __cudaRegisterFatBinary(Binary* binary) { return (void**)binary; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(Binary* binary, const void* stub, const char* symbol) {
    call("register", stub, binary->text, strlen(binary->text), symbol, strlen(symbol));
}

void __ptile_configure(unsigned blocks, const void* stream, const char* file, int line) {
    configurations[depth++ % 16] = {blocks, stream, file, line};
}

int __cudaPopCallConfiguration() { return 0; }

int cudaLaunchKernel(const void* stub, unsigned, unsigned, void** arguments) {
    auto& launch = configurations[--depth % 16];
    fflush(stdout);  // so that what the kernel prints comes after it
    __ptile_here(launch.file, launch.line);
    return call("launch", stub, arguments, launch.blocks, launch.stream);
}

}
