#include "compiler/cuda/Generate.hpp"

#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Arrange.hpp"
#include "compiler/cuda/Compile.hpp"
#include "compiler/cuda/Dataflow.hpp"
#include "compiler/cuda/FoldNorms.hpp"
#include "compiler/cuda/FuseDecoding.hpp"
#include "compiler/cuda/FuseProducts.hpp"
#include "compiler/cuda/ImageNorms.hpp"
#include "compiler/cuda/MatrixVector.hpp"
#include "compiler/cuda/MergeTensors.hpp"
#include "compiler/cuda/OverwriteTemporaries.hpp"
#include "compiler/cuda/Packed.hpp"
#include "compiler/cuda/Ranges.hpp"
#include "compiler/cuda/Schedule.hpp"
#include "compiler/cuda/Stems.hpp"
#include "compiler/cuda/training/Background.hpp"
#include "compiler/cuda/training/Batches.hpp"
#include "compiler/cuda/training/ColumnSums.hpp"
#include "compiler/cuda/training/Passes.hpp"
#include "lib/support/NodePattern.hpp"
#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

Candidates only(std::vector<cuda::Launch> launches) { return {{"generated", std::move(launches)}}; }

Candidates candidatesOf(Context &context, const Kernel &kernel) {
  return std::visit(
      Overloaded{
          [&](const Elementwise &) { return only({elementwiseKernel(context, kernel)}); },
          [&](const Assemble &) { return only({lookupKernel(context, kernel)}); },
          [&](const ir::Contract &) { return productCandidates(context, kernel); },
          [&](const ir::PackedContract &) {
            return Candidates{matrixVectorCandidate(context, kernel)};
          },
          [&](const ir::GatherContract &) { return productCandidates(context, kernel); },
          [&](const ir::Convolve &) { return productCandidates(context, kernel); },
          [&](const ir::Pool &op) {
            return isStem(kernel) ? stemCandidates(context, kernel)
                                  : only({poolKernel(context, kernel, op)});
          },
          [&](const ir::Reduce &) { return only(reduceKernels(context, kernel)); },
          [&](const ir::ArgReduce &) { return only(reduceKernels(context, kernel)); },
          [&](const ir::Scan &op) { return only({scanKernel(context, kernel, op)}); },
          [&](const ir::Sort &op) { return only(sortKernels(context, kernel, op)); },
          [&](const ir::Gather &) { return only({lookupKernel(context, kernel)}); },
          [&](const ir::Scatter &op) { return only({scatterKernel(context, kernel, op)}); },
          [&](const ir::Softmax &) { return rowCandidates(context, kernel); },
          [&](const ir::Norm &) {
            return kernel.shape.size() == 2 ? rowCandidates(context, kernel)
                                            : only(imageNormKernels(context, kernel));
          },
          [&](const ir::Attention &op) { return attentionCandidates(context, kernel, op); },
          [&](const ir::WeightGradient &) { return productCandidates(context, kernel); },
          [&](const ir::PoolGradient &op) {
            return only(poolGradientKernels(context, kernel, op.forward));
          },
          [&](const ir::NormGradient &) { return only({normGradientKernel(context, kernel)}); },
          [&](const ir::AttentionGradient &op) {
            return attentionGradientCandidates(context, kernel, op.forward);
          },
          [&](const Communicate &) { return Candidates(); }},
      kernel.anchor);
}

std::string nameOf(const Kernel &kernel) {
  std::string name(
      std::visit(Overloaded{[](const Elementwise &) { return std::string_view("map"); },
                            [](const Assemble &) { return std::string_view("assemble"); },
                            [](const Communicate &) { return std::string_view("communicate"); },
                            [](const auto &op) { return ir::nameOf(op); }},
                 kernel.anchor));
  for (const Operand &input :
       std::span(kernel.inputs).first(std::min<size_t>(2, kernel.inputs.size())))
    name += " " + quadrel::toString(input.view.shape());
  name += " -> " + toString(TensorType{kernel.anchorType, kernel.shape});
  return kernel.sources.empty() ? name : fmt::format("{} ({})", name, kernel.sources.front());
}

