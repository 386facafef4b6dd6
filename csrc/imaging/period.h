// Picking the dominant period from a spectrum; tsrt/ops/imaging/period.py explains the rule.
#pragma once

#include "imaging/shared.h"

namespace tsrt::imaging {

struct Spectrum {
  struct Complex {
    double real, imaginary;
  };
  const double* values;
  int length;

  // Bins past the middle mirror those before it.
  TSRT_SHARED Complex at(int bin) const {
    if (bin <= length / 2) return {values[2 * bin], values[2 * bin + 1]};
    return {values[2 * (length - bin)], -values[2 * (length - bin) + 1]};
  }

  // The bin as a Hann window would have given it.
  TSRT_SHARED Complex tapered(int bin) const {
    const Complex before = at(bin - 1), own = at(bin), after = at(bin + 1);
    return {2 * own.real - before.real - after.real,
            2 * own.imaginary - before.imaginary - after.imaginary};
  }

  TSRT_SHARED double power(int bin) const {
    const Complex value = tapered(bin);
    return value.real * value.real + value.imaginary * value.imaginary;
  }

  TSRT_SHARED bool peaks_at(int bin, double own) const {
    return own >= power(bin - 1) && (bin == length / 2 || own >= power(bin + 1));
  }

  TSRT_SHARED bool stands_out(int bin, double own) const {
    constexpr int kNearest = 2, kFarthest = 7, kMostRivals = 3, kMargin = 5;
    int rivals = 0;
    for (int apart = kNearest; apart <= kFarthest && rivals <= kMostRivals; ++apart) {
      const double ratio = (1.0 * bin + apart) / bin;
      rivals += bin - apart >= 1 && kMargin * power(bin - apart) > own;
      rivals += bin + apart <= length / 2 && kMargin * power(bin + apart) * ratio * ratio > own;
    }
    return rivals <= kMostRivals;
  }

  TSRT_SHARED int period_near(int bin) const {
    const Complex before = at(bin - 1), after = at(bin + 1), own = tapered(bin);
    double shift = ((before.real - after.real) * own.real +
                    (before.imaginary - after.imaginary) * own.imaginary) /
                   power(bin);
    if (length % bin == 0 && fabs(shift) < 0.1) shift = 0;
    return static_cast<int>(length / clamp(bin + clamp(shift, -0.5, 0.5), 2.0, length / 2.0) + 0.5);
  }
};

struct Peak {
  double power;
  int bin;  // zero for none

  // The strongest of all members' peaks; of equals, the lowest.
  template <class Team>
  TSRT_SHARED int strongest_bin(const Team& team) const {
    const double most = team.reduce(power, Most{});
    return static_cast<int>(team.reduce(power == most ? 1.0 * bin : kInfinity, Least{}));
  }
};

// The lowest peak whose harmonics have power like that of `best`; or else `best`.
template <class Team>
TSRT_SHARED int fundamental(const Team& team, const Spectrum& spectrum, int best, double most) {
  constexpr double kLike = 0.4;
  constexpr int kFewestSpikes = 4;
  const int half = spectrum.length / 2;
  const double strong = kLike * spectrum.power(best);
  const bool no_trend = kLike * most <= spectrum.power(best);
  const auto strong_near = [&](int bin) {
    bin = lesser(bin, half);
    bool found = false;
    for (int at = bin - 1; at <= lesser(bin + 1, half); ++at) found |= spectrum.power(at) >= strong;
    return found;
  };
  int lowest = best;
  for (int bin = kFewestSpikes + team.rank; 2 * bin <= best + 1 && lowest == best;
       bin += team.size) {
    const double power = spectrum.power(bin);
    if (power < strong || !spectrum.peaks_at(bin, power)) continue;
    if (!strong_near(2 * bin) || !strong_near(best - bin)) continue;
    if (no_trend || spectrum.stands_out(bin, power)) lowest = bin;
  }
  return static_cast<int>(team.reduce(1.0 * lowest, Least{}));
}

template <class Team>
TSRT_SHARED int find_period(const Team& team, const double* values, int length) {
  const Spectrum spectrum{values, length};
  const double rounding = 1e-26 * length * length;
  Peak any{rounding, 0}, clear{rounding, 0};
  for (int bin = 2 + team.rank; bin <= length / 2; bin += team.size) {
    const double power = spectrum.power(bin);
    if (!(power > clear.power) || !spectrum.peaks_at(bin, power)) continue;
    if (power > any.power) any = {power, bin};
    if (spectrum.stands_out(bin, power)) clear = {power, bin};
  }
  int bin = clear.strongest_bin(team);
  if (bin == 0) bin = any.strongest_bin(team);
  if (bin == 0) return 1;
  return spectrum.period_near(fundamental(team, spectrum, bin, team.reduce(any.power, Most{})));
}

}  // namespace tsrt::imaging
