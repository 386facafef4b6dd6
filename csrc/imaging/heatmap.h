// Heatmaps: a series folded at its period (UVH), or variates on rows (MVH).
#pragma once

#include "imaging/grid.h"
#include "imaging/period.h"

namespace tsrt::imaging {

struct Heatmap : Grid {
  int length;    // of one variate
  int variates;  // zero to fold
  int period;    // zero to find it in the spectrum

  Heatmap(Canvas canvas, int length, int variates, int period)
      : Grid{canvas}, length(length), variates(variates), period(period) {}

  using Sketch = Cells;

  TSRT_SHARED Sketch sketch(Arena& arena) const {
    const int64_t padded = int64_t{length} * greater(variates, 1) + (period ? period : length / 2);
    const int64_t read = int64_t{canvas.height} * canvas.width * (canvas.average ? 1 : 4);
    return take_cells(arena, lesser(padded, read));
  }

  template <class Team>
  TSRT_SHARED void prepare(const Team& team, const double* series, const double* spectrum,
                           const Sketch& cells) const {
    const int rows = variates ? variates : period ? period : find_period(team, spectrum, length);
    const int columns = variates ? length : divide_up(length, rows);
    const int row_step = variates ? length : 1, column_step = variates ? 1 : rows;
    const int padding = variates ? 0 : rows * columns - length;  // repeats of the first value
    const double level = canvas.rescale ? series[0] : 0;
    const auto at = [&](int y, int x) {
      return series[greater(y * row_step + x * column_step - padding, 0)];
    };

    const Axis down(rows, canvas.height, canvas.average);
    const Axis across(columns, canvas.width, canvas.average);
    const int stride = across.cells();
    team.each(down.cells(), stride, [&](int row, int column) {
      const Span ys = down.span(row), xs = across.span(column);
      double value = at(ys.first, xs.first);
      if (down.averaged || across.averaged) {
        double excess = 0;
        for (int y = ys.first; y < ys.stop; ++y)
          for (int x = xs.first; x < xs.stop; ++x) excess += at(y, x) - value;
        value += excess / ((ys.stop - ys.first) * (xs.stop - xs.first));
      }
      cells.values[row * stride + column] = static_cast<float>(value - level);
    });
    lay_out(team, cells, down, across);
  }
};

}  // namespace tsrt::imaging
