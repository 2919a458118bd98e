// quadrel._native: the public C++ interface as it is. The Python package gives it its manners.

#include "Gpu.hpp"
#include "Held.hpp"
#include "Support.hpp"
#include "Training.hpp"
#include "quadrel/AtomicFile.hpp"
#include "quadrel/quadrel.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

using namespace quadrel;
using namespace quadrel::python;

namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// Refers to a dense buffer, which the array keeps alive.
Array borrow(const py::buffer &buffer, int type, const Shape &shape) {
  const std::shared_ptr<py::buffer_info> view(new py::buffer_info(buffer.request()),
                                              [](const py::buffer_info *info) {
                                                const py::gil_scoped_acquire gil;
                                                delete info;
                                              });
  return Array(DType::U8, {view->size * view->itemsize}, view->ptr, view)
      .viewAs(static_cast<DType>(type), shape);
}

py::buffer_info bytesOf(Array &array) {
  return {reinterpret_cast<std::uint8_t *>(array.data()), array.byteSize()};
}

Held heldOf(const Data &data) {
  if (data.isNone())
    return {};
  return data.isTensor() ? Held(data.tensor()) : Held(data.tensors());
}

std::vector<Held> run(const Session &session, const HeldInputs &inputs) {
  std::vector<Held> outputs;
  for (const Data &data : interruptibly([&] { return session.run(inputsOf(inputs)); }))
    outputs.push_back(heldOf(data));
  return outputs;
}

void bindValues(py::module_ &module) {
  py::class_<Array>(module, "Array", py::buffer_protocol())
      .def(py::init(&borrow))
      .def_static(
          "placeholder",
          [](int type, const Shape &shape) { return Array(DType(type), shape, nullptr, {}); })
      .def_buffer(&bytesOf)
      .def_property_readonly("type", [](const Array &array) { return int(array.type()); })
      .def_property_readonly("shape", &Array::shape);
  py::class_<Sizes>(module, "Sizes")
      .def(py::init<decltype(Sizes::dims), decltype(Sizes::shapes)>());
  py::class_<SessionOptions>(module, "Options")
      .def(py::init())
      .def_readonly("device", &SessionOptions::device)
      .def_property_readonly(
          "precision", [](const SessionOptions &self) { return static_cast<int>(self.precision); })
      .def_property_readonly(
          "is_for_throughput",
          [](const SessionOptions &self) { return self.objective == Objective::Throughput; })
      .def_property_readonly("chips",
                             [](const SessionOptions &self) {
                               return self.devices > 0 ? self.devices : self.target.devices;
                             })
      .def_readwrite("sizes", &SessionOptions::sizes)
      .def("change", &SessionOptions::change);
  py::class_<Departure>(module, "Departure")
      .def_property_readonly("node", [](const Departure &self) { return textOf(self.node); })
      .def_readonly("how", &Departure::how);
  py::class_<Report>(module, "Report")
      .def("fits", &Report::fits)
      .def("require_fit", &Report::requireFit)
      .def("to_json", &Report::toJson)
      .def("to_html", &Report::toHtml, WithoutGil())
      .def("to_trace", &Report::toTrace, WithoutGil())
      .def("summary", [](const Report &report) { return textOf(report.summary()); });
}

void bindSessions(py::module_ &module) {
  py::class_<Model>(module, "Model")
      .def_static(
          "load", [](const std::string &path) { return Model::load(path); }, WithoutGil())
      .def_static(
          "parse", [](const Array &bytes) { return Model::parse(bytes); }, WithoutGil())
      .def("options", &Model::options, py::return_value_policy::copy)
      .def("input_index", &Model::inputIndex)
      .def("output_index", &Model::outputIndex)
      .def("to_json", &Model::toJson);
  const auto prepare = [](const Session &session, const Sizes &sizes, const HeldInputs &inputs) {
    interruptibly([&] {
      session.prepare(sizes, inputsOf(inputs));
      return true;
    });
  };
  const auto enqueue = [](const Session &session, const GpuArrays &inputs, GpuStream stream,
                          const HeldInputs &hostInputs, const GpuArrays &outputs) {
    return interruptibly(
        [&] { return session.enqueue(inputs, stream, inputsOf(hostInputs), outputs); });
  };
  const auto enqueueExchanged = [](const Session &session, py::handle inputs) {
    std::optional<std::vector<GpuArray>> results;
    if (const std::optional<GpuArrays> arrays = exchangedInputs(inputs))
      results =
          interruptibly([&] { return session.enqueue(*arrays, arrays->begin()->second.stream()); });
    return results;
  };
  const auto bench = [](const Session &session, const HeldInputs &inputs,
                        std::optional<std::int64_t> iterations, std::optional<std::int64_t> warmup,
                        bool transfers) {
    return interruptibly(
        [&] { return session.bench(inputsOf(inputs), {iterations, warmup, transfers}).toJson(); });
  };
  const auto verify = [](const Session &session, const HeldInputs &inputs,
                         std::optional<double> tolerance) {
    return interruptibly([&] { return session.verify(inputsOf(inputs), tolerance); });
  };
  const auto readState = [](const Session &session, std::size_t output) {
    return heldOf(session.readState(output));
  };
  const auto checkModel = [](const Model &model, const SessionOptions &options,
                             const HeldInputs &inputs) {
    return interruptibly([&] { return check(model, options, inputsOf(inputs)); });
  };
  py::class_<Session>(module, "Session")
      .def(py::init([](const Model &model, const SessionOptions &options) {
        const py::gil_scoped_release release;
        return Session(model, options);
      }))
      .def("run", &run)
      .def("enqueue", enqueue)
      .def("enqueue_exchanged", enqueueExchanged)
      .def("compile_count", &Session::compileCount)
      .def("is_state", &Session::isState)
      .def("copy_state_from", &Session::copyStateFrom, WithoutGil())
      .def("read_state", readState, WithoutGil())
      .def("reset_state", &Session::resetState, WithoutGil())
      .def("prepare", prepare)
      .def("bench", bench)
      .def("verify", verify)
      .def("report", &Session::report, WithoutGil());
  module.def("check", checkModel);
  const auto compileModel = [](const Model &model, const std::string &path,
                               const SessionOptions &options, const HeldInputs &inputs,
                               const std::string &arch) {
    interruptibly([&] {
      compile(model, path, options, inputsOf(inputs), arch);
      return true;
    });
  };
  module.def("compile", compileModel);
}

void bindRanks(py::module_ &module) {
  const auto fail = [](Ranks &ranks, const std::string &message) {
    ranks.fail(1, message, [](const std::string &text) { std::fputs(text.c_str(), stderr); });
  };
  py::class_<Ranks>(module, "Ranks")
      .def(py::init<double>())
      .def("rank", &Ranks::rank)
      .def("size", &Ranks::size)
      .def("finish", &Ranks::finish, WithoutGil())
      .def("fail", fail, WithoutGil());
}

} // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(translate);
  bindValues(module);
  bindGpuArrays(module);
  bindSessions(module);
  bindTraining(module);
  bindRanks(module);
  module.def("replace_file", [](const std::string &path, std::string_view bytes) {
    AtomicFile file(path);
    file.write(bytes);
    file.commit();
  });
  module.def("version", &version);
  module.def("gpu_names", &gpuNames, WithoutGil());
  module.def("add_cuda_packages", &addCudaPackages);
}
