// A Reduce's terms are pointwise work on stored tensors, its leaves. Its host is a kernel that has
// the large leaves at hand. Factors that are alike in every row come out of the sums, so that
//
//   sum(g * (x - mean)), sum(-g * scale), sum(g)
//
// leave two sums to the host, and the product by the scale to the Reduce.
#include "compiler/cuda/HopperPlan.hpp"
#include "compiler/cuda/training/ColumnSums.hpp"
#include "compiler/kernel/Bodies.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::compiler::gpu {
namespace {

using enum ir::Pointwise;
using Kind = Instruction::Kind;

std::int32_t number(BodyWriter &writer, double value) {
  return writer.literal(Scalar::ofReal(DType::F32, value));
}

bool variesByRow(const Operand &extra) { return extra.view.stride(0) != 0; }

/// A Reduce in two kernels: the terms [rows, columns], and what is done with their sums.
class Split {
public:
  /// `all` has a result for each of the Reduce's inputs.
  Split(const Kernel &reduce, Kernel all)
      : terms{.shape = all.shape}, ending(anchorOnly(reduce)), all_(std::move(all)) {
    ending.anchor = ir::Reduce{ir::Combine::Sum, {1}};
    ending.anchorType = DType::F32;
    ending.inputs.clear();
    ending.results = reduce.results;
    BodyWriter writer(ending);
    std::vector<std::int32_t> anchors;
    anchors.reserve(all_.body.results.size() + 1);
    for (const std::int32_t term : all_.body.results)
      anchors.push_back(sumOf(term, writer));
    if (std::get<ir::Reduce>(reduce.anchor).combine == ir::Combine::Variance)
      anchors.insert(anchors.begin(), varianceOf(all_.body.results[0], anchors[0], writer));
    ending.body.results = writer.copy(
        reduce, reduce.body.results, [&](std::int32_t value) -> std::optional<std::int32_t> {
          const Instruction &own = reduce.body.instructions[value];
          return own.kind == Kind::Anchor ? std::optional(anchors[anchorIndexOf(own)])
                                          : std::nullopt;
        });
    terms.body.results = BodyWriter(terms).copy(all_, summed_);
  }

  Kernel terms;
  /// It has no inputs yet.
  Kernel ending;

private:
  bool isAlikeInEveryRow(std::int32_t value) const {
    const Instruction &own = all_.body.instructions[value];
    if (own.kind == Kind::Apply)
      return own.op == Convert && isAlikeInEveryRow(own.operands[0]);
    return own.kind == Kind::Literal || !variesByRow(*extraAt(all_, value));
  }

  std::int32_t sumOf(std::int32_t value, BodyWriter &writer) {
    const Instruction own = all_.body.instructions[value];
    if (own.kind == Kind::Apply) {
      const std::int32_t first = own.operands[0];
      if (own.op == Convert && isFloat(all_.body.instructions[first].type) &&
          all_.body.instructions[first].type != DType::F64)
        return sumOf(first, writer);
      if (own.op == Neg)
        return writer.apply(Neg, DType::F32, {sumOf(first, writer)});
      for (const int side : {0, 1})
        if (own.op == Mul && isAlikeInEveryRow(own.operands[side]))
          return writer.apply(
              Mul, DType::F32,
              {sumOf(own.operands[1 - side], writer), rowOf(own.operands[side], writer)});
    }
    const std::int32_t index = std::ranges::find(summed_, value) - summed_.begin();
    if (index == std::ssize(summed_))
      summed_.push_back(value);
    return writer.add({.kind = Kind::Anchor, .operands = {index}});
  }

  std::int32_t rowOf(std::int32_t factor, BodyWriter &writer) const {
    return writer.copy(all_, {factor}, [&](std::int32_t value) -> std::optional<std::int32_t> {
      const Operand *extra = extraAt(all_, value);
      if (extra == nullptr)
        return std::nullopt;
      Operand row = *extra;
      row.view.axes[0].clear();
      return writer.read(row, all_.body.instructions[value].type);
    })[0];
  }

  /// The difference of moments cancels. In f32, that loses less than the rounding of 16-bit terms
  /// has lost already.
  std::int32_t varianceOf(std::int32_t term, std::int32_t sum, BodyWriter &writer) {
    BodyWriter squarer(all_);
    const std::int32_t squares = sumOf(squarer.apply(Mul, DType::F32, {term, term}), writer);
    const std::int32_t share = number(writer, 1.0 / all_.shape[0]);
    const std::int32_t mean = writer.apply(Mul, DType::F32, {sum, share});
    const std::int32_t variance = writer.apply(Sub, DType::F32,
                                               {writer.apply(Mul, DType::F32, {squares, share}),
                                                writer.apply(Mul, DType::F32, {mean, mean})});
    return writer.apply(Max, DType::F32, {variance, number(writer, 0)});
  }

