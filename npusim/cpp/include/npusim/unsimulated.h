// What npusim does not simulate. A call compiles, and gives a finding at its line if it is reached.
// api/unsimulated.py lists the functions; here are the types that their callers name.
#pragma once

namespace npusim {

// As a parameter it takes any argument or braced list, but only where no other function fits.
struct Anything {
    template <class... Part> NPUSIM_INLINE Anything(const Part&...) {}
};

struct AnyResult {
    template <class T> NPUSIM_INLINE operator T() const { return T(); }
};

}  // namespace npusim

#define NPUSIM_NOT_SIMULATED(what) { NPUSIM_UNSUPPORTED(what); return {}; }
#define NPUSIM_ANY_4 npusim::Anything = {}, npusim::Anything = {}, npusim::Anything = {}, npusim::Anything = {}
#define NPUSIM_ANY_ARGUMENTS NPUSIM_ANY_4, NPUSIM_ANY_4, NPUSIM_ANY_4

namespace AscendC {

NPUSIM_INLINE int64_t GetProgramCounter() NPUSIM_NOT_SIMULATED("GetProgramCounter")
template <int first, int last> NPUSIM_INLINE int64_t GetCtrlSpr() NPUSIM_NOT_SIMULATED("GetCtrlSpr")
template <uint32_t index> NPUSIM_INLINE uint8_t* GetHcclContext() NPUSIM_NOT_SIMULATED("GetHcclContext")

template <typename T> struct AippPaddingParams {
    uint32_t paddingMode;
    T paddingValueCh0, paddingValueCh1, paddingValueCh2, paddingValueCh3;
};
struct AippSwapParams { bool isSwapRB, isSwapUV, isSwapAX; };
struct AippSingleLineParams { bool isSingleLineCopy; };
struct AippDataTypeConvParams {
    uint8_t dtcMeanCh0, dtcMeanCh1, dtcMeanCh2;
    half dtcMinCh0, dtcMinCh1, dtcMinCh2, dtcVarCh0, dtcVarCh1, dtcVarCh2;
    uint32_t dtcRoundMode;
};
template <typename T> struct AippChannelPaddingParams { uint32_t cPaddingMode; T cPaddingValue; };
struct AippColorSpaceConvParams {
    bool isEnableCsc;
    int16_t cscMatrixR0C0, cscMatrixR0C1, cscMatrixR0C2, cscMatrixR1C0, cscMatrixR1C1, cscMatrixR1C2;
    int16_t cscMatrixR2C0, cscMatrixR2C1, cscMatrixR2C2;
    uint8_t cscBiasIn0, cscBiasIn1, cscBiasIn2, cscBiasOut0, cscBiasOut1, cscBiasOut2;
};
template <typename T> struct AippParams {
    AippPaddingParams<T> paddingParams;
    AippSwapParams swapParams;
    AippSingleLineParams singleLineParams;
    AippDataTypeConvParams dtcParams;
    AippChannelPaddingParams<T> cPaddingParams;
    AippColorSpaceConvParams cscParams;
};

}  // namespace AscendC
