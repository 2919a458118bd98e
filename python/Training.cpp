#include "Training.hpp"

#include "Held.hpp"
#include "Support.hpp"
#include "quadrel/TrainingSession.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

using namespace quadrel;
using namespace quadrel::python;

namespace {

using Shapes = std::map<std::string, Shape>;
using Rate = std::optional<double>;

Trainable traced(NamedArrays weights, std::function<Model(const Shapes &)> trace) {
  return {std::move(weights), [trace = std::move(trace)](const Inputs &inputs) {
            Shapes shapes;
            for (const auto &[name, data] : inputs)
              shapes[name] = data.tensor().shape();
            return trace(shapes);
          }};
}

template <void (TrainingSession::*method)(const std::filesystem::path &) const>
void withFile(const TrainingSession &session, const std::string &path) {
  interruptibly([&] {
    (session.*method)(path);
    return true;
  });
}

} // namespace

void bindTraining(py::module_ &module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::class_<TrainingOptions>(module, "TrainingOptions")
      .def(py::init())
      .def("set", &TrainingOptions::set);
  py::class_<Trainable>(module, "Trainable").def(py::init<const Model &>()).def(py::init(&traced));
  py::class_<Loss>(module, "Loss").def("value", &Loss::value, WithoutGil());

  const auto open = [](const Trainable &model, const TrainingOptions &training,
                       const SessionOptions &options) {
    const py::gil_scoped_release release;
    return TrainingSession(model, training, options);
  };
  const auto enqueue = [](const TrainingSession &session, const GpuArrays &inputs, GpuStream stream,
                          const HeldInputs &onHost, Rate rate) {
    return interruptibly([&] { return session.enqueue(inputs, stream, inputsOf(onHost), rate); });
  };
  py::class_<TrainingSession>(module, "TrainingSession")
      .def(py::init(open))
      .def("enqueue", enqueue)
      .def("weights", &TrainingSession::weights, WithoutGil())
      .def("step_count", &TrainingSession::stepCount, WithoutGil())
      .def("loss_scale", &TrainingSession::lossScale, WithoutGil())
      .def("save", &withFile<&TrainingSession::save>)
      .def("restore", &withFile<&TrainingSession::restore>)
      .def("compile_count", &TrainingSession::compileCount, WithoutGil())
      .def("report", &TrainingSession::report, WithoutGil());

  const auto checkStep = [](const Trainable &model, const TrainingOptions &training,
                            const SessionOptions &options, const HeldInputs &inputs) {
    return interruptibly([&] { return check(model, training, options, inputsOf(inputs)); });
  };
  module.def("check_step", checkStep);
}
