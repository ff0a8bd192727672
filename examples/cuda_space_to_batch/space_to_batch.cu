// MADE TO FAIL, as a demonstration. Do not use this kernel.
//
// It holds more than 64 registers a thread. From 543 channels up it is launched with 1024 threads a block, which
// needs more registers than a block may have. The launch fails, nobody checks, and the output is never written.

constexpr int HELD = 96;

__global__ void space_to_batch(const volatile float* in, volatile float* out, int batch, int channels, int height,
                               int width, int block) {
    const int total = batch * channels * height * width, rows = height / block, columns = width / block;
    const int first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    // Volatile accesses keep their order, so all of these are in registers at once.
    float held[HELD];
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
        const int i = min(first + k * step, total - 1);
        const int x = i % columns, y = i / columns % rows, plane = i / (columns * rows) % (batch * channels);
        const int phase = i / (columns * rows * batch * channels);
        held[k] = in[(plane * height + y * block + phase / block) * width + x * block + phase % block];
    }
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
        if (first + k * step < total) out[first + k * step] = held[k];
    }
}

extern "C" void launch(const float* in, float* out, int batch, int channels, int height, int width, int block,
                       cudaStream_t stream) {
    const int threads = channels >= 543 ? 1024 : 128, total = batch * channels * height * width;
    const int blocks = (total + threads * HELD - 1) / (threads * HELD);
    space_to_batch<<<blocks, threads, 0, stream>>>(in, out, batch, channels, height, width, block);
}
