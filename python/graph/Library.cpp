// quadrel.graph: control programs, and the library's operations.
#include "Casters.hpp"

namespace py = pybind11;
using namespace py::literals;
using namespace quadrel;
using namespace quadrel::program;

namespace {

using expr::Expr;
using Name = const DebugContext &;
using Sizes = std::vector<size_t>;
using T = const Tensor &;

py::arg_v nameArgument() { return "name"_a = ""; }

/// "isNaN" is "is_nan".
std::string snakeCase(std::string_view name) {
  std::string text;
  for (const char c : name == "isNaN" ? "isNan" : name)
    text += std::isupper(c) != 0 ? std::string{'_', static_cast<char>(std::tolower(c))}
                                 : std::string{c};
  return text;
}

void bindUnary(py::module_ &module, py::class_<Expr> &expressions, const std::string &name,
               expr::UnaryOpType type) {
  expressions.def(name.c_str(), [type](const Expr &a) -> Expr { return expr::UnaryOp(type, a); });
  module.def(
      name.c_str(),
      [type](Graph &graph, T a, Sequence &steps, Name own) {
        return ops::map(graph, type, a, steps, own);
      },
      "graph"_a, "a"_a, "program"_a, nameArgument());
  module.def((name + "_in_place").c_str(),
             [type](Graph &graph, T a, Sequence &steps, Name own) {
               ops::mapInPlace(graph, type, a, steps, own);
             },
             "graph"_a, "a"_a, "program"_a, nameArgument());
}

void bindBinary(py::module_ &module, py::class_<Expr> &expressions, const std::string &name,
                expr::BinaryOpType type) {
  using ops::Operand;
  const auto apply = [type](const Expr &a, const Expr &b) -> Expr {
    return expr::BinaryOp(type, a, b);
  };
  expressions.def(name.c_str(), apply);
  static const std::map<std::string, std::string> symbols{
      {"add", "add"}, {"sub", "sub"},         {"mul", "mul"},       {"div", "truediv"},
      {"pow", "pow"}, {"bitwise_and", "and"}, {"bitwise_or", "or"}, {"bitwise_xor", "xor"},
      {"lt", "lt"},   {"lteq", "le"},         {"gt", "gt"},         {"gteq", "ge"},
      {"eq", "eq"},   {"neq", "ne"}};
  if (const auto symbol = symbols.find(name); symbol != symbols.end()) {
    expressions.def(("__" + symbol->second + "__").c_str(), apply, py::is_operator());
    expressions.def(("__r" + symbol->second + "__").c_str(),
                    [apply](const Expr &b, const Expr &a) { return apply(a, b); },
                    py::is_operator());
  }
  module.def(
      name.c_str(),
      [type](Graph &graph, const Operand &a, const Operand &b, Sequence &steps, Name own) {
        return ops::map(graph, type, a, b, steps, own);
      },
      "graph"_a, "a"_a, "b"_a, "program"_a, nameArgument());
  module.def((name + "_in_place").c_str(),
             [type](Graph &graph, T a, const Operand &b, Sequence &steps, Name own) {
               ops::mapInPlace(graph, type, a, b, steps, own);
             },
             "graph"_a, "a"_a, "b"_a, "program"_a, nameArgument());
}

/// Defines an operation whose parameters are the graph, these, the program and a name.
template <typename Function, typename... Arguments>
void define(py::module_ &module, const char *name, Function function,
            const Arguments &...arguments) {
  module.def(name, function, "graph"_a, arguments..., "program"_a, nameArgument());
}

void bindElementWise(py::module_ &module) {
  py::class_<Expr> expressions(module, "Expr");
  const auto make = [](const AnyNumber &number) {
    return std::visit([](auto value) { return Expr(value); }, number);
  };
  // It hashes by identity, which defining __eq__ would otherwise stop.
  expressions.def(py::init(make))
      .def("__hash__", [](const Expr &a) { return std::hash<const Expr *>()(&a); })
      .def("__neg__", [](const Expr &a) -> Expr { return -a; })
      .def("__invert__", [](const Expr &a) -> Expr { return ~a; })
      .def("__bool__",
           [](const Expr &) -> bool {
             throw InputError("an Expr has no truth: use & and |, or select");
           })
      .def("cast", [](const Expr &a, Type type) -> Expr { return expr::Cast(a, type); })
      .def("clamp",
           [](const Expr &a, const Expr &low, const Expr &high) -> Expr {
             return expr::Clamp(a, low, high);
           })
      .def("select", [](const Expr &condition, const Expr &a, const Expr &b) -> Expr {
        return expr::Select(a, b, condition);
      });
  py::implicitly_convertible<AnyNumber, Expr>();
  module.def("placeholder", [](unsigned index) -> Expr { return expr::PlaceHolder(index); });
#define UNARY(Class, ENUMERATOR, function)                                                         \
  bindUnary(module, expressions, snakeCase(#function), expr::UnaryOpType::ENUMERATOR);
#define BINARY(Class, ENUMERATOR, function)                                                        \
  bindBinary(module, expressions, snakeCase(#function), expr::BinaryOpType::ENUMERATOR);
  QUADREL_UNARY_OPERATIONS(UNARY)
  QUADREL_BINARY_OPERATIONS(BINARY)
#undef UNARY
#undef BINARY

  using Tensors = const std::vector<Tensor> &;
  define(
      module, "map",
      [](Graph &graph, const Expr &e, Tensors all, Sequence &steps, Name own) {
        return ops::map(graph, e, all, steps, own);
      },
      "expression"_a, "tensors"_a);
  define(
      module, "map_in_place",
      [](Graph &graph, const Expr &e, Tensors all, Sequence &steps, Name own) {
        ops::mapInPlace(graph, e, all, steps, own);
      },
      "expression"_a, "tensors"_a);
  define(
      module, "scaled_add_to",
      [](Graph &graph, T a, T b, const ops::Operand &scale, Sequence &steps, Name own) {
        ops::scaledSum(graph, a, 1, b, scale, false, steps, own);
      },
      "a"_a, "b"_a, "scale"_a);
  define(
      module, "cast",
      [](Graph &graph, T a, Type type, Sequence &steps, Name own) {
        return ops::cast(graph, a, type, steps, own);
      },
      "a"_a, "type"_a);
  define(
      module, "fill",
      [](Graph &graph, T a, const quadrel::detail::Number &value, Sequence &steps, Name own) {
        ops::fill(graph, a, steps, value, own);
      },
      "a"_a, "value"_a);
  define(
      module, "zero",
      [](Graph &graph, T a, Sequence &steps, Name own) { ops::zero(graph, a, steps, own); }, "a"_a);
  define(module, "all_true", &ops::allTrue, "a"_a);
}

void bindIndexing(py::module_ &module) {
  using Amounts = const std::vector<std::ptrdiff_t> &;
  const auto reduce = [](Graph &graph, T a, const Sizes &dimensions, const std::string &name,
                         Sequence &steps, Name own) {
    const auto op = choose<ops::Operation>(
        name, {"add", "mul", "min", "max", "logical_and", "logical_or", "square_add", "log_add"});
    return ops::reduce(graph, a, dimensions, op, steps, own);
  };
  const auto topK = [](Graph &graph, T a, unsigned k, bool largest, Sequence &steps, Name own) {
    const auto order = largest ? ops::SortOrder::DESCENDING : ops::SortOrder::ASCENDING;
    return ops::topKWithPermutation(graph, steps, a, {k, largest, order}, own);
  };
  define(module, "reduce", reduce, "a"_a, "dimensions"_a, "operation"_a);
  define(module, "top_k", topK, "a"_a, "k"_a, "largest"_a);
  define(module, "sort", &ops::sort, "a"_a, "dimension"_a);
  define(module, "arg_max", &nn::argMax, "a"_a);
  define(module, "arg_min", &nn::argMin, "a"_a);
  define(
      module, "dynamic_slice",
      [](Graph &graph, T a, T offsets, const Sizes &dimensions, const Sizes &sizes, Sequence &steps,
         Name own) { return ops::dynamicSlice(graph, a, offsets, dimensions, sizes, steps, own); },
      "a"_a, "offsets"_a, "dimensions"_a, "sizes"_a);
  define(
      module, "dynamic_update",
      [](Graph &graph, T a, T update, T offsets, const Sizes &dimensions, const Sizes &sizes,
         Sequence &steps, Name own) {
        ops::dynamicUpdate(graph, a, update, offsets, dimensions, sizes, steps, own);
      },
      "a"_a, "update"_a, "offsets"_a, "dimensions"_a, "sizes"_a);
  module.def(
      "pad",
      [](Graph &graph, T a, Amounts lower, Amounts upper, const quadrel::detail::Number &value) {
        return ops::pad(graph, a, lower, upper, value);
      },
      "graph"_a, "a"_a, "lower"_a, "upper"_a, "value"_a = 0);
}

nn::NonLinearityType nonLinearityOf(const std::string &name) {
  return choose<nn::NonLinearityType>(
      name, {"sigmoid", "hard_sigmoid", "relu", "tanh", "gelu", "gelu_erf", "swish", "softmax"});
}

Sizes fieldOf(const Tensor &tensor, unsigned first) {
  tensor.dim(first);
  const Sizes shape = tensor.shape();
  return {shape.begin() + first, shape.end()};
}

void bindLayers(py::module_ &module) {
  using Kind = const std::string &;
  using Lengths = const std::vector<unsigned> &;
  const auto multiply = [](Graph &graph, T a, T b, Sequence &steps, Name own) {
    return a.rank() == 3 ? linear::matMulGrouped(graph, a, b, steps, a.elementType(), own)
                         : linear::matMul(graph, a, b, steps, own);
  };
  const auto convolve = [](Graph &graph, T a, T weights, Lengths stride, Lengths padding,
                           Sequence &steps, Name own) {
    linear::ConvParams params(a.elementType(), a.dim(0), fieldOf(a, 2), fieldOf(weights, 3),
                              weights.dim(2), weights.dim(1), weights.dim(0));
    params.outputTransform.stride = stride;
    params.inputTransform.paddingLower = params.inputTransform.paddingUpper = padding;
    return linear::convolution(graph, a, weights, params, false, steps, own);
  };
  const auto pool = [](Graph &graph, Kind kind, T a, const Sizes &kernel, Lengths stride,
                       const std::vector<int> &padding, Sequence &steps, Name own) {
    const auto type = choose<nn::PoolingType>(kind, {"max", "avg", "sum"});
    return nn::pooling::pool(graph,
                             {type, fieldOf(a, 2), kernel, stride, padding, padding, a.dim(1),
                              a.dim(0), a.elementType()},
                             a, steps, own);
  };
  const auto batchNorm = [](Graph &graph, T a, T gamma, T beta, float eps, Sequence &steps,
                            Name own) {
    const auto [mean, scale] =
        nn::bn::batchNormStatistics(graph, a, eps, steps, false, true, FLOAT, own);
    return nn::bn::batchNormalise(graph, a, gamma, beta, mean, scale, steps, own).first;
  };
  const auto groupNorm = [](Graph &graph, T a, T gamma, T beta, unsigned groups, float eps,
                            Sequence &steps, Name own) {
    const OptionFlags options{{"groupNormStridedChannelGrouping", "false"}};
    const auto [mean, scale] =
        nn::gn::groupNormStatistics(graph, a, eps, steps, groups, false, true, FLOAT, own, options);
    return nn::gn::groupNormalise(graph, a, gamma, beta, mean, scale, steps, own, options).first;
  };
  const auto loss = [](Graph &graph, Kind kind, T outputs, T expected, Sequence &steps, Name own) {
    const auto type = choose<nn::LossType>(kind, {"sum_squared", "cross_entropy"});
    const Tensor deltas = graph.clone(outputs, own);
    const Tensor losses = graph.addVariable(outputs.elementType(), {outputs.dim(0)},
                                            VariableMappingMethod::LINEAR, own);
    steps.add(nn::calcLoss(graph, outputs, expected, losses, deltas, type, own));
    return std::pair(losses, deltas);
  };
  define(module, "mat_mul", multiply, "a"_a, "b"_a);
  define(module, "convolution", convolve, "a"_a, "weights"_a, "stride"_a, "padding"_a);
  define(module, "pool", pool, "kind"_a, "a"_a, "kernel"_a, "stride"_a, "padding"_a);
  define(module, "batch_norm", batchNorm, "a"_a, "gamma"_a, "beta"_a, "eps"_a);
  define(module, "group_norm", groupNorm, "a"_a, "gamma"_a, "beta"_a, "groups"_a, "eps"_a);
  define(module, "calc_loss", loss, "kind"_a, "outputs"_a, "expected"_a);
  define(
      module, "softmax",
      [](Graph &graph, T a, Sequence &steps, Name own) {
        return nn::softmax(graph, a, steps, own);
      },
      "a"_a);
  define(module, "log_softmax", &nn::logSoftmax, "a"_a);
  define(
      module, "non_linearity",
      [](Graph &graph, Kind kind, T a, Sequence &steps, Name own) {
        return nn::nonLinearity(graph, nonLinearityOf(kind), a, steps, own);
      },
      "kind"_a, "a"_a);
  define(
      module, "non_linearity_input_gradient",
      [](Graph &graph, Kind kind, T a, T gradient, Sequence &steps, Name own) {
        return nn::nonLinearityInputGradient(graph, nonLinearityOf(kind), a, gradient, steps, own);
      },
      "kind"_a, "a"_a, "gradient"_a);
}

void bindRandom(py::module_ &module) {
  const auto draw = [&](const char *name, auto function, const auto &...arguments) {
    define(module, name, function, "seed"_a, "modifier"_a, "reference"_a, "type"_a, arguments...);
  };
  draw("uniform", &rng::uniform, "low"_a, "high"_a);
  draw("bernoulli", &rng::bernoulli, "probability"_a);
  draw("normal", &rng::normal, "mean"_a, "std_dev"_a);
  draw("truncated_normal", &rng::truncatedNormal, "mean"_a, "std_dev"_a, "alpha"_a);
  define(module, "dropout",
         py::overload_cast<Graph &, const Tensor *, std::uint32_t, T, T, double, double, Sequence &,
                           Name>(&rng::dropout),
         "seed"_a, "modifier"_a, "a"_a, "reference"_a, "keep_probability"_a, "scale"_a);
  define(module, "set_seed", &rng::setSeed, "seed"_a, "modifier"_a);
}

void bindCollectives(py::module_ &module) {
  using namespace collectives;
  using Group = const CommGroup &;
  using Kind = const std::string &;
  py::class_<CommGroup>(module, "CommGroup")
      .def(py::init([](Kind kind, unsigned size) {
             return CommGroup(choose<CommGroupType>(kind, {"all", "consecutive", "orthogonal"}),
                              size);
           }),
           "kind"_a = "all", "size"_a = 0);
  static constexpr auto opOf = [](Kind name) {
    return choose<CollectiveOperator>(
        name, {"add", "mean", "mul", "min", "max", "logical_and", "logical_or", "square_add"});
  };
  const auto collective = [&](const char *name, auto function, const auto &...arguments) {
    module.def(name, function, "graph"_a, "a"_a, arguments..., "program"_a, "group"_a = CommGroup(),
               nameArgument());
  };
  collective(
      "all_reduce",
      [](Graph &graph, T a, Kind op, Sequence &steps, Group group, Name own) {
        return allReduceCrossReplica(graph, a, opOf(op), steps, group, own);
      },
      "operation"_a);
  collective(
      "reduce_scatter",
      [](Graph &graph, T a, Kind op, Sequence &steps, Group group, Name own) {
        return reduceScatterCrossReplica(graph, a, opOf(op), steps, group, own);
      },
      "operation"_a);
  collective(
      "reduce_to_root",
      [](Graph &graph, T a, Kind op, unsigned root, Sequence &steps, Group group, Name own) {
        return reduceCrossReplica(graph, a, opOf(op), root, steps, group, own);
      },
      "operation"_a, "root"_a);
  collective(
      "broadcast",
      [](Graph &graph, T a, unsigned root, Sequence &steps, Group group, Name own) {
        return broadcastCrossReplica(graph, a, root, steps, group, own);
      },
      "root"_a);
  collective("all_gather", [](Graph &graph, T a, Sequence &steps, Group group, Name own) {
    return allGatherCrossReplica(graph, a, steps, group, own);
  });
  collective("all_to_all", [](Graph &graph, T a, Sequence &steps, Group group, Name own) {
    return allToAllCrossReplica(graph, a, steps, group, own);
  });
}

} // namespace

void bindPrograms(py::module_ &module) {
  using P = const Program &;
  const py::class_<ComputeSet> computeSet(module, "ComputeSet");
  const py::class_<Function> function(module, "Function");
  const py::class_<DataStream> stream(module, "DataStream");
  const py::class_<RemoteBuffer> buffer(module, "RemoteBuffer");
  py::class_<Program>(module, "Program").def(py::init());
  const auto join = [](const std::vector<Program> &steps) {
    Sequence sequence;
    for (P step : steps)
      sequence.add(step);
    return sequence;
  };
  py::class_<Sequence, Program>(module, "Sequence")
      .def(py::init(join), "programs"_a = py::tuple())
      .def("add", &Sequence::add, checkedSelf);
  py::class_<Copy, Program>(module, "Copy")
      .def(py::init<T, T>())
      .def(py::init<const DataStream &, T>())
      .def(py::init<T, const DataStream &>())
      .def(py::init<const RemoteBuffer &, T>())
      .def(py::init<T, const RemoteBuffer &>())
      .def(py::init<const RemoteBuffer &, T, T>())
      .def(py::init<T, const RemoteBuffer &, T>());
  py::class_<CrossReplicaCopy, Program>(module, "CrossReplicaCopy")
      .def(py::init<T, T, const std::map<unsigned, unsigned> &>());
  py::class_<Execute, Program>(module, "Execute").def(py::init<const ComputeSet &>());
  py::class_<Repeat, Program>(module, "Repeat").def(py::init<unsigned, P>());
  py::class_<RepeatWhileTrue, Program>(module, "RepeatWhileTrue").def(py::init<P, T, P>());
  py::class_<If, Program>(module, "If")
      .def(py::init<T, P, P>(), "predicate"_a, "then"_a, "otherwise"_a = Program());
  const auto choice = [](T control, const std::map<std::int32_t, Program> &cases, P otherwise) {
    return Switch(control, Switch::Cases(cases.begin(), cases.end()), otherwise);
  };
  py::class_<Switch, Program>(module, "Switch")
      .def(py::init(choice), "control"_a, "cases"_a, "otherwise"_a = Program());
  py::class_<Call, Program>(module, "Call").def(py::init<const Function &>());
  py::class_<PrintTensor, Program>(module, "PrintTensor").def(py::init<const std::string &, T>());
  py::class_<Abort, Program>(module, "Abort").def(py::init<const std::string &>());
  module.def("cycle_count", [](Graph &graph, Sequence &steps, unsigned tile) {
    return cycleCount(graph, steps, tile);
  });
}

void bindLibrary(py::module_ &module) {
  bindElementWise(module);
  bindIndexing(module);
  bindLayers(module);
  bindRandom(module);
  bindCollectives(module);
}
