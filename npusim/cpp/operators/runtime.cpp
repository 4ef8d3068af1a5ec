// Linked with every operator's host code: main(), and the functions that npusim/operator/cann.h only declares.
#include <npusim/operator/cann.h>
#include <sys/resource.h>

namespace npusim {

Part::Part(const Part* owner, const char* kind, const char* name)
    : handle_(NPUSIM_REQUEST("Part", owner ? owner->handle_ : 0, text(kind), text(name))) {}
Part::Part(const Part& other) : handle_(NPUSIM_REQUEST("CopyPart", other.handle_)) {}

void Part::record(const char* method) const { NPUSIM_REQUEST("Record", handle_, text(method)); }
void Part::record(const char* method, int64_t value) const { NPUSIM_REQUEST("Record", handle_, text(method), value); }
void Part::record(const char* method, double value) const { NPUSIM_REQUEST("Record", handle_, text(method), value); }
void Part::record(const char* method, const char* value) const {
    NPUSIM_REQUEST("Record", handle_, text(method), text(value));
}
void Part::record(const char* method, const Part& value) const {
    NPUSIM_REQUEST("RecordPart", handle_, text(method), value.handle_);
}

uint64_t encode_key(const Declaration& parameters, std::initializer_list<uint64_t> arguments) {
    return NPUSIM_REQUEST("EncodeKey", bytes(&parameters, sizeof(parameters)), bytes(arguments.begin(), 8 * arguments.size()));
}

void log_text(const char* file, int line, const char* format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof(message), format, values);
    va_end(values);
    NPUSIM_REQUEST("Log", text(file), line, text(message));
}

}  // namespace npusim

namespace fe {

PlatformInfoManager& PlatformInfoManager::Instance() {
    static PlatformInfoManager manager;
    return manager;
}

uint32_t PlatformInfoManager::GetPlatformInfoWithOutSocVersion(PlatformInfo& info, OptionalInfo& optional) {
    const PlatFormInfos& chip = npusim::platform;
    chip.GetPlatformRes("version", "SoC_version", optional.soc_version);
    chip.GetPlatformRes("version", "Short_SoC_version", info.str_info.short_soc_version);
    info.soc_info.ai_core_cnt = chip.GetCoreNumByType("AiCore");
    info.soc_info.vector_core_cnt = chip.GetCoreNumByType("VectorCore");
    chip.GetLocalMemSize(LocalMemType::L2, info.soc_info.l2_size);
    chip.GetLocalMemSize(LocalMemType::L0_A, info.ai_core_spec.l0_a_size);
    chip.GetLocalMemSize(LocalMemType::L0_B, info.ai_core_spec.l0_b_size);
    chip.GetLocalMemSize(LocalMemType::L0_C, info.ai_core_spec.l0_c_size);
    chip.GetLocalMemSize(LocalMemType::L1, info.ai_core_spec.l1_size);
    chip.GetLocalMemSize(LocalMemType::UB, info.ai_core_spec.ub_size);
    for (const char* name : {"Intrinsic_fix_pipe_l0c2out", "Intrinsic_data_move_l12bt", "Intrinsic_mmad"}) {
        std::string types;
        if (chip.GetPlatformRes("AICoreintrinsicDtypeMap", name, types)) info.ai_core_intrinsic_dtype_map[name] = {types};
    }
    return SUCCESS;
}

}  // namespace fe

