// Every replica runs one program, so what differs between ranks lies in the routes of its copies.
#include "quadrel/graph/Collectives.hpp"

#include "poplar/compiler/Homes.hpp"
#include "poplar/library/Call.hpp"
#include "quadrel/graph/Operations.hpp"

namespace quadrel::collectives {

using namespace detail;

namespace {

using Op = CollectiveOperator;

/// One collective, in all the groups at once.
class Ring {
public:
  Ring(Graph &graph, program::Sequence &program, const CommGroup &group,
       const DebugContext &debugContext, const char *operation)
      : graph_(graph), program_(program), operation_(operation),
        name_(DebugContext(debugContext, operation).getPathName()),
        replicas_(static_cast<Index>(graph.getReplicationFactor())) {
    const unsigned members = group.type == CommGroupType::ALL ? replicas_ : group.replicaGroupSize;
    if (members == 0 || replicas_ % members != 0)
      fail<OperationError>("{}: {} replicas do not divide into groups of {}", operation, replicas_,
                           members);
    size_ = static_cast<Index>(members);
    stride_ = group.type == CommGroupType::ORTHOGONAL ? replicas_ / size_ : 1;
  }

  Index rankOf(unsigned root) const {
    if (root >= size_)
      fail<OperationError>("{}: a group of {} has no rank {}", operation_, size_, root);
    return static_cast<Index>(root);
  }

  /// A row for each rank, with zeros at the end.
  Tensor split(const Tensor &data) {
    const size_t each = ceilDiv(data.numElements(), size_);
    return ops::pad(graph_, data.flatten(), 0, (each * size_) - data.numElements(), 0)
        .reshape({static_cast<size_t>(size_), each});
  }

  static Tensor join(const Tensor &rows, const Tensor &like) {
    return rows.flatten().slice(0, like.numElements()).reshape(like.shape());
  }

  /// Has `combine` reduce the terms of an operator, with ADD if that is a mean or a sum of squares.
  Tensor reduceWith(Tensor data, Op op, const std::function<Tensor(const Tensor &, Op)> &combine) {
    const Type type = data.elementType();
    const bool isWholeMean = op == Op::MEAN && !type.isFloatingPoint();
    if (op == Op::SQUARE_ADD)
      data = ops::square(graph_, data, program_, name_);
    // So that a mean does not overflow, integers are widened, and floats divided first.
    if (isWholeMean && type.size() < LONGLONG.size())
      data = ops::cast(graph_, data, LONGLONG, program_, name_);
    else if (op == Op::MEAN && !isWholeMean)
      data = ops::div(graph_, data, size_, program_, name_);
    const Tensor sum = combine(data, op == Op::MEAN || op == Op::SQUARE_ADD ? Op::ADD : op);
    return isWholeMean
               ? ops::map(graph_, expr::Cast(expr::_1 / size_, type), {sum}, program_, name_)
               : sum;
  }

  Tensor reduceScatter(const Tensor &data, Op op) {
    return reduceWith(data, op,
                      [&](const Tensor &terms, Op plain) { return sumParts(terms, plain); });
  }

  /// If `mayOverwrite`, the result may be `data` itself.
  Tensor allReduce(const Tensor &data, Op op, bool mayOverwrite) {
    const GraphState &state = Access::state(graph_);
    const mapped::TileRange tiles = longestStretchOf(state);
    if (size_ == 1 || state.target.devices > 1 || data.numElements() == 0 ||
        data.elementType() == BOOL || op == Op::LOGICAL_AND || op == Op::LOGICAL_OR)
      return join(allGather(reduceScatter(data, op)), data);
    return reduceWith(data, op, [&](const Tensor &terms, Op plain) {
      const mapped::Home home = mapped::ringHomeOf(terms.numElements(), size_, tiles);
      Tensor vector = terms.flatten();
      if (!mayOverwrite || !liesAs(*state.shared, state.viewOf(vector), home)) {
        vector = graph_.addVariable(
            terms.elementType(), {static_cast<size_t>(elementCount(home.layout.shape()))}, name_);
        mapAs(state.shared->variables.back(), home);
        program_.add(program::Copy(terms, join(vector, terms), false, name_));
      }
      constexpr std::array combines{ir::Combine::Sum, ir::Combine::Sum, ir::Combine::Product,
                                    ir::Combine::Min, ir::Combine::Max};
      const mapped::node::AllReduce reduce{viewOf(vector),
                                           static_cast<int64_t>(terms.numElements()),
                                           combines[static_cast<int>(plain)],
                                           size_,
                                           stride_,
                                           tiles,
                                           Access::node(byCopies(join(vector, terms), plain))};
      program_.add(programOf({reduce, name_, state.shared->id}));
      return join(vector, terms);
    });
  }

  /// An all-reduce in place, whose variables take no memory unless it runs.
  program::Sequence byCopies(const Tensor &data, Op op) {
    std::vector<mapped::Variable> &variables = Access::state(graph_).shared->variables;
    const size_t first = variables.size();
    program::Sequence earlier = std::exchange(program_, {});
    const Tensor result = join(allGather(sumParts(data, op)), data);
    program_.add(program::Copy(result, data, false, name_));
    for (size_t index = first; index < variables.size(); ++index)
      variables[index].isResult = !variables[index].isConstant;
    return std::exchange(program_, std::move(earlier));
  }

