#include "compiler/cuda/PlanPreparation.hpp"

#include "compiler/cuda/Templates.hpp"
#include "compiler/cuda/Writer.hpp"
#include "compiler/kernel/Packing.hpp"
#include "lib/ir/Math.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// The statements of the kernel's switch. Each goes by a hash of its text, so that programs that
/// need the same ones share the compiled kernel.
class Operations {
public:
  uint64_t add(const std::string &statement) {
    const auto [entry, isNew] = numbers_.try_emplace(statement);
    if (isNew)
      entry->second = std::stoull(digest(statement).substr(0, 16), nullptr, 16);
    return entry->second;
  }

  cuda::Source source() const {
    std::string cases;
    for (const auto &[statement, number] : numbers_)
      cases += fmt::format("  case {:#x}ull:\n    {};\n    break;\n", number, statement);
    return {"prepare", fmt::format("constexpr int THREADS = {};\n{}\n"
                                   "DEVICE void compute(const Elements &e) {{\n"
                                   "  switch (e.a.operation) {{\n{}  }}\n}}\n",
                                   cuda::Job::threads, templateNamed("prepare"), cases)};
  }

private:
  std::map<std::string, uint64_t> numbers_;
};

/// The unsigned type that moves an element unchanged.
std::string bitsOf(DType type) { return fmt::format("u{}", 8 * sizeOf(type)); }

size_t factorsOf(const View &view) {
  size_t count = 0;
  for (const std::vector<Factor> &axis : view.axes)
    count += axis.size();
  return count;
}

std::optional<View> slicedBy(View view, const Axes &starts, const Shape &counts,
                             const Axes &steps) {
  std::optional<View> part = std::move(view);
  for (int64_t axis = 0; part && axis < std::ssize(counts); ++axis)
    if (counts[axis] != part->extent(axis) || steps[axis] != 1)
      part = part->sliced(axis, starts[axis], counts[axis], steps[axis]);
  return part;
}

/// Whether the node is pointwise work or a movement of elements.
bool isElementJob(const ir::Node &node) {
  return isAnyOf<ir::Iota, ir::Map, ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice, ir::Pad,
                 ir::Concat, ir::Gather>(node.op);
}

/// Whether it is a sum along neighbouring axes that is short enough for one thread.
bool isSumJob(const ir::Function &function, const ir::Node &node) {
  constexpr int64_t longestSum = int64_t{1} << 15;
  const auto *reduce = std::get_if<ir::Reduce>(&node.op);
  if (reduce == nullptr || reduce->combine != ir::Combine::Sum || reduce->axes.empty())
    return false;
  const TensorType &type = node.results[0];
  return (type.dtype == DType::F32 || type.dtype == DType::I32) &&
         reduce->axes.back() - reduce->axes.front() < std::ssize(reduce->axes) &&
         function.type(node.operands[0]).size() <= longestSum * type.size();
}

/// For each node, whether the host works it out. What follows from a sum on the GPU stays there,
/// however small it is, or the host would have to take that sum.
std::vector<bool> nodesForHost(const ir::Function &function, int64_t largestOnHost) {
  const auto isUnfit = [](const TensorType &type) {
    return type.size() == 0 || type.shape.size() > cuda::JobOperand::mostAxes;
  };
  std::vector<bool> isForHost;
  std::vector<bool> followsSum;
  for (const ir::Node &node : function.nodes()) {
    const bool sums =
        isSumJob(function, node) && function.type(node.operands[0]).size() > largestOnHost;
    const bool hasJob = (sums || isElementJob(node)) && !isUnfit(node.results[0]) &&
                        std::ranges::none_of(node.operands, [&](ir::ValueId operand) {
                          return isUnfit(function.type(operand));
                        });
    followsSum.push_back(hasJob &&
                         (sums || std::ranges::any_of(node.operands, [&](ir::ValueId operand) {
                            return followsSum[operand.node];
                          })));
    isForHost.push_back(!hasJob || (node.results[0].size() <= largestOnHost && !followsSum.back()));
  }
  return isForHost;
}

