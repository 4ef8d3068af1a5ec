// TPipe, and the queues and buffers that it lays out. Each is a number; the core's state holds the rest.
#pragma once

namespace npusim {

NPUSIM_INLINE long new_number(AscendC::TPosition position) {
    placed_at(position);
    return NPUSIM_CALL(long, "new_queue_number");
}

}  // namespace npusim

namespace AscendC {

using TBufHandle = uint8_t*;

struct TQueConfig {
    bool nd2nz = false, nz2nd = false, scmBlockGroup = false;
    // The rest only spare the chip's own queue some bookkeeping.
    uint32_t bufferLen = 0, bufferNumber = 0, consumerSize = 0;
    TPosition consumer[8] = {};
    bool enableStaticEvtId = false, enableLoopQueue = false;
};

NPUSIM_INLINE constexpr TQueConfig GetTQueConfig(int32_t mask) {
    return {bool(mask & 1), bool(mask & 2), bool(mask & 4)};
}
NPUSIM_INLINE constexpr TQueConfig GetTQueConfig(const TQueConfig* config) { return *config; }
NPUSIM_INLINE constexpr TQueConfig GetTQueConfig(bool nd2nz, bool nz2nd, bool group, uint32_t bytes, uint32_t buffers,
                                                 uint32_t consumers, const TPosition[], bool fixedIds,
                                                 bool loops = false) {
    return {nd2nz, nz2nd, group, bytes, buffers, consumers, {}, fixedIds, loops};
}

template <TPosition src, TPosition dst, int32_t depth, auto mask = 0> class TQueBind {
public:
    template <typename T> NPUSIM_INLINE LocalTensor<T> AllocTensor() {
        return {position_, NPUSIM_CALL(npusim::Pair, "alloc_tensor", number_)};
    }
    template <typename T> NPUSIM_INLINE LocalTensor<T> DeQue() {
        return {position_, NPUSIM_CALL(npusim::Pair, "deque", number_)};
    }
    template <typename T> NPUSIM_INLINE void AllocTensor(LocalTensor<T>& tensor) { tensor = AllocTensor<T>(); }
    template <typename T> NPUSIM_INLINE void DeQue(LocalTensor<T>& tensor) { tensor = DeQue<T>(); }
    TBufHandle DeQue();  // a handle is not simulated, but kernels name this form in templates that they never use
    template <typename T> NPUSIM_INLINE bool EnQue(const LocalTensor<T>& tensor) {
        NPUSIM_CALL(void, "enque", number_, tensor.address_.base);
        return true;
    }
    template <typename T> NPUSIM_INLINE void FreeTensor(const LocalTensor<T>& tensor) {
        NPUSIM_CALL(void, "free_tensor", number_, tensor.address_.base);
    }

    // With positions, the flag is that of one stage: GM to VECIN before computing, and VECOUT to GM after it.
    template <TPosition from, TPosition to, typename T> NPUSIM_INLINE bool EnQue(const LocalTensor<T>& tensor) {
        NPUSIM_CALL(void, "enque", number_, tensor.address_.base, NPUSIM_MAKE("stage", from, to));
        return true;
    }
    template <TPosition from, TPosition to, typename T> NPUSIM_INLINE LocalTensor<T> DeQue() {
        return {position_, NPUSIM_CALL(npusim::Pair, "deque", number_, NPUSIM_MAKE("stage", from, to))};
    }

    NPUSIM_INLINE void FreeAllEvent() { NPUSIM_CALL(void, "free_all_event", number_); }
    NPUSIM_INLINE int32_t GetTensorCountInQue() { return NPUSIM_CALL(int32_t, "count_buffers", number_, "queued"); }
    NPUSIM_INLINE bool HasTensorInQue() { return GetTensorCountInQue() > 0; }
    NPUSIM_INLINE bool VacantInQue() { return GetTensorCountInQue() < depth; }
    NPUSIM_INLINE bool HasIdleBuffer() { return NPUSIM_CALL(int32_t, "count_buffers", number_, "free") > 0; }

    NPUSIM_INLINE void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) { number_ = npusim::new_number(position_); }
    template <class Pool>
    NPUSIM_INLINE void InitBufHandle(Pool* pool, uint32_t, TBufHandle, uint32_t at, uint32_t bytes) {
        NPUSIM_CALL(void, "place_buffer", number_, src, dst, depth, at, bytes, pool->number_, "free");
    }

