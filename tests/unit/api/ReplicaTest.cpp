// Replicated graphs and their collectives.
#include "tests/unit/api/Bench.hpp"

namespace quadrel::test {
namespace {

using namespace collectives;
using Op = CollectiveOperator;
using Doubles = std::vector<double>;

class Replicas : public Bench {
protected:
  static constexpr unsigned count = 6;
  static constexpr size_t length = 7;

  /// Element i of replica r is valueAt(r, i).
  Replicas() : Bench(count, count), index(graph.addReplicationIndexConstant()) {
    graph.setTileMapping(index, 0);
    const Tensor places = tensor(INT, {length}, Ints{0, 1, 2, 3, 4, 5, 6});
    data = ops::map(graph, expr::Cast((expr::_1 * 5 + expr::_2 * 3) % 11, FLOAT),
                    {index.reinterpret(INT), places}, steps);
  }

  static double valueAt(size_t replica, size_t i) {
    return i < length ? static_cast<double>(((replica * 5) + (i * 3)) % 11) : 0;
  }

  static Doubles tabulate(size_t each, const std::function<double(size_t, size_t)> &value) {
    Doubles values;
    for (size_t i = 0; i < count * each; ++i)
      values.push_back(value(i / each, i % each));
    return values;
  }

  Tensor index;
  Tensor data;
};

TEST_F(Replicas, EachCollectiveInEachKindOfGroup) {
  for (const CommGroup &group :
       {CommGroup(), CommGroup(CommGroupType::CONSECUTIVE, 3),
        CommGroup(CommGroupType::ORTHOGONAL, 2), CommGroup(CommGroupType::CONSECUTIVE, 1)}) {
    const size_t size = group.type == CommGroupType::ALL ? count : group.replicaGroupSize;
    const size_t stride = group.type == CommGroupType::ORTHOGONAL ? count / size : 1;
    const auto rankOf = [&](size_t replica) { return replica / stride % size; };
    const auto member = [&](size_t replica, size_t rank) {
      return replica + ((rank - rankOf(replica)) * stride);
    };
    const auto sum = [&](size_t replica, size_t i) {
      double total = 0;
      for (size_t rank = 0; rank < size; ++rank)
        total += valueAt(member(replica, rank), i);
      return total;
    };
    const size_t part = (length + size - 1) / size;
    const unsigned root = size - 1;
    expect(allReduceCrossReplica(graph, data, Op::ADD, steps, group), tabulate(length, sum));
    expect(allReduceCrossReplica(graph, data, Op::MEAN, steps, group),
           tabulate(length, [&](size_t r, size_t i) { return sum(r, i) / size; }), 1e-6);
    expect(reduceScatterCrossReplica(graph, data, Op::ADD, steps, group),
           tabulate(part, [&](size_t r, size_t i) { return sum(r, (rankOf(r) * part) + i); }));
    expect(allGatherCrossReplica(graph, data, steps, group),
           tabulate(size * length, [&](size_t r, size_t i) {
             return valueAt(member(r, i / length), i % length);
           }));
    expect(allToAllCrossReplica(graph, data.slice(0, size), steps, group),
           tabulate(size, [&](size_t r, size_t i) { return valueAt(member(r, i), rankOf(r)); }));
    expect(broadcastCrossReplica(graph, data, root, steps, group),
           tabulate(length, [&](size_t r, size_t i) { return valueAt(member(r, root), i); }));
    expect(reduceCrossReplica(graph, data, Op::ADD, root, steps, group),
           tabulate(length, [&](size_t r, size_t i) { return rankOf(r) == root ? sum(r, i) : 0; }));
  }
  expect(allReduceCrossReplica(graph, index, Op::MAX, steps), Doubles(count, 5));
  expect(allReduceCrossReplica(graph, index, Op::SQUARE_ADD, steps), Doubles(count, 55));
  const Tensor halves = ops::cast(graph, data, HALF, steps);
  allReduceInPlaceCrossReplica(graph, halves, Op::ADD, steps);
  // A result that is mapped anew no longer suits the tile compiler's ring.
  const Tensor moved = allReduceCrossReplica(graph, data, Op::ADD, steps);
  graph.setTileMapping(moved, 3);
  for (const Tensor &sum : {halves, moved})
    expect(sum, tabulate(length, [](size_t, size_t i) {
             double total = 0;
             for (size_t replica = 0; replica < count; ++replica)
               total += valueAt(replica, i);
             return total;
           }));
  const Tensor large = tensor(INT, {}, Ints{2000000000});
  expect(allReduceCrossReplica(graph, large, Op::MEAN, steps), Doubles(count, 2e9));
  verify();
  if (!isOnGpu())
    EXPECT_EQ(engine->report().cycles.total(), checkGraph(graph, {steps}).cycles.total());
}

TEST_F(Replicas, SendAndReceiveAfterTakingDifferentBranches) {
  Sequence doubled;
  ops::mulInPlace(graph, data[1], 2, doubled);
  steps.add(Switch(index, {{4, doubled}}));
  steps.add(CrossReplicaCopy(data[1], data[1], {{4, 0}, {0, 1}}));
  steps.add(CrossReplicaCopy(data.slice(0, 2), data.slice(0, 2).reverse(0), {{5, 5}}));
  expect(data[1], {2, 3, 2, 7, 2, 3});
  verify();
}

TEST_F(Replicas, StreamsInterleaveOrBroadcast) {
  const Tensor t = tensor(INT, {2});
  const DataStream each = graph.addHostToDeviceFIFO("each", INT, 1);
  const DataStream all = graph.addHostToDeviceFIFO("all", INT, 1, ReplicatedStreamMode::BROADCAST);
  const DataStream out = graph.addDeviceToHostFIFO("out", INT, 2);
  engine.emplace(graph, Repeat(2, Sequence{Copy(each, t[0]), Copy(all, t[1]), Copy(t, out)}));
  Ints given{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  Ints got(24);
  int calls = 0;
  engine->connectStream("each", given);
  engine->connectStreamToCallback("all", [&](void *to) { *static_cast<int *>(to) = --calls; });
  engine->connectStream("out", got);
  engine->loadAndRun(device);
  for (int i = 0; i < 12; ++i) {
    EXPECT_EQ(got[2 * i], i);
    EXPECT_EQ(got[(2 * i) + 1], -1 - (i / 6));
  }
}

TEST_F(Replicas, MisuseIsNamed) {
  EXPECT_FAILS(InputError, Graph(device, ReplicationFactor(4)), "4 replicas", "6 chips");
  EXPECT_FAILS(OperationError,
               allGatherCrossReplica(graph, data, steps, {CommGroupType::CONSECUTIVE, 4}),
               "allGather", "groups of 4");
  EXPECT_FAILS(OperationError, broadcastCrossReplica(graph, data, 6, steps), "no rank 6");
  EXPECT_FAILS(ProgramError, Engine(graph, CrossReplicaCopy(data, data, {{0, 6}})), "replica 6");
  Sequence gather;
  allGatherCrossReplica(graph, data, gather, {}, "late");
  steps.add(Switch(index, {{3, Program()}}, gather));
  EXPECT_FAILS(RunError, run(), "copy 0", "replica 0 waits at 'late/allGather'",
               "replica 3 has ended");
}

TEST(Links, ALargeAllReduceTakesTheTimeOfARing) {
  const unsigned chips = 4;
  const size_t elements = 1 << 22;
  Graph graph(DeviceTarget::createIPUTarget(chips, "ipu2"), ReplicationFactor(chips));
  Sequence steps;
  allReduceCrossReplica(graph, graph.addVariable(FLOAT, {elements}, VariableMappingMethod::LINEAR),
                        Op::ADD, steps);
  const Report report = checkGraph(graph, {steps});
  // Half of the data goes each way round.
  const double ideal = 1.0 * (chips - 1) / chips * elements * 4 / report.target.linkBytesPerSecond;
  EXPECT_EQ(report.tilePeakBytes.size(), chips);
  EXPECT_NEAR(report.cycles.link / report.target.clockHz, ideal, ideal / 20);
}

} // namespace
} // namespace quadrel::test
