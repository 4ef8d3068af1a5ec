// How host code reaches npusim. A call sends its name and operands to Python (cpp/host/calls.py), and waits.
//
//   inline aclError aclrtCreateStream(aclrtStream* stream) { return NPUSIM_FORWARD(result(stream)); }
//
// The Python function takes the inputs, and returns the results followed by the call's own value.
#pragma once

#include <stddef.h>
#include <stdint.h>

// One letter tells each kind of operand. Those of results are the formats of Python's `struct`.
struct NpusimOperand {
    int32_t letter, is_result;
    uint64_t value;  // a number, the bits of a double, or an address
    uint64_t bytes;  // at that address
};

#ifdef __cplusplus

// Calls that were merged would lose their lines.
extern "C" __attribute__((nomerge)) int64_t npusim_request(const char* name, const NpusimOperand*, size_t) noexcept;
extern "C" void* npusim_allocate(size_t bytes) noexcept;  // aligned, or null

namespace npusim::host {

inline NpusimOperand text(const char* text) { return {'t', 0, (uint64_t)text, text ? __builtin_strlen(text) : 0}; }
inline NpusimOperand bytes(const void* start, size_t count) { return {'b', 0, (uint64_t)start, count}; }
inline NpusimOperand result_bytes(void* start, size_t count) { return {'s', 1, (uint64_t)start, count}; }

template <class T> NpusimOperand result(T* place) {
    return {__is_same(T, float) ? 'f' : sizeof(T) == 8 ? 'q' : 'i', 1, (uint64_t)place, sizeof(T)};
}

template <class T> NpusimOperand operand(const T& value) {
    if constexpr (__is_same(T, NpusimOperand)) return value;
    else if constexpr (__is_class(T)) return bytes(&value, sizeof(T));
    else if constexpr (__is_floating_point(T)) return {'d', 0, __builtin_bit_cast(uint64_t, (double)value), 0};
    else return {__is_signed(T) ? 'q' : 'Q', 0, (uint64_t)value, 0};
}

template <class... T> int64_t request(const char* name, T... values) {
    const NpusimOperand operands[] = {operand(values)..., {}};
    return npusim_request(name, operands, sizeof...(T));
}

}  // namespace npusim::host

// The declarations hide any `text`, `bytes` or `result` of the user's.
#define NPUSIM_REQUEST(...) ({ \
    using ::npusim::host::text, ::npusim::host::bytes, ::npusim::host::result, ::npusim::host::result_bytes; \
    ::npusim::host::request(__VA_ARGS__); \
})
#define NPUSIM_FORWARD(...) NPUSIM_REQUEST(__func__ __VA_OPT__(,) __VA_ARGS__)
// Python has no function of this name, so it stops the program at the caller's line.
#define NPUSIM_UNSIMULATED(Result, name) \
    template <class... T> Result name(const T&...) { return (Result)NPUSIM_FORWARD(); }

#endif
