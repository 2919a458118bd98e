#include "onnx-import/growth/OpenRules.hpp"

#include <set>

namespace quadrel::importer {
namespace {

Rule findOpenRule(const Node &node) {
  static const auto rules = [] {
    std::unordered_map<std::string, Rule> all;
    for (const auto family : {openAttentionRules, openIndexingRules, openPointwiseRules,
                              openReductionRules, openShapeRules, openSlicingRules})
      for (const auto &[op, rule] : family())
        all.emplace(op, rule);
    return all;
  }();
  const auto found = rules.find(ruleName(node));
  return found != rules.end() ? found->second : nullptr;
}

bool needsOpenRule(Operation &op) {
  static const std::set<std::string_view> takeSizes{"ConstantOfShape", "Expand", "Range", "Slice"};
  const bool takesSizes = takeSizes.contains(op.node().op);
  return std::ranges::any_of(op.peekInputs(), [&](const Item &input) {
    return input.isOpen() || (takesSizes && input.kind == Data::Kind::Tensor &&
                              op.lengths().reaches(input.tensors[0].value));
  });
}

} // namespace

std::vector<Item> applyWithGrowth(Operation &op, Rule usual) {
  Lengths &lengths = op.lengths();
  if (!needsOpenRule(op))
    return op.apply(usual);
  const Rule rule = findOpenRule(op.node());
  if (rule == nullptr)
    lengths.refuse("this operator cannot take a tensor whose size varies with the length");
  try {
    return op.apply(rule);
  } catch (const InputError &error) {
    // If the model is at fault, exact sizes give the error again, with the sizes that users know.
    lengths.refuse(fmt::format("at the capacity, {}", error.what()));
  }
}

Results usualResults(Operation &op) { return findRule(op.node())(op); }

Tensor usualResult(Operation &op, Dims dims) {
  return withDims(usualResults(op).items.front().tensors[0], std::move(dims));
}

Dims broadcastInputs(Operation &op) {
  Dims dims;
  for (size_t i = 0; i < op.inputCount(); ++i)
    if (op.has(i))
      dims = broadcastDims(op.lengths(), dims, dimsOf(op.tensor(i)));
  return dims;
}

void requireClosedInputs(Operation &op, size_t first) {
  for (size_t i = first; i < op.inputCount(); ++i)
    if (op.peekInputs()[i].isOpen())
      op.lengths().refuse(fmt::format("the size of its input {} varies with the length", i));
}

void requireClosedAxes(Operation &op, const Dims &dims, const Axes &axes) {
  for (const int64_t axis : axes)
    if (dims[ir::normaliseAxis(axis, std::ssize(dims))].isOpen())
      op.lengths().refuse(
          fmt::format("it works along axis {}, which varies with the length", axis));
}

} // namespace quadrel::importer
