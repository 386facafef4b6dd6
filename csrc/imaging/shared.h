// What every imaging method is written with, once, for both the CPU and CUDA.
//
// A method draws in two steps. `prepare` reduces one series to a small sketch. `pixel` then gives
// the value at one row of cells and one output column, from `row` and `column`; the launcher blends
// rows, standardises and stores. Nothing of the unresized image's size is ever held.
//
// `prepare` is run by a team: one core with SIMD lanes (cpu.cpp), or a block of threads (cuda.cu).
//   rank, size          this member, and how many there are
//   Doubles, lanes      the numbers that a member works on at once; see load, lane, lane_numbers
//   each(n, body)       shares out body(0) ... body(n - 1), which must be independent; index i
//                       always goes to the same member. each(m, n, body) shares out a table.
//   sync()              waits until all members' writes can be read
//   reduce(value, op)   combines all lanes of all members, for all of them
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TSRT_SHARED __host__ __device__ __forceinline__
#else
#define TSRT_SHARED inline
#endif

namespace tsrt::imaging {

constexpr int kMostLanes = 8;
constexpr double kInfinity = INFINITY;

// These three take numbers or vectors. The first two return `b` where `a` is NaN.
template <class T>
TSRT_SHARED T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TSRT_SHARED T greater(T a, T b) {
  return a > b ? a : b;
}

template <class T>
TSRT_SHARED T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
TSRT_SHARED T blend(T from, T to, T weight) {
  return from + weight * (to - from);
}

TSRT_SHARED int divide_up(int count, int by) { return (count + by - 1) / by; }

struct Least {
  TSRT_SHARED double operator()(double a, double b) const { return lesser(a, b); }
};
struct Most {
  TSRT_SHARED double operator()(double a, double b) const { return greater(a, b); }
};
struct Sum {
  TSRT_SHARED double operator()(double a, double b) const { return a + b; }
};

struct Extent {
  double low, high;

  TSRT_SHARED double swing() const { return high - low; }
  TSRT_SHARED double inverse() const { return high > low ? 1 / (high - low) : 0; }
  TSRT_SHARED Extent with(double value) const { return {lesser(value, low), greater(value, high)}; }

  template <class Team>
  TSRT_SHARED Extent across(const Team& team) const {
    return {team.reduce(low, Least{}), team.reduce(high, Most{})};
  }
};

// The least and greatest of `values`, ignoring NaN.
template <class Team>
TSRT_SHARED Extent extent_of(const Team& team, const double* values, int count) {
  auto low = typename Team::Doubles{} + kInfinity, high = -low;
  const int whole = count / Team::lanes * Team::lanes;
  for (int i = team.rank * Team::lanes; i < whole; i += team.size * Team::lanes) {
    low = lesser(team.load(values + i), low);
    high = greater(team.load(values + i), high);
  }
  Extent extent{team.reduce(low, Least{}), team.reduce(high, Most{})};
  for (int i = whole; i < count; ++i) extent = extent.with(values[i]);
  return extent;
}

// Hands out one series' scratch memory. From address zero, it only measures.
struct Arena {
  uintptr_t next;

  template <class T>
  TSRT_SHARED T* take(int64_t count) {
    const uintptr_t start = next;
    next += (count * sizeof(T) + 63) / 64 * 64;
    return reinterpret_cast<T*>(start);
  }
};

struct Canvas {
  int height, width;
  bool average;  // average a longer axis; otherwise sample it
  bool rescale;  // bring pixels to [0, 1]
};

// One call's memory. Channel c of the output is pixel * gain[c] + offset[c].
struct Job {
  const double* series;
  const double* spectra;  // only for a fold that has to find its period
  int64_t count, series_stride;
  uintptr_t scratch;
  int64_t scratch_stride;
  float* images;
  int channels;
  float gain[3], offset[3];

  TSRT_SHARED Arena arena(int64_t item) const { return {scratch + item * scratch_stride}; }
};

// Spectra are torch.fft.rfft's: real and imaginary parts, interleaved.
TSRT_SHARED const double* spectrum_of(const double* spectra, int64_t length, int64_t item) {
  return spectra ? spectra + item * 2 * (length / 2 + 1) : nullptr;
}

template <class Team, class Method>
TSRT_SHARED void prepare(const Team& team, const Method& method, const Job& job, int64_t item) {
  const double* series = job.series + item * job.series_stride;
  const double* spectrum = spectrum_of(job.spectra, job.series_stride, item);
  Arena arena = job.arena(item);
  method.prepare(team, series, spectrum, method.sketch(arena));
}

}  // namespace tsrt::imaging
