// Goes before every .cu file. It needs no CUDA header, so NVRTC alone can compile the kernels.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

struct f16 { u16 bits; };

__device__ inline f16 to_half(float value) {
  f16 result;
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
  result.bits = __builtin_bit_cast(u16, (_Float16)value);
#endif
  return result;
}

template <typename T> struct Range;
template <> struct Range<u8> { static constexpr float low = 0, high = 255; };
template <> struct Range<i8> { static constexpr float low = -128, high = 127; };
template <> struct Range<u16> { static constexpr float low = 0, high = 65535; };
template <> struct Range<i16> { static constexpr float low = -32768, high = 32767; };

template <typename T> __device__ T from_float(float value) {
  return (T)(int)roundf(fminf(fmaxf(value, Range<T>::low), Range<T>::high));
}
template <> __device__ f32 from_float<f32>(float value) { return value; }
template <> __device__ f16 from_float<f16>(float value) { return to_half(value); }

// `Border` and `fold` in `borders.py` are the twins of these.
enum Border { CONSTANT, CLAMP, REFLECT, REFLECT_101, WRAP };

__device__ inline i64 fold(i64 position, i64 extent, i64 border) {
  if (position >= 0 && position < extent) return position;
  if (border == CONSTANT) return -1;
  if (border == CLAMP || extent == 1) return position < 0 ? 0 : extent - 1;
  const i64 period = border == WRAP ? extent : border == REFLECT ? 2 * extent : 2 * extent - 2;
  position = (position % period + period) % period;
  return position < extent ? position : period - position - (border == REFLECT);
}

// In a grid whose x is the job, the blocks along y share its `count` items.
#define FOR_EACH_ITEM(index, count) \
  for (i64 index = blockIdx.y * blockDim.x + threadIdx.x; index < (count); index += gridDim.y * blockDim.x)
