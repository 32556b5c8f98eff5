// Multiply each line of a sample by a matrix. `linear.py` is its twin.

extern "C" __global__ void map_lines(const Job* jobs, const Source* source, f32* target, const f32* matrices,
                                     const i64* bands) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.outer * job.rows * job.inner) {
    const i64 inner = item % job.inner, row = item / job.inner % job.rows, outer = item / job.inner / job.rows;
    const Source* line = source + job.source + outer * job.length * job.inner + inner;
    const f32* weights = matrices + job.matrix + row * (job.length + 1);
    f32 total = 0;
    for (i64 column = bands[2 * row]; column < bands[2 * row + 1]; column++)
      total += weights[column] * (f32)line[column * job.inner];
    target[job.target + item] = total + weights[job.length];
  }
}
