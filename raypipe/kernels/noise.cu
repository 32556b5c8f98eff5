// Add normal noise, by the Box-Muller transform of each sample's own random stream. `noise.py` is its twin.

__device__ u64 random_bits(u64 key, u64 counter) {  // as in `sampling/rng.py`
  u64 bits = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}

extern "C" __global__ void add_noise(const Job* jobs, const Source* source, Target* target) {
  const Job job = jobs[blockIdx.x];
  const u64 stream = random_bits(job.key, job.sample);
  FOR_EACH_ITEM(index, job.count) {
    const u64 bits = random_bits(stream, index / 2);
    const float chance = ((float)(i32)(bits >> 33) + 0.5f) * 0x1p-31f;
    const float angle = (float)(i32)bits * (3.14159265f * 0x1p-32f);  // half a turn, so the radius has a sign
    const float radius = sqrtf(-2 * logf(chance)) * (bits >> 32 & 1 ? -1 : 1);
    const float noise = job.mean + job.stddev * (radius * (index % 2 ? sinf(angle) : cosf(angle)));
    target[job.target + index] = from_float<Target>((float)source[job.source + index] + noise);
  }
}
