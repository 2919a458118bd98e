#include "lib/ir/Math.hpp"
#include "tests/unit/devices/suite/Cases.hpp"

#include <fmt/core.h>

#include <cmath>

namespace quadrel::test {
namespace {

using namespace ir;

/// Some of the indices are out of range, on either side.
Value choices(CaseBuilder &b, DType type, int64_t count, int64_t matrices) {
  return b.inputOf(b.random.integers({type, {count}}, -1, matrices));
}

void gathered(CaseBuilder &b, DType type, const Shape &x, int64_t matrices, int64_t columns) {
  const double scale = 1 / std::sqrt(x[2]);
  const Value indices = choices(b, DType::I32, x[0], matrices);
  const Value y =
      gatherMatmul(b.input({type, x}), b.weight({type, {matrices, x[2], columns}}, scale), indices);
  b.output(y + b.weight({type, {columns}}));
}

/// A gather and a product, with the matrices on either side and stored either way.
void spelledOut(CaseBuilder &b) {
  const Value chosen =
      take(b.weight({DType::F32, {5, 24, 40}}, 0.2), choices(b, DType::I64, 6, 5), 0);
  const auto rows = [&](const Shape &shape) { return b.input({DType::F32, shape}); };
  b.output(matmul(rows({6, 3, 24}), chosen));
  b.output(matmul(rows({6, 1, 40}), moveAxis(chosen, 1, 2)));
  b.output(matmul(chosen, rows({6, 40, 1})));
  b.output(matmul(moveAxis(reshape(chosen, {2, 3, 24, 40}), 2, 3), rows({2, 3, 24, 2})));
}

/// A layer in which three rows choose among many experts, of which some lie in a buffer.
void fewOfMany(CaseBuilder &b) {
  const Value indices = b.inputOf(b.random.integers({DType::I64, {3}}, 0, 6));
  const Value both = b.weight({DType::F32, {7, 200, 64}}, 0.1);
  const Value x = b.input({DType::F32, {3, 1, 64}});
  const auto half = [&](int64_t first) {
    return gatherMatmul(x, moveAxis(sliceAxis(both, 1, first, 100), 1, 2), indices);
  };
  const Value down = b.buffer({DType::F32, {7, 48, 100}});
  b.output(gatherMatmul(half(0) * half(100) * 0.1, moveAxis(down, 1, 2), indices));
}

void tiedTable(CaseBuilder &b, DType type) {
  const Value table = b.weight({type, {301, 70}}, 0.2);
  const Value x = take(table, b.inputOf(b.random.integers({DType::I32, {9}}, 0, 300)), 0);
  b.output(matmul(x, moveAxis(table, 0, 1)));
}

} // namespace

std::vector<NamedCase> expertCases() {
  std::vector<NamedCase> cases{{"ExpertsSpelledOut", spelledOut}, {"FewExpertsOfMany", fewOfMany}};
  for (const DType type : {DType::F32, DType::F16}) {
    const auto add = [&](std::string_view name, std::function<void(CaseBuilder &)> build) {
      cases.push_back({fmt::format("{}_{}", name, toString(type)), std::move(build)});
    };
    add("ExpertsForFewRows", [=](CaseBuilder &b) { gathered(b, type, {4, 1, 136}, 6, 70); });
    add("ExpertsForManyRows", [=](CaseBuilder &b) { gathered(b, type, {75, 1, 64}, 3, 40); });
    add("ExpertsForSamples", [=](CaseBuilder &b) { gathered(b, type, {5, 19, 33}, 2, 21); });
    add("TiedTable", [=](CaseBuilder &b) { tiedTable(b, type); });
  }
  return cases;
}

} // namespace quadrel::test
