#include "simulator/SystemSimulator.hpp"

#include "lib/tile/Measure.hpp"
#include "simulator/RemoteMemory.hpp"

#include <cstring>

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

} // namespace

SystemSimulator::SystemSimulator(std::shared_ptr<const tile::System> system, Report described,
                                 const Options &options, runtime::Transport *job)
    : system_(std::move(system)), job_(job), report_(std::move(described)),
      bindings_(system_->chips.front(), job) {
  tile::requireFit(report_);
  if (job_ != nullptr)
    job_->requireDevices(system_->target.devices);
  for (int64_t chip = 0; chip < std::ssize(system_->chips); ++chip) {
    const tile::Program &program = system_->chips[chip];
    if (job_ == nullptr || rankOf(chip) == job_->rank())
      chips_.try_emplace(chip, std::shared_ptr<const tile::Program>(system_, &program), options);
    prices_.push_back(chips_.contains(chip) ? chips_.at(chip).clock().prices()
                                            : tile::assumedPrices(program));
    bindings_.addChip(chip, job_ == nullptr ? 0 : rankOf(chip), program, options.guardPages);
  }
  // No chip alone knows which side of a branch is the dearer for all.
  if (system_->chips.size() > 1 && std::ranges::any_of(system_->chips, hasControlFlow))
    prices_ = tile::assumedPrices(*system_);
}

int SystemSimulator::rankOf(int64_t chip) const {
  return job_->rankOf(chip, system_->target.devices);
}

void SystemSimulator::write(size_t input, const Array &array) {
  for (auto &[number, chip] : chips_)
    chip.write(input, array);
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
    if (const tile::OffChip *meeting = chips_.at(chip).advance()) {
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
  std::map<int64_t, Bytes> local;
  for (const auto &[chip, meeting] : meetings)
    for (const tile::Move &move : meeting->moves) {
      Bytes bytes = move.outgoing ? chips_.at(chip).remotes().take(move.remote) : Bytes();
      if (bytes.empty())
        continue;
      const tile::Remote &message = system_->chips[chip].remotes[move.remote];
      if (chips_.contains(message.peer))
        local[message.tag] = std::move(bytes);
      else
        job_->send(rankOf(message.peer), static_cast<int>(message.tag), std::move(bytes));
    }
  for (const auto &[chip, meeting] : meetings)
    for (const tile::Move &move : meeting->moves) {
      if (move.outgoing)
        continue;
      const tile::Remote &message = system_->chips[chip].remotes[move.remote];
      chips_.at(chip).remotes().receive(
          move, chips_.contains(message.peer)
                    ? std::move(local.at(message.tag))
                    : job_->receive(rankOf(message.peer), static_cast<int>(message.tag),
                                    {meeting->collective, meeting->number}));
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