/// Plans one weight. A view costs nothing until a job reads through it.
class Planner {
public:
  Planner(const ir::Function &function, Operations &operations, const std::vector<bool> &isForHost)
      : function_(function), operations_(operations), isForHost_(isForHost) {}

  /// None if the host has the weight's bytes in order.
  std::optional<cuda::Preparation> plan(ir::ValueId weight) && {
    for (const ir::ValueId value : neededBy(weight))
      values_.emplace(value, isForHost(value) ? newValue(function_.type(value), value)
                                              : compute(function_.node(value)));
    Value result = values_.at(weight);
    const Storage storage = storages_[result.storage];
    if (storage.host && result.view.isContiguous())
      return std::nullopt;
    if (!result.view.isContiguous() || function_.type(weight).size() != storage.type.size())
      result = dense(result);
    return layOut(result.storage);
  }

private:
  /// A dense tensor that is uploaded, or that jobs write.
  struct Storage {
    TensorType type;
    std::optional<ir::ValueId> host;
    /// The range of elements that jobs touch. Only that is uploaded.
    int64_t first = std::numeric_limits<int64_t>::max();
    int64_t last = -1;

    int64_t bytes() const { return (last - first + 1) * sizeOf(type.dtype); }
  };

  struct Value {
    size_t storage = 0;
    View view;
  };

  struct PlannedJob {
    uint64_t operation = 0;
    std::vector<Value> operands;
    std::array<int64_t, 2> constants{};
  };

  bool isForHost(ir::ValueId value) const { return isForHost_[value.node]; }

  /// Operands come before their users.
  std::set<ir::ValueId> neededBy(ir::ValueId weight) const {
    std::set<ir::ValueId> needed;
    for (std::vector<ir::ValueId> pending{weight}; !pending.empty();) {
      const ir::ValueId value = pending.back();
      pending.pop_back();
      if (needed.insert(value).second && !isForHost(value))
        std::ranges::copy(function_.node(value).operands, std::back_inserter(pending));
    }
    return needed;
  }

  Value newValue(const TensorType &type, std::optional<ir::ValueId> host = {}) {
    storages_.push_back({type, host});
    return {storages_.size() - 1, View::contiguous(type.shape)};
  }

  void touch(const Value &value) {
    int64_t first = value.view.offset;
    int64_t last = first;
    for (const std::vector<Factor> &axis : value.view.axes)
      for (const Factor factor : axis)
        (factor.stride < 0 ? first : last) += (factor.extent - 1) * factor.stride;
    Storage &storage = storages_[value.storage];
    storage.first = std::min(storage.first, first);
    storage.last = std::max(storage.last, last);
  }

  /// The first operand is the result, which is returned.
  Value addJob(const std::string &statement, std::vector<Value> operands,
               std::array<int64_t, 2> constants = {}) {
    for (const Value &operand : operands)
      touch(operand);
    return jobs_
        .emplace_back(PlannedJob{operations_.add(statement), std::move(operands), constants})
        .operands.front();
  }

  Value copy(const Value &from, const Value &to) {
    const std::string bits = bitsOf(storages_[from.storage].type.dtype);
    return addJob(fmt::format("e.at<{0}>(0) = e.at<{0}>(1)", bits), {to, from});
  }

  Value dense(const Value &value) {
    return copy(value, newValue({storages_[value.storage].type.dtype, value.view.shape()}));
  }

  /// Where the new view cannot follow from the old one, it follows from a dense copy.
  Value viewed(Value value, const std::function<std::optional<View>(const View &)> &apply) {
    std::optional<View> view = apply(value.view);
    if (!view || factorsOf(*view) > cuda::JobOperand::mostAxes) {
      value = dense(value);
      view = apply(value.view);
    }
    return {value.storage, *view};
  }

