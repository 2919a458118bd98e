#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {

std::string ruleNameOf(const Operation &op) {
  constexpr size_t longest = 128;
  const Attribute *target = op.name == "custom_call" ? op.find("call_target_name") : nullptr;
  const auto *text = target != nullptr ? std::get_if<std::string_view>(&target->value) : nullptr;
  return text != nullptr ? fmt::format("{} {}", op.name, text->substr(0, longest))
                         : std::string(op.name);
}

const Rule *findRule(std::string_view name) {
  static const std::map<std::string_view, Rule> rules = [] {
    std::map<std::string_view, Rule> all;
    for (const Rules &family : {pointwiseRules(), bitRules(), shapeRules(), indexingRules(),
                                reductionRules(), windowRules(), sortingRules(), productRules(),
                                linearAlgebraRules(), randomRules(), controlRules()})
      all.insert(family.begin(), family.end());
    return all;
  }();
  const auto found = rules.find(name);
  return found != rules.end() ? &found->second : nullptr;
}

Axes otherAxes(const Axes &axes, int64_t rank) {
  Axes others = ir::axisRange(0, rank);
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Shape pickedFrom(const Shape &shape, const Axes &axes) {
  Shape picked;
  for (const int64_t axis : axes)
    picked.push_back(shape[axis]);
  return picked;
}

} // namespace quadrel::stablehlo
