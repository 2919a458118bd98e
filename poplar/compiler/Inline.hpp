#pragma once

#include "lib/ir/Function.hpp"

#include <functional>

namespace quadrel::mapped {

/// The nodes of one function, appended to another.
class Inlined {
public:
  /// `argument` gives the value of the parameter with a number, from its node.
  Inlined(const ir::Function &from, ir::Function &to,
          const std::function<ir::Value(int64_t, const ir::Node &)> &argument) {
    for (const ir::Node &node : from.nodes()) {
      to.setSource(node.source);
      std::vector<ir::Value> operands;
      operands.reserve(node.operands.size());
      for (const ir::ValueId operand : node.operands)
        operands.push_back((*this)[operand]);
      const auto *parameter = std::get_if<ir::Parameter>(&node.op);
      values_.push_back(parameter != nullptr ? argument(parameter->index, node)
                                             : to.append(node.op, operands, node.results));
    }
  }

  /// The copy of one of the first function's values.
  ir::Value operator[](ir::ValueId original) const {
    ir::Value value = values_[original.node];
    value.id.result += original.result;
    return value;
  }

private:
  std::vector<ir::Value> values_;
};

} // namespace quadrel::mapped
