#pragma once

#include "lib/ir/Math.hpp"

namespace quadrel::stablehlo {

using Values = std::vector<ir::Value>;

inline const ir::Node &nodeOf(ir::Value x) { return x.function->node(x.id); }
/// Its operands, if it is a pointwise op of that kind.
std::optional<Values> operandsOf(ir::Value x, ir::Pointwise kind);
/// What it is a reshape or a broadcast of, through any number of those.
ir::Value underViews(ir::Value x);
/// The one constant that all its elements are, if that is plain to see.
std::optional<Scalar> splatOf(ir::Value x);

/// The region of a reduction, a sort, a scatter or a map: a function of scalars, which is applied
/// to whole tensors, element by element.
struct Body {
  size_t argumentCount() const { return function->parameters().size() - captured.size(); }

  /// The arguments broadcast, and convert to the body's own types. Throws Unsupported unless all
  /// its work is pointwise.
  Values operator()(const Values &arguments) const;
  /// The same, with a value for each of its nodes, and none broadcast.
  Values trace(const Values &arguments) const;

  /// Set if it combines two arguments as a primitive can. Replace gives the second.
  std::optional<ir::Combine> combine() const;
  /// The numbers of the two arguments, if its one result is an op of that kind on those.
  std::optional<std::pair<int64_t, int64_t>> applies(ir::Pointwise kind) const;

  /// It takes the arguments, and then the scalars that it uses from around it.
  std::shared_ptr<const ir::Function> function;
  Values captured;
};

} // namespace quadrel::stablehlo
