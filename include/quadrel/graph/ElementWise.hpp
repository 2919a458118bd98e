// Library operations on each element. Like all the others, each appends a step to `program`, throws
// an OperationError for arguments that it cannot take, and ignores options that only tune a plan.
// Operands have one element type, and broadcast as in NumPy.
#pragma once

#include "quadrel/graph/Expression.hpp"
#include "quadrel/graph/Graph.hpp"

namespace quadrel {
namespace detail {

/// Has a compute set take these steps after its vertices.
QUADREL_API void addCalls(Graph &graph, const ComputeSet &computeSet,
                          const program::Sequence &calls);

QUADREL_API Tensor oneMinus(Graph &graph, const Tensor &x, program::Sequence &program,
                            const DebugContext &debugContext);
inline double oneMinus(Graph &, double x, program::Sequence &, const DebugContext &) {
  return 1 - x;
}

inline Tensor partOn(const Tensor &tensor, unsigned /*tile*/) { return tensor; }
inline Tensor partOn(const Tensor &tensor, const Graph::TileToTensorMapping &mapping) {
  const Tensor flat = tensor.flatten();
  std::vector<Tensor> parts{flat.slice(0, 0)};
  for (const std::vector<Interval> &intervals : mapping)
    for (const Interval &interval : intervals)
      parts.push_back(flat.slice(interval));
  return concat(parts);
}

} // namespace detail

namespace ops {

/// A tensor, or a number that takes the type of the other operands.
class Operand {
public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <typename T, typename = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  Operand(T value) : number_(1, expr::Expr(value)) {}

  /// The expression for it, given the tensors that come before it. Adds its own to them.
  expr::Expr bind(std::vector<Tensor> &tensors) const {
    if (!number_.empty())
      return number_[0];
    tensors.push_back(tensor_);
    return expr::PlaceHolder(static_cast<unsigned>(tensors.size()));
  }

private:
  Tensor tensor_;
  std::vector<expr::Expr> number_;
};

/// The result is mapped as the best spread tensor of its size is, or else linearly.
QUADREL_API Tensor map(Graph &graph, const expr::Expr &expression,
                       const std::vector<Tensor> &tensors, program::Sequence &program,
                       const DebugContext &debugContext = {}, const OptionFlags &options = {});
QUADREL_API void mapWithOutput(Graph &graph, const expr::Expr &expression,
                               const std::vector<Tensor> &tensors, const Tensor &output,
                               program::Sequence &program, const DebugContext &debugContext = {},
                               const OptionFlags &options = {});
/// Writes the first of the tensors.
inline void mapInPlace(Graph &graph, const expr::Expr &expression,
                       const std::vector<Tensor> &tensors, program::Sequence &program,
                       const DebugContext &debugContext = {}, const OptionFlags &options = {}) {
  mapWithOutput(graph, expression, tensors, tensors.empty() ? Tensor() : tensors[0], program,
                debugContext, options);
}

#define QUADREL_TAIL                                                                               \
  program::Sequence &program, const DebugContext &debugContext = {}, const OptionFlags & = {}

inline Tensor map(Graph &graph, expr::UnaryOpType type, const Tensor &a, QUADREL_TAIL) {
  return map(graph, expr::UnaryOp(type, expr::_1), {a}, program, debugContext);
}
inline void mapInPlace(Graph &graph, expr::UnaryOpType type, const Tensor &a, QUADREL_TAIL) {
  mapInPlace(graph, expr::UnaryOp(type, expr::_1), {a}, program, debugContext);
}

inline Tensor map(Graph &graph, expr::BinaryOpType type, const Operand &a, const Operand &b,
                  QUADREL_TAIL) {
  std::vector<Tensor> tensors;
  const expr::BinaryOp expression{type, a.bind(tensors), b.bind(tensors)};
  return map(graph, expression, tensors, program, debugContext);
}
inline void mapWithOutput(Graph &graph, expr::BinaryOpType type, const Operand &a, const Operand &b,
                          const Tensor &output, QUADREL_TAIL) {
  std::vector<Tensor> tensors;
  const expr::BinaryOp expression{type, a.bind(tensors), b.bind(tensors)};
  mapWithOutput(graph, expression, tensors, output, program, debugContext);
}
inline void mapInPlace(Graph &graph, expr::BinaryOpType type, const Tensor &a, const Operand &b,
                       QUADREL_TAIL) {
  mapWithOutput(graph, type, a, b, a, program, debugContext);
}

inline Tensor map(Graph &graph, expr::TernaryOpType type, const Operand &a, const Operand &b,
                  const Operand &c, QUADREL_TAIL) {
  std::vector<Tensor> tensors;
  const expr::TernaryOp expression{type, a.bind(tensors), b.bind(tensors), c.bind(tensors)};
  return map(graph, expression, tensors, program, debugContext);
}
inline void mapInPlace(Graph &graph, expr::TernaryOpType type, const Tensor &a, const Operand &b,
                       const Operand &c, QUADREL_TAIL) {
  std::vector<Tensor> tensors{a};
  const expr::TernaryOp expression{type, expr::_1, b.bind(tensors), c.bind(tensors)};
  mapInPlace(graph, expression, tensors, program, debugContext);
}

// Each operation has three forms: exp, expInPlace and expWithOutput; add, addInPlace and so on.
// One of a binary operation's operands may be a number.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUADREL_UNARY(Class, ENUMERATOR, function)                                                 \
  inline Tensor function(Graph &graph, const Tensor &a, QUADREL_TAIL) {                            \
    return map(graph, expr::UnaryOpType::ENUMERATOR, a, program, debugContext);                    \
  }                                                                                                \
  inline void function##InPlace(Graph &graph, const Tensor &a, QUADREL_TAIL) {                     \
    mapInPlace(graph, expr::UnaryOpType::ENUMERATOR, a, program, debugContext);                    \
  }                                                                                                \
  inline void function##WithOutput(Graph &graph, const Tensor &a, const Tensor &output,            \
                                   QUADREL_TAIL) {                                                 \
    mapWithOutput(graph, expr::Class(expr::_1), {a}, output, program, debugContext);               \
  }