cuda::Transfer transferOf(const Kernel &kernel, const Communicate &call) {
  using enum cuda::Transfer::Kind;
  // In the order of Communicate::Kind.
  constexpr std::array kinds{AllReduce, AllGather, Broadcast, Send, Receive};
  return {kinds[static_cast<size_t>(call.kind)],
          kernel.inputs.empty() ? -1 : kernel.inputs.front().tensor, kernel.results.front(),
          call.peer};
}

class Generator {
public:
  Generator(Context &context, const Options &options) : context_(context), options_(options) {}

  void addSteps(const Block &from, cuda::Block &to) {
    const auto addStep = [&](const Step &step) {
      std::visit([&](const auto &action) { add(action, to); }, step);
    };
    if (!context_.isTraining)
      std::ranges::for_each(from.steps, addStep);
    else
      for (const Batch &batch : batchesOf(context_, from))
        if (batch.size() == 1)
          addStep(*batch[0]);
        else
          addBatch(batch, to);
  }

  /// Mutable parameters that are not yet up to date are written last of all.
  std::vector<cuda::Port> addOutputs(const KernelProgram &kernels, cuda::Block &to) {
    std::set<TensorId> inputs;
    for (const Port &port : kernels.inputs)
      if (port.operand)
        inputs.insert(port.operand->tensor);
    std::vector<cuda::Port> ports;
    std::vector<Operand> values;
    std::vector<TensorId> targets;
    for (const Port &port : kernels.outputs) {
      if (!port.overwrites) {
        ports.push_back(addOutput(port, inputs, to));
        continue;
      }
      values.push_back(*port.operand);
      targets.push_back(kernels.inputs[*port.overwrites].operand->tensor);
      ports.push_back(
          {port.name, port.type, cuda::Address{targets.back()}, ir::ParameterRole::Mutable});
    }
    assign(values, targets, to);
    return ports;
  }

private:
  cuda::Port addOutput(const Port &port, const std::set<TensorId> &inputs, cuda::Block &to) {
    if (!port.operand)
      return {port.name, port.type};
    // A parameter's memory changes when it is next written, and an output must not.
    const Operand &operand = *port.operand;
    const bool staysPut = operand.view.isContiguous() && !inputs.contains(operand.tensor) &&
                          !context_.isWeight(operand);
    const Operand dense = staysPut ? operand : copy(operand, to);
    return {port.name, port.type, cuda::Address{dense.tensor, dense.view.offset}};
  }

  void add(const Kernel &kernel, cuda::Block &to) {
    if (const auto *call = std::get_if<Communicate>(&kernel.anchor))
      return to.push_back({transferOf(kernel, *call)});
    if (std::holds_alternative<ir::PackedContract>(kernel.anchor) &&
        !isMatrixVector(context_, kernel)) {
      ExpandedProduct expanded = expandMatrix(context_, kernel);
      to.push_back({std::move(expanded.expansion)});
      return add(expanded.product, to);
    }
    context_.tf32 = options_.precision == Precision::TF32 && !keepsF32(kernel);
    cuda::Task task{nameOf(kernel), candidatesOf(context_, kernel), {}, kernel.results};
    if (context_.isTraining)
      keepProvable(task);
    if (context_.isTraining && context_.breadth == 1 &&
        isAnyOf<ir::Attention, ir::AttentionGradient>(kernel.anchor))
      task.candidates.resize(1);
    addOrigins(kernel, task);
    if (const auto found = context_.appends.find(kernel.results[0]);
        found != context_.appends.end())
      for (const Kernel *scatter : {&found->second.keys, &found->second.values}) {
        addOrigins(*scatter, task);
        task.results.push_back(scatter->results[0]);
      }
    if (const RowMoments *moments = momentsOf(context_.readMoments, kernel))
      task.inputs.push_back(moments->pieces);
    if (const RowMoments *moments = momentsOf(context_.writtenMoments, kernel))
      task.results.push_back(moments->pieces);
    task.tolerance = toleranceOf(kernel);
    if (const auto *attention = std::get_if<ir::Attention>(&kernel.anchor);
        attention != nullptr && attention->hasLengths)
      task.lengths = kernel.inputs.back().tensor;
    to.push_back({std::move(task)});
  }

