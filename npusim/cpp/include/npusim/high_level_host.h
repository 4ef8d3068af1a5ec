// The scratch sizes and tilings of the vector functions of npusim.adv. They come from cpp/high_level/host_forms.py.
#pragma once

#include <npusim/high_level_types.h>

namespace npusim::host {

// It takes a ge::Shape.
struct Dims {
    template <class Shape> Dims(const Shape& shape) : sizes(shape.GetDims()) {}
    NpusimOperand operand() const { return bytes(sizes.data(), sizes.size() * sizeof(int64_t)); }
    std::vector<int64_t> sizes;
};

inline const char* name_of(AscendC::ReducePattern pattern) {
    return pattern == AscendC::ReducePattern::AR ? "AR" : pattern == AscendC::ReducePattern::RA ? "RA" : "another";
}

}  // namespace npusim::host

#define NPUSIM_TILING_ACCESSORS(Type, name)              \
    void set_##name(Type value) { fields.name = value; } \
    Type get_##name() const { return fields.name; }
#define NPUSIM_TILING_CLASS(Name)                                                                             \
    class Name {                                                                                              \
    public:                                                                                                   \
        NPUSIM_##Name##_FIELDS(NPUSIM_TILING_ACCESSORS)                                                       \
        size_t GetDataSize() const { return sizeof(fields); }                                                 \
        void SaveToBuffer(void* buffer, size_t capacity) const {                                              \
            NPUSIM_FORWARD(bytes(&fields, sizeof(fields)), capacity, result_bytes(buffer, sizeof(fields)));   \
        }                                                                                                     \
        AscendC::tiling::Name fields;                                                                         \
    };

#include <npusim/generated/high_level_host.h>

namespace AscendC {

inline bool IsBasicBlockInSoftMax(const tiling::SoftMaxTiling& tiling, uint32_t typeSize = 2) {
    return !tiling.tailM && tiling.srcK * typeSize >= 256 && tiling.srcK < 2048 && tiling.srcK % 64 == 0;
}
inline bool IsBasicBlockInSoftMax(const optiling::SoftMaxTiling& tiling, uint32_t typeSize = 2) {
    return IsBasicBlockInSoftMax(tiling.fields, typeSize);
}

}  // namespace AscendC
