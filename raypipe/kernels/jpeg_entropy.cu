// The first half of JPEG decoding: from a baseline scan to the DCT coefficients of the wanted blocks.
// `jpeg_gpu.py` declares Header, Job, ZIGZAG and THREADS. The host has checked that every table named by a
// Header lies in the file and is a proper prefix code; nothing here trusts the scan. Anything unusual sets
// the image's `suspect` flag, and the CPU decoder then decides whether the file is damaged.

constexpr int FAST_BITS = 10;      // codes up to this long take one look-up
constexpr int TABLES = 6;          // DC and AC for each component
constexpr int BYTES_PER_THREAD = 8;
constexpr u32 MARKER = 0xFFFF;     // no code is sixteen ones, so they can stand for a marker
constexpr u32 SHORTEST_SLICE = 128;

struct Huffman {
  u16 fast[TABLES][1 << FAST_BITS];  // length << 8 | symbol, or 0 for a longer code
  int limit[TABLES][17];             // the first 16-bit pattern past the codes of each length
  int offset[TABLES][17];            // from a code of each length to its symbol's index
  u8 symbols[TABLES][256];
  u8 zigzag[64];
};

// A place in the stream: the bit, the block within its MCU, and the coefficient within that block.
struct Cursor {
  u32 bit;
  u16 block, coefficient;
  __device__ bool operator!=(const Cursor& other) const {
    return bit != other.bit || block != other.block || coefficient != other.coefficient;
  }
};

// What a stretch of the stream holds. The DC sums count from its last marker, and wrap as libjpeg's do.
struct Tally {
  u32 blocks, markers, dc0, dc1, dc2, flawed;
};

// The length and symbol of the code that begins `pattern`, as in `fast`; 0 if none is that short.
__device__ int find_code(const Huffman& huffman, int table, int pattern, int shortest, int longest) {
  for (int length = shortest; length <= longest; length++)
    if (pattern < huffman.limit[table][length]) {
      const int index = huffman.offset[table][length] + (pattern >> (16 - length));
      return length << 8 | huffman.symbols[table][index & 255];
    }
  return 0;
}

__device__ void build_tables(Huffman& huffman, const u8* files, const Header& header) {
  const int tables = 2 * header.components;
  if (threadIdx.x < 64) huffman.zigzag[threadIdx.x] = ZIGZAG[threadIdx.x];
  for (int table = 0; table < tables; table++) {
    const i64 counts = table & 1 ? header.ac_table[table / 2] : header.dc_table[table / 2];
    for (int index = threadIdx.x; index < 256; index += THREADS)
      huffman.symbols[table][index] = counts + 16 + index < header.end ? files[counts + 16 + index] : 0;
    if (threadIdx.x == table)
      for (int length = 1, code = 0, index = 0; length <= 16; length++, code <<= 1) {
        huffman.offset[table][length] = index - code;
        code += files[counts + length - 1];
        index += files[counts + length - 1];
        huffman.limit[table][length] = code << (16 - length);
      }
  }
  __syncthreads();
  for (int entry = threadIdx.x; entry < tables << FAST_BITS; entry += THREADS) {
    const int table = entry >> FAST_BITS, prefix = entry & ((1 << FAST_BITS) - 1);
    huffman.fast[table][prefix] = find_code(huffman, table, prefix << (16 - FAST_BITS), 1, FAST_BITS);
  }
}

// The sum of `value` over the threads before this one. `total` gets the sum over all.
__device__ u32 sum_before(u32 value, u32& total) {
  __shared__ u32 warp_sums[THREADS / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  u32 inclusive = value;
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = __shfl_up_sync(~0u, inclusive, distance);
    if (lane >= distance) inclusive += earlier;
  }
  if (lane == 31) warp_sums[warp] = inclusive;
  __syncthreads();
  u32 before = inclusive - value;
  total = 0;
  for (int other = 0; other < THREADS / 32; other++) {
    if (other < warp) before += warp_sums[other];
    total += warp_sums[other];
  }
  __syncthreads();
  return before;
}

