// An operator's definition, and the registration of its functions. Each call is recorded by operators/definition.py.
#pragma once

namespace npusim {

// A part of a definition: an operator, an input, an output, an attribute or a chip's configuration.
class Part {
public:
    Part(const Part* owner, const char* kind, const char* name);  // the same kind and name give the same part
    Part(const Part& other);
    Part& operator=(const Part& other) { return handle_ = Part(other).handle_, *this; }

    void record(const char* method) const;
    void record(const char* method, int64_t value) const;
    void record(const char* method, double value) const;
    void record(const char* method, const char* value) const;
    void record(const char* method, const Part& value) const;
    template <class T> void record(const char* method, const std::vector<T>& values) const {
        const Part list(nullptr, "List", "");
        for (const T& value : values) list.record("item", widened(value));
        record(method, list);
    }

private:
    template <class T> static auto widened(const T& value) {
        if constexpr (__is_class(T)) return value;
        else return std::conditional_t<__is_floating_point(T), double, int64_t>(value);
    }

    int64_t handle_;
};

}  // namespace npusim

#define NPUSIM_FLAG(method) auto& method() { return record(#method), *this; }
#define NPUSIM_NUMBER(method, Type) auto& method(Type value) { return record(#method, (int64_t)value), *this; }
#define NPUSIM_VALUE(method, ...) auto& method(const __VA_ARGS__& value) { return record(#method, value), *this; }
// These only affect CANN's build, its graph compiler or the generated aclnn functions.
#define NPUSIM_FOR_CANN(method) template <class... T> auto& method(const T&...) { return *this; }

namespace gert {

enum TilingPlacement { TILING_ON_HOST, TILING_ON_AICPU };

class OpImplRegisterV2 : npusim::Part {
public:
    using InferShapeKernelFunc = UINT32 (*)(InferShapeContext*);
    using InferDataTypeKernelFunc = UINT32 (*)(InferDataTypeContext*);
    using TilingKernelFunc = UINT32 (*)(TilingContext*);
    using TilingParseFunc = UINT32 (*)(TilingParseContext*);

    explicit OpImplRegisterV2(const char* type) : Part(nullptr, "Operator", type) {}
    NPUSIM_NUMBER(InferShape, InferShapeKernelFunc)
    NPUSIM_NUMBER(InferDataType, InferDataTypeKernelFunc)
    NPUSIM_FLAG(InferOutDataTypeSameWithFirstInput)
    NPUSIM_VALUE(InputsDataDependency, std::vector<int32_t>)
    NPUSIM_VALUE(OutputShapeDependOnCompute, std::vector<int32_t>)
    NPUSIM_FOR_CANN(InferShapeRange)
    NPUSIM_FOR_CANN(GenSimplifiedKey)
    NPUSIM_FOR_CANN(PrivateAttr)
    auto& Tiling(TilingKernelFunc function, size_t = 0) { return record("Tiling", (int64_t)function), *this; }
    auto& TilingInputsDataDependency(const std::vector<int32_t>& inputs, std::initializer_list<TilingPlacement> = {}) {
        return record("TilingInputsDataDependency", inputs), *this;
    }
    template <class CompileInfo> auto& TilingParse(TilingParseFunc function) {
        record("TilingParse", (int64_t)function);
        return record("CompileInfo", (int64_t) new CompileInfo()), *this;
    }
    template <class CompileInfo> auto& TilingParse(UINT32 (*function)(KernelContext*)) {
        return TilingParse<CompileInfo>((TilingParseFunc)function);
    }
};

using OpImplRegister = OpImplRegisterV2;

}  // namespace gert

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class DependScope { ALL, TILING };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class FormatCheckOption { DEFAULT, STRICT };
enum class CommentSection { CATEGORY, BRIEF, CONSTRAINTS, RESTRICTIONS, SEE, THIRDPARTYFWKCOMPAT };
enum class ScalarType { UINT64, INT64, UINT32, INT32, UINT16, INT16, UINT8, INT8, FLOAT32, FLOAT16 };
enum class HcclServerType { AICPU, AICORE, CCU, MAX };

struct ScalarVar {
    template <class T> ScalarVar(ScalarType, T value) : value(value) {}
    double value;
};

struct OpParamDef : npusim::Part {
    using Part::Part;
    NPUSIM_NUMBER(ParamType, Option)
    NPUSIM_VALUE(DataType, std::vector<ge::DataType>)
    NPUSIM_VALUE(DataTypeList, std::vector<ge::DataType>)
    NPUSIM_VALUE(Format, std::vector<ge::Format>)
    NPUSIM_VALUE(FormatList, std::vector<ge::Format>)
    NPUSIM_NUMBER(InitValue, uint64_t)
    NPUSIM_FLAG(OutputShapeDependOnCompute)
    auto& InitValue(const ScalarVar& scalar) { return record("InitValue", scalar.value), *this; }
    auto& InitValue(const std::vector<ScalarVar>& scalars) { return InitValue(scalars.at(0)); }
    auto& ValueDepend(Option, DependScope = DependScope::ALL) { return record("ValueDepend"), *this; }
    auto& Follow(const char* name, FollowType what = FollowType::ALL) {
        return record("Follow", name), record("FollowType", (int64_t)what), *this;
    }
    auto& UnknownShapeFormat(const std::vector<ge::Format>&) { return *this; }
    auto& UnknownShapeFormatList(const std::vector<ge::Format>&) { return *this; }
    auto& DataTypeForBinQuery(const std::vector<ge::DataType>&) { return *this; }
    auto& FormatForBinQuery(const std::vector<ge::Format>&) { return *this; }
    NPUSIM_FOR_CANN(AutoContiguous)
    NPUSIM_FOR_CANN(IgnoreContiguous)
    NPUSIM_FOR_CANN(Scalar)
    NPUSIM_FOR_CANN(ScalarList)
    NPUSIM_FOR_CANN(To)
    NPUSIM_FOR_CANN(Version)
    NPUSIM_FOR_CANN(Comment)
};

