// Causal attention over a shared key-value cache. tsrt/llm/attention.py holds the definition.
#pragma once

#include <cstdint>

namespace tsrt {

constexpr int kSpans = 3;

struct Span {
  int64_t first, count;
};

struct CachedAttention {
  const float* qkv;     // [rows, heads + 2 * kv_heads, width]
  const float* rotary;  // [rows, width]: cosines, then sines
  const float* gains;   // [2, width], for the norms of queries and keys; or null for none
  const Span* spans;    // [rows, kSpans]
  float* cache;         // [2, kv_heads, slots, width]
  float* out;           // [rows, heads, width]
  int64_t rows, heads, kv_heads, slots, width;
  float eps;
};

void cached_attention(const CachedAttention& call, int threads);

}  // namespace tsrt
