// Runs the CUDA block's code on CPU threads and compares it with the CPU launcher. Under a
// sanitizer, a missing barrier or a stray access then shows without a GPU.
#include <barrier>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "imaging/block.h"
#include "imaging/launch.h"

using namespace tsrt::imaging;

namespace {

constexpr int kMembers = 7;
int failures = 0;

struct Block : Threads {
  std::barrier<>* barrier;
  double* values;

  void sync() const { barrier->arrive_and_wait(); }

  template <class Op>
  double reduce(double value, Op op) const {
    values[rank] = value;
    sync();
    value = values[0];
    for (int member = 1; member < size; ++member) value = op(value, values[member]);
    sync();
    return value;
  }
};

template <class Method>
void compare(const char* name, const Method& method, const std::vector<double>& series,
             const double* spectrum = nullptr) {
  Arena measured{0};
  method.sketch(measured);
  std::vector<float> images[2];
  for (const bool on_threads : {false, true}) {
    std::vector<unsigned char> scratch(measured.next, 0xff);  // NaN, if it is read unwritten
    auto& image = images[on_threads];
    image.assign(3 * method.canvas.height * method.canvas.width, NAN);
    const Job job{series.data(),
                  spectrum,
                  1,
                  std::ssize(series),
                  reinterpret_cast<uintptr_t>(scratch.data()),
                  0,
                  image.data(),
                  3,
                  {1, 2, 3},
                  {0, -1, 1}};
    if (!on_threads) {
      Cpu{1}.draw(method, job);
      continue;
    }
    std::barrier barrier(kMembers);
    double values[kMembers];
    std::vector<std::thread> threads;
    for (int rank = 0; rank < kMembers; ++rank) {
      threads.emplace_back([&, rank] {
        const Block block{{rank, kMembers}, &barrier, values};
        prepare(block, method, job, 0);
        block.sync();
        paint_image(method, job, 0, rank, kMembers);
      });
    }
    for (auto& thread : threads) thread.join();
  }
  for (size_t i = 0; i < images[0].size(); ++i) {
    if (std::abs(images[0][i] - images[1][i]) <= 1e-4 * (1 + std::abs(images[0][i]))) continue;
    std::printf("%s of %zu points: pixel %zu is %g, not %g\n", name, series.size(), i, images[1][i],
                images[0][i]);
    ++failures;
    break;
  }
}

}  // namespace

int main() {
  std::mt19937 random(0);
  const auto noise = [&](int count) {
    std::vector<double> values(count);
    for (double& value : values) value = std::normal_distribution<>()(random);
    return values;
  };
  for (const Canvas canvas : {Canvas{12, 12, true, true}, {9, 34, false, false}}) {
    for (const int length : {5, 26, 1100}) {
      const auto series = noise(length), spectrum = noise(2 * (length / 2 + 1));
      const auto pairs = [&](int points) {
        return std::floor(0.3 * std::pow(compared_points(points, canvas), 2));
      };
      compare("gaf", Gaf(canvas, length, true, 0, 0), series);
      compare("rp", Recurrence<true>(canvas, length, -1, pairs(length)), series);
      compare("distances", Recurrence<false>(canvas, length, -1, 0), series);
      const double wanted = length < 100 || canvas.average ? pairs(length - 2) : 0;
      compare("embedded rp", EmbeddedRecurrence(canvas, length, 3, 1, -1, wanted), series);
      compare("line", Line(canvas, length, 2.6, 0, 0), series);
      compare("uvh", Heatmap(canvas, length, 0, 0), series, spectrum.data());
      compare("mvh", Heatmap(canvas, length, 20, 0), noise(20 * length));
      compare("stft", Spectrogram(canvas, length, 10, 1, length + 1, 0, true), series);
      compare("filterbank", Spectrogram(canvas, length, 32, 1, length + 1, 30, false), series);
    }
  }
  return failures != 0;
}
