// Front ends widen the operands of a quantised matmul or convolution, and subtract their zeros,
// before they multiply. Where the back end multiplies 8 bits, the product takes the codes instead,
// and the zeros and the scales move behind it. Over the K terms of a sum:
//
//   sum((a - za) sa (b - zb) sb) = (sum(a b) - za (sum(b) - K zb) - zb sum(a)) sa sb
//
// Integers give exactly what they gave. For floats, only the rounding differs.
//
// A product of f32 whose operands were both widened from bf16 likewise takes them as they were.

#include "compiler/graph/dialect/Encodings.hpp"
#include "compiler/graph/passes/Dequantised.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// No sum of this many products of codes overflows an i32.
constexpr int64_t mostExactTerms = int64_t{1} << 15;

bool takesFloats(const BackEndTraits &traits, DType encoding) {
  return traits.multipliesF8 &&
         (traits.multipliesFnuz || encoding == DType::F8E4M3FN || encoding == DType::F8E5M2);
}

class Product {
public:
  Product(Builder &builder, Constants &constants, Operation *op)
      : builder_(builder), constants_(constants), op_(op), primitive_(*primitiveOf(op)),
        convolve_(std::get_if<ir::Convolve>(&primitive_)), shape_(shapeOf(op->getResult(0))) {
    const Dims right = shapeOf(op->getOperand(1));
    if (convolve_ != nullptr) {
      summedLeft_ = summedRight_ = llvm::to_vector(llvm::seq<int64_t>(1, std::ssize(right)));
    } else {
      summedLeft_ = {std::ssize(shape_) - 1};
      summedRight_ = {std::ssize(right) - 2};
    }
    for (const int64_t axis : summedRight_)
      terms_ *= right[axis];
  }

  Value quantise(const BackEndTraits &traits) {
    const DType type = dtypeOf(op_->getResult(0));
    // The matrix unit has no use for a window over one channel, and constants are left to the host.
    if (type == DType::F64 || constants_.contains(op_->getResult(0)) ||
        (convolve_ != nullptr &&
         (shapeOf(op_->getOperand(1)).back() == 1 || constants_.contains(op_->getOperand(0)))))
      return {};
    if (traits.multipliesBf16 && type == DType::F32)
      if (const Value left = bf16Of(op_->getOperand(0)), right = bf16Of(op_->getOperand(1));
          left && right)
        return multiply({left, DType::BF16}, right, DType::BF16, shape_);
    auto left = dequantisedOf(builder_, constants_, op_->getOperand(0), summedLeft_);
    const auto right =
        left ? dequantisedOf(builder_, constants_, op_->getOperand(1), summedRight_) : std::nullopt;
    if (!right || isInteger(left->encoding) != isInteger(right->encoding))
      return {};
    // The scales and zeros move behind the product, which may leave it only constants. The
    // preparation would take their encodings for plain bytes.
    if (constants_.contains(left->codes) &&
        (convolve_ != nullptr || constants_.contains(right->codes)))
      return {};
    const bool wraps = isInteger(type) && sizeOf(type) <= sizeOf(DType::I32);
    if (isInteger(left->encoding)
            ? !traits.multipliesI8 || (!wraps && terms_ > mostExactTerms)
            : !takesFloats(traits, left->encoding) || !takesFloats(traits, right->encoding))
      return {};

    if (convolve_ != nullptr && left->zero)
      padWithZero(*left);
    Value sums = withoutZeros(*left, *right);
    if (!isFloat(type))
      return builder_.convert(sums, type);
    sums = builder_.convert(sums, DType::F32);
    // The scales meet first, since a huge one and a tiny one may make up for each other.
    Value scales;
    const auto include = [&](Value scale) {
      scales = scales ? apply(Kind::Mul, scales, scale) : scale;
    };
    for (const Value scale : left->scales)
      include(builder_.convert(scale, DType::F32));
    for (const Value scale : right->scales)
      include(asColumns(builder_.convert(scale, DType::F32)));
    if (scales)
      sums = apply(Kind::Mul, sums, scales);
    return builder_.convert(sums, type);
  }

private:
  /// The bf16 that `x` was widened from, or null.
  Value bf16Of(Value x) {
    const SmallVector<Operation *> views = peelViews(x);
    MapOp cast = mapOf(x, Kind::Convert);
    return cast && dtypeOf(cast.getOperand(0)) == DType::BF16
               ? builder_.replay(views, cast.getOperand(0))
               : Value();
  }

  /// On operands of one rank, whose axes of 1 stretch.
  Value apply(Kind kind, Value a, Value b) {
    Shape shape = shapeOf(a).vec();
    for (const auto [extent, other] : llvm::zip(shape, shapeOf(b)))
      extent = std::max(extent, other);
    return builder_.map(kind, {builder_.broadcast(a, shape), builder_.broadcast(b, shape)});
  }

  Value wide(Value codes) {
    const std::optional<Scalar> code = literalOf(codes);
    return code ? builder_.literal(Scalar::ofInteger(DType::I32, code->integer()), shapeOf(codes))
                : builder_.convert(codes, DType::I32);
  }

