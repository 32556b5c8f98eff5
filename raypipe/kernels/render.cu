// Crop, resize, flip, normalise and transpose a batch of images in one launch. `render.py` is its twin.
// `cuda.py` declares Plane and Span from their NumPy types, and the launch chooses:
//   Source, Resized, Target   element types: of the input, after resizing, and of the output
//   RESIZE, NORMALISE         0 or 1

// Up to four channels of one output pixel, which share the walk over the taps.
__device__ void blend(const Plane& plane, Span row, Span column, const float* weights, const Source* source,
                      int channels, float* sums) {
  const i64 down = plane.y_direction * plane.source_row, across = plane.x_direction * plane.channels;
  for (int i = 0; i < column.count; i++, source += across) {
    float vertical[4] = {0, 0, 0, 0};
    for (int j = 0; j < row.count; j++) {
      const float weight = weights[row.weights + j];
#pragma unroll
      for (int c = 0; c < 4; c++)
        if (c < channels) vertical[c] += weight * (float)source[j * down + c];
    }
    const float weight = weights[column.weights + i];
#pragma unroll
    for (int c = 0; c < 4; c++) sums[c] += weight * vertical[c];
  }
}

// Grid: x is the plane; the blocks along y share its pixels.
extern "C" __global__ void render(const Plane* planes, const Span* spans, const float* weights,
                                  const Source* source, Target* target, const float* factors, i64 factor_row) {
  const Plane plane = planes[blockIdx.x];
  const unsigned width = plane.width, pixels = plane.height * plane.width;
  for (unsigned pixel = blockIdx.y * blockDim.x + threadIdx.x; pixel < pixels; pixel += gridDim.y * blockDim.x) {
    const unsigned y = pixel / width, x = pixel - y * width;
    const Span row = spans[plane.y_spans + y], column = spans[plane.x_spans + x];
    const Source* from = source + (plane.source + row.first * plane.source_row + column.first * plane.channels);
    Target* to = target + (plane.target + y * plane.target_row + x * plane.target_pixel);
    for (int first = 0; first < plane.channels; first += 4) {
      const int channels = plane.channels - first;
#if RESIZE
      float sums[4] = {0, 0, 0, 0};
      blend(plane, row, column, weights, from + first, channels, sums);
#endif
#pragma unroll
      for (int c = 0; c < 4; c++) {
        if (c >= channels) break;
#if RESIZE
        const Resized value = from_float<Resized>(sums[c]);
#else
        const Source value = from[first + c];
#endif
#if NORMALISE
        const float* own = factors + plane.sample * factor_row + 2 * (first + c);
        to[(first + c) * plane.target_channel] = from_float<Target>(((float)value - own[0]) * own[1]);
#else
        to[(first + c) * plane.target_channel] = value;
#endif
      }
    }
  }
}
