// What an operator's functions get. Each context is a view of one structure, which operators/contexts.py fills.
#pragma once

namespace npusim {

struct Tensors {
    gert::Tensor* at(size_t index) const {
        return index < all.GetSize() ? const_cast<gert::Tensor*>(all.GetData() + index) : nullptr;
    }
    const gert::AnchorInstanceInfo* anchor(size_t declared) const {
        return declared < anchors.GetSize() ? anchors.GetData() + declared : nullptr;
    }
    gert::Tensor* at(size_t declared, size_t member) const {
        auto found = anchor(declared);
        return found && member < found->count ? at(found->start + member) : nullptr;
    }
    // As in a call through aclnn, an optional tensor that is left out keeps its place.
    gert::Tensor* in_place(size_t place) const {
        for (size_t declared = 0; declared < anchors.GetSize(); declared++) {
            size_t places = anchor(declared)->count ? anchor(declared)->count : 1;
            if (place < places) return at(declared, place);
            place -= places;
        }
        return nullptr;
    }
    gert::TypedContinuousVector<gert::Tensor> all;
    gert::TypedContinuousVector<gert::AnchorInstanceInfo> anchors;
};

inline gert::StorageShape* both_shapes(gert::Tensor* tensor) { return tensor ? &tensor->GetShape() : nullptr; }
inline gert::Shape* origin_shape(gert::Tensor* t) { return t ? &t->GetShape().MutableOriginShape() : nullptr; }
inline ge::DataType type_of(gert::Tensor* tensor) { return tensor ? tensor->GetDataType() : ge::DT_UNDEFINED; }

}  // namespace npusim

// An input is found by its place among the tensors, or else by its place in the definition, where a list has one.
#define NPUSIM_INPUT_GETTERS(What, Result, part) \
    Result GetInput##What(size_t index) const { return part(node_.inputs.in_place(index)); } \
    Result GetRequiredInput##What(size_t declared) const { return part(node_.inputs.at(declared, 0)); } \
    Result GetOptionalInput##What(size_t declared) const { return part(node_.inputs.at(declared, 0)); } \
    Result GetDynamicInput##What(size_t declared, size_t member) const { return part(node_.inputs.at(declared, member)); }

namespace gert {

struct ComputeNodeInfo {
    const char* GetNodeType() const { return type; }
    const char* GetNodeName() const { return type; }
    size_t GetInputsNum() const { return inputs.all.GetSize(); }
    size_t GetOutputsNum() const { return outputs.all.GetSize(); }
    size_t GetIrInputsNum() const { return inputs.anchors.GetSize(); }
    size_t GetIrOutputsNum() const { return outputs.anchors.GetSize(); }
    const AnchorInstanceInfo* GetInputInstanceInfo(size_t declared) const { return inputs.anchor(declared); }
    const AnchorInstanceInfo* GetOutputInstanceInfo(size_t declared) const { return outputs.anchor(declared); }
    const CompileTimeTensorDesc* GetInputTdInfo(size_t index) const { return inputs.in_place(index); }
    const CompileTimeTensorDesc* GetOutputTdInfo(size_t index) const { return outputs.at(index); }
    const RuntimeAttrs* GetAttrs() const { return &attributes; }

    const char* type;
    npusim::Tensors inputs, outputs;
    RuntimeAttrs attributes;
};

class TilingData {
public:
    size_t GetCapacity() const { return capacity_; }
    size_t GetDataSize() const { return size_; }
    void SetDataSize(size_t size) { size_ = size; }
    void* GetData() const { return data_; }
    template <class T> ge::graphStatus Append(const T& value) { return Append(&value, 1); }
    template <class T> ge::graphStatus Append(const T* values, size_t count) {
        if (memcpy_s(data_ + size_, capacity_ - size_, values, count * sizeof(T))) return ge::GRAPH_FAILED;
        size_ += count * sizeof(T);
        return ge::GRAPH_SUCCESS;
    }

private:
    size_t capacity_, size_;
    char* data_;
};

class ExtendedKernelContext {
public:
    const char* GetNodeType() const { return node_.type; }
    const char* GetNodeName() const { return node_.type; }
    const ComputeNodeInfo* GetComputeNodeInfo() const { return &node_; }
    size_t GetComputeNodeInputNum() const { return node_.GetInputsNum(); }
    size_t GetComputeNodeOutputNum() const { return node_.GetOutputsNum(); }
    const AnchorInstanceInfo* GetIrInputInstanceInfo(size_t declared) const { return node_.inputs.anchor(declared); }
    const AnchorInstanceInfo* GetIrOutputInstanceInfo(size_t declared) const { return node_.outputs.anchor(declared); }
    const RuntimeAttrs* GetAttrs() const { return &node_.attributes; }
    const CompileTimeTensorDesc* GetOutputDesc(size_t index) const { return node_.outputs.at(index); }
    NPUSIM_INPUT_GETTERS(Desc, const CompileTimeTensorDesc*, )
    NPUSIM_INPUT_GETTERS(Tensor, const Tensor*, )

