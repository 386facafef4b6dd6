// The CUDA launcher: a block to a series, or several to an image when series are few.
#include <cuda_runtime.h>

#include <stdexcept>

#include "imaging/block.h"
#include "imaging/launch.h"

namespace tsrt::imaging {
namespace {

// Small blocks keep several series on a multiprocessor, so that some store while others prepare.
constexpr int kThreads = 128, kWarps = kThreads / 32, kLeastResident = 4;
constexpr int kPixelsPerBlock = 16 * kThreads;  // the least that repays loading the columns
constexpr int64_t kMostBlocks = 1 << 30;

struct Block : Threads {
  __device__ Block() : Threads{static_cast<int>(threadIdx.x), kThreads} {}

  __device__ static void sync() { __syncthreads(); }

  // Every thread combines the warps in the same order, so all take the same branches afterwards.
  template <class Op>
  __device__ double reduce(double value, Op op) const {
    __shared__ double of_warp[kWarps];
    for (int apart = 16; apart > 0; apart /= 2)
      value = op(value, __shfl_xor_sync(0xffffffffu, value, apart));
    if (rank % 32 == 0) of_warp[rank / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < kWarps; ++warp) value = op(value, of_warp[warp]);
    __syncthreads();
    return value;
  }
};

template <class Method>
__global__ void __launch_bounds__(kThreads, kLeastResident)
    draw_kernel(const Method method, const Job job, bool prepares, bool paints) {
  if (prepares) prepare(Block{}, method, job, blockIdx.x);
  __syncthreads();
  if (paints)
    paint_image(method, job, blockIdx.x, blockIdx.y * kThreads + threadIdx.x, gridDim.y * kThreads);
}

template <class T>
__global__ void fill_kernel(const T* series, int length, double* filled) {
  const int64_t start = int64_t{blockIdx.x} * length;
  for (int i = blockIdx.y * kThreads + threadIdx.x; i < length; i += gridDim.y * kThreads)
    fill_point(series + start, length, i, filled + start);
}

__global__ void period_kernel(const double* spectra, int length, int64_t* periods) {
  const int period = find_period(Block{}, spectrum_of(spectra, length, blockIdx.x), length);
  if (threadIdx.x == 0) periods[blockIdx.x] = period;
}

void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA imaging failed: ") + cudaGetErrorString(status));
}

// How many blocks each of `count` items needs if they are to fill the device, up to `most`.
int blocks_each(int device, int64_t count, int64_t most) {
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  return static_cast<int>(
      greater<int64_t>(lesser(2 * kLeastResident * multiprocessors / count, most), 1));
}

template <class... Parameters, class... Arguments>
void launch(const Cuda& on, void (*kernel)(Parameters...), int64_t count, int blocks,
            Arguments... arguments) {
  if (count > kMostBlocks) throw std::runtime_error("CUDA imaging failed: too many series");
  check(cudaSetDevice(on.device));
  const dim3 grid(static_cast<unsigned>(count), blocks);
  kernel<<<grid, kThreads, 0, reinterpret_cast<cudaStream_t>(on.stream)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace

template <class Method>
void Cuda::draw(const Method& method, const Job& job) const {
  const int64_t pixels = int64_t{method.canvas.height} * method.canvas.width;
  const int blocks = blocks_each(device, job.count, pixels / kPixelsPerBlock);
  launch(*this, draw_kernel<Method>, job.count, 1, method, job, true, blocks == 1);
  if (blocks > 1) launch(*this, draw_kernel<Method>, job.count, blocks, method, job, false, true);
}

template <class T>
void Cuda::fill_gaps(const T* series, int64_t count, int length, double* filled) const {
  const int blocks = blocks_each(device, count, length / kThreads);
  launch(*this, fill_kernel<T>, count, blocks, series, length, filled);
}

void Cuda::find_periods(const double* spectra, int64_t count, int length, int64_t* periods) const {
  launch(*this, period_kernel, count, 1, spectra, length, periods);
}

std::string Cuda::obstacle() const {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, period_kernel);
  cudaGetLastError();  // or the next launch would report it
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

TSRT_INSTANTIATE(Cuda);

}  // namespace tsrt::imaging
