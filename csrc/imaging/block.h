// What a CUDA block does, free of CUDA's own names so that tests can run it on CPU threads.
#pragma once

#include "imaging/axis.h"

namespace tsrt::imaging {

// A team whose members each work on one number. The subclass adds sync and reduce.
struct Threads {
  static constexpr int lanes = 1;
  using Doubles = double;
  int rank, size;

  TSRT_SHARED static double load(const double* from) { return *from; }
  TSRT_SHARED static double lane(double value, int) { return value; }
  TSRT_SHARED static double lane_numbers() { return 0; }

  template <class Body>
  TSRT_SHARED void each(int count, const Body& body) const {
    for (int i = rank; i < count; i += size) body(i);
  }

  template <class Body>
  TSRT_SHARED void each(int rows, int columns, const Body& body) const {
    each(rows * columns, [&](int i) { body(i / columns, i % columns); });
  }
};

struct alignas(16) Quad {
  float pixels[4];
};

// Paints four columns from `x` over the rows `ys`. The columns stay in registers, and each row is
// one 16-byte store.
template <class Method>
TSRT_SHARED void paint_strip(const Method& method, const Job& job, int64_t item, int x, Span ys) {
  Arena arena = job.arena(item);
  const auto sketch = method.sketch(arena);
  const Axis rows = method.rows(sketch);
  const int width = method.canvas.width;
  const int64_t plane = int64_t{width} * method.canvas.height;
  typename Method::Column columns[4];
  for (int i = 0; i < 4; ++i) columns[i] = method.column(sketch, lesser(x + i, width - 1));
  const auto compute = [&](int cell) {
    const auto row = method.row(sketch, cell);
    Quad quad;
    for (int i = 0; i < 4; ++i) quad.pixels[i] = method.pixel(row, columns[i]);
    return quad;
  };

  Quad lower{}, upper{};
  int lower_cell = -1, upper_cell = -1;
  float* out = job.images + item * job.channels * plane + int64_t{ys.first} * width + x;
  for (int y = ys.first; y < ys.stop; ++y, out += width) {
    const Tap tap = rows.tap(y);
    if (tap.lower != lower_cell) lower = tap.lower == upper_cell ? upper : compute(tap.lower);
    lower_cell = tap.lower;
    if (tap.weight > 0 && tap.upper != upper_cell) upper = compute(upper_cell = tap.upper);
    for (int c = 0; c < 3; ++c) {
      if (c >= job.channels) break;
      Quad quad;
      for (int i = 0; i < 4; ++i) {
        const float pixel = blend(lower.pixels[i], upper.pixels[i], tap.weight);
        quad.pixels[i] = pixel * job.gain[c] + job.offset[c];
      }
      if (width % 4 == 0) {
        *reinterpret_cast<Quad*>(out + c * plane) = quad;
      } else {
        for (int i = 0; i < 4; ++i)
          if (x + i < width) out[c * plane + i] = quad.pixels[i];
      }
    }
  }
}

// Paints one image with `workers` threads, of one block or several. Neighbours take neighbouring
// strips, and those left over share out the rows.
template <class Method>
TSRT_SHARED void paint_image(const Method& method, const Job& job, int64_t item, int worker,
                             int workers) {
  const int height = method.canvas.height, strips = divide_up(method.canvas.width, 4);
  const Axis bands(height, clamp(workers / strips, 1, height), true);
  for (int task = worker; task < strips * bands.size; task += workers)
    paint_strip(method, job, item, task % strips * 4, bands.span(task / strips));
}

}  // namespace tsrt::imaging
