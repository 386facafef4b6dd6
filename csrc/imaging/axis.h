// Resizing one axis, as in tsrt/ops/imaging/axes.py.
#pragma once

#include "imaging/shared.h"

namespace tsrt::imaging {

struct Span {
  int first, stop;
};

struct Tap {
  int lower, upper;
  float weight;
};

// The source is first cut to the cells that the output reads: bins if it is averaged, two points a
// pixel if it is sampled sparsely, else all its points. Each pixel then blends two cells.
struct Axis {
  int source, size;
  bool averaged;
  double step;

  TSRT_SHARED Axis(int source, int size, bool average = false)
      : source(source), size(size), averaged(average && source > size), step(1.0 * source / size) {}

  TSRT_SHARED bool sparse() const { return !averaged && source > 2 * int64_t{size}; }
  TSRT_SHARED bool blends() const { return !averaged && source != size; }
  TSRT_SHARED int cells() const { return averaged ? size : sparse() ? 2 * size : source; }

  // Bilinear sampling with half-pixel centres, in points of the source.
  TSRT_SHARED Tap sample(int pixel) const {
    const double position = clamp((pixel + 0.5) * step - 0.5, 0.0, source - 1.0);
    const int lower = static_cast<int>(position);
    return {lower, lesser(lower + 1, source - 1), static_cast<float>(position - lower)};
  }

  TSRT_SHARED Tap tap(int pixel) const {
    if (!blends()) return {pixel, pixel, 0};
    const Tap points = sample(pixel);
    return sparse() ? Tap{2 * pixel, 2 * pixel + 1, points.weight} : points;
  }

  TSRT_SHARED Span span(int cell) const {
    if (averaged) {
      const int stop = cell + 1 == size ? source : static_cast<int>((cell + 1) * step);
      return {static_cast<int>(cell * step), stop};
    }
    const int point = sparse() ? sample(cell / 2).lower + cell % 2 : cell;
    return {point, point + 1};
  }
};

// Summing differences from the first value keeps a flat stretch exactly flat.
TSRT_SHARED double mean_of(const double* values, Span span) {
  const double first = values[span.first];
  double excess = 0;
  for (int i = span.first + 1; i < span.stop; ++i) excess += values[i] - first;
  return first + excess / (span.stop - span.first);
}

// How many of `length` points the square methods compare with each other.
inline int compared_points(int length, const Canvas& canvas) {
  return canvas.average ? lesser(length, lesser(canvas.height, canvas.width)) : length;
}

// The series averaged down to `count` points in `means`, or itself if it has no more than that.
template <class Team>
TSRT_SHARED const double* shorten(const Team& team, const double* series, int length, int count,
                                  double* means) {
  if (length == count) return series;
  const Axis bins(length, count, true);
  team.each(count, [&](int bin) { means[bin] = mean_of(series, bins.span(bin)); });
  team.sync();
  return means;
}

}  // namespace tsrt::imaging
