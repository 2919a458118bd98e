#pragma once

#include "compiler/tile/plan/Estimate.hpp"

namespace quadrel::compiler {

/// A parallel and a serial split for each axis, as the grid of the first superstep. Where a split's
/// `limit` is under its size, later supersteps cover the rest, `limit` indices at a time. At most
/// one parallel axis is serial, and then the reduced one is not split over tiles.
using Plan = tile::Layout;

bool isSerial(const Plan &plan);
/// For people: "m 4, n 24, k 12 x3", the parts over tiles and then the serial steps.
std::string toString(const Plan &plan, const Space &space);

struct Candidate {
  Plan plan;
  Estimate estimate;
  /// How much quicker the best plan is that the budget ruled out.
  double forgoneCycles = 0;
};

/// The best `count` plans within the budget, best first; or, if there is none, the leanest.
std::vector<Candidate> searchPlans(const Space &space, const Constraints &constraints,
                                   const Target &target, int64_t count);

} // namespace quadrel::compiler
