// A row of x made ready for the product: normalised, and in the weights' type.
#pragma once

#include <cmath>
#include <cstdint>

#include "layers/lanes.h"
#include "layers/linear.h"

namespace tsrt {

// The sum over a row of term(x - mean).
template <int Lanes, class Term>
inline float sum_row(const float* x, int64_t inputs, float mean, const Term& term) {
  Vector<Lanes> total{};
  for (int64_t i = 0; i < inputs; i += Lanes) {
    const FirstLanes<Lanes> lanes(inputs - i);
    total += term(lanes.of(lanes.read(x + i) - mean));
  }
  float sum = 0;
  for (int lane = 0; lane < Lanes; ++lane) sum += total[lane];
  return sum;
}

// What the norm subtracts from a row, and then multiplies it by. `squares` is the sum of the
// centred row's, which int16 needs with or without a norm.
template <int Lanes>
struct Norm {
  float mean = 0, squares = 0, scale = 1;

  Norm(const Linear& call, int64_t row) {
    const bool normed = call.norm_eps >= 0;
    if (!normed && call.type != Type::int16) return;
    const float* x = static_cast<const float*>(call.x) + row * call.inputs;
    if (call.centre) mean = sum_row<Lanes>(x, call.inputs, 0, [](auto v) { return v; }) / call.inputs;
    squares = sum_row<Lanes>(x, call.inputs, mean, [](auto v) { return v * v; });
    if (normed) scale = 1 / std::sqrt(squares / call.inputs + call.norm_eps);
  }
};

template <int Lanes>
inline void convert_row(const Linear call, int64_t row, void* to) {
  const float* x = static_cast<const float*>(call.x) + row * call.inputs;
  const Norm<Lanes> norm(call, row);
  for (int64_t i = 0; i < call.inputs; i += Lanes) {
    const FirstLanes<Lanes> lanes(call.inputs - i);
    lanes.write(to, i, (lanes.read(x + i) - norm.mean) * norm.scale, call.type == Type::bfloat16);
  }
}

// Writes the row as int16, and then its scale. See tsrt/ops/quantizing.py.
TSRT_AVX2 inline void round_row(const Linear call, int64_t row, float* to) {
  const float* x = static_cast<const float*>(call.x) + row * call.inputs;
  const Norm<8> norm(call, row);
  const float step = std::max(std::sqrt(norm.squares), 1e-18f) / 32767, inverse = 1 / step;
  for (int64_t i = 0; i < call.inputs; i += 16) {
    const __m256i low = _mm256_cvtps_epi32((load<8>(x + i) - norm.mean) * inverse);
    const __m256i high = _mm256_cvtps_epi32((load<8>(x + i + 8) - norm.mean) * inverse);
    store(to + i / 2, _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xd8));
  }
  to[call.inputs / 2] = step * norm.scale;
}

// The Hadamard transform of 16 * Vectors values, unscaled.
template <int Vectors>
TSRT_AVX512 inline void hadamard(__m512 (&block)[Vectors]) {
  constexpr __m512 kSigns[] = {{1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1},
                               {1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1},
                               {1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1},
                               {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1}};
#pragma GCC unroll 16
  for (__m512& v : block) {
    v = _mm512_fmadd_ps(v, kSigns[0], _mm512_maskz_permute_ps(0xffff, v, 0xb1));
    v = _mm512_fmadd_ps(v, kSigns[1], _mm512_maskz_permute_ps(0xffff, v, 0x4e));
    v = _mm512_fmadd_ps(v, kSigns[2], _mm512_maskz_shuffle_f32x4(0xffff, v, v, 0xb1));
    v = _mm512_fmadd_ps(v, kSigns[3], _mm512_maskz_shuffle_f32x4(0xffff, v, v, 0x4e));
  }
#pragma GCC unroll 4
  for (int stride = 1; stride < Vectors; stride *= 2)
#pragma GCC unroll 16
    for (int i = 0; i < Vectors; ++i)
      if (!(i & stride)) {
        const __m512 a = block[i], b = block[i + stride];
        block[i] = a + b, block[i + stride] = a - b;
      }
}

// Writes the row's bytes, 128 over their value since the product takes one side unsigned, and then
// their scale. See tsrt/ops/quantizing.py. `rotated` is room for one float32 row.
template <int Vectors = 16>
TSRT_AVX512 inline void quantize_row(const Linear call, int64_t row, float* rotated, float* to) {
  if constexpr (Vectors > 1)
    if (call.inputs % (16 * Vectors)) return quantize_row<Vectors / 2>(call, row, rotated, to);
  using Bits = Vector<16, uint32_t>;
  const Norm<16> norm(call, row);
  Bits largest{};  // compared as integers, so that a NaN wins and reaches the result
  for (int64_t i = 0; i < call.inputs; i += 16 * Vectors) {
    __m512 block[Vectors];
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      const int64_t at = row * call.inputs + i + 16 * v;
      if (call.x_bfloat16)
        block[v] = (__m512)((Bits)_mm512_maskz_cvtepu16_epi32(
                                0xffff, (__m256i)load<16>(static_cast<const uint16_t*>(call.x) + at))
                            << 16);
      else
        block[v] = load<16>(static_cast<const float*>(call.x) + at) - norm.mean;
    }
    hadamard(block);
#pragma GCC unroll 16
    for (int v = 0; v < Vectors; ++v) {
      store(rotated + i + 16 * v, block[v]);
      const Bits size = (Bits)block[v] & 0x7fffffff;
      largest = size > largest ? size : largest;
    }
  }
  uint32_t bits = 0;
  for (int lane = 0; lane < 16; ++lane) bits = std::max(bits, largest[lane]);
  const float step = std::max(__builtin_bit_cast(float, bits), 1e-30f) / 127, inverse = 1 / step;
  for (int64_t i = 0; i < call.inputs; i += 16) {
    const __m512i steps = _mm512_maskz_cvtps_epi32(0xffff, load<16>(rotated + i) * inverse + 128.f);
    store(to + i / 4, _mm512_maskz_cvtepi32_epi8(0xffff, steps));
  }
  to[call.inputs / 4] = step * norm.scale;
}

}  // namespace tsrt