  Kernel all_;
  std::vector<std::int32_t> summed_;
};

class Fuser {
public:
  Fuser(KernelProgram &program, const Context &context, Block &block)
      : program_(program), context_(context), block_(block), steps_(block.steps),
        delayed_(steps_.size()) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      forEachOperand(steps_[step],
                     [&](const Operand &read) { readers_[read.tensor].insert(step); });
      for (const TensorId result : resultsOf(steps_[step])) {
        makers_[result] = step;
        if (const std::optional<TensorId> old = program.tensors[result].reuses)
          overwriters_[*old] = step;
      }
      if (const auto *kernel = std::get_if<Kernel>(&steps_[step]))
        noteNorm(*kernel, step);
    }
    forEachResultOfBlock([&](TensorId tensor) { readers_[tensor].insert(steps_.size()); });
  }

  void run() {
    for (size_t step = 0; step < steps_.size(); ++step)
      if (isColumnSum(steps_[step]))
        fuse(step);
    for (const auto &[host, step] : endings_) {
      Kernel &ending = kernelAt(step);
      const Shape shape{1, partsOf(kernelAt(host)), ending.shape[2]};
      for (Operand &input : ending.inputs) {
        program_.tensors[input.tensor].type.shape = {shape[1], shape[2]};
        input.view = View::contiguous(shape);
      }
    }
    std::vector<Step> ordered;
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (!isDelayed_.contains(step))
        ordered.push_back(std::move(steps_[step]));
      for (const size_t late : delayed_[step])
        ordered.push_back(std::move(steps_[late]));
    }
    steps_ = std::move(ordered);
    dropUnreadResults();
  }

