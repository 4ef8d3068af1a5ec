// ACL without kernels.
#include <pthread.h>
#include <unistd.h>

#include "check.h"

int* pinned(int count) {
    void* address;
    OK(aclrtMallocHost(&address, count * sizeof(int)));
    return (int*)memset(address, 0, count * sizeof(int));
}

void* use_second_device(void*) {
    int device;
    assert(aclrtGetDevice(&device) == ACL_ERROR_RT_CONTEXT_NULL);
    OK(aclrtSetDevice(1));
    return on_device<int>(4);
}

void store(volatile int* address) { *address = 1; }

__attribute__((noinline)) void overwrite_stack(size_t bytes) {
    char small[8];
    memset(small, 0x11, bytes);
    store((int*)strstr(small, "not there"));  // smash
}

int descend(int depth) {
    volatile char frame[4096] = {1};
    return descend(depth + 1) + frame[depth % 7];
}

int main(int argc, char** argv) {
    OK(aclInit(nullptr));
    OK(aclrtSetDevice(0));
    aclrtStream stream = new_stream();
    int values[4] = {1, 2, 3, 4}, back[4] = {};

    SCENARIO("copies") {
        const int count = 3'000'001;  // more than passes between the processes at once
        int *large = (int*)malloc(count * 4), *result = (int*)calloc(count, 4);
        for (int i = 0; i < count; i++) large[i] = i;
        int *first = on_device(count, large), *second = on_device<int>(count);
        OK(aclrtMemcpy(second, count * 4, first, count * 4, ACL_MEMCPY_DEVICE_TO_DEVICE));
        OK(aclrtMemset(second + 5, 8, 0xFF, 8));
        fetch(result, second, count);
        for (int i = 0; i < count; i++) assert(result[i] == (i == 5 || i == 6 ? -1 : i));
        OK(aclrtMemcpy(back, 16, values + 1, 12, ACL_MEMCPY_HOST_TO_HOST));
        OK(aclrtMemset(back, 16, 0, 4));
        assert(back[0] == 0 && back[1] == 3 && back[2] == 4 && back[3] == 0);
    }
    SCENARIO("async") {
        int *host = pinned(4), *first = on_device(4, values), *second = on_device<int>(4);
        OK(aclrtMemcpyAsync(host, 16, first, 16, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        assert(host[3] == 0);
        OK(aclrtMemcpyAsync(second, 16, host + 2, 8, ACL_MEMCPY_HOST_TO_DEVICE, stream));
        OK(aclrtSynchronizeStream(stream));
        assert(host[3] == 4);
        OK(aclrtMemcpyAsync(back, 16, second, 8, ACL_MEMCPY_DEVICE_TO_HOST, stream));  // not pinned, so it waits
        assert(back[0] == 3 && back[1] == 4);
        OK(aclrtFreeHost(host));
    }
    SCENARIO("elapsed") {
        aclrtEvent start, end;
        aclrtEventRecordedStatus status;
        float ms;
        int *host = pinned(1 << 20), *device = on_device<int>(1 << 20);
        OK(aclrtCreateEvent(&start));
        OK(aclrtCreateEventWithFlag(&end, ACL_EVENT_TIME_LINE));
        OK(aclrtRecordEvent(start, stream));
        OK(aclrtMemcpyAsync(device, 4 << 20, host, 4 << 20, ACL_MEMCPY_HOST_TO_DEVICE, stream));
        OK(aclrtRecordEvent(end, stream));
        OK(aclrtQueryEventStatus(end, &status));
        assert(status == ACL_EVENT_RECORDED_STATUS_NOT_READY);
        OK(aclrtSynchronizeEvent(end));
        OK(aclrtEventElapsedTime(&ms, start, end));
        printf("%.9f", ms);
    }
    SCENARIO("codes") {
        int *device = on_device(4, values), *host = pinned(2);
        void* huge = nullptr;
        assert(!aclGetRecentErrMsg() && !aclrtGetLastError(ACL_RT_THREAD_LEVEL));
        assert(aclrtMemcpy(device + 1, 16, values, 16, ACL_MEMCPY_HOST_TO_DEVICE) == ACL_ERROR_RT_PARAM_INVALID);
        puts(aclGetRecentErrMsg());
        assert(!aclGetRecentErrMsg() && aclrtGetLastError(ACL_RT_THREAD_LEVEL) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMemcpy(host, 16, device, 16, ACL_MEMCPY_DEVICE_TO_HOST) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMemcpy(device, 16, values, 16, ACL_MEMCPY_DEVICE_TO_HOST) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMemcpy(device, 8, values, 16, ACL_MEMCPY_HOST_TO_DEVICE) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMemcpy(device, 16, nullptr, 16, ACL_MEMCPY_HOST_TO_DEVICE) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMemcpy(back, -1, values, -1, ACL_MEMCPY_HOST_TO_HOST) == ACL_ERROR_RT_PARAM_INVALID);
        assert(aclrtMalloc(&huge, 1ul << 45, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_ERROR_RT_MEMORY_ALLOCATION && !huge);
        assert(aclrtSetDevice(1) == ACL_ERROR_RT_INVALID_DEVICEID && aclInit(nullptr) == ACL_ERROR_REPEAT_INITIALIZE);
        assert(aclrtFree(host) && aclrtFreeHost(values) && !aclrtFree(device) && aclrtFree(device));
    }
    SCENARIO("facts") {
        int64_t cores;
        OK(aclrtGetDeviceInfo(0, ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores));
        aclDataBuffer* buffer = aclCreateDataBuffer(values, 16);
        assert(aclGetDataBufferAddr(buffer) == values && aclGetDataBufferSizeV2(buffer) == 16);
        float number = atof(argv[2]);
        printf("%s %ld %x %g %g\n", aclrtGetSocName(), cores, aclFloatToFloat16(number), aclFloat16ToFloat(0xC100),
               (float)(__bf16)number);
        char folder[4096];
        fprintf(stderr, "%s é\n", getcwd(folder, sizeof(folder)));
    }
    SCENARIO("devices") {
        uint32_t count;
        int device;
        pthread_t thread;
        void* there;
        OK(aclrtGetDeviceCount(&count));
        pthread_create(&thread, nullptr, use_second_device, nullptr);
        pthread_join(thread, &there);
        OK(aclrtGetDevice(&device));
        OK(aclrtMemcpy(there, 16, on_device(4, values), 16, ACL_MEMCPY_DEVICE_TO_DEVICE));
        fetch(back, (int*)there, 4);
        printf("%u %d %d", count, device, back[3]);
    }
    SCENARIO("race") {
        int *host = pinned(4), *device = on_device<int>(4);
        OK(aclrtMemcpyAsync(device, 16, host, 16, ACL_MEMCPY_HOST_TO_DEVICE, stream));
        aclrtMemcpy(back, 16, device, 16, ACL_MEMCPY_DEVICE_TO_HOST);  // race
    }
    SCENARIO("unwritten") {
        int* device = on_device<int>(4);
        OK(aclrtMemset(device, 16, 0, 8));
        fetch(back, device, 2);
        fetch(back, device, 4);
    }
    SCENARIO("flood") for (int i = 0; i < 50000; i++) fprintf(i % 2 ? stdout : stderr, "%07d\n", i);
    SCENARIO("waits") {
        printf("%d\n", getpid());
        for (;;) pause();
    }
    SCENARIO("unsimulated") aclmdlLoadFromFile("model.om", back);  // unsimulated
    SCENARIO("device pointer") store(on_device<int>(4) + 1);  // device pointer
    SCENARIO("null") store((int*)getenv("NOT SET"));  // null
    SCENARIO("bad copy") aclrtMemcpy(on_device<int>(4), 16, (void*)0x7000000, 16, ACL_MEMCPY_HOST_TO_DEVICE);  // bad copy
    SCENARIO("divide") return 100 / (argc - 2) + 100 % (argc - 2);  // divide
    SCENARIO("smash") overwrite_stack(argc * 64);
    SCENARIO("recursion") return descend(0);
    SCENARIO("assert") assert(argc == 7);  // assert
    SCENARIO("abort") abort();  // abort
    SCENARIO("exit") exit(3);
    OK(aclrtDestroyStream(stream));
    OK(aclrtResetDevice(0));
    return aclFinalize();
}
