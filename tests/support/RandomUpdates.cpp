// Random cases with resident and mutable parameters.

#include "lib/ir/Math.hpp"
#include "tests/support/RandomGraph.hpp"

namespace quadrel::test {
namespace {

using namespace ir;
using Values = std::vector<Value>;

/// Runs random statements of an imperative program over square matrices. The first `caches`
/// variables change only by scatters, and nothing reads an old version of one after its update. The
/// next two are assigned anything, and the last is never assigned.
class Statements {
public:
  static constexpr int64_t caches = 2;
  static constexpr int64_t variables = caches + 3;

  /// Scatters go into the first `scattered` variables.
  Statements(Random &random, Values values, int64_t scattered, bool gathers, int depth)
      : values(std::move(values)), random_(random), scattered_(scattered), gathers_(gathers),
        depth_(depth) {}

  void run(int64_t count) {
    while (count-- > 0) {
      const int64_t kind = random_.between(0, depth_ < 2 ? 9 : 7);
      const int64_t target = random_.between(caches, variables - 2);
      if (kind < 3) {
        scatterInto(values[random_.between(0, scattered_ - 1)]);
      } else if (kind < 6) {
        values[target] = expression();
      } else if (kind == 6) {
        std::swap(values[caches], values[caches + 1]);
      } else if (kind == 7) {
        const Value other = values[random_.between(caches, variables - 1)];
        values[target] = random_.chance(0.5) ? other : transpose(other, {1, 0});
      } else {
        kind == 8 ? repeat() : choose();
      }
    }
  }

  Values values;

private:
  int64_t side() const { return values[0].shape()[0]; }

  Value any() {
    const Value x = random_.choose(values);
    return random_.chance(0.25) ? transpose(x, {1, 0}) : x;
  }

  Value expression() {
    const Value a = any();
    const Value b = any();
    if (gathers_ && random_.chance(0.5))
      return gatherFrom(a) + b;
    switch (random_.between(0, 3)) {
    case 0:
      return matmul(a, b);
    case 1:
      return a + reduce(Combine::Sum, b, {random_.between(0, 1)});
    default:
      return (a * 3) + b;
    }
  }

  /// The sum of a few rows or columns. Some indices are out of range.
  Value gatherFrom(Value table) {
    const int64_t axis = random_.between(0, 1);
    Value indices = sliceAxis(any(), axis, 0, random_.between(1, side() / 2)) % (side() + 1);
    if (random_.chance(0.5))
      indices = sliceAxis(indices, 1 - axis, 0, 1);
    return reduce(Combine::Sum, gather(table, indices, axis), {axis});
  }

  void scatterInto(Value &data) {
    const int64_t axis = random_.between(0, 1);
    const int64_t count = random_.between(1, side() - 1);
    const Value updates = sliceAxis(any(), axis, 1, count);
    // Some indices repeat, and some are negative and so out of range.
    Value indices = (sliceAxis(any(), axis, 0, count) % (side() + 1) + side() - 1) % side();
    if (random_.chance(0.5))
      indices = sliceAxis(indices, 1 - axis, 0, 1);
    const auto combine = random_.choose<Combine>({Combine::Replace, Combine::Sum, Combine::Max});
    if (random_.chance(0.7))
      data = scatter(data, indices, updates, axis, combine);
    else
      data = reshape(scatter(flatten(data), flatten(broadcast(indices, updates.shape())),
                             flatten(updates), 0, combine),
                     data.shape());
  }

  /// Gives the body a parameter and an output for each variable.
  void fill(Function &body) {
    Values parameters;
    for (const Value &value : values)
      parameters.push_back(body.addParameter(value.type()));
    Statements inner(random_, parameters, scattered_, gathers_, depth_ + 1);
    inner.run(random_.between(0, 3));
    for (int64_t i = 0; i < variables - 1; ++i)
      body.addOutput(inner.values[i]);
  }

  /// From 0 to 3.
  Value smallNumber() { return reshape(reduce(Combine::Sum, any(), {0, 1}), {}) & 3; }

  void repeat() {
    const Value trips = smallNumber();
    const auto body = std::make_shared<Function>();
    body->addParameter({DType::Bool, {}});
    const Value left = body->addParameter(trips.type()) - 1;
    body->addOutput(less(0, left));
    body->addOutput(left);
    fill(*body);
    Values operands{less(0, trips), trips};
    operands.insert(operands.end(), values.begin(), values.end());
    const Values results = loop({body}, operands);
    std::copy(results.begin() + 2, results.end(), values.begin());
  }

  void choose() {
    const Value condition = less(smallNumber(), 2);
    const auto thenBody = std::make_shared<Function>();
    const auto elseBody = std::make_shared<Function>();
    fill(*thenBody);
    fill(*elseBody);
    std::ranges::copy(branch(condition, {thenBody, elseBody}, values), values.begin());
  }

  Random &random_;
  int64_t scattered_;
  bool gathers_;
  int depth_;
};

} // namespace

Case withRandomRoles(Case test, uint64_t seed) {
  Random random(seed);
  const Function &function = *test.function;
  test.restarts = true;
  for (int64_t parameter = 0; parameter < std::ssize(test.inputs); ++parameter) {
    const TensorType &type = function.type(function.parameters()[parameter]);
    if (type.size() == 0 || random.chance(0.2))
      continue;
    int64_t output = 0;
    while (
        output < std::ssize(function.outputs()) &&
        (test.updates.contains(output) || function.type(function.outputs()[output].value) != type))
      ++output;
    if (output < std::ssize(function.outputs()))
      test.updates[output] = parameter;
    else
      test.resident.insert(parameter);
  }
  return test;
}

Case randomUpdates(uint64_t seed, int steps, bool gathers) {
  CaseBuilder builder(seed);
  const auto side = builder.random.choose<int64_t>({3, 8, 13});
  Values buffers;
  while (std::ssize(buffers) < Statements::variables)
    buffers.push_back(builder.buffer({DType::I32, {side, side}}));
  // Scatters alone into a variable whose old versions are read could not be done in place.
  const int64_t scattered = builder.random.between(Statements::caches, Statements::variables - 1);
  Values initial = buffers;
  for (int64_t i = Statements::caches; i < scattered; ++i)
    initial[i] = initial[i] + 1;
  Statements program(builder.random, initial, scattered, gathers, 0);
  program.run(steps);
  for (int64_t i = 0; i < Statements::variables - 1; ++i)
    builder.update(buffers[i], program.values[i]);
  builder.output(builder.random.choose(buffers));
  builder.output(builder.random.choose(program.values));
  return builder.built();
}

} // namespace quadrel::test
