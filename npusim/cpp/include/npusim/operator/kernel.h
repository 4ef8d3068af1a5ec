// What CANN's build adds to an operator's kernel. TILING_KEY_VAR and the DTYPE_ macros are defined for each compile.
#pragma once

#include <kernel_operator.h>
#include <npusim/generated/type_macros.h>
#include <npusim/operator/template_key.h>

namespace npusim {

// The launch's tiling data. The optimiser knows that it never changes, and so drops the kernel's copy.
template <size_t size> struct alignas(8) TilingBytes { char bytes[size]; };
template <size_t size> extern const TilingBytes<size> tiling_data;
template <size_t tiling_size> extern const uint64_t arguments_and_tiling[];  // as the runtime lays a launch's out

// Each key that the kernel tests leaves one of these in the IR.
template <uint64_t key> __attribute__((used)) inline constexpr uint64_t tested_key = key;

// Debug information tells the struct's fields by this function's parameter.
template <class Struct> inline void tiling_layout(const Struct*) {}

// The load stands for the one trip to global memory that fetches the data.
template <class Struct> NPUSIM_INLINE const Struct& fetch_tiling(const void* address) {
    tiling_layout((const Struct*)address);
    (void)*(const volatile uint8_t*)address;
    return *(const Struct*)&tiling_data<sizeof(Struct)>;
}

}  // namespace npusim

#define __tiling_data_ptr__ const
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) Struct name = ::npusim::fetch_tiling<Struct>(address);
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(NpusimTilingStruct, name, address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) auto name = ::npusim::fetch_tiling<Struct>(address).member;
#define GET_TILING_DATA_PTR_WITH_STRUCT(Struct, name, address) const Struct* name = &::npusim::fetch_tiling<Struct>(address);
#define COPY_TILING_WITH_STRUCT(Struct, address, name) Struct name##_copy = *(const Struct*)(address), *name = &name##_copy;
#define COPY_TILING_WITH_ARRAY(Type, count, address, name) const Type(*name)[count] = (const Type(*)[count])(address);
#define get_para_base() ((uint64_t)::npusim::arguments_and_tiling<sizeof(NpusimTilingStruct)>)

// The structs that host code defines by these macros have been written out before the kernel's file.
#define NPUSIM_OPERATOR_KERNEL
#define BEGIN_TILING_DATA_DEF(Struct) using ::Struct;
#define TILING_DATA_FIELD_DEF(...)
#define TILING_DATA_FIELD_DEF_ARR(...)
#define TILING_DATA_FIELD_DEF_STRUCT(...)
#define END_TILING_DATA_DEF
#define REGISTER_TILING_DATA_CLASS(...)

#define TILING_KEY_IS(key) (TILING_KEY_VAR == ::npusim::tested_key<uint64_t(key)>)
#define KERNEL_TASK_TYPE(key, type) \
    if (TILING_KEY_VAR == (key)) NPUSIM_CALL(void, "kernel_type_of_key", NPUSIM_MAKE("KernelType", type))

#undef ASCENDC_TPL_ARGS_DECL
#undef ASCENDC_TPL_SEL
// Python reads these from the IR. They are numbered, since a header without a guard may define them twice.
#define NPUSIM_EXPORT(Type, name) extern "C" constexpr Type NPUSIM_JOIN(name, __COUNTER__)
#define ASCENDC_TPL_ARGS_DECL(name, ...) NPUSIM_EXPORT(::npusim::Declaration, npusim_key_parameters){__VA_ARGS__}
#define ASCENDC_TPL_SEL(...) \
    NPUSIM_EXPORT(int, npusim_kernel_type) = ::npusim::selected_kernel_type({__VA_ARGS__}, {NPUSIM_KEY_ARGUMENTS})

// The system's workspace has been set before the kernel starts, and a second call changes nothing.
namespace AscendC {
NPUSIM_INLINE void KeepSysWorkspace(uint8_t*) {}
}
#define SetSysWorkspace KeepSysWorkspace
