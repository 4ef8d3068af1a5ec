// Views of global memory and of a core's buffers.
#pragma once

#define NPUSIM_LOCAL(t)                                                                                            \
    NPUSIM_MAKE("LocalTensor", (t).dtype_, (t).address_.logicPos, (t).address_.bufferAddr.byte, (t).address_.base, \
                (t).address_.end)
#define NPUSIM_GLOBAL(t) \
    NPUSIM_MAKE("GlobalTensor", (t).dtype_, (void*)(t).address_, (t).has_end_, (t).end_, (t).bypass_l2_)
#define NPUSIM_4(each, of, i) each(of, i), each(of, i + 1), each(of, i + 2), each(of, i + 3)
#define NPUSIM_8(each, of, i) NPUSIM_4(each, of, i), NPUSIM_4(each, of, i + 4)
#define NPUSIM_AXIS(info, i) (i < (info).shapeDim ? (info).shape[i] : 1)
#define NPUSIM_SHAPE(info) NPUSIM_MAKE("ShapeInfo", (info).shapeDim, NPUSIM_8(NPUSIM_AXIS, info, 0))

namespace npusim {

template <class T, class Count> NPUSIM_INLINE constexpr Count bytes_of(Count elements) {
    return __is_same(T, int4b_t) ? elements / 2 : elements * Count(sizeof(T));
}

template <class T, class Count> NPUSIM_INLINE constexpr Count elements_in(Count bytes) {
    return __is_same(T, int4b_t) ? bytes * 2 : bytes / Count(sizeof(T));
}

template <class T> NPUSIM_INLINE T* advance(T* address, uint64_t elements) {
    return address + (__is_same(T, int4b_t) ? elements / 2 : elements);
}

// Kernels read and write this as a number. It is a pointer, so that indexing is one instruction.
struct LocalAddress {
    NPUSIM_INLINE LocalAddress(uint64_t address = 0) : byte((LocalByte*)address) {}
    NPUSIM_INLINE operator uint32_t() const { return (uint64_t)byte; }
    LocalByte* byte;
};

// Later calls may know a tensor's position only at run time, so this names it while it is a constant.
NPUSIM_INLINE uint8_t placed_at(AscendC::TPosition position) {
    NPUSIM_CALL(void, "place_at", position);
    return uint8_t(position);
}

}  // namespace npusim

namespace AscendC {

using QuePosition = TPosition;
using TEventID = int8_t;
using TTagType = int32_t;

// A shape that a tensor carries for the kernel's own use.
struct ShapeInfo {
    NPUSIM_INLINE ShapeInfo() {}
    NPUSIM_INLINE ShapeInfo(uint8_t dims, const uint32_t sizes[], DataFormat format = DataFormat::ND)
        : ShapeInfo(dims, sizes, dims, sizes, format) {}
    NPUSIM_INLINE ShapeInfo(uint8_t dims, const uint32_t sizes[], uint8_t originalDims, const uint32_t original[],
                            DataFormat format)
        : shapeDim(dims), originalShapeDim(originalDims), dataFormat(format) {
        for (int dim = 0; dim < dims; dim++) shape[dim] = sizes[dim];
        for (int dim = 0; dim < originalDims; dim++) originalShape[dim] = original[dim];
    }

