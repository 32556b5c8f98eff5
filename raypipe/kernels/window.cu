// Copy a box out of each tensor, with a border where the box reaches outside. `window.py` is its twin.

extern "C" __global__ void copy_windows(const Job* jobs, const Source* source, Target* target, const Target* fills) {
  const Job& job = jobs[blockIdx.x];
  i64 count = 1;
  for (int axis = 0; axis < job.ndim; axis++) count *= job.shape[axis];
  FOR_EACH_ITEM(element, count) {
    i64 rest = element, at = job.source, to = job.target, source_stride = 1, target_stride = 1;
    bool inside = true;
    for (int axis = job.ndim - 1; axis >= 0; axis--) {
      const i64 outer = rest / job.shape[axis], place = rest - outer * job.shape[axis];
      const i64 position = fold(job.anchor[axis] + place, job.extent[axis], job.border);
      inside &= position >= 0;
      at += position * source_stride;
      to += place * target_stride;
      source_stride *= job.extent[axis];
      target_stride *= job.canvas[axis];
      rest = outer;
    }
    target[to] = inside ? source[at] : fills[job.fill + element / job.fill_stride % job.fill_count];
  }
}
