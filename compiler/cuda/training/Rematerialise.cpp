// A result's recipe is the pointwise work that leads to it from tensors that are stored: its
// kernel's extras, and that kernel's other results. A reader that has the result as an extra takes
// the recipe into its body. One that has it as an input gets the recipe as a kernel of its own,
// just before it, which inlineProducers() then removes.
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::compiler::gpu {
namespace {

constexpr size_t longestRecipe = 32;
constexpr size_t longestBody = 96;
constexpr size_t mostExtras = 16;
/// A tensor that lives this many steps longer adds little to the peak.
constexpr size_t nearby = 12;

class Rematerialiser {
public:
  Rematerialiser(KernelProgram &program, Block &block)
      : program_(program), block_(block), before_(block.steps.size()) {
    for (size_t step = 0; step < block.steps.size(); ++step) {
      const auto *kernel = std::get_if<Kernel>(&block.steps[step]);
      forEachOperand(block.steps[step], [&](const Operand &read) {
        readers_[read.tensor].insert(step);
        if (kernel == nullptr)
          kept_.insert(read.tensor);
      });
      if (kernel != nullptr && std::holds_alternative<ir::Scatter>(kernel->anchor))
        scattered_.insert(kernel->inputs[0].tensor);
      made_.insert(resultsOf(block.steps[step]).begin(), resultsOf(block.steps[step]).end());
    }
    for (const Operand &yield : block.yields)
      kept_.insert(yield.tensor);
    for (const Port &port : program.outputs)
      if (port.operand)
        kept_.insert(port.operand->tensor);
  }

  void run() {
    std::vector<Step> steps;
    for (size_t step = 0; step < block_.steps.size(); ++step) {
      if (auto *kernel = std::get_if<Kernel>(&block_.steps[step]);
          kernel != nullptr && elementCount(kernel->shape) >= smallTensor)
        dropResults(*kernel);
      std::ranges::move(before_[step], std::back_inserter(steps));
      if (!resultsOf(block_.steps[step]).empty())
        steps.push_back(std::move(block_.steps[step]));
    }
    block_.steps = std::move(steps);
  }

private:
  Kernel &kernelAt(size_t step) { return std::get<Kernel>(block_.steps[step]); }
  DType typeOf(TensorId tensor) const { return program_.tensors[tensor].type.dtype; }
  int64_t bytesOf(TensorId tensor) const { return program_.tensors[tensor].type.byteSize(); }

  /// Where the anchor's value branches into several results, as into the terms of a GELU that is
  /// spelled out, storing it there may let those go.
  void storeCommonOrigin(Kernel &kernel) {
    const std::vector<Instruction> &body = kernel.body.instructions;
    std::int32_t origin =
        std::ranges::find(body, Instruction::Kind::Anchor, &Instruction::kind) - body.begin();
    const auto readsOrigin = [&](const Instruction &each) {
      return each.kind == Instruction::Kind::Apply && std::ranges::count(each.operands, origin) > 0;
    };
    const auto isStored = [&] { return std::ranges::count(kernel.body.results, origin) > 0; };
    while (!isStored() && std::ranges::count_if(body, readsOrigin) == 1)
      origin = std::ranges::find_if(body, readsOrigin) - body.begin();
    if (kernel.results.size() < 2 || origin == std::ssize(body) || isStored())
      return;
    Kernel trial = kernel;
    trial.results.push_back(addTensor(
        program_, {{body[origin].type, kernel.shape}, program_.tensors[kernel.results[0]].name}));
    trial.body.results.push_back(origin);
    int64_t saved = -bytesOf(trial.results.back());
    for (const TensorId result : kernel.results)
      saved += !kept_.contains(result) && isPossible(recipeOf(trial, result)) ? bytesOf(result) : 0;
    if (saved <= 0)
      return;
    made_.insert(trial.results.back());
    kernel = std::move(trial);
  }

  /// Earlier values go first, so that a recipe never reads a result that is dropped later.
  void dropResults(Kernel &kernel) {
    storeCommonOrigin(kernel);
    std::multimap<std::int32_t, TensorId> byValue;
    for (size_t i = 0; i < kernel.results.size(); ++i)
      byValue.emplace(kernel.body.results[i], kernel.results[i]);
    for (const auto &[value, tensor] : byValue) {
      const auto isGood = [&](const Kernel &recipe) {
        return !kept_.contains(recipe.results[0]) && isPossible(recipe) &&
               pays(recipe, kernel.results.size() == 1);
      };
      // A ReLU's mask is best made from its batch norm's input, which the same kernels read anyway.
      Kernel recipe = recipeOf(kernel, tensor, false);
      const auto isLarge = [&](const Operand &leaf) { return readsWhole(program_, leaf); };
      if (std::ranges::count_if(recipe.extras, isLarge) != 1 || !isGood(recipe))
        recipe = recipeOf(kernel, tensor);
      if (!isGood(recipe))
        continue;
      for (const size_t reader : readers_[tensor])
        giveRecipe(recipe, reader);
      dropResult(kernel, tensor);
    }
  }

  Kernel recipeOf(const Kernel &kernel, TensorId tensor, bool readsResults = true) const {
    const std::vector<std::int32_t> &stored = kernel.body.results;
    const std::int32_t value =
        stored[std::ranges::find(kernel.results, tensor) - kernel.results.begin()];
    Kernel recipe{.shape = kernel.shape,
                  .anchorType = typeOf(tensor),
                  .results = {tensor},
                  .sources = kernel.sources};
    BodyWriter writer(recipe);
    recipe.body.results =
        writer.copy(kernel, {value}, [&](std::int32_t other) -> std::optional<std::int32_t> {
          const auto found = std::ranges::find(stored, other);
          if (!readsResults || other == value || found == stored.end())
            return std::nullopt;
          const TensorId result = kernel.results[found - stored.begin()];
          return writer.read({result, View::contiguous(kernel.shape)}, typeOf(result));
        });
    return recipe;
  }

  bool isPossible(const Kernel &recipe) {
    const TensorId tensor = recipe.results[0];
    const std::vector<Instruction> &body = recipe.body.instructions;
    const auto isPlain = [&](const Operand &leaf) {
      return !scattered_.contains(leaf.tensor) &&
             (readsWhole(program_, leaf) || 8 * bytesOf(leaf.tensor) <= bytesOf(tensor));
    };
    const auto takesIt = [&](size_t step) {
      const Kernel &reader = kernelAt(step);
      const auto isOther = [&](const Operand &operand) { return operand.tensor != tensor; };
      const auto canSplice = [&](const Operand &extra) {
        return isOther(extra) ||
               (readsWhole(program_, extra) && canTakeShape(recipe, reader.shape));
      };
      const auto canInline = [&](const Operand &input) {
        return isOther(input) || (readsInputsOnce(reader.anchor) && readsWhole(program_, input));
      };
      return std::ranges::all_of(reader.extras, canSplice) &&
             std::ranges::all_of(reader.inputs, canInline) &&
             reader.body.instructions.size() + body.size() <= longestBody &&
             reader.extras.size() + recipe.extras.size() <= mostExtras;
    };
    return body.size() <= longestRecipe &&
           std::ranges::count(body, Instruction::Kind::Anchor, &Instruction::kind) == 0 &&
           std::ranges::all_of(recipe.extras, isPlain) && !readers_[tensor].empty() &&
           std::ranges::all_of(readers_[tensor], takesIt);
  }

  /// With no other result, the kernel goes too, and with it one read of each leaf.
  bool pays(const Kernel &recipe, bool isSoleResult) {
    const TensorId tensor = recipe.results[0];
    const std::set<size_t> &readers = readers_[tensor];
    int64_t traffic = -bytesOf(tensor) * (1 + std::ssize(readers));
    int64_t memory = -bytesOf(tensor);
    for (const Operand &leaf : recipe.extras) {
      if (!readsWhole(program_, leaf))
        continue;
      const std::set<size_t> &others = readers_[leaf.tensor];
      const int64_t reads =
          std::ranges::count_if(readers, [&](size_t step) { return !others.contains(step); });
      traffic += bytesOf(leaf.tensor) * (reads - (isSoleResult ? 1 : 0));
      if (made_.contains(leaf.tensor) &&
          (others.empty() || *others.rbegin() + nearby < *readers.rbegin()))
        memory += bytesOf(leaf.tensor);
    }
    return traffic <= 0 && memory <= 0;
  }

  void giveRecipe(const Kernel &recipe, size_t step) {
    Kernel &reader = kernelAt(step);
    for (Operand &input : reader.inputs)
      if (input.tensor == recipe.results[0]) {
        input.tensor = addTensor(program_, program_.tensors[input.tensor]);
        before_[step].push_back(recipe);
        before_[step].back().results = {input.tensor};
      }
    rewrite(reader, recipe);
    for (const Operand &leaf : recipe.extras)
      readers_[leaf.tensor].insert(step);
  }

  /// Copies what the results need, with the recipe in place of the extra that it makes.
  static void rewrite(Kernel &kernel, const Kernel &recipe) {
    Kernel fresh = anchorOnly(kernel);
    fresh.results = kernel.results;
    BodyWriter writer(fresh);
    fresh.body.results = writer.copy(kernel, kernel.body.results,
                                     [&](std::int32_t value) -> std::optional<std::int32_t> {
                                       const Operand *extra = extraAt(kernel, value);
                                       if (extra == nullptr || extra->tensor != recipe.results[0])
                                         return std::nullopt;
                                       return writer.copy(recipe, recipe.body.results)[0];
                                     });
    kernel = std::move(fresh);
  }

  KernelProgram &program_;
  Block &block_;
  /// By step, the recipes that go just before it.
  std::vector<std::vector<Kernel>> before_;
  std::unordered_map<TensorId, std::set<size_t>> readers_;
  std::set<TensorId> made_;
  /// What leaves the block, or is read within a loop or a branch.
  std::set<TensorId> kept_;
  /// A later read of one of these would keep a scatter from updating it in place.
  std::set<TensorId> scattered_;
};

} // namespace

void rematerialise(KernelProgram &program, Block &block) { Rematerialiser(program, block).run(); }

} // namespace quadrel::compiler::gpu