namespace Ops::Base {

std::string ToString(const gert::Shape& shape) {
    std::string sizes;
    for (size_t axis = 0; axis < shape.GetDimNum(); axis++) sizes += (axis ? ", " : "") + std::to_string(shape[axis]);
    return "[" + sizes + "]";
}

const gert::Shape& EnsureNotScalar(const gert::Shape& shape) {
    static const gert::Shape one = {1};
    return shape.IsScalar() ? one : shape;
}

bool IsUnknownShape(const gert::Shape& shape) {
    return std::count(&shape[0], &shape[0] + shape.GetDimNum(), ge::UNKNOWN_DIM);
}

void SetUnknownShape(int64_t rank, gert::Shape& shape) {
    shape.SetScalar();
    while (rank-- > 0) shape.AppendDim(ge::UNKNOWN_DIM);
}

bool GetConstIntToShape(const gert::ExtendedKernelContext* context, int64_t input, gert::Shape& values) {
    const gert::Tensor* tensor = context->GetInputTensor(input);
    if (!tensor || !tensor->GetAddr()) return false;
    (npusim::bits_of(tensor->GetDataType()) == 32 ? GetValueToShape<int32_t> : GetValueToShape<int64_t>)(tensor, values);
    return true;
}

bool BroadcastShape(const gert::Shape* first, const gert::Shape* second, gert::Shape* result) {
    if (first->GetDimNum() < second->GetDimNum()) std::swap(first, second);
    gert::Shape wide = *first;
    for (size_t axis = 0; axis < second->GetDimNum(); axis++) {
        int64_t &size = wide[wide.GetDimNum() - second->GetDimNum() + axis], other = (*second)[axis];
        if (size == 1) size = other;
        if (other != 1 && other != size) return false;
    }
    *result = wide;
    return true;
}

bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* result) {
    result->SetScalar();
    return std::all_of(shapes.begin(), shapes.end(), [=](auto shape) { return BroadcastShape(result, shape, result); });
}

ge::graphStatus ReduceShape(const gert::Shape& shape, std::vector<int64_t> axes, bool keeps_axes, gert::Shape& result) {
    const int64_t rank = EnsureNotScalar(shape).GetDimNum();
    for (int64_t& axis : axes) {
        if (axis < -rank || axis >= rank) {
            NPUSIM_LOG("the shape %s has no axis %ld", ToString(shape), axis);
            return ge::GRAPH_FAILED;
        }
        axis = (axis + rank) % rank;
    }
    gert::Shape reduced;
    for (size_t axis = 0; axis < shape.GetDimNum(); axis++) {
        if (!std::count(axes.begin(), axes.end(), axis)) reduced.AppendDim(shape[axis]);
        else if (keeps_axes) reduced.AppendDim(1);
    }
    result = reduced;
    return ge::GRAPH_SUCCESS;
}

ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context) {
    for (size_t i = 0; i < context->GetComputeNodeOutputNum(); i++) *context->GetOutputShape(i) = *context->GetInputShape(0);
    return ge::GRAPH_SUCCESS;
}

ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs) {
    std::vector<const gert::Shape*> shapes;
    for (size_t i = 0; i < inputs; i++) shapes.push_back(context->GetInputShape(i));
    if (BroadcastShape(shapes, context->GetOutputShape(0))) return ge::GRAPH_SUCCESS;
    NPUSIM_LOG("the shapes of the inputs do not broadcast");
    return ge::GRAPH_FAILED;
}

// The second input has the axes, and the first attribute says whether to keep them.
ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context) {
    gert::Shape axes;
    if (!GetConstIntToShape(context, 1, axes)) return ge::GRAPH_FAILED;
    const bool* keeps_axes = context->GetAttrs()->GetBool(0);
    const std::vector<int64_t> list(&axes[0], &axes[0] + axes.GetDimNum());
    return ReduceShape(*context->GetInputShape(0), list, keeps_axes && *keeps_axes, *context->GetOutputShape(0));
}

}  // namespace Ops::Base

// Initialisers have registered the operator by now. Python names each function to call, and fills `memory` for it.
int main(int, char** arguments) {
    const rlim_t seconds = atoi(arguments[1]);
    const rlimit limit = {seconds, seconds + 1};
    setrlimit(RLIMIT_CPU, &limit);
    void* memory = calloc(atol(arguments[2]), 1);
    for (uint32_t status = 0;;) {
        void* context;
        auto function = (uint32_t (*)(void*))NPUSIM_REQUEST("Returned", status, memory, result(&context));
        status = function(context);
    }
}
