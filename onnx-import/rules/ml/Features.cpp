// The operators of ai.onnx.ml that prepare features.

#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Norms.hpp"
#include "onnx-import/rules/ml/Tables.hpp"

#include <bit>
#include <cmath>

namespace quadrel::importer {
namespace {

/// `values` came from the attribute `name`, which has one for all the features or one for each.
Value perFeature(Value values, Value x, std::string_view name) {
  if (values.type().size() == 1)
    return ir::reshape(values, {});
  expectCount(name, values.type().size(), x.rank() == 0 ? 1 : x.shape().back());
  return values;
}

Results scaler(Operation &op) {
  const Value x = ir::convert(op.in(0), op.in(0).dtype() == DType::F64 ? DType::F64 : DType::F32);
  const auto parameter = [&](const char *name, double otherwise) {
    const std::vector<double> values = op.isSet(name) ? op.reals(name) : std::vector{otherwise};
    return perFeature(realVector(op.function(), x.dtype(), values), x, name);
  };
  const Value centred = x - parameter("offset", 0);
  return ir::convert(centred * parameter("scale", 1), DType::F32);
}

Results normalizer(Operation &op) {
  const Value x = ir::convert(op.inOfRankAtLeast(0, 1), DType::F32);
  const std::string norm = op.choice("norm", {"MAX", "L1", "L2"});
  if (norm != "MAX")
    return unitLength(x, -1, norm == "L1" ? 1 : 2);
  const Value peak = ir::reduce(Combine::Max, x, {-1});
  return x / where(equal(peak, 0), 1, peak);
}

Results binarizer(Operation &op) {
  const Value x = op.in(0);
  const double threshold = op.real("threshold", 0);
  return ir::convert(less(threshold, isFloat(x.dtype()) ? x : ir::convert(x, DType::F64)),
                     x.dtype());
}

Results imputer(Operation &op) {
  const Value x = op.in(0);
  const double real = op.real("replaced_value_float", 0);
  const int64_t integer = op.integer("replaced_value_int64", 0);
  const Value reals = realVector(op.function(), x.dtype(), op.reals("imputed_value_floats"));
  const Value integers = indexVector(op.function(), op.integers("imputed_value_int64s", Axes()));
  if (isFloat(x.dtype()))
    return where(std::isnan(real) ? isNan(x) : equal(x, real),
                 perFeature(reals, x, "imputed_value_floats"), x);
  const Value missing = ir::constant(op.function(), Scalar::ofInteger(DType::I64, integer));
  return where(equal(ir::convert(x, DType::I64), missing),
               ir::convert(perFeature(integers, x, "imputed_value_int64s"), x.dtype()), x);
}

Results extractFeatures(Operation &op) {
  const Value given = op.inOfRankAtLeast(0, 1);
  const Value x = given.rank() == 1 ? unsqueeze(given, 0) : given;
  return lookUp(op.builder(), x, flatten(op.in(1)), x.rank() - 1);
}

/// Each input is cut or padded to its stated width.
Results joinFeatures(Operation &op) {
  const Axes widths = op.integers("inputdimensions");
  expectCount("inputdimensions", widths.size(), op.inputCount());
  std::vector<Value> pieces;
  for (size_t i = 0; i < widths.size(); ++i) {
    checkShape({widths[i]});
    const Value x = ir::convert(op.inOfRankAtLeast(i, 1), DType::F32);
    const int64_t first = x.rank() == 1 ? 0 : 1;
    const int64_t width = sizeOfAxes(x.shape(), first, x.rank());
    const Value rows = ir::reshape(x, {sizeOfAxes(x.shape(), 0, first), width});
    pieces.push_back(padAxis(rows, 1, 0, widths[i] - width));
  }
  return ir::concat(pieces, 1);
}

Results oneHotEncoder(Operation &op) {
  refuseStrings(op, {"cats_strings"});
  const Value x = unsqueeze(op.in(0), -1);
  const Value hot = ~isNan(x) & equal(ir::convert(x, DType::I64),
                                      indexVector(op.function(), op.integers("cats_int64s")));
  if (!op.flag("zeros", true))
    op.builder().faultIf(~ir::reduce(Combine::Max, hot, {-1}),
                         "a value is in none of the categories, and 'zeros' is 0");
  return ir::convert(hot, DType::F32);
}

/// The "keys" or the "values" of a LabelEncoder, from whichever attribute holds them.
Value encoderList(Operation &op, const std::string &name) {
  refuseStrings(op, {name + "_strings"});
  if (op.isSet(name + "_tensor"))
    return flatten(op.literal(name + "_tensor").value);
  if (op.isSet(name + "_floats"))
    return realVector(op.function(), DType::F32, op.reals(name + "_floats"));
  return indexVector(op.function(), op.integers(name + "_int64s"));
}

Value encoderDefault(Operation &op, DType type) {
  op.ignore("default_string");
  const Scalar real = Scalar::ofReal(type, op.real("default_float", -0.0));
  const Scalar integer = Scalar::ofInteger(type, op.integer("default_int64", -1));
  return ir::reshape(op.isSet("default_tensor")
                         ? op.literal("default_tensor").value
                         : ir::constant(op.function(), isFloat(type) ? real : integer),
                     {1});
}

/// For each element of the vector `x`, the place of the last of the ascending `keys` that is no
/// greater, or else 0. It is a binary search.
Value searchSorted(Value keys, Value x) {
  const int64_t count = keys.shape()[0];
  Value place = filled(*x.function, DType::I32, x.shape(), 0);
  for (auto step = std::bit_floor<uint64_t>(count - 1); step > 0; step /= 2) {
    const Value further = minimum(place + step, count - 1);
    place = where(atMost(ir::take(keys, further, 0), x), further, place);
  }
  return place;
}

Results labelEncoder(Operation &op) {
  refuseStrings(op, {"classes_strings"});
  const Value keys = encoderList(op, "keys");
  const Value values = encoderList(op, "values");
  const int64_t count = keys.shape()[0];
  if (keys.dtype() != op.in(0).dtype() || values.shape() != keys.shape() || count == 0)
    fail("expected keys of {} and a value for each, found keys {} and values {}",
         toString(op.in(0).dtype()), toString(keys.type()), toString(values.type()));
  const auto ordered = [](Value x) { return isFloat(x.dtype()) ? orderedKeys(widen(x)) : x; };
  // The sort is stable, so the last of a repeated key is found, as the standard asks.
  const Value order = ir::sortIndices(ordered(keys), 0, false);
  const Value sorted = ir::take(ordered(keys), order, 0);
  const Value x = ordered(flatten(op.in(0)));
  const Value place = searchSorted(sorted, x);
  const Value row = where(equal(ir::take(sorted, place, 0), x), ir::take(order, place, 0), count);
  const Value table = ir::concat({values, encoderDefault(op, values.dtype())}, 0);
  return ir::reshape(gatherExactly(table, row, 0), op.in(0).shape());
}

} // namespace

Rules featureRules() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", extractFeatures},
      {"ai.onnx.ml.Binarizer", binarizer},
      {"ai.onnx.ml.FeatureVectorizer", joinFeatures},
      {"ai.onnx.ml.Imputer", imputer},
      {"ai.onnx.ml.LabelEncoder", labelEncoder},
      {"ai.onnx.ml.Normalizer", normalizer},
      {"ai.onnx.ml.OneHotEncoder", oneHotEncoder},
      {"ai.onnx.ml.Scaler", scaler},
  };
}

} // namespace quadrel::importer
