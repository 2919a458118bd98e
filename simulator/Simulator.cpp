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

Simulator::Simulator(std::shared_ptr<const tile::Program> program, const Options &options)
    : program_(std::move(program)), options_(options), clock_(*program_),
      inputs_(program_->inputs.size()), isFresh_(inputs_.size()) {
  clock_.chargeAssumed(program_->steps);
  memory_ = options.memory == nullptr
                ? std::make_unique<TileMemory>(*program_)
                : std::make_unique<TileMemory>(*program_, options.memory, options.tileStride);
  runner_ = std::make_unique<SuperstepRunner>(*program_, *memory_, options.threads, options.cache);
  remotes_ = std::make_unique<RemoteMemory>(*program_, *memory_, *runner_);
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
    if (const auto &residence = program_->buffers[id].residence)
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
  const TensorType found{array.type(), array.shape()};
  if (found != program_->inputs.at(input))
    fail("input {} must be {}, and is {}", input, toString(program_->inputs[input]),
         toString(found));
  inputs_[input] = array;
  isFresh_[input] = true;
}

void Simulator::execute() {
  std::vector<Array> outputs;
  outputs.reserve(program_->outputs.size());
  for (const TensorType &type : program_->outputs)
    outputs.emplace_back(type.dtype, type.shape);
  begin(std::move(outputs));
  advance();
}

void Simulator::begin(std::vector<Array> outputs) {
  for (size_t input = 0; input < inputs_.size(); ++input)
    if (!inputs_[input] && program_->inputs[input].size() > 0)
      fail("input {} has not been written", input);
  outputs_ = std::move(outputs);
  clock_.reset();
  copiedBytes_ = 0;
  nextStep_ = 0;
}

const tile::OffChip *Simulator::advance() {
  while (nextStep_ < std::ssize(program_->steps)) {
    const tile::Step &step = program_->steps[nextStep_++];
    run(step);
    if (const auto *offChip = std::get_if<tile::OffChip>(&step.action);
        offChip != nullptr && offChip->kind == tile::OffChip::Kind::Meet)
      return offChip;
  }
  return nullptr;
}

void Simulator::readState(size_t output, Array &array) const {
  if (const tile::HostStream *state = tile::stateStreamOf(*program_, true))
    for (const tile::HostCopy &copy : state->copies)
      if (std::cmp_equal(copy.port, output))
        copy.transfer->pull(0, array.data(), memory_->blocksOf(copy.buffer).data());
}

Array Simulator::read(size_t output) { return outputs_.at(output); }

void Simulator::stream(const tile::HostStream &stream) {
  for (const tile::HostCopy &copy : stream.copies) {
    if (stream.toHost && !stream.isState)
      copy.transfer->pull(0, outputs_[copy.port].data(), memory_->blocksOf(copy.buffer).data());
    else if (!stream.toHost && (!stream.isState || isFresh_[copy.port]))
      runner_->scatter(inputs_[copy.port]->data(), *copy.transfer, copy.buffer);
  }
  if (stream.isState)
    isFresh_.assign(isFresh_.size(), false);
}

bool Simulator::decide(const tile::Step &step, tile::BufferId predicate) {
  clock_.charge(step);
  return *memory_->blocksOf(predicate).front() != std::byte{0};
}

void Simulator::run(const std::vector<tile::Step> &steps) {
  for (const tile::Step &step : steps)
    run(step);
}

void Simulator::run(const tile::Step &step) {
  checkInterrupt();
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
                          remotes_->run(offChip, nextStep_ - 1);
                        },
                        [&](const tile::Branch &branch) {
                          run(decide(step, branch.predicate) ? branch.thenSteps : branch.elseSteps);
                        },
                        [&](const tile::Loop &loop) {
                          while (decide(step, loop.predicate))
                            run(loop.body);
                        }},
             step.action);
  const auto *host = std::get_if<tile::HostStream>(&step.action);
  if (options_.poison && (host == nullptr || !host->isState))
    for (const tile::BufferId buffer : step.released)
      memory_->poison(buffer);
}

} // namespace quadrel::simulator
