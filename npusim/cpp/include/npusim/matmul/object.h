// The Matmul object. Each method forwards to one of adv.Matmul, through cpp/matmul.py.
#pragma once

#include <npusim/matmul/config.h>

#define NPUSIM_MATMUL_TEMPLATE                                                                            \
    template <class A, class B, class C, class Bias = C, const auto& config = CFG_NORM,                   \
              class CallBacks = ::AscendC::MatmulCallBackFunc<>,                                          \
              template <const auto&, class...> class Policy = ::AscendC::Impl::Detail::MatmulPolicy>

namespace npusim {

constexpr MatmulApiStaticTiling as_tiling(const MatmulApiStaticTiling& tiling) { return tiling; }
constexpr MatmulApiStaticTiling as_tiling(const MatmulConfig& config) {
    MatmulApiStaticTiling tiling;
    tiling.cfg = config;
    return tiling;
}

#define NPUSIM_MATMUL(method, ...) NPUSIM_CALL(long, "matmul.call", this->handle_, method __VA_OPT__(,) __VA_ARGS__)
#define NPUSIM_TYPE(Type)                                                                                     \
    NPUSIM_MAKE("matmul.type", Type::pos, Type::format, dtype<typename Type::T>, Type::isTrans, Type::layout, \
                Type::ibShare)
#define NPUSIM_SWITCHES(X)                                                                                            \
    X(doNorm) X(doBasicBlock) X(doSpecialBasicBlock) X(doIBShareNorm) X(doMultiDataLoad) X(doSpecialMDL)              \
    X(singleCoreM) X(singleCoreN) X(singleCoreK) X(basicM) X(basicN) X(basicK) X(stepM) X(stepN) X(baseMN)            \
    X(singleCoreMN) X(enUnitFlag) X(doMTE2Preload) X(iterateOrder) X(scheduleType) X(enableKdimReorderLoad)           \
    X(isA2B2Shared) X(enableMixDualMaster) X(intrinsicsCheck) X(enVecND2NZ) X(enableUBReuse) X(enableL1CacheUB)       \
    X(batchMode) X(isBiasBatch) X(isPartialOutput) X(isEnableChannelSplit) X(iterateMode) X(isNBatch) X(enableInit)   \
    X(enableEnd) X(enableGetTensorC) X(enableSetOrgShape) X(enableSetBias) X(enableSetTail) X(enableQuantVector)      \
    X(enableSetDefineData) X(enableReuse) X(intraBlockPartSum) X(isPerTensor) X(hasAntiQuantOffset)                   \
    X(enableDoubleCache) X(enableStaticPadZeros) X(isCO1Shared) X(sharedCO1BufferSize) X(enableRelu)                  \
    X(enableL1BankConflictOptimise)
#define NPUSIM_SWITCH(name) #name, tiling.cfg.name,
#define NPUSIM_CONFIG NPUSIM_MAKE("matmul.config", NPUSIM_SWITCHES(NPUSIM_SWITCH) "batchOutMode", tiling.cfg.bmmOutMode)
#define NPUSIM_FIELD(name) , tiling.name
#define NPUSIM_OPERANDS                                                                                              \
    NPUSIM_TYPE(A), NPUSIM_TYPE(B), NPUSIM_TYPE(C), NPUSIM_TYPE(Bias),                                               \
        NPUSIM_MAKE("matmul.static_tiling", NPUSIM_CONFIG, tiling.l1_size_ NPUSIM_CUBE_TILING_FIELDS(NPUSIM_FIELD)), \
        Own::number

// What both kinds of Matmul have. A client has its cube core do the work.
template <bool is_client, class A, class B, class C, class Bias, const auto& config, class CallBacks,
          template <const auto&, class...> class Policy>
class MatmulObject {
protected:
    template <class T> using Global = AscendC::GlobalTensor<T>;
    template <class T> using Local = AscendC::LocalTensor<T>;
    using In = typename A::T;
    using Out = typename C::T;
    using Own = Policy<config, MatmulObject, A, B, C, Bias>;
    static constexpr MatmulApiStaticTiling constant_ = as_tiling(config);

public:
    using AType = A;
    using BType = B;
    using CType = C;
    using BiasType = Bias;

    NPUSIM_INLINE MatmulObject() {
        constexpr MatmulApiStaticTiling tiling = constant_;
        // Each object of an array needs a call of its own, and only a loop of short calls is unrolled.
        long kind = NPUSIM_QUERY(long, "matmul.kind", NPUSIM_OPERANDS);
        if constexpr (is_client) handle_ = NPUSIM_CALL(long, "matmul.new_client", kind);
        else handle_ = NPUSIM_CALL(long, "matmul.new_impl", kind);
    }