    uint8_t shapeDim = 0, originalShapeDim = 0;
    DataFormat dataFormat = DataFormat::ND;
    uint32_t shape[8], originalShape[8];
};

NPUSIM_INLINE uint64_t GetShapeSize(const ShapeInfo& info) {
    uint64_t size = 1;
    for (int dim = 0; dim < info.shapeDim; dim++) size *= info.shape[dim];
    return size;
}

struct TBuffAddr {
    uint32_t dataLen = 0;  // in bytes
    uint8_t logicPos = 0;  // GM, until the tensor has memory
    npusim::LocalAddress bufferAddr;
    long base = 0, end = 0;  // of the buffer that it is a view of; an end of 0 is that of the memory
};

template <typename T> class LocalTensor {
public:
    using PrimType = T;

    NPUSIM_INLINE LocalTensor() {}
    NPUSIM_INLINE LocalTensor(TPosition position, uint32_t address, uint32_t size) {
        address_.logicPos = npusim::placed_at(position);
        InitBuffer(address, size);
    }
    NPUSIM_INLINE LocalTensor(TPosition position, npusim::Pair extent)
        : address_{uint32_t(extent.second - extent.first), uint8_t(position), extent.first, extent.first,
                   extent.second} {}

    NPUSIM_INLINE void InitBuffer(uint32_t address, uint32_t size) {
        uint32_t bytes = npusim::bytes_of<T>(size);
        address_ = {bytes, address_.logicPos, address, address, long(address) + (bytes + 31) / 32 * 32};
    }
    NPUSIM_INLINE void SetAddr(const TBuffAddr& address) { address_ = address; }
    template <typename U> NPUSIM_INLINE void SetAddrWithOffset(const LocalTensor<U>& source, uint32_t offset) {
        address_ = source[offset].address_;
    }

    NPUSIM_INLINE LocalTensor operator[](uint32_t offset) const {
        LocalTensor view = ReinterpretCast<T>();
        view.address_.bufferAddr.byte = (npusim::LocalByte*)npusim::advance((T*)address_.bufferAddr.byte, offset);
        view.address_.dataLen -= npusim::bytes_of<T>(offset);
        return view;
    }
    template <typename U> NPUSIM_INLINE LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> view;
        view.address_ = address_;
        return view;
    }

    NPUSIM_INLINE T GetValue(uint32_t index) const {
        LocalTensor element = (*this)[index];
        return NPUSIM_CALL(npusim::Scalar<T>, "get_value", NPUSIM_LOCAL(element));
    }
    template <typename U> NPUSIM_INLINE void SetValue(uint32_t index, U value) const {
        LocalTensor element = (*this)[index];
        NPUSIM_CALL(void, "set_value", NPUSIM_LOCAL(element), npusim::Scalar<T>(value));
    }
    NPUSIM_INLINE T& operator()(uint32_t index) const { return *(T*)GetPhyAddr(index); }
    NPUSIM_INLINE uint64_t GetPhyAddr(uint32_t offset = 0) const {
        return (uint64_t)NPUSIM_QUERY(void*, "local_pointer", (*this)[offset].address_.bufferAddr.byte);
    }

    NPUSIM_INLINE int32_t GetPosition() const { return address_.logicPos; }
    NPUSIM_INLINE uint32_t GetSize() const { return npusim::elements_in<T>(address_.dataLen); }
    NPUSIM_INLINE void SetSize(uint32_t size) { address_.dataLen = npusim::bytes_of<T>(size); }
    NPUSIM_INLINE uint32_t GetLength() const { return address_.dataLen; }
    NPUSIM_INLINE void SetBufferLen(uint32_t bytes) { address_.dataLen = bytes; }
    NPUSIM_INLINE ShapeInfo GetShapeInfo() const { return shapeInfo_; }
    NPUSIM_INLINE void SetShapeInfo(const ShapeInfo& info) { shapeInfo_ = info; }
    NPUSIM_INLINE TTagType GetUserTag() const {
        return NPUSIM_CALL(TTagType, "asc.LocalTensor.get_user_tag", NPUSIM_LOCAL(*this));
    }
    NPUSIM_INLINE void SetUserTag(TTagType tag) {
        NPUSIM_CALL(void, "asc.LocalTensor.set_user_tag", NPUSIM_LOCAL(*this), tag);
    }

    // dst = a + b, and the other operators of vector.h.
    template <class Pending, class = typename Pending::IsOperation>
    NPUSIM_INLINE void operator=(const Pending& pending) {
        pending.write_to(*this);
    }

    static constexpr const char* dtype_ = npusim::dtype<T>;
    TBuffAddr address_;
    ShapeInfo shapeInfo_;
};