  void place(const Value &piece, const Value &whole, const Axes &origin) {
    copy(piece, {whole.storage,
                 *slicedBy(whole.view, origin, piece.view.shape(), Axes(origin.size(), 1))});
  }

  Value map(const ir::Node &node, ir::Pointwise kind, std::vector<Value> operands) {
    if (kind == ir::Pointwise::Bitcast)
      return operands[0];
    std::string arguments;
    for (size_t i = 0; i < operands.size(); ++i)
      arguments += fmt::format("{}widen(e.at<{}>({}))", i == 0 ? "" : ", ",
                               typeName(function_.type(node.operands[i]).dtype), i + 1);
    const std::string_view type = typeName(node.results[0].dtype);
    const std::string function = kind == ir::Pointwise::Convert ? fmt::format("convert<{}>", type)
                                                                : std::string(toString(kind));
    operands.insert(operands.begin(), newValue(node.results[0]));
    return addJob(fmt::format("e.at<{0}>(0) = narrow<{0}>(do_{1}({2}))", type, function, arguments),
                  std::move(operands));
  }

  Value gather(const ir::Node &node, int64_t axis, Value data, const Value &indices) {
    if (!data.view.stride(axis) || factorsOf(data.view) == cuda::JobOperand::mostAxes)
      data = dense(data);
    touch(data);
    const std::array constants{data.view.extent(axis), *data.view.stride(axis)};
    data.view.axes[axis].clear();
    data.view = data.view.broadcast(node.results[0].shape);
    return addJob(fmt::format("e.at<{0}>(0) = e.gathered<{0}, {1}>()",
                              bitsOf(node.results[0].dtype),
                              typeName(function_.type(node.operands[1]).dtype)),
                  {newValue(node.results[0]), data, indices}, constants);
  }

  Value sum(const TensorType &type, const Axes &axes, Value terms) {
    const Shape shape = terms.view.shape();
    const int64_t length = elementCount(shape) / type.size();
    const int64_t inner = ir::sizeOfAxes(shape, axes.back() + 1, std::ssize(shape));
    terms = viewed(terms, [&](const View &view) {
      const std::optional<View> lines = view.reshaped({type.size() / inner, length, inner});
      return lines && lines->stride(1) ? lines : std::nullopt;
    });
    touch(terms);
    const std::array constants{length, *terms.view.stride(1)};
    terms.view.axes[1].clear();
    return addJob(fmt::format("e.at<{0}>(0) = e.sum<{0}, {1}>()", typeName(type.dtype),
                              type.dtype == DType::F32 ? "f64" : "u32"),
                  {newValue(type), terms}, constants);
  }

  Value compute(const ir::Node &node) {
    const TensorType &type = node.results[0];
    std::vector<Value> in;
    in.reserve(node.operands.size());
    for (const ir::ValueId operand : node.operands)
      in.push_back(values_.at(operand));
    if (std::holds_alternative<ir::Reshape>(node.op))
      return viewed(in[0], [&](const View &view) { return view.reshaped(type.shape); });
    if (std::holds_alternative<ir::Broadcast>(node.op))
      return viewed(in[0], [&](const View &view) { return view.broadcast(type.shape); });
    if (const auto *op = std::get_if<ir::Transpose>(&node.op))
      return {in[0].storage, in[0].view.transposed(op->permutation)};
    if (const auto *op = std::get_if<ir::Slice>(&node.op))
      return viewed(in[0], [&](const View &view) {
        return slicedBy(view, op->starts, type.shape, op->steps);
      });
    if (const auto *op = std::get_if<ir::Map>(&node.op))
      return map(node, op->kind, std::move(in));
    if (const auto *op = std::get_if<ir::Gather>(&node.op))
      return gather(node, op->axis, in[0], in[1]);
    if (const auto *op = std::get_if<ir::Reduce>(&node.op))
      return sum(type, op->axes, in[0]);

    const Value whole = newValue(type);
    if (const auto *pad = std::get_if<ir::Pad>(&node.op)) {
      addJob(fmt::format("e.at<{0}>(0) = {0}(e.a.constants[0])", bitsOf(type.dtype)), {whole},
             {static_cast<int64_t>(pad->value.bits)});
      place(in[0], whole, pad->low);
    } else if (const auto *concat = std::get_if<ir::Concat>(&node.op)) {
      Axes origin(type.rank());
      for (const Value &piece : in) {
        place(piece, whole, origin);
        origin[concat->axis] += piece.view.extent(concat->axis);
      }
    } else {
      addJob(fmt::format("e.at<{0}>(0) = narrow<{0}>(do_convert<{0}>(i64(e.index)))",
                         typeName(type.dtype)),
             {whole});
    }
    return whole;
  }

