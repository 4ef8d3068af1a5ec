// A list of tensors, as an operator's kernel gets a dynamic input or output. operators/launching.py lays it out:
// the offset of the addresses, then each tensor's rank and sizes, then the addresses. The first rank has the count.
#pragma once

namespace AscendC {

template <class T> class TensorDesc {
public:
    NPUSIM_INLINE void SetShapeAddr(uint64_t*) {}  // the sizes are read where they are
    NPUSIM_INLINE uint64_t GetDim() const { return uint32_t(*shape_); }
    NPUSIM_INLINE uint64_t GetIndex() const { return index_; }
    NPUSIM_INLINE uint64_t GetShape(uint32_t axis) const { return shape_[1 + axis]; }
    NPUSIM_INLINE T* GetDataPtr() const { return data_; }
    NPUSIM_INLINE GlobalTensor<T> GetDataObj() const {
        uint64_t count = 1;
        for (uint32_t axis = 0; axis < GetDim(); axis++) count *= GetShape(axis);
        GlobalTensor<T> tensor;
        tensor.SetGlobalBuffer(data_, count);
        return tensor;
    }

private:
    friend class ListTensorDesc;
    const uint64_t* shape_;
    uint64_t index_;
    T* data_;
};

class ListTensorDesc {
public:
    NPUSIM_INLINE ListTensorDesc() {}
    NPUSIM_INLINE ListTensorDesc(void* list, uint32_t = 0, uint32_t = 0) { Init(list); }
    NPUSIM_INLINE void Init(void* list, uint32_t = 0, uint32_t = 0) {
        shapes_ = (const uint64_t*)list + 1;
        addresses_ = (const uint64_t*)list + shapes_[-1] / 8;
    }
    NPUSIM_INLINE uint32_t GetSize() const { return *shapes_ >> 32; }
    template <class T> NPUSIM_INLINE T* GetDataPtr(uint32_t index) const { return (T*)addresses_[index]; }
    // As in CANN, all the tensors must have the rank of the first.
    template <class T> NPUSIM_INLINE void GetDesc(TensorDesc<T>& tensor, uint32_t index) const {
        const uint32_t rank = *shapes_;
        tensor.shape_ = shapes_ + index * (1 + (rank ? rank : 1));
        tensor.index_ = index;
        tensor.data_ = GetDataPtr<T>(index);
    }

private:
    const uint64_t *shapes_, *addresses_;
};

}  // namespace AscendC
