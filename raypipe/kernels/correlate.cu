// Slide a window of weights over images. `correlate.py` is its twin.

extern "C" __global__ void correlate(const Job* jobs, const Source* source, Target* target, const float* weights) {
  const Job job = jobs[blockIdx.x];
  FOR_EACH_ITEM(element, job.planes * job.size[0] * job.size[1] * job.channels) {
    const i64 pixel = element / job.channels, row = pixel / job.size[1], plane = row / job.size[0];
    const i64 channel = element - pixel * job.channels, x = pixel - row * job.size[1], y = row - plane * job.size[0];
    const float* weight = weights + job.weights;
    float sum = 0;
    for (i64 down = 0; down < job.window[0]; down++) {
      const i64 source_y = fold(y + down - job.anchor[0], job.extent[0], job.border);
      const i64 start = job.source + (plane * job.extent[0] + source_y) * job.extent[1] * job.channels + channel;
      for (i64 across = 0; across < job.window[1]; across++) {
        const i64 source_x = fold(x + across - job.anchor[1], job.extent[1], job.border);
        sum += *weight++ * (source_y < 0 || source_x < 0 ? (float)job.fill : (float)source[start + source_x * job.channels]);
      }
    }
    target[job.target + element] = from_float<Target>(sum);
  }
}
