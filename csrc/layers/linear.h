// activation(norm(x) W' + bias) + residual in one pass, on AVX-512 or AVX2. tsrt/ops/linear.py
// holds the definition and packs the weights.
#pragma once

#include <cstdint>

namespace tsrt {

// Weights are [panels][words][kPanel]. A word is 32 bits of one output's row: a float32, two
// neighbouring bfloat16 or int16, or four int8. An integer row ends with its scale, and for int8
// -128 times its sum comes before that. With a gated activation, a panel holds its gates, then
// their values.
constexpr int kPanel = 48;

enum class Type { float32, bfloat16, int8, int16 };

enum class Activation { none, relu, gelu, gated_gelu, gated_silu };

struct Linear {
  const void* x;          // [rows, inputs]
  const void* weight;     // packed
  const float* bias;      // in the weights' order, or null
  const float* residual;  // [rows, outputs], or null
  void* out;              // [rows, outputs]
  int64_t rows, inputs, outputs;
  Type type;                      // of the weights and the product
  bool x_bfloat16, out_bfloat16;  // otherwise float32
  float norm_eps;                 // negative for no norm; a norm needs float32 x
  bool centre;                    // the norm first subtracts the row's mean
  Activation activation;
};

bool linear_supported(Type type);
bool has_amx();
void linear(const Linear& call, int threads);

}  // namespace tsrt