private:
  Kernel &kernelAt(size_t step) const { return std::get<Kernel>(steps_[step]); }
  DType typeOf(TensorId tensor) const { return program_.tensors[tensor].type.dtype; }

  const Kernel *makerOf(TensorId tensor) const {
    const auto maker = makers_.find(tensor);
    return maker != makers_.end() ? std::get_if<Kernel>(&steps_[maker->second]) : nullptr;
  }

  static std::int32_t valueOf(const Kernel &kernel, TensorId result) {
    return kernel.body.results[std::ranges::find(kernel.results, result) - kernel.results.begin()];
  }

  void forEachResultOfBlock(const std::function<void(TensorId)> &visit) const {
    for (const Operand &yield : block_.yields)
      visit(yield.tensor);
    for (const Port &port : program_.outputs)
      if (port.operand)
        visit(port.operand->tensor);
  }

  /// Notes which tensors the gradient of a norm has at hand.
  void noteNorm(const Kernel &kernel, size_t step) {
    if (std::holds_alternative<ir::Norm>(kernel.anchor))
      for (const TensorId result : kernel.results)
        if (kernel.body.instructions[valueOf(kernel, result)].kind == Kind::Anchor)
          normalised_.emplace(kernel.inputs[0].tensor, result);
    if (!std::holds_alternative<ir::NormGradient>(kernel.anchor))
      return;
    for (const TensorId result : kernel.results)
      holders_[result].insert(step);
    for (auto [own, end] = normalised_.equal_range(kernel.inputs[0].tensor); own != end; ++own)
      if (isNormOf(kernel, own->second))
        holders_[own->second].insert(step);
    holders_[kernel.inputs[1].tensor].insert(step);
    if (const Kernel *scaling = makerOf(kernel.inputs[1].tensor);
        scaling != nullptr && std::holds_alternative<Elementwise>(scaling->anchor))
      for (const Operand &extra : scaling->extras)
        holders_[extra.tensor].insert(step);
  }

  /// Whether the tensor is the result of the norm whose gradient the kernel is.
  bool isNormOf(const Kernel &kernel, TensorId tensor) const {
    const auto *gradient = std::get_if<ir::NormGradient>(&kernel.anchor);
    const Kernel *maker = makerOf(tensor);
    const auto *norm = maker != nullptr ? std::get_if<ir::Norm>(&maker->anchor) : nullptr;
    return gradient != nullptr && norm != nullptr && norm->epsilon == gradient->forward.epsilon &&
           norm->centred == gradient->forward.centred &&
           maker->inputs[0].tensor == kernel.inputs[0].tensor &&
           maker->inputs[0].view == kernel.inputs[0].view &&
           maker->body.instructions[valueOf(*maker, tensor)].kind == Kind::Anchor;
  }

  bool isColumnSum(const Step &step) const {
    const auto *kernel = std::get_if<Kernel>(&step);
    const auto *reduce = kernel != nullptr ? std::get_if<ir::Reduce>(&kernel->anchor) : nullptr;
    return reduce != nullptr && kernel->shape[0] == 1 && kernel->shape[2] > 1 &&
           accumulatorOf(kernel->anchorType) == DType::F32 &&
           elementCount(kernel->inputs[0].view.shape()) >= smallTensor &&
           (reduce->combine == ir::Combine::Sum ||
            (reduce->combine == ir::Combine::Variance && isHalf(typeOf(kernel->inputs[0].tensor)) &&
             !isTerm(kernel->inputs[0])));
  }

  /// Whether the operand is pointwise work that one step alone reads.
  bool isTerm(const Operand &operand) const {
    const Kernel *maker = makerOf(operand.tensor);
    return maker != nullptr && std::holds_alternative<Elementwise>(maker->anchor) &&
           readers_.at(operand.tensor).size() == 1 && readsWhole(program_, operand);
  }

  std::int32_t addTerm(const Operand &operand, const Shape &shape, BodyWriter &writer) {
    released_.insert(operand.tensor);
    const Kernel *maker = makerOf(operand.tensor);
    if (!isTerm(operand) || !canTakeShape(*maker, shape))
      return writer.read(operand, typeOf(operand.tensor));
    return writer.copy(*maker, {valueOf(*maker, operand.tensor)})[0];
  }

  void fuse(size_t step) {
    const Kernel &reduce = kernelAt(step);
    Kernel all{.shape = {reduce.inputs[0].view.extent(1), reduce.shape[2]}};
    BodyWriter writer(all);
    for (const Operand &input : reduce.inputs)
      all.body.results.push_back(addTerm(input, all.shape, writer));
    std::set<size_t> hosts;
    size_t latest = 0;
    for (const Operand &leaf : all.extras) {
      if (overwriters_.contains(leaf.tensor))
        return;
      if (const auto maker = makers_.find(leaf.tensor); maker != makers_.end())
        latest = std::max(latest, maker->second);
      if (variesByRow(leaf))
        hosts.insert(holders_[leaf.tensor].begin(), holders_[leaf.tensor].end());
    }
    const Split split(reduce, all);
    for (const size_t host : hosts) {
      const auto isHeld = [&](const Operand &leaf) {
        return !variesByRow(leaf) || holders_[leaf.tensor].contains(host);
      };
      if (host >= latest && std::ranges::all_of(all.extras, isHeld) && moveInto(host, step, split))
        return;
    }
    const auto isMadeLast = [&](const Operand &leaf) {
      return variesByRow(leaf) && makers_.contains(leaf.tensor) && makers_[leaf.tensor] == latest;
    };
    const auto *product = std::get_if<Kernel>(&steps_[latest]);
    if (product != nullptr && isAnyOf<ir::Contract, ir::Convolve>(product->anchor) &&
        std::ranges::any_of(all.extras, isMadeLast))
      moveInto(latest, step, split);
  }

  /// Whether the step can be put off until after the host.
  bool canFollow(size_t step, size_t host) {
    const Kernel &kernel = kernelAt(step);
    const auto isRead = [&](TensorId result) {
      return !readers_[result].empty() && *readers_[result].begin() <= host;
    };
    const auto isOverwritten = [&](const Operand &extra) {
      const auto found = overwriters_.find(extra.tensor);
      return found != overwriters_.end() && found->second != step && found->second <= host;
    };
    return std::ranges::none_of(kernel.results, isRead) &&
           std::ranges::none_of(kernel.extras, isOverwritten);
  }

  /// The host with the terms as more summed results, which have no tensors yet.
  std::optional<Kernel> withTerms(const Kernel &host, const Kernel &terms) const {
    const auto isOwn = [&](const Operand &leaf) {
      return std::ranges::count(host.results, leaf.tensor) > 0;
    };
    const auto isMisread = [&](const Operand &leaf) {
      return isOwn(leaf) && !readsWhole(program_, leaf);
    };
    if (host.shape.back() != terms.shape[1] ||
        elementCount(host.shape) != elementCount(terms.shape) || !canTakeShape(terms, host.shape) ||
        std::ranges::any_of(terms.extras, isMisread))
      return std::nullopt;
    Kernel kernel = host;
    BodyWriter writer(kernel);
    const std::vector<std::int32_t> values = writer.copy(
        terms, terms.body.results, [&](std::int32_t value) -> std::optional<std::int32_t> {
          const Operand *leaf = extraAt(terms, value);
          if (leaf == nullptr)
            return std::nullopt;
          const DType type = typeOf(leaf->tensor);
          // A sum must be of the values as they are stored, or a constant would have a variance.
          if (isOwn(*leaf))
            return writer.apply(Convert, type, {valueOf(host, leaf->tensor)});
          if (isNormOf(host, leaf->tensor) && readsWhole(program_, *leaf))
            return writer.add({.kind = Kind::Anchor, .type = type, .operands = {1}});
          return std::nullopt;
        });
    kernel.body.results.insert(kernel.body.results.end(), values.begin(), values.end());
    kernel.results.resize(kernel.body.results.size(), -1);
    kernel.summedResults += std::ssize(values);
    return kernel;
  }

  /// 0 if the kernel cannot sum its columns, or had better not.
  int64_t partsOf(const Kernel &kernel) const {
    if (std::holds_alternative<ir::NormGradient>(kernel.anchor))
      return normGradientParts(context_, kernel);
    const Product product(context_, kernel);
    if (!isHalf(product.type) || !context_.hasTensorCoresFor(product.type) || product.batch > 1 ||
        product.m < 64 || product.lhsIsTurned || !product.isChunked() ||
        !suitsHopper(context_, product))
      return 0;
    Kernel plain = kernel;
    plain.results.resize(storedResultsOf(kernel).size());
    plain.summedResults = 0;
    const std::vector<HopperPlan> with = planForHopper(context_, product, 1);
    const std::vector<HopperPlan> without = planForHopper(context_, Product(product, plain), 1);
    // A kernel of its own would take about this long.
    const double pass = 5000 + (product.m * product.n / 1000.0);
    return !with.empty() && with[0].cycles <= without[0].cycles + pass
               ? with[0].blocks / ceilDiv(product.n, with[0].tileN)
               : 0;
  }

  bool moveInto(size_t host, size_t step, const Split &split) {
    std::optional<Kernel> fused = withTerms(kernelAt(host), split.terms);
    if (!fused || partsOf(*fused) == 0 || (host > step && !canFollow(step, host)))
      return false;
    Kernel ending = split.ending;
    for (TensorId &result : std::span(fused->results).last(split.terms.body.results.size())) {
      result = addTensor(program_, {{DType::F32, {}}, program_.tensors[ending.results[0]].name});
      ending.inputs.push_back({result});
    }
    for (const Operand &leaf : split.terms.extras) {
      released_.insert(leaf.tensor);
      readers_[leaf.tensor].insert(host);
    }
    if (host > step) {
      delayed_[host].push_back(step);
      isDelayed_.insert(step);
      // No later host may count on these.
      for (const TensorId result : ending.results)
        overwriters_.try_emplace(result, steps_.size());
    }
    endings_.emplace_back(host, step);
    steps_[host] = std::move(*fused);
    steps_[step] = std::move(ending);
    return true;
  }

  void dropUnreadResults() {
    std::set<TensorId> read;
    forEachResultOfBlock([&](TensorId tensor) { read.insert(tensor); });
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (auto *kernel = std::get_if<Kernel>(&*step))
        for (const TensorId result : std::vector(kernel->results))
          if (released_.contains(result) && !read.contains(result))
            dropResult(*kernel, result);
      if (!resultsOf(*step).empty())
        forEachOperand(*step, [&](const Operand &operand) { read.insert(operand.tensor); });
    }
    std::erase_if(steps_, [](const Step &step) {
      return std::holds_alternative<Kernel>(step) && resultsOf(step).empty();
    });
  }

  KernelProgram &program_;
  const Context &context_;
  Block &block_;
  std::vector<Step> &steps_;
  std::unordered_map<TensorId, size_t> makers_, overwriters_;
  std::unordered_map<TensorId, std::set<size_t>> readers_;
  /// By tensor, the gradients of norms that have it at hand.
  std::unordered_map<TensorId, std::set<size_t>> holders_;
  /// From a norm's operand to its result.
  std::multimap<TensorId, TensorId> normalised_;
  /// The tensors that may have lost their last reader.
  std::set<TensorId> released_;
  /// Pairs of a host and a Reduce.
  std::vector<std::pair<size_t, size_t>> endings_;
  /// By host, the steps that move behind it.
  std::vector<std::vector<size_t>> delayed_;
  std::set<size_t> isDelayed_;
};

void fuseInBlock(KernelProgram &program, const Context &context, Block &block) {
  Fuser(program, context, block).run();
  for (Step &step : block.steps)
    if (auto *loop = std::get_if<Loop>(&step))
      fuseInBlock(program, context, loop->body);
}

} // namespace

void fuseColumnSums(KernelProgram &program, const cuda::Gpu &gpu) {
  Context context(program, gpu, 1);
  context.isTraining = true;
  fuseInBlock(program, context, program.main);
}

} // namespace quadrel::compiler::gpu
