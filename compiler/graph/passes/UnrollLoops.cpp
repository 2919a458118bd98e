// Writes out the trips of a loop whose count is known, so that they need no test and no copies, and
// what they look up by the trip's number becomes a view. What the trips stack becomes a concat.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

#include <mlir/IR/IRMapping.h>

namespace quadrel::compiler::graph {
namespace {

/// The one place along its axis that a scatter overwrites, if that is known.
std::optional<int64_t> placeOf(Constants &constants, ScatterOp op) {
  const Value index = skipBroadcast(op.getIndices());
  if (op.getCombine() != ir::Combine::Replace || countOf(index) != 1 ||
      shapeOf(op.getUpdates())[op.getAxis()] != 1)
    return std::nullopt;
  const std::optional<Array> array = constants.read(index);
  const int64_t place = array ? Scalar::at(*array, 0).integer() : -1;
  return place >= 0 && place < shapeOf(op)[op.getAxis()] ? std::optional(place) : std::nullopt;
}

/// A long concat is made of short ones, which are alike and so share their code.
Value concatInGroups(Builder &builder, ValueRange pieces, int64_t axis) {
  constexpr size_t group = 32;
  if (pieces.size() <= group)
    return builder.concat(pieces, axis);
  SmallVector<Value> groups;
  for (size_t first = 0; first < pieces.size(); first += group)
    groups.push_back(builder.concat(pieces.drop_front(first).take_front(group), axis));
  return concatInGroups(builder, groups, axis);
}

/// A concat, if `value` ends a chain of scatters that overwrites every place. Otherwise `value`.
Value asStack(Builder &builder, Constants &constants, Value value) {
  auto last = value.getDefiningOp<ScatterOp>();
  if (!last)
    return value;
  std::map<int64_t, Value> pieces;
  for (ScatterOp op = last; op && op.getAxis() == last.getAxis();
       op = op.getData().getDefiningOp<ScatterOp>()) {
    const std::optional<int64_t> place = placeOf(constants, op);
    if (!place)
      break;
    pieces.emplace(*place, op.getUpdates());
  }
  if (std::ssize(pieces) < shapeOf(value)[last.getAxis()])
    return value;
  return concatInGroups(builder, llvm::to_vector(llvm::make_second_range(pieces)), last.getAxis());
}

/// Leaves only dead ops, unless the loop is known to end within its assumed trips.
bool unroll(WhileOp loop) {
  mlir::OpBuilder at(loop);
  Builder builder(at, loop.getLoc());
  Constants constants;
  mlir::Block &body = loop.getBody().front();
  SmallVector<Value> carried(loop.getInitial());
  for (int64_t trips = 0;; ++trips) {
    // Left as they are, counters would become chains that are too long to read.
    for (Value &value : carried)
      if (countOf(value) == 1 && !isStorageOnly(dtypeOf(value)))
        if (const std::optional<Array> array = constants.read(value))
          value = builder.literal(Scalar::at(*array, 0), shapeOf(value));
    const std::optional<Scalar> goesOn = literalOf(carried.front());
    if (goesOn && goesOn->bits == 0)
      break;
    if (!goesOn || trips == loop.getAssumedTrips())
      return false;
    mlir::IRMapping clones;
    clones.map(body.getArguments(), carried);
    for (Operation &op : body.without_terminator())
      at.clone(op, clones);
    carried = llvm::map_to_vector(body.getTerminator()->getOperands(),
                                  [&](Value value) { return clones.lookupOrDefault(value); });
  }
  for (Value &value : carried)
    value = asStack(builder, constants, value);
  loop->replaceAllUsesWith(carried);
  return true;
}

} // namespace

void unrollLoops(FuncOp function, const BackEndTraits &traits) {
  int64_t room = traits.mostUnrolledOps;
  SmallVector<WhileOp> innermostFirst;
  function.walk([&](WhileOp loop) { innermostFirst.push_back(loop); });
  for (WhileOp loop : innermostFirst) {
    int64_t ops = 0;
    loop.getBody().walk([&](Operation *) { ++ops; });
    if (loop.getAssumedTrips() <= room / ops && unroll(loop)) {
      room -= loop.getAssumedTrips() * ops;
      loop.erase();
    }
  }
  if (!innermostFirst.empty())
    removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
