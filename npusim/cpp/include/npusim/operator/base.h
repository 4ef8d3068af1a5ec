// The helpers that CANN gives the operators of its own repositories, for their host code.
#pragma once

#define NPUSIM_HOST_CONSTANTS
#include <npusim/constants.h>

namespace Ops::Base {

template <class T> bool IsFloatEqual(T a, T b) { return std::abs(a - b) <= std::numeric_limits<T>::epsilon(); }

template <class Context> uint32_t GetUbBlockSize(Context*) { return GetUbBlockSize(); }
template <class Context> uint32_t GetVRegSize(Context*) { return GetVRegSize(); }
template <class Context> bool IsRegbaseSocVersion(Context*) { return false; }
template <class Context> uint32_t GetAivCoreNum(Context*) { return platform_ascendc::PlatformAscendC().GetCoreNumAiv(); }
template <class Context> uint32_t GetAicCoreNum(Context*) { return platform_ascendc::PlatformAscendC().GetCoreNumAic(); }
template <class Context> uint32_t GetUbSize(Context*) {
    uint64_t size;
    npusim::platform.GetLocalMemSize(fe::LocalMemType::UB, size);
    return size;
}

inline const char* GetSafeStr(const std::string& text) { return text.c_str(); }
template <class Context> std::string GetOpInfo(const Context&) { return "the operator"; }

std::string ToString(const gert::Shape& shape);
inline std::string ToString(ge::DataType type) { return npusim::name_of(type); }
inline std::string ToString(ge::Format format) { return npusim::name_of(format); }

const gert::Shape& EnsureNotScalar(const gert::Shape& shape);
bool IsUnknownShape(const gert::Shape& shape);
void SetUnknownShape(int64_t rank, gert::Shape& shape);
inline bool IsUnknownRank(const gert::Shape& shape) { return shape == gert::Shape{ge::UNKNOWN_DIM_NUM}; }
inline void SetUnknownRank(gert::Shape& shape) { shape = {ge::UNKNOWN_DIM_NUM}; }

template <class T> void GetValueToShape(const gert::Tensor* tensor, gert::Shape& shape) {
    shape.SetScalar();
    for (int64_t i = 0; i < tensor->GetShapeSize(); i++) shape.AppendDim(tensor->GetData<T>()[i]);
}

// These read an input of any integer type, and return whether it has values.
bool GetConstIntToShape(const gert::ExtendedKernelContext* context, int64_t input, gert::Shape& values);
template <class T> bool GetConstInt(const gert::ExtendedKernelContext* context, int64_t input, T& value) {
    gert::Shape values;
    return GetConstIntToShape(context, input, values) && (value = values[0], true);
}

bool BroadcastShape(const gert::Shape* first, const gert::Shape* second, gert::Shape* result);
bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* result);
ge::graphStatus ReduceShape(const gert::Shape& shape, std::vector<int64_t> axes, bool keeps_axes, gert::Shape& result);

template <class T> auto ReduceDimsWithKeepDims(const gert::Shape* shape, const T* axes, int count, gert::Shape* result) {
    return ReduceShape(*shape, {axes, axes + count}, true, *result);
}
template <class T> auto ReduceDimsWithoutKeepDims(const gert::Shape* shape, const T* axes, int count, gert::Shape* result) {
    return ReduceShape(*shape, {axes, axes + count}, false, *result);
}

ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context);
ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs);
inline ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context) { return InferShape4Broadcast(context, 2); }
ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context);

// Of later chips, whose headers shared code includes.
struct EleBaseTilingData {};
struct EleBaseTilingDataV2 {};
class ElewiseBaseTiling;

template <class Number> struct ShortFloat {
    ShortFloat(float number = 0) : number(number) {}
    operator float() const { return number; }
    float toFloat() const { return number; }
    union { Number number; uint16_t val, value; };
};
using fp16_t = ShortFloat<_Float16>;
using bfloat16 = ShortFloat<__bf16>;

}  // namespace Ops::Base
