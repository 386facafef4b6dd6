// Python bindings. Tensors arrive as addresses; tsrt/ops/imaging/native.py owns and checks them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <vector>

#include "imaging/launch.h"

namespace py = pybind11;
using namespace tsrt::imaging;

namespace {

template <class T>
T* at(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

template <class Method>
int64_t scratch_bytes(const Method& method) {
  Arena arena{0};
  method.sketch(arena);
  return arena.next;
}

template <class Launcher, class Method>
void draw(const Method& method, const Launcher& launcher, uintptr_t series, uintptr_t spectra,
          int64_t count, int64_t stride, uintptr_t scratch, uintptr_t images,
          const std::vector<float>& gain, const std::vector<float>& offset) {
  if (gain.empty() || gain.size() > 3 || offset.size() != gain.size())
    throw py::value_error("an image has one to three channels, each with a gain and an offset");
  Job job{at<double>(series),
          at<double>(spectra),
          count,
          stride,
          scratch,
          scratch_bytes(method),
          at<float>(images),
          static_cast<int>(gain.size()),
          {},
          {}};
  for (int c = 0; c < job.channels; ++c) job.gain[c] = gain[c], job.offset[c] = offset[c];
  const py::gil_scoped_release unlocked;
  launcher.draw(method, job);
}

// Python passes every setting as a float, so that one torch operator serves all methods.
template <class>
using AsFloat = double;

template <class Method, class... Settings>
void bind_method(py::module_& module, const char* name) {
  py::class_<Method> bound(module, name);
  bound.def(py::init([](int height, int width, bool average, bool rescale, int length,
                        AsFloat<Settings>... settings) {
    return Method({height, width, average, rescale}, length, static_cast<Settings>(settings)...);
  }));
  bound.def("scratch_bytes", scratch_bytes<Method>).def("draw", draw<Cpu, Method>);
#ifdef TSRT_CUDA
  bound.def("draw", draw<Cuda, Method>);
#endif
}

template <class Launcher>
py::class_<Launcher> bind_launcher(py::module_& module, const char* name) {
  py::class_<Launcher> bound(module, name);
  bound.def(
      "fill_gaps",
      [](const Launcher& on, uintptr_t series, bool doubles, int64_t count, int length,
         uintptr_t filled) {
        if (doubles) return on.fill_gaps(at<double>(series), count, length, at<double>(filled));
        on.fill_gaps(at<float>(series), count, length, at<double>(filled));
      },
      py::call_guard<py::gil_scoped_release>());
  bound.def(
      "find_periods",
      [](const Launcher& on, uintptr_t spectra, int64_t count, int length, uintptr_t periods) {
        on.find_periods(at<double>(spectra), count, length, at<int64_t>(periods));
      },
      py::call_guard<py::gil_scoped_release>());
  return bound;
}

}  // namespace

PYBIND11_MODULE(_imaging, module) {
  bind_launcher<Cpu>(module, "Cpu").def(py::init<int>());
#ifdef TSRT_CUDA
  bind_launcher<Cuda>(module, "Cuda")
      .def(py::init<int, uintptr_t>())
      .def("obstacle", &Cuda::obstacle);
#endif
  bind_method<Gaf, bool, double, double>(module, "Gaf");
  bind_method<Recurrence<true>, double, double>(module, "Recurrence");
  bind_method<Recurrence<false>, double, double>(module, "Distances");
  bind_method<EmbeddedRecurrence, int, int, double, double>(module, "EmbeddedRecurrence");
  bind_method<Line, double, double, double>(module, "Line");
  bind_method<Heatmap, int, int>(module, "Heatmap");
  bind_method<Spectrogram, int, int, int, int, bool>(module, "Spectrogram");
}
