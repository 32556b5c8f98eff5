// Copy elements between strided places. `strided.py` is its twin.

extern "C" __global__ void copy_strided(const Job* jobs, const Source* source, Target* target) {
  const Job& job = jobs[blockIdx.x];
  FOR_EACH_ITEM(item, job.count) {
    i64 at = job.source, to = job.target, rest = item;
    for (int axis = 0; axis < job.axes; axis++) {
      const i64 index = rest % job.extents[axis];
      rest /= job.extents[axis];
      at += index * job.reads[axis], to += index * job.writes[axis];
    }
    target[to] = source[at];
  }
}
