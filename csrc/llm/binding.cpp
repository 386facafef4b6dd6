// tsrt._llm. Tensors arrive as addresses; tsrt/llm/attention.py sees to their types and layout.
#include <pybind11/pybind11.h>

#include "llm/attention.h"

namespace {

void run_attention(uintptr_t qkv, uintptr_t rotary, uintptr_t gains, uintptr_t spans,
                   uintptr_t cache, uintptr_t out, int64_t rows, int64_t heads, int64_t kv_heads,
                   int64_t slots, int64_t width, float eps, int threads) {
  const auto floats = [](uintptr_t address) { return reinterpret_cast<float*>(address); };
  tsrt::cached_attention({floats(qkv), floats(rotary), floats(gains),
                          reinterpret_cast<const tsrt::Span*>(spans), floats(cache), floats(out),
                          rows, heads, kv_heads, slots, width, eps},
                         threads);
}

}  // namespace

PYBIND11_MODULE(_llm, module) {
  module.attr("SPANS") = tsrt::kSpans;
  module.def("attention", run_attention, pybind11::call_guard<pybind11::gil_scoped_release>());
}
