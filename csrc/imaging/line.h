// The line plot. Each half-pixel slice of the canvas holds one run of ink, from the least to the
// greatest height of the line there, so no point is skipped however many share a slice.
#pragma once

#include "imaging/axis.h"

namespace tsrt::imaging {

struct Line {
  static constexpr float kBlank = 1e9f;  // a slice with no ink runs from kBlank to -kBlank

  Canvas canvas;
  int length;
  double radius;
  Extent fixed;  // empty to scale each series by its own

  Line(Canvas canvas, int length, double thickness, double low, double high)
      : canvas(canvas), length(length), radius(thickness / 2), fixed{low, high} {}

  struct Runs {
    float *top, *bottom;
  };
  struct Sketch {
    float* crossing;  // the line's height at each slice's left edge
    Runs path, ink;
  };
  struct Row {
    float top;
  };
  struct Column {
    float top[2], bottom[2];
  };

  TSRT_SHARED int slices() const { return 2 * canvas.width; }

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    return {arena.take<float>(slices() + 1),
            {arena.take<float>(slices()), arena.take<float>(slices())},
            {arena.take<float>(slices()), arena.take<float>(slices())}};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    trace(team, series, sketch.crossing, sketch.path);
    team.sync();
    thicken(team, sketch.path, sketch.ink);
  }

  // The heights that a line of no thickness covers in each slice. NaN leaves a gap.
  template <class Team>
  TSRT_SHARED void trace(const Team& team, const double* series, float* crossing, Runs path) const {
    const Extent extent = fixed.swing() > 0 ? fixed : extent_of(team, series, length);
    const double middle = extent.low + extent.swing() / 2;
    const double reach = canvas.height / 2.0 - radius, centre = canvas.height / 2.0;
    const double gain = 2 * reach * extent.inverse();
    const auto height = [=](double value) {
      const double rise = (value - middle) * gain;
      return static_cast<float>(centre - (rise > reach ? reach : rise < -reach ? -reach : rise));
    };

    const int margin = lesser(static_cast<int>(2 * radius), canvas.width - 1);
    const int drawn = slices() - 2 * margin, last = length - 1;
    const double step = 1.0 * last / drawn;
    const auto time = [=](int edge) { return edge == drawn ? last : edge * step; };
    team.each(drawn + 1, [&](int edge) {
      const double at = time(edge);
      const int before = static_cast<int>(at), after = lesser(before + 1, last);
      const double from = series[before], to = series[after];
      crossing[edge] = height(at > before ? blend(from, to, at - before) : from);
    });
    team.each(margin, [&](int s) {
      path.top[s] = path.top[slices() - 1 - s] = kBlank;
      path.bottom[s] = path.bottom[slices() - 1 - s] = -kBlank;
    });
    team.sync();

    const auto cover = [&](int s, float y) {
      path.top[margin + s] = lesser(y, path.top[margin + s]);
      path.bottom[margin + s] = greater(y, path.bottom[margin + s]);
    };
    team.each(drawn, [&](int s) {
      path.top[margin + s] = lesser(crossing[s], lesser(crossing[s + 1], float{kBlank}));
      path.bottom[margin + s] = greater(crossing[s], greater(crossing[s + 1], -kBlank));
    });
    // Few points to a slice vectorise across slices; many are read in order.
    if (step < 4) {
      for (int offset = 1; offset <= step + 1; ++offset) {
        team.each(drawn, [&](int s) {
          const int point = static_cast<int>(time(s)) + offset;
          const float y = height(series[lesser(point, last)]);
          cover(s, point <= time(s + 1) ? y : NAN);
        });
      }
    } else {
      team.each(drawn, [&](int s) {
        Extent inside{kInfinity, -kInfinity};
        const int stop = static_cast<int>(time(s + 1));
        for (int i = static_cast<int>(time(s)) + 1; i <= stop; ++i) inside = inside.with(series[i]);
        if (inside.low <= inside.high) cover(s, height(inside.low)), cover(s, height(inside.high));
      });
    }
  }

  // Sweeps a disc along the path, and leaves the result in `path`: left slices, then right ones.
  template <class Team>
  TSRT_SHARED void thicken(const Team& team, Runs path, Runs ink) const {
    const int width = canvas.width, last = slices() - 1;
    const int reach = static_cast<int>(ceil(2 * radius)) - 1;
    team.each(slices(), [&](int s) { ink.top[s] = kBlank, ink.bottom[s] = -kBlank; });
    team.sync();
    for (int offset = -reach; offset <= reach; ++offset) {
      const float cap = sqrtf(static_cast<float>(radius * radius - offset * offset / 4.0));
      const int first = greater(-offset, 0), stop = lesser(last - offset, last) + 1;
      team.each(stop - first, [&](int i) {
        const int s = first + i;
        ink.top[s] = lesser(path.top[s + offset] - cap, ink.top[s]);
        ink.bottom[s] = greater(path.bottom[s + offset] + cap, ink.bottom[s]);
      });
      team.sync();
    }
    team.each(width, [&](int x) {
      path.top[x] = ink.top[2 * x], path.top[width + x] = ink.top[2 * x + 1];
      path.bottom[x] = ink.bottom[2 * x], path.bottom[width + x] = ink.bottom[2 * x + 1];
    });
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {canvas.height, canvas.height}; }
  TSRT_SHARED Row row(const Sketch&, int y) const { return {static_cast<float>(y)}; }

  TSRT_SHARED Column column(const Sketch& sketch, int x) const {
    const Runs& runs = sketch.path;
    return {{runs.top[x], runs.top[canvas.width + x]},
            {runs.bottom[x], runs.bottom[canvas.width + x]}};
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    const auto covered = [&](int half) {
      const float run =
          lesser(column.bottom[half], row.top + 1) - greater(column.top[half], row.top);
      return greater(run, 0.f);
    };
    return 1 - 0.5f * (covered(0) + covered(1));
  }
};

}  // namespace tsrt::imaging
