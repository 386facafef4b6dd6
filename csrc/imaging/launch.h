// The two launchers, which cpu.cpp and cuda.cu define for every method.
#pragma once

#include <string>

#include "imaging/gaf.h"
#include "imaging/gaps.h"
#include "imaging/heatmap.h"
#include "imaging/line.h"
#include "imaging/recurrence.h"
#include "imaging/spectrogram.h"

namespace tsrt::imaging {

struct Cpu {
  int threads;

  template <class Method>
  void draw(const Method& method, const Job& job) const;
  template <class T>
  void fill_gaps(const T* series, int64_t count, int length, double* filled) const;
  void find_periods(const double* spectra, int64_t count, int length, int64_t* periods) const;
};

// Launches are asynchronous, and throw if CUDA refuses them.
struct Cuda {
  int device;
  uintptr_t stream;

  template <class Method>
  void draw(const Method& method, const Job& job) const;
  template <class T>
  void fill_gaps(const T* series, int64_t count, int length, double* filled) const;
  void find_periods(const double* spectra, int64_t count, int length, int64_t* periods) const;
  std::string obstacle() const;  // why the kernels cannot run on this device, or nothing
};

#define TSRT_INSTANTIATE(Launcher)                                              \
  template void Launcher::draw(const Gaf&, const Job&) const;                   \
  template void Launcher::draw(const Recurrence<true>&, const Job&) const;      \
  template void Launcher::draw(const Recurrence<false>&, const Job&) const;     \
  template void Launcher::draw(const EmbeddedRecurrence&, const Job&) const;    \
  template void Launcher::draw(const Line&, const Job&) const;                  \
  template void Launcher::draw(const Heatmap&, const Job&) const;               \
  template void Launcher::draw(const Spectrogram&, const Job&) const;           \
  template void Launcher::fill_gaps(const float*, int64_t, int, double*) const; \
  template void Launcher::fill_gaps(const double*, int64_t, int, double*) const

}  // namespace tsrt::imaging
