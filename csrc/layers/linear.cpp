#include "layers/linear.h"

#include <stdexcept>

#ifdef __x86_64__

#include <cpuid.h>

#include <cmath>

#include "common/exp.h"
#include "common/parallel.h"
#include "common/scratch.h"
#include "layers/products.h"
#include "layers/rows.h"

namespace tsrt {
namespace {

constexpr int64_t kPanelWordBytes = kPanel * 4;
constexpr int64_t kBlockBytes = 384 << 10;  // of x, to stay in L2 while the panels pass
constexpr int64_t kLeastBlockRows = 96;     // fewer, and fetching the weights would dominate
constexpr int64_t kPrefetchTiles = 8;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool is_gated(Activation activation) { return activation >= Activation::gated_gelu; }

// x * sigmoid(z): SiLU with z = x, and GELU's tanh form with z a cubic in x.
template <int Lanes, class Floats = Vector<Lanes>>
Floats gate(Floats x, Activation activation) {
  const Floats z = activation == Activation::gated_silu ? x : x * (1.59576912f + 0.0713548163f * x * x);
  return x / (1.f + exponential<Lanes>(z < -80.f ? Floats{} + 80.f : -z));
}

// x * Phi(x), from the normal tail of Abramowitz and Stegun 7.1.26, which is good to 1e-7.
template <int Lanes, class Floats = Vector<Lanes>>
Floats gelu(Floats x) {
  const Floats t = 1.f / (1.f + 0.231641888f * (Floats)((Vector<Lanes, uint32_t>)x & 0x7fffffff));
  Floats tail = t * 0.5307027145f - 0.7265760135f;
  for (float term : {0.7107068705f, -0.142248368f, 0.127414796f}) tail = tail * t + term;
  tail *= t * exponential<Lanes>(-0.5f * x * x);
  return x * (x < 0.f ? tail : 1.f - tail);
}

// The outputs that one panel gives.
struct Columns {
  int64_t first, count;
  Columns(const Linear& call, int64_t panel) {
    const int64_t width = is_gated(call.activation) ? kPanel / 2 : kPanel;
    first = panel * width;
    count = std::min(width, call.outputs - first);
  }
};

// Adds the bias, activates, adds the residual and writes out. The call is a copy, so that the
// compiler knows that no store changes it.
template <int Lanes, bool WholePanel>
void finish(const Linear call, const float* sums, int64_t first_row, int64_t rows, int64_t panel) {
  using Floats = Vector<Lanes>;
  const Columns columns(call, panel);
  for (int64_t i = 0; i < (WholePanel ? kPanel : columns.count); i += Lanes) {
    const FirstLanes<Lanes> lanes(WholePanel ? Lanes : columns.count - i);
    const bool gated = !WholePanel && is_gated(call.activation);
    Floats bias{}, value_bias{};
    if (call.bias) {
      const float* from = call.bias + panel * kPanel + i;
      bias = load<Lanes>(from);
      if (gated) value_bias = lanes.read(from + kPanel / 2);
    }
    const Floats least = Floats{} + (call.activation == Activation::relu ? 0 : -INFINITY);
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = sums + row * kPanel + i;
      const int64_t at = (first_row + row) * call.outputs + columns.first + i;
      Floats y = load<Lanes>(from) + bias;
      y = y < least ? least : y;
      if (call.activation == Activation::gelu) y = gelu<Lanes>(y);
      if (gated) y = gate<Lanes>(y, call.activation) * (lanes.read(from + kPanel / 2) + value_bias);
      if (call.residual) y += lanes.read(call.residual + at);
      lanes.write(call.out, at, y, call.out_bfloat16);
    }
  }
}

// Starts fetching the lines that `finish` will touch, so that they arrive during the product.
void prefetch_outputs(const Linear& call, int64_t first_row, int64_t rows, int64_t panel) {
  const Columns columns(call, panel);
  for (int64_t row = first_row; row < first_row + rows; ++row)
    for (int64_t i = 0; i < columns.count; i += 16) {
      const int64_t at = row * call.outputs + columns.first + i;
      __builtin_prefetch(static_cast<char*>(call.out) + at * (call.out_bfloat16 ? 2 : 4), 1, 2);
      if (call.residual) __builtin_prefetch(call.residual + at, 0, 2);
    }
}

// Rows of x, ready to multiply, against one panel. The last tiles fetch the next panel from memory.
template <int Lanes>
void multiply_panel(const Linear& call, const float* x, Words words, int64_t first_row,
                    int64_t rows, int64_t panel, int64_t next_panel) {
  alignas(64) float sums[kTileRows<Lanes> * kPanel];
  const float* weight = static_cast<const float*>(call.weight);
  const char* next = reinterpret_cast<const char*>(weight + next_panel * words.weight * kPanel);
  const int64_t tiles = divide_up(rows, kTileRows<Lanes>);
  const int64_t fetching = std::min(tiles, kPrefetchTiles);
  const int64_t step = kPanelWordBytes / fetching;
  const bool whole_panel = Columns(call, panel).count == kPanel;
  for (int64_t t = 0; t < tiles; ++t) {
    const int64_t begin = rows * t / tiles, count = rows * (t + 1) / tiles - begin;
    const int64_t turn = t - (tiles - fetching);
    const Tile tile{x + begin * words.x, weight + panel * words.weight * kPanel, words,
                    next + std::max<int64_t>(turn, 0) * step * words.count, turn < 0 ? 0 : step, sums};
    prefetch_outputs(call, first_row + begin, count, panel);
    multiply<Lanes>(tile, call.type, count);
    whole_panel ? finish<Lanes, true>(call, sums, first_row + begin, count, panel)
                : finish<Lanes, false>(call, sums, first_row + begin, count, panel);
  }
}

// The work as (block of rows, panel) pairs, and what a thread needs to do a run of them.
struct Plan {
  const Linear& call;
  const Words words{call};
  const int64_t panels = divide_up(call.outputs * (is_gated(call.activation) ? 2 : 1), kPanel);
  const int64_t blocks = divide_up(call.rows, std::max(kLeastBlockRows, kBlockBytes / (4 * words.x)));
  const bool prepared = words.x > words.count || call.norm_eps >= 0 ||
                        call.x_bfloat16 != (call.type == Type::bfloat16);
  const int64_t spare = call.type == Type::int8 ? call.inputs : 0;
  const int64_t scratch_floats = prepared ? spare + divide_up(call.rows, blocks) * words.x : 0;
};

template <int Lanes>
void prepare_row(const Linear& call, int64_t row, float* spare, float* to) {
  if constexpr (Lanes == 16) {
    if (call.type == Type::int8) return quantize_row(call, row, spare, to);
  } else {
    if (call.type == Type::int16) return round_row(call, row, to);
  }
  convert_row<Lanes>(call, row, to);
}

template <int Lanes>
void run_pairs(const Plan& plan, int64_t begin, int64_t end, float* scratch) {
  const auto& [call, words, panels, blocks, prepared, spare, floats] = plan;
  float* own = scratch + spare;
  for (int64_t item = begin; item < end; ++item) {
    const int64_t block = item / panels, panel = item % panels;
    const int64_t first_row = call.rows * block / blocks;
    const int64_t rows = call.rows * (block + 1) / blocks - first_row;
    if (prepared && (item == begin || panel == 0))
      for (int64_t row = 0; row < rows; ++row)
        prepare_row<Lanes>(call, first_row + row, scratch, own + row * words.x);
    const float* x = prepared ? own : static_cast<const float*>(call.x) + first_row * words.x;
    multiply_panel<Lanes>(call, x, words, first_row, rows, panel,
                          item + 1 < end ? (item + 1) % panels : panel);
  }
}

TSRT_AVX512 void run_avx512(const Plan& plan, int64_t begin, int64_t end, float* scratch) {
  run_pairs<16>(plan, begin, end, scratch);
}

TSRT_AVX2 void run_avx2(const Plan& plan, int64_t begin, int64_t end, float* scratch) {
  run_pairs<8>(plan, begin, end, scratch);
}

}  // namespace

