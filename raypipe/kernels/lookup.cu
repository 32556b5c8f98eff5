// Count the values of images, and replace them through tables. `lookup.py` is its twin.

constexpr int LEVELS = 256;

extern "C" __global__ void look_up(const Job* jobs, const Source* source, Target* target, const Target* tables) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(pixel, job.pixels) {
    for (i64 channel = 0; channel < job.channels; channel++) {
      const i64 at = pixel * job.channels + channel;
      const u64 entry = min((u64)(i64)source[job.source + at], (u64)(job.entries - 1));
      target[job.target + at] = tables[job.table + channel * job.entries + entry];
    }
  }
}

// Each block counts in shared memory, so that few additions contend for the result.
extern "C" __global__ void count_levels(const Job* jobs, const u8* source, int* counts) {
  __shared__ int own[LEVELS];
  const Job job = jobs[blockIdx.x];
  for (i64 channel = 0; channel < job.channels; channel++) {
    for (int level = threadIdx.x; level < LEVELS; level += blockDim.x) own[level] = 0;
    __syncthreads();
    FOR_EACH_ITEM(pixel, job.pixels) atomicAdd(&own[source[job.source + pixel * job.channels + channel]], 1);
    __syncthreads();
    for (int level = threadIdx.x; level < LEVELS; level += blockDim.x)
      if (own[level]) atomicAdd(&counts[job.table + channel * LEVELS + level], own[level]);
  }
}
