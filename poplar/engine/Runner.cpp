#include "poplar/engine/Runner.hpp"

#include "lib/storage/Encoding.hpp"
#include "lib/support/Overloaded.hpp"
#include "poplar/engine/Print.hpp"
#include "poplar/engine/Reports.hpp"
#include "simulator/NonFinite.hpp"

#include <ostream>

namespace quadrel::mapped {

Runner::Runner(const Executable &executable, std::vector<std::unique_ptr<Chip>> chips,
               detail::Streams &streams, const Peers &peers)
    : executable_(executable), program_(executable.running()), chips_(std::move(chips)),
      streams_(streams), peers_(peers), traps_(executable.replicas) {
  for (std::uint32_t replica = 0; replica < executable.replicas; ++replica) {
    if (!peers.has(replica))
      continue;
    serve(request::SetTraps{executable.traps}, replica);
    write(program_.initial, replica, executable.initialBytes.data());
    for (const Port &port : program_.replicaIndices)
      write(port, replica, reinterpret_cast<const std::byte *>(&replica));
  }
}

void Runner::write(const Port &port, int64_t replica, const std::byte *from) {
  for (size_t own = 0; own < port.chips.size() && peers_.has(replica); ++own)
    if (port.chips[own])
      chips_[(replica * program_.chipsPerReplica) + own]->write(*port.chips[own], from);
}

void Runner::read(const Port &port, int64_t replica, std::byte *to) {
  for (size_t own = 0; own < port.chips.size() && peers_.has(replica); ++own)
    if (port.chips[own])
      chips_[(replica * program_.chipsPerReplica) + own]->read(*port.chips[own], to);
}

Array Runner::read(const Port &port, int64_t replica) {
  Array array(port.type.dtype, port.type.shape);
  read(port, replica, array.data());
  return array;
}

void Runner::run(size_t program, std::ostream &printed) {
  peers_.requireSame("the program to run", std::to_string(program));
  printed_ = &printed;
  replicas_.assign(executable_.replicas, {});
  for (int64_t chip = 0; chip < std::ssize(chips_); ++chip)
    if (chips_[chip]) {
      chips_[chip]->begin(program);
      replicas_[chip / program_.chipsPerReplica].ready.push_back(chip);
    }
  for (sequence_ = 0;; ++sequence_) {
    news_ = {};
    Party all;
    for (int64_t replica = 0; replica < executable_.replicas; ++replica) {
      if (!peers_.has(replica))
        continue;
      const Party own = advance(replica);
      const tile::Step *step = own.empty() ? nullptr : own.front().second;
      news_.places[replica] = {step != nullptr ? step->request : -1,
                               step != nullptr ? step->op : -1};
      all.insert(all.end(), own.begin(), own.end());
    }
    if (peers_.areSeveral())
      tradeNews(all.empty());
    requireAgreement();
    if (all.empty())
      break;
    passMessages(all);
  }
  if (executable_.countsCycles)
    earlierCycles_ += cyclesSoFar(0);
}

void Runner::tradeNews(bool hasEnded) {
  for (int64_t chip = 0; hasEnded && chip < std::ssize(chips_); ++chip)
    if (chips_[chip])
      for (const tile::Clock::Price &price : chips_[chip]->clock().prices())
        news_.times[chip].push_back(price.times);
  for (const std::string &text : peers_.trade(encode(news_), sequence_)) {
    const News other = decode<News>(text);
    news_.places.insert(other.places.begin(), other.places.end());
    for (const News::Output &output : other.outputs)
      streams_.copy(output.stream, output.replica, true, [&](std::byte *elements) {
        std::ranges::copy(std::as_bytes(std::span(output.bytes)), elements);
      });
    for (const auto &[chip, times] : other.times) {
      std::vector<tile::Clock::Price> &prices = otherPrices_[chip];
      if (prices.empty())
        prices = tile::Clock(program_.system->chips[chip]).prices();
      for (size_t step = 0; step < prices.size(); ++step)
        prices[step].times = times.at(step);
    }
  }
}

void Runner::requireAgreement() const {
  using Place = std::array<int64_t, 2>;
  const auto requestAt = [&](const Place &place) {
    return place[0] < 0 ? nullptr : program_.requests.at(place[0]).get();
  };
  const auto describe = [&](const Place &place) {
    return place[0] < 0 ? "has ended" : "waits at '" + program_.system->ops.at(place[1]).name + "'";
  };
  const Place &first = news_.places.at(0);
  for (const auto &[replica, place] : news_.places)
    if (requestAt(place) != requestAt(first))
      fail<RunError>("the replicas disagree on copy {} between them in this run: replica 0 {}, and "
                     "replica {} {}",
                     sequence_, describe(first), replica, describe(place));
}

const Request *Runner::requestOf(const Party &party) const {
  return party.empty() ? nullptr : program_.requests[party.front().second->request].get();
}

// Every chip takes its requests in order, so all the chips of the earliest have come to it.
Runner::Party Runner::advance(int64_t replica) {
  Replica &own = replicas_[replica];
  while (true) {
    for (const int64_t chip : std::exchange(own.ready, {})) {
      if (const tile::Step *step = chips_[chip]->advance()) {
        Axes when = chips_[chip]->trips();
        when.push_back(step->request);
        own.waiting[when].emplace_back(chip, step);
      } else {
        chips_[chip]->wait();
      }
    }
    if (own.waiting.empty())
      return {};
    Party party = std::move(own.waiting.extract(own.waiting.begin()).mapped());
    for (const auto &[chip, step] : party)
      own.ready.push_back(chip);
    const Request &request = *requestOf(party);
    if (const auto *messages = std::get_if<request::Messages>(&request);
        messages != nullptr && messages->isCollective)
      return party;
    std::visit(Overloaded{[&](const request::Messages &) { passMessages(party); },
                          [](const request::GpuCall &) {},
                          [&](const auto &other) { this->serve(other, replica); }},
               request);
  }
}

void Runner::passMessages(const Party &party) {
  // By sender, receiver and tag. All are sent before any is received, by every rank in that order.
  std::map<std::array<int64_t, 3>, std::pair<Message, const tile::Move *>> messages;
  const auto forEachMove = [&](const auto &visit) {
    for (const auto &[chip, step] : party)
      for (const tile::Move &move : std::get<tile::OffChip>(step->action).moves) {
        const tile::Remote &remote = program_.system->chips[chip].remotes[move.remote];
        auto &[message, anyMove] =
            messages[move.outgoing ? std::array{chip, remote.peer, remote.tag}
                                   : std::array{remote.peer, chip, remote.tag}];
        anyMove = &move;
        visit(*chips_[chip], move, message);
      }
  };
  forEachMove([](Chip &chip, const tile::Move &move, Message &message) {
    if (move.outgoing)
      message = chip.send(move);
  });
  std::vector<Peers::Delivery> outgoing;
  std::vector<Peers::Delivery> incoming;
  for (auto &[key, entry] : messages)
    if (auto &[message, move] = entry; !chips_[key[1]])
      outgoing.push_back({&message, key[1] / program_.chipsPerReplica});
    else if (!chips_[key[0]])
      incoming.push_back({&message, key[0] / program_.chipsPerReplica,
                          move->listed ? move->listed->bufferBytes : 0});
  peers_.deliver(outgoing, incoming, sequence_);
  forEachMove([](Chip &chip, const tile::Move &move, Message &message) {
    if (!move.outgoing)
      chip.receive(move, std::move(message));
  });
}

void Runner::serve(const request::Stream &copy, int64_t replica) {
  streams_.copy(copy.stream, static_cast<Index>(replica), copy.toHost, [&](std::byte *elements) {
    copy.toHost ? read(copy.port, replica, elements) : write(copy.port, replica, elements);
    if (copy.toHost && peers_.areSeveral())
      news_.outputs.push_back(
          {copy.stream, static_cast<Index>(replica),
           std::string(reinterpret_cast<const char *>(elements), copy.port.type.byteSize())});
  });
}

void Runner::serve(const request::Remote &copy, int64_t replica) {
  const Array rows = copy.rows ? read(*copy.rows, replica) : Array(DType::I32, {0});
  const auto rowAt = [&](int64_t i) {
    return streams_.row(copy.buffer, copy.rows ? Scalar::at(rows, i).integer() : 0, replica);
  };
  if (rows.size() <= 1)
    return copy.stores ? read(copy.port, replica, rowAt(0).data())
                       : write(copy.port, replica, rowAt(0).data());
  std::vector<std::byte> bytes(copy.port.type.byteSize());
  if (copy.stores)
    read(copy.port, replica, bytes.data());
  for (int64_t i = 0; i < rows.size(); ++i) {
    const std::span row = rowAt(i);
    const std::span own = std::span(bytes).subspan(i * row.size(), row.size());
    std::ranges::copy(copy.stores ? own : row, (copy.stores ? row : own).begin());
  }
  if (!copy.stores)
    write(copy.port, replica, bytes.data());
}

void Runner::serve(const request::Print &print, int64_t replica) {
  const std::string prefix = executable_.replicas > 1 ? fmt::format("[{}] ", replica) : "";
  *printed_ << prefix + detail::tensorText(print.title, read(print.port, replica), print.format)
            << std::flush;
}

void Runner::serve(const request::Timer &timer, int64_t replica) {
  Axes &timers = replicas_[replica].timers;
  int64_t cycles = cyclesSoFar(replica);
  if (timer.kind == request::Timer::Kind::Begin)
    return timers.push_back(cycles);
  if (timer.kind == request::Timer::Kind::End) {
    // The barrier that ends the body is no part of it.
    cycles -= timers.back() + program_.system->target.syncCycles;
    timers.pop_back();
  } else {
    cycles += earlierCycles_;
  }
  write(timer.result, replica, reinterpret_cast<const std::byte *>(&cycles));
}

void Runner::serve(const request::Abort &abort, int64_t replica) {
  for (int64_t own = 0; own < program_.chipsPerReplica; ++own)
    chips_[(replica * program_.chipsPerReplica) + own]->wait();
  fail<RunError>("the program aborted{}{}", abort.message.empty() ? "" : ": ", abort.message);
}

void Runner::serve(const request::SetTraps &set, int64_t replica) {
  traps_[replica] = set.traps;
  for (int64_t own = 0; own < program_.chipsPerReplica; ++own)
    chips_[(replica * program_.chipsPerReplica) + own]->setTraps(set.traps);
}

// Nothing tells which of the two made an infinity, so it is trapped only if both are.
void Runner::serve(const request::CheckFloats &check, int64_t replica) {
  const tile::Traps &traps = traps_[replica];
  bool &wereFinite = replicas_[replica].wereFinite;
  if (!traps.any() || (check.isAfter && !wereFinite))
    return;
  simulator::NonFiniteKinds kinds;
  for (const Port &port : check.ports)
    kinds = simulator::nonFiniteKindsOf(read(port, replica), kinds);
  wereFinite = !kinds.any();
  const bool isInvalid = kinds.nan && traps.invalid;
  if (check.isAfter && (isInvalid || (kinds.infinity && traps.division && traps.overflow)))
    fail<RunError>("'{}', or a library call merged with it, raised a floating-point exception: it "
                   "made {} from finite numbers",
                   check.name, isInvalid ? "a NaN" : "an infinity");
}

tile::SystemPrices Runner::pricesOf(int64_t firstChip, int64_t chips) const {
  tile::SystemPrices prices;
  for (int64_t chip = firstChip; chip < firstChip + chips; ++chip)
    if (const auto other = otherPrices_.find(chip); other != otherPrices_.end())
      prices.push_back(other->second);
    else
      prices.push_back(chips_[chip] ? chips_[chip]->clock().prices()
                                    : std::vector<tile::Clock::Price>());
  return prices;
}

int64_t Runner::cyclesSoFar(int64_t replica) {
  const tile::System &system = *executable_.forTiles.system;
  const tile::SystemPrices own =
      pricesOf(replica * program_.chipsPerReplica, program_.chipsPerReplica);
  if (executable_.replicas == 1 && !executable_.forGpu)
    return cyclesOf(system, own);
  for (size_t chip = tilePrices_.size(); chip < system.chips.size(); ++chip)
    tilePrices_.push_back(tile::Clock(system.chips[chip]).prices());
  setTimes(system, timesOfStatements(program_, own, replica), tilePrices_);
  return cyclesOf(system, tilePrices_);
}

} // namespace quadrel::mapped
