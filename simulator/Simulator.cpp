#include "simulator/Simulator.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "lib/support/Overloaded.hpp"
#include "lib/tile/System.hpp"
#include "simulator/RemoteMemory.hpp"

#include <map>
#include <utility>

namespace quadrel::simulator {

std::vector<Array> makeOutputs(const tile::Program &program) {
  std::vector<Array> outputs;
  outputs.reserve(program.outputs.size());
  for (const TensorType &type : program.outputs)
    outputs.emplace_back(type.dtype,
                         program.updates.contains(std::ssize(outputs)) ? Shape{0} : type.shape);
  return outputs;
}

Simulator::Simulator(std::shared_ptr<const tile::Program> program, const Options &options)
    : program_(std::move(program)), options_(options), clock_(*program_),
      inputs_(program_->inputs.size()), bindings_(*program_, program_->inputs, nullptr) {
  bindings_.addChip(0, 0, *program_, options.guardPages);
  clock_.chargeAssumed(program_->steps);
  memory_ = options.memory == nullptr
                ? std::make_unique<TileMemory>(*program_, options.guardPages)
                : std::make_unique<TileMemory>(*program_, options.memory, options.tileStride);
  runner_ = std::make_unique<SuperstepRunner>(*program_, *memory_, options.threads,
                                              options.poison || options.guardPages, options.cache);
  remotes_ = std::make_unique<RemoteMemory>(*program_, *memory_, *runner_, options.poison);
  if (options_.poison)
    memory_->poisonTemporaries();
  loadWeights();
  memory_->allowHugePages();
}

Simulator::~Simulator() = default;

void Simulator::loadWeights() {
  // A weight may be in many parts, and is prepared once for all of them.
  std::map<ir::ValueId, std::pair<std::vector<tile::BufferId>, std::vector<size_t>>> parts;
  for (tile::BufferId id = 0; id < std::ssize(program_->buffers); ++id)
    if (const auto &residence = program_->buffers[id].residence; residence && residence->load)
      parts[residence->prepared].first.push_back(id);
  for (size_t id = 0; id < program_->remotes.size(); ++id)
    if (program_->remotes[id].kind == tile::Remote::Kind::Weight)
      parts[program_->remotes[id].prepared].second.push_back(id);
  for (const auto &[value, places] : parts) {
    const Array array = ir::evaluateConstant(*program_->preparation, value);
    for (const tile::BufferId id : places.first)
      runner_->scatter(array.data(), *program_->buffers[id].residence.value().load, id);
    for (const size_t id : places.second)
      remotes_->load(id, array);
  }
}

void Simulator::write(size_t input, const Array &array) {
  if (bindings_.takesBuffer(input))
    fail("parameter {} takes a buffer, and no array", input);
  const TensorType found{array.type(), array.shape()};
  if (found != program_->inputs.at(input))
    fail("input {} must be {}, and is {}", input, toString(program_->inputs[input]),
         toString(found));
  inputs_[input] = array;
}

void Simulator::bind(size_t parameter, std::shared_ptr<runtime::Buffer> buffer) {
  bindings_.bind(parameter, buffer);
}

void Simulator::attach(const tile::Home &home, Blocks blocks) {
  if (home.isStreamed)
    remotes_->attach(home.place, blocks.base);
  else
    memory_->attach(home.place, blocks);
}

void Simulator::execute() {
  bindings_.prepare([&](const Shard &shard, Blocks blocks) { attach(shard.home, blocks); });
  begin(makeOutputs(*program_));
  advance();
}

void Simulator::begin(std::vector<Array> outputs) {
  for (size_t input = 0; input < inputs_.size(); ++input)
    if (!inputs_[input] && program_->inputs[input].size() > 0 &&
        program_->roles[input] == ir::ParameterRole::Input)
      fail("input {} has not been written", input);
  outputs_ = std::move(outputs);
  clock_.reset();
  copiedBytes_ = 0;
  unchargedBytes_ = 0;
  remotes_->takeCopiedBytes();
  frames_ = {{&program_->steps}};
}

const tile::OffChip *Simulator::advance() {
  while (!frames_.empty()) {
    checkInterrupt();
    Frame &frame = frames_.back();
    if (frame.next == std::ssize(*frame.steps)) {
      endFrame();
      continue;
    }
    const tile::Step &step = (*frame.steps)[frame.next++];
    start(step);
    if (const auto *offChip = std::get_if<tile::OffChip>(&step.action);
        offChip != nullptr && offChip->kind == tile::OffChip::Kind::Meet)
      return offChip;
  }
  if (options_.checkBytes)
    requireChargedBytes();
  return nullptr;
}

Axes Simulator::trips() const {
  Axes trips;
  for (const Frame &frame : std::span(frames_).subspan(1))
    if (const auto *loop = std::get_if<tile::Loop>(&frame.control->action))
      trips.insert(trips.end(), {loop->number, frame.trip});
  return trips;
}

void Simulator::requireChargedBytes() {
  if (copiedBytes() != chargedBytes())
    fail<Error>("internal error: exchanges copied {} bytes, and were charged for {}", copiedBytes(),
                chargedBytes());
  if (const int64_t bytes = unchargedBytes_ + remotes_->takeCopiedBytes(); bytes != 0)
    fail<Error>(
        "internal error: transfers off the chip copied {} bytes more than they were charged",
        bytes);
}

Array Simulator::read(size_t output) { return outputs_.at(output); }

void Simulator::stream(const tile::HostStream &stream) {
  for (const tile::HostCopy &copy : stream.copies)
    unchargedBytes_ +=
        stream.toHost ? copy.transfer->pull(0, outputs_[copy.port].data(),
                                            memory_->blocksOf(copy.buffer).data())
                      : runner_->scatter(inputs_[copy.port]->data(), *copy.transfer, copy.buffer);
  unchargedBytes_ -= stream.bytes();
}

bool Simulator::decide(const tile::Step &step, tile::BufferId predicate) {
  clock_.charge(step);
  return *memory_->blocksOf(predicate).front() != std::byte{0};
}

void Simulator::start(const tile::Step &step) {
  const size_t depth = frames_.size();
  std::visit(Overloaded{[&](const tile::Superstep &superstep) {
                          clock_.charge(step);
                          copiedBytes_ += runner_->run(superstep);
                        },
                        [&](const tile::HostStream &host) {
                          clock_.charge(step);
                          stream(host);
                        },
                        [&](const tile::OffChip &offChip) {
                          clock_.charge(step);
                          if (offChip.kind != tile::OffChip::Kind::Wait)
                            unchargedBytes_ -= offChip.bytes();
                          remotes_->run(offChip);
                        },
                        [&](const tile::Branch &branch) {
                          const bool isTrue = decide(step, branch.predicate);
                          frames_.push_back(
                              {isTrue ? &branch.thenSteps : &branch.elseSteps, &step});
                        },
                        [&](const tile::Loop &loop) {
                          if (decide(step, loop.predicate))
                            frames_.push_back({&loop.body, &step});
                        }},
             step.action);
  if (frames_.size() == depth)
    release(step);
}

void Simulator::endFrame() {
  Frame &frame = frames_.back();
  const tile::Step *control = frame.control;
  const auto *loop = control == nullptr ? nullptr : std::get_if<tile::Loop>(&control->action);
  if (loop != nullptr && decide(*control, loop->predicate)) {
    frame.next = 0;
    ++frame.trip;
    return;
  }
  frames_.pop_back();
  if (control != nullptr)
    release(*control);
}

void Simulator::release(const tile::Step &step) {
  if (options_.poison)
    for (const tile::BufferId buffer : step.released)
      memory_->poison(buffer);
  if (frames_.size() == 1)
    remotes_->releaseAfter(frames_.front().next - 1);
}

} // namespace quadrel::simulator
