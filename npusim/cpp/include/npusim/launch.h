// `kernel<<<blocks, l2ctrl, stream>>>(...)` is compiled as `(configure(blocks, l2ctrl, stream), kernel(...))`.
// In host code, a kernel's body is replaced by a stub that launches it with the last configuration.
#pragma once

extern "C" void npusim_configure(unsigned blocks, void* stream) noexcept;

namespace npusim {

// The second operand, a reserved pointer or a size for chips with SIMT, means nothing on the simulated chips.
template <class Reserved = void*> inline void configure(unsigned blocks, Reserved = {}, void* stream = nullptr) {
    npusim_configure(blocks, stream);
}

}  // namespace npusim
