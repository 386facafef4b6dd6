// Copying a series to float64, with straight lines across its gaps.
#pragma once

#include "imaging/shared.h"

namespace tsrt::imaging {

template <class T>
TSRT_SHARED bool observed(T value) {
  return fabs(static_cast<double>(value)) < kInfinity;
}

// Writes point `at`. The first point of a gap writes the whole gap, so points are independent.
template <class T>
TSRT_SHARED void fill_point(const T* series, int length, int at, double* filled) {
  if (observed(series[at])) {
    filled[at] = series[at];
  } else if (at == 0 || observed(series[at - 1])) {
    int stop = at + 1;
    while (stop < length && !observed(series[stop])) ++stop;
    const double before = at > 0 ? series[at - 1] : stop < length ? series[stop] : 0;
    const double after = stop < length ? series[stop] : before;
    for (int i = at; i < stop; ++i)
      filled[i] = blend(before, after, (i - at + 1.0) / (stop - at + 1.0));
  }
}

}  // namespace tsrt::imaging
