#include "session/core/PreparedWeights.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/frontend/ModuleModel.hpp"
#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Overloaded.hpp"
#include "session/Bind.hpp"

#include <algorithm>
#include <fmt/core.h>
#include <unordered_map>

namespace quadrel::core::detail {
namespace {

using ir::ValueId;
using NodeNumber = std::int32_t;

constexpr size_t leastProducts = 4;
constexpr int64_t leastElements = 1024;
constexpr int64_t mostBytes = int64_t{2} << 30;
/// Two products of one operand are mostly a gated unit's, whose epilogues would not survive a
/// merge.
constexpr size_t leastToMerge = 3;

bool isMap(const ir::Node &node, ir::Pointwise kind) {
  const auto *map = std::get_if<ir::Map>(&node.op);
  return map != nullptr && map->kind == kind;
}

/// A product by a weight, and perhaps the addition of a bias to it.
struct Projection {
  NodeNumber product;
  /// The node that gives its result.
  NodeNumber last;
  /// It has one element for each column.
  std::optional<ValueId> bias;
};

/// Finds the products whose weights are worth arranging, in the groups that become one product
/// each.
class Finder {
public:
  Finder(const ir::Function &function, const Donations &donations)
      : function_(function), users_(function.nodes().size()) {
    for (const auto &[output, input] : donations)
      donated_.insert(static_cast<int64_t>(input));
    for (NodeNumber i = 0; i < std::ssize(users_); ++i)
      for (const ValueId operand : function.nodes()[i].operands)
        users_[operand.node].push_back(i);
    for (const ir::Function::Output &output : function.outputs())
      users_[output.value.node].push_back(-1);
  }

  std::vector<std::vector<Projection>> groups() const {
    std::map<std::pair<ValueId, bool>, std::vector<Projection>> alike;
    for (NodeNumber i = 0; i < std::ssize(users_); ++i)
      if (const ir::Node &node = function_.nodes()[i]; needsArranging(node)) {
        const Projection projection = projectionAt(i);
        alike[{node.operands[0], projection.bias.has_value()}].push_back(projection);
      }
    std::vector<std::vector<Projection>> groups;
    for (const auto &[operand, projections] : alike)
      if (projections.size() >= leastToMerge)
        groups.push_back(projections);
      else
        for (const Projection &alone : projections)
          groups.push_back({{alone.product, alone.product}});
    return groups;
  }

private:
  /// Whether it is an argument that a run leaves alone, perhaps cast, reshaped or transposed.
  bool isWeight(ValueId value, bool &isCast, bool &isTransposed) const {
    for (;; value = function_.node(value).operands[0]) {
      const ir::Node &node = function_.node(value);
      if (const auto *parameter = std::get_if<ir::Parameter>(&node.op))
        return !donated_.contains(parameter->index);
      isCast |= isMap(node, ir::Pointwise::Convert);
      isTransposed |= isAnyOf<ir::Transpose>(node.op);
      if (!isMap(node, ir::Pointwise::Convert) && !isAnyOf<ir::Reshape, ir::Transpose>(node.op))
        return false;
    }
  }

  bool needsArranging(const ir::Node &node) const {
    if (!isAnyOf<ir::Contract>(node.op))
      return false;
    const TensorType &type = function_.type(node.operands[1]);
    bool isCast = false;
    bool isTransposed = false;
    return type.rank() == 2 && type.size() >= leastElements && isFloat(type.dtype) &&
           isWeight(node.operands[1], isCast, isTransposed) && (isCast || !isTransposed);
  }

  Projection projectionAt(NodeNumber product) const {
    const int64_t columns = function_.nodes()[product].results[0].shape.back();
    NodeNumber at = product;
    while (users_[at].size() == 1 && users_[at][0] >= 0) {
      const NodeNumber user = users_[at][0];
      const ir::Node &node = function_.nodes()[user];
      if (isMap(node, ir::Pointwise::Add)) {
        const ValueId other = node.operands[node.operands[0].node == at ? 1 : 0];
        if (const std::optional<ValueId> bias = asBias(other, columns))
          return {product, user, bias};
      }
      if (!isAnyOf<ir::Reshape>(node.op))
        break;
      at = user;
    }
    return {product, product};
  }

  /// The weight of that many elements which `addend` repeats along its leading axes alone.
  std::optional<ValueId> asBias(ValueId addend, int64_t columns) const {
    const Shape &whole = function_.type(addend).shape;
    if (isAnyOf<ir::Broadcast>(function_.node(addend).op))
      addend = function_.node(addend).operands[0];
    const Shape &own = function_.type(addend).shape;
    const auto firstReal = std::ranges::find_if(own, [](int64_t extent) { return extent != 1; });
    bool ignored = false;
    return elementCount(own) == columns &&
                   std::equal(firstReal, own.end(), whole.end() - (own.end() - firstReal)) &&
                   isWeight(addend, ignored, ignored)
               ? std::optional(addend)
               : std::nullopt;
  }