  /// Something of the right operand's that does not vary along the sum, on the result's axes.
  Value asColumns(Value x) {
    Shape shape(shape_.size(), 1);
    if (convolve_ == nullptr)
      llvm::copy(shapeOf(x).drop_back(2), shape.begin());
    shape.back() = convolve_ != nullptr ? shapeOf(x).front() : shapeOf(x).back();
    return builder_.reshape(x, shape);
  }

  /// A convolution pads with the code 0, which here stands for another number.
  void padWithZero(Dequantised &image) {
    Shape shape = shapeOf(image.codes).vec();
    const std::optional<Scalar> zero = literalOf(image.zero);
    ir::Pad pad{Axes(shape.size()), Axes(shape.size()), zero.value_or(Scalar{image.encoding})};
    for (const auto [axis, window] : llvm::enumerate(convolve_->window)) {
      pad.low[axis + 1] = std::exchange(window.padLow, 0);
      pad.high[axis + 1] = std::exchange(window.padHigh, 0);
      shape[axis + 1] += pad.low[axis + 1] + pad.high[axis + 1];
    }
    if (Dims(shape) == shapeOf(image.codes))
      return;
    // Bytes wrap, so a zero that only the run knows can be taken off and put back.
    const Value inner = zero ? image.codes : apply(Kind::Sub, image.codes, image.zero);
    const Value padded = builder_.create(pad, inner, image.encoding, shape);
    image.codes = zero ? padded : apply(Kind::Add, padded, image.zero);
  }

  Value multiply(const Dequantised &left, Value right, DType encoding, Dims shape) {
    const Value sums = builder_.create(primitive_, {left.codes, right},
                                       isInteger(encoding) ? DType::I32 : DType::F32, shape);
    setEncodings(sums.getDefiningOp(), {left.encoding, encoding});
    return sums;
  }

  Value sumOf(Value codes, Dims axes) {
    Shape shape = shapeOf(codes).vec();
    for (const int64_t axis : axes)
      shape[axis] = 1;
    return builder_.create(ir::Reduce{ir::Combine::Sum, axes.vec()}, wide(codes), DType::I32,
                           shape);
  }

  /// The sum of the left operand's terms in each result, which the matrix unit gives as a product
  /// by ones. Constant codes, which only a matmul has here, are summed at load.
  Value leftSums(const Dequantised &left) {
    if (constants_.contains(left.codes))
      return sumOf(left.codes, summedLeft_);
    const int64_t groups = convolve_ != nullptr ? convolve_->groups : 1;
    Shape ones = shapeOf(op_->getOperand(1)).vec();
    Shape shape = shape_.vec();
    (convolve_ != nullptr ? ones.front() : ones.back()) = shape.back() = groups;
    const Value sums =
        multiply(left, builder_.literal(Scalar::ofInteger(DType::I8, 1), ones), DType::I8, shape);
    if (groups == 1)
      return sums;
    shape.push_back(1);
    const Value byGroup = builder_.reshape(sums, shape);
    shape.back() = shape_.back() / groups;
    return builder_.reshape(builder_.broadcast(byGroup, shape), shape_);
  }

  Value withoutZeros(const Dequantised &left, const Dequantised &right) {
    SmallVector<Value> excesses;
    if (left.zero) {
      Value columns = sumOf(right.codes, summedRight_);
      if (right.zero) {
        const Value zero = wide(right.zero);
        const Value count = builder_.literal(Scalar::ofInteger(DType::I32, terms_), shapeOf(zero));
        columns = apply(Kind::Sub, columns, apply(Kind::Mul, zero, count));
      }
      excesses.push_back(apply(Kind::Mul, wide(left.zero), asColumns(columns)));
    }
    if (right.zero)
      excesses.push_back(apply(Kind::Mul, leftSums(left), asColumns(wide(right.zero))));
    Value sums = multiply(left, right.codes, right.encoding, shape_);
    for (const Value excess : excesses)
      sums = apply(Kind::Sub, sums, excess);
    return sums;
  }

  Builder &builder_;
  Constants &constants_;
  Operation *op_;
  ir::Op primitive_;
  ir::Convolve *convolve_;
  Dims shape_;
  SmallVector<int64_t> summedLeft_;
  SmallVector<int64_t> summedRight_;
  int64_t terms_ = 1;
};

} // namespace

void quantiseProducts(FuncOp function, const BackEndTraits &traits) {
  // The passes that rewrite a step of training build products of one type.
  if (!(traits.multipliesI8 || traits.multipliesF8 || traits.multipliesBf16) ||
      function->hasAttr(trainingAttribute))
    return;
  Constants constants(traits.readsWeights);
  rewriteInOrder(function, [&](Builder &builder, Constants &, Operation *op) {
    return isa<ContractOp, ConvolveOp>(op) ? Product(builder, constants, op).quantise(traits)
                                           : Value();
  });
}

} // namespace quadrel::compiler::graph
