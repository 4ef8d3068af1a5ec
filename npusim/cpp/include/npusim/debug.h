// printf and assert are the C library's, so host code keeps them. In a kernel, the translator takes their calls.
#pragma once

extern "C" int printf(const char* __restrict format, ...);
extern "C" __attribute__((noreturn)) void __assert_fail(const char* test, const char* file, unsigned line,
                                                        const char* function) noexcept;

template <class... Value> NPUSIM_INLINE void PRINTF(const char* format, Value... values) { printf(format, values...); }

// A message may follow the test.
#define NPUSIM_ASSERT(test, ...) \
    ((test) ? (void)0 : (__VA_OPT__(printf(__VA_ARGS__), ) __assert_fail(#test, __FILE__, __LINE__, __func__)))
#define ascendc_assert NPUSIM_ASSERT
#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert NPUSIM_ASSERT
#endif

// On a card these are compiled out.
#define ASSERT(...)
#define ASCENDC_ASSERT(...)
#define ASCENDC_DEBUG_ASSERT(...)
#define KERNEL_LOG(...)

namespace AscendC {

using ::PRINTF, ::printf;

template <typename T>
NPUSIM_INLINE void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count,
                              const ShapeInfo& info = {}) {
    NPUSIM_CALL(void, "asc.dump_tensor", NPUSIM_LOCAL(tensor), label, count, NPUSIM_SHAPE(info));
}
template <typename T>
NPUSIM_INLINE void DumpTensor(const GlobalTensor<T>& tensor, uint32_t label, uint32_t count,
                              const ShapeInfo& info = {}) {
    NPUSIM_CALL(void, "asc.dump_tensor", NPUSIM_GLOBAL(tensor), label, count, NPUSIM_SHAPE(info));
}
template <typename T, template <typename> class Tensor>
NPUSIM_INLINE void DumpAccChkPoint(const Tensor<T>& tensor, uint32_t label, uint32_t offset, uint32_t count) {
    DumpTensor(tensor[offset], label, count);
}

NPUSIM_INLINE void Trap() { NPUSIM_CALL(void, "asc.trap"); }

}  // namespace AscendC

#define NPUSIM_DUMP(name, ...)                                                             \
    template <typename T> NPUSIM_INLINE void name(T* at, uint32_t label, uint32_t count) { \
        DumpTensor(__VA_ARGS__, label, count);                                             \
    }
NPUSIM_DUMP(asc_dump_gm, npusim::global_at(at))
NPUSIM_DUMP(asc_dump_ubuf, npusim::local_at(at))
NPUSIM_DUMP(asc_dump_l1buf, npusim::local_at(at, AscendC::TPosition::A1))
NPUSIM_DUMP(asc_dump_cbuf, npusim::local_at(at, AscendC::TPosition::CO1))