    NPUSIM_INLINE ~MatmulObject() { NPUSIM_CALL(void, "matmul.delete", handle_); }

    // `registers` is for REGIST_MATMUL_OBJ, which sends no message.
    template <bool registers = false> NPUSIM_INLINE void Init(const TCubeTiling* given, AscendC::TPipe* = nullptr) {
        if constexpr (!__is_same(Own, typename Own::Itself))
            NPUSIM_UNSUPPORTED("a Matmul with a policy of the kernel's own");
        if constexpr (CallBacks::DataCopyOutPtr || CallBacks::CopyA1Ptr || CallBacks::CopyB1Ptr)
            NPUSIM_UNSUPPORTED("a Matmul's callback");
        if constexpr (constant_.singleCoreM > 0 && constant_.baseM > 0 && A::layout == LayoutMode::NONE) {
            NPUSIM_CALL(void, "matmul.init", handle_, registers);
        } else {
            const TCubeTiling& tiling = *given;
            NPUSIM_CALL(void, "matmul.init", handle_, registers NPUSIM_CUBE_TILING_FIELDS(NPUSIM_FIELD));
        }
    }

    NPUSIM_INLINE void SetOrgShape(int m, int n, int k) { NPUSIM_MATMUL("set_org_shape", m, n, k); }
    NPUSIM_INLINE void SetOrgShape(int m, int n, int ka, int kb, int kc = 0) {
        NPUSIM_MATMUL("set_org_shape", m, n, ka, kb, kc);
    }
    NPUSIM_INLINE void SetSingleShape(int m, int n, int k) { SetTail(m, n, k); }
    NPUSIM_INLINE void SetTail(int m = -1, int n = -1, int k = -1) { NPUSIM_MATMUL("set_tail", m, n, k); }
    NPUSIM_INLINE void SetBatchNum(int32_t a, int32_t b) { NPUSIM_MATMUL("set_batch_num", a, b); }
    NPUSIM_INLINE void SetHF32(bool on = false, int32_t rounding = 0) { NPUSIM_MATMUL("set_hf32", on, rounding); }

    NPUSIM_INLINE void SetTensorA(const Global<In>& a, bool transpose = false) {
        NPUSIM_MATMUL("set_tensor_a", NPUSIM_GLOBAL(a), transpose);
    }
    NPUSIM_INLINE void SetTensorA(const Local<In>& a, bool transpose = false) {
        NPUSIM_MATMUL("set_tensor_a", NPUSIM_LOCAL(a), transpose);
    }
    NPUSIM_INLINE void SetTensorB(const Global<typename B::T>& b, bool transpose = false) {
        NPUSIM_MATMUL("set_tensor_b", NPUSIM_GLOBAL(b), transpose);
    }
    NPUSIM_INLINE void SetTensorB(const Local<typename B::T>& b, bool transpose = false) {
        NPUSIM_MATMUL("set_tensor_b", NPUSIM_LOCAL(b), transpose);
    }
    NPUSIM_INLINE void SetBias(const Global<typename Bias::T>& bias) { NPUSIM_MATMUL("set_bias", NPUSIM_GLOBAL(bias)); }
    NPUSIM_INLINE void SetBias(const Local<typename Bias::T>& bias) { NPUSIM_MATMUL("set_bias", NPUSIM_LOCAL(bias)); }
    NPUSIM_INLINE void SetSparseIndex(const Global<uint8_t>& index) {
        NPUSIM_MATMUL("set_sparse_index", NPUSIM_GLOBAL(index));
    }
    NPUSIM_INLINE void DisableBias() { NPUSIM_MATMUL("disable_bias"); }
    NPUSIM_INLINE void ClearBias() { DisableBias(); }
    NPUSIM_INLINE void SetQuantScalar(uint64_t word) { NPUSIM_MATMUL("set_quant_scalar", word); }
    NPUSIM_INLINE void SetQuantVector(const Global<uint64_t>& words) {
        NPUSIM_MATMUL("set_quant_vector", NPUSIM_GLOBAL(words));
    }
    NPUSIM_INLINE void SetQuantVector(const Local<uint64_t>&) {
        NPUSIM_UNSUPPORTED("SetQuantVector with a LocalTensor");
    }

