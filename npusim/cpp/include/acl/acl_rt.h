// ACL's devices, contexts, memory, streams and events.
#pragma once

#include "acl/acl_base.h"

enum aclrtRunMode { ACL_DEVICE, ACL_HOST };
enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT,
};
enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY, ACL_MEM_MALLOC_HUGE_FIRST_P2P,
    ACL_MEM_MALLOC_HUGE_ONLY_P2P, ACL_MEM_MALLOC_NORMAL_ONLY_P2P, ACL_MEM_TYPE_LOW_BAND_WIDTH = 0x100,
    ACL_MEM_TYPE_HIGH_BAND_WIDTH = 0x1000,
};
enum aclrtMemAttr {
    ACL_DDR_MEM, ACL_HBM_MEM, ACL_DDR_MEM_HUGE, ACL_DDR_MEM_NORMAL, ACL_HBM_MEM_HUGE, ACL_HBM_MEM_NORMAL
};
enum aclrtEventRecordedStatus { ACL_EVENT_RECORDED_STATUS_NOT_READY, ACL_EVENT_RECORDED_STATUS_COMPLETE };
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
enum aclrtDevAttr {
    ACL_DEV_ATTR_AICORE_CORE_NUM = 101, ACL_DEV_ATTR_CUBE_CORE_NUM, ACL_DEV_ATTR_VECTOR_CORE_NUM = 201,
};
constexpr uint32_t ACL_EVENT_SYNC = 1, ACL_EVENT_CAPTURE_STREAM_PROGRESS = 2, ACL_EVENT_TIME_LINE = 8;
constexpr uint32_t ACL_STREAM_FAST_LAUNCH = 1, ACL_STREAM_FAST_SYNC = 2;
constexpr uint64_t ACL_CONTINUE_ON_FAILURE = 0, ACL_STOP_ON_FAILURE = 1;

inline aclError aclrtGetDeviceCount(uint32_t* count) { return NPUSIM_FORWARD(result(count)); }
inline aclError aclrtSetDevice(int32_t deviceId) { return NPUSIM_FORWARD(deviceId); }
inline aclError aclrtGetDevice(int32_t* deviceId) { return NPUSIM_FORWARD(result(deviceId)); }
inline aclError aclrtResetDevice(int32_t deviceId) { return NPUSIM_FORWARD(deviceId); }
inline aclError aclrtResetDeviceForce(int32_t deviceId) { return aclrtResetDevice(deviceId); }
inline aclError aclrtGetRunMode(aclrtRunMode* mode) { return NPUSIM_FORWARD(result(mode)); }
inline aclError aclrtSynchronizeDevice() { return NPUSIM_FORWARD(); }
inline aclError aclrtGetDeviceInfo(uint32_t deviceId, aclrtDevAttr attr, int64_t* value) {
    return NPUSIM_FORWARD(deviceId, attr, result(value));
}
// The simulated cores find each other without this address. It is not null, since programs test for that.
inline aclError aclrtGetHardwareSyncAddr(void** addr) {
    *addr = (void*)0x1000;
    return ACL_SUCCESS;
}
inline aclError aclrtGetLastError(aclrtLastErrLevel) { return NPUSIM_FORWARD(); }
inline aclError aclrtPeekAtLastError(aclrtLastErrLevel) { return NPUSIM_FORWARD(); }

inline aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
    return NPUSIM_FORWARD(result(context), deviceId);
}
inline aclError aclrtDestroyContext(aclrtContext context) { return NPUSIM_FORWARD(context); }
inline aclError aclrtGetCurrentContext(aclrtContext* context) { return NPUSIM_FORWARD(result(context)); }
inline aclError aclrtSetCurrentContext(aclrtContext context) { return NPUSIM_FORWARD(context); }

inline aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
    return NPUSIM_FORWARD(result(devPtr), size, policy);
}
inline aclError aclrtMallocAlign32(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
    return aclrtMalloc(devPtr, (size + 31) / 32 * 32, policy);
}
inline aclError aclrtFree(void* devPtr) { return NPUSIM_FORWARD(devPtr); }
inline aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
    return NPUSIM_FORWARD(attr, result(free), result(total));
}

inline aclError aclrtMallocHost(void** hostPtr, size_t size) {
    return NPUSIM_FORWARD(result(hostPtr), size, npusim_allocate(size));
}
inline aclError aclrtFreeHost(void* hostPtr) {
    aclError error = NPUSIM_FORWARD(hostPtr);
    if (!error) __builtin_free(hostPtr);
    return error;
}

