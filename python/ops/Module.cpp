// quadrel._ops: the public builder. python/quadrel/_ops.pyi describes it, and ops.py publishes it.
#include "Casters.hpp"
#include "pjrt/Plugin.hpp"

using namespace quadrel;
using namespace quadrel::core;
using namespace quadrel::python;
using namespace py::literals;

namespace {

using std::int64_t;
using Pair = std::pair<const char *, const char *>;

py::object numpyTypeOf(DType type) {
  return py::module_::import("quadrel._arrays").attr("dtype_of")(static_cast<int>(type));
}

template <typename Tensor> void bindType(py::class_<Tensor> &tensor, const char *name) {
  tensor
      .def_property_readonly("dtype", [](const Tensor &self) { return numpyTypeOf(self.dtype()); })
      .def_property_readonly("shape",
                             [](const Tensor &self) { return py::tuple(py::cast(self.shape())); })
      .def("__repr__", [name](const py::object &self) {
        return py::str("<{} {} {}>").format(name, self.attr("dtype"), self.attr("shape"));
      });
}

/// With `swaps`, the op takes its operands in the other order.
auto binary(const char *op, bool swaps = false) {
  return [op, swaps](const Operand &a, const Operand &b) {
    return swaps ? map(op, {b, a}) : map(op, {a, b});
  };
}

void bindValue(py::module_ &module) {
  py::class_<Value> value(module, "Value");
  bindType(value, "Value");
  for (const auto &[method, op] : {Pair{"add", "add"},
                                   {"sub", "sub"},
                                   {"mul", "mul"},
                                   {"truediv", "div"},
                                   {"pow", "pow"},
                                   {"and", "and"},
                                   {"or", "or"},
                                   {"xor", "xor"},
                                   {"lshift", "shl"},
                                   {"rshift", "shr"}}) {
    value.def((std::string("__") + method + "__").c_str(), binary(op), py::is_operator());
    value.def((std::string("__r") + method + "__").c_str(), binary(op, true), py::is_operator());
  }
  value.def("__eq__", binary("eq"))
      .def("__ne__", binary("ne"))
      .def("__lt__", binary("lt"))
      .def("__le__", binary("le"))
      .def("__gt__", binary("lt", true))
      .def("__ge__", binary("le", true))
      .def("__neg__", [](const Value &x) { return -x; })
      .def("__invert__", [](const Value &x) { return ~x; })
      .def("__abs__", [](const Value &x) { return core::abs(x); })
      .def("__matmul__", &matmul)
      .def("__bool__", [](const Value &) -> bool {
        throw InputError("a Value has no elements until the function runs, so Python cannot branch "
                         "on it; use select, branch or while_loop");
      });
  // NumPy's scalars then leave their operators to those above.
  value.attr("__array_ufunc__") = py::none();
}

void bindBuilder(py::module_ &module) {
  py::class_<Weight>(module, "_Weight")
      .def(py::init<std::string, DType, Shape, std::function<Array()>>());
  py::class_<Builder>(module, "_Builder")
      .def(py::init<std::string>(), "name"_a = "function")
      .def("input", &Builder::input, "name"_a, "dtype"_a, "shape"_a)
      .def("resident", &Builder::resident, "name"_a, "dtype"_a, "shape"_a)
      .def("_constant", py::overload_cast<const Array &>(&Builder::constant, py::const_))
      .def("_constant", py::overload_cast<const Weight &>(&Builder::constant, py::const_))
      .def("require", &Builder::require, "condition"_a, "message"_a)
      .def("full", &Builder::full, "dtype"_a, "shape"_a, "value"_a)
      .def("iota", &Builder::iota, "dtype"_a, "shape"_a, "axis"_a = 0)
      .def("set_source", &Builder::setSource, "name"_a)
      .def("output", &Builder::output, "name"_a, "value"_a)
      .def("update", &Builder::update, "parameter"_a, "next"_a)
      .def("build", &Builder::build);
}

void bindPointwise(py::module_ &module) {
  for (const char *op :
       {"abs",  "sign",  "relu",  "floor", "ceil", "round",   "sqrt", "rsqrt",    "exp",  "expm1",
        "log",  "log1p", "sin",   "cos",   "tan",  "asin",    "acos", "atan",     "sinh", "cosh",
        "tanh", "asinh", "acosh", "atanh", "erf",  "sigmoid", "gelu", "gelu_tanh"})
    module.def(op, [op](const Value &x) { return map(op, {x}); }, "x"_a);
  for (const auto &[name, op] : {Pair{"minimum", "min"}, {"maximum", "max"}, {"rem", "rem"}})
    module.def(name, binary(op), "a"_a, "b"_a);
  module.def("select", &core::select, "condition"_a, "if_true"_a, "if_false"_a);
  module.def("convert", &convert, "x"_a, "dtype"_a);
  module.def("encode", &encode, "x"_a, "dtype"_a, "saturate"_a = true);
  module.def("decode", &decode, "bits"_a, "dtype"_a);
  module.def("bitcast", &bitcast, "x"_a, "dtype"_a);
}

void bindMovement(py::module_ &module) {
  module.def("reshape", &reshape, "x"_a, "shape"_a);
  module.def("transpose", &transpose, "x"_a, "permutation"_a);
  module.def("broadcast", &broadcast, "x"_a, "shape"_a);
  module.def("slice", &core::slice, "x"_a, "axis"_a, "start"_a, "count"_a, "step"_a = 1);
  module.def("pad", &pad, "x"_a, "low"_a, "high"_a, "value"_a = 0);
  module.def("concat", &concat, "pieces"_a, "axis"_a);
  module.def("take", &take, "data"_a, "indices"_a, "axis"_a);
  module.def("gather", &gather, "data"_a, "indices"_a, "axis"_a);
  module.def("scatter", &scatter, "data"_a, "indices"_a, "updates"_a, "axis"_a,
             "combine"_a = "replace");
  module.def("dynamic_slice", &dynamicSlice, "data"_a, "start"_a, "axis"_a, "count"_a);
  module.def("dynamic_update", &dynamicUpdate, "data"_a, "update"_a, "start"_a, "axis"_a);
}

void bindReductions(py::module_ &module) {
  using OneOrMore = std::optional<std::variant<int64_t, Axes>>;
  const auto reduceBy = [](Combine combine, const Value &x, const OneOrMore &axes, bool keeps) {
    const auto asList = [](const auto &given) { return Axes{given}; };
    return reduce(combine, x, axes ? std::optional(std::visit(asList, *axes)) : std::nullopt,
                  keeps);
  };
  module.def("reduce", reduceBy, "combine"_a, "x"_a, "axes"_a = py::none(), "keep_axes"_a = false);
  for (const auto &[name, combine] : {std::pair{"sum", Combine::Sum}, {"mean", Combine::Mean}})
    module.def(
        name,
        [=](const Value &x, const OneOrMore &axes, bool keeps) {
          return reduceBy(combine, x, axes, keeps);
        },
        "x"_a, "axes"_a = py::none(), "keep_axes"_a = false);
  module.def("arg_reduce", &argReduce, "combine"_a, "x"_a, "axis"_a);
  module.def("scan", &scan, "combine"_a, "x"_a, "axis"_a);
  module.def("sort_indices", &sortIndices, "x"_a, "axis"_a, "descending"_a = false);
}

void bindProducts(py::module_ &module) {
  py::class_<Sliding>(module, "Sliding")
      .def(py::init<Axes, Axes, Axes, Axes>(), "strides"_a = Axes(), "dilations"_a = Axes(),
           "pad_low"_a = Axes(), "pad_high"_a = Axes());
  module.def("matmul", &matmul, "a"_a, "b"_a);
  module.def("gather_matmul", &gatherMatmul, "x"_a, "matrices"_a, "indices"_a);
  module.def("einsum", &einsum, "equation"_a, "operands"_a);
  module.def("convolve", &convolve, "x"_a, "weights"_a, "sliding"_a = Sliding(), "groups"_a = 1);
  module.def("convolve_transposed", &convolveTransposed, "x"_a, "weights"_a,
             "sliding"_a = Sliding(), "groups"_a = 1);
  module.def("pool", &pool, "combine"_a, "x"_a, "window"_a, "sliding"_a = Sliding());
  module.def("resize", &resize, "x"_a, "shape"_a, "mode"_a, "align_corners"_a = false);
  module.def("fourier", &fourier, "x"_a, "axis"_a, "inverse"_a = false);
}

void bindComposites(py::module_ &module) {
  using Maybe = std::optional<Value>;
  module.def("softmax", &softmax, "x"_a, "axis"_a = -1);
  module.def("norm", &core::norm, "x"_a, "first_axis"_a = -1, "epsilon"_a = 1e-5,
             "centred"_a = true);
  module.def(
      "attention",
      [](const Value &q, const Value &k, const Value &v, std::optional<double> scale, bool causal,
         const Maybe &bias, const Maybe &mask,
         const Maybe &lengths) { return attention(q, k, v, {scale, causal, bias, mask, lengths}); },
      "q"_a, "k"_a, "v"_a, py::kw_only(), "scale"_a = py::none(), "causal"_a = false,
      "bias"_a = py::none(), "mask"_a = py::none(), "lengths"_a = py::none());
  module.def("random_uniform", &randomUniform, "key"_a, "shape"_a);
  module.def("random_normal", &randomNormal, "key"_a, "shape"_a);
}

void bindTransforms(py::module_ &module) {
  module.def("grad", &grad, "loss"_a, "inputs"_a);
  module.def(
      "grad", [](const Value &loss, const Value &input) { return grad(loss, {input})[0]; },
      "loss"_a, "inputs"_a);
  module.def("vjp", &vjp, "outputs"_a, "cotangents"_a, "inputs"_a);
  module.def("stop_gradient", &stopGradient, "x"_a);
  module.def("_while_loop", &whileLoop);
  module.def("_repeat", &repeat);
  module.def("_branch", &branch);
}

void bindDevice(py::module_ &module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::class_<Buffer> buffer(module, "_Buffer");
  bindType(buffer, "Buffer");
  buffer.def("read", &Buffer::read, WithoutGil()).def("write", &Buffer::write, WithoutGil());
  buffer.def("clone", &Buffer::clone, WithoutGil());
  const auto run = [](const Executable &self, const std::map<std::string, Array> &inputs,
                      const Buffers &buffers) {
    return interruptibly([&] { return self.run({inputs.begin(), inputs.end()}, buffers); });
  };
  py::class_<Executable>(module, "_Executable")
      .def("run", run)
      .def("enqueue",
           [](const Executable &self, const std::vector<Buffer> &arguments) {
             return interruptibly([&] { return self.enqueue(arguments); });
           })
      .def(
          "enqueue_at",
          [](const Executable &self, const std::vector<std::uintptr_t> &arguments,
             const std::vector<std::uintptr_t> &results,
             std::uintptr_t stream) { self.enqueueAt(arguments, results, stream); },
          WithoutGil())
      .def("compile_count", &Executable::compileCount)
      .def("report", &Executable::report, WithoutGil());
  py::class_<Device>(module, "_Device")
      .def(py::init([](const SessionOptions &options) {
        const py::gil_scoped_release release;
        return Device(options);
      }))
      .def("allocate", &Device::allocate, WithoutGil())
      .def("upload", &Device::upload, WithoutGil())
      .def("compile",
           [](const Device &self, const Model &model) {
             return interruptibly([&] { return self.compile(model); });
           })
      .def("compile_over_buffers",
           [](const Device &self, const Model &model, const Donations &donations) {
             return interruptibly([&] { return self.compileOverBuffers(model, donations); });
           })
      .def("synchronize", [](const Device &self) { self.mark().wait(); }, WithoutGil());
  module.def("_over_buffers", &overBuffers);
  module.def("_donations_of", &donationsOf);
}

} // namespace

PYBIND11_MODULE(_ops, module) {
  // It has the classes of arrays, models, options and reports.
  py::module_::import("quadrel._native");
  py::register_local_exception_translator(translate);
  bindValue(module);
  bindBuilder(module);
  bindPointwise(module);
  bindMovement(module);
  bindReductions(module);
  bindProducts(module);
  bindComposites(module);
  bindTransforms(module);
  bindDevice(module);
  module.def("_configure_jax", &pjrt::configure);
  module.def("_last_jax_report", &pjrt::lastReport, py::call_guard<py::gil_scoped_release>());
}