    NPUSIM_INLINE void SetLocalWorkspace(const Local<uint8_t>& ub) {
        NPUSIM_MATMUL("set_local_workspace", NPUSIM_LOCAL(ub));
    }
    template <class T> NPUSIM_INLINE void SetWorkspace(const Global<T>& workspace) {
        results_ = workspace.template ReinterpretCast<Out>();
        NPUSIM_MATMUL("set_workspace", NPUSIM_GLOBAL(results_));
    }
    template <class T> NPUSIM_INLINE void SetWorkspace(const T* address, int size) {
        Global<T> workspace;
        workspace.SetGlobalBuffer((T*)address, size);
        SetWorkspace(workspace);
    }

    template <bool sync = true> NPUSIM_INLINE bool Iterate(bool enPartialSum = false) {
        return NPUSIM_MATMUL("iterate_once", enPartialSum, sync);
    }
    template <bool sync = true, class T> NPUSIM_INLINE bool Iterate(bool enPartialSum, const Local<T>& sums) {
        return NPUSIM_MATMUL("iterate_once", enPartialSum, sync, NPUSIM_LOCAL(sums));
    }
    template <bool sync = true>
    NPUSIM_INLINE void GetTensorC(const Global<Out>& c, uint8_t enAtomic = 0, bool enSequentialWrite = false) {
        NPUSIM_MATMUL("get_tensor_c", NPUSIM_GLOBAL(c), enAtomic, enSequentialWrite, sync);
    }
    template <bool sync = true, bool doPad = false>
    NPUSIM_INLINE void GetTensorC(const Local<Out>& c, uint8_t enAtomic = 0, bool enSequentialWrite = false,
                                  uint32_t = 0, uint32_t = 0, uint32_t = 0, uint32_t = 0) {
        if constexpr (doPad) NPUSIM_UNSUPPORTED("GetTensorC with doPad");
        NPUSIM_MATMUL("get_tensor_c", NPUSIM_LOCAL(c), enAtomic, enSequentialWrite, sync);
    }
    template <bool sync = true>
    NPUSIM_INLINE void IterateAll(const Global<Out>& c, uint8_t enAtomic = 0, bool enSequentialWrite = false,
                                  bool waitIterateAll = false, bool fakeMsg = false) {
        NPUSIM_MATMUL("iterate_all", NPUSIM_GLOBAL(c), enAtomic, sync, enSequentialWrite, waitIterateAll, fakeMsg);
    }
    template <bool sync = true> NPUSIM_INLINE void IterateAll(const Local<Out>& c, uint8_t enAtomic = 0) {
        NPUSIM_MATMUL("iterate_all", NPUSIM_LOCAL(c), enAtomic, sync);
    }
    NPUSIM_INLINE void End() { NPUSIM_MATMUL("release"); }

    // These serve only callbacks and the library's own server.
    template <class T> NPUSIM_INLINE void SetSelfDefineData(T) {
        NPUSIM_MATMUL("need_switch", "enable_set_define_data", "SetSelfDefineData");
    }
    NPUSIM_INLINE void SetUserDefInfo(uint64_t) {
        NPUSIM_MATMUL("need_switch", "enable_set_define_data", "SetUserDefInfo");
    }
    NPUSIM_INLINE void SetSubBlockIdx(uint8_t index) { sub_block_ = index; }
    NPUSIM_INLINE uint8_t GetSubBlockIdx() { return sub_block_; }

    NPUSIM_INLINE void SetTensorA(In) { NPUSIM_UNSUPPORTED("SetTensorA with a scalar"); }
    NPUSIM_INLINE void SetTensorB(typename B::T) { NPUSIM_UNSUPPORTED("SetTensorB with a scalar"); }
    NPUSIM_INLINE void SetAntiQuantScalar(In, In) { NPUSIM_UNSUPPORTED("SetAntiQuantScalar"); }
    NPUSIM_INLINE void SetAntiQuantVector(const Local<In>&, const Local<In>&) {
        NPUSIM_UNSUPPORTED("SetAntiQuantVector");
    }
    template <bool sync = true>
    NPUSIM_INLINE void GetTensorC(const Global<Out>&, const Local<Out>&, uint8_t = 0, bool = false) {
        NPUSIM_UNSUPPORTED("GetTensorC into two tensors");
    }
    template <bool = true> NPUSIM_INLINE MatrixOffset GetOffsetC() {
        NPUSIM_UNSUPPORTED("GetOffsetC");
        return {};
    }

protected:
    long handle_ = 0;
    Global<Out> results_;
    uint8_t sub_block_ = 0;
};

}  // namespace npusim

