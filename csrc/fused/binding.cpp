// tsrt._fused: the CPU kernels of the ops around a model's layers.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "common/address.h"
#include "fused/ops.h"

namespace py = pybind11;
using namespace tsrt;

namespace {

using Strided = std::array<int64_t, 5>;  // an address and four strides
using Shape = std::array<int64_t, 5>;
template <size_t Count>
using Addresses = std::array<uintptr_t, Count>;

Heads heads(Strided x) { return {At{uintptr_t(x[0])}, x[1], x[2], x[3], x[4]}; }

Channels channels(uintptr_t mask, Shape n) { return {At{mask}, n[0], n[1], n[2], n[3], n[4]}; }

// After query, key and value comes the result; or its gradient, and room for the other three.
void run_mix(uintptr_t mask, Shape shape, std::vector<Strided> x, float scale, int threads) {
  const Mixing call{channels(mask, shape), heads(x[0]), heads(x[1]), heads(x[2]), scale};
  if (x.size() == 4) return mix(call, heads(x[3]), threads);
  mix_backward(call, {heads(x[3]), heads(x[4]), heads(x[5]), heads(x[6])}, threads);
}

Pooling pooling(Shape shape, Strided tokens, Addresses<5> x) {
  return {channels(x[0], shape), heads(tokens), At{x[1]}, At{x[2]}, At{x[3]}, At{x[4]}};
}

void run_pool(Shape shape, Strided tokens, Addresses<5> others, int threads) {
  pool(pooling(shape, tokens, others), threads);
}

void run_pool_backward(Shape shape, Strided tokens, Addresses<5> others, uintptr_t d_out,
                       Strided d_tokens, uintptr_t d_query, int threads) {
  pool_backward(pooling(shape, tokens, others), {At{d_out}, heads(d_tokens), At{d_query}}, threads);
}

void run_encode(Addresses<10> x, std::array<int64_t, 6> n, double epsilon, double largest,
                int threads) {
  encode_patches({At{x[0]}, At{x[1]}, At{x[2]}, At{x[3]}, At{x[4]}, At{x[5]}, At{x[6]}, At{x[7]},
                  At{x[8]}, At{x[9]}, n[0], n[1], n[2], n[3], n[4], n[5], epsilon, largest},
                 threads);
}

void run_scale(Addresses<7> x, std::array<int64_t, 6> n, double constant_spread, double largest,
               bool arcsinh, int threads) {
  scale_patches({At{x[0]}, At{x[1]}, At{x[2]}, At{x[3]}, At{x[4]}, At{x[5]}, At{x[6]}, n[0], n[1],
                 n[2], n[3], n[4], n[5], constant_spread, largest, arcsinh},
                threads);
}

template <class T>
void run_score(Addresses<8> x, std::array<int64_t, 3> n, double fill, double epsilon,
               bool standardize, int threads) {
  score<T>({At{x[0]}, At{x[1]}, At{x[2]}, At{x[3]}, At{x[4]}, At{x[5]}, At{x[6]}, At{x[7]}, n[0],
            n[1], n[2], fill, epsilon, standardize},
           threads);
}

}  // namespace

PYBIND11_MODULE(_fused, module) {
  using NoGil = py::call_guard<py::gil_scoped_release>;
  module.def("mix", run_mix, NoGil());
  module.def("pool", run_pool, NoGil());
  module.def("pool_backward", run_pool_backward, NoGil());
  module.def("encode_patches", run_encode, NoGil());
  module.def("scale_patches", run_scale, NoGil());
  module.def("score_float32", run_score<float>, NoGil());
  module.def("score_float64", run_score<double>, NoGil());
}
