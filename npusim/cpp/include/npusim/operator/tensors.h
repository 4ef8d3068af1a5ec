// Shapes, tensors and attributes, as an operator's functions see them. operators/contexts.py lays them out.
#pragma once

namespace gert {

class Shape {
public:
    static constexpr size_t kMaxDimNum = 25;
    static constexpr int64_t kInvalidDimValue = INT64_MIN;

    Shape() = default;
    Shape(const std::initializer_list<int64_t>& dims) {
        for (int64_t size : dims) AppendDim(size);
    }
    size_t GetDimNum() const { return rank_; }
    void SetDimNum(size_t rank) { rank_ = rank; }
    bool IsScalar() const { return !rank_; }
    void SetScalar() { rank_ = 0; }
    int64_t GetDim(size_t axis) const { return axis < kMaxDimNum ? dims_[axis] : kInvalidDimValue; }
    void SetDim(size_t axis, int64_t size) {
        if (axis >= kMaxDimNum) return;
        dims_[axis] = size;
        rank_ = std::max(rank_, axis);
    }
    Shape& AppendDim(int64_t size) {
        if (rank_ < kMaxDimNum) dims_[rank_++] = size;
        return *this;
    }
    const int64_t& operator[](size_t axis) const { return dims_[axis]; }
    int64_t& operator[](size_t axis) { return dims_[axis]; }
    int64_t GetShapeSize() const {
        int64_t count = 1;
        for (size_t axis = 0; axis < rank_; axis++) {
            if (__builtin_mul_overflow(count, dims_[axis], &count)) return kInvalidDimValue;
        }
        return count;
    }
    bool operator==(const Shape& other) const {
        return rank_ == other.rank_ && !memcmp(dims_, other.dims_, rank_ * sizeof(int64_t));
    }
    bool operator!=(const Shape& other) const { return !(*this == other); }

private:
    size_t rank_ = 0;
    int64_t dims_[kMaxDimNum] = {};
};

class StorageShape {
public:
    StorageShape() = default;
    StorageShape(const std::initializer_list<int64_t>& origin, const std::initializer_list<int64_t>& storage)
        : origin_(origin), storage_(storage) {}
    const Shape& GetOriginShape() const { return origin_; }
    const Shape& GetStorageShape() const { return storage_; }
    const Shape& GetShape() const { return origin_; }
    Shape& MutableOriginShape() { return origin_; }
    Shape& MutableStorageShape() { return storage_; }
    bool operator==(const StorageShape& other) const { return origin_ == other.origin_ && storage_ == other.storage_; }
    bool operator!=(const StorageShape& other) const { return !(*this == other); }

private:
    Shape origin_, storage_;
};

struct StorageFormat {
    ge::Format GetOriginFormat() const { return origin; }
    ge::Format GetStorageFormat() const { return storage; }
    ge::Format origin, storage;
};

class CompileTimeTensorDesc {
public:
    ge::DataType GetDataType() const { return type_; }
    void SetDataType(ge::DataType type) { type_ = type; }
    const StorageFormat& GetFormat() const { return format_; }
    ge::Format GetOriginFormat() const { return format_.origin; }
    ge::Format GetStorageFormat() const { return format_.storage; }

private:
    ge::DataType type_;
    StorageFormat format_;
};

// Only an input that the operator has declared as value-dependent has data.
class Tensor : public CompileTimeTensorDesc {
public:
    const StorageShape& GetShape() const { return shape_; }
    StorageShape& GetShape() { return shape_; }
    const Shape& GetOriginShape() const { return shape_.GetOriginShape(); }
    const Shape& GetStorageShape() const { return shape_.GetStorageShape(); }
    int64_t GetShapeSize() const { return GetStorageShape().GetShapeSize(); }
    size_t GetSize() const { return ge::GetSizeInBytes(GetShapeSize(), GetDataType()); }
    const void* GetAddr() const { return (const void*)NPUSIM_REQUEST("TensorValues", this); }
    template <class T> const T* GetData() const { return (const T*)GetAddr(); }

private:
    StorageShape shape_;
};

class Stride : public Shape {
public:
    int64_t GetStride(size_t axis) const { return GetDim(axis); }
};

template <class T> struct Range {
    T* GetMin() const { return low; }
    T* GetMax() const { return high; }
    void SetMin(T* value) { low = value; }
    void SetMax(T* value) { high = value; }
    T *low, *high;
};

class ContinuousVector {
public:
    size_t GetSize() const { return size_; }
    size_t GetCapacity() const { return size_; }
    const void* GetData() const { return data_; }

private:
    size_t size_;
    const void* data_;
};

template <class T> struct TypedContinuousVector : ContinuousVector {
    const T* GetData() const { return (const T*)ContinuousVector::GetData(); }
};

struct ContinuousVectorVector : TypedContinuousVector<ContinuousVector*> {
    const ContinuousVector* Get(size_t index) const { return index < GetSize() ? GetData()[index] : nullptr; }
};

class RuntimeAttrs {
public:
    size_t GetAttrNum() const { return values_.GetSize(); }
    template <class T> const T* GetAttrPointer(size_t index) const {
        return index < GetAttrNum() ? (const T*)values_.GetData()[index] : nullptr;
    }
    auto GetInt(size_t index) const { return GetAttrPointer<int64_t>(index); }
    auto GetFloat(size_t index) const { return GetAttrPointer<float>(index); }
    auto GetBool(size_t index) const { return GetAttrPointer<bool>(index); }
    auto GetStr(size_t index) const { return GetAttrPointer<char>(index); }
    auto GetListInt(size_t index) const { return GetAttrPointer<TypedContinuousVector<int64_t>>(index); }
    auto GetListFloat(size_t index) const { return GetAttrPointer<TypedContinuousVector<float>>(index); }
    auto GetListListInt(size_t index) const { return GetAttrPointer<ContinuousVectorVector>(index); }

private:
    TypedContinuousVector<void*> values_;
};

// Where the tensors of one declared input or output lie among all. An optional one may have none, and a list several.
struct AnchorInstanceInfo {
    size_t GetInstanceStart() const { return start; }
    size_t GetInstanceNum() const { return count; }
    size_t start, count;
};

}  // namespace gert
