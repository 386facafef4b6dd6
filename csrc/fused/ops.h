// The fused ops on the CPU. Each one's definition is in the file of the same name in tsrt/ops/.
#pragma once

#include <cstdint>

namespace tsrt {

// [batch, channels, patches, heads, width], with any strides but the last, which is 1.
struct Heads {
  float* data;
  int64_t batch, channel, patch, head;
  float* at(int64_t b, int64_t c, int64_t p, int64_t h) const {
    return data + b * batch + c * channel + p * patch + h * head;
  }
};

struct Channels {
  const bool* mask;  // [batch, channels, patches]
  int64_t batch, channels, patches, heads, width;
  bool has(int64_t b, int64_t c, int64_t p) const { return mask[(b * channels + c) * patches + p]; }
};

struct Mixing : Channels {
  Heads query, key, value;
  float scale;
};

struct MixingGradients {
  Heads out, query, key, value;  // the first is given
};

void mix(const Mixing& call, Heads out, int threads);
void mix_backward(const Mixing& call, const MixingGradients& gradients, int threads);

struct Pooling : Channels {
  Heads tokens;
  const float* query;   // [heads, width]
  const bool* attends;  // [batch], or null for all
  float* out;           // [batch, patches, heads, width]
  float* log_total;     // [batch, patches, heads]
};

struct PoolingGradients {
  const float* out;
  Heads tokens;
  float* query;  // [threads, heads, width] of zeros, which the caller sums
};

void pool(const Pooling& call, int threads);
void pool_backward(const Pooling& call, const PoolingGradients& gradients, int threads);

struct Patching {
  const double* series;  // [channels, length]
  const bool* mask;      // as series, or null
  const float *weight, *mask_embedding, *positions;
  float* tokens;
  bool* valid;
  double *mean, *scale;
  float* features;  // [channels, patches, feature_count]: the points, then 1 for an empty patch
  int64_t channels, length, width, patch, window, feature_count;
  double epsilon, largest;
};

void encode_patches(const Patching& call, int threads);

struct Scaling {
  const double *history, *future;  // [rows, length] and [rows, horizon]
  const float* times;              // [slots, patch]
  float* patches;                  // [rows, slots, 3, patch]
  bool* kept;                      // [rows, slots]
  double *centre, *spread;
  int64_t rows, length, horizon, patch, before, slots;  // `before` slots hold the history
  double constant_spread, largest;
  bool arcsinh;
};

void scale_patches(const Scaling& call, int threads);

template <class T>
struct Rollouts {
  const T* values;                     // [groups, rollouts, steps]
  const T *target, *sigma, *baseline;  // [groups, steps], or null
  const bool* valid;                   // [groups, rollouts], or null
  T *rewards, *advantages;
  bool* informative;
  int64_t groups, rollouts, steps;
  double fill, epsilon;
  bool standardize;
};

template <class T>
void score(const Rollouts<T>& call, int threads);

}  // namespace tsrt
