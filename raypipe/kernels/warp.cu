// Sample images or volumes through affine maps. `warp.py` is its twin.

__device__ float fetch(const Job& job, const Source* source, i64 x, i64 y, i64 z) {
  const i64 width = job.extent[0], height = job.extent[1], depth = job.extent[2];
  if (job.clamps) x = min(x, width - 1), y = min(y, height - 1), z = min(z, depth - 1);
  else if (x < 0 || x >= width || y < 0 || y >= height || z < 0 || z >= depth) return (float)job.fill;
  return (float)source[((z * height + y) * width + x) * job.channels];
}

__device__ float blend(const Job& job, const Source* source, i64 x, i64 y, i64 z, float right, float down) {
  float upper = fetch(job, source, x, y, z), lower = fetch(job, source, x, y + 1, z);
  upper += (fetch(job, source, x + 1, y, z) - upper) * right;
  lower += (fetch(job, source, x + 1, y + 1, z) - lower) * right;
  return upper + (lower - upper) * down;
}

extern "C" __global__ void warp(const Job* jobs, const Source* source, Target* target) {
  const Job& job = jobs[blockIdx.x];
  const int margin = !job.clamps;
  FOR_EACH_ITEM(pixel, job.size[0] * job.size[1] * job.size[2]) {
    const i64 row = pixel / job.size[0], layer = row / job.size[1];
    const float x = (float)(pixel - row * job.size[0]), y = (float)(row - layer * job.size[1]), z = (float)layer;
    i64 cells[3];
    float shares[3];
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      const float* map = job.matrix[axis];
      const i64 last = job.extent[axis] - 1 + margin;
      const float position = fminf(fmaxf(map[0] * x + (map[1] * y + map[2] * z + map[3]), -margin), (float)last);
      const float cell = floorf(job.nearest ? position + 0.5f : position);
      cells[axis] = min((i64)cell, last), shares[axis] = position - cell;
    }
    for (i64 channel = 0; channel < job.channels; channel++) {
      const Source* own = source + (job.source + channel);
      float value;
      if (job.nearest) {
        value = fetch(job, own, cells[0], cells[1], cells[2]);
      } else {
        value = blend(job, own, cells[0], cells[1], cells[2], shares[0], shares[1]);
        if (shares[2] != 0)
          value += (blend(job, own, cells[0], cells[1], cells[2] + 1, shares[0], shares[1]) - value) * shares[2];
      }
      target[job.target + pixel * job.channels + channel] = from_float<Target>(value);
    }
  }
}
