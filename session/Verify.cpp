// Finds where a run goes wrong. The program that ran is compared with the reference evaluator as a
// whole, since its fusion and its plans are what is in doubt. If its results depart, a bisection
// runs the model up to one node or another, and compares every value that is live there.

#include "lib/frontend/ModelState.hpp"
#include "lib/ir/Extract.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"
#include "session/SessionState.hpp"

#include <cmath>
#include <cstring>

namespace quadrel {
namespace {

using namespace session;
using Outputs = std::vector<ir::Function::Output>;

constexpr double largestF16 = 65504;
/// A mask's value stands for infinity, and a lower precision clamps it.
constexpr double maskMagnitude = 1e30;

/// Half the digits of the narrowest float in use.
double defaultTolerance(const ir::Function &function, const SessionOptions &options) {
  int bits = 23;
  if (options.precision != Precision::Model)
    bits = options.precision == Precision::BF16 ? 7 : 10;
  for (const ir::Node &node : function.nodes())
    for (const TensorType &type : node.results)
      if (isHalf(type.dtype))
        bits = std::min(bits, type.dtype == DType::BF16 ? 7 : 10);
  return std::exp2(-0.5 * bits);
}

std::optional<std::string> departureOfExact(const Array &found, const Array &expected) {
  int64_t wrong = 0;
  for (int64_t i = 0, size = found.size(); i < size; ++i)
    wrong += Scalar::at(found, i) != Scalar::at(expected, i) ? 1 : 0;
  if (wrong == 0)
    return std::nullopt;
  return fmt::format("{} of its {} values differ from the reference", wrong, found.size());
}

std::optional<std::string> departureOfFloats(const Array &found, const Array &expected,
                                             double tolerance) {
  double error = 0;
  double norm = 0;
  for (int64_t i = 0, size = found.size(); i < size; ++i) {
    const double is = Scalar::at(found, i).real();
    const double should = Scalar::at(expected, i).real();
    if (std::isnan(is) && std::isnan(should))
      return fmt::format("element {} is NaN, as it is in the reference", i);
    if (std::abs(should) >= maskMagnitude && std::copysign(1, should) * is >= largestF16)
      continue;
    if (!std::isfinite(is) || !std::isfinite(should))
      return fmt::format("element {} is {:.6g}, and the reference has {:.6g}", i, is, should);
    error += (is - should) * (is - should);
    norm += should * should;
  }
  if (error <= tolerance * tolerance * norm)
    return std::nullopt;
  return fmt::format("its relative error is {:.3g}, above the tolerance of {:.3g}",
                     std::sqrt(error / norm), tolerance);
}

class Search {
public:
  Search(const frontend::Segment &segment, const frontend::Bindings &bindings,
         const SessionOptions &options, std::optional<double> tolerance)
      : function_(segment.function()), options_(options),
        tolerance_(tolerance.value_or(defaultTolerance(function_, options))) {
    for (size_t i = 0; i < segment.parameters.size(); ++i)
      arguments_.push_back(segment.argument(i, bindings));
  }