  /// Each sum goes once round, and ends at its own rank.
  Tensor sumParts(const Tensor &data, Op op) {
    const Tensor rows = split(data);
    Tensor sum = create(rows[0]);
    const Tensor own = create(sum);
    using T = expr::BinaryOpType;
    constexpr std::array types{T::ADD,     T::ADD,         T::MULTIPLY,   T::MINIMUM,
                               T::MAXIMUM, T::LOGICAL_AND, T::LOGICAL_OR, T::ADD};
    program::Sequence combine;
    ops::mapInPlace(graph_, types[static_cast<int>(op)], sum, own, combine, name_);
    for (Index step = 0; step < size_ - 1 || step == 0; ++step) {
      for (Index rank = 0; rank < size_; ++rank) {
        route(rank, step == 0 ? rows[wrap(rank - 1)] : sum, rank + 1, sum);
        route(rank, rows[wrap(rank - 2 - step)], rank, own);
      }
      send();
      if (size_ > 1)
        program_.add(combine);
    }
    return sum;
  }

  /// In each step, a rank passes on what it got in the last.
  Tensor allGather(const Tensor &data) {
    Tensor all = create(data.expand({0}).broadcast(size_, 0));
    for (Index rank = 0; rank < size_; ++rank)
      route(rank, data, rank, all[rank]);
    for (Index step = 0; step < size_ - 1 || step == 0; ++step) {
      for (Index rank = 0; rank < size_ && size_ > 1; ++rank)
        route(rank, step == 0 ? data : all[wrap(rank - step)], rank + 1, all[wrap(rank - step)]);
      send();
    }
    return all;
  }

  Tensor allToAll(const Tensor &data) {
    if (data.rank() == 0 || data.dim(0) != size_)
      fail<OperationError>("{}: a group of {} cannot exchange a tensor of shape {}", operation_,
                           size_, data.shapeToString());
    Tensor all = create(data);
    for (Index rank = 0; rank < size_; ++rank)
      for (Index other = 0; other < size_; ++other)
        route(rank, data[other], other, all[rank]);
    send();
    return all;
  }

  Tensor scatter(const Tensor &data, Index root) {
    const Tensor rows = split(data);
    Tensor part = create(rows[0]);
    for (Index rank = 0; rank < size_; ++rank)
      route(root, rows[rank], rank, part);
    send();
    return part;
  }

  Tensor gather(const Tensor &part, Index root) {
    Tensor all = create(part.expand({0}).broadcast(size_, 0));
    ops::zero(graph_, all, program_, name_);
    for (Index rank = 0; rank < size_; ++rank)
      route(rank, part, root, all[rank]);
    send();
    return all;
  }

private:
  Index wrap(Index rank) const { return (rank + (2 * size_)) % size_; }

  Tensor create(const Tensor &like) {
    return graph_.addVariable(like.elementType(), like.shape(), VariableMappingMethod::LINEAR,
                              name_);
  }

  void route(Index sender, const Tensor &from, Index receiver, const Tensor &to) {
    const auto first = static_cast<Index>(copy_.views.size());
    for (const Tensor *tensor : {&from, &to})
      copy_.views.push_back(Access::state(graph_).viewOf(*tensor));
    for (Index leader = 0; leader < replicas_; ++leader)
      if (leader / stride_ % size_ == 0)
        copy_.routes.push_back(
            {leader + (sender * stride_), leader + (wrap(receiver) * stride_), first, first + 1});
  }

  void send() {
    program_.add(programOf({std::exchange(copy_, {}), name_, Access::state(graph_).shared->id}));
  }

  Graph &graph_;
  program::Sequence &program_;
  const char *operation_;
  std::string name_;
  Index replicas_;
  Index size_ = 1;
  Index stride_ = 1;
  mapped::node::ReplicaCopy copy_;
};

} // namespace

Tensor allReduceCrossReplica(Graph &graph, const Tensor &data, Op op, program::Sequence &program,
                             const CommGroup &group, const DebugContext &debugContext,
                             const OptionFlags &) {
  return Ring(graph, program, group, debugContext, "allReduce").allReduce(data, op, false);
}

void allReduceInPlaceCrossReplica(Graph &graph, const Tensor &data, Op op,
                                  program::Sequence &program, const CommGroup &group,
                                  const DebugContext &debugContext, const OptionFlags &) {
  const Tensor reduced =
      Ring(graph, program, group, debugContext, "allReduce").allReduce(data, op, true);
  if (reduced != data)
    program.add(program::Copy(reduced, data));
}

Tensor reduceScatterCrossReplica(Graph &graph, const Tensor &data, Op op,
                                 program::Sequence &program, const CommGroup &group,
                                 const DebugContext &debugContext, const OptionFlags &) {
  return Ring(graph, program, group, debugContext, "reduceScatter").reduceScatter(data, op);
}

Tensor allGatherCrossReplica(Graph &graph, const Tensor &data, program::Sequence &program,
                             const CommGroup &group, const DebugContext &debugContext,
                             const OptionFlags &) {
  return Ring(graph, program, group, debugContext, "allGather").allGather(data);
}

Tensor allToAllCrossReplica(Graph &graph, const Tensor &data, program::Sequence &program,
                            const CommGroup &group, const DebugContext &debugContext,
                            const OptionFlags &) {
  return Ring(graph, program, group, debugContext, "allToAll").allToAll(data);
}

Tensor broadcastCrossReplica(Graph &graph, const Tensor &data, unsigned root,
                             program::Sequence &program, const CommGroup &group,
                             const DebugContext &debugContext, const OptionFlags &) {
  Ring ring(graph, program, group, debugContext, "broadcast");
  return Ring::join(ring.allGather(ring.scatter(data, ring.rankOf(root))), data);
}

Tensor reduceCrossReplica(Graph &graph, const Tensor &data, Op op, unsigned root,
                          program::Sequence &program, const CommGroup &group,
                          const DebugContext &debugContext, const OptionFlags &) {
  Ring ring(graph, program, group, debugContext, "reduce");
  const Index rank = ring.rankOf(root);
  return Ring::join(ring.gather(ring.reduceScatter(data, op), rank), data);
}

} // namespace quadrel::collectives