#define QUADREL_FORMS(function, ENUMERATOR, PREFIX, A, B)                                          \
  PREFIX Tensor function(Graph &graph, A a, B b, QUADREL_TAIL) {                                   \
    return map(graph, expr::BinaryOpType::ENUMERATOR, Operand(a), Operand(b), program,             \
               debugContext);                                                                      \
  }                                                                                                \
  PREFIX void function##WithOutput(Graph &graph, A a, B b, const Tensor &output, QUADREL_TAIL) {   \
    mapWithOutput(graph, expr::BinaryOpType::ENUMERATOR, a, b, output, program, debugContext);     \
  }
#define QUADREL_IN_PLACE(function, ENUMERATOR, PREFIX, B)                                          \
  PREFIX void function##InPlace(Graph &graph, const Tensor &a, B b, QUADREL_TAIL) {                \
    mapInPlace(graph, expr::BinaryOpType::ENUMERATOR, a, b, program, debugContext);                \
  }
#define QUADREL_BINARY(Class, ENUMERATOR, function)                                                \
  QUADREL_FORMS(function, ENUMERATOR, inline, const Tensor &, const Tensor &)                      \
  QUADREL_FORMS(function, ENUMERATOR, template <typename T>, const Tensor &, T)                    \
  QUADREL_FORMS(function, ENUMERATOR, template <typename T>, T, const Tensor &)                    \
  QUADREL_IN_PLACE(function, ENUMERATOR, inline, const Tensor &)                                   \
  QUADREL_IN_PLACE(function, ENUMERATOR, template <typename T>, T)
QUADREL_UNARY_OPERATIONS(QUADREL_UNARY)
QUADREL_BINARY_OPERATIONS(QUADREL_BINARY)
#undef QUADREL_UNARY
#undef QUADREL_BINARY
#undef QUADREL_FORMS
#undef QUADREL_IN_PLACE
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(bugprone-macro-parentheses)
// Each of these takes tensors, or numbers in the place of some.
#define QUADREL_TERNARY(function, ENUMERATOR)                                                      \
  template <typename A, typename B, typename C>                                                    \
  Tensor function(Graph &graph, const A &a, const B &b, const C &c, QUADREL_TAIL) {                \
    return map(graph, expr::TernaryOpType::ENUMERATOR, a, b, c, program, debugContext);            \
  }                                                                                                \
  template <typename B, typename C>                                                                \
  void function##InPlace(Graph &graph, const Tensor &a, const B &b, const C &c, QUADREL_TAIL) {    \
    mapInPlace(graph, expr::TernaryOpType::ENUMERATOR, a, b, c, program, debugContext);            \
  }
/// a where c is true, and elsewhere b.
QUADREL_TERNARY(select, SELECT)
/// a, within b and c.
QUADREL_TERNARY(clamp, CLAMP)
#undef QUADREL_TERNARY

/// a = scaleA * a + scaleB * b, or if it `subtracts`, minus that. Here types may differ, and halves
/// are summed as floats.
QUADREL_API void scaledSum(Graph &graph, const Tensor &a, const Operand &scaleA, const Tensor &b,
                           const Operand &scaleB, bool subtracts, program::Sequence &program,
                           const DebugContext &debugContext);

