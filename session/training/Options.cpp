#include "session/training/Options.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "session/OptionText.hpp"

#include <cmath>
#include <functional>

namespace quadrel {
namespace {

using namespace session;
using Words = std::vector<std::string>;

// Each is in the order of its enumeration.
Words optimizers() { return {"sgd", "adam", "adamw", "lamb", "lars"}; }
Words recomputations() { return {"auto", "off", "all"}; }

double realNumber(std::string_view option, const std::string &value) {
  double number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size())
    fail("{} must be a number, not '{}'", option, value);
  return number;
}

bool truth(std::string_view option, const std::string &value) {
  return spelled(value) != "off" && choose(option, value, {"false", "true"}) == 1;
}

void requireBelow(std::string_view option, double value, double limit) {
  if (!(value >= 0 && value < limit))
    fail("{} must be at least 0 and {}, not {}", option,
         std::isinf(limit) ? "finite" : fmt::format("less than {}", limit), value);
}

} // namespace

Optimizer::Optimizer(Kind kind) : kind(kind) {
  if (kind == Kind::AdamW || kind == Kind::Lamb)
    weightDecay = 0.01;
  if (kind == Kind::Lamb)
    epsilon = 1e-6;
  if (kind == Kind::Lars) {
    learningRate = 1;
    momentum = 0.9;
  }
}

void TrainingOptions::set(const std::string &name, const std::string &value) {
  const auto real = [&](double &field) { return [&] { field = realNumber(name, value); }; };
  const auto flag = [&](bool &field) { return [&] { field = truth(name, value); }; };
  const auto count = [&](int64_t &field) { return [&] { field = positiveNumber(name, value); }; };
  const std::map<std::string, std::function<void()>> setters{
      {"optimizer",
       [&] { optimizer = Optimizer(Optimizer::Kind(choose(name, value, optimizers()))); }},
      {"lr", real(optimizer.learningRate)},
      {"weight_decay", real(optimizer.weightDecay)},
      {"no_decay", [&] { optimizer.noDecay.push_back(value); }},
      {"maximize", flag(optimizer.maximize)},
      {"eps", real(optimizer.epsilon)},
      {"momentum", real(optimizer.momentum)},
      {"dampening", real(optimizer.dampening)},
      {"nesterov", flag(optimizer.nesterov)},
      {"beta1", real(optimizer.beta1)},
      {"beta2", real(optimizer.beta2)},
      {"amsgrad", flag(optimizer.amsgrad)},
      {"trust_coefficient", real(optimizer.trustCoefficient)},
      {"trainable", [&] { trainable.push_back(value); }},
      {"micro_batch", count(microBatch)},
      {"replicas", count(replicas)},
      {"stages", count(stages)},
      {"recompute",
       [&] {
         recompute = spelled(value) == "true" ? Recompute::All
                                              : Recompute(choose(name, value, recomputations()));
       }},
      {"max_grad_norm", [&] { maxGradNorm = realNumber(name, value); }},
  };
  const auto setter = setters.find(name);
  if (setter == setters.end())
    fail("there is no option '{}'{}", name, suggest(name, keysOf(setters)));
  setter->second();
}

namespace session {

std::string nameOf(Optimizer::Kind kind) { return optimizers()[static_cast<size_t>(kind)]; }

void validateLearningRate(double rate) { requireBelow("lr", rate, INFINITY); }

TrainingOptions validated(TrainingOptions options) {
  const Optimizer &optimizer = options.optimizer;
  validateLearningRate(optimizer.learningRate);
  requireBelow("weight_decay", optimizer.weightDecay, INFINITY);
  requireBelow("eps", optimizer.epsilon, INFINITY);
  requireBelow("momentum", optimizer.momentum, INFINITY);
  requireBelow("dampening", optimizer.dampening, INFINITY);
  requireBelow("trust_coefficient", optimizer.trustCoefficient, INFINITY);
  requireBelow("each of betas", optimizer.beta1, 1);
  requireBelow("each of betas", optimizer.beta2, 1);
  if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0))
    fail("nesterov needs a momentum, and no dampening");
  if (options.maxGradNorm && !(*options.maxGradNorm > 0))
    fail("max_grad_norm must be above 0, not {}", *options.maxGradNorm);
  if (options.microBatch < 0 || options.replicas < 0 || options.stages < 0)
    fail("micro_batch, replicas and stages cannot be negative");
  return options;
}

std::map<std::string, std::string> describe(const TrainingOptions &options) {
  std::map<std::string, std::string> described{
      {"optimizer", nameOf(options.optimizer.kind)},
      {"recompute", recomputations()[static_cast<size_t>(options.recompute)]}};
  for (const auto &[name, count] : {std::pair{"micro_batch", options.microBatch},
                                    {"replicas", options.replicas},
                                    {"stages", options.stages}})
    if (count > 0)
      described[name] = std::to_string(count);
  if (!options.trainable.empty())
    described["trainable"] = join(options.trainable);
  if (options.maxGradNorm)
    described["max_grad_norm"] = fmt::format("{}", *options.maxGradNorm);
  return described;
}

} // namespace session
} // namespace quadrel
