#include "simulator/SystemSimulator.hpp"

#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "lib/tile/Measure.hpp"
#include "simulator/RemoteMemory.hpp"

#include <cstring>
#include <utility>

namespace quadrel::simulator {
namespace {

using Bytes = runtime::Transport::Bytes;

/// Messages have the tags below it.
constexpr int mergeTag = runtime::Transport::maxTag;

/// Without it, every run takes the steps that were assumed.
bool hasControlFlow(const tile::Program &program) {
  return std::ranges::any_of(program.steps, [](const tile::Step &step) {
    return std::holds_alternative<tile::Branch>(step.action) ||
           std::holds_alternative<tile::Loop>(step.action);
  });
}

/// The chips at the other end of a message: one, or the members of a group of replicas. A replica
/// has `each` chips. The last move of a meeting of replicas brings a message in.
Axes peersOf(int64_t chip, int64_t each, const tile::Remote &message, const tile::OffChip &meeting,
             const tile::Program &program) {
  if (message.replicaStride == 0)
    return {chip - (chip % each) + message.peer};
  const int64_t stride = message.replicaStride * each;
  Axes peers(program.remotes[meeting.moves.back().remote].layout.axes[1].size);
  for (int64_t member = 0; member < std::ssize(peers); ++member)
    peers[member] = chip + ((member - (chip / stride % std::ssize(peers))) * stride);
  return peers;
}

/// What goes to one of those chips.
Bytes partFor(int64_t member, const tile::Remote &message, Bytes &bytes) {
  if (message.replicaStride == 0)
    return std::exchange(bytes, {});
  const Shape shape = message.layout.shape();
  const int64_t run = shape[2] * sizeOf(message.type);
  Bytes part;
  for (int64_t outer = 0; outer < shape[0]; ++outer) {
    const auto first = bytes.begin() + (((outer * shape[1]) + (member % shape[1])) * run);
    part.insert(part.end(), first, first + run);
  }
  return part;
}

/// The message of which each of those chips sent a part. It is short if one of them is.
Bytes joined(std::vector<Bytes> parts, const tile::Remote &message) {
  if (message.replicaStride == 0)
    return std::move(parts.front());
  const Shape shape = message.layout.shape();
  const int64_t run = shape[2] * sizeOf(message.type);
  Bytes bytes;
  for (int64_t outer = 0; outer < shape[0]; ++outer)
    for (const Bytes &part : parts)
      if (std::ssize(part) == shape[0] * run)
        bytes.insert(bytes.end(), part.begin() + (outer * run), part.begin() + ((outer + 1) * run));
  return bytes;
}

} // namespace

SystemSimulator::SystemSimulator(std::shared_ptr<const tile::System> system, Report described,
                                 const Options &options, runtime::Transport *job)
    : system_(std::move(system)), job_(job), report_(std::move(described)),
      bindings_(system_->chips.front(),
                system_->training ? system_->training->inputs : system_->chips.front().inputs,
                job) {
  report_.requireFit();
  if (job_ != nullptr)
    job_->requireDevices(system_->target.devices);
  const int64_t each = std::ssize(system_->chips);
  const int64_t replicas = system_->training ? system_->sharding.replicas : 1;
  for (int64_t chip = 0; chip < each * replicas; ++chip) {
    const tile::Program &program = programOf(chip);
    if (job_ == nullptr || rankOf(chip) == job_->rank())
      chips_.try_emplace(chip, std::shared_ptr<const tile::Program>(system_, &program), options);
    if (chip < each)
      prices_.push_back(chips_.contains(chip) ? chips_.at(chip).clock().prices()
                                              : tile::assumedPrices(program));
    if (replicas > 1 && chips_.contains(chip))
      chips_.at(chip).write(program.inputs.size() - 1,
                            arrayOf({DType::I32, {1}}, std::vector{chip / each}));
    bindings_.addChip(chip, job_ == nullptr ? 0 : rankOf(chip), program, options.guardPages,
                      portionsOf(chip));
  }
  // No chip alone knows which side of a branch is the dearer for all.
  if (system_->chips.size() > 1 && std::ranges::any_of(system_->chips, hasControlFlow))
    prices_ = tile::assumedPrices(*system_);
}

int SystemSimulator::rankOf(int64_t chip) const {
  return job_->rankOf(chip, system_->target.devices);
}

const tile::Program &SystemSimulator::programOf(int64_t chip) const {
  return system_->chips[chip % std::ssize(system_->chips)];
}

std::vector<Portion> SystemSimulator::portionsOf(int64_t chip) const {
  std::vector<Portion> portions;
  if (system_->training && system_->sharding.replicas > 1)
    for (const int64_t period : system_->training->periods)
      portions.push_back({period, chip / std::ssize(system_->chips), system_->sharding.replicas});
  return portions;
}

void SystemSimulator::write(size_t input, const Array &array) {
  if (const TensorType found{array.type(), array.shape()};
      system_->training && found != system_->training->inputs.at(input))
    fail("input {} must be {}, and is {}", input, toString(system_->training->inputs[input]),
         toString(found));
  for (auto &[number, chip] : chips_) {
    const std::vector<Portion> portions = portionsOf(number);
    chip.write(input, portions.empty()
                          ? array
                          : portions[input].of(array, programOf(number).inputs[input].shape));
  }
}

void SystemSimulator::bind(size_t parameter, std::shared_ptr<runtime::Buffer> buffer) {
  bindings_.bind(parameter, buffer);
}

void SystemSimulator::execute() {
  bindings_.prepare(
      [&](const Shard &shard, Blocks blocks) { chips_.at(shard.chip).attach(shard.home, blocks); });
  outputs_.clear();
  outputs_ = makeOutputs(system_->chips.front());

  // The chips that wait at each meeting, by its trips and then its number. In that order all the
  // chips of the first have arrived, and all ranks take their meetings alike.
  std::map<Axes, std::map<int64_t, const tile::OffChip *>> waiting;
  const auto advance = [&](int64_t chip) {
    if (const tile::Step *step = chips_.at(chip).advance()) {
      const auto *meeting = &std::get<tile::OffChip>(step->action);
      Axes when = chips_.at(chip).trips();
      when.push_back(meeting->number);
      waiting[when][chip] = meeting;
    }
  };
  for (auto &[number, chip] : chips_) {
    chip.begin(outputs_);
    advance(number);
  }
  while (!waiting.empty()) {
    const auto meetings = std::move(waiting.extract(waiting.begin()).mapped());
    meet(meetings);
    for (const auto &[chip, meeting] : meetings)
      advance(chip);
  }
  for (Array &output : outputs_)
    merge(output, "gather of the outputs");
  sharePrices();
}

void SystemSimulator::meet(const std::map<int64_t, const tile::OffChip *> &meetings) {
  const int64_t each = std::ssize(system_->chips);
  // By sender, receiver and tag. Every rank sends and receives in that order.
  std::map<std::array<int64_t, 3>, Bytes> messages;
  for (const auto &[chip, meeting] : meetings)
    for (const tile::Move &move : meeting->moves) {
      const tile::Remote &message = programOf(chip).remotes[move.remote];
      const Axes peers = peersOf(chip, each, message, *meeting, programOf(chip));
      Bytes bytes = move.outgoing ? chips_.at(chip).remotes().take(move.remote) : Bytes();
      for (int64_t member = 0; member < std::ssize(peers); ++member)
        if (!move.outgoing)
          messages.try_emplace({peers[member], chip, message.tag});
        else if (!bytes.empty())
          messages[{chip, peers[member], message.tag}] = partFor(member, message, bytes);
    }
  for (auto &[key, bytes] : messages)
    if (!chips_.contains(key[1]))
      job_->send(rankOf(key[1]), static_cast<int>(key[2]), std::move(bytes));
  for (auto &[key, bytes] : messages)
    if (const auto [from, to, tag] = key; !chips_.contains(from))
      bytes = job_->receive(rankOf(from), static_cast<int>(tag),
                            {meetings.at(to)->collective, meetings.at(to)->number});
  for (const auto &[chip, meeting] : meetings)
    for (const tile::Move &move : meeting->moves) {
      if (move.outgoing)
        continue;
      const tile::Remote &message = programOf(chip).remotes[move.remote];
      std::vector<Bytes> parts;
      for (const int64_t peer : peersOf(chip, each, message, *meeting, programOf(chip)))
        parts.push_back(std::move(messages.at({peer, chip, message.tag})));
      chips_.at(chip).remotes().receive(move, joined(std::move(parts), message));
    }
}

void SystemSimulator::merge(Array &array, std::string_view what) {
  if (job_ == nullptr || array.size() == 0)
    return;
  const runtime::Transport::Label label{what, merges_++};
  Bytes bytes(array.data(), array.data() + (array.size() * sizeOf(array.type())));
  if (job_->rank() > 0)
    job_->send(0, mergeTag, bytes);
  for (int rank = 1; job_->rank() == 0 && rank < job_->size(); ++rank) {
    const Bytes part = job_->receive(rank, mergeTag, label);
    for (size_t i = 0; i < std::min(part.size(), bytes.size()); ++i)
      bytes[i] |= part[i];
  }
  std::ranges::copy(job_->broadcast(0, std::move(bytes), label), array.data());
}

// A step costs the same on every rank, so they need only tell one another how often it ran.
void SystemSimulator::sharePrices() {
  if (!std::ranges::any_of(system_->chips, hasControlFlow))
    return;
  Axes times;
  for (int64_t chip = 0; chip < std::ssize(prices_); ++chip) {
    const bool isOwn = chips_.contains(chip);
    if (isOwn)
      prices_[chip] = chips_.at(chip).clock().prices();
    for (size_t step = 0; job_ != nullptr && step < prices_[chip].size(); ++step)
      times.push_back(isOwn ? prices_[chip][step].times : 0);
  }
  if (times.empty())
    return;
  Array all(DType::I64, {std::ssize(times)});
  std::memcpy(all.data(), times.data(), times.size() * sizeof(int64_t));
  merge(all, "gather of the clocks");
  int64_t next = 0;
  for (std::vector<tile::Clock::Price> &prices : prices_)
    for (tile::Clock::Price &price : prices)
      price.times = Scalar::at(all, next++).integer();
}

Array SystemSimulator::read(size_t output) { return outputs_.at(output); }

Report SystemSimulator::report() const {
  Report report = report_;
  tile::describeTime(*system_, prices_, report);
  return report;
}

} // namespace quadrel::simulator
