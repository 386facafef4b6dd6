// Threads for the CPU kernels. torch is imported first, so this is torch's own OpenMP pool.
#pragma once

#include <cstdint>

namespace tsrt {

// Calls body(i) for each i in [0, count), handing out items as threads fall idle.
// The body must not throw.
template <class Body>
void parallel_for(int64_t count, [[maybe_unused]] int threads, const Body& body) {
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1 && count > 1)
  for (int64_t i = 0; i < count; ++i) body(i);
}

// Calls body(thread) for each of `threads` shares of the work. A share goes to the same thread on
// every call, so that one step finds the previous step's results in its own cache.
template <class Body>
void on_each_thread(int threads, const Body& body) {
#pragma omp parallel for schedule(static) num_threads(threads) if (threads > 1)
  for (int thread = 0; thread < threads; ++thread) body(thread);
}

}  // namespace tsrt
