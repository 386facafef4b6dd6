// The x86 instruction sets of the products, and loads and stores that stop at the end of a row.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "common/simd.h"

#define TSRT_AVX512 \
  __attribute__((flatten, target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,avx512vnni")))
#define TSRT_AVX2 __attribute__((flatten, target("avx2,fma")))

namespace tsrt {

// The first `count` lanes of a vector, or all of them. The others read as zero.
template <int Lanes>
struct FirstLanes;

template <>
struct FirstLanes<16> {
  __mmask16 mask;
  explicit FirstLanes(int64_t count) : mask(count >= 16 ? 0xffff : (1u << count) - 1) {}

  TSRT_AVX512 __m512 of(__m512 value) const { return _mm512_maskz_mov_ps(mask, value); }
  TSRT_AVX512 __m512 read(const float* from) const { return _mm512_maskz_loadu_ps(mask, from); }
  TSRT_AVX512 void write(void* to, int64_t at, __m512 value, bool bfloat16) const {
    if (bfloat16 && mask == 0xffff)
      store(static_cast<uint16_t*>(to) + at, _mm512_cvtneps_pbh(value));
    else if (bfloat16)
      _mm256_mask_storeu_epi16(static_cast<uint16_t*>(to) + at, mask,
                               (__m256i)_mm512_cvtneps_pbh(value));
    else
      _mm512_mask_storeu_ps(static_cast<float*>(to) + at, mask, value);
  }
};

// AVX2's masked moves are slow, so a whole vector goes without them. It has no bfloat16.
template <>
struct FirstLanes<8> {
  int count;
  explicit FirstLanes(int64_t count) : count(std::min<int64_t>(count, 8)) {}

  TSRT_AVX2 __m256i mask() const {
    return (__m256i)(Vector<8, int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < count);
  }
  TSRT_AVX2 __m256 of(__m256 value) const {
    return count == 8 ? value : _mm256_and_ps(value, (__m256)mask());
  }
  TSRT_AVX2 __m256 read(const float* from) const {
    return count == 8 ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, mask());
  }
  TSRT_AVX2 void write(void* to, int64_t at, __m256 value, bool) const {
    float* place = static_cast<float*>(to) + at;
    count == 8 ? _mm256_storeu_ps(place, value) : _mm256_maskstore_ps(place, mask(), value);
  }
};

}  // namespace tsrt
