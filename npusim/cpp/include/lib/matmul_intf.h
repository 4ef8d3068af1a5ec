// Ascend C's Matmul API. A kernel defines ASCENDC_CUBE_ONLY before this to have the cube core make the calls itself.
#pragma once

#include <npusim/matmul/object.h>
#include <npusim/matmul/rounding.h>

namespace AscendC {
#ifdef ASCENDC_CUBE_ONLY
NPUSIM_MATMUL_TEMPLATE using Matmul = MatmulImpl<A, B, C, Bias, config, CallBacks, Policy>;
#else
NPUSIM_MATMUL_TEMPLATE using Matmul = MatmulClient<A, B, C, Bias, config, CallBacks, Policy>;
#endif
}  // namespace AscendC

namespace npusim {

// Each Matmul may be followed by a pointer to its tiling.
NPUSIM_INLINE void register_matmuls() {}
template <class Object, class... Rest> NPUSIM_INLINE void register_matmuls(Object& matmul, Rest&&... rest);
template <class Object, class... Rest>
NPUSIM_INLINE void register_with(Object& matmul, const TCubeTiling* tiling, Rest&&... rest) {
    matmul.template Init<true>(tiling);
    register_matmuls(rest...);
}
template <class... Rest> inline constexpr bool starts_with_tiling = false;
template <class First, class... Rest>
inline constexpr bool starts_with_tiling<First, Rest...> = std::is_convertible_v<First, const TCubeTiling*>;

template <class Object, class... Rest> NPUSIM_INLINE void register_matmuls(Object& matmul, Rest&&... rest) {
    if constexpr (starts_with_tiling<Rest...>) register_with(matmul, rest...);
    else register_matmuls(rest...);
}

}  // namespace npusim

// The core that has no part in what follows returns: the vector core, or the cube core, which serves from here on.
#if __CCE_AICORE__ == 200 || __CCE_AICORE__ == 300
#define NPUSIM_LEAVE_TO_MATMUL
#elif defined(ASCENDC_CUBE_ONLY)
#define NPUSIM_LEAVE_TO_MATMUL if (NPUSIM_QUERY(bool, "matmul.is_vector_core")) return;
#else
#define NPUSIM_LEAVE_TO_MATMUL if (NPUSIM_QUERY(bool, "matmul.is_server")) return;
#endif

#define REGIST_CUBE_OBJ(pipe, workspace, ...)    \
    do {                                         \
        (void)(pipe), (void)(workspace);         \
        NPUSIM_LEAVE_TO_MATMUL                   \
        ::npusim::register_matmuls(__VA_ARGS__); \
    } while (0)
#define REGIST_MATMUL_OBJ REGIST_CUBE_OBJ
#define REGIST_MATMUL_OBJ_STATIC REGIST_CUBE_OBJ