  const ir::Function &function_;
  std::set<int64_t> donated_;
  /// By node. An output counts as the user -1.
  std::vector<std::vector<NodeNumber>> users_;
};

/// Copies a function, with each group's products reading one arranged weight.
class Rewriter {
public:
  Rewriter(const ir::Function &old, const std::vector<std::vector<Projection>> &groups)
      : old_(old) {
    for (const ValueId parameter : old.parameters())
      copies_[parameter.node] =
          whole.addParameter(old.type(parameter), old.node(parameter).source).id;
    std::map<NodeNumber, const std::vector<Projection> *> firsts;
    for (const std::vector<Projection> &group : groups)
      firsts[group.front().product] = &group;
    for (NodeNumber i = 0; i < std::ssize(old.nodes()); ++i) {
      if (firsts.contains(i))
        multiply(*firsts[i]);
      copyOf({i});
    }
    for (const ir::Function::Output &output : old.outputs())
      outputs.push_back({output.name, copyOf(output.value).id});
  }

  ir::Function whole;
  std::vector<ir::Function::Output> arranged;
  std::vector<ir::Function::Output> outputs;

private:
  /// Only a later product's weight is asked for before its turn, and that is a short chain.
  ir::Value copyOf(ValueId value) {
    if (!copies_.contains(value.node)) {
      const ir::Node &node = old_.node(value);
      std::vector<ir::Value> operands;
      operands.reserve(node.operands.size());
      for (const ValueId operand : node.operands)
        operands.push_back(copyOf(operand));
      whole.setSource(node.source);
      copies_[value.node] = whole.append(node.op, operands, node.results).id;
    }
    return {&whole, {copies_[value.node].node, value.result}};
  }

  ir::Value arrange(const std::vector<ir::Value> &parts) {
    const ir::Value joined = ir::concat(parts, 0);
    const std::string name = fmt::format("arranged weight {}", arranged.size());
    whole.setSource(name);
    const ir::Value value = whole.append(ir::Reshape{}, {joined}, {joined.type()});
    arranged.push_back({name, value.id});
    return value;
  }

  void multiply(const std::vector<Projection> &group) {
    const ir::Value x = copyOf(old_.nodes()[group.front().product].operands[0]);
    std::vector<ir::Value> matrices;
    std::vector<ir::Value> biases;
    std::string source;
    for (const Projection &projection : group) {
      const ir::Node &product = old_.nodes()[projection.product];
      source += (source.empty() ? "" : "+") + product.source;
      matrices.push_back(ir::transpose(copyOf(product.operands[1]), {1, 0}));
      if (projection.bias)
        biases.push_back(ir::flatten(copyOf(*projection.bias)));
    }
    const ir::Value matrix = arrange(matrices);
    const std::optional<ir::Value> bias =
        biases.empty() ? std::nullopt : std::optional(arrange(biases));
    whole.setSource(source);
    const ir::Value all = ir::plus(ir::matmul(x, ir::transpose(matrix, {1, 0})), bias);
    for (int64_t i = 0, start = 0; i < std::ssize(group); start += matrices[i++].shape()[0])
      copies_[group[i].last] = ir::reshape(ir::sliceAxis(all, -1, start, matrices[i].shape()[0]),
                                           old_.nodes()[group[i].last].results[0].shape)
                                   .id;
  }

  const ir::Function &old_;
  std::unordered_map<NodeNumber, ValueId> copies_;
};

/// Whether a module alone says all that the segment does.
bool isPlain(const frontend::Segment &segment, const frontend::FrontEnd &model) {
  const auto isOrdinary = [](const frontend::Port &port) {
    return port.dtype && !isStorageOnly(*port.dtype) && !port.isSequence && !port.isOptional &&
           !port.hasDefault && !port.overwrites;
  };
  return !segment.decision && segment.faults.empty() && segment.indexChecks.empty() &&
         segment.parameters.size() == model.inputs().size() &&
         std::ranges::all_of(model.inputs(), isOrdinary) &&
         std::ranges::all_of(model.outputs(), isOrdinary);
}

Model wrap(const Model &like, std::shared_ptr<const ir::Function> function) {
  const std::string &name = quadrel::detail::ModelState::of(like).name;
  return quadrel::detail::ModelState::wrap(frontend::modelOf({name, {std::move(function)}}), name);
}

} // namespace

std::optional<PreparedWeights> splitOffWeights(const Model &model, const Donations &donations) {
  const frontend::Segment segment =
      frontEndOf(model).import(session::bind(model, session::withPlaceholders(model, {}, {})));
  if (!isPlain(segment, frontEndOf(model)))
    return std::nullopt;
  const ir::Function &function = segment.function();
  const std::vector<std::vector<Projection>> groups = Finder(function, donations).groups();
  size_t products = 0;
  int64_t bytes = 0;
  for (const std::vector<Projection> &group : groups)
    for (const Projection &projection : group) {
      ++products;
      bytes += function.type(function.nodes()[projection.product].operands[1]).byteSize();
    }
  if (products < leastProducts || bytes > mostBytes)
    return std::nullopt;

  const Rewriter split(function, groups);
  std::vector<ValueId> parameters = split.whole.parameters();
  const std::vector<bool> isSource = ir::neededLeaves(split.whole, parameters, split.arranged);
  std::vector<size_t> sources;
  std::vector<ValueId> sourceParameters;
  for (size_t i = 0; i < isSource.size(); ++i)
    if (isSource[i]) {
      sources.push_back(i);
      sourceParameters.push_back(parameters[i]);
    }
  for (const ir::Function::Output &weight : split.arranged)
    parameters.push_back(weight.value);
  return PreparedWeights{wrap(model, ir::extract(split.whole, sourceParameters, split.arranged)),
                         std::move(sources),
                         wrap(model, ir::extract(split.whole, parameters, split.outputs))};
}

} // namespace quadrel::core::detail
