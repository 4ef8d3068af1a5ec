#include "register/op_impl_registry.h"

int64_t FirstValue(const gert::Tensor* tensor) { return *tensor->GetData<int64_t>(); }

static ge::graphStatus InferEach(gert::InferShapeContext* context) {
    for (size_t i = 0; i < context->GetComputeNodeOutputNum(); i++) {
        if (auto shape = context->GetDynamicInputShape(0, i)) *context->GetOutputShape(i) = *shape;
        else *context->GetOutputShape(i) = {1};
    }
    return ge::GRAPH_SUCCESS;
}

IMPL_OP_INFERSHAPE(ScaleEach).InferShape(InferEach);
