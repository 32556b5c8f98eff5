// The pre-emphasis filter. `waveform.py` is its twin.

extern "C" __global__ void emphasise(const Job* jobs, const Source* source, f32* target) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.count) {
    const i64 before = item ? item - 1 : min(job.border, job.count - 1);
    const f32 earlier = before < 0 ? 0 : (f32)source[job.source + before];
    target[job.target + item] = (f32)source[job.source + item] - (f32)job.coefficient * earlier;
  }
}