    // isa/positions.py has the same rule. The optimiser must see it, to keep positions constant.
    static constexpr bool in_to_out_ = src == TPosition::VECIN && dst == TPosition::VECOUT;
    static constexpr TPosition position_ = dst == TPosition::GM || src == TPosition::CO1 || in_to_out_ ? src : dst;
    long number_ = 0;
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue : public TQueBind<position, position, depth, mask> {};
template <TPosition src, int32_t depth = 1, auto mask = 0> using TSCM = TQueBind<src, TPosition::TSCM, depth, mask>;

// One buffer, with no synchronisation. On the chip too, the calls of a queue do nothing to it.
template <TPosition given = TPosition::VECCALC> class TBuf {
public:
    // TSCM is L1. Only a core that has L1 can use it.
    static constexpr TPosition position = given == TPosition::TSCM ? TPosition::A1 : given;

    template <typename T> NPUSIM_INLINE LocalTensor<T> Get() {
        return {position, NPUSIM_CALL(npusim::Pair, "get_buffer", number_)};
    }
    template <typename T> NPUSIM_INLINE LocalTensor<T> Get(uint32_t size) {
        LocalTensor<T> tensor = Get<T>();
        tensor.SetSize(size);
        return tensor;
    }
    template <typename T> NPUSIM_INLINE LocalTensor<T> GetWithOffset(uint32_t size, uint32_t byteOffset) {
        uint32_t bytes = npusim::bytes_of<T>(size);
        LocalTensor<T> tensor(position, NPUSIM_CALL(npusim::Pair, "get_with_offset", number_, byteOffset, bytes));
        tensor.SetSize(size);
        return tensor;
    }
    template <typename T> NPUSIM_INLINE LocalTensor<T> AllocTensor() { return Get<T>(); }
    template <typename T> NPUSIM_INLINE LocalTensor<T> DeQue() { return Get<T>(); }
    template <typename T> NPUSIM_INLINE void EnQue(const LocalTensor<T>&) {}
    template <typename T> NPUSIM_INLINE void FreeTensor(const LocalTensor<T>&) {}

    NPUSIM_INLINE void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) { number_ = npusim::new_number(position); }
    template <class Pool>
    NPUSIM_INLINE void InitBufHandle(Pool* pool, uint32_t, TBufHandle, uint32_t at, uint32_t bytes) {
        NPUSIM_CALL(void, "place_buffer", number_, position, position, 0, at, bytes, pool->number_, "held");
    }

    long number_ = 0;
};

}  // namespace AscendC

namespace npusim {

// What TPipe and TBufPool share.
class Allocator {
public:
    using TPosition = AscendC::TPosition;

    template <TPosition src, TPosition dst, int32_t depth, auto mask>
    NPUSIM_INLINE bool InitBuffer(AscendC::TQueBind<src, dst, depth, mask>& queue, uint8_t buffers, uint32_t bytes) {
        constexpr AscendC::TQueConfig config = AscendC::GetTQueConfig(mask);
        if (config.nd2nz || config.nz2nd || config.scmBlockGroup) NPUSIM_UNSUPPORTED("a queue's mask");
        queue.number_ = new_number(queue.position_);
        NPUSIM_CALL(void, "init_queue", queue.number_, src, dst, depth, buffers, bytes, number_);
        return true;
    }
    template <TPosition position> NPUSIM_INLINE bool InitBuffer(AscendC::TBuf<position>& buffer, uint32_t bytes) {
        buffer.number_ = new_number(buffer.position);
        NPUSIM_CALL(void, "init_plain_buffer", buffer.number_, buffer.position, bytes, number_);
        return true;
    }
    template <class Pool> NPUSIM_INLINE bool InitBufPool(Pool& pool, uint32_t bytes) {
        return InitBufPool(pool, bytes, Allocator());
    }
    template <class Pool, class Shared>
    NPUSIM_INLINE bool InitBufPool(Pool& pool, uint32_t bytes, const Shared& shared) {
        if (!pool.number_) pool.number_ = new_number(Pool::poolPos);
        NPUSIM_CALL(void, "init_buf_pool", pool.number_, Pool::poolPos, bytes, shared.number_, number_, Pool::buffers_);
        return true;
    }