  /// Every storage but the weight's gets a place in the scratch memory while it is live.
  Axes packScratch(size_t weight, int64_t &bytes) const {
    LivenessAnalysis liveness;
    for (const PlannedJob &job : jobs_) {
      liveness.nextStep();
      for (const Value &operand : job.operands)
        liveness.use(operand.storage);
    }
    std::vector<Allocation> allocations;
    allocations.reserve(storages_.size());
    for (size_t i = 0; i < storages_.size(); ++i)
      allocations.push_back(
          i == weight || liveness.intervalOf(i).isEmpty()
              ? Allocation{{0, 0}}
              : Allocation{liveness.intervalOf(i), roundUp(storages_[i].bytes(), 256)});
    const Axes offsets = packAllocations(allocations);
    for (size_t i = 0; i < offsets.size(); ++i)
      bytes = std::max(bytes, offsets[i] + allocations[i].bytes);
    return offsets;
  }

  cuda::Preparation layOut(size_t weight) const {
    cuda::Preparation preparation;
    const Axes offsets = packScratch(weight, preparation.scratchBytes);
    std::set<size_t> uploaded;
    for (const PlannedJob &planned : jobs_) {
      cuda::Job job{planned.operation, elementCount(planned.operands[0].view.shape())};
      job.constants = planned.constants;
      for (const auto &[index, view] : planned.operands) {
        const Storage &storage = storages_[index];
        const int64_t size = sizeOf(storage.type.dtype);
        if (storage.host && uploaded.insert(index).second)
          preparation.steps.emplace_back(
              cuda::Upload{*storage.host, storage.first * size, storage.bytes(), offsets[index]});
        cuda::JobOperand &operand = job.operands.emplace_back(cuda::JobOperand{
            index == weight, offsets[index] + ((view.offset - storage.first) * size)});
        const View flat = *view.reshaped({job.count});
        for (const Factor factor : flat.axes[0]) {
          operand.extents.push_back(factor.extent);
          operand.strides.push_back(factor.stride);
        }
      }
      preparation.steps.emplace_back(std::move(job));
    }
    return preparation;
  }

  const ir::Function &function_;
  Operations &operations_;
  const std::vector<bool> &isForHost_;
  std::map<ir::ValueId, Value> values_;
  std::vector<Storage> storages_;
  std::vector<PlannedJob> jobs_;
};

} // namespace

void planPreparation(cuda::Program &program, int64_t largestOnHost) {
  Operations operations;
  program.preparations.clear();
  const std::vector<bool> isForHost =
      program.preparation ? nodesForHost(*program.preparation, largestOnHost) : std::vector<bool>();
  for (const cuda::BufferId weight : weightsOf(program)) {
    const ir::ValueId value = *program.buffers[weight].prepared;
    if (auto preparation = Planner(*program.preparation, operations, isForHost).plan(value))
      program.preparations.emplace(value, std::move(*preparation));
  }
  program.preparer =
      program.preparations.empty() ? std::nullopt : std::optional(operations.source());
}

} // namespace quadrel::compiler::gpu
