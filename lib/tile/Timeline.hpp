// Each chip has its own clock. A timeline joins them: a chip waits for Streaming Memory, and for
// the chips that it meets.
//
// Chips that meet within a Branch or a Loop enter it together, begin each trip together, and leave
// it together. Every trip along the same steps then takes the same time, and so one walk serves for
// any number of trips: it multiplies each step's time by how often the step ran.
#pragma once

#include "lib/tile/Prices.hpp"

namespace quadrel::tile {

struct Timeline {
  /// One step on one chip. The steps within a Branch or a Loop show all their trips at once.
  struct Span {
    int64_t start = 0;
    /// With the wait for a transfer, but not the wait for another chip to be ready.
    Cycles cycles;
    bool isCritical = false;
  };
  /// A time in which Streaming Memory moves the data of the chip's step `step`, in all its trips.
  struct Flight {
    int64_t step = 0;
    int64_t start = 0;
    int64_t end = 0;
    int64_t bytes = 0;
  };

  /// For each chip, in the order of forEachStep().
  std::vector<std::vector<Span>> spans;
  std::vector<std::vector<Flight>> flights;
  /// The cycles between the ends of runs that follow one another as closely as they can.
  int64_t period = 0;
};

Timeline timelineOf(const System &system, const SystemPrices &prices);

} // namespace quadrel::tile
