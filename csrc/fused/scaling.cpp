#include <cmath>
#include <functional>
#include <vector>

#include "common/parallel.h"
#include "common/simd.h"
#include "fused/ops.h"

namespace tsrt {
namespace {

template <int Lanes>
using Doubles = Vector<Lanes, double>;

template <int Lanes>
Doubles<Lanes> inverse_sinh(Doubles<Lanes> x) {
  using Bits = Vector<Lanes, uint64_t>;
  Doubles<Lanes> root = x * x + 1;
  for (int lane = 0; lane < Lanes; ++lane) root[lane] = std::sqrt(root[lane]);
  // The logarithm of |x| + root, as 2^n m with m within a factor of sqrt(2) of 1.
  const Bits bits = (Bits)((x < 0 ? -x : x) + root);
  const Bits n = (bits - 0x3fe6a09e667f3bcd) >> 52;
  const Doubles<Lanes> m = (Doubles<Lanes>)(bits - (n << 52)), s = (m - 1) / (m + 1);
  Doubles<Lanes> series = s * s * (2. / 9) + 2. / 7;
  for (double term : {2. / 5, 2. / 3, 2.}) series = series * (s * s) + term;
  const Doubles<Lanes> power = (Doubles<Lanes>)(n | 0x4330000000000000) - 0x1p52;
  const Doubles<Lanes> y = power * M_LN2 + s * series;
  return x < 0 ? -y : y;
}

// Folds term(x) over a row's known values. The row holds a whole number of vectors.
template <int Lanes, class Term, class Join>
double fold(const double* row, int64_t length, Term term, Join join) {
  Doubles<Lanes> parts{};
  for (int64_t t = 0; t < length; t += Lanes) {
    const auto x = load<Lanes>(row + t);
    parts = join(parts, x == x ? term(x) : 0);
  }
  double total = 0;
  for (int lane = 0; lane < Lanes; ++lane) total = join(total, parts[lane]);
  return total;
}

// `line` has room for the row's slots and one vector more.
template <int Lanes>
void scale_row(const Scaling& call, int64_t row, double* line) {
  const int64_t patch = call.patch, end = call.before * patch, steps = call.slots * patch;
  std::fill_n(line, steps + Lanes, NAN);
  std::copy_n(call.history + row * call.length, call.length, line + end - call.length);

  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  const auto sum = [&](auto term) { return fold<Lanes>(line, end, term, std::plus{}); };
  double peak = fold<Lanes>(line, end, [](auto x) { return x < 0 ? -x : x; }, larger);
  peak = peak > 0 ? peak : 1;
  const double count = sum([](auto) { return Doubles<Lanes>{} + 1; });
  const double mean = sum([&](auto x) { return x / peak; }) / count;
  const double squares = sum([&](auto x) { return (x / peak - mean) * (x / peak - mean); });
  const double centre = call.centre[row] = count ? mean * peak : 0;
  const double spread = call.spread[row] = count ? std::sqrt(squares / count) * peak : 1;

  std::copy_n(call.future + row * call.horizon, call.horizon, line + end + patch);
  for (int64_t t = 0; t < steps; t += Lanes) {
    const auto x = load<Lanes>(line + t);
    auto y = (x - centre) / (spread > 0 ? spread : call.constant_spread);
    y = y > call.largest ? call.largest : y < -call.largest ? -call.largest : y;
    store(line + t, call.arcsinh ? (y == y ? inverse_sinh<Lanes>(y) : y) : y);
  }
  for (int64_t slot = 0; slot < call.slots; ++slot) {
    float* out = call.patches + (row * call.slots + slot) * 3 * patch;
    const double* values = line + slot * patch;
    int known = 0;
    std::copy_n(call.times + slot * patch, patch, out);
    for (int64_t j = 0; j < patch; ++j) {
      const float value = values[j];
      out[patch + j] = value == value ? value : 0, out[2 * patch + j] = value == value;
      known |= value == value;
    }
    call.kept[row * call.slots + slot] = known || slot >= call.before;
  }
}

}  // namespace

void scale_patches(const Scaling& call, int threads) {
  const int64_t room = call.slots * call.patch + 8;
  std::vector<double> lines(threads * room);
  on_each_thread(threads, [&](int thread) {
    with_simd([&]<int Lanes>() {
      const int64_t end = call.rows * (thread + 1) / threads;
      for (int64_t row = call.rows * thread / threads; row < end; ++row)
        scale_row<Lanes / 2>(call, row, lines.data() + thread * room);
    });
  });
}

}  // namespace tsrt
