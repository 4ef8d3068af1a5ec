// An operator's prototype is for a graph compiler. It compiles to nothing, since the OpDef says the same.
#pragma once

#include <npusim/operator/cann.h>

namespace npusim {
struct Prototype {
    constexpr Prototype same() const { return {}; }
};
}  // namespace npusim

#define REG_OP(Type) NPUSIM_AT_START = ::npusim::Prototype()
#define INPUT(...) same()
#define OPTIONAL_INPUT INPUT
#define DYNAMIC_INPUT INPUT
#define OUTPUT INPUT
#define DYNAMIC_OUTPUT INPUT
#define ATTR INPUT
#define REQUIRED_ATTR INPUT
#define DATATYPE INPUT
#define OP_END_FACTORY_REG(Type) same();