  void addBatch(const Batch &batch, cuda::Block &to) {
    cuda::Task task{fmt::format("{} like {}", batch.size(), nameOf(std::get<Kernel>(*batch[0]))),
                    only({batchKernel(context_, batch)})};
    for (const Step *step : batch) {
      addOrigins(std::get<Kernel>(*step), task);
      task.results.insert(task.results.end(), resultsOf(*step).begin(), resultsOf(*step).end());
    }
    to.push_back({std::move(task)});
  }

  /// The tuner tells by the results whether two candidates sum in the same order. Rounding to 16
  /// bits hides most differences, so a few such results are no proof. Only the first candidate
  /// that needs no library stays then.
  void keepProvable(cuda::Task &task) const {
    const auto isProof = [&](cuda::BufferId result) {
      const cuda::Buffer &buffer = context_.program.buffers[result];
      return buffer.size >= (isHalf(buffer.type) ? 16 * smallTensor : 256);
    };
    const auto isGenerated = [](const cuda::Candidate &candidate) {
      return std::holds_alternative<cuda::KernelLaunch>(candidate.launches.front());
    };
    if (std::ranges::none_of(task.results, isProof))
      task.candidates = {*std::ranges::find_if(task.candidates, isGenerated)};
  }

  /// Adds the inputs, the source nodes and the work of a kernel, and of those inlined into it.
  void addOrigins(const Kernel &kernel, cuda::Task &task) const {
    task.flops += 2 * multiplyAddsOf(kernel);
    for (const std::string &source : kernel.sources)
      if (std::ranges::count(task.sources, source) == 0)
        task.sources.push_back(source);
    for (const auto *operands : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *operands)
        if (const auto inlined = context_.inlined.find(operand.tensor);
            inlined != context_.inlined.end())
          addOrigins(inlined->second, task);
        else
          task.inputs.push_back(operand.tensor);
  }

  bool keepsF32(const Kernel &kernel) const {
    for (const std::string &pattern : options_.keepF32)
      for (const std::string &name : kernel.sources)
        if (picksNode(pattern, name))
          return true;
    return false;
  }

  double toleranceOf(const Kernel &kernel) const {
    const auto uses = [&](DType type) {
      return std::ranges::count(kernel.body.instructions, type, &Instruction::type) > 0;
    };
    // Sums of 8-bit floats are coarse enough to round some results to the next code.
    if (!kernel.encodings.empty() && !isInteger(kernel.encodings[0]))
      return 2e-2;
    if (uses(DType::BF16))
      return 8e-3;
    return uses(DType::F16) || context_.tf32 ? 2e-3 : 2e-5;
  }

  void add(const Branch &branch, cuda::Block &to) {
    // Only the weights that a task reads are uploaded.
    const Operand condition =
        context_.isWeight(branch.condition) ? copy(branch.condition, to) : branch.condition;
    cuda::Branch result{{condition.tensor, condition.view.offset}};
    result.thenBlock = nested(branch.thenBlock, branch.results);
    result.elseBlock = nested(branch.elseBlock, branch.results);
    to.push_back({std::move(result)});
  }

  void add(const Loop &loop, cuda::Block &to) {
    assign(loop.initial, loop.carried, to);
    to.push_back({cuda::Loop{{loop.carried[0], 0}, nested(loop.body, loop.carried)}});
  }

  cuda::Block nested(const Block &block, const std::vector<TensorId> &results) {
    const bool allowedLibraries = std::exchange(context_.allowsLibraries, false);
    cuda::Block steps;
    addSteps(block, steps);
    assign(block.yields, results, steps);
    context_.allowsLibraries = allowedLibraries;
    return steps;
  }

