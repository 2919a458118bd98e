// Moves what the Attention op can say itself out of its operands: scales, repeated heads, a bias
// that only hides keys, and masks that are constant.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/support/Elements.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Moving a greater or a smaller factor across the product could make that overflow or vanish.
bool isModerate(double factor) { return factor >= 0x1p-8 && factor <= 0x1p8; }

void absorbScale(Builder &builder, Value &operand, double &scale) {
  Value base = operand;
  const SmallVector<Operation *> views = peelViews(base);
  const std::optional<Scaled> scaled = scaledOf(base);
  // A scaled key that is stored anyway, as in a cache, is as cheap to read as the unscaled one.
  if (!scaled || !isModerate(scaled->factor) || !isModerate(scale * scaled->factor) ||
      !base.hasOneUse())
    return;
  builder.absorb(base, scaled->value);
  operand = builder.replay(views, scaled->value);
  scale *= scaled->factor;
}

/// How many heads in a row are the same.
int64_t repeatsOf(Value keysOrValues) {
  const std::vector<Factor> heads = Accesses().of(keysOrValues).view.axes[2];
  return !heads.empty() && heads.back().stride == 0 ? heads.back().extent : 1;
}

void shareHeads(Builder &builder, Value &keys, Value &values) {
  const int64_t repeats = std::gcd(repeatsOf(keys), repeatsOf(values));
  if (repeats == 1)
    return;
  for (Value *operand : {&keys, &values})
    *operand = builder.sliceAxis(*operand, 2, 0, shapeOf(*operand)[2] / repeats, repeats);
}

/// An attention's options, and the operands that adjust its scores. Either may be null.
struct Adjustments {
  ir::Attention attention;
  Value bias;
  Value mask;

  bool hides() const { return attention.causal || mask; }

  /// Replaces a bias that is 0 for the keys that are seen, and `penalty` for the others.
  void hideByAdding(double penalty) {
    attention.fill = asFill(penalty, dtypeOf(bias));
    attention.addsFill = true;
    bias = {};
  }
};

/// A bias of select(condition, 0, penalty) becomes a mask, which is smaller and has no precision.
void maskInsteadOfBias(Builder &builder, Adjustments &op) {
  Value base = op.bias;
  const SmallVector<Operation *> views = peelViews(base);
  MapOp select = mapOf(base, Kind::Select);
  for (const unsigned seen : {1, 2}) {
    if (!select || realOf(select.getOperand(seen)) != 0.0 ||
        !(realOf(select.getOperand(3 - seen)).value_or(0) < 0))
      continue;
    const Value condition = select.getOperand(0);
    op.mask = builder.replay(views, seen == 1 ? condition : builder.map(Kind::Not, condition));
    op.hideByAdding(*realOf(select.getOperand(3 - seen)));
  }
}

/// What a constant bias or mask does.
struct Pattern {
  enum class Hides : std::uint8_t { Unknown, Nothing, Future } hides = Hides::Unknown;
  /// A bias's element for the keys of the future.
  double penalty = 0;
};

Pattern classify(const Array &array, int64_t queries, int64_t keys) {
  const double seen = array.type() == DType::Bool ? 1 : 0;
  const std::vector<double> elements = elementsOf<double>(array);
  if (llvm::all_of(elements, [&](double element) { return element == seen; }))
    return {Pattern::Hides::Nothing};
  if (!Dims(array.shape()).take_back(2).equals({queries, keys}) || queries > keys)
    return {};
  const double penalty = elements[keys - 1];
  const auto absorbs = [](double element) { return element <= ir::Attention::absorbing; };
  for (int64_t row = 0; row * keys < std::ssize(elements); ++row) {
    const int64_t lastSeen = (row % queries) + keys - queries;
    for (int64_t key = 0; key < keys; ++key) {
      const double element = elements[(row * keys) + key];
      if (key <= lastSeen ? element != seen
                          : element != penalty && !(absorbs(element) && absorbs(penalty)))
        return {};
    }
  }
  return penalty < seen ? Pattern{Pattern::Hides::Future, penalty} : Pattern();
}

/// Layers share their mask, so each is read once.
class Patterns {
public:
  explicit Patterns(bool readsAnyWeight) : constants_(readsAnyWeight) {}

  Pattern of(Value value) {
    if (!value)
      return {};
    if (const std::optional<Scalar> scalar = literalOf(value))
      return scalar->real() == (scalar->type == DType::Bool ? 1 : 0)
                 ? Pattern{Pattern::Hides::Nothing}
                 : Pattern();
    const auto [entry, isNew] = known_.try_emplace(value);
    if (isNew)
      if (const std::optional<Array> array = constants_.read(skipBroadcast(value)))
        entry->second = classify(*array, shapeOf(value)[2], shapeOf(value)[3]);
    return entry->second;
  }

private:
  Constants constants_;
  llvm::DenseMap<Value, Pattern> known_;
};

void simplifyAdjustments(Builder &builder, Patterns &patterns, Adjustments &op) {
  using enum Pattern::Hides;
  const auto patternOf = [&](Value adjustment) {
    // A constant triangle ends at the last key, and `causal` at the length.
    const Pattern pattern = patterns.of(adjustment);
    return pattern.hides == Future && op.attention.hasLengths ? Pattern() : pattern;
  };
  if (const Pattern mask = patternOf(op.mask); mask.hides != Unknown) {
    op.attention.causal |= mask.hides == Future;
    op.mask = {};
  }
  const Pattern bias = patternOf(op.bias);
  if (bias.hides == Nothing ||
      (bias.hides == Future && op.attention.causal && std::isinf(op.attention.fill))) {
    op.bias = {};
  } else if (bias.hides == Future && !op.hides()) {
    op.hideByAdding(bias.penalty);
    op.attention.causal = true;
  } else if (op.bias && !op.hides()) {
    maskInsteadOfBias(builder, op);
  }
}

} // namespace

void simplifyAttention(FuncOp function, const BackEndTraits &traits) {
  Patterns patterns(traits.readsWeights);
  rewriteInOrder(function, [&](Builder &builder, Constants &, Operation *op) -> Value {
    if (!attentionOf(op))
      return {};
    const ValueRange given = attendedOperands(op);
    Adjustments own{*attentionOf(op)};
    own.bias = own.attention.hasBias(given.size()) ? given[3] : Value();
    if (own.attention.masked)
      own.mask = given[own.attention.maskIndex(given.size())];
    const Value lengths = own.attention.hasLengths ? given.back() : Value();
    simplifyAdjustments(builder, patterns, own);
    SmallVector<Value> operands(given.take_front(3));
    if (!isGradient(op)) {
      absorbScale(builder, operands[0], own.attention.scale);
      absorbScale(builder, operands[1], own.attention.scale);
      shareHeads(builder, operands[1], operands[2]);
    }
    for (const Value operand : {own.bias, own.mask, lengths})
      if (operand)
        operands.push_back(operand);
    llvm::append_range(operands, op->getOperands().drop_front(given.size()));
    if (llvm::equal(operands, op->getOperands()))
      return {};
    const Value result = op->getResult(0);
    return builder.create(isGradient(op) ? ir::Op(ir::AttentionGradient{own.attention})
                                         : own.attention,
                          operands, dtypeOf(result), shapeOf(result));
  });
}

} // namespace quadrel::compiler::graph
