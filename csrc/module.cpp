// goodfast._C. Handles and addresses cross as integers, so the module links neither torch nor CUDA.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runner.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace goodfast;

NB_MODULE(_C, m) {
  m.doc() = "The CUDA-graph runner.";
  using without_gil = nb::call_guard<nb::gil_scoped_release>;

  nb::exception<DriverError>(m, "DriverError", PyExc_RuntimeError);

  nb::class_<Transfer>(m, "Transfer")
      .def(nb::init<CUdeviceptr, CUdeviceptr, size_t, size_t>(), "buffer"_a, "data"_a, "bytes"_a, "stride"_a);

  nb::class_<Runner>(m, "Runner")
      .def(
          "__init__",
          [](Runner* self, const std::string& library, int device, uintptr_t step, int steps,
             CUdeviceptr table, CUdeviceptr row, size_t row_bytes) {
            new (self) Runner(library, device, reinterpret_cast<CUgraph>(step), steps, table, row, row_bytes);
          },
          "library"_a, "device"_a, "step"_a, "steps"_a, "table"_a, "row"_a, "row_bytes"_a, without_gil())
      .def(
          "run",
          [](Runner& self, size_t batches, const std::vector<Transfer>& inputs,
             const std::vector<Transfer>& outputs, uintptr_t stream) {
            self.run(batches, inputs, outputs, reinterpret_cast<CUstream>(stream));
          },
          "batches"_a, "inputs"_a, "outputs"_a, "stream"_a, without_gil())
      .def("close", &Runner::close, without_gil());

  m.def(
      "create_stream",
      [](const std::string& library, int device) {
        return reinterpret_cast<uintptr_t>(create_stream(library, device));
      },
      "library"_a, "device"_a);
}
