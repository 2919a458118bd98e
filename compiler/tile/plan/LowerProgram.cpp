#include "compiler/tile/plan/LowerProgram.hpp"

#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/StepTensors.hpp"
#include "lib/support/Interrupt.hpp"

#include <set>
#include <utility>

namespace quadrel::compiler {
namespace {

/// A nest of loops is assumed to take no more trips than this, so that its cycles can be counted.
constexpr int64_t mostAssumedTrips = int64_t{1} << 32;

/// In a plain exchange, the few tiles that hold such a view would send each element many times.
bool isLargeBroadcast(const View &view) {
  constexpr int64_t leastRepeats = 512;
  int64_t repeats = 1;
  for (int64_t axis = 0; axis < view.rank(); ++axis)
    repeats *= view.stride(axis) == 0 ? view.extent(axis) : 1;
  return repeats >= leastRepeats;
}

class ProgramLowering {
public:
  ProgramLowering(Placements &placements, KernelLowering &kernels, Builder &builder,
                  std::vector<OpReport> &ops)
      : placements_(placements), kernels_(kernels), builder_(builder), ops_(ops) {}

  void run(const KernelProgram &program) {
    openHomes(program.inputs);
    placements_.expect(program);
    if (std::ranges::any_of(program.inputs, [](const Port &port) {
          return port.operand && port.role == ir::ParameterRole::Input;
        }))
      builder_.streamIn(addOp({}, "copy in"));
    const std::map<int64_t, Axes> overwrites = scheduleOverwrites(program);
    for (int64_t index = 0; index <= std::ssize(program.main.steps); ++index) {
      if (index < std::ssize(program.main.steps))
        lower(program.main.steps[index]);
      else
        streamOut(program.outputs);
      if (const auto due = overwrites.find(index); due != overwrites.end())
        overwrite(program, due->second);
    }
  }

  void lower(const Step &step) {
    if (const auto *kernel = std::get_if<Kernel>(&step))
      lowerKernel(*kernel);
    else if (const auto *branch = std::get_if<Branch>(&step))
      lowerBranch(*branch);
    else
      lowerLoop(std::get<Loop>(step), outerReadsOf(step));
  }

private:
  struct Assignment {
    Operand value;
    tile::BufferId to = 0;
  };
  using TableKey = std::pair<TensorId, View>;

  int64_t addOp(const std::vector<std::string> &sources, const std::string &fallback) {
    const bool named = !sources.empty() && !sources.front().empty();
    ops_.push_back({named ? sources.front() : fallback, sources});
    return std::ssize(ops_) - 1;
  }

  void openHomes(const std::vector<Port> &inputs) {
    for (int64_t parameter = 0; parameter < std::ssize(inputs); ++parameter) {
      const Port &port = inputs[parameter];
      if (port.role == ir::ParameterRole::Input)
        continue;
      const TensorType type{port.type.dtype, atLeastVector(port.type.shape)};
      homes_[parameter] = placements_.home(port.name, type.dtype,
                                           homeLayout(type, placements_.target()), parameter);
      if (port.operand)
        placements_.bind(port.operand->tensor, {homes_[parameter]});
    }
  }

  void overwrite(const KernelProgram &program, const Axes &outputs) {
    std::vector<Assignment> assignments;
    std::vector<std::string> names;
    for (const int64_t output : outputs) {
      const int64_t parameter = program.outputs[output].overwrites.value();
      const Assignment assignment{program.outputs[output].operand.value(), homes_.at(parameter)};
      if (!isDone(assignment)) {
        assignments.push_back(assignment);
        names.push_back(program.inputs[parameter].name);
      }
    }
    if (assignments.empty())
      return;
    const int64_t op = addOp(names, "update");
    ops_[op].plan = "kept for the next run";
    assign(op, std::move(assignments));
  }

  void streamOut(const std::vector<Port> &outputs) {
    std::vector<HostPort> ports;
    for (int64_t port = 0; port < std::ssize(outputs); ++port)
      if (const auto &operand = outputs[port].operand; operand && !outputs[port].overwrites) {
        const auto source =
            placements_.place(*operand, tile::Layout::whole(operand->view.shape()), false);
        for (const tile::BufferId buffer : source.buffers)
          ports.push_back({port, buffer, source.view});
      }
    if (!ports.empty())
      builder_.streamOut(addOp({}, "copy out"), ports);
  }

  void lower(const Block &block) {
    for (const Step &step : block.steps)
      lower(step);
  }

  void lowerKernel(const Kernel &kernel) {
    checkInterrupt();
    const int64_t op = addOp(kernel.sources, "op " + std::to_string(ops_.size()));
    const auto table = std::holds_alternative<ir::Gather>(kernel.anchor)
                           ? hoisted_.find({kernel.inputs[0].tensor, kernel.inputs[0].view})
                           : hoisted_.end();
    if (table == hoisted_.end()) {
      kernels_.lower(kernel, op, ops_[op]);
      return;
    }
    Kernel redirected = kernel;
    redirected.inputs[0] = table->second;
    placements_.expectRead(table->second.tensor);
    placements_.finishRead(kernel.inputs[0].tensor);
    kernels_.lower(redirected, op, ops_[op]);
  }

