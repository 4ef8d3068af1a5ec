// `kernel<<<blocks, l2ctrl, stream>>>(...)` is compiled as `(configure(blocks, l2ctrl, stream), kernel(...))`.
// In host code, a kernel's body is replaced by a stub that launches it with the last configuration.
#pragma once

extern "C" void npusim_configure(unsigned blocks, void* stream) noexcept;

namespace npusim {

// The second operand, a reserved pointer or a size for chips with SIMT, means nothing on the simulated chips.
template <class Reserved = void*> inline void configure(unsigned blocks, Reserved = {}, void* stream = nullptr) {
    npusim_configure(blocks, stream);
}

// The stub that CANN's build writes for a kernel takes each address as a `void*`.
struct AnyAddress {
    void* address;
    template <class T> operator T*() const { return (T*)address; }
};
inline AnyAddress as_argument(void* address) { return {address}; }
template <class T> const T& as_argument(const T& other) { return other; }
template <class T> T* as_argument(T* other) { return other; }

}  // namespace npusim
