// Recurrence plots. Distances are taken in double, so that a threshold falls where NumPy's does.
#pragma once

#include "imaging/axis.h"
#include "imaging/percentile.h"

namespace tsrt::imaging {

// Points of one number each.
struct Recurrence {
  Canvas canvas;
  int length, points;
  double threshold;  // negative for none
  double wanted;     // the pairs that a percentile takes in; zero for none

  Recurrence(Canvas canvas, int length, double threshold, double wanted)
      : canvas(canvas),
        length(length),
        points(compared_points(length, canvas)),
        threshold(threshold),
        wanted(wanted) {}

  struct Sketch {
    double* cut;  // the threshold, or what distances are multiplied by
    double *means, *sort_from, *sort_to, *down, *left, *right;
    float* weight;
  };
  struct Row {
    double value, cut;
  };
  struct Column {
    double left, right;
    float weight;
  };

  TSRT_SHARED bool binary() const { return threshold >= 0 || wanted > 0; }

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    const int sorted = wanted > 0 ? points + kMostLanes : 0;
    return {arena.take<double>(1),
            arena.take<double>(points < length ? points : 0),
            arena.take<double>(sorted),
            arena.take<double>(sorted),
            arena.take<double>(Axis(points, canvas.height).cells()),
            arena.take<double>(canvas.width),
            arena.take<double>(canvas.width),
            arena.take<float>(canvas.width)};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    const double* values = shorten(team, series, length, points, sketch.means);
    double cut = binary() ? threshold : 1;
    if (wanted > 0) {
      const double* sorted = sort(team, values, points, sketch.sort_from, sketch.sort_to);
      // Right for evenly spread points, and not far out for the usual bell.
      const double guess = (sorted[points * int64_t{3} / 4] - sorted[points / 4]) * 1.3 * wanted /
                           (1.0 * points * points);
      cut = select_distance(points, wanted, guess, sorted[points - 1] - sorted[0],
                            [&](double at) { return census_of_sorted(team, sorted, points, at); });
    } else if (!binary() && canvas.rescale) {
      cut = extent_of(team, values, points).inverse();
    }
    if (team.rank == 0) *sketch.cut = cut;

    const Axis down = rows(sketch), across(points, canvas.width);
    team.each(down.cells(), [&](int cell) { sketch.down[cell] = values[down.span(cell).first]; });
    team.each(canvas.width, [&](int x) {
      const Tap tap = across.sample(x);
      sketch.left[x] = values[tap.lower], sketch.right[x] = values[tap.upper];
      sketch.weight[x] = tap.weight;
    });
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {points, canvas.height}; }
  TSRT_SHARED Row row(const Sketch& sketch, int i) const { return {sketch.down[i], *sketch.cut}; }

  TSRT_SHARED Column column(const Sketch& sketch, int x) const {
    return {sketch.left[x], sketch.right[x], sketch.weight[x]};
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    const float left = shade(fabs(column.left - row.value), row.cut);
    if (points == canvas.width) return left;
    return blend(left, shade(fabs(column.right - row.value), row.cut), column.weight);
  }

  TSRT_SHARED float shade(double distance, double cut) const {
    return binary() ? (distance <= cut ? 1.f : 0.f) : static_cast<float>(distance * cut);
  }
};

// Points of `dimension` numbers, `delay` steps apart. These have no order, so a census visits all
// pairs. Distances stay squared until they are drawn.
struct EmbeddedRecurrence {
  // A sum of squares rounds differently with and without fused multiply-adds.
  static constexpr double kSlack = 1 + 1e-13;

  Recurrence plot;
  Canvas canvas;
  int dimension, delay;

  EmbeddedRecurrence(Canvas canvas, int length, int dimension, int delay, double threshold,
                     double wanted)
      : plot(canvas, length - (dimension - 1) * delay, threshold, wanted),
        canvas(canvas),
        dimension(dimension),
        delay(delay) {}

  struct Sketch {
    double* cut;
    double* values;  // [dimension, stride()], padded with NaN
  };
  struct Row {
    const double* values;
    int point;
    double cut;
  };
  using Column = Tap;

  // Unless points are averaged, their coordinates overlap in one copy of the series.
  TSRT_SHARED bool averaged() const { return plot.points < plot.length; }
  TSRT_SHARED int64_t stride() const { return averaged() ? plot.points : delay; }
  TSRT_SHARED int held() const {
    return static_cast<int>((dimension - 1) * stride()) + plot.points;
  }

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    return {arena.take<double>(1), arena.take<double>(held() + kMostLanes)};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    double* values = sketch.values;
    team.each(kMostLanes, [&](int i) { values[held() + i] = NAN; });
    if (averaged()) {
      for (int d = 0; d < dimension; ++d)
        shorten(team, series + d * delay, plot.length, plot.points, values + d * stride());
    } else {
      team.each(held(), [&](int i) { values[i] = series[i]; });
      team.sync();
    }
    double farthest = 0;
    for (int d = 0; d < dimension; ++d) {
      const double swing = extent_of(team, values + d * stride(), plot.points).swing();
      farthest += swing * swing;
    }
    double cut = canvas.rescale && farthest > 0 ? 1 / sqrt(farthest) : 1;
    if (plot.threshold >= 0) cut = plot.threshold * plot.threshold * kSlack;
    if (plot.wanted > 0) {
      cut = kSlack * select_distance(plot.points, plot.wanted, farthest / 16, farthest,
                                     [&](double limit) { return census(team, values, limit); });
    }
    if (team.rank == 0) *sketch.cut = cut;
  }

  template <class Team>
  TSRT_SHARED Census census(const Team& team, const double* values, double limit) const {
    using Doubles = typename Team::Doubles;
    Tally<Team> tally;
    for (int i = team.rank * Team::lanes; i < plot.points; i += team.size * Team::lanes) {
      double indices[Team::lanes];
      for (int lane = 0; lane < Team::lanes; ++lane)
        indices[lane] = i + lane < plot.points ? i + lane : -1;
      const Doubles own = team.load(indices);
      for (int j = 0; j < lesser(i + Team::lanes, plot.points); ++j) {
        Doubles squares = 1.0 * j < own ? Doubles{} : Doubles{} + double{NAN};
        for (int d = 0; d < dimension; ++d) {
          const Doubles apart = team.load(values + d * stride() + i) - values[d * stride() + j];
          squares += apart * apart;
        }
        tally.add(squares, limit);
      }
    }
    const Census half = tally.across(team);
    return {2 * half.pairs + plot.points, half.inside, half.outside};
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {plot.points, canvas.height}; }

  TSRT_SHARED Row row(const Sketch& sketch, int cell) const {
    return {sketch.values, rows(sketch).span(cell).first, *sketch.cut};
  }

  TSRT_SHARED Column column(const Sketch&, int x) const {
    return Axis(plot.points, canvas.width).sample(x);
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    const float left = shade(row, column.lower);
    return column.weight > 0 ? blend(left, shade(row, column.upper), column.weight) : left;
  }

  TSRT_SHARED float shade(const Row& row, int point) const {
    double squares = 0;
    for (int d = 0; d < dimension; ++d) {
      const double apart = row.values[d * stride() + point] - row.values[d * stride() + row.point];
      squares += apart * apart;
    }
    return plot.shade(plot.binary() ? squares : sqrt(squares), row.cut);
  }
};

}  // namespace tsrt::imaging
