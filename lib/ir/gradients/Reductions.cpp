// The gradients of reductions and scans. Those of products divide by nothing, so zeros need no
// care.
#include "lib/ir/gradients/Backward.hpp"

namespace quadrel::ir {
namespace {

Value productBefore(Value x, int64_t axis) {
  return scan(Combine::Product, ahead(x, axis, -1, 1), axis);
}

/// For each element, the product of the others along `axes`.
Value productOfOthers(Value x, const Axes &axes) {
  if (axes.empty())
    return scalarLike(x, 1);
  const int64_t axis = axes.back();
  const Value along = productBefore(x, axis) * flip(productBefore(flip(x, axis), axis), axis);
  return along *
         productOfOthers(reduce(Combine::Product, x, {axis}), {axes.begin(), axes.end() - 1});
}

/// Solves s[i] = g[i] + factors[i] * s[i + 1], doubling the reach of each element in each step.
Value linearRecurrence(Value g, Value factors, int64_t axis) {
  const int64_t size = g.shape()[axis];
  for (int64_t reach = 1; reach < size; reach *= 2) {
    g = where(less(positions(g, axis), size - reach), g + (factors * ahead(g, axis, reach, 0)), g);
    factors = factors * ahead(factors, axis, reach, 1);
  }
  return g;
}

} // namespace

void differentiate(const Reduce &op, const Backward &node) {
  const Value x = widen(node.in(0));
  const Value g = widen(node.cotangent());
  if (op.combine == Combine::Sum) {
    node.give(0, g);
  } else if (op.combine == Combine::Mean) {
    node.give(0, g / (static_cast<double>(x.type().size()) / g.type().size()));
  } else if (op.combine == Combine::Variance) {
    const double count = static_cast<double>(x.type().size()) / g.type().size();
    node.give(0, (x - reduce(Combine::Mean, x, op.axes)) * (g * (2 / count)));
  } else if (op.combine == Combine::LogSumExp) {
    node.give(0, exp(x - widen(node.out())) * g);
  } else if (op.combine == Combine::Product) {
    node.give(0, g * productOfOthers(x, op.axes));
  } else {
    const Value wins = attains(node.in(0), node.out());
    node.give(0, where(wins, g / reduce(Combine::Sum, convert(wins, g.dtype()), op.axes), 0));
  }
}

void differentiate(const Scan &op, const Backward &node) {
  const int64_t axis = op.axis;
  const Value x = widen(node.in(0));
  const Value g = widen(node.cotangent());
  if (op.combine == Combine::Sum) {
    node.give(0, flip(scan(Combine::Sum, flip(g, axis), axis), axis));
  } else if (op.combine == Combine::Product) {
    node.give(0, productBefore(x, axis) * linearRecurrence(g, ahead(x, axis, 1, 1), axis));
  } else {
    const Value own = where(attains(node.in(0), node.out()),
                            iota(node.function(), DType::I32, x.shape(), axis), 0);
    node.giveAt(0, scan(Combine::Max, own, axis), g, axis);
  }
}

} // namespace quadrel::ir