// Copies the scan up to its end marker into big-endian words, without stuffed zeros and fill bytes, and
// with MARKER for each marker. Returns the number of bytes, which is at most `length`.
__device__ u32 unstuff(const u8* scan, int length, u8* clean, u32& markers, bool& flawed) {
  __shared__ int end;
  if (threadIdx.x == 0) end = length;
  __syncthreads();
  u32 written = 0;
  markers = 0;
  for (int tile = 0, limit = length; tile < limit; tile += THREADS * BYTES_PER_THREAD) {
    const int from = tile + threadIdx.x * BYTES_PER_THREAD;
    u8 near[BYTES_PER_THREAD + 2];  // this thread's bytes, and one on either side
#pragma unroll
    for (int k = 0; k < BYTES_PER_THREAD + 2; k++)
      near[k] = from + k > 0 && from + k <= length ? scan[from + k - 1] : 0;
#pragma unroll
    for (int k = 1; k <= BYTES_PER_THREAD; k++)
      if (near[k - 1] == 0xFF && near[k] && near[k] != 0xFF && (near[k] & 0xF8) != 0xD0) atomicMin(&end, from + k);
    __syncthreads();
    limit = end;
    u64 kept_bytes = 0;
    u32 kept = 0, found = 0, names = 0;
#pragma unroll
    for (int k = 1; k <= BYTES_PER_THREAD; k++) {
      if (from + k > limit) break;
      const bool escaped = near[k - 1] == 0xFF, is_marker = escaped && near[k] && near[k] != 0xFF;
      flawed |= escaped && near[k] == 0xFF && near[k + 1] == 0;
      flawed |= from + k == limit && !(is_marker && near[k] == 0xD9);
      if (is_marker) names |= (u32)near[k] << 8 * found++;
      if (near[k] == 0xFF ? near[k + 1] != 0xFF : !escaped || is_marker)
        kept_bytes |= (u64)(is_marker ? 0xFF : near[k]) << 8 * kept++;
    }
    u32 in_tile;
    const u32 before = sum_before(found << 16 | kept, in_tile);
    for (u32 k = 0; k < kept; k++) clean[(written + (before & 0xFFFF) + k) ^ 3] = kept_bytes >> 8 * k;
    for (u32 k = 0; k < found; k++) {
      const u8 name = names >> 8 * k;
      flawed |= name != 0xD9 && name != 0xD0 + (markers + (before >> 16) + k) % 8;
    }
    written += in_tile & 0xFFFF;
    markers += in_tile >> 16;
  }
  if (threadIdx.x < SCAN_SLACK - 4) clean[(written + threadIdx.x) ^ 3] = 0;  // the reader looks this far ahead
  __syncthreads();
  return written;
}

// Decodes every code that begins before bit `end`. Only a WRITE pass, which starts from the true cursor
// and tally, stores coefficients.
template <bool WRITE>
__device__ Cursor decode(const u32* words, const Huffman& huffman, const Header& header, const Job& job,
                         Cursor from, u32 end, Tally& tally, i16* coefficients) {
  const int luma = header.across * header.down, per_mcu = luma + header.components - 1;
  const int columns = job.mcu_columns, left = job.mcu_left, top = job.mcu_top;
  const u32 width = job.mcu_width, height = job.mcu_height;
  u32 bit = from.bit, loaded = bit / 32, high = words[loaded], low = words[loaded + 1];
  int block = from.block, index = from.coefficient;
  int mcu_y = WRITE ? tally.blocks / per_mcu / columns : 0, mcu_x = WRITE ? tally.blocks / per_mcu % columns : 0;
  auto wanted_block = [&]() -> i16* {
    const u32 x = mcu_x - left, y = mcu_y - top;
    return WRITE && x < width && y < height ? coefficients + ((i64)(y * width + x) * per_mcu + block) * 64 : nullptr;
  };
  i16* out = wanted_block();
  while (bit < end) {
    if (bit / 32 != loaded) high = low, low = words[++loaded + 1];
    const u32 ahead = __funnelshift_l(low, high, bit);
    const int component = max(block - luma + 1, 0), table = 2 * component + (index > 0);
    int code = huffman.fast[table][ahead >> (32 - FAST_BITS)];
    if (!code && ahead >> 16 == MARKER) {
      const u32 padding = -bit % 8;
      tally.flawed |= block || index || (ahead << padding) >> 16 != MARKER;
      tally.markers++;
      if (WRITE) tally.flawed |= tally.blocks != min(tally.markers * job.interval_blocks, job.scan_blocks);
      bit += padding + 16;
      block = index = tally.dc0 = tally.dc1 = tally.dc2 = 0;
      out = wanted_block();
      continue;
    }
    if (!code) code = find_code(huffman, table, ahead >> 16, FAST_BITS + 1, 16);
    if (!code) tally.flawed = 1, code = 1 << 8;
    const int length = code >> 8, size = code & 15, zeros = code >> 4 & 15;
    int value = size ? (ahead << length) >> (32 - size) : 0;
    if (size && value < 1 << (size - 1)) value -= (1 << size) - 1;
    bit += length + size;
    if (index) index += size || zeros == 15 ? zeros : 64;
    else value = component == 0 ? tally.dc0 += value : component == 1 ? tally.dc1 += value : tally.dc2 += value;
    if (index > 63) tally.flawed |= size;
    else if (out) out[huffman.zigzag[index]] = value;
    if (++index > 63) {
      index = 0;
      tally.blocks++;
      if (++block == per_mcu) {
        block = 0;
        if (WRITE && ++mcu_x == columns) mcu_x = 0, mcu_y++;
      }
      out = wanted_block();
    }
  }
  return Cursor{bit, (u16)block, (u16)index};
}

