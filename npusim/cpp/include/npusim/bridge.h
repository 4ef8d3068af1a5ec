// How C++ reaches npusim. Every call of the API ends in one of two functions that have no body.
// The translator finds their calls in the optimised code, and passes the operands to the Python function of that name.
//
//   NPUSIM_CALL(void, "pipe_barrier", NPUSIM_MAKE("PipeID", pipe));
//
// Operands are scalars, so that the optimiser can dissolve every tensor and parameter structure.
// NPUSIM_MAKE groups some of them, and stands for what the Python function of its name makes of them.
#pragma once

// Without debug information of its own, a function's instructions take the line of its caller.
#define NPUSIM_INLINE __attribute__((always_inline, nodebug)) inline

namespace npusim {

struct LocalByte { char byte; };  // a pointer to one is an address in a core's own buffers
struct GroupName;
struct GroupEnd {};
struct Pair { long first, second; };  // the result of a call that has two

// One letter for each operand, since LLVM's types tell neither signs nor kinds of pointer apart.
template <class T> inline constexpr char kind = __is_signed(T) ? 'i' : 'u';
template <> inline constexpr char kind<bool> = 'b';
template <class T> inline constexpr char kind<T*> = 'g';  // in global memory
template <> inline constexpr char kind<LocalByte*> = 'l';
template <> inline constexpr char kind<const char*> = 't';  // constant text
template <> inline constexpr char kind<const GroupName*> = '(';
template <> inline constexpr char kind<GroupEnd> = ')';

template <class... Operand> struct Kinds { static constexpr char letters[] = {kind<Operand>..., 0}; };
template <class... Operand> Kinds<Operand...> kinds_of(const char* name, Operand...);

template <class Result, class... Operand> Result call(const char* kinds, const char* name, Operand...) noexcept;
// The optimiser may move, share or drop a query, so its result must depend on its operands and the block alone.
template <class Result, class... Operand>
__attribute__((const)) Result query(const char* kinds, const char* name, Operand...) noexcept;

}  // namespace npusim

#define NPUSIM_KINDS(...) decltype(::npusim::kinds_of(__VA_ARGS__))::letters
#define NPUSIM_CALL(Result, ...) ::npusim::call<Result>(NPUSIM_KINDS(__VA_ARGS__), __VA_ARGS__)
#define NPUSIM_QUERY(Result, ...) ::npusim::query<Result>(NPUSIM_KINDS(__VA_ARGS__), __VA_ARGS__)
#define NPUSIM_MAKE(name, ...) (const ::npusim::GroupName*)name __VA_OPT__(,) __VA_ARGS__, ::npusim::GroupEnd{}

// The marks by which kernels and their cores are found.
#define __global__ __attribute__((noinline, used, annotate("npusim.kernel")))
#define NPUSIM_RUNS_ON(cubes, vectors) __attribute__((annotate("npusim.cores." #cubes "." #vectors)))
#define __vector__ __attribute__((annotate("npusim.cores.vector")))
#define __cube__ __attribute__((annotate("npusim.cores.cube")))
#define __mix__(cubes, vectors) NPUSIM_RUNS_ON(cubes, vectors)
