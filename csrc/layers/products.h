// A few rows of x against one panel of weights, with every sum in a register.
#pragma once

#include <cstdint>

#include "layers/lanes.h"
#include "layers/linear.h"

namespace tsrt {

// AVX-512's registers hold 8 x 3 sums, 3 weights and a broadcast. AVX2's hold 6 x 2 sums, 2 weights,
// a broadcast and a product, so it takes a panel in three slices.
template <int Lanes>
constexpr int kTileRows = Lanes == 16 ? 8 : 6;

// A row's length in words: those that are multiplied, and all that x and the weights hold.
struct Words {
  int64_t count, x, weight;
  explicit Words(const Linear& call) {
    const bool int8 = call.type == Type::int8, scaled = int8 || call.type == Type::int16;
    count = call.inputs / (int8 ? 4 : call.type == Type::float32 ? 1 : 2);
    x = count + scaled, weight = count + scaled + int8;
  }
};

struct Tile {
  const float* x;  // words, whichever type they hold
  const float* panel;
  Words words;
  const char* ahead;  // weights to fetch meanwhile, `ahead_step` bytes for each word
  int64_t ahead_step;
  float* sums;  // [rows][kPanel]
  bool adds = false;  // to the sums that are there
};

template <Type Product, int Rows>
[[gnu::noinline]] TSRT_AVX512 void multiply_avx512(const Tile& tile) {
  constexpr int kVectors = kPanel / 16;
  __m512 sums[Rows][kVectors] = {};
  const float* panel = tile.panel;
  const char* ahead = tile.ahead;
  for (int64_t word = 0; word < tile.words.count; ++word, panel += kPanel, ahead += tile.ahead_step) {
    _mm_prefetch(ahead, _MM_HINT_T1);
    __m512 weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) weights[v] = _mm512_loadu_ps(panel + 16 * v);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const __m512 x = _mm512_set1_ps(tile.x[row * tile.words.x + word]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (Product == Type::int8)  // given the intrinsic, GCC 12 spills every sum
          asm("vpdpbusd %2, %1, %0" : "+v"(sums[row][v]) : "v"(x), "v"(weights[v]));
        else if constexpr (Product == Type::bfloat16)
          sums[row][v] = _mm512_dpbf16_ps(sums[row][v], (__m512bh)x, (__m512bh)weights[v]);
        else
          sums[row][v] = _mm512_fmadd_ps(x, weights[v], sums[row][v]);
      }
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row)
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      __m512 sum = sums[row][v];
      if constexpr (Product == Type::int8) {
        using Integers = Vector<16, int32_t>;
        sum = __builtin_convertvector((Integers)sum + (Integers)load<16>(panel + 16 * v), __m512);
        sum *= load<16>(panel + kPanel + 16 * v) * tile.x[row * tile.words.x + tile.words.count];
      }
      if (Product == Type::float32 && tile.adds) sum += load<16>(tile.sums + row * kPanel + 16 * v);
      _mm512_store_ps(tile.sums + row * kPanel + 16 * v, sum);
    }
}

template <Type Product, int Rows>
[[gnu::noinline]] TSRT_AVX2 void multiply_avx2(const Tile& tile) {
  const char* ahead = tile.ahead;
  const int64_t words = tile.words.count, ahead_step = tile.ahead_step / (kPanel / 16);
  const float* x_rows[Rows];
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    x_rows[row] = tile.x + row * tile.words.x;
    asm("" : "+r"(x_rows[row]));  // hidden from GCC, as `word` is, so that one index serves every row
  }
  for (int slice = 0; slice < kPanel; slice += 16) {
    __m256 sums[Rows][2] = {};
    const float* panel = tile.panel + slice;
    for (int64_t word = 0; word < words; ++word, panel += kPanel, ahead += ahead_step) {
      asm("" : "+r"(word));
      _mm_prefetch(ahead, _MM_HINT_T1);
      _mm_prefetch(panel + 12 * kPanel, _MM_HINT_T0);
      const __m256 weights[] = {_mm256_loadu_ps(panel), _mm256_loadu_ps(panel + 8)};
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const __m256 x = _mm256_broadcast_ss(x_rows[row] + word);
        if constexpr (Product == Type::int16) {  // as one statement, or GCC spills sums
          __m256 pairs;
          asm("vpmaddwd %4, %3, %2\n\tvpaddd %2, %0, %0\n\tvpmaddwd %5, %3, %2\n\tvpaddd %2, %1, %1"
              : "+x"(sums[row][0]), "+x"(sums[row][1]), "=&x"(pairs)
              : "x"(x), "x"(weights[0]), "x"(weights[1]));
        } else {
          sums[row][0] = _mm256_fmadd_ps(x, weights[0], sums[row][0]);
          sums[row][1] = _mm256_fmadd_ps(x, weights[1], sums[row][1]);
        }
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row)
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        __m256 sum = sums[row][v];
        if constexpr (Product == Type::int16) {
          sum = _mm256_cvtepi32_ps((__m256i)sum);
          sum *= load<8>(panel + 8 * v) * x_rows[row][words];
        }
        float* to = tile.sums + row * kPanel + slice + 8 * v;
        _mm256_store_ps(to, Product == Type::float32 && tile.adds ? sum + load<8>(to) : sum);
      }
  }
}

template <int Lanes, int Rows = kTileRows<Lanes>>
void multiply_run(const Tile& tile, Type type, int64_t rows) {
  if constexpr (Rows > 1)
    if (rows < Rows) return multiply_run<Lanes, Rows - 1>(tile, type, rows);
  if constexpr (Lanes == 16) {
    if (type == Type::int8) multiply_avx512<Type::int8, Rows>(tile);
    if (type == Type::bfloat16) multiply_avx512<Type::bfloat16, Rows>(tile);
    if (type == Type::float32) multiply_avx512<Type::float32, Rows>(tile);
  } else {
    if (type == Type::int16) multiply_avx2<Type::int16, Rows>(tile);
    if (type == Type::float32) multiply_avx2<Type::float32, Rows>(tile);
  }
}

// In float32, a long row is summed in runs: one running sum would gather more rounding.
template <int Lanes>
void multiply(Tile tile, Type type, int64_t rows) {
  const int64_t run = type == Type::float32 ? 256 : tile.words.count;
  for (int64_t left = tile.words.count; left > 0; left -= run) {
    tile.words.count = std::min(left, run);
    multiply_run<Lanes>(tile, type, rows);
    tile.x += run, tile.panel += run * kPanel, tile.ahead += run * tile.ahead_step, tile.adds = true;
  }
}

}  // namespace tsrt