bool linear_supported(Type type) {
  if (type == Type::int8) return simd_lanes() >= 16 && __builtin_cpu_supports("avx512vnni");
  if (type == Type::bfloat16) return simd_lanes() >= 16 && __builtin_cpu_supports("avx512bf16");
  return simd_lanes() >= 8;
}

bool has_amx() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 22 & 1);
}

void linear(const Linear& call, int threads) {
  if (!linear_supported(call.type)) throw std::runtime_error("this CPU lacks linear's instructions");
  if (call.rows == 0) return;
  const Plan plan{call};
  const Scratch scratch(threads, plan.scratch_floats);
  const auto run = simd_lanes() >= 16 && call.type != Type::int16 ? run_avx512 : run_avx2;

  // Each thread takes an equal run of pairs and prepares the blocks that it meets, so threads share
  // no written line of x and never wait for one another.
  const int64_t pairs = plan.blocks * plan.panels;
  on_each_thread(threads, [&](int64_t thread) {
    run(plan, pairs * thread / threads, pairs * (thread + 1) / threads, scratch.of(thread));
  });
}

}  // namespace tsrt

#else

namespace tsrt {

bool linear_supported(Type) { return false; }
bool has_amx() { return false; }
void linear(const Linear&, int) { throw std::runtime_error("linear needs an x86 CPU"); }

}  // namespace tsrt

#endif
