// peaks THREADS TYPE: prints the most operations a second that the cores reach on registers alone,
// and the most bytes a second that they read. Types are those of csrc/layers/linear.h.
#include <immintrin.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

template <class Body>
double best_rate(int threads, double work_each, Body body) {
  double least = 1e9;
  for (int round = 0; round < 24; ++round) {
    const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads)
    body(omp_get_thread_num());
    least = std::min(least, omp_get_wtime() - start);
  }
  return threads * work_each / least;
}

#ifdef __AVX512F__
using Floats = __m512;
constexpr int kChains = 24;
#else
using Floats = __m256;
constexpr int kChains = 12;
#endif

template <int Type>
double arithmetic(int threads) {
  constexpr int kSteps = 2'000'000, kBytes[] = {4, 2, 1, 2};
  return best_rate(threads, 2. * sizeof(Floats) / kBytes[Type] * kSteps * kChains, [](int) {
    Floats sums[kChains] = {}, x = Floats{} + 1e-3f, pairs;
    for (int step = 0; step < kSteps; ++step)
#pragma GCC unroll 24
      for (Floats& sum : sums) {
        if (Type == 0) asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(x));
        if (Type == 1) asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(x));
        if (Type == 2) asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
        if (Type == 3)
          asm volatile("vpmaddwd %2, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x));
      }
  });
}

double reading(int threads) {
  const size_t each = (256 << 20) / threads / 4096 * 4096;
  char* memory = static_cast<char*>(std::aligned_alloc(2 << 20, 256 << 20));
  madvise(memory, 256 << 20, MADV_HUGEPAGE);
  std::memset(memory, 1, 256 << 20);
  return best_rate(threads, each, [&](int thread) {
    for (size_t at = 0; at < each; at += 64) {
      __builtin_prefetch(memory + thread * each + at + 4096, 0, 2);
      asm volatile("" : : "v"(*reinterpret_cast<Floats*>(memory + thread * each + at)));
    }
  });
}

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  double (*const rates[])(int) = {arithmetic<0>, arithmetic<1>, arithmetic<2>, arithmetic<3>};
  std::printf("%g %g\n", rates[std::atoi(arguments[2])](threads), reading(threads));
}
