// Tiling structs that are defined by macros. Each is laid out as the kernel sees it, and registers its fields.
// operators/tiling_structs.py writes the kernel's struct from those.
#pragma once

namespace npusim {

inline bool register_field(const char* owner, const char* name, const char* type, size_t count, bool is_struct) {
    return NPUSIM_REQUEST("TilingField", text(owner), text(name), text(type), count, is_struct);
}
inline bool register_struct(const char* user, const char* name) {
    return NPUSIM_REQUEST("TilingStruct", text(user), text(name));
}

// After SetDataPtr, a struct's fields live in the buffer that it was given.
struct MovedStruct { uintptr_t from, size, to; };
inline MovedStruct moved;
inline void move_struct(void* from, size_t size, void* to) { moved = {(uintptr_t)from, size, (uintptr_t)to}; }
inline void* place_of(const void* field) {
    uintptr_t offset = (uintptr_t)field - moved.from;
    return offset < moved.size ? (void*)(moved.to + offset) : (void*)field;
}
template <class T> T& placed(const T& field) { return *(T*)place_of(&field); }

template <class T> constexpr const char* scalar_name(const char* as_written) {
    constexpr const char* integers[2][4] = {
        {"uint8_t", "uint16_t", "uint32_t", "uint64_t"}, {"int8_t", "int16_t", "int32_t", "int64_t"}};
    if constexpr (__is_same(T, bool)) return "bool";
    else if constexpr (__is_floating_point(T)) return sizeof(T) == 4 ? "float" : "double";
    else if constexpr (__is_class(T)) return as_written;
    else return integers[__is_signed(T)][__builtin_ctz(sizeof(T))];
}

}  // namespace npusim

namespace optiling {

// It is empty, and so a struct that begins with another one does not derive from it.
template <class Struct> struct TilingDef {
    size_t GetDataSize() const { return sizeof(Struct); }
    void SetDataPtr(void* buffer) { npusim::move_struct(this, sizeof(Struct), buffer); }
    void SaveToBuffer(void* buffer, size_t capacity) const {
        if (memmove_s(buffer, capacity, npusim::place_of(this), sizeof(Struct))) {
            NPUSIM_REQUEST("Refuse", text("SaveToBuffer is given a buffer that is too small for the tiling data"));
        }
    }
};

}  // namespace optiling

#define BEGIN_TILING_DATA_DEF(Struct) \
    class alignas(8) Struct : public ::optiling::TilingDef<Struct> { \
        static constexpr const char* npusim_name = #Struct; \
    public: \
        Struct() = default; \
        explicit Struct(void* buffer) { if (buffer) SetDataPtr(buffer); }

#define NPUSIM_REGISTER_FIELD(name, ...) \
    static inline const bool npusim_has_##name = ::npusim::register_field(npusim_name, #name, __VA_ARGS__);

#define TILING_DATA_FIELD_DEF(Type, name) \
    Type name##_ = {}; \
    void set_##name(Type value) { ::npusim::placed(name##_) = value; } \
    Type get_##name() const { return ::npusim::placed(name##_); } \
    NPUSIM_REGISTER_FIELD(name, ::npusim::scalar_name<Type>(#Type), 0, false)

#define TILING_DATA_FIELD_DEF_ARR(Type, count, name) \
    Type name##_[count] = {}; \
    void set_##name(const Type* values) { memmove(get_##name(), values, sizeof(name##_)); } \
    Type* get_##name() const { return (Type*)::npusim::place_of(name##_); } \
    NPUSIM_REGISTER_FIELD(name, ::npusim::scalar_name<Type>(#Type), count, false)

#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) \
    alignas(8) Type name; \
    NPUSIM_REGISTER_FIELD(name, #Type, 0, true)

#define END_TILING_DATA_DEF };

#define NPUSIM_PASTED(a, b) a##b
#define NPUSIM_NUMBERED(name, number) NPUSIM_PASTED(name, number)
#define NPUSIM_AT_START static auto NPUSIM_NUMBERED(npusim_at_start_, __COUNTER__)

// `user` is the operator's name, to which a tiling key may be joined by an underscore.
#define REGISTER_TILING_DATA_CLASS(user, Struct) NPUSIM_AT_START = ::npusim::register_struct(#user, #Struct);
