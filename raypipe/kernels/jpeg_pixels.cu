// The second half of JPEG decoding: from coefficients to upright pixels. The arithmetic is that of
// libjpeg-turbo's defaults (accurate integer DCT, smooth chroma), so the bytes are the CPU decoder's.
// In both kernels the grid's x is the image, and the blocks along y share its work.

constexpr int DCT_BITS = 13, EXTRA_BITS = 2;
constexpr int SAFE_RANGE = 1 << 14;  // past it libjpeg-turbo's 16-bit lanes overflow; real pictures stay below

struct alignas(16) CoefficientRow { i16 values[8]; };

__device__ constexpr u32 fixed(double value, int bits = DCT_BITS) { return (u32)(value * (1 << bits) + 0.5); }

// The Loeffler-Ligtenberg-Moschytz inverse DCT of eight values STRIDE apart. Unsigned, so overflow is defined.
template <int STRIDE, int SHIFT>
__device__ __forceinline__ void inverse_dct(int* values) {
  u32 in[8];
#pragma unroll
  for (int k = 0; k < 8; k++) in[k] = values[k * STRIDE];
  const u32 half = 1u << (SHIFT - 1);
  const u32 sum = ((in[0] + in[4]) << DCT_BITS) + half, difference = ((in[0] - in[4]) << DCT_BITS) + half;
  const u32 rotated = (in[2] + in[6]) * fixed(0.541196100);
  const u32 outer = rotated + in[2] * fixed(0.765366865), inner = rotated - in[6] * fixed(1.847759065);
  const u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const u32 all = (in[1] + in[3] + in[5] + in[7]) * fixed(1.175875602);
  const u32 pair17 = (in[1] + in[7]) * fixed(0.899976223), pair35 = (in[3] + in[5]) * fixed(2.562915447);
  const u32 pair37 = all - (in[3] + in[7]) * fixed(1.961570560), pair15 = all - (in[1] + in[5]) * fixed(0.390180644);
  const u32 odd[4] = {in[1] * fixed(1.501321110) - pair17 + pair15, in[3] * fixed(3.072711026) - pair35 + pair37,
                      in[5] * fixed(2.053119869) - pair35 + pair15, in[7] * fixed(0.298631336) - pair17 + pair37};
#pragma unroll
  for (int k = 0; k < 4; k++) {
    values[k * STRIDE] = (int)(even[k] + odd[k]) >> SHIFT;
    values[(7 - k) * STRIDE] = (int)(even[k] - odd[k]) >> SHIFT;
  }
}

__device__ __forceinline__ bool any_unsafe(const int* values) {
  u32 bits = 0;
#pragma unroll
  for (int k = 0; k < 64; k++) bits |= (u32)values[k] + SAFE_RANGE;
  return bits >= 2 * SAFE_RANGE;
}

__device__ __forceinline__ int to_byte(int value) { return min(max(value, 0), 255); }

