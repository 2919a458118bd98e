// Runs a graph's chips, and serves their requests in the order of the program. Replicas take turns:
// each goes on alone until it ends or comes to a collective, which happens when all have come to
// it.
#pragma once

#include "lib/tile/Timeline.hpp"
#include "poplar/engine/Chip.hpp"
#include "poplar/engine/Streams.hpp"

namespace quadrel::mapped {

/// An executable on its device.
class Runner {
public:
  /// Gives every variable its initial value. `chips` has one for each of the running program's.
  Runner(const Executable &executable, std::vector<std::unique_ptr<Chip>> chips,
         detail::Streams &streams);

  void run(size_t program, std::ostream &printed);
  /// Of the last run, for each of the running program's chips.
  tile::SystemPrices prices() const { return pricesOf(0, std::ssize(chips_)); }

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
  std::ostream *printed_ = nullptr;
  std::vector<Replica> replicas_;
  /// By replica.
  std::vector<tile::Traps> traps_;
  // Only for a program that counts cycles: those of the runs so far, and the prices on tiles.
  int64_t earlierCycles_ = 0;
  tile::SystemPrices tilePrices_;
};

} // namespace quadrel::mapped