struct OpAttrDef : npusim::Part {
    using Part::Part;
    NPUSIM_NUMBER(AttrType, Option)
    NPUSIM_FLAG(Bool) NPUSIM_NUMBER(Bool, bool)
    NPUSIM_FLAG(Int) NPUSIM_NUMBER(Int, int64_t)
    NPUSIM_FLAG(Float) NPUSIM_VALUE(Float, double)
    NPUSIM_FLAG(String) auto& String(const char* value) { return record("String", value), *this; }
    NPUSIM_FLAG(ListBool) NPUSIM_VALUE(ListBool, std::vector<bool>)
    NPUSIM_FLAG(ListInt) NPUSIM_VALUE(ListInt, std::vector<int64_t>)
    NPUSIM_FLAG(ListFloat) NPUSIM_VALUE(ListFloat, std::vector<float>)
    NPUSIM_FLAG(ListListInt) NPUSIM_VALUE(ListListInt, std::vector<std::vector<int64_t>>)
    NPUSIM_FOR_CANN(Version)
    NPUSIM_FOR_CANN(Comment)
};

struct OpAICoreConfig : npusim::Part {
    OpAICoreConfig(const char* = "") : Part(nullptr, "Config", "") {}
    OpParamDef& Input(const char* name) { return *new OpParamDef(this, "Input", name); }
    OpParamDef& Output(const char* name) { return *new OpParamDef(this, "Output", name); }
    auto& ExtendCfgInfo(const char* key, const char* value) { return record(key, value), *this; }
    NPUSIM_FOR_CANN(DynamicCompileStaticFlag)
    NPUSIM_FOR_CANN(DynamicFormatFlag)
    NPUSIM_FOR_CANN(DynamicRankSupportFlag)
    NPUSIM_FOR_CANN(DynamicShapeSupportFlag)
    NPUSIM_FOR_CANN(NeedCheckSupportFlag)
    NPUSIM_FOR_CANN(PrecisionReduceFlag)
};

struct OpAICoreDef : npusim::Part {
    explicit OpAICoreDef(const char* type) : Part(nullptr, "Operator", type) {}
    auto& SetTiling(gert::OpImplRegisterV2::TilingKernelFunc function) { return record("Tiling", (int64_t)function), *this; }
    auto& AddConfig(const char* chip, const OpAICoreConfig& configuration = {}) {
        return Part(this, "Chip", chip).record("Config", Part(configuration)), *this;
    }
    NPUSIM_FOR_CANN(SetCheckSupport)
    NPUSIM_FOR_CANN(GetCheckSupport)
    NPUSIM_FOR_CANN(SetOpSelectFormat)
    NPUSIM_FOR_CANN(SetOpSupportInfo)
    NPUSIM_FOR_CANN(SetOpSpecInfo)
    NPUSIM_FOR_CANN(SetParamGeneralize)
    NPUSIM_FOR_CANN(LaunchWithZeroEleOutputTensors)
};

struct OpMC2Def {
    NPUSIM_FOR_CANN(HcclServerType)
    NPUSIM_FOR_CANN(HcclGroup)
    auto& HcclGroup(std::initializer_list<const char*>) { return *this; }
};

class OpDef {
public:
    explicit OpDef(const char* type) : core_(type) {}
    OpParamDef& Input(const char* name) { return *new OpParamDef(&core_, "Input", name); }
    OpParamDef& Output(const char* name) { return *new OpParamDef(&core_, "Output", name); }
    OpAttrDef& Attr(const char* name) { return *new OpAttrDef(&core_, "Attr", name); }
    OpAICoreDef& AICore() { return core_; }
    OpMC2Def& MC2() { return *new OpMC2Def; }
    OpDef& SetInferShape(gert::OpImplRegisterV2::InferShapeKernelFunc function) {
        return core_.record("InferShape", (int64_t)function), *this;
    }
    OpDef& SetInferDataType(gert::OpImplRegisterV2::InferDataTypeKernelFunc function) {
        return core_.record("InferDataType", (int64_t)function), *this;
    }
    NPUSIM_FOR_CANN(SetInferShapeRange)
    NPUSIM_FOR_CANN(FormatMatchMode)
    NPUSIM_FOR_CANN(EnableFallBack)
    NPUSIM_FOR_CANN(Comment)

private:
    OpAICoreDef core_;
};

}  // namespace ops

namespace optiling {
struct OpCheckFuncHelper {
    template <class... T> OpCheckFuncHelper(const T&...) {}
};
}  // namespace optiling

#define FUNC_CHECK_SUPPORTED "check_supported"
#define FUNC_OP_SELECT_FORMAT "op_select_format"

#undef NPUSIM_FLAG
#undef NPUSIM_NUMBER
#undef NPUSIM_VALUE
#undef NPUSIM_FOR_CANN

#define OP_ADD(Type, ...) NPUSIM_AT_START = new Type(#Type)
#define IMPL_OP(Type) NPUSIM_AT_START = &(*new ::gert::OpImplRegisterV2(#Type))
#define IMPL_OP_OPTILING IMPL_OP
#define IMPL_OP_INFERSHAPE IMPL_OP
#define DEVICE_IMPL_OP_OPTILING IMPL_OP
