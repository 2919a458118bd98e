// A library operation is a small dataflow function, with views for its parameters and its outputs.
#pragma once

#include "lib/ir/Ops.hpp"
#include "poplar/api/Access.hpp"

namespace quadrel::detail {

using ir::Value;

class Call {
public:
  /// Has `describe` read and write tensors, then appends the step. An InputError on the way becomes
  /// an OperationError that names the operation.
  template <typename Describe>
  static auto append(Graph &graph, program::Sequence &program, const DebugContext &debugContext,
                     std::string_view operation, const Describe &describe) {
    Call call(graph, debugContext, operation);
    try {
      if constexpr (std::is_void_v<decltype(describe(call))>) {
        describe(call);
        call.finish(program);
      } else {
        auto results = describe(call);
        call.finish(program);
        return results;
      }
    } catch (const InputError &error) {
      call.refuse(error);
    }
  }

  ir::Function &function() { return *function_; }
  Value read(const Tensor &tensor);
  /// For a call with products of matrices: takes the type of their partial sums from the options.
  void heedPartials(const OptionFlags &options);
  /// The two have one type and one number of elements.
  void write(const Tensor &tensor, Value value);
  /// A new tensor, mapped as the best spread of `like` that has its size is, or else linearly.
  Tensor result(Value value, const std::vector<Tensor> &like = {});

private:
  Call(Graph &graph, const DebugContext &debugContext, std::string_view operation);

  void finish(program::Sequence &program);
  [[noreturn]] void refuse(const InputError &error) const;
  mapped::TileRange chooseTiles(const mapped::node::Dataflow &call) const;

  Graph &graph_;
  const GraphState &state_;
  std::string operation_;
  std::string name_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  mapped::node::Dataflow node_;
};

/// Of a graph's tiles, on the chip that has most `elements`.
mapped::TileRange longestStretchOf(const GraphState &state, Axes elements = {});

/// A variable of this type and shape, mapped as Call::result maps it.
Tensor createLike(Graph &graph, Type type, const Shape &shape, const std::vector<Tensor> &like,
                  const std::string &name);

inline Value widen(Value x) { return ir::convert(x, accumulatorOf(x.dtype())); }
/// The type in which to work out a result that is scaled by, or summed with, another type. An
/// integer that meets a float is a double until the end, so that no fraction is dropped early.
inline DType workingType(DType result, DType other) {
  return isFloat(other) && !isFloat(result) ? DType::F64 : accumulatorOf(result);
}
inline Value compute(ir::Pointwise kind, auto... operands) { return ir::map(kind, {operands...}); }
/// Bools of [indices, classes]. An index that is out of range has a row with none set.
Value oneHot(Call &call, const Tensor &indices, size_t classes);
/// `what` is "the weights", for example.
void requireShape(const Tensor &tensor, const std::vector<size_t> &shape, std::string_view what);

} // namespace quadrel::detail
