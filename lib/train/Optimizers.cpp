#include "lib/train/Optimizers.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/NodePattern.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::train {
namespace {

using namespace ir;
using Kind = Optimizer::Kind;

bool hasMoments(Kind kind) { return kind != Kind::SGD && kind != Kind::Lars; }

Value normOf(Value x) { return reshape(sqrt(reduce(Combine::Sum, flatten(x * x), {0})), {}); }

} // namespace

std::vector<std::string> slotsOf(const Optimizer &optimizer) {
  if (hasMoments(optimizer.kind) && optimizer.amsgrad)
    return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  if (hasMoments(optimizer.kind))
    return {"exp_avg", "exp_avg_sq"};
  return optimizer.momentum != 0 ? std::vector<std::string>{"momentum_buffer"}
                                 : std::vector<std::string>();
}

Update::Update(const Optimizer &optimizer, Value rate, Value earlier)
    : optimizer_(optimizer), rate_(rate), isFirst_(equal(earlier, 0)) {
  // 1 - beta^t would cancel in f32.
  const Value t = convert(earlier + 1, rate.dtype());
  const auto correction = [&](double beta) { return -unary(Pointwise::Expm1, t * std::log(beta)); };
  first_ = 1 / correction(optimizer.beta1);
  second_ = 1 / sqrt(correction(optimizer.beta2));
}

Value Update::withMomentum(Value direction, std::vector<Value> &state) const {
  if (state.size() == 1)
    return direction;
  Value &buffer = state[1];
  buffer = (buffer * optimizer_.momentum) + scaled(direction, 1 - optimizer_.dampening);
  if (optimizer_.dampening != 0)
    buffer = select(isFirst_, direction, buffer);
  return optimizer_.nesterov ? direction + (buffer * optimizer_.momentum) : buffer;
}

Value Update::withMoments(Value gradient, std::vector<Value> &state) const {
  const DType type = gradient.dtype();
  state[1] = (state[1] * optimizer_.beta1) + (gradient * (1 - optimizer_.beta1));
  state[2] = (state[2] * optimizer_.beta2) + (gradient * (1 - optimizer_.beta2) * gradient);
  if (optimizer_.amsgrad)
    state[3] = maximum(state[3], state[2]);
  return state[1] * convert(first_, type) /
         ((sqrt(state.back()) * convert(second_, type)) + optimizer_.epsilon);
}

std::vector<Value> Update::apply(const std::string &name, const std::vector<Value> &state,
                                 Value gradient) const {
  const auto picks = [&](const std::string &pattern) { return picksNode(pattern, name); };
  const double decay = std::ranges::any_of(optimizer_.noDecay, picks) ? 0 : optimizer_.weightDecay;
  const Value weight = state[0];
  const auto decayed = [&](Value x) { return decay != 0 ? x + (weight * decay) : x; };
  // LAMB and LARS scale a step to its weight, unless either is zero.
  const auto trusted = [&](Value step, Value size, const auto &ratioOf) {
    const Value own = normOf(weight);
    return step * where(less(0, own) & less(0, size), ratioOf(own), 1);
  };
  if (optimizer_.maximize)
    gradient = -gradient;

  std::vector<Value> next = state;
  Value step;
  switch (optimizer_.kind) {
  case Kind::SGD:
    step = withMomentum(decayed(gradient), next);
    break;
  case Kind::Adam:
    step = withMoments(decayed(gradient), next);
    break;
  case Kind::AdamW:
    step = decayed(withMoments(gradient, next));
    break;
  case Kind::Lamb: {
    step = decayed(withMoments(gradient, next));
    const Value size = normOf(step);
    step = trusted(step, size, [&](Value own) { return own / size; });
    break;
  }
  case Kind::Lars: {
    const Value size = normOf(gradient);
    const auto ratioOf = [&](Value own) {
      return own * optimizer_.trustCoefficient / (size + (own * decay) + optimizer_.epsilon);
    };
    step = withMomentum(trusted(decayed(gradient), size, ratioOf), next);
  }
  }
  next[0] = weight - (step * convert(rate_, weight.dtype()));
  return next;
}

} // namespace quadrel::train
