#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/support/Elements.hpp"
#include "tests/support/RandomGraph.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;
using enum Pointwise;

/// The greatest finite value of a float type.
double greatestOf(DType type) { return Scalar{type, Scalar::highest(type).bits - 1}.real(); }

double leastNormalOf(DType type) {
  if (type == DType::F16)
    return 0x1p-14;
  return type == DType::F64 ? 0x1p-1022 : 0x1p-126;
}

Array edgesOf(DType type) {
  if (isFloat(type)) {
    std::vector<double> values{NAN};
    for (const double value : {0.0,
                               leastNormalOf(type),
                               1e-4,
                               0.3,
                               0.5,
                               0.999,
                               1.0,
                               1.5,
                               2.0,
                               2.5,
                               3.0,
                               5.5,
                               11.0,
                               20.0,
                               88.0,
                               104.0,
                               127.5,
                               256.0,
                               2049.0,
                               40000.0,
                               0x1p23 + 1,
                               0x1p31,
                               0x1p32,
                               0x1p63,
                               0x1p64,
                               greatestOf(type),
                               double{INFINITY}})
      values.insert(values.end(), {value, -value});
    return arrayOf({type, {std::ssize(values)}}, values);
  }
  const int64_t width = 8 * sizeOf(type);
  const int64_t least = Scalar::lowest(type).integer();
  const int64_t most = Scalar::highest(type).integer();
  const std::vector<int64_t> values{0,
                                    1,
                                    2,
                                    3,
                                    7,
                                    -1,
                                    -2,
                                    -7,
                                    100,
                                    width - 1,
                                    width,
                                    width + 1,
                                    256,
                                    2049,
                                    65520,
                                    (int64_t{1} << 32) + 1,
                                    (int64_t{1} << 53) + 1,
                                    least,
                                    least + 1,
                                    most - 1,
                                    most};
  return arrayOf({type, {std::ssize(values)}}, values);
}

Tolerance toleranceOf(Pointwise kind, DType type) {
  const bool approximate = (kind >= Sqrt && kind <= GeluTanh) || kind == Pow;
  if (!approximate || !isFloat(type))
    return {};
  // Gelu is x times a difference from 1, so its tail has only an absolute accuracy.
  const bool cancels = kind == Gelu || kind == GeluTanh;
  return {cancels ? roundingOf(accumulatorOf(type)) : leastNormalOf(type), roundingOf(type)};
}

void addKinds(CaseBuilder &b, DType type) {
  const Array edges = edgesOf(type);
  const Value x = b.inputOf(edges);
  const Value column = b.inputOf(edges.viewAs(type, {edges.size(), 1}));
  for (int number = 0; number <= static_cast<int>(Select); ++number) {
    const auto kind = static_cast<Pointwise>(number);
    if (kind == Convert || kind == Bitcast || !admits(typeClassOf(kind), type))
      continue;
    std::vector<Value> operands{column, x};
    if (kind == Select)
      operands.insert(operands.begin(), b.input({DType::Bool, {edges.size(), edges.size()}}));
    b.output(arity(kind) == 1 ? map(kind, {x}) : map(kind, operands), toleranceOf(kind, type));
  }
}

void addConversions(CaseBuilder &b, DType from) {
  const Value x = b.inputOf(edgesOf(from));
  for (const DType to : computableTypes()) {
    b.output(convert(x, to), {});
    if (to != DType::Bool && to != from && sizeOf(to) == sizeOf(from))
      b.output(bitcast(x, to), {});
  }
}

} // namespace

std::vector<NamedCase> pointwiseCases() {
  std::vector<NamedCase> cases;
  for (const DType type : computableTypes()) {
    const std::string name(toString(type));
    cases.push_back({"Pointwise_" + name, [type](CaseBuilder &b) { addKinds(b, type); }});
    cases.push_back({"Convert_" + name, [type](CaseBuilder &b) { addConversions(b, type); }});
  }
  return cases;
}

} // namespace quadrel::test