// Where a component's plane of the wanted MCUs begins. The luma plane is followed by the two of chroma.
__device__ i64 plane_start(const Header& header, const Job& job, int component) {
  const i64 blocks_before = component ? header.across * header.down + component - 1 : 0;
  return (job.first_block + blocks_before * job.mcu_width * job.mcu_height) * 64;
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
decode_blocks(const u8* files, const Header* headers, const Job* jobs, const i16* coefficients, u8* planes,
              i32* suspect) {
  __shared__ int quantisers[3][64];
  const Header& header = headers[blockIdx.x];
  const Job& job = jobs[blockIdx.x];
  for (int entry = threadIdx.x; entry < 64 * header.components; entry += blockDim.x) {
    const u8* table = files + header.quantisation[entry / 64];
    const int k = entry % 64;
    quantisers[entry / 64][ZIGZAG[k]] = table[0] >> 4 ? table[1 + 2 * k] << 8 | table[2 + 2 * k] : table[1 + k];
  }
  __syncthreads();
  const int across = header.across, down = header.down, per_mcu = across * down + header.components - 1;
  const int mcu_width = job.mcu_width, blocks = mcu_width * job.mcu_height * per_mcu;
  for (int block = blockIdx.y * blockDim.x + threadIdx.x; block < blocks; block += gridDim.y * blockDim.x) {
    const int mcu = block / per_mcu, within = block % per_mcu, component = max(within - across * down + 1, 0);
    const CoefficientRow* rows = (const CoefficientRow*)(coefficients + (job.first_block + block) * 64);
    int values[64];
#pragma unroll
    for (int y = 0; y < 8; y++) {
      const CoefficientRow row = rows[y];
#pragma unroll
      for (int x = 0; x < 8; x++) values[8 * y + x] = row.values[x] * quantisers[component][8 * y + x];
    }
    bool unsafe = any_unsafe(values);
#pragma unroll
    for (int x = 0; x < 8; x++) inverse_dct<8, DCT_BITS - EXTRA_BITS>(values + x);
    if (unsafe || any_unsafe(values)) suspect[blockIdx.x] = 1;

    int block_x = mcu % mcu_width, block_y = mcu / mcu_width, columns = mcu_width;
    if (!component) block_x = block_x * across + within % across, block_y = block_y * down + within / across;
    if (!component) columns *= across;
    u64* out = (u64*)(planes + plane_start(header, job, component)) + (i64)block_y * 8 * columns + block_x;
#pragma unroll
    for (int y = 0; y < 8; y++) {
      inverse_dct<1, DCT_BITS + EXTRA_BITS + 3>(values + 8 * y);
      u64 row = 0;
#pragma unroll
      for (int x = 0; x < 8; x++) row |= (u64)to_byte(values[8 * y + x] + 128) << 8 * x;
      out[y * columns] = row;
    }
  }
}

// A pixel's chroma: three parts of the nearest sample to one of the next, along each subsampled axis.
struct Upsampler {
  int near_row, far_row, near_column, far_column, bias;

  __device__ Upsampler(const Header& header, const Job& job, int y, int x) {
    const int x_shift = header.across - 1, y_shift = header.down - 1;
    const int columns = (header.width + x_shift) >> x_shift, rows = (header.height + y_shift) >> y_shift;
    const bool smooth = !x_shift || columns > 2;  // libjpeg repeats the samples of very narrow images
    const int row = y >> y_shift, column = x >> x_shift;
    const int other_row = smooth && y_shift ? min(max(row + (y & 1 ? 1 : -1), 0), rows - 1) : row;
    const int other_column = smooth && x_shift ? min(max(column + (x & 1 ? 1 : -1), 0), columns - 1) : column;
    const int top = 8 * job.mcu_top, left = 8 * job.mcu_left, stride = 8 * job.mcu_width;
    near_row = (row - top) * stride, far_row = (other_row - top) * stride;
    near_column = column - left, far_column = other_column - left;
    // Rounding alternates between neighbours, so that it has no bias overall.
    bias = x_shift && y_shift ? 8 - (x & 1) : 4 + 4 * ((x_shift ? x : y) & 1);
  }

  __device__ int sample(const u8* plane) const {
    if (near_row == far_row && near_column == far_column) return plane[near_row + near_column] - 128;
    const int near = 3 * plane[near_row + near_column] + plane[far_row + near_column];
    const int far = 3 * plane[near_row + far_column] + plane[far_row + far_column];
    return ((3 * near + far + bias) >> 4) - 128;
  }
};

extern "C" __global__ void decode_colours(const Header* headers, const Job* jobs, const u8* planes, u8* pixels) {
  const Header header = headers[blockIdx.x];
  const Job job = jobs[blockIdx.x];
  const int height = job.height, width = job.width, upright_width = job.transposed ? height : width;
  const int luma_top = 8 * header.down * job.mcu_top, luma_left = 8 * header.across * job.mcu_left;
  const int luma_stride = 8 * header.across * job.mcu_width;
  for (int pixel = blockIdx.y * blockDim.x + threadIdx.x; pixel < height * width; pixel += gridDim.y * blockDim.x) {
    const int upright_y = pixel / upright_width, upright_x = pixel % upright_width;
    const int row = job.transposed ? upright_x : upright_y, column = job.transposed ? upright_y : upright_x;
    const int y = job.top + (job.upside_down ? height - 1 - row : row);
    const int x = job.left + (job.mirrored ? width - 1 - column : column);
    const int luma = planes[plane_start(header, job, 0) + (y - luma_top) * luma_stride + x - luma_left];
    u8* out = pixels + job.pixels + pixel * job.channels;
    if (job.channels == 1) {
      out[0] = luma;
      continue;
    }
    int blue = 0, red = 0;
    if (header.components == 3) {
      const Upsampler upsampler(header, job, y, x);
      blue = upsampler.sample(planes + plane_start(header, job, 1));
      red = upsampler.sample(planes + plane_start(header, job, 2));
    }
    constexpr int RED = fixed(1.402, 16), BLUE = fixed(1.772, 16), HALF = 1 << 15;
    constexpr int GREEN_RED = fixed(0.71414, 16), GREEN_BLUE = fixed(0.34414, 16);
    out[job.blue_first ? 2 : 0] = to_byte(luma + ((RED * red + HALF) >> 16));
    out[1] = to_byte(luma + ((HALF - GREEN_RED * red - GREEN_BLUE * blue) >> 16));
    out[job.blue_first ? 0 : 2] = to_byte(luma + ((BLUE * blue + HALF) >> 16));
  }
}
