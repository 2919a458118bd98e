#include "simulator/Simulator.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/System.hpp"
#include "simulator/ListedMoves.hpp"
#include "simulator/RemoteMemory.hpp"
#include "simulator/VertexRunner.hpp"

#include <cstring>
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
    : program_(std::move(program)), options_(options), cursor_(*program_, *this),
      inputs_(program_->inputs.size()), bindings_(*program_, program_->inputs, nullptr) {
  bindings_.addChip(0, 0, *program_, options.guardPages);
  memory_ = std::make_unique<TileMemory>(*program_, options.guardPages, options.poison);
  if (program_->mapping)
    vertices_ = std::make_unique<VertexRunner>(*program_, *memory_, options.cache);
  else
    cursor_.clock.chargeAssumed(program_->steps);
  runner_ = std::make_unique<SuperstepRunner>(*program_, *memory_, options.threads, options.cache);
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

void Simulator::begin(std::vector<Array> outputs, size_t entry) {
  for (size_t input = 0; input < inputs_.size(); ++input)
    if (!inputs_[input] && program_->inputs[input].size() > 0 &&
        program_->roles[input] == ir::ParameterRole::Input)
      fail("input {} has not been written", input);
  outputs_ = std::move(outputs);
  copiedBytes_ = 0;
  unchargedBytes_ = 0;
  remotes_->takeCopiedBytes();
  cursor_.begin(entry);
}

const tile::Step *Simulator::advance() {
  const tile::Step *step = cursor_.advance();
  if (step == nullptr && options_.checkBytes)
    requireChargedBytes();
  return step;
}

void Simulator::move(const tile::ListedExchange &exchange, std::byte *buffer) {
  runListed(exchange, *memory_, buffer);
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

Scalar Simulator::readPredicate(tile::BufferId buffer, DType type) {
  Scalar value{type};
  std::memcpy(&value.bits, memory_->blockOf(buffer, 0), sizeOf(type));
  return value;
}

void Simulator::run(const tile::Superstep &step) {
  if (step.listed)
    copiedBytes_ += runListed(*step.listed, *memory_);
  if (step.computeSet)
    vertices_->run(*step.computeSet);
  if (!step.listed && !step.computeSet)
    copiedBytes_ += runner_->run(step);
}

// Listed data is moved on and off the chip by whoever serves the step's request.
void Simulator::take(const tile::Step &step) {
  // A Wait may stand among the steps of a later statement.
  const auto *offChip = std::get_if<tile::OffChip>(&step.action);
  const bool isWait = offChip != nullptr && offChip->kind == tile::OffChip::Kind::Wait;
  if (options_.poison && !isWait && std::exchange(statement_, step.statement) != step.statement)
    memory_->poisonScratch();
  if (const auto *superstep = std::get_if<tile::Superstep>(&step.action)) {
    run(*superstep);
  } else if (const auto *host = std::get_if<tile::HostStream>(&step.action)) {
    if (step.request < 0)
      stream(*host);
  } else if (offChip->moves.empty() || !offChip->moves.front().listed) {
    unchargedBytes_ -= isWait ? 0 : offChip->bytes();
    remotes_->run(*offChip);
  }
}

void Simulator::release(const tile::Step &step) {
  if (options_.poison)
    for (const tile::BufferId buffer : step.released)
      memory_->poison(buffer);
  if (const std::optional<int64_t> index = cursor_.outermostStep())
    remotes_->releaseAfter(*index);
}

} // namespace quadrel::simulator