// One thread block for each image, and one slice of the scan for each thread. A thread guesses the cursor at
// its slice's start, then takes its neighbour's end cursor until nothing changes. Huffman streams fall into
// step by themselves, so a few rounds are usual; each round settles at least one more slice.
extern "C" __global__ void __launch_bounds__(THREADS)
decode_entropy(const u8* files, const Header* headers, const Job* jobs, u8* scratch, i16* coefficients, i32* suspect) {
  __shared__ Huffman huffman;
  __shared__ Header header;
  __shared__ Job job;
  __shared__ Cursor ends[THREADS];
  __shared__ Tally tallies[THREADS];
  const u32 slice = threadIdx.x;
  if (slice == 0) header = headers[blockIdx.x], job = jobs[blockIdx.x];
  __syncthreads();
  build_tables(huffman, files, header);

  bool flawed = false;
  u32 markers;
  const u32 bytes = unstuff(files + header.scan, header.end - header.scan, scratch + job.scratch, markers, flawed);
  const u32* words = (const u32*)(scratch + job.scratch);
  const u32 slice_bits = 8 * max((bytes + THREADS - 1) / THREADS, SHORTEST_SLICE);
  const u32 end = min((slice + 1) * slice_bits, 8 * bytes);
  const bool active = slice * slice_bits < 8 * bytes;

  Cursor start{slice * slice_bits, 0, 0};
  Tally own{};
  bool stale = active;
  do {
    if (stale) {
      own = Tally{};
      ends[slice] = decode<false>(words, huffman, header, job, start, end, own, nullptr);
    }
    __syncthreads();
    stale = active && slice > 0 && ends[slice - 1] != start;
    if (stale) start = ends[slice - 1];
  } while (__syncthreads_or(stale));

  tallies[slice] = own;
  __syncthreads();
  if (slice == 0) {  // turn each slice's tally into that of everything before it
    Tally sum{};
    for (int other = 0; other < THREADS; other++) {
      const Tally next = tallies[other];
      const u32 carried = !next.markers;
      tallies[other] = sum;
      sum = Tally{sum.blocks + next.blocks, sum.markers + next.markers, sum.dc0 * carried + next.dc0,
                  sum.dc1 * carried + next.dc1, sum.dc2 * carried + next.dc2, 0};
    }
    const i64 intervals = (job.scan_blocks + job.interval_blocks - 1) / job.interval_blocks;
    flawed |= sum.blocks != job.scan_blocks || sum.markers != intervals || markers != intervals;
  }
  __syncthreads();

  Tally tally = tallies[slice];
  const i64 row_blocks = job.mcu_columns * (header.across * header.down + header.components - 1);
  const bool above = tally.blocks + own.blocks < job.mcu_top * row_blocks && !own.markers;
  if (active && !above && tally.blocks < (job.mcu_top + job.mcu_height) * row_blocks)
    decode<true>(words, huffman, header, job, start, end, tally, coefficients + job.first_block * 64);
  if (flawed || own.flawed || tally.flawed) suspect[blockIdx.x] = 1;
}