    // Every tensor is contiguous.
    bool InputIsView(size_t) const { return false; }
    bool OutputIsView(size_t) const { return false; }
    const Stride* GetInputStride(size_t) const { return nullptr; }
    const Stride* GetOutputStride(size_t) const { return nullptr; }

protected:
    static constexpr size_t MAX_WORKSPACES = 16;

    ComputeNodeInfo node_;
    void* compile_info_;
    TilingData tiling_data_;
    uint64_t tiling_key_, block_dim_, needs_atomic_, workspace_count_, workspaces_[MAX_WORKSPACES];
};

class KernelContext : public ExtendedKernelContext {};

class InferShapeContext : public ExtendedKernelContext {
public:
    NPUSIM_INPUT_GETTERS(Shape, const Shape*, npusim::origin_shape)
    Shape* GetOutputShape(size_t index) { return npusim::origin_shape(node_.outputs.at(index)); }
};

class InferDataTypeContext : public ExtendedKernelContext {
public:
    NPUSIM_INPUT_GETTERS(DataType, ge::DataType, npusim::type_of)
    ge::DataType GetOutputDataType(size_t index) const { return npusim::type_of(node_.outputs.at(index)); }
    ge::graphStatus SetOutputDataType(size_t index, ge::DataType type) {
        if (!node_.outputs.at(index)) return ge::GRAPH_FAILED;
        node_.outputs.at(index)->SetDataType(type);
        return ge::GRAPH_SUCCESS;
    }
};

// For a graph compiler. npusim knows every shape, and never calls a function that takes this.
class InferShapeRangeContext : public ExtendedKernelContext {
public:
    const Range<Shape>* GetInputShapeRange(size_t) const;
    const Range<Shape>* GetOptionalInputShapeRange(size_t) const;
    const Range<Shape>* GetDynamicInputShapeRange(size_t, size_t) const;
    const Range<Tensor>* GetInputTensorRange(size_t) const;
    Range<Shape>* GetOutputShapeRange(size_t);
};

class TilingParseContext : public ExtendedKernelContext {
public:
    fe::PlatFormInfos* GetPlatformInfo() const { return &npusim::platform; }
    const char* GetCompiledJson() const { return "{}"; }
    template <class T> T* GetCompiledInfo() { return (T*)compile_info_; }
};

class TilingContext : public ExtendedKernelContext {
public:
    NPUSIM_INPUT_GETTERS(Shape, const StorageShape*, npusim::both_shapes)
    const StorageShape* GetOutputShape(size_t index) const { return npusim::both_shapes(node_.outputs.at(index)); }
    fe::PlatFormInfos* GetPlatformInfo() const { return &npusim::platform; }
    template <class T = void> const T* GetCompileInfo() const { return (const T*)compile_info_; }
    int32_t GetDeterministic() const { return 0; }
    int32_t GetDeterministicLevel() const { return 0; }

    TilingData* GetRawTilingData() { return &tiling_data_; }
    template <class T> T* GetTilingData() {
        tiling_data_.SetDataSize(sizeof(T));
        return sizeof(T) <= tiling_data_.GetCapacity() ? (T*)tiling_data_.GetData() : nullptr;
    }
    ge::graphStatus SetTilingKey(uint64_t key) { return tiling_key_ = key, ge::GRAPH_SUCCESS; }
    uint64_t GetTilingKey() const { return tiling_key_; }
    ge::graphStatus SetBlockDim(uint32_t blocks) { return block_dim_ = blocks, ge::GRAPH_SUCCESS; }
    ge::graphStatus SetSimdNumBlocks(uint32_t blocks) { return SetBlockDim(blocks); }
    uint32_t GetBlockDim() const { return block_dim_; }
    ge::graphStatus SetNeedAtomic(bool needed) { return needs_atomic_ = needed, ge::GRAPH_SUCCESS; }
    bool NeedAtomic() const { return needs_atomic_; }
    size_t* GetWorkspaceSizes(size_t count) {
        return count <= MAX_WORKSPACES ? (workspace_count_ = count, workspaces_) : nullptr;
    }
    size_t GetWorkspaceNum() const { return workspace_count_; }

    // A simulated launch always has all its cores at once, and these chips have no SIMT cache to share UB with.
    ge::graphStatus SetScheduleMode(uint32_t) { return ge::GRAPH_SUCCESS; }
    ge::graphStatus SetLocalMemorySize(uint32_t) { return ge::GRAPH_SUCCESS; }
};

}  // namespace gert

#undef NPUSIM_INPUT_GETTERS