  std::optional<Departure> run(const std::vector<Array> &results) const {
    std::optional<Departure> first = compare(function_, function_.outputs(), results);
    if (!first)
      return std::nullopt;
    const std::shared_ptr<session::Device> device = openDevice(options_);
    const std::vector<std::int32_t> cuts = cutsOf();
    size_t low = 0;
    for (size_t high = cuts.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      if (auto departure = probe(*device, liveAt(cuts[middle]))) {
        first = std::move(departure);
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    if (options_.precision == Precision::F16 && low > 0)
      return overflowAmong(liveAt(cuts[low - 1]), *first).value_or(*first);
    return first;
  }

private:
  /// A probe gives its outputs in f32, so a value that overflows when it is stored as f16 shows
  /// only at the next node.
  std::optional<Departure> overflowAmong(const Outputs &live, const Departure &next) const {
    const std::vector<Array> values =
        ir::evaluate(*ir::extract(function_, function_.parameters(), live), arguments_);
    for (size_t i = 0; i < values.size(); ++i)
      for (int64_t at = 0; values[i].type() == DType::F32 && at < values[i].size(); ++at)
        if (const float value = values[i].as<float>()[at];
            std::abs(value) > largestF16 && std::abs(value) < maskMagnitude)
          return Departure{live[i].name,
                           fmt::format("element {} is {:.6g}, which overflows f16; then at node "
                                       "'{}', {}",
                                       at, value, next.node, next.how)};
    return std::nullopt;
  }

  /// The places where one of the model's nodes ends and the next begins.
  std::vector<std::int32_t> cutsOf() const {
    std::vector<std::int32_t> cuts;
    const auto &nodes = function_.nodes();
    for (std::int32_t i = 1; i < std::ssize(nodes); ++i)
      if (nodes[i].source != nodes[i - 1].source)
        cuts.push_back(i);
    return cuts;
  }

  /// What the device computes before a cut, and needs after it.
  Outputs liveAt(std::int32_t cut) const {
    const auto &nodes = function_.nodes();
    std::vector<bool> isConstant;
    std::set<ir::ValueId> needed;
    for (const ir::Node &node : nodes) {
      if (std::ssize(isConstant) >= cut)
        needed.insert(node.operands.begin(), node.operands.end());
      isConstant.push_back(node.operands.empty() ? std::holds_alternative<ir::Constant>(node.op)
                                                 : std::ranges::all_of(node.operands, [&](auto id) {
                                                     return isConstant[id.node];
                                                   }));
    }
    for (const auto &output : function_.outputs())
      needed.insert(output.value);
    Outputs live;
    for (const ir::ValueId id : needed)
      if (id.node < cut && !isConstant[id.node] && !function_.node(id).operands.empty())
        live.push_back({function_.node(id).source, id});
    return live;
  }

  std::optional<Departure> probe(session::Device &device, const Outputs &outputs) const {
    if (outputs.empty())
      return std::nullopt;
    const ir::Module part{ir::extract(function_, function_.parameters(), outputs)};
    const Loaded loaded = device.load(part, {});
    if (!loaded.executable)
      loaded.report().requireFit();
    for (size_t i = 0; i < arguments_.size(); ++i)
      loaded.executable->write(i, arguments_[i]);
    loaded.executable->execute();
    std::vector<Array> results(outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = loaded.executable->read(i);
    return compare(*part.function, outputs, results);
  }

  /// `outputs` are the values of `function_` that `part` gives.
  std::optional<Departure> compare(const ir::Function &part, const Outputs &outputs,
                                   const std::vector<Array> &results) const {
    const std::vector<Array> expected = ir::evaluate(part, arguments_);
    for (size_t i = 0; i < results.size(); ++i)
      if (auto how = isFloat(results[i].type())
                         ? departureOfFloats(results[i], expected[i], tolerance_)
                         : departureOfExact(results[i], expected[i]))
        return Departure{function_.node(outputs[i].value).source, std::move(*how)};
    return std::nullopt;
  }

  const ir::Function &function_;
  const SessionOptions &options_;
  double tolerance_;
  std::vector<Array> arguments_;
};

} // namespace

std::optional<Departure> Session::verify(const Inputs &inputs,
                                         std::optional<double> tolerance) const {
  if (tolerance && !(*tolerance >= 0))
    fail("the tolerance must be 0 or more, not {}", *tolerance);
  std::optional<Departure> first;
  detail::SessionState::Run run;
  const Inputs all = state_->withStore(
      [&](StateStore &store) { return StateStore::Step(store, inputs).fetchInputs(); });
  HostCall call;
  state_->run(call, all, nullptr, run,
              [&](const auto &segment, const auto &bindings, const auto &results) {
                if (!first)
                  first = Search(segment, bindings, state_->options(), tolerance).run(results);
              });
  frontEndOf(model()).releaseWeights();
  return first;
}

} // namespace quadrel
