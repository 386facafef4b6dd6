// Recurrence plots.
#pragma once

#include "imaging/axis.h"
#include "imaging/percentile.h"

namespace tsrt::imaging {

// Points of one number each. A binary plot's threshold must fall where NumPy's does, so it takes
// distances in double, unless none is near enough to the threshold for a float's rounding to
// matter.
template <bool Binary, bool Exact = Binary>
struct Recurrence {
  static constexpr double kRounding = 2e-7;  // of a distance between two floats in [-1, 1]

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

  struct Cut {
    double exact;
    float rounded;  // negative if floats will not do
  };
  template <class T>
  struct Points {
    T *down, *left, *right;
  };
  struct Sketch {
    Cut* cut;
    double *means, *sort_from, *sort_to;
    Points<double> exact;
    Points<float> rounded;
    float* weight;
  };
  struct Point {
    double exact;
    float rounded;
  };
  struct Row {
    Point point;
    Cut cut;
  };
  struct Column {
    Point left, right;
    float weight;
  };

  template <class T>
  TSRT_SHARED Points<T> take_points(Arena& arena, bool needed) const {
    return {arena.take<T>(needed * Axis(points, canvas.height).cells()),
            arena.take<T>(needed * canvas.width), arena.take<T>(needed * canvas.width)};
  }

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    const int sorted = wanted > 0 ? sort_room(points) : 0;
    return {arena.take<Cut>(1),
            arena.take<double>(points < length ? points : 0),
            arena.take<double>(sorted),
            arena.take<double>(sorted),
            take_points<double>(arena, Binary),
            take_points<float>(arena, true),
            arena.take<float>(canvas.width)};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    const double* values = shorten(team, series, length, points, sketch.means);
    Cut cut{threshold, -1};
    double gain = Binary ? 0 : 1;
    if (Binary && wanted > 0) {
      const double* sorted = sort(team, values, points, sketch.sort_from, sketch.sort_to);
      const double farthest = sorted[points - 1] - sorted[0];
      // Right for evenly spread points, and not far out for the usual bell.
      const double guess = (sorted[points * int64_t{3} / 4] - sorted[points / 4]) * 1.3 * wanted /
                           (1.0 * points * points);
      Census last{0, -1, 0};
      const auto census = [&](double at) {
        return last = census_of_sorted(team, sorted, points, at);
      };
      cut.exact = select_distance(points, wanted, guess, farthest, census);
      if (last.inside != cut.exact) census(cut.exact);
      gain = farthest > 1e-300 ? 1 / farthest : 0;
      if ((last.outside - cut.exact) * gain > 2 * kRounding)
        cut.rounded = static_cast<float>(cut.exact * gain + kRounding);
    } else if (!Binary && canvas.rescale) {
      gain = extent_of(team, values, points).inverse();
    }
    if (team.rank == 0) *sketch.cut = cut;

    const double level = values[0];
    const auto rounded = [=](double value) { return static_cast<float>((value - level) * gain); };
    const auto place = [&](double* exact, float* floats, int count, const auto& point) {
      if (!Binary) return team.each(count, [&](int i) { floats[i] = rounded(values[point(i)]); });
      team.each(count, [&](int i) { exact[i] = values[point(i)]; });
      team.each(count, [&](int i) { floats[i] = rounded(exact[i]); });
    };
    const Axis down = rows(sketch), across(points, canvas.width);
    const auto row_point = [&](int cell) { return down.span(cell).first; };
    const auto left = [&](int x) { return across.sample(x).lower; };
    const auto right = [&](int x) { return across.sample(x).upper; };
    place(sketch.exact.down, sketch.rounded.down, down.cells(), row_point);
    place(sketch.exact.left, sketch.rounded.left, canvas.width, left);
    place(sketch.exact.right, sketch.rounded.right, canvas.width, right);
    team.each(canvas.width, [&](int x) { sketch.weight[x] = across.sample(x).weight; });
  }

  TSRT_SHARED static Point point(const double* exact, const float* rounded, int i) {
    return {Binary ? exact[i] : 0, rounded[i]};
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {points, canvas.height}; }

  TSRT_SHARED Row row(const Sketch& sketch, int i) const {
    return {point(sketch.exact.down, sketch.rounded.down, i), *sketch.cut};
  }

