// One kernel source for every CPU: with_simd compiles a body once for each instruction set and
// runs the widest that this CPU has.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace tsrt {

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};

template <int Lanes, class T = float>
using Vector = typename VectorOf<T, Lanes>::type;

template <int Lanes, class T>
inline Vector<Lanes, T> load(const T* from) {
  Vector<Lanes, T> value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V, class T>
inline void store(T* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// Floats in a vector register: 16 (AVX-512), 8 (AVX2) or 4 (SSE2, NEON). The environment variable
// TSRT_SIMD_LANES lowers it, so that one machine can test every width.
inline int simd_lanes() {
  static const int lanes = [] {
    int widest = 4;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) widest = 8;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
      widest = 16;
#endif
    const char* limit = std::getenv("TSRT_SIMD_LANES");
    return limit ? std::min(widest, std::atoi(limit)) : widest;
  }();
  return lanes;
}

namespace detail {

#ifdef __x86_64__
template <class Body>
__attribute__((flatten, target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma"))) void run_avx512(
    const Body& body) {
  body.template operator()<16>();
}

template <class Body>
__attribute__((flatten, target("avx2,fma"))) void run_avx2(const Body& body) {
  body.template operator()<8>();
}
#endif

}  // namespace detail

// Runs [&]<int Lanes>() { ... } with all that it calls inlined for this CPU's instruction set.
// Call it inside parallel_for, not around it: OpenMP moves its loop body to another function.
template <class Body>
void with_simd(const Body& body) {
#ifdef __x86_64__
  if (simd_lanes() >= 16) return detail::run_avx512(body);
  if (simd_lanes() >= 8) return detail::run_avx2(body);
#endif
  body.template operator()<4>();
}

}  // namespace tsrt
