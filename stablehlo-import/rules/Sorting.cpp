// Sorts. A comparator nearly always works out a key from each side and compares the two, or several
// keys in turn, and then the primitive sorts by those keys. Any other runs in a sorting network.
#include "stablehlo-import/rules/Rules.hpp"

#include <bit>
#include <utility>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

struct SortKey {
  /// The comparator's node for one side's key.
  std::int32_t node;
  bool descending;
};

/// Finds the keys in a comparator, whose arguments are each operand's left and right element.
class KeyFinder {
public:
  explicit KeyFinder(const Body &comparator) : function_(*comparator.function) {
    std::map<Axes, int64_t> forms;
    for (const Node &node : function_.nodes()) {
      Axes form{static_cast<int64_t>(node.op.index()), static_cast<int64_t>(node.results[0].dtype)};
      int sides = 0;
      if (const auto *parameter = std::get_if<Parameter>(&node.op)) {
        const bool isSide = std::cmp_less(parameter->index, comparator.argumentCount());
        form.push_back(isSide ? parameter->index / 2 : parameter->index);
        sides = isSide ? left << (parameter->index % 2) : 0;
      } else if (const auto *literal = std::get_if<Constant>(&node.op)) {
        form.push_back(static_cast<int64_t>(Scalar::at(literal->weight->array(), 0).bits));
      } else if (const auto *map = std::get_if<Map>(&node.op)) {
        form.push_back(static_cast<int64_t>(map->kind));
      }
      for (const ValueId operand : node.operands) {
        form.push_back(forms_[operand.node]);
        sides |= sides_[operand.node];
      }
      forms_.push_back(forms.try_emplace(form, std::ssize(forms)).first->second);
      sides_.push_back(sides);
    }
  }

  /// The most significant comes first. Several are `a < b || (a == b && the rest)`.
  std::optional<std::vector<SortKey>> keys() const {
    std::vector<SortKey> keys;
    ValueId rest = function_.outputs()[0].value;
    while (const Node *either = mapOf(rest, Pointwise::Or)) {
      const std::optional<SortKey> key = keyOf(either->operands[0], Pointwise::Lt);
      const Node *both = mapOf(either->operands[1], Pointwise::And);
      const std::optional<SortKey> tie =
          both != nullptr ? keyOf(both->operands[0], Pointwise::Eq) : std::nullopt;
      if (!key || !tie || forms_[key->node] != forms_[tie->node])
        return std::nullopt;
      keys.push_back(*key);
      rest = both->operands[1];
    }
    const std::optional<SortKey> last = keyOf(rest, Pointwise::Lt);
    if (!last)
      return std::nullopt;
    keys.push_back(*last);
    return keys;
  }

private:
  static constexpr int left = 1;
  static constexpr int right = 2;

  const Node *mapOf(ValueId value, Pointwise kind) const {
    const auto *map = std::get_if<Map>(&function_.node(value).op);
    return map != nullptr && map->kind == kind ? &function_.node(value) : nullptr;
  }

  std::optional<SortKey> keyOf(ValueId comparison, Pointwise kind) const {
    const Node *node = mapOf(comparison, kind);
    if (node == nullptr)
      return std::nullopt;
    const std::int32_t a = node->operands[0].node;
    const std::int32_t b = node->operands[1].node;
    if (forms_[a] != forms_[b] || sides_[a] * sides_[b] != left * right)
      return std::nullopt;
    return SortKey{a, sides_[a] == right};
  }

  const Function &function_;
  /// By node: a number that is the same for the same work on either side, and the sides it reads.
  Axes forms_;
  std::vector<int> sides_;
};

Values interleaved(const Values &lefts, const Values &rights) {
  Values both;
  for (size_t i = 0; i < lefts.size(); ++i)
    both.insert(both.end(), {lefts[i], rights[i]});
  return both;
}

Values gathered(Values values, Value indices, int64_t axis) {
  for (Value &value : values)
    value = gather(value, indices, axis);
  return values;
}

