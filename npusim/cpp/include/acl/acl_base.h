// ACL's basic types, error codes and data buffers.
#pragma once

#include "npusim/host.h"

typedef int aclError;
typedef uint16_t aclFloat16;
typedef void* aclrtStream;
typedef void* aclrtEvent;
typedef void* aclrtContext;
typedef void* aclmdlRI;
typedef struct aclDataBuffer aclDataBuffer;
typedef struct aclTensorDesc aclTensorDesc;

constexpr aclError ACL_SUCCESS = 0, ACL_ERROR_NONE = 0, ACL_RT_SUCCESS = 0, ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_UNINITIALIZE = 100001, ACL_ERROR_REPEAT_INITIALIZE = 100002, ACL_ERROR_INVALID_FILE = 100003,
    ACL_ERROR_RT_PARAM_INVALID = 107000, ACL_ERROR_RT_INVALID_DEVICEID = 107001, ACL_ERROR_RT_CONTEXT_NULL = 107002,
    ACL_ERROR_RT_STREAM_CONTEXT = 107003, ACL_ERROR_BAD_ALLOC = 200000, ACL_ERROR_API_NOT_SUPPORT = 200001,
    ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000, ACL_ERROR_RT_MEMORY_ALLOCATION = 207001, ACL_ERROR_FAILURE = 500000,
    ACL_ERROR_INTERNAL_ERROR = 500000, ACL_ERROR_RT_FAILURE = 500003;

enum aclDataType {
    ACL_DT_UNDEFINED = -1, ACL_FLOAT, ACL_FLOAT16, ACL_INT8, ACL_INT32, ACL_UINT8, ACL_INT16 = 6, ACL_UINT16,
    ACL_UINT32, ACL_INT64, ACL_UINT64, ACL_DOUBLE, ACL_BOOL, ACL_STRING, ACL_COMPLEX64 = 16, ACL_COMPLEX128,
    ACL_BF16 = 27, ACL_INT4 = 29, ACL_UINT1, ACL_COMPLEX32 = 33,
};

enum aclFormat {
    ACL_FORMAT_UNDEFINED = -1, ACL_FORMAT_NCHW, ACL_FORMAT_NHWC, ACL_FORMAT_ND, ACL_FORMAT_NC1HWC0,
    ACL_FORMAT_FRACTAL_Z, ACL_FORMAT_NC1HWC0_C04 = 12, ACL_FORMAT_HWCN = 16, ACL_FORMAT_NDHWC = 27,
    ACL_FORMAT_FRACTAL_NZ = 29, ACL_FORMAT_NCDHW, ACL_FORMAT_NDC1HWC0 = 32, ACL_FRACTAL_Z_3D, ACL_FORMAT_NC = 35,
    ACL_FORMAT_NCL = 47,
};

inline float aclFloat16ToFloat(aclFloat16 value) { return __builtin_bit_cast(_Float16, value); }
inline aclFloat16 aclFloatToFloat16(float value) { return __builtin_bit_cast(aclFloat16, (_Float16)value); }

inline const char* aclrtGetSocName() {
    static thread_local char name[64];
    NPUSIM_FORWARD(result_bytes(name, sizeof(name) - 1));
    return name;
}

inline aclDataBuffer* aclCreateDataBuffer(void* data, size_t size) {
    return (aclDataBuffer*)NPUSIM_FORWARD(data, size);
}
inline aclError aclUpdateDataBuffer(aclDataBuffer* buffer, void* data, size_t size) {
    return NPUSIM_FORWARD(buffer, data, size);
}
inline aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) { return NPUSIM_FORWARD(buffer); }
inline void* aclGetDataBufferAddr(const aclDataBuffer* buffer) { return (void*)NPUSIM_FORWARD(buffer); }
inline uint32_t aclGetDataBufferSize(const aclDataBuffer* buffer) { return NPUSIM_FORWARD(buffer); }
inline size_t aclGetDataBufferSizeV2(const aclDataBuffer* buffer) { return NPUSIM_FORWARD(buffer); }

NPUSIM_UNSIMULATED(aclTensorDesc*, aclCreateTensorDesc)
NPUSIM_UNSIMULATED(void, aclDestroyTensorDesc)
NPUSIM_UNSIMULATED(size_t, aclGetTensorDescSize)
NPUSIM_UNSIMULATED(size_t, aclGetTensorDescElementCount)
NPUSIM_UNSIMULATED(size_t, aclGetTensorDescNumDims)
NPUSIM_UNSIMULATED(aclError, aclGetTensorDescDimV2)
NPUSIM_UNSIMULATED(aclDataType, aclGetTensorDescType)
NPUSIM_UNSIMULATED(aclFormat, aclGetTensorDescFormat)
NPUSIM_UNSIMULATED(size_t, aclDataTypeSize)
