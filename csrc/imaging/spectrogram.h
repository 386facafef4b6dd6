// The short-window STFT and its filterbank, as direct sums over only the frames that are drawn.
// Sums are in double: a logarithm shows the error of any value near zero.
#pragma once

#include "imaging/grid.h"

namespace tsrt::imaging {

// The natural logarithm of a positive, normal number, to 1e-7. Unlike logf, it vectorises.
TSRT_SHARED float logarithm(float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const int32_t exponent = (bits - 0x3f3504f3) >> 23;  // leaves a factor in [1 / sqrt 2, sqrt 2)
  bits -= exponent * (1 << 23);
  memcpy(&value, &bits, sizeof value);
  const float z = (value - 1) / (value + 1), z2 = z * z;
  return exponent * 0.69314718f + z * (2 + z2 * (2 / 3.f + z2 * (2 / 5.f + z2 * (2 / 7.f))));
}

struct Spectrogram : Grid {
  // The least magnitude: of the largest value and, when rescaling, of the series' swing.
  static constexpr double kFloor = 1e-13, kRescaledFloor = 1e-5;
  static constexpr double kTurn = 6.283185307179586;

  int length, window, hop, frames;
  int filters;  // zero for the STFT itself
  bool log;

  Spectrogram(Canvas canvas, int length, int window, int hop, int frames, int filters, bool log)
      : Grid{canvas},
        length(length),
        window(window),
        hop(hop),
        frames(frames),
        filters(filters),
        log(log) {}

  struct Sketch : Cells {
    double *cosines, *sines;   // [window]
    double *real, *imaginary;  // [window, padded_bins()]
    float *mix, *power;        // [filters, bins()]; [bins(), cells across]
  };

  TSRT_SHARED int bins() const { return window / 2 + 1; }
  TSRT_SHARED int padded_bins() const { return divide_up(bins(), kMostLanes) * kMostLanes; }
  TSRT_SHARED Axis down() const {
    return {filters ? filters : bins(), canvas.height, canvas.average};
  }
  TSRT_SHARED Axis across() const { return {frames, canvas.width, canvas.average}; }

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    const int64_t columns = across().cells();
    return {take_cells(arena, down().cells() * columns),
            arena.take<double>(window),
            arena.take<double>(window),
            arena.take<double>(window * padded_bins()),
            arena.take<double>(window * padded_bins()),
            arena.take<float>(filters * bins()),
            arena.take<float>(bins() * columns)};
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double*,
                           const Sketch& sketch) const {
    const Extent extent = extent_of(team, series, length);
    const double largest = greater(extent.high, -extent.low), peak = largest > 0 ? largest : 1;
    tabulate(team, sketch, 1 / peak);
    team.sync();
    measure_power(team, series, sketch);
    team.sync();
    const double floor =
        greater(canvas.rescale * kRescaledFloor * extent.swing() / peak, double{kFloor});
    shade(team, sketch, peak, static_cast<float>(floor * floor));
    lay_out(team, sketch, down(), across());
  }

  // The DFT's rows times a Hann window that sums to `gain`, and the Gaussian filters.
  template <class Team>
  TSRT_SHARED void tabulate(const Team& team, const Sketch& sketch, double gain) const {
    team.each(window, [&](int n) {
      sketch.cosines[n] = cos(kTurn * n / window), sketch.sines[n] = sin(kTurn * n / window);
    });
    team.each(filters, bins(), [&](int filter, int bin) {
      const float apart = static_cast<float>(bin * (filters - 1)) / (bins() - 1) - filter;
      sketch.mix[filter * bins() + bin] = expf(-0.5f * apart * apart);
    });
    team.sync();
    team.each(window, [&](int n) {
      const double weight = (1 - sketch.cosines[n]) * gain / window;
      for (int bin = 0, phase = 0; bin < padded_bins(); ++bin) {
        sketch.real[n * padded_bins() + bin] = weight * sketch.cosines[phase];
        sketch.imaginary[n * padded_bins() + bin] = weight * sketch.sines[phase];
        phase += phase + n < window ? n : n - window;
      }
    });
  }

  // The mean power of each cell's frames. Lanes are frequencies; the series is zero past its ends.
  template <class Team>
  TSRT_SHARED void measure_power(const Team& team, const double* series,
                                 const Sketch& sketch) const {
    using Doubles = typename Team::Doubles;
    const Axis axis = across();
    const int columns = axis.cells(), stride = padded_bins();
    team.each(divide_up(bins(), Team::lanes), columns, [&](int group, int column) {
      const int bin = group * Team::lanes;
      const Span span = axis.span(column);
      Doubles power{};
      for (int frame = span.first; frame < span.stop; ++frame) {
        const int start = frame * hop - window / 2, stop = lesser(window, length - start);
        Doubles real{}, imaginary{};
        const auto add = [&](int n, double even, double odd) {
          real += even * team.load(sketch.real + n * stride + bin);
          imaginary += odd * team.load(sketch.imaginary + n * stride + bin);
        };
        if (start >= 0 && stop == window) {  // the window is symmetric, so points go in pairs
          const double* points = series + start;
          for (int n = 1; 2 * n < window; ++n)
            add(n, points[n] + points[window - n], points[n] - points[window - n]);
          if (window % 2 == 0) add(window / 2, points[window / 2], 0);
        } else {  // it starts with a zero
          for (int n = greater(-start, 1); n < stop; ++n)
            add(n, series[start + n], series[start + n]);
        }
        power += real * real + imaginary * imaginary;
      }
      power *= 1.0 / (span.stop - span.first);
      for (int lane = 0; lane < lesser(int{Team::lanes}, bins() - bin); ++lane)
        sketch.power[(bin + lane) * columns + column] = static_cast<float>(team.lane(power, lane));
    });
  }

  // Power through the filters, averaged over a cell's rows, then in the image's units.
  template <class Team>
  TSRT_SHARED void shade(const Team& team, const Sketch& sketch, double peak, float floor) const {
    const Axis axis = down();
    const int columns = across().cells();
    const double unit = canvas.rescale ? 1 : peak;
    const float log_unit = static_cast<float>(::log(unit)), order = filters ? 2 : 1;
    for (int row = 0; row < axis.cells(); ++row) {
      const Span span = axis.span(row);
      float* values = sketch.values + row * columns;
      team.each(columns, [&](int x) { values[x] = 0; });
      for (int i = span.first; i < span.stop; ++i) {
        for (int bin = filters ? 0 : i; bin < (filters ? bins() : i + 1); ++bin) {
          const float share =
              (filters ? sketch.mix[i * bins() + bin] : 1) / (span.stop - span.first);
          const float* power = sketch.power + bin * columns;
          team.each(columns, [&](int x) { values[x] += share * power[x]; });
        }
      }
      if (log) {
        team.each(columns, [&](int x) {
          values[x] = order * (logarithm(greater(values[x], floor)) / 2 + log_unit);
        });
      } else {
        team.each(columns, [&](int x) { values[x] = static_cast<float>(values[x] * unit * unit); });
      }
    }
  }
};

}  // namespace tsrt::imaging