inline aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind) {
    return NPUSIM_FORWARD(dst, destMax, src, count, kind);
}
inline aclError aclrtMemcpyAsync(
    void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind, aclrtStream stream) {
    return NPUSIM_FORWARD(dst, destMax, src, count, kind, stream);
}
inline aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
    return NPUSIM_FORWARD(devPtr, maxCount, value, count);
}
inline aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream stream) {
    return NPUSIM_FORWARD(devPtr, maxCount, value, count, stream);
}

// Priorities, flags and time-outs have no effect, and a kernel's error always ends the program.
inline aclError aclrtCreateStream(aclrtStream* stream) { return NPUSIM_FORWARD(result(stream)); }
inline aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
    return aclrtCreateStream(stream);
}
inline aclError aclrtDestroyStream(aclrtStream stream) { return NPUSIM_FORWARD(stream); }
inline aclError aclrtDestroyStreamForce(aclrtStream stream) { return aclrtDestroyStream(stream); }
inline aclError aclrtSynchronizeStream(aclrtStream stream) { return NPUSIM_FORWARD(stream); }
inline aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t) {
    return aclrtSynchronizeStream(stream);
}
inline aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return aclrtSynchronizeDevice(); }
inline aclError aclrtSetStreamFailureMode(aclrtStream, uint64_t) { return ACL_SUCCESS; }
inline aclError aclrtSetOpExecuteTimeOut(uint32_t) { return ACL_SUCCESS; }

inline aclError aclrtCreateEvent(aclrtEvent* event) { return NPUSIM_FORWARD(result(event)); }
inline aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) { return aclrtCreateEvent(event); }
inline aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) { return aclrtCreateEvent(event); }
inline aclError aclrtDestroyEvent(aclrtEvent event) { return NPUSIM_FORWARD(event); }
inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) { return NPUSIM_FORWARD(event, stream); }
inline aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) { return NPUSIM_FORWARD(event, stream); }
inline aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) { return NPUSIM_FORWARD(stream, event); }
inline aclError aclrtSynchronizeEvent(aclrtEvent event) { return NPUSIM_FORWARD(event); }
inline aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
    return NPUSIM_FORWARD(event, result(status));
}
inline aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
    return NPUSIM_FORWARD(result(ms), start, end);
}

typedef void* aclrtBinHandle;
typedef void* aclrtFuncHandle;
typedef void* aclrtArgsHandle;
typedef void* aclrtParamHandle;
enum aclrtCallbackBlockType { ACL_CALLBACK_NO_BLOCK, ACL_CALLBACK_BLOCK };

NPUSIM_UNSIMULATED(aclError, aclsysGetVersionNum)
NPUSIM_UNSIMULATED(aclError, aclrtMallocCached)
NPUSIM_UNSIMULATED(aclError, aclrtMemFlush)
NPUSIM_UNSIMULATED(aclError, aclrtMemInvalidate)
NPUSIM_UNSIMULATED(aclError, aclrtMemcpy2d)
NPUSIM_UNSIMULATED(aclError, aclrtMemcpy2dAsync)
NPUSIM_UNSIMULATED(aclError, aclrtHostRegister)
NPUSIM_UNSIMULATED(aclError, aclrtHostUnregister)
NPUSIM_UNSIMULATED(aclError, aclrtDeviceCanAccessPeer)
NPUSIM_UNSIMULATED(aclError, aclrtDeviceEnablePeerAccess)
NPUSIM_UNSIMULATED(aclError, aclrtDeviceDisablePeerAccess)
NPUSIM_UNSIMULATED(aclError, aclrtLaunchCallback)
NPUSIM_UNSIMULATED(aclError, aclrtSubscribeReport)
NPUSIM_UNSIMULATED(aclError, aclrtUnSubscribeReport)
NPUSIM_UNSIMULATED(aclError, aclrtProcessReport)
NPUSIM_UNSIMULATED(aclError, aclrtBinaryLoadFromFile)
NPUSIM_UNSIMULATED(aclError, aclrtBinaryLoadFromData)
NPUSIM_UNSIMULATED(aclError, aclrtBinaryGetFunction)
NPUSIM_UNSIMULATED(aclError, aclrtBinaryUnLoad)
NPUSIM_UNSIMULATED(aclError, aclrtKernelArgsInit)
NPUSIM_UNSIMULATED(aclError, aclrtKernelArgsAppend)
NPUSIM_UNSIMULATED(aclError, aclrtKernelArgsFinalize)
NPUSIM_UNSIMULATED(aclError, aclrtLaunchKernel)
NPUSIM_UNSIMULATED(aclError, aclrtLaunchKernelWithConfig)
NPUSIM_UNSIMULATED(aclError, aclrtLaunchKernelWithArgsArray)
