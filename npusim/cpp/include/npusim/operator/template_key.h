// Tiling keys that stand for a kernel's template arguments. operators/template_keys.py encodes and decodes them.
#pragma once

#include <cstdint>
#include <initializer_list>

#include <npusim/generated/type_numbers.h>

#define ASCENDC_TPL_AIV_ONLY 0
#define ASCENDC_TPL_AIC_ONLY 1
#define ASCENDC_TPL_MIX_AIV_1_0 4
#define ASCENDC_TPL_MIX_AIC_1_0 5
#define ASCENDC_TPL_MIX_AIC_1_1 6
#define ASCENDC_TPL_MIX_AIC_1_2 7
#define ASCENDC_TPL_MIX_VECTOR_CORE 11
#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2
#define ASCENDC_TPL_INPUT(index) (100000000 + (index))
#define ASCENDC_TPL_OUTPUT(index) (900000000 + (index))

#define NPUSIM_KEY_PARAMETER(kind, bits, ...) ::npusim::Declared{kind, bits, {__VA_ARGS__}}
#define ASCENDC_TPL_UINT_DECL(name, bits, ...) NPUSIM_KEY_PARAMETER('u', bits, __VA_ARGS__)
#define ASCENDC_TPL_BOOL_DECL(name, ...) NPUSIM_KEY_PARAMETER('n', 1, __VA_ARGS__)
#define ASCENDC_TPL_DTYPE_DECL(name, ...) NPUSIM_KEY_PARAMETER('n', 8, __VA_ARGS__)
#define ASCENDC_TPL_FORMAT_DECL(name, ...) NPUSIM_KEY_PARAMETER('n', 8, __VA_ARGS__)
#define ASCENDC_TPL_DATATYPE_DECL(name, ...) NPUSIM_KEY_PARAMETER('t', 8, __VA_ARGS__)
#define ASCENDC_TPL_KERNEL_TYPE_DECL(name, ...) NPUSIM_KEY_PARAMETER('k', 8, __VA_ARGS__)

#define GET_TPL_TILING_KEY(...) ::npusim::encode_key(npusim_key_parameters, {__VA_ARGS__})
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))

namespace npusim {

struct Declared {
    uint64_t kind, bits;
    std::initializer_list<uint64_t> values;
};

// Each parameter has its kind, its bits, a count and that many values. Zeros follow the last.
struct Declaration {
    constexpr Declaration(std::initializer_list<Declared> parameters) {
        uint64_t* next = words;
        for (auto [kind, bits, values] : parameters) {
            for (uint64_t word : {kind, bits, (uint64_t)values.size()}) *next++ = word;
            for (uint64_t word : values) *next++ = word;
        }
    }
    uint64_t words[1024] = {};
};

uint64_t encode_key(const Declaration& parameters, std::initializer_list<uint64_t> arguments);

// What one row of a selection allows for one parameter, or else the row's kernel type.
struct Selected {
    constexpr bool allows(uint64_t value) const {
        const uint64_t* next = values.begin();
        if (kind == 'u' && *next++ != ASCENDC_TPL_UI_LIST) {
            for (uint64_t ranges = *next++; ranges--; next += 2) {
                if (next[0] <= value && value <= next[1]) return true;
            }
        }
        while (next != values.end() && *next != value) next++;
        return next != values.end();
    }
    char kind;
    std::initializer_list<uint64_t> values;
};

constexpr int NOT_SELECTED = -2, NO_KERNEL_TYPE = -1;

constexpr int selected_kernel_type(
    std::initializer_list<std::initializer_list<Selected>> rows, std::initializer_list<uint64_t> arguments) {
    for (auto row : rows) {
        int type = NO_KERNEL_TYPE;
        bool fits = true;
        auto argument = arguments.begin();
        for (auto selected : row) {
            if (selected.kind == 'k') type = *selected.values.begin();
            else if (selected.kind) fits = fits && argument != arguments.end() && selected.allows(*argument++);
        }
        if (fits) return type;
    }
    return NOT_SELECTED;
}

}  // namespace npusim

#define ASCENDC_TPL_UINT_SEL(name, ...) ::npusim::Selected{'u', {__VA_ARGS__}}
#define ASCENDC_TPL_BOOL_SEL(name, ...) ::npusim::Selected{'n', {__VA_ARGS__}}
#define ASCENDC_TPL_DTYPE_SEL ASCENDC_TPL_BOOL_SEL
#define ASCENDC_TPL_FORMAT_SEL ASCENDC_TPL_BOOL_SEL
#define ASCENDC_TPL_DATATYPE_SEL ASCENDC_TPL_BOOL_SEL
#define ASCENDC_TPL_SHARED_KERNEL_TYPE_SEL ASCENDC_TPL_BOOL_SEL
#define ASCENDC_TPL_KERNEL_TYPE_SEL(...) ::npusim::Selected{'k', {__VA_ARGS__}}
#define ASCENDC_TPL_DETERMINISTIC_SEL(...) ::npusim::Selected{}
#define ASCENDC_TPL_TILING_STRUCT_SEL(...) ::npusim::Selected{}
#define ASCENDC_TPL_ARGS_SEL(...) {__VA_ARGS__}

// Host code has no selection. In a kernel, npusim/operator/kernel.h replaces these two.
#define ASCENDC_TPL_ARGS_DECL(name, ...) static constexpr ::npusim::Declaration npusim_key_parameters{__VA_ARGS__}
#define ASCENDC_TPL_SEL(...)
