// Runs a graph's chips, and serves their requests in the order of the program. Replicas take turns:
// each goes on alone until it ends or comes to a collective, which happens when all have come to
// it.
//
// If the replicas are spread over ranks, each rank has only its own chips. Before each collective,
// and at the end, the ranks tell one another where their replicas are and what those have streamed
// out. So every rank's host gets all the results.
#pragma once

#include "lib/tile/Timeline.hpp"
#include "poplar/engine/Chip.hpp"
#include "poplar/engine/Streams.hpp"

namespace quadrel::mapped {

/// An executable on its device.
class Runner {
public:
  /// Gives every variable its initial value. `chips` has one for each of the running program's,
  /// which is null if it is another rank's.
  Runner(const Executable &executable, std::vector<std::unique_ptr<Chip>> chips,
         detail::Streams &streams, const Peers &peers);

  void run(size_t program, std::ostream &printed);
  /// Of the last run, for each of the running program's chips.
  tile::SystemPrices prices() const { return pricesOf(0, std::ssize(chips_)); }

  // These two do nothing for a replica of another rank.
  void write(const Port &port, int64_t replica, const std::byte *from);
  void read(const Port &port, int64_t replica, std::byte *to);

private:
  /// The chips that have paused for one request, each with its step.
  using Party = std::vector<std::pair<int64_t, const tile::Step *>>;
  struct Replica {
    /// The chips that can go on.
    Axes ready;
    /// By the trips of the loops around their request, and then its number.
    std::map<Axes, Party> waiting;
    /// The cycles at which each open timer began.
    Axes timers;
    /// Whether all the floats that went into the latest library call were finite.
    bool wereFinite = false;
  };

  /// What a rank tells the others.
  struct News {
    struct Output {
      Index stream = 0;
      Index replica = 0;
      std::string bytes;
    };

    /// By replica: the request and the op that it waits at. Both are -1 at the end.
    std::map<int64_t, std::array<int64_t, 2>> places;
    std::vector<Output> outputs;
    /// By chip, at the end: how often it took each step.
    std::map<int64_t, Axes> times;
  };

  /// Gives `news_` the places of all the replicas.
  void tradeNews(bool hasEnded);
  void requireAgreement() const;
  /// Returns those that wait at a collective, or none at the end.
  Party advance(int64_t replica);
  const Request *requestOf(const Party &party) const;
  void passMessages(const Party &party);
  void serve(const request::Stream &copy, int64_t replica);
  void serve(const request::Remote &copy, int64_t replica);
  void serve(const request::Print &print, int64_t replica);
  void serve(const request::Timer &timer, int64_t replica);
  void serve(const request::Abort &abort, int64_t replica);
  void serve(const request::SetTraps &set, int64_t replica);
  void serve(const request::CheckFloats &check, int64_t replica);
  Array read(const Port &port, int64_t replica);
  tile::SystemPrices pricesOf(int64_t firstChip, int64_t chips) const;
  /// The target's cycles in this run, up to where all of a replica's chips have paused. The other
  /// replicas are taken to have gone the same way.
  int64_t cyclesSoFar(int64_t replica);

  const Executable &executable_;
  const DeviceProgram &program_;
  std::vector<std::unique_ptr<Chip>> chips_;
  detail::Streams &streams_;
  const Peers &peers_;
  News news_;
  /// How many collectives this run has had.
  int64_t sequence_ = 0;
  /// Of other ranks' chips in the last run.
  std::map<int64_t, std::vector<tile::Clock::Price>> otherPrices_;
  std::ostream *printed_ = nullptr;
  std::vector<Replica> replicas_;
  /// By replica.
  std::vector<tile::Traps> traps_;
  // Only for a program that counts cycles: those of the runs so far, and the prices on tiles.
  int64_t earlierCycles_ = 0;
  tile::SystemPrices tilePrices_;
};

} // namespace quadrel::mapped
