#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "session/RandomSeed.hpp"
#include "session/SessionState.hpp"
#include "session/core/DeviceState.hpp"
#include "session/core/GpuLauncher.hpp"
#include "session/core/OverBuffers.hpp"
#include "session/core/PreparedWeights.hpp"

#include <algorithm>

namespace quadrel::core {
namespace {

using Source = frontend::Segment::Source;

/// How enqueue() passes its arguments to a variant, and what it gives back.
struct Signature {
  struct Input {
    /// Missing for an input that was compiled with its default.
    std::optional<TensorType> type;
    bool isUpdated = false;
  };
  struct Output {
    TensorType type;
    /// The input that it updates.
    std::optional<size_t> input;
  };

  explicit Signature(const frontend::Segment &segment) {
    for (const Data &input : segment.key.inputs)
      inputs.push_back({input.isTensor() ? std::optional(TensorType{input.tensor().type(),
                                                                    input.tensor().shape()})
                                         : std::nullopt});
    const ir::Function &function = segment.function();
    for (int64_t i = 0; i < std::ssize(segment.outputs); ++i) {
      const Shape &shape = function.type(function.outputs()[i].value).shape;
      Output &output = outputs.emplace_back(TensorType{segment.outputs[i].types.front(), shape});
      if (const auto update = segment.module.updates.find(i);
          update != segment.module.updates.end()) {
        output.input = segment.parameters[update->second].index;
        inputs[*output.input].isUpdated = true;
      }
    }
  }

  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

void requireStatic(const session::Variant &variant) {
  if (const auto &decision = variant.segment.decision)
    fail<Unsupported>("{}: data decides a size there, so the model cannot be enqueued; use run",
                      decision->node);
  const auto moves = [](const session::KeptState::Link &link) {
    return link.before && link.after && link.before != link.after;
  };
  if (variant.segment.key.growth || std::ranges::any_of(variant.kept.links, moves))
    fail<Unsupported>("the model's state changes its shape, so it cannot be enqueued; use run");
}

/// Each resident parameter has a buffer, and one that is written is no other parameter's.
void checkBuffers(const Model &model, const session::StatePlan &plan,
                  const session::GivenBuffers &buffers) {
  std::map<const runtime::Buffer *, int64_t> uses;
  for (const auto &[input, buffer] : buffers) {
    if (!frontEndOf(model).inputs()[input].isResident)
      fail("input '{}' is not resident, so it takes an array and no buffer",
           model.inputs()[input].name);
    ++uses[buffer.get()];
  }
  for (const session::StateLink &link : plan.links) {
    const std::string &name = model.inputs()[link.input].name;
    if (!buffers.contains(link.input))
      fail("the resident parameter '{}' needs a buffer", name);
    if (link.output && uses[buffers.at(link.input).get()] > 1)
      fail("the run updates '{}', so its buffer cannot serve another parameter too", name);
  }
}

} // namespace

namespace detail {

struct ExecutableState {
  using Arguments = std::vector<std::shared_ptr<BufferState>>;

  ExecutableState(const Model &model, std::shared_ptr<DeviceState> device)
      : owner(std::move(device)), session(model, owner->options, owner->device),
        prepared(session.prepare({}, {})), signature(prepared.variant->segment) {}

  const std::string &nameOf(size_t input) const { return session.model().inputs()[input].name; }

  /// Checks the arguments, and adds those that were left out.
  void complete(Arguments &arguments) const {
    if (arguments.size() > signature.inputs.size())
      fail("expected at most {} arguments, found {}", signature.inputs.size(), arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::optional<TensorType> &type = signature.inputs[i].type;
      if (arguments[i]->owner != owner)
        fail("the buffer for '{}' is of another Device", nameOf(i));
      if (arguments[i]->type != type)
        fail("input '{}': expected {}, found {}", nameOf(i), type ? toString(*type) : "its default",
             toString(arguments[i]->type));
    }
    requireDistinct(arguments);
    for (size_t i = arguments.size(); i < signature.inputs.size(); ++i) {
      const auto &[type, isUpdated] = signature.inputs[i];
      if (type && !isUpdated)
        fail("missing input: '{}'", nameOf(i));
      arguments.push_back(type ? std::make_shared<BufferState>(owner, *type, owner->allocate(*type))
                               : nullptr);
    }
  }