  /// Copies the values that are not in their targets already. None reads another's target.
  void assign(const std::vector<Operand> &values, const std::vector<TensorId> &targets,
              cuda::Block &to) {
    for (size_t i = 0; i < values.size(); ++i)
      if (values[i].tensor != targets[i])
        copyInto(values[i], targets[i], to);
  }

  Operand copy(const Operand &operand, cuda::Block &to) {
    const Shape shape = operand.view.shape();
    const cuda::BufferId buffer = context_.addBuffer(context_.typeOf(operand), elementCount(shape));
    copyInto(operand, buffer, to);
    return {buffer, View::contiguous(shape)};
  }

  void copyInto(const Operand &operand, cuda::BufferId target, cuda::Block &to) {
    add(copyKernel(operand, context_.typeOf(operand), target), to);
  }

  Context &context_;
  const Options &options_;
};

/// A product that writes over its residual finds those lines in the L2 cache, and pushes no others
/// out. That renames tensors, and so is not for a program whose context knows some by name.
void overwriteResiduals(KernelProgram &kernels, Context &context) {
  if (!context.writtenMoments.empty() || !context.appends.empty())
    return;
  const Dataflow flow(kernels, context);
  overwriteTemporaries(kernels, context.inlined, [&](const Kernel &kernel) {
    return isAnyOf<ir::Contract, ir::Convolve>(kernel.anchor) && flow.canInline(kernel);
  });
  mergeSharedTensors(kernels, context.inlined);
}

/// A mutable parameter that nothing reads is still written.
void addUnreadParameters(KernelProgram &kernels) {
  for (Port &port : kernels.inputs)
    if (port.role == ir::ParameterRole::Mutable && !port.operand)
      port.operand = {addTensor(kernels, {port.type, port.name}),
                      View::contiguous(port.type.shape)};
}

} // namespace

cuda::Program generate(KernelProgram kernels, const cuda::Gpu &gpu, const Options &options,
                       int64_t breadth, bool isTraining) {
  if (isTraining)
    arrangeTrainingStep(kernels);
  addUnreadParameters(kernels);
  keepNormsChannelsLast(kernels);
  mergeRanges(kernels);
  InlinedTensors stems = isTraining ? InlinedTensors() : extractStems(kernels, gpu);
  arrangeOperands(kernels, gpu, isTraining);
  if (isTraining)
    fuseColumnSums(kernels, gpu);
  const bool isMixed =
      isTraining && (options.precision == Precision::F16 || options.precision == Precision::BF16);
  // A step has three products for each of the model's, and all must compile before it can start.
  // For halves on Hopper, tuning finds nothing better than the estimates do.
  if (isTraining)
    breadth = ceilDiv(breadth, isMixed && gpu.arch == 90 ? defaultBreadth : 2);
  Context context(kernels, gpu, breadth);
  context.program.isReproducible = context.isTraining = isTraining;
  if (isMixed)
    context.storageHalf = options.precision == Precision::F16 ? DType::F16 : DType::BF16;
  context.inlined = std::move(stems);
  context.inlined.merge(inlineProducers(kernels, context));
  if (isTraining)
    overwriteTemporaries(kernels, context.inlined,
                         [](const Kernel &kernel) { return isAnyOf<Elementwise>(kernel.anchor); });
  mergeSharedTensors(kernels, context.inlined);
  if (!isTraining) {
    fuseDecoding(kernels, context);
    foldNorms(kernels, context);
    fuseProducts(kernels, context);
    overwriteResiduals(kernels, context);
  }
  cuda::Program &program = context.program;
  Generator generator(context, options);
  generator.addSteps(kernels.main, program.main);
  for (const Port &port : kernels.inputs) {
    program.inputs.push_back({port.name, port.type, std::nullopt, port.role});
    if (port.operand)
      program.inputs.back().address = {port.operand->tensor, port.operand->view.offset};
  }
  program.outputs = generator.addOutputs(kernels, program.main);
  if (isTraining)
    markBackground(program);
  planArena(program);
  orderSteps(program);
  return std::move(program);
}

} // namespace quadrel::compiler::gpu
