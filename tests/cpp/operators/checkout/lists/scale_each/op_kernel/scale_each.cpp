#include "kernel_operator.h"
#include "../shared/scaling.h"
#include "scale_each_tiling.h"

template <class T, int extra, bool hasBias>
__global__ __aicore__ void scale_each(
    GM_ADDR x, GM_ADDR bias, GM_ADDR factor, GM_ADDR y, GM_ADDR total, GM_ADDR workspace, GM_ADDR tiling) {
    REGISTER_TILING_DEFAULT(ScaleTiling);
    GET_TILING_DATA(data, tiling);
    AscendC::ListTensorDesc inputs(x), outputs(y);
    auto* count = (__gm__ int32_t*)AscendC::GetUserWorkspace(workspace);
    *count = extra + (hasBias ? *(__gm__ int32_t*)bias : 0);
    for (uint32_t i = 0; i < inputs.GetSize() && i < MOST_TENSORS; i++) {
        AscendC::TensorDesc<T> tensor;
        inputs.GetDesc(tensor, i);
        Scale(outputs.GetDataPtr<T>(i), tensor.GetDataPtr(), tensor.GetShape(0), data.factors[i]);
        *count += tensor.GetShape(0);
    }
    *(__gm__ int32_t*)total += *count;
}