// NOLINTBEGIN(performance-unnecessary-value-param): these are PopLibs' types.
#define QUADREL_SCALED(function, subtracts)                                                        \
  template <typename ScaleA, typename ScaleB>                                                      \
  void function(Graph &graph, Tensor a, ScaleA scaleA, Tensor b, ScaleB scaleB, QUADREL_TAIL) {    \
    scaledSum(graph, a, scaleA, b, scaleB, subtracts, program, debugContext);                      \
  }                                                                                                \
  template <typename Scale>                                                                        \
  void function(Graph &graph, Tensor a, Tensor b, Scale scale, QUADREL_TAIL) {                     \
    scaledSum(graph, a, 1, b, scale, subtracts, program, debugContext);                            \
  }
QUADREL_SCALED(scaledAddTo, false)
QUADREL_SCALED(scaledSubtractFrom, true)
#undef QUADREL_SCALED
// NOLINTEND(performance-unnecessary-value-param)
// NOLINTEND(bugprone-macro-parentheses)

/// X_MINUS_AX_PLUS_BY scales `a` by 1 - scaleA.
enum class ScaledAddSpecialisation : std::uint8_t { DEFAULT, X_MINUS_AX_PLUS_BY };

template <typename Scale>
void scaledAddTo(Graph &graph, const Tensor &a, Scale scaleA, const Tensor &b, Scale scaleB,
                 program::Sequence &program, ScaledAddSpecialisation kind,
                 const DebugContext &debugContext = {}, const OptionFlags & = {}) {
  if (kind == ScaledAddSpecialisation::DEFAULT)
    return scaledAddTo(graph, a, scaleA, b, scaleB, program, debugContext);
  scaledAddTo(graph, a, detail::oneMinus(graph, scaleA, program, debugContext), b, scaleB, program,
              debugContext);
}

/// A float becomes an integer towards zero, and saturates.
inline Tensor cast(Graph &graph, const Tensor &from, const Type &type, QUADREL_TAIL) {
  return map(graph, expr::Cast(expr::_1, type), {from}, program, debugContext);
}
inline void castWithOutput(Graph &graph, const Tensor &from, const Tensor &to, QUADREL_TAIL) {
  mapWithOutput(graph, expr::Cast(expr::_1, to.elementType()), {from}, to, program, debugContext);
}
inline program::Program cast(Graph &graph, const Tensor &from, const Tensor &to,
                             const DebugContext &debugContext = {}) {
  program::Sequence steps;
  castWithOutput(graph, from, to, steps, debugContext);
  return program::Sequence({steps}, debugContext);
}
inline void cast(Graph &graph, const Tensor &from, const Tensor &to, const ComputeSet &computeSet) {
  detail::addCalls(graph, computeSet, {cast(graph, from, to)});
}
inline Tensor cast(Graph &graph, const Tensor &from, const Type &type, const ComputeSet &computeSet,
                   const DebugContext &debugContext = {}) {
  program::Sequence steps;
  Tensor result = cast(graph, from, type, steps, debugContext);
  detail::addCalls(graph, computeSet, steps);
  return result;
}

#undef QUADREL_TAIL

QUADREL_API void fill(Graph &graph, const Tensor &tensor, program::Sequence &program,
                      const detail::Number &value, const DebugContext &debugContext = {});
template <typename T>
detail::IfNumber<T> fill(Graph &graph, const Tensor &tensor, program::Sequence &program, T value,
                         const DebugContext &debugContext = {}) {
  fill(graph, tensor, program, detail::Number(value), debugContext);
}
inline void zero(Graph &graph, const Tensor &tensor, program::Sequence &program,
                 const DebugContext &debugContext = {}) {
  fill(graph, tensor, program, 0, debugContext);
}

// These two do the same in a compute set. `tiles` is one tile, or a mapping of the elements to set.
template <typename T, typename Tiles>
void fill(Graph &graph, const Tensor &tensor, const Tiles &tiles, const ComputeSet &computeSet,
          T value) {
  program::Sequence steps;
  fill(graph, detail::partOn(tensor, tiles), steps, value);
  detail::addCalls(graph, computeSet, steps);
}
template <typename Tiles>
void zero(Graph &graph, const Tensor &tensor, const Tiles &tiles, const ComputeSet &computeSet) {
  fill(graph, tensor, tiles, computeSet, 0);
}

/// A new variable, mapped as the result of map() would be.
QUADREL_API Tensor createOutputForElementWiseOp(Graph &graph, const std::vector<Tensor> &inputs,
                                                const Type &type,
                                                const DebugContext &debugContext = {});

} // namespace ops
} // namespace quadrel
