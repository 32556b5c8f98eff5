// Resample signals with a windowed sinc filter. `resample.py` is its twin.

constexpr int PHASES = 64;

extern "C" __global__ void resample_signals(const Job* jobs, const f32* source, f32* target, const f32* table) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.count * job.channels) {
    const f64 place = item / job.channels * (job.step * PHASES);
    const i64 whole = (i64)place, first = whole / PHASES + 1 - job.taps / 2;
    const f32 between = place - whole;
    const f32 *weights = table + whole % PHASES * 2 * job.taps, *signal = source + job.source + item % job.channels;
    f32 total = 0;
    for (i64 tap = max((i64)0, -first); tap < min(job.taps, job.length - first); tap++)
      total += (weights[tap] + between * weights[job.taps + tap]) * signal[(first + tap) * job.channels];
    target[job.target + item] = total;
  }
}
