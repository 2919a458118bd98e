#include "compiler/graph/passes/Dequantised.hpp"

#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "lib/ir/lowerings/FloatFormat.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Runs the pointwise work that makes a value from one tensor of bytes, on every byte. Front ends
/// decode floats of 8 bits by arithmetic, which passes then rewrite, so it is known by its results.
class ByteTable {
public:
  /// None if the value has any other source.
  std::optional<Array> of(Value value) {
    constexpr int mostOps = 64;
    if (const auto known = tables_.find(value); known != tables_.end())
      return known->second;
    if (const std::optional<Scalar> scalar = literalOf(value))
      return filledArray(*scalar, {ir::float8Codes});
    if (dtypeOf(value) == DType::U8)
      return bytes ? std::nullopt : std::optional(everyByte(value));
    auto map = value.getDefiningOp<MapOp>();
    if (!map || ++ops_ > mostOps)
      return std::nullopt;
    std::vector<Array> operands;
    for (const Value input : map.getInputs()) {
      std::optional<Array> table = of(input);
      if (!table)
        return std::nullopt;
      operands.push_back(std::move(*table));
    }
    const ir::Node node{ir::Map{map.getKind()}, {}, {{dtypeOf(value), {ir::float8Codes}}}};
    return tables_[value] = ir::evaluate(node, operands).front();
  }

  Value bytes;

private:
  Array everyByte(Value source) {
    bytes = source;
    Array all(DType::U8, {ir::float8Codes});
    for (int64_t code = 0; code < ir::float8Codes; ++code)
      all.data()[code] = static_cast<std::byte>(code);
    return tables_[source] = all;
  }

  llvm::DenseMap<Value, Array> tables_;
  int ops_ = 0;
};

/// The bytes and the format, if `x` is a float of 8 bits that has been decoded.
std::optional<std::pair<Value, DType>> floatCodesOf(Value x) {
  ByteTable tables;
  const std::optional<Array> table = tables.of(x);
  if (!table || !tables.bytes)
    return std::nullopt;
  const std::optional<DType> type = ir::float8TypeOf(elementsOf<double>(*table));
  return type ? std::optional(std::pair(tables.bytes, *type)) : std::nullopt;
}

bool isCodeType(DType type) { return type == DType::I8 || type == DType::U8; }

/// Whether a conversion keeps codes, and the differences of codes. Between floats it may round
/// what has been scaled.
bool keepsCodes(DType from, DType to) {
  if (isFloat(to))
    return isFloat(from) || isCodeType(from) || isSignedInteger(from);
  return isSignedInteger(to) && sizeOf(to) > sizeOf(from) &&
         (isCodeType(from) || isSignedInteger(from));
}

constexpr int64_t mostChannels = int64_t{1} << 20;

/// Walks from an operand up to its codes.
class Matcher {
public:
  Matcher(Builder &builder, Constants &constants, Dims summed)
      : builder_(builder), constants_(constants), summed_(summed) {}

  std::optional<Dequantised> match(Value x) {
    constexpr int mostSteps = 12;
    for (int step = 0; x && step < mostSteps; ++step) {
      const SmallVector<Operation *> views = peelViews(x);
      views_.insert(views_.begin(), views.begin(), views.end());
      if (isCodeType(dtypeOf(x)))
        return finish(x, dtypeOf(x));
      if (isFloat(dtypeOf(x)) && mapOf(x, Kind::Select)) {
        const auto codes = floatCodesOf(x);
        return codes && !found_.zero ? finish(codes->first, codes->second) : std::nullopt;
      }
      auto map = x.getDefiningOp<MapOp>();
      x = map ? stepUp(map) : Value();
    }
    return std::nullopt;
  }

private:
  /// Notes what the op does, and gives its operand that holds the codes, or null.
  Value stepUp(MapOp op) {
    const Value first = op.getOperand(0);
    const DType type = dtypeOf(op.getResult());
    if (op.getKind() == Kind::Convert)
      return keepsCodes(dtypeOf(first), type) ? first : Value();
    if (op.getKind() == Kind::Sub && isAllZeros(op.getOperand(1)))
      return first;
    if (found_.zero)
      return {};
    if (op.getKind() == Kind::Sub) {
      found_.zero = parameterOf(op.getOperand(1));
      zeroSource_ = op.getOperand(1);
      return found_.zero ? first : Value();
    }
    if (op.getKind() == Kind::Mul && isFloat(type))
      for (const int side : {1, 0})
        if (const Value scale = parameterOf(op.getOperand(side))) {
          found_.scales.push_back(scale);
          return op.getOperand(1 - side);
        }
    return {};
  }

  /// Symmetric quantisation often spells out a zero of 0 for each channel.
  bool isAllZeros(Value value) {
    peelViews(value);
    const std::optional<Array> array =
        countOf(value) <= mostChannels ? constants_.read(value) : std::nullopt;
    return array && llvm::all_of(elementsOf<double>(*array), [](double zero) { return zero == 0; });
  }

  /// A value as the product sees it, with no axis that only repeats it. Null if it varies along the
  /// sum.
  Value parameterOf(Value value) {
    value = builder_.replay(views_, value);
    Shape shape(rankOf(value), 1);
    if (const std::optional<Scalar> scalar = literalOf(value))
      return builder_.literal(*scalar, shape);
    const View view = Accesses().of(value).view;
    for (int64_t axis = 0; axis < view.rank(); ++axis)
      if (view.stride(axis) != 0)
        shape[axis] = view.extent(axis);
    if (llvm::any_of(summed_, [&](int64_t axis) { return shape[axis] > 1; }))
      return {};
    return builder_.slice(value, Axes(shape.size(), 0), Axes(shape.size(), 1), shape);
  }

  /// Whether the zero is sure to be a number that the codes' type holds.
  bool isZeroACode(DType type) {
    Value source = zeroSource_;
    peelViews(source);
    if (const std::optional<Array> array =
            literalOf(source) ? constants_.read(found_.zero) : constants_.read(source))
      return llvm::all_of(elementsOf<double>(*array),
                          [&](double zero) { return Scalar::ofReal(type, zero).real() == zero; });
    for (MapOp convert; (convert = mapOf(source, Kind::Convert)) &&
                        keepsCodes(dtypeOf(convert.getOperand(0)), dtypeOf(source));) {
      source = convert.getOperand(0);
      peelViews(source);
    }
    return dtypeOf(source) == type;
  }

  std::optional<Dequantised> finish(Value codes, DType encoding) {
    if (found_.zero) {
      if (!isZeroACode(encoding))
        return std::nullopt;
      const std::optional<Scalar> zero = literalOf(found_.zero);
      found_.zero =
          zero ? builder_.literal(Scalar::ofReal(encoding, zero->real()), shapeOf(found_.zero))
               : builder_.convert(found_.zero, encoding);
    }
    found_.codes = builder_.replay(views_, codes);
    found_.encoding = encoding;
    return found_;
  }

  Builder &builder_;
  Constants &constants_;
  Dims summed_;
  /// Those between the value in hand and the operand, in the order in which they apply.
  SmallVector<Operation *> views_;
  Value zeroSource_;
  Dequantised found_;
};

} // namespace

std::optional<Dequantised> dequantisedOf(Builder &builder, Constants &constants, Value operand,
                                         Dims summed) {
  return Matcher(builder, constants, summed).match(operand);
}

} // namespace quadrel::compiler::graph
