// Gramian angular fields. The field is a sum of two outer products and resizing is linear, so the
// factors are resized instead of the field.
#pragma once

#include "imaging/axis.h"

namespace tsrt::imaging {

struct Gaf {
  Canvas canvas;
  int length, points;
  bool difference;
  Extent fixed;  // empty to scale each series by its own

  Gaf(Canvas canvas, int length, bool difference, double low, double high)
      : canvas(canvas),
        length(length),
        points(compared_points(length, canvas)),
        difference(difference),
        fixed{low, high} {}

  struct Angles {
    float *cosine, *sine;
  };
  struct Sketch {
    double* means;
    Angles down, across;
  };
  struct Row {
    float of_cosine, of_sine, base;
  };
  struct Column {
    float cosine, sine;
  };

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    double* means = arena.take<double>(points < length ? points : 0);
    const Angles down{arena.take<float>(canvas.height), arena.take<float>(canvas.height)};
    if (canvas.width == canvas.height) return {means, down, down};
    return {means, down, {arena.take<float>(canvas.width), arena.take<float>(canvas.width)}};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    const double* values = shorten(team, series, length, points, sketch.means);
    const Extent extent = fixed.swing() > 0 ? fixed : extent_of(team, values, points);
    resize_angles(team, values, extent, canvas.height, sketch.down);
    if (canvas.width != canvas.height)
      resize_angles(team, values, extent, canvas.width, sketch.across);
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {canvas.height, canvas.height}; }

  TSRT_SHARED Row row(const Sketch& sketch, int y) const {
    const float gain = canvas.rescale ? 0.5f : 1, base = 1 - gain;
    const float cosine = gain * sketch.down.cosine[y], sine = gain * sketch.down.sine[y];
    return difference ? Row{sine, -cosine, base} : Row{cosine, -sine, base};
  }

  TSRT_SHARED Column column(const Sketch& sketch, int x) const {
    return {sketch.across.cosine[x], sketch.across.sine[x]};
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    return row.base + row.of_cosine * column.cosine + row.of_sine * column.sine;
  }

  template <class Team>
  TSRT_SHARED void resize_angles(const Team& team, const double* values, Extent extent, int size,
                                 Angles angles) const {
    const Axis axis(points, size);
    const double inverse = extent.inverse();
    team.each(size, [&](int i) {
      const Tap tap = axis.sample(i);
      const Column lower = angle((values[tap.lower] - extent.low) * inverse);
      const Column upper = angle((values[tap.upper] - extent.low) * inverse);
      angles.cosine[i] = blend(lower.cosine, upper.cosine, tap.weight);
      angles.sine[i] = blend(lower.sine, upper.sine, tap.weight);
    });
  }

  // The sine is steep at both ends of the range, so its argument is formed in double.
  TSRT_SHARED static Column angle(double share) {
    share = clamp(share, 0.0, 1.0);
    return {static_cast<float>(2 * share - 1), 2 * sqrtf(static_cast<float>(share * (1 - share)))};
  }
};

}  // namespace tsrt::imaging
