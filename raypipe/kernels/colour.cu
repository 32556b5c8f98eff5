// Multiply each pixel by a matrix, and add an offset. `colour.py` is its twin.

extern "C" __global__ void mix_channels(const Job* jobs, const Source* source, Target* target) {
  const Job& job = jobs[blockIdx.x];
  FOR_EACH_ITEM(pixel, job.pixels) {
    const Source* given = source + (job.source + pixel * job.inputs);
    for (int output = 0; output < job.outputs; output++) {
      const float* row = job.matrix[output];
      float sum = row[0] * (float)given[0];
      for (int input = 1; input < job.inputs; input++) sum += row[input] * (float)given[input];
      target[job.target + pixel * job.outputs + output] = from_float<Target>(sum + row[3]);
    }
  }
}
