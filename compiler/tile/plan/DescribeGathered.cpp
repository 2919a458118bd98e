// A product by matrices that data chooses. Exchanges are fixed, so a tile holds its block of every
// matrix, and picks among them. The tiles then share the work evenly, whatever is chosen.
#include "compiler/tile/plan/Describe.hpp"

namespace quadrel::compiler {

void describeGatherContract(Space &space, const Surroundings &around) {
  describeContract(space, around);
  const int64_t matrices = space.inputs[1].operand.view.extent(0);
  // The rows that choose one matrix share its passes. They are assumed to choose evenly.
  space.work = [matrices, lookupCycles = around.target.lookupCycles,
                plain = space.work](const Shape &block) {
    const int64_t chosen = std::min(block[0], matrices);
    tile::Work work = plain({chosen, ceilDiv(block[0], chosen) * block[1], block[2], block[3]});
    work.vectorCycles += vectorWork(block[0], lookupCycles).vectorCycles;
    return work;
  };
  space.call = [matrices, index = space.inputs[2].type, plain = space.call](const Shape &block,
                                                                            bool accumulate) {
    Call call = plain(block, accumulate);
    auto &codelet = std::get<MatrixCodelet>(call.codelet);
    codelet.index = index;
    codelet.matrices = matrices;
    return call;
  };
}

} // namespace quadrel::compiler
