// Counts the instructions that a vertex would run, without running it. The vertex's state gives the
// sizes of its fields and its plain values; from those follow most trip counts and many branches. A
// loop's body is weighed once, at its middle trip, and a branch on data goes each way half the
// time.
#pragma once

#include "poplar/vertex/VertexProgram.hpp"

namespace llvm {
class Function;
}

namespace quadrel::vertex {

class Estimator {
public:
  /// Where the state is taken to lie.
  static constexpr uint64_t stateAddress = uint64_t{1} << 32;

  Estimator(llvm::Function &entry, const Target &target);
  ~Estimator();

  VertexProgram::Size size() const;
  /// Where data decides a loop's trips, it has `assumedTrips`; one such inside another has 1.
  VertexProgram::Estimate estimate(std::string_view state, int64_t worker, int64_t assumedTrips);

private:
  class Walk;
  std::unique_ptr<Walk> walk_;
};

} // namespace quadrel::vertex
