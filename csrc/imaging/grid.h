// What heatmaps and spectrograms share: a small grid of cells, enlarged as it is drawn.
#pragma once

#include "imaging/axis.h"

namespace tsrt::imaging {

struct Grid {
  Canvas canvas;

  struct Layout {
    int rows, stride;  // rows before resizing; cells in a row
    float low, gain;   // what rescaling takes off, and then multiplies by
    bool blends;       // across; if not, a column is a cell
  };
  struct Cells {
    Layout* layout;
    int *left, *right;
    float *weight, *values;
  };
  struct Row {
    const float* values;
    float low, gain;
    bool blends;
  };
  struct Column : Tap {
    int x;
  };

  TSRT_SHARED Cells take_cells(Arena& arena, int64_t count) const {
    return {arena.take<Layout>(1), arena.take<int>(canvas.width), arena.take<int>(canvas.width),
            arena.take<float>(canvas.width), arena.take<float>(count)};
  }

  // Call once the values are written.
  template <class Team>
  TSRT_SHARED void lay_out(const Team& team, const Cells& cells, Axis down, Axis across) const {
    Extent extent{0, 1};
    if (canvas.rescale) {
      team.sync();
      extent = {kInfinity, -kInfinity};
      const int count = down.cells() * across.cells();
      for (int i = team.rank; i < count; i += team.size) extent = extent.with(cells.values[i]);
      extent = extent.across(team);
    }
    if (team.rank == 0) {
      const double gain = extent.swing() > 1e-37 ? extent.inverse() : 0;
      *cells.layout = {down.source, across.cells(), static_cast<float>(extent.low),
                       static_cast<float>(gain), across.blends()};
    }
    team.each(canvas.width, [&](int x) {
      const Tap tap = across.tap(x);
      cells.left[x] = tap.lower, cells.right[x] = tap.upper, cells.weight[x] = tap.weight;
    });
  }

  TSRT_SHARED Axis rows(const Cells& cells) const {
    return {cells.layout->rows, canvas.height, canvas.average};
  }

  TSRT_SHARED Row row(const Cells& cells, int cell) const {
    const Layout layout = *cells.layout;
    return {cells.values + cell * layout.stride, layout.low, layout.gain, layout.blends};
  }

  TSRT_SHARED Column column(const Cells& cells, int x) const {
    return {{cells.left[x], cells.right[x], cells.weight[x]}, x};
  }

  TSRT_SHARED float pixel(const Row& row, const Column& column) const {
    if (!row.blends) return (row.values[column.x] - row.low) * row.gain;
    const float left = row.values[column.lower] - row.low;
    return blend(left, row.values[column.upper] - row.low, column.weight) * row.gain;
  }
};

}  // namespace tsrt::imaging