namespace AscendC {

// Computes on the core that calls it, and does nothing on a vector core.
NPUSIM_MATMUL_TEMPLATE class MatmulImpl : public npusim::MatmulObject<false, A, B, C, Bias, config, CallBacks, Policy> {
    using Out = typename C::T;

public:
    NPUSIM_INLINE MatmulImpl() {}
#define NPUSIM_ITERATE_BATCH(Tensor, OPERAND)                                                                      \
    NPUSIM_INLINE void IterateBatch(const Tensor<Out>& c, bool enPartialSum, uint8_t enAtomic, bool sequential,    \
                                    uint32_t strideA = 0, uint32_t strideB = 0, uint32_t strideC = 0) {            \
        NPUSIM_MATMUL("iterate_batch", OPERAND(c), NPUSIM_MAKE("None"), NPUSIM_MAKE("None"), sequential, strideA,  \
                      strideB, strideC, enPartialSum, enAtomic);                                                   \
    }
    NPUSIM_ITERATE_BATCH(GlobalTensor, NPUSIM_GLOBAL)
    NPUSIM_ITERATE_BATCH(LocalTensor, NPUSIM_LOCAL)
#undef NPUSIM_ITERATE_BATCH
};

NPUSIM_MATMUL_TEMPLATE class MatmulClient
    : public npusim::MatmulObject<true, A, B, C, Bias, config, CallBacks, Policy> {
    using Out = typename C::T;

public:
    using MatmulClient::MatmulObject::GetTensorC;

    NPUSIM_INLINE MatmulClient() {}
    NPUSIM_INLINE void WaitIterateAll() { NPUSIM_MATMUL("wait_iterate_all"); }
    NPUSIM_INLINE void WaitIterateBatch() { NPUSIM_MATMUL("wait_iterate_batch"); }
    NPUSIM_INLINE void AsyncGetTensorC(const LocalTensor<Out>& c) {
        NPUSIM_MATMUL("async_get_tensor_c", NPUSIM_LOCAL(c));
    }
    NPUSIM_INLINE void WaitGetTensorC() { NPUSIM_MATMUL("wait_get_tensor_c"); }
    template <bool sync = true> NPUSIM_INLINE GlobalTensor<Out> GetTensorC(uint8_t = 0, bool = false) {
        return this->results_[NPUSIM_MATMUL("take_tile_computed_ahead")];
    }

#define NPUSIM_ITERATE_BATCH(Tensor, OPERAND)                                                                      \
    template <bool sync = true, bool waitIterateBatch = false>                                                     \
    NPUSIM_INLINE void IterateBatch(const Tensor<Out>& c, uint32_t batchA, uint32_t batchB, bool sequential,       \
                                    uint32_t strideA = 0, uint32_t strideB = 0, uint32_t strideC = 0,              \
                                    bool enPartialSum = false, uint8_t enAtomic = 0) {                             \
        NPUSIM_MATMUL("iterate_batch", OPERAND(c), int(batchA), int(batchB), sequential, strideA, strideB, strideC, \
                      enPartialSum, enAtomic, sync);                                                               \
    }
    NPUSIM_ITERATE_BATCH(GlobalTensor, NPUSIM_GLOBAL)
    NPUSIM_ITERATE_BATCH(LocalTensor, NPUSIM_LOCAL)
#undef NPUSIM_ITERATE_BATCH

    template <bool sync = true, bool waitIterateBatch = false>
    NPUSIM_INLINE void IterateNBatch(uint32_t loops, uint32_t batchA, uint32_t batchB, bool sequential,
                                     uint32_t strideA = 0, uint32_t strideB = 0, uint32_t strideC = 0,
                                     bool enPartialSum = false, uint8_t enAtomic = 0) {
        if (enPartialSum) NPUSIM_UNSUPPORTED("IterateNBatch with enPartialSum");
        NPUSIM_MATMUL("iterate_n_batch", int(loops), int(batchA), int(batchB), sequential, strideA, strideB, strideC,
                      sync, waitIterateBatch, enAtomic);
    }
    template <bool sync = true>
    NPUSIM_INLINE GlobalTensor<Out> GetBatchTensorC(uint32_t batchA, uint32_t batchB, bool = false) {
        return this->results_[NPUSIM_MATMUL("take_batch", int(batchA), int(batchB))];
    }
    template <bool sync = true>
    NPUSIM_INLINE void GetBatchTensorC(const LocalTensor<Out>& c, uint32_t batchA, uint32_t batchB, bool = false) {
        NPUSIM_MATMUL("get_batch_tensor_c", NPUSIM_LOCAL(c), int(batchA), int(batchB));
    }
};

}  // namespace AscendC

#undef NPUSIM_MATMUL
#undef NPUSIM_TYPE
#undef NPUSIM_SWITCHES
#undef NPUSIM_SWITCH
#undef NPUSIM_CONFIG
#undef NPUSIM_FIELD
#undef NPUSIM_OPERANDS
