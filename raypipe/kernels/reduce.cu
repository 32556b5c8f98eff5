// Reduce samples along their middle axis, and rescale them by what was found. `reduce.py` is its twin.

enum Fold { SUM, SQUARES, LEAST, MOST };

// The target is (outer, lanes, inner). A lane takes every `lanes`-th element, so that neighbours read neighbours.
extern "C" __global__ void reduce_lines(const Job* jobs, const Source* source, Target* target, const f64* centres,
                                        const Target* initial) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.outer * job.lanes * job.inner) {
    const i64 inner = item % job.inner, lane = item / job.inner % job.lanes, outer = item / job.inner / job.lanes;
    const Source* line = source + job.source + outer * job.length * job.inner + inner;
    const f64 centre = job.fold == SQUARES ? centres[job.statistics + outer * job.inner + inner] : 0;
    Target total = *initial;
    for (i64 step = lane; step < job.length; step += job.lanes) {
      const Target value = line[step * job.inner];
      if (job.fold == SUM) total += value;
      else if (job.fold == SQUARES) total += (value - centre) * (value - centre);
      else if (job.fold == LEAST ? value < total : value > total) total = value;
    }
    target[job.target + item] = job.divisor == 1 ? total : (Target)(total / job.divisor);
  }
}

extern "C" __global__ void rescale_lines(const Job* jobs, const Source* source, f32* target, const f64* centres,
                                         const f64* factors) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.outer * job.length * job.inner) {
    const i64 own = job.statistics + item / (job.length * job.inner) * job.inner + item % job.inner;
    target[job.target + item] = ((f32)source[job.source + item] - (f32)centres[own]) * (f32)factors[own] + (f32)job.shift;
  }
}