template <typename T> class GlobalTensor {
public:
    using PrimType = T;

    NPUSIM_INLINE GlobalTensor() {}
    NPUSIM_INLINE void SetGlobalBuffer(T* buffer) {
        end_ = (void*)(address_ = buffer);
        has_end_ = bufferSize_ = 0;
    }
    NPUSIM_INLINE void SetGlobalBuffer(T* buffer, uint64_t size) {
        address_ = buffer;
        end_ = (void*)npusim::advance(buffer, size);
        has_end_ = true;
        bufferSize_ = size;
    }
    template <CacheRwMode accesses = CacheRwMode::RW> NPUSIM_INLINE void SetL2CacheHint(CacheMode mode) {
        if (mode > CacheMode::CACHE_MODE_NORMAL) NPUSIM_UNSUPPORTED("a cache mode other than NORMAL and DISABLE");
        bypass_l2_ = mode == CacheMode::CACHE_MODE_DISABLE ? uint8_t(accesses) : 0;
    }

    NPUSIM_INLINE GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor view = *this;
        view.address_ = npusim::advance(address_, offset);
        view.bufferSize_ -= offset;
        return view;
    }
    template <typename U> NPUSIM_INLINE GlobalTensor<U> ReinterpretCast() const {
        GlobalTensor<U> view;
        view.SetGlobalBuffer((U*)address_, npusim::elements_in<U>(npusim::bytes_of<T>(bufferSize_)));
        view.end_ = end_, view.has_end_ = has_end_, view.bypass_l2_ = bypass_l2_;
        return view;
    }

    NPUSIM_INLINE T GetValue(uint64_t index) const {
        GlobalTensor element = (*this)[index];
        return NPUSIM_CALL(npusim::Scalar<T>, "get_value", NPUSIM_GLOBAL(element));
    }
    NPUSIM_INLINE void SetValue(uint64_t index, T value) const {
        GlobalTensor element = (*this)[index];
        NPUSIM_CALL(void, "set_value", NPUSIM_GLOBAL(element), npusim::Scalar<T>(value));
    }
    NPUSIM_INLINE T& operator()(uint64_t index) const { return *GetPhyAddr(index); }
    NPUSIM_INLINE T* GetPhyAddr(uint64_t offset = 0) const { return npusim::advance(address_, offset); }

    NPUSIM_INLINE uint64_t GetSize() const { return bufferSize_; }
    NPUSIM_INLINE ShapeInfo GetShapeInfo() const { return shapeInfo_; }
    NPUSIM_INLINE void SetShapeInfo(const ShapeInfo& info) { shapeInfo_ = info; }

    static constexpr const char* dtype_ = npusim::dtype<T>;
    T* address_ = nullptr;
    void* end_ = nullptr;  // as SetGlobalBuffer declared it
    uint64_t bufferSize_ = 0;
    bool has_end_ = false;
    uint8_t bypass_l2_ = 0;  // a CacheRwMode, or 0
    ShapeInfo shapeInfo_;
};

NPUSIM_INLINE constexpr TPosition GetDefaultPosition(Hardware memory) {
    using P = TPosition;
    constexpr P positions[] = {P::MAX, P::VECCALC, P::A1, P::A2, P::B2, P::CO1, P::C2, P::C2PIPE2GM, P::MAX};
    return positions[int(memory)];
}

// Hands out consecutive tensors of one memory.
template <Hardware memory = Hardware::UB> class LocalMemAllocator {
public:
    NPUSIM_INLINE uint32_t GetCurAddr() const { return top_; }
    template <TPosition position, class T> NPUSIM_INLINE LocalTensor<T> Alloc(uint32_t size) {
        LocalTensor<T> tensor(position, top_, size);
        top_ = tensor.address_.end;
        return tensor;
    }
    template <TPosition position, class T, uint32_t size> NPUSIM_INLINE auto Alloc() {
        return Alloc<position, T>(size);
    }
    template <class T> NPUSIM_INLINE auto Alloc(uint32_t size) { return Alloc<GetDefaultPosition(memory), T>(size); }
    template <class T, uint32_t size> NPUSIM_INLINE auto Alloc() { return Alloc<T>(size); }

private:
    uint32_t top_ = 0;
};

}  // namespace AscendC

namespace npusim {

// A tensor at an address that GetPhyAddr gave. It may reach anywhere in its memory.
template <class T>
NPUSIM_INLINE AscendC::LocalTensor<T> local_at(T* address, AscendC::TPosition position = AscendC::TPosition::VECCALC) {
    AscendC::LocalTensor<T> tensor;
    tensor.address_ = {0, uint8_t(position), (uint64_t)address};
    return tensor;
}

template <class T> NPUSIM_INLINE AscendC::GlobalTensor<T> global_at(T* address) {
    AscendC::GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(address);
    return tensor;
}

}  // namespace npusim
