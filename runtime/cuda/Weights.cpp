#include "runtime/cuda/Weights.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/storage/Encoding.hpp"
#include "lib/support/Bytes.hpp"
#include "runtime/cuda/CudaExecutable.hpp"

#include <fmt/core.h>

namespace quadrel::runtime {
namespace {

class RecipeWriter {
public:
  explicit RecipeWriter(const ir::Function &function) : function_(function) {}

  /// Numbers the nodes in the order in which they are first needed.
  size_t add(ir::ValueId value) {
    if (const auto found = numbers_.find(value); found != numbers_.end())
      return found->second;
    const ir::Node &node = function_.node(value);
    const auto *constant = std::get_if<ir::Constant>(&node.op);
    std::string line = fmt::format(
        "{} {} {}", constant != nullptr ? nameOf(constant->weight) : digest(encode(node.op, {})),
        value.result, toString(function_.type(value)));
    for (const ir::ValueId operand : node.operands)
      line += fmt::format(" %{}", add(operand));
    text_ += line + "\n";
    return numbers_.emplace(value, numbers_.size()).first->second;
  }

  Recipe finish() && { return {digest(text_), std::move(constants_)}; }

private:
  /// Each variant of a model makes its own small constants, so they go by their contents.
  std::string nameOf(const std::shared_ptr<const ir::Weight> &weight) {
    if (weight->isSmall())
      return digest(bytesOf(weight->array()));
    constants_.push_back(weight);
    return fmt::format("{}", static_cast<const void *>(weight.get()));
  }

  const ir::Function &function_;
  std::map<ir::ValueId, size_t> numbers_;
  std::string text_;
  std::vector<std::shared_ptr<const ir::Weight>> constants_;
};

} // namespace

Recipe recipeOf(const ir::Function &preparation, ir::ValueId value) {
  RecipeWriter writer(preparation);
  writer.add(value);
  return std::move(writer).finish();
}

std::shared_ptr<WeightStore> makeWeightStore() { return std::make_shared<WeightStore>(); }

std::shared_ptr<DeviceWeight> WeightStore::entryFor(const ir::Function &preparation,
                                                    ir::ValueId value, bool isOnHost) {
  Recipe recipe = recipeOf(preparation, value);
  if (isOnHost)
    recipe.key += " on the host";
  const std::scoped_lock lock(mutex_);
  std::erase_if(weights_, [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<DeviceWeight> &slot = weights_[recipe.key];
  std::shared_ptr<DeviceWeight> weight = slot.lock();
  if (!weight) {
    slot = weight = std::make_shared<DeviceWeight>();
    weight->recipe = std::move(recipe);
  }
  return weight;
}

} // namespace quadrel::runtime