  void lowerBranch(const Branch &branch) {
    const int64_t op = addOp(branch.sources, "if");
    const tile::BufferId predicate = placements_.find(stage(op, branch.condition)).buffers.front();
    std::vector<tile::BufferId> results;
    results.reserve(branch.results.size());
    for (const TensorId result : branch.results) {
      const std::optional<tile::BufferId> table = reuseTable(result);
      results.push_back(table ? *table : placements_.defineEvenly(result));
    }
    const auto side = [&](const Block &block) {
      lower(block);
      assign(op, block.yields, results);
    };
    builder_.beginBranch(op, 0, predicate);
    side(branch.thenBlock);
    builder_.beginElse();
    side(branch.elseBlock);
    builder_.endControl();
  }

  /// While the loop runs, what it carries and the tables that it gathers from stay where they lie.
  void lowerLoop(const Loop &loop, const std::vector<TensorId> &outerReads) {
    const int64_t op = addOp(loop.sources, "while");
    std::vector<tile::BufferId> tables;
    const std::vector<TableKey> hoisted = hoistTables(loop, outerReads, op, tables);
    const std::vector<tile::BufferId> carried = placeCarried(loop, tables);
    assign(op, loop.initial, carried);
    for (const tile::BufferId table : tables)
      placements_.setTable(table, true);

    const int64_t trips = std::min(loop.assumedTrips, tripsLeft_);
    builder_.beginLoop(op, 0, carried.front(), trips);
    const int64_t outside = std::exchange(tripsLeft_, tripsLeft_ / std::max<int64_t>(trips, 1));
    lower(loop.body);
    tripsLeft_ = outside;
    assign(op, loop.body.yields, carried);
    builder_.endControl();
    for (const tile::BufferId table : tables)
      placements_.setTable(table, false);
    for (const TableKey &key : hoisted)
      placements_.finishRead(hoisted_.extract(key).mapped().tensor);
  }

  /// Finds the tensors from outside a loop of which a trip gathers few rows, and adds their buffers
  /// to `tables`. Returns the keys of those that it has laid out again.
  std::vector<TableKey> hoistTables(const Loop &loop, const std::vector<TensorId> &outerReads,
                                    int64_t op, std::vector<tile::BufferId> &tables) {
    std::vector<TableKey> keys;
    forEachKernel(loop.body, [&](const Kernel &kernel) {
      if (!std::holds_alternative<ir::Gather>(kernel.anchor))
        return;
      const Operand &table = kernel.inputs[0];
      const TableKey key{table.tensor, table.view};
      if (kernel.shape[1] * 2 > table.view.extent(1) ||
          elementCount(table.view.shape()) > placements_.info(table.tensor).type.size() ||
          !std::ranges::binary_search(outerReads, table.tensor) || hoisted_.contains(key) ||
          placements_.findTable(table))
        return;
      if (const std::optional<TensorId> copy = layOutTable(table, op)) {
        tables.push_back(placements_.buffersOf(*copy).front());
        hoisted_[keys.emplace_back(key)] = {*copy, View::contiguous(table.view.shape())};
        return;
      }
      for (const tile::BufferId buffer : placements_.findPieces(table))
        if (!placements_.isTable(buffer))
          tables.push_back(buffer);
    });
    return keys;
  }

  /// A tensor with the table's elements in the layout that suits its gathers. None if there is no
  /// room for a copy, and they can do without.
  std::optional<TensorId> layOutTable(const Operand &table, int64_t op) {
    const TensorInfo &info = placements_.info(table.tensor);
    const Placements::Source source = placements_.find(table);
    const TensorType type{
        info.type.dtype,
        commonFrame(source.view, source.buffers.empty()
                                     ? info.type.shape
                                     : placements_.layoutOf(source.buffers.front()).shape())};
    const tile::Layout layout = tableLayout(type, table.view.shape(), placements_.target());
    const std::optional<View> view = table.view.reshaped(type.shape);
    // What is still on the host goes straight to that layout.
    const bool isUnplaced = view && placements_.pinnedBytes(table) > 0;
    if (!placements_.findPieces(table).empty() &&
        layout.blockElements() * sizeOf(type.dtype) > kernels_.budgetBytes(0))
      return std::nullopt;

    const TensorId copy = placements_.addTensor(type, info.name + " (table)");
    if (isUnplaced) {
      placements_.takeOver(copy, table.tensor,
                           placements_.place({table.tensor, *view}, layout, true).buffers);
    } else {
      placements_.expectRead(table.tensor);
      assign(op, {{table, placements_.define(copy, layout)}});
    }
    return copy;
  }

