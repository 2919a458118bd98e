// Operations between the replicas of a graph. Every replica must reach each one, in the same order.
// Data goes round a ring of a group's members, so sums have one order, and all get the same bits.
// program::CrossReplicaCopy sends and receives.
#pragma once

#include "quadrel/graph/Graph.hpp"

namespace quadrel {
namespace collectives {

enum class CollectiveOperator : std::uint8_t {
  ADD,
  MEAN,
  MUL,
  MIN,
  MAX,
  LOGICAL_AND,
  LOGICAL_OR,
  SQUARE_ADD,
};

/// Of 8 replicas in groups of 2, CONSECUTIVE pairs 0 with 1, and ORTHOGONAL pairs 0 with 4.
enum class CommGroupType : std::uint8_t { ALL, CONSECUTIVE, ORTHOGONAL };

/// Divides all the replicas into groups that each work alone. A member's rank is its place in its
/// group.
struct CommGroup {
  CommGroup() : type(CommGroupType::ALL), replicaGroupSize(0) {}
  CommGroup(CommGroupType type, unsigned size) : type(type), replicaGroupSize(size) {}

  CommGroupType type;
  unsigned replicaGroupSize;
};

#define QUADREL_TAIL                                                                               \
  program::Sequence &program, const CommGroup &group = {}, const DebugContext &debugContext = {},  \
                                              const OptionFlags & = {}

QUADREL_API Tensor allReduceCrossReplica(Graph &graph, const Tensor &data, CollectiveOperator op,
                                         QUADREL_TAIL);
/// It copies nothing if `data` is mapped as the result of an all-reduce is, and twice the group's
/// size divides its number of elements.
QUADREL_API void allReduceInPlaceCrossReplica(Graph &graph, const Tensor &data,
                                              CollectiveOperator op, QUADREL_TAIL);
/// Rank i gets part i of the reduced elements, flattened. The parts are equal, and end in zeros if
/// the group's size does not divide the number of elements.
QUADREL_API Tensor reduceScatterCrossReplica(Graph &graph, const Tensor &data,
                                             CollectiveOperator op, QUADREL_TAIL);
/// The members' tensors, by rank, along a new first dimension.
QUADREL_API Tensor allGatherCrossReplica(Graph &graph, const Tensor &data, QUADREL_TAIL);
/// The first dimension has the group's size. Index j of rank i becomes index i of rank j.
QUADREL_API Tensor allToAllCrossReplica(Graph &graph, const Tensor &data, QUADREL_TAIL);
/// Every member gets the tensor of rank `root`.
QUADREL_API Tensor broadcastCrossReplica(Graph &graph, const Tensor &data, unsigned root,
                                         QUADREL_TAIL);
/// Rank `root` gets the reduced tensor, and the others get zeros.
QUADREL_API Tensor reduceCrossReplica(Graph &graph, const Tensor &data, CollectiveOperator op,
                                      unsigned root, QUADREL_TAIL);

#undef QUADREL_TAIL

} // namespace collectives
} // namespace quadrel
