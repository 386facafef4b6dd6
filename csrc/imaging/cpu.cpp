// The CPU launcher: a core to a series, and SIMD lanes along each row of its image.
#include <type_traits>
#include <utility>

#include "common/parallel.h"
#include "common/simd.h"
#include "imaging/launch.h"

namespace tsrt::imaging {
namespace {

constexpr int64_t kWorthAThread = 1 << 16;  // numbers read or written
constexpr int kTileWidth = 1024;
constexpr int kBand = 4;  // rows that are written in one pass, where they blend the same cells

template <int Lanes>
struct Core {
  static constexpr int rank = 0, size = 1, lanes = Lanes;
  using Doubles = Vector<Lanes, double>;

  static Doubles load(const double* from) { return tsrt::load<Lanes>(from); }
  static double lane(Doubles values, int index) { return values[index]; }
  static void sync() {}

  static Doubles lane_numbers() {
    static constexpr double numbers[kMostLanes] = {0, 1, 2, 3, 4, 5, 6, 7};
    return load(numbers);
  }

  template <class Body>
  static void each(int count, const Body& body) {
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Body>
  static void each(int rows, int columns, const Body& body) {
    for (int row = 0; row < rows; ++row) each(columns, [&](int column) { body(row, column); });
  }

  template <class Op>
  static double reduce(double value, Op) {
    return value;
  }

  template <class Op>
  static double reduce(Doubles values, Op op) {
    for (int half = Lanes / 2; half > 0; half /= 2)
      for (int i = 0; i < half; ++i) values[i] = op(values[i], values[i + half]);
    return values[0];
  }
};

void write_band(const float* lower, const float* upper, int count, const float (&weights)[kBand],
                float gain, float offset, float* out, int64_t width) {
  Core<2>::each(count, [&](int x) {
    const float base = lower[x] * gain + offset, rise = (upper[x] - lower[x]) * gain;
    for (int i = 0; i < kBand; ++i) out[i * width + x] = base + weights[i] * rise;
  });
}

template <class Method>
void paint(const Method method, const Job job, int64_t item, Span ys, Span xs) {
  Arena arena = job.arena(item);
  const auto sketch = method.sketch(arena);
  if constexpr (std::is_same_v<Method, Recurrence<true>>) {
    if (method.rounds(sketch)) return paint(method.in_floats(), job, item, ys, xs);
  }
  const Axis rows = method.rows(sketch);
  const int64_t width = method.canvas.width, plane = width * method.canvas.height;
  const int count = xs.stop - xs.first;
  const auto pixels_of = [&](int cell) {
    return [&, row = method.row(sketch, cell)](int x) {
      return method.pixel(row, method.column(sketch, xs.first + x));
    };
  };

  // Enlarging reads the same two rows of cells many times, so they are kept. A new row is computed
  // in the loop that stores, where its arithmetic hides behind the stores.
  alignas(64) float kept[2][kTileWidth];
  float *lower = kept[0], *upper = kept[1];
  int lower_cell = -1, upper_cell = -1;
  const bool stretched = rows.size > 2 * kBand * int64_t{rows.source};
  for (int y = ys.first; y < ys.stop; ++y) {
    const auto row_of = [&](int channel) {
      return job.images + (item * job.channels + channel) * plane + y * width + xs.first;
    };
    const auto write = [&](int channel, const auto& pixel) {
      float* out = row_of(channel);
      const float gain = job.gain[channel], offset = job.offset[channel];
      Core<2>::each(count, [&](int x) { out[x] = pixel(x) * gain + offset; });
    };
    if (!rows.blends() && job.channels == 1) {
      write(0, pixels_of(y));
      continue;
    }
    const Tap tap = rows.tap(y);
    if (tap.lower == upper_cell) std::swap(lower, upper), std::swap(lower_cell, upper_cell);
    if (tap.lower != lower_cell) {
      const auto fresh = pixels_of(lower_cell = tap.lower);
      Core<2>::each(count, [&](int x) { lower[x] = fresh(x); });
    }
    if (stretched && tap.upper == upper_cell && y + kBand <= ys.stop &&
        rows.sample(y + kBand - 1).lower == tap.lower) {
      float weights[kBand];
      for (int i = 0; i < kBand; ++i) weights[i] = rows.sample(y + i).weight;
      for (int c = 0; c < job.channels; ++c)
        write_band(lower, upper, count, weights, job.gain[c], job.offset[c], row_of(c), width);
      y += kBand - 1;
      continue;
    }
    int channel = 0;
    if (tap.weight > 0 && tap.upper != upper_cell) {
      const auto fresh = pixels_of(upper_cell = tap.upper);
      write(channel++, [&](int x) { return blend(lower[x], upper[x] = fresh(x), tap.weight); });
    }
    const float* other = tap.weight > 0 ? upper : lower;
    for (; channel < job.channels; ++channel)
      write(channel, [&](int x) { return blend(lower[x], other[x], tap.weight); });
  }
}

int useful(int threads, int64_t numbers) {
  return static_cast<int>(clamp<int64_t>(numbers / kWorthAThread, 1, threads));
}

}  // namespace

template <class Method>
void Cpu::draw(const Method& method, const Job& job) const {
  const int height = method.canvas.height, width = method.canvas.width;
  const int workers =
      useful(threads, job.count * (int64_t{height} * width * job.channels + job.series_stride));
  const auto sketch = [&](const Job& job, int64_t item) {
    with_simd([&]<int Lanes>() { prepare(Core<Lanes / 2>{}, Method(method), job, item); });
  };
  const auto paint_rows = [&](const Job& job, int64_t item, Span ys) {
    with_simd([&]<int Lanes>() {
      for (int x = 0; x < width; x += kTileWidth)
        paint(method, job, item, ys, {x, lesser(x + kTileWidth, width)});
    });
  };

  if (job.count >= 4 * workers || workers == 1) {
    // One stretch of the output a core: interleaving them halves the rate of writing.
    return on_each_thread(workers, [&](int64_t share) {
      Job own = job;  // whose series all use the same, cached, scratch
      own.scratch = job.arena(share).next, own.scratch_stride = 0;
      for (int64_t i = share * job.count / workers; i < (share + 1) * job.count / workers; ++i) {
        sketch(own, i);
        paint_rows(own, i, {0, height});
      }
    });
  }
  const Axis bands(height, lesser(workers, height), true);
  parallel_for(job.count, workers, [&](int64_t item) { sketch(job, item); });
  parallel_for(job.count * bands.size, workers, [&](int64_t task) {
    paint_rows(job, task / bands.size, bands.span(task % bands.size));
  });
}

template <class T>
void Cpu::fill_gaps(const T* series, int64_t count, int length, double* filled) const {
  parallel_for(count, useful(threads, count * length), [&](int64_t item) {
    for (int i = 0; i < length; ++i)
      fill_point(series + item * length, length, i, filled + item * length);
  });
}

void Cpu::find_periods(const double* spectra, int64_t count, int length, int64_t* periods) const {
  parallel_for(count, useful(threads, count * length), [&](int64_t item) {
    periods[item] = find_period(Core<2>{}, spectrum_of(spectra, length, item), length);
  });
}

TSRT_INSTANTIATE(Cpu);

}  // namespace tsrt::imaging