  void requireDistinct(const Arguments &arguments) const {
    if (std::ranges::none_of(signature.inputs, &Signature::Input::isUpdated))
      return;
    std::vector<std::pair<const BufferState *, size_t>> uses(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      uses[i] = {arguments[i].get(), i};
    std::ranges::sort(uses);
    for (size_t i = 1; i < uses.size(); ++i)
      for (const size_t input : {uses[i - 1].second, uses[i].second})
        if (uses[i - 1].first == uses[i].first && signature.inputs[input].isUpdated)
          fail("the run updates '{}', so its buffer cannot serve another parameter too",
               nameOf(input));
  }

  /// An ordinary input's indices are checked on the host, so such a run waits for its arguments.
  void checkIndices(const Arguments &arguments) const {
    const frontend::Segment &segment = prepared.variant->segment;
    if (segment.indexChecks.empty())
      return;
    frontend::Bindings bindings{.inputs = segment.key.inputs};
    for (const frontend::Segment::IndexCheck &check : segment.indexChecks)
      if (const auto &buffer = arguments[check.source.index]->buffer)
        bindings.inputs[check.source.index] = buffer->read();
    segment.checkIndices(bindings);
  }

  /// Locks the variant, with its launcher made.
  std::unique_lock<std::mutex> lockLauncher() {
    session::Variant &variant = *prepared.variant;
    std::unique_lock lock(variant.mutex);
    if (!launcher) {
      requireStatic(variant);
      if (owner->gpu)
        launcher = std::make_unique<GpuLauncher>(variant, *owner->gpu);
      else
        launcher = makeTileLauncher(variant, *owner->device);
      seed = session::sessionSeed(session.options());
    }
    lastWasEnqueued = true;
    return lock;
  }

  /// The caller holds the device's lock.
  Launcher::Buffers launch(const Arguments &arguments) {
    const session::Variant &variant = *prepared.variant;
    const std::unique_lock lock = lockLauncher();
    checkIndices(arguments);
    const std::vector<Source> &sources = variant.segment.parameters;
    Launcher::Buffers parameters(sources.size());
    for (size_t i = 0; i < sources.size(); ++i)
      parameters[i] = sources[i].kind == Source::Kind::Input
                          ? arguments[sources[i].index]->buffer
                          : owner->upload(variant.segment.argument(
                                i, {.run = enqueued, .seed = seed ? *seed : session::drawSeed()}));
    for (const Signature::Output &output : signature.outputs)
      if (output.input)
        arguments[*output.input]->version = newVersion();
    ++enqueued;
    return launcher->launch(parameters);
  }

  /// Appends the arranged weights to the arguments, after arranging them again if what they come
  /// from has changed. The caller holds the device's lock.
  void addArranged(Arguments &arguments) {
    auto &[preparation, sources, versions, weights] = *arranged;
    if (const size_t own = signature.inputs.size() - preparation->signature.outputs.size();
        arguments.size() != own)
      fail("expected {} arguments, found {}", own, arguments.size());
    const auto versionOf = [&](size_t source) { return arguments[source]->version; };
    if (!std::ranges::equal(versions, sources, {}, {}, versionOf)) {
      Arguments all;
      for (const size_t source : sources)
        all.push_back(arguments[source]);
      all.insert(all.end(), weights.begin(), weights.end());
      preparation->complete(all);
      versions.clear();
      preparation->launch(all);
      weights.assign(all.begin() + std::ssize(sources), all.end());
      std::ranges::transform(sources, std::back_inserter(versions), versionOf);
    }
    arguments.insert(arguments.end(), weights.begin(), weights.end());
  }

  /// See PreparedWeights.hpp.
  struct Arranged {
    std::shared_ptr<ExecutableState> preparation;
    std::vector<size_t> sources;
    /// Those that the sources had when `weights` were made from them.
    std::vector<uint64_t> versions;
    Arguments weights;
  };

  std::shared_ptr<DeviceState> owner;
  quadrel::detail::SessionState session;
  quadrel::detail::SessionState::Run prepared;
  Signature signature;
  std::optional<Arranged> arranged;
  /// These are set by the first enqueue().
  std::unique_ptr<Launcher> launcher;
  std::optional<uint64_t> seed;
  uint64_t enqueued = 0;
  std::atomic<bool> lastWasEnqueued = false;
};

std::shared_ptr<ExecutableState> compile(const Model &model, std::shared_ptr<DeviceState> device) {
  for (const frontend::Port &output : frontEndOf(model).outputs())
    if (output.isSequence || output.isOptional)
      fail<Unsupported>("an Executable gives tensors alone, and output '{}' is a {}; use a Session",
                        output.name, output.typeName);
  return std::make_shared<ExecutableState>(model, std::move(device));
}

std::shared_ptr<ExecutableState> compileOverBuffers(const Model &model, const Donations &donations,
                                                    const std::shared_ptr<DeviceState> &device) {
  const Model whole = withResidentInputs(model, donations, device->gpu.has_value());
  const bool isOnOneGpu = device->gpu && device->options.devices <= 1;
  const std::optional<PreparedWeights> split =
      isOnOneGpu ? splitOffWeights(model, donations) : std::nullopt;
  if (!split)
    return compile(whole, device);
  auto executable = compile(withResidentInputs(split->rest, donations, true), device);
  executable->arranged = {compile(overBuffers(split->preparation), device), split->sources};
  return executable;
}

} // namespace detail

std::vector<Array> Executable::run(const Inputs &inputs, const Buffers &buffers) const {
  session::GivenBuffers given;
  for (const auto &[name, buffer] : buffers) {
    if (buffer.state_->owner != state_->owner)
      fail("the buffer for '{}' is of another Device", name);
    if (inputs.contains(name))
      fail("'{}' is given both an array and a buffer", name);
    if (!buffer.state_->buffer)
      fail("the buffer for '{}' is empty, and no resident parameter is", name);
    given[model().inputIndex(name)] = buffer.state_->buffer;
  }
  checkBuffers(model(), state_->session.plan(), given);

  const std::lock_guard lock(state_->owner->mutex);
  state_->lastWasEnqueued = false;
  for (const frontend::Port &output : frontEndOf(model()).outputs())
    if (output.overwrites)
      buffers.at(model().inputs()[*output.overwrites].name).state_->version = detail::newVersion();
  session::HostCall call;
  const std::vector<Data> outputs = state_->session.run(call, inputs, given);
  std::vector<Array> arrays;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (!frontEndOf(model()).outputs()[i].overwrites)
      arrays.push_back(outputs[i].tensor());
  return arrays;
}

std::vector<Buffer> Executable::enqueue(const std::vector<Buffer> &arguments) const {
  const Signature &signature = state_->signature;
  detail::ExecutableState::Arguments all;
  all.reserve(signature.inputs.size());
  for (const Buffer &argument : arguments)
    all.push_back(argument.state_);

  std::unique_lock lock(state_->owner->mutex);
  if (state_->arranged)
    state_->addArranged(all);
  state_->complete(all);
  detail::Launcher::Buffers made = state_->launch(all);
  lock.unlock();
  std::vector<Buffer> results;
  results.reserve(made.size());
  for (size_t i = 0; i < made.size(); ++i) {
    const Signature::Output &output = signature.outputs[i];
    results.push_back(Buffer(output.input ? all[*output.input]
                                          : std::make_shared<detail::BufferState>(
                                                state_->owner, output.type, std::move(made[i]))));
  }
  return results;
}

void Executable::enqueueAt(std::span<const std::uintptr_t> arguments,
                           std::span<const std::uintptr_t> results, std::uintptr_t stream) const {
  const frontend::Segment &segment = state_->prepared.variant->segment;
  if (!state_->owner->gpu)
    fail("addresses need a GPU, and this executable is on the simulator");
  if (segment.parameters.size() != segment.key.inputs.size() || !segment.indexChecks.empty() ||
      state_->arranged)
    fail<Unsupported>("only a function that a Builder made can be run at addresses");
  if (arguments.size() != segment.parameters.size() || results.size() != segment.outputs.size())
    fail("expected {} arguments and {} results, found {} and {}", segment.parameters.size(),
         segment.outputs.size(), arguments.size(), results.size());
  const std::unique_lock lock = state_->lockLauncher();
  auto &launcher = static_cast<detail::GpuLauncher &>(*state_->launcher);
  for (size_t i = 0; i < arguments.size(); ++i)
    launcher.setAddress(i, arguments[i], stream);
  launcher.enqueue(stream, results);
}

const Model &Executable::model() const { return state_->session.model(); }
int64_t Executable::compileCount() const { return state_->session.compileCount(); }

Report Executable::report() const {
  return state_->lastWasEnqueued ? state_->session.reportOf(state_->prepared)
                                 : state_->session.lastReport();
}

} // namespace quadrel::core
