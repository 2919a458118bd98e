#include "compiler/tile/plan/LowerProgram.hpp"

#include "lib/support/Interrupt.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

/// A nest of loops is assumed to take no more trips than this, so that its cycles can be counted.
constexpr int64_t mostAssumedTrips = int64_t{1} << 32;

class ProgramLowering {
public:
  ProgramLowering(Placements &placements, KernelLowering &kernels, Builder &builder,
                  std::vector<OpReport> &ops)
      : placements_(placements), kernels_(kernels), builder_(builder), ops_(ops) {}

  void run(const KernelProgram &program) {
    if (std::ranges::any_of(program.inputs,
                            [](const Port &port) { return port.operand.has_value(); }))
      builder_.streamIn(addOp({}, "copy in"), false);
    lower(program.main);
    streamOut(program.outputs);
  }

  void lower(const Step &step) {
    std::visit([this](const auto &action) { lower(action); }, step);
  }

private:
  int64_t addOp(const std::vector<std::string> &sources, const std::string &fallback) {
    const bool named = !sources.empty() && !sources.front().empty();
    ops_.push_back({named ? sources.front() : fallback, sources});
    return std::ssize(ops_) - 1;
  }

  void streamOut(const std::vector<Port> &outputs) {
    std::vector<HostPort> ports;
    for (int64_t port = 0; port < std::ssize(outputs); ++port)
      if (const auto &operand = outputs[port].operand) {
        const auto source =
            placements_.place(*operand, tile::Layout::whole(operand->view.shape()), false);
        for (const tile::BufferId buffer : source.buffers)
          ports.push_back({port, buffer, source.view});
      }
    if (!ports.empty())
      builder_.streamOut(addOp({}, "copy out"), ports, false);
  }

  void lower(const Block &block) {
    for (const Step &step : block.steps)
      lower(step);
  }

  void lower(const Kernel &kernel) {
    checkInterrupt();
    const int64_t op = addOp(kernel.sources, "op " + std::to_string(ops_.size()));
    kernels_.lower(kernel, op, ops_[op]);
  }

  void lower(const Branch &branch) {
    const int64_t op = addOp(branch.sources, "if");
    const tile::BufferId predicate = placements_.find(stage(op, branch.condition)).buffers.front();
    const auto results = defineAll(branch.results);
    const auto side = [&](const Block &block) {
      lower(block);
      copyAll(op, block.yields, results);
    };
    builder_.branch(
        op, predicate, [&] { side(branch.thenBlock); }, [&] { side(branch.elseBlock); });
  }

  void lower(const Loop &loop) {
    const int64_t op = addOp(loop.sources, "while");
    const auto carried = defineAll(loop.carried);
    copyAll(op, loop.initial, carried);
    const int64_t trips = std::min(loop.assumedTrips, tripsLeft_);
    builder_.loop(op, carried.front(), trips, [&] {
      const int64_t outside = std::exchange(tripsLeft_, tripsLeft_ / std::max<int64_t>(trips, 1));
      lower(loop.body);
      tripsLeft_ = outside;
      // A superstep may not write what it reads, so a yield of a carried tensor goes by way of a
      // copy.
      std::vector<Operand> yields = loop.body.yields;
      for (Operand &yield : yields)
        if (std::ranges::find(loop.carried, yield.tensor) != loop.carried.end())
          yield = stage(op, yield);
      copyAll(op, yields, carried);
    });
  }

  std::vector<tile::BufferId> defineAll(const std::vector<TensorId> &tensors) {
    std::vector<tile::BufferId> buffers;
    buffers.reserve(tensors.size());
    for (const TensorId tensor : tensors)
      buffers.push_back(placements_.defineEvenly(tensor));
    return buffers;
  }

  void copyAll(int64_t op, const std::vector<Operand> &operands,
               const std::vector<tile::BufferId> &buffers) {
    Builder::Superstep step;
    for (size_t i = 0; i < operands.size(); ++i)
      kernels_.copy(operands[i], buffers[i], step);
    builder_.superstep(op, step);
  }

  /// A dense copy of an operand. One element lands on tile 0.
  Operand stage(int64_t op, const Operand &operand) {
    const TensorInfo &info = placements_.info(operand.tensor);
    const TensorId copy = placements_.addTensor({info.type.dtype, operand.view.shape()}, info.name);
    copyAll(op, {operand}, defineAll({copy}));
    return {copy, View::contiguous(operand.view.shape())};
  }

  Placements &placements_;
  KernelLowering &kernels_;
  Builder &builder_;
  std::vector<OpReport> &ops_;
  /// What the loops around the step in hand leave of mostAssumedTrips.
  int64_t tripsLeft_ = mostAssumedTrips;
};

} // namespace

void lowerStep(const Step &step, Placements &placements, KernelLowering &kernels, Builder &builder,
               std::vector<OpReport> &ops) {
  placements.expect(step);
  ProgramLowering(placements, kernels, builder, ops).lower(step);
}

Lowered lowerProgram(const KernelProgram &program, DType partials, Thrift thrift, Planner &planner,
                     Builder &builder) {
  Placements placements([&](TensorId tensor) { return program.tensors[tensor]; }, planner.target(),
                        thrift.pinSlack, builder);
  placements.expect(program);
  KernelLowering kernels(partials, thrift.memoryShare, planner, placements, builder);
  std::vector<OpReport> ops;
  ProgramLowering(placements, kernels, builder, ops).run(program);
  return {std::move(ops), kernels.codelets(), placements.weightBytes()};
}

} // namespace quadrel::compiler
