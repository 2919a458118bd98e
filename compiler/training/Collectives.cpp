#include "compiler/training/Collectives.hpp"

#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::compiler {
namespace {

using Kind = ReplicaCollective::Kind;

/// The sizes of the groups, from the nearest level to the farthest.
Axes groupsOf(int64_t replicas) {
  Axes groups;
  for (; replicas % 4 == 0; replicas /= 4)
    groups.push_back(4);
  for (int64_t factor = 2; replicas > 1; ++factor)
    for (; replicas % factor == 0; replicas /= factor)
      groups.push_back(factor);
  return groups;
}

/// One level of one collective.
struct Hop {
  Communicate::Kind kind = Communicate::Kind::AllGather;
  /// What comes in: [A, G, C].
  Shape shape;
  /// Whether the members' parts are then combined.
  bool combines = false;
};

/// A collective's hops: one for each level going up, and then one for each coming down. It has no
/// hop where it has nothing to do.
using Route = std::vector<std::optional<Hop>>;

Route routeOf(const ReplicaCollective &collective, int64_t wholeSize, int64_t replicas,
              const Axes &groups) {
  // Less than this is sent whole to each member, which spares the way down.
  constexpr int64_t leastScattered = 1024;
  Route route(2 * groups.size());
  int64_t size = wholeSize;
  for (size_t level = 0; level < groups.size(); ++level) {
    const int64_t group = groups[level];
    const bool isAll = collective.kind == Kind::AllReduce;
    if (isAll && (size % group != 0 || size < leastScattered)) {
      route[level] = {Communicate::Kind::AllGather, {1, group, size}, true};
      continue;
    }
    const int64_t part = isAll ? size / group : collective.period / replicas;
    const Shape shape{size / group / part, group, part};
    if (collective.kind != Kind::AllGather)
      route[level] = {Communicate::Kind::AllToAll, shape, true};
    if (collective.kind != Kind::ReduceScatter)
      route[route.size() - 1 - level] = {Communicate::Kind::AllGather, shape, false};
    size /= group;
  }
  return route;
}

class Expander {
public:
  Expander(int64_t replicas, int64_t bucketBytes, KernelProgram &program)
      : program_(program), replicas_(replicas), bucketBytes_(bucketBytes),
        groups_(groupsOf(replicas)) {}

  std::vector<Step> run(std::vector<ReplicaStep> steps) && {
    for (ReplicaStep &step : steps)
      add(std::move(step));
    while (!bucket_.empty())
      sendBucket();
    return std::move(steps_);
  }

private:
  bool isBlocked(const ReplicaStep &step) const {
    if (const auto *collective = std::get_if<ReplicaCollective>(&step.action))
      return awaited_.contains(collective->from);
    bool blocked = false;
    forEachOperand(std::get<Step>(step.action),
                   [&](const Operand &read) { blocked |= awaited_.contains(read.tensor); });
    return blocked;
  }

  void add(ReplicaStep step) {
    while (!step.mayWait && isBlocked(step))
      sendBucket();
    const auto *collective = std::get_if<ReplicaCollective>(&step.action);
    if (collective != nullptr)
      awaited_.insert(collective->to);
    if (isBlocked(step)) {
      if (collective == nullptr)
        std::ranges::copy(resultsOf(std::get<Step>(step.action)),
                          std::inserter(awaited_, awaited_.end()));
      waiting_.push_back(std::move(step));
    } else if (collective == nullptr) {
      steps_.push_back(std::get<Step>(std::move(step.action)));
    } else {
      bucket_.push_back(*collective);
      bytes_ += wholeTypeOf(*collective).byteSize();
      if (bytes_ >= bucketBytes_)
        sendBucket();
    }
  }

  TensorType wholeTypeOf(const ReplicaCollective &collective) const {
    return program_.tensors[collective.kind == Kind::AllGather ? collective.to : collective.from]
        .type;
  }

  void sendBucket() {
    std::vector<Route> routes;
    routes.reserve(bucket_.size());
    for (const ReplicaCollective &collective : bucket_)
      routes.push_back(routeOf(collective, wholeTypeOf(collective).size(), replicas_, groups_));
    for (size_t turn = 0; turn < 2 * groups_.size(); ++turn) {
      const size_t level = std::min(turn, (2 * groups_.size()) - 1 - turn);
      const int64_t stride = elementCount({groups_.begin(), groups_.begin() + level});
      std::vector<Step> sums;
      for (size_t i = 0; i < bucket_.size(); ++i)
        if (const std::optional<Hop> &hop = routes[i][turn]) {
          const bool isLast = std::ranges::none_of(std::span(routes[i]).subspan(turn + 1),
                                                   &std::optional<Hop>::has_value);
          addHop(*hop, stride, isLast, bucket_[i], sums);
        }
      std::ranges::move(sums, std::back_inserter(steps_));
    }
    bucket_.clear();
    bytes_ = 0;
    awaited_.clear();
    for (ReplicaStep &step : std::exchange(waiting_, {}))
      add(std::move(step));
  }

  /// Moves `collective.from` on to the hop's result.
  void addHop(const Hop &hop, int64_t stride, bool isLast, ReplicaCollective &collective,
              std::vector<Step> &sums) {
    const TensorInfo info = program_.tensors[collective.to];
    const DType type = info.type.dtype;
    const auto resultOf = [&](const Shape &shape, bool isFinal) {
      return isFinal ? collective.to : addTensor(program_, {{type, shape}, info.name});
    };
    const Shape single{hop.shape[0], 1, hop.shape[2]};
    const bool gathers = hop.kind == Communicate::Kind::AllGather;
    const std::vector sources{info.name + " (replicas)"};

    Kernel call = plainKernel(Communicate{hop.kind, stride},
                              {wholeAs(collective.from, gathers ? single : hop.shape)},
                              {type, hop.shape}, resultOf(hop.shape, isLast && !hop.combines));
    call.sources = sources;
    collective.from = call.results.front();
    steps_.emplace_back(std::move(call));
    if (!hop.combines)
      return;
    Kernel sum =
        plainKernel(ir::Reduce{collective.combine, {1}}, {wholeAs(collective.from, hop.shape)},
                    {type, single}, resultOf(single, isLast));
    sum.sources = sources;
    collective.from = sum.results.front();
    sums.emplace_back(std::move(sum));
  }

  KernelProgram &program_;
  int64_t replicas_;
  int64_t bucketBytes_;
  Axes groups_;
  std::vector<Step> steps_;
  std::vector<ReplicaCollective> bucket_;
  int64_t bytes_ = 0;
  /// The steps that need a result of the bucket, and all the results that are yet to come.
  std::vector<ReplicaStep> waiting_;
  std::set<TensorId> awaited_;
};

} // namespace

std::vector<Step> expandCollectives(std::vector<ReplicaStep> steps, int64_t replicas,
                                    int64_t bucketBytes, KernelProgram &program) {
  return Expander(replicas, bucketBytes, program).run(std::move(steps));
}

} // namespace quadrel::compiler