  TSRT_SHARED Column column(const Sketch& sketch, int x) const {
    return {point(sketch.exact.left, sketch.rounded.left, x),
            point(sketch.exact.right, sketch.rounded.right, x), sketch.weight[x]};
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    const auto shade = [&](Point other) {
      if (!Exact) {
        const float apart = fabsf(other.rounded - row.point.rounded);
        return Binary ? (apart <= row.cut.rounded ? 1.f : 0.f) : apart;
      }
      return fabs(other.exact - row.point.exact) <= row.cut.exact ? 1.f : 0.f;
    };
    if (points == canvas.width) return shade(column.left);
    return blend(shade(column.left), shade(column.right), column.weight);
  }

  // The same method in floats, which paints the same pixels where `rounds` says so.
  bool rounds(const Sketch& sketch) const { return sketch.cut->rounded >= 0; }
  Recurrence<true, false> in_floats() const { return {canvas, length, threshold, wanted}; }
};

// Points of `dimension` numbers, `delay` steps apart. These have no order, so a census visits all
// pairs. Distances stay squared until they are drawn.
struct EmbeddedRecurrence {
  // A sum of squares rounds differently with and without fused multiply-adds.
  static constexpr double kSlack = 1 + 1e-13;

  Canvas canvas;
  int length, points, dimension, delay;
  double threshold, wanted;  // as above

  EmbeddedRecurrence(Canvas canvas, int length, int dimension, int delay, double threshold,
                     double wanted)
      : canvas(canvas),
        length(length - (dimension - 1) * delay),
        points(compared_points(this->length, canvas)),
        dimension(dimension),
        delay(delay),
        threshold(threshold),
        wanted(wanted) {}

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
  TSRT_SHARED bool averaged() const { return points < length; }
  TSRT_SHARED int64_t stride() const { return averaged() ? points : delay; }
  TSRT_SHARED int held() const { return static_cast<int>((dimension - 1) * stride()) + points; }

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
        shorten(team, series + d * delay, length, points, values + d * stride());
    } else {
      team.each(held(), [&](int i) { values[i] = series[i]; });
      team.sync();
    }
    double farthest = 0;
    for (int d = 0; d < dimension; ++d) {
      const double swing = extent_of(team, values + d * stride(), points).swing();
      farthest += swing * swing;
    }
    double cut = canvas.rescale && farthest > 0 ? 1 / sqrt(farthest) : 1;
    if (threshold >= 0) cut = threshold * threshold * kSlack;
    if (wanted > 0) {
      cut = kSlack * select_distance(points, wanted, farthest / 16, farthest,
                                     [&](double limit) { return census(team, values, limit); });
    }
    if (team.rank == 0) *sketch.cut = cut;
  }

  template <class Team>
  TSRT_SHARED Census census(const Team& team, const double* values, double limit) const {
    using Doubles = typename Team::Doubles;
    Tally<Team> tally;
    for (int i = team.rank * Team::lanes; i < points; i += team.size * Team::lanes) {
      const Doubles index = team.lane_numbers() + i, own = index < points ? index : Doubles{};
      for (int j = 0; j < lesser(i + Team::lanes, points); ++j) {
        Doubles squares = 1.0 * j < own ? Doubles{} : Doubles{} + double{NAN};
        for (int d = 0; d < dimension; ++d) {
          const Doubles apart = team.load(values + d * stride() + i) - values[d * stride() + j];
          squares += apart * apart;
        }
        tally.add(squares, limit);
      }
    }
    const Census half = tally.across(team);
    return {2 * half.pairs + points, half.inside, half.outside};
  }

  TSRT_SHARED Axis rows(const Sketch&) const { return {points, canvas.height}; }

  TSRT_SHARED Row row(const Sketch& sketch, int cell) const {
    return {sketch.values, rows(sketch).span(cell).first, *sketch.cut};
  }

  TSRT_SHARED Column column(const Sketch&, int x) const {
    return Axis(points, canvas.width).sample(x);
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
    if (threshold >= 0 || wanted > 0) return squares <= row.cut;
    return static_cast<float>(sqrt(squares) * row.cut);
  }
};

}  // namespace tsrt::imaging