  /// A carried tensor that reuses a table stays in it. Adds the other buffers to `tables`.
  std::vector<tile::BufferId> placeCarried(const Loop &loop, std::vector<tile::BufferId> &tables) {
    // How the body indexes a tensor, or one that reuses it.
    std::map<TensorId, Shape> lines;
    forEachKernel(loop.body, [&](const Kernel &kernel) {
      if (!std::holds_alternative<ir::Gather>(kernel.anchor) &&
          !std::holds_alternative<ir::Scatter>(kernel.anchor))
        return;
      const Shape shape = kernel.inputs[0].view.shape();
      for (std::optional<TensorId> tensor = kernel.inputs[0].tensor;
           tensor && elementCount(shape) == placements_.info(*tensor).type.size() &&
           lines.try_emplace(*tensor, shape).second;)
        tensor = placements_.info(*tensor).reuses;
    });

    std::vector<tile::BufferId> buffers;
    for (const TensorId tensor : loop.carried) {
      const TensorInfo &info = placements_.info(tensor);
      if (const auto table = reuseTable(tensor)) {
        buffers.push_back(*table);
        continue;
      }
      const auto indexed = lines.find(tensor);
      buffers.push_back(indexed == lines.end()
                            ? placements_.defineEvenly(tensor)
                            : placements_.define(tensor, tableLayout(info.type, indexed->second,
                                                                     placements_.target())));
      tables.push_back(buffers.back());
    }
    return buffers;
  }

  /// Leaves a tensor in the table that it reuses, if there is one.
  std::optional<tile::BufferId> reuseTable(TensorId tensor) {
    const std::optional<tile::BufferId> table = placements_.findReusedTable(tensor);
    if (table)
      placements_.takeOver(tensor, placements_.info(tensor).reuses.value(), {*table});
    return table;
  }

  bool isDone(const Assignment &assignment) const {
    return placements_.findWhole(assignment.value) == std::vector{assignment.to};
  }

  void assign(int64_t op, const std::vector<Operand> &values,
              const std::vector<tile::BufferId> &buffers) {
    std::vector<Assignment> assignments;
    for (size_t i = 0; i < values.size(); ++i)
      if (const Assignment assignment{values[i], buffers[i]}; isDone(assignment))
        placements_.finishRead(values[i].tensor);
      else
        assignments.push_back(assignment);
    assign(op, std::move(assignments));
  }

  /// Copies all the values at once. A superstep may not write what it reads, so a value that lies
  /// in one of the buffers goes by way of a copy.
  void assign(int64_t op, std::vector<Assignment> assignments) {
    std::set<tile::BufferId> written;
    for (const Assignment &assignment : assignments)
      written.insert(assignment.to);
    for (auto &[value, to] : assignments) {
      const Shape frame = placements_.layoutOf(to).shape();
      const auto isWritten = [&](tile::BufferId buffer) { return written.contains(buffer); };
      if (std::ranges::any_of(placements_.find(value).buffers, isWritten) ||
          !value.view.reshaped(frame))
        value = stage(op, value);
      if (value.view.shape() != frame)
        value.view = value.view.reshaped(frame).value();
    }
    Builder::Superstep step;
    for (const auto &[value, to] : assignments)
      if (isLargeBroadcast(value.view))
        kernels_.broadcast(value, to, op);
      else
        kernels_.copy(value, to, step);
    if (!step.exchanges.empty())
      builder_.superstep(op, step);
  }

  /// A dense copy of an operand. One element lands on tile 0.
  Operand stage(int64_t op, const Operand &operand) {
    const TensorInfo &info = placements_.info(operand.tensor);
    const TensorId copy = placements_.addTensor({info.type.dtype, operand.view.shape()}, info.name);
    Builder::Superstep step;
    kernels_.copy(operand, placements_.defineEvenly(copy), step);
    builder_.superstep(op, step);
    return {copy, View::contiguous(operand.view.shape())};
  }

  Placements &placements_;
  KernelLowering &kernels_;
  Builder &builder_;
  std::vector<OpReport> &ops_;
  /// By parameter.
  std::map<int64_t, tile::BufferId> homes_;
  /// The copies from which gathers in the loops around the step in hand read their tables.
  std::map<TableKey, Operand> hoisted_;
  /// What the loops around the step in hand leave of mostAssumedTrips.
  int64_t tripsLeft_ = mostAssumedTrips;
};

} // namespace

Lowered lowerProgram(const KernelProgram &program, DType partials, MemoryPolicy policy,
                     Planner &planner, Builder &builder) {
  Placements placements([&](TensorId tensor) { return program.tensors[tensor]; }, planner.target(),
                        policy, builder);
  KernelLowering kernels(partials, policy.memoryShare, planner, placements, builder);
  std::vector<OpReport> ops;
  ProgramLowering(placements, kernels, builder, ops).run(program);
  return {std::move(ops), kernels.codelets()};
}

} // namespace quadrel::compiler
