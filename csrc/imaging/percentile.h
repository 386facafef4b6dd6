// An exact percentile of the distances between all pairs of points, without listing them.
#pragma once

#include "imaging/shared.h"

namespace tsrt::imaging {

// The ordered pairs within some limit, and the distances on either side of that limit.
struct Census {
  double pairs, inside, outside;
};

// One member's share of a census. A NaN distance counts on neither side.
template <class Team>
struct Tally {
  using Doubles = typename Team::Doubles;
  Doubles pairs{}, inside{}, outside = Doubles{} + kInfinity;

  TSRT_SHARED void add(Doubles distance, double limit) {
    pairs = distance <= limit ? pairs + 1 : pairs;
    bound(distance <= limit ? distance : Doubles{}, distance > limit ? distance : outside);
  }

  TSRT_SHARED void bound(Doubles within, Doubles beyond) {
    inside = greater(within, inside), outside = lesser(beyond, outside);
  }

  TSRT_SHARED Census across(const Team& team) const {
    return {team.reduce(pairs, Sum{}), team.reduce(inside, Most{}), team.reduce(outside, Least{})};
  }
};

// Halfway between two non-negative numbers in their order as floats.
TSRT_SHARED double halfway(double low, double high) {
  uint64_t from, to;
  memcpy(&from, &low, sizeof from);
  memcpy(&to, &high, sizeof to);
  from += (to - from) / 2;
  memcpy(&low, &from, sizeof low);
  return low;
}

// The least distance that has `wanted` of the count * count pairs within it. The answer stays
// between two real distances. Secant steps take about ten censuses on ordinary data; after
// kFreeSteps every other step bisects, which bounds the rest.
template <class TakeCensus>
TSRT_SHARED double select_distance(int count, double wanted, double guess, double farthest,
                                   const TakeCensus& take_census) {
  constexpr int kFreeSteps = 14;
  double low = 0, high = farthest, pairs_below = 0, pairs_to_high = 1.0 * count * count;
  double last_limit = 0, last_pairs = count;
  for (int step = 0; low < high; ++step) {
    if (!(guess >= low && guess < high))
      guess = blend(low, high, (wanted - 0.5 - pairs_below) / (pairs_to_high - pairs_below));
    if (step >= kFreeSteps && step % 2) guess = halfway(low, high);
    const double limit = guess < high ? guess : low;
    const Census census = take_census(limit);
    if (census.pairs >= wanted) {
      high = lesser(census.inside, limit), pairs_to_high = census.pairs;
      if (census.pairs < wanted + 2) break;  // distances come in twos, so no lower one will do
    } else {
      low = census.outside, pairs_below = census.pairs;
      if (census.pairs + 2 >= wanted) return low;
    }
    guess = limit + (wanted - census.pairs) * (limit - last_limit) / (census.pairs - last_pairs);
    last_limit = limit, last_pairs = census.pairs;
  }
  return high;
}

// How many of the first `count` indices pass `before`, which must hold for a prefix of them.
template <class Before>
TSRT_SHARED int prefix_length(int count, const Before& before) {
  if (count == 0) return 0;
  int start = 0;
  for (int half = count / 2; half > 0; count -= half, half = count / 2)
    start = before(start + half) ? start + half : start;
  return start + before(start);
}

TSRT_SHARED int bits_to_index(int count) {
  int bits = 0;
  while (1 << bits < count) ++bits;
  return bits;
}

// How many numbers each of `sort`'s buffers holds.
TSRT_SHARED int sort_room(int count) { return (1 << bits_to_index(count)) + kMostLanes; }

// A bitonic sort by perfect shuffles. Every pass interleaves the two halves, which rotates the
// bits of each index, so all passes read and write in order and none branches on the data. The
// buffer that is returned is padded with NaN.
template <class Team>
TSRT_SHARED const double* sort(const Team& team, const double* values, int count, double* from,
                               double* to) {
  const int bits = bits_to_index(count), half = (1 << bits) / 2;
  team.each(1 << bits, [&](int i) { from[i] = i < count ? values[i] : kInfinity; });
  team.sync();
  for (int merged = 1; merged <= bits; ++merged) {                 // into runs of 2^merged
    for (int bit = merged == 1 ? 0 : bits - 1; bit >= 0; --bit) {  // that the halves differ in
      const double *first = from, *second = from + half;
      if (bit >= merged) {
        team.each(half, [&](int i) { to[2 * i] = first[i], to[2 * i + 1] = second[i]; });
      } else {
        const int falling = merged < bits ? 1 << (merged - bit - 1) : 0;  // every other run
        team.each(half, [&](int i) {
          const double low = lesser(first[i], second[i]), high = greater(first[i], second[i]);
          to[2 * i] = i & falling ? high : low, to[2 * i + 1] = i & falling ? low : high;
        });
      }
      double* written = to;
      to = from, from = written;
      team.sync();
    }
  }
  team.each(kMostLanes, [&](int i) { from[count + i] = NAN; });
  team.sync();
  return from;
}

// A census of sorted points in linear time: each one's reach ends no earlier than the last one's.
template <class Team>
TSRT_SHARED Census census_of_sorted(const Team& team, const double* sorted, int count,
                                    double limit) {
  const int share = divide_up(divide_up(count, Team::lanes), team.size) * Team::lanes;
  const int first = lesser(team.rank * share, count), stop = lesser(first + share, count);
  Tally<Team> tally;
  double passed = 0;
  int reach = prefix_length(first < stop ? count : 0,
                            [&](int j) { return sorted[j] - sorted[first] <= limit; });
  for (int i = first; i < stop; i += Team::lanes) {
    const int lanes = lesser(int{Team::lanes}, stop - i);
    const auto own = team.load(sorted + i);
    const double last = sorted[i + lanes - 1];
    passed += static_cast<double>(--reach) * lanes;
    // Distances rise, so the last within the limit is the greatest, and the next is the least
    // beyond.
    auto distance = sorted[reach] - own, within = distance, beyond = distance;
    do {
      const auto next = sorted[++reach] - own;
      tally.pairs = distance <= limit ? tally.pairs + 1 : tally.pairs;
      within = distance <= limit ? distance : within;
      beyond = distance <= limit ? next : beyond;
      distance = next;
    } while (sorted[reach] - last <= limit);
    tally.bound(within, beyond);
  }
  Census census = tally.across(team);
  // Each point has counted all those before it, near or not, and the near ones after it.
  census.pairs = 2 * (census.pairs + team.reduce(passed, Sum{})) - 1.0 * count * count;
  return census;
}

}  // namespace tsrt::imaging
