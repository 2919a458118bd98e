#include "compiler/graph/support/Constants.hpp"

#include "compiler/graph/support/Match.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "quadrel/Error.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Enough for the causal mask of 4096 tokens.
constexpr int64_t maxReadElements = int64_t{1} << 24;
constexpr int maxReadOps = 96;

/// Evaluates the ops above a value, and gives up after `maxReadOps` of them.
class Reader {
public:
  std::optional<Array> read(Value value) {
    if (const auto known = arrays_.find(value); known != arrays_.end())
      return known->second;
    if (++ops_ > maxReadOps)
      return std::nullopt;
    if (const std::optional<Scalar> scalar = literalOf(value))
      return filledArray(*scalar, shapeOf(value));
    Operation *op = value.getDefiningOp();
    std::vector<Array> operands;
    for (const Value operand : op->getOperands()) {
      std::optional<Array> array = read(operand);
      if (!array)
        return std::nullopt;
      operands.push_back(std::move(*array));
    }
    return arrays_[value] = ir::evaluate({*primitiveOf(op), {}, {typeOf(value)}}, operands).front();
  }

private:
  llvm::DenseMap<Value, Array> arrays_;
  int ops_ = 0;
};

} // namespace

Constants::Knowledge Constants::ownKnowledge(Operation *op) const {
  if (!op || op->getNumRegions() > 0)
    return Knowledge::None;
  if (isa<WeightOp>(op)) {
    const auto weight = std::get<ir::Constant>(*primitiveOf(op)).weight;
    if (!weight || !(readsAnyWeight_ || weight->isSmall()))
      return Knowledge::Constant;
  }
  const bool isCostly =
      isa<ContractOp, PackedContractOp, GatherContractOp, ConvolveOp, PoolOp, AttentionOp>(op) ||
      isGradient(op) || countOf(op->getResult(0)) > maxReadElements;
  return isCostly ? Knowledge::Constant : Knowledge::Readable;
}

Constants::Knowledge Constants::knowledgeOf(Value value) {
  SmallVector<Operation *> stack{value.getDefiningOp()};
  while (!stack.empty()) {
    Operation *op = stack.back();
    const size_t depth = stack.size();
    if (!knowledge_.contains(op)) {
      Knowledge knowledge = ownKnowledge(op);
      for (unsigned i = 0; knowledge != Knowledge::None && i < op->getNumOperands(); ++i) {
        Operation *producer = op->getOperand(i).getDefiningOp();
        if (const auto known = knowledge_.find(producer); known != knowledge_.end())
          knowledge = std::max(knowledge, known->second);
        else
          stack.push_back(producer);
      }
      if (stack.size() > depth)
        continue;
      knowledge_[op] = knowledge;
    }
    stack.pop_back();
  }
  return knowledge_[value.getDefiningOp()];
}

std::optional<Array> Constants::read(Value value) {
  if (knowledgeOf(value) != Knowledge::Readable)
    return std::nullopt;
  const auto [entry, isNew] = arrays_.try_emplace(value.getDefiningOp());
  try {
    if (isNew)
      entry->second = Reader().read(value);
  } catch (const InputError &) {
    // A weight that cannot be read is reported when the program is loaded.
    return std::nullopt;
  }
  return entry->second;
}

void Constants::notifyOperationErased(Operation *op) {
  knowledge_.erase(op);
  arrays_.erase(op);
}

Array filledArray(Scalar scalar, Dims shape) {
  Array array(scalar.type, shape.vec());
  const int64_t size = sizeOf(scalar.type);
  const int64_t bytes = scalar.bits == 0 ? 0 : array.byteSize();
  for (int64_t at = 0; at < bytes; at += size)
    std::memcpy(array.data() + at, &scalar.bits, size);
  return array;
}

bool isSplat(const Array &array) {
  const int64_t size = sizeOf(array.type());
  return array.size() > 0 &&
         std::memcmp(array.data(), array.data() + size, array.byteSize() - size) == 0;
}

} // namespace quadrel::compiler::graph
