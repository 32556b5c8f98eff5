// What comes before and after cuFFT in a spectrogram, with a block for each frame. `spectrum.py` is its twin.

extern "C" __global__ void cut(const Frame* frames, const f32* source, const f32* window, i64 width, i64 border,
                               f32* rows, i64 size) {
  const Frame frame = frames[blockIdx.x];
  for (i64 index = threadIdx.x; index < width; index += blockDim.x) {
    const i64 place = fold(frame.start + index, frame.length, border);
    rows[blockIdx.x * size + index] = place < 0 ? 0 : source[frame.signal + place] * window[index];
  }
}

extern "C" __global__ void measure(const f32* spectra, i64 bins, i64 power, f32* target) {
  for (i64 index = blockIdx.x * bins + threadIdx.x; index < (blockIdx.x + 1) * bins; index += blockDim.x) {
    const f32 real = spectra[2 * index], imaginary = spectra[2 * index + 1];
    const f32 square = real * real + imaginary * imaginary;
    target[index] = power == 1 ? sqrtf(square) : square;
  }
}