    long number_ = 0;  // of a pool, or negated of a TPipe; 0 is whichever TPipe there is
};

inline constexpr Allocator current_pipe;

}  // namespace npusim

namespace AscendC {

template <TPosition position, uint32_t buffers = 4> class TBufPool : public npusim::Allocator {
public:
    NPUSIM_INLINE void Reset() { NPUSIM_CALL(void, "reset_pool", number_); }

    static constexpr TPosition poolPos = position;
    static constexpr uint32_t buffers_ = buffers;
};

// Makes a kernel's own class a pool. It places each buffer itself, with InitStartBufHandle and InitBufHandle.
#define EXTERN_IMPL_BUFPOOL(Name, position, buffers)                                                 \
public:                                                                                              \
    NPUSIM_INLINE void Init() { used_bytes_ = used_buffers_ = 0; }                                   \
    NPUSIM_INLINE void Reset() { NPUSIM_CALL(void, "reset_pool", number_), Init(); }                 \
    NPUSIM_INLINE uint32_t GetCurAddr() { return NPUSIM_CALL(uint32_t, "pool_start", number_) + used_bytes_; } \
    NPUSIM_INLINE void SetCurAddr(uint32_t address) { used_bytes_ += address - GetCurAddr(); }       \
    NPUSIM_INLINE uint8_t GetCurBufSize() { return used_buffers_; }                                  \
    NPUSIM_INLINE void SetCurBufSize(uint8_t count) { used_buffers_ = count; }                       \
    NPUSIM_INLINE ::AscendC::TBufHandle GetBufHandle(uint8_t) { return nullptr; }                    \
    static constexpr ::AscendC::TPosition poolPos = position;                                        \
    static constexpr uint32_t buffers_ = buffers;                                                    \
    long number_ = 0;                                                                                \
    uint32_t used_bytes_ = 0, used_buffers_ = 0

class TPipe : public npusim::Allocator {
public:
    NPUSIM_INLINE TPipe() {
        number_ = -NPUSIM_CALL(long, "new_pipe_number");
        Init();
    }
    TPipe(const TPipe&) = default;
    NPUSIM_INLINE TPipe& operator=(const TPipe& other) {
        number_ = -NPUSIM_CALL(int32_t, "assign_pipe", -number_, -other.number_);
        return *this;
    }
    NPUSIM_INLINE ~TPipe() { NPUSIM_CALL(void, "end_pipe", -number_); }
    NPUSIM_INLINE void Init() { NPUSIM_CALL(void, "make_pipe", -number_); }
    NPUSIM_INLINE void Reset() { NPUSIM_CALL(void, "reset"); }
    NPUSIM_INLINE void Destroy() { NPUSIM_CALL(void, "destroy"); }

    NPUSIM_INLINE TEventID FetchEventID(HardEvent event) { return NPUSIM_CALL(TEventID, "fetch_event_id", event); }
    template <HardEvent event> NPUSIM_INLINE TEventID FetchEventID() { return FetchEventID(event); }
    template <HardEvent event> NPUSIM_INLINE TEventID AllocEventID() {
        return NPUSIM_CALL(TEventID, "alloc_event_id", event);
    }
    template <HardEvent event> NPUSIM_INLINE void ReleaseEventID(TEventID id) {
        NPUSIM_CALL(void, "release_event_id", event, id);
    }
};

// Gives the tensor all of UB that TPipe has not handed out.
template <typename T, TPosition position> NPUSIM_INLINE bool PopStackBuffer(LocalTensor<T>& tensor) {
    tensor = {position, NPUSIM_CALL(npusim::Pair, "pop_stack_buffer", NPUSIM_MAKE("TPosition", position))};
    return true;
}

}  // namespace AscendC

NPUSIM_INLINE AscendC::TPipe* GetTPipePtr() { return (AscendC::TPipe*)&npusim::current_pipe; }
