// Just enough CUDA to run raypipe's kernels on the host. The threads of a block are fibres that take turns
// between barriers, in alternating order, so that a missing barrier shows as a wrong result.
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __constant__ static const
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b) { return a < b ? a : b; }
template <typename A, typename B> std::common_type_t<A, B> max(A a, B b) { return a > b ? a : b; }
inline void atomicMin(int* target, int value) { *target = min(*target, value); }
inline void atomicAdd(int* target, int value) { *target += value; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}

namespace shim {
constexpr int MOST_THREADS = 1024, STACK = 1 << 16;
static void *scheduler[5], *fibres[MOST_THREADS][5];  // swapcontext would make a system call for each switch
static char stacks[MOST_THREADS][STACK];
static bool created[MOST_THREADS], finished[MOST_THREADS], in_fibre;
static unsigned exchange[MOST_THREADS];
static std::function<void()> kernel;

[[gnu::noipa, gnu::no_sanitize_address]] inline void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] inline void switch_to(void** to, void** from) {
  if (!__builtin_setjmp(from)) jump(to);
}

inline void run_fibre() {
  for (;;) {
    kernel();
    finished[threadIdx.x] = true;
    switch_to(scheduler, fibres[threadIdx.x]);
  }
}

[[gnu::noipa, gnu::no_sanitize_address]] inline void create(unsigned thread) {
  static ucontext_t context;
  created[thread] = true;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK};
  makecontext(&context, run_fibre, 0);
  setcontext(&context);
}

inline void resume(unsigned thread) {
  threadIdx.x = thread, in_fibre = true, finished[thread] = false;
  if (created[thread]) switch_to(fibres[thread], scheduler);
  else if (!__builtin_setjmp(scheduler)) create(thread);
  in_fibre = false;
}

inline void run_block() {
  resume(0);
  if (finished[0]) {  // no barriers, so no need for fibres
    for (threadIdx.x = 1; threadIdx.x < blockDim.x; threadIdx.x++) kernel();
    return;
  }
  for (unsigned thread = 1; thread < blockDim.x; thread++) resume(thread);
  for (bool backwards = blockIdx.x & 1; !finished[0]; backwards = !backwards) {
    for (unsigned k = 0; k < blockDim.x; k++) resume(backwards ? blockDim.x - 1 - k : k);
    for (unsigned thread = 0; thread < blockDim.x; thread++)
      if (finished[thread] != finished[0]) abort();  // not every thread reached the barrier
  }
}

template <typename... Parameters, size_t... K>
void call(void (*function)(Parameters...), const long long* arguments, std::index_sequence<K...>) {
  static_assert(((sizeof(Parameters) == 8) && ...), "launches pass pointers and 64-bit integers");
  function((Parameters)arguments[K]...);
}

template <typename... Parameters>
void launch(void (*function)(Parameters...), const long long* shape, const long long* arguments) {
  if (shape[3] != sizeof...(Parameters)) abort();
  kernel = [=] { call(function, arguments, std::index_sequence_for<Parameters...>{}); };
  gridDim = {(unsigned)shape[0], (unsigned)shape[1]}, blockDim = {(unsigned)shape[2], 1};
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
}
}  // namespace shim

inline void __syncthreads() {
  if (!shim::in_fibre) abort();
  shim::switch_to(shim::scheduler, shim::fibres[threadIdx.x]);
}

inline int __syncthreads_or(int value) {
  shim::exchange[threadIdx.x] = value;
  __syncthreads();
  unsigned any = 0;
  for (unsigned thread = 0; thread < blockDim.x && !any; thread++) any = shim::exchange[thread];
  __syncthreads();
  return any;
}

// Every thread of the block must call it together, which is more than CUDA asks.
inline unsigned __shfl_up_sync(unsigned, unsigned value, unsigned distance) {
  shim::exchange[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x % 32 >= distance) value = shim::exchange[threadIdx.x - distance];
  __syncthreads();
  return value;
}