/// The order in which Batcher's bitonic network puts them. Ties go by their first places, and the
/// padding up to a power of two goes last.
Value orderByNetwork(const Body &comparator, const Values &inputs, int64_t axis) {
  const int64_t length = inputs[0].shape()[axis];
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
  Function &function = *inputs[0].function;
  const Value places = alongAxis(iota(function, DType::I64, {padded}, 0), axis, inputs[0].rank());
  Value order = broadcast(places, withExtent(inputs[0].shape(), axis, padded));
  for (int64_t run = 2; run <= padded; run *= 2)
    for (int64_t gap = run / 2; gap > 0; gap /= 2) {
      const Value low = gather(order, places & ~gap, axis);
      const Value high = gather(order, places | gap, axis);
      const Values lows = gathered(inputs, low, axis);
      const Values highs = gathered(inputs, high, axis);
      const Value byValue = comparator(interleaved(highs, lows))[0] |
                            (~comparator(interleaved(lows, highs))[0] & less(high, low));
      const Value isReversed = select(less(maximum(low, high), length), byValue, less(high, low));
      const Value wantsLeast = equal(equal(places & run, 0), equal(places & gap, 0));
      order = select(equal(isReversed, wantsLeast), high, low);
    }
  return sliceAxis(order, axis, 0, length);
}

/// The first `count` of each line, in a stable order.
Values sorted(const Body &comparator, const Values &inputs, int64_t axis, int64_t count) {
  for (const Value input : inputs)
    expectShape(input, inputs[0].shape(), "each input");
  const Values nodes = comparator.trace(interleaved(inputs, inputs));
  if (comparator.function->outputs().size() != 1)
    fail("expected a comparator of one result, found {}", comparator.function->outputs().size());
  const std::optional<std::vector<SortKey>> keys = KeyFinder(comparator).keys();
  std::optional<Value> order;
  for (size_t i = keys ? keys->size() : 0; i-- > 0;) {
    const Value key = nodes[(*keys)[i].node];
    const Value next =
        sortIndices(order ? gather(key, *order, axis) : key, axis, (*keys)[i].descending);
    order = order ? gather(*order, next, axis) : next;
  }
  return gathered(
      inputs, sliceAxis(order ? *order : orderByNetwork(comparator, inputs, axis), axis, 0, count),
      axis);
}

Values sortAll(Site &site) {
  const int64_t axis = site.axis("dimension", site.in(0).rank());
  return sorted(site.body(0), site.inputs(), axis, site.in(0).shape()[axis]);
}

/// It may be as exact as it likes.
Values approximateTop(Site &site) {
  const auto *called = std::get_if<Attribute::List>(&site.attribute("called_computations").value);
  const auto *name = called != nullptr && called->size() == 1
                         ? std::get_if<std::string_view>(&called->front()->value)
                         : nullptr;
  const Attribute *dimension = site.attribute("mhlo.backend_config").find("reduction_dim");
  const auto *number = dimension != nullptr ? std::get_if<int64_t>(&dimension->value) : nullptr;
  if (name == nullptr || number == nullptr)
    fail("expected a comparator and a reduction_dim");
  checkOnePerAxis("ApproxTopK", site.in(0), site.shape(), "sizes");
  const int64_t axis = normaliseAxis(*number, site.in(0).rank());
  return sorted(site.importer.lowerBody(site.importer.program().bodyOf(*name)),
                site.inputs(0, site.types().size()), axis, site.shape()[axis]);
}

Values top(Site &site) {
  const Value x = site.in(0);
  checkOnePerAxis("topk", x, site.shape(), "sizes");
  const int64_t axis = normaliseAxis(-1, x.rank());
  const Value order = sliceAxis(sortIndices(x, axis, true), axis, 0, site.shape()[axis]);
  return {gather(x, order, axis), convert(order, site.dtype(1))};
}

} // namespace

Rules sortingRules() {
  return {
      {"custom_call ApproxTopK", {approximateTop, false}},
      {"custom_call mhlo.topk", {top, false}},
      {"sort", {sortAll, false}},
  };
}

} // namespace quadrel::stablehlo
