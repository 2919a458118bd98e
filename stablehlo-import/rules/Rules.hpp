// A rule builds one operation from the primitives. Each family is a file with a table of its own.
#pragma once

#include "lib/ir/Checks.hpp"
#include "lib/support/Lists.hpp"
#include "stablehlo-import/rules/Site.hpp"

namespace quadrel::stablehlo {

struct Rule {
  Values (*lower)(Site &);
  /// If not, its results only hold its operands' elements, and need no rounding.
  bool computes = true;
};
using Rules = std::vector<std::pair<std::string_view, Rule>>;

/// Its name, which for a custom call is followed by its target's: "custom_call Sharding".
std::string ruleNameOf(const Operation &op);
/// Null if Quadrel lacks the operator.
const Rule *findRule(std::string_view name);

Rules pointwiseRules();
Rules bitRules();
Rules shapeRules();
Rules indexingRules();
Rules reductionRules();
Rules windowRules();
Rules sortingRules();
Rules productRules();
Rules linearAlgebraRules();
Rules randomRules();
Rules controlRules();

// What several families use.

/// The unsigned or the signed integer type of its size.
DType unsignedLike(DType type);
DType signedLike(DType type);
/// A scalar of `like`'s integer type, from the low bits given.
ir::Value bitsLike(ir::Value like, uint64_t bits);
/// Puts `value`, a scalar, around and between the elements of each axis. Negative amounts crop.
ir::Value padWith(ir::Value x, ir::Value value, const Axes &low, const Axes &high,
                  const Axes &between);
/// Whether it is known to leave others unchanged under `combine`.
bool isIdentity(ir::Value x, ir::Combine combine);
/// From the attributes of that name, with a default of 1 for a stride or a dilation, and "padding".
std::vector<ir::Window> slidingOf(const Site &site, const Shape &sizes, std::string_view dilations);
/// The axes below `rank` that are not in the list.
Axes otherAxes(const Axes &axes, int64_t rank);
/// Those entries of a list.
Shape pickedFrom(const Shape &shape, const Axes &axes);

/// If the product of `a` and `b` is a GELU with erfc written out, as JAX's exact one is, its input.
std::optional<ir::Value> inputOfGelu(ir::Value a, ir::Value b);

} // namespace quadrel::stablehlo
