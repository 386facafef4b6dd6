// Attention within segments of packed tokens. tsrt/ops/attention.py holds the definition.
#pragma once

#include <cstdint>

namespace tsrt {

struct Attention {
  const float* qkv;          // [tokens, 3, heads, width]; width is a multiple of 32
  const int64_t* order;      // [tokens], segment after segment
  const int64_t* offsets;    // [segments + 1], into order
  const float* rotary;       // [tokens, width]: cosines, then sines; or null
  const float* bias;         // [heads, 2 * reach + 1], by key position - query position; or null
  const int64_t* positions;  // [tokens], read with bias only
  float* out;                // [tokens, heads, width]
  int64_t tokens, segments, heads, width, reach;
  float scale;
};

void attention(const Attention& call, int threads);

}  // namespace tsrt
