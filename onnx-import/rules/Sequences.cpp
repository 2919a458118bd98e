// Sequences and optionals. Their lengths are part of a variant's shapes, so a device sees tensors.

#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

Item sequenceOf(TensorList tensors) { return {Data::Kind::Sequence, std::move(tensors)}; }

void insertChecked(TensorList &tensors, int64_t position, const Tensor &tensor) {
  if (tensors.size() >= limits::tensors)
    fail<Unsupported>("a sequence is past the limit of {} tensors", limits::tensors);
  if (!tensors.empty() && tensor.type != tensors[0].type)
    fail("expected a sequence of one type, found {} and {}", toString(tensors[0].type),
         toString(tensor.type));
  tensors.insert(position, tensor);
}

TensorList elementsOf(Operation &op) {
  Item item = op.item(0);
  if (item.kind != Data::Kind::Sequence)
    fail("expected a sequence as input 0");
  return std::move(item.tensors);
}

/// An element, or with `orEnd`, also the end. By default it is the last that is allowed.
int64_t positionIn(const TensorList &tensors, Operation &op, size_t input, bool orEnd = false) {
  const int64_t size = tensors.size();
  const int64_t last = orEnd ? size : size - 1;
  const int64_t position = op.has(input) ? op.knownInteger(input) : last;
  if (position < -size || position > last)
    fail("the position {} is out of range for a sequence of {}", position, size);
  return position < 0 ? position + size : position;
}

Results construct(Operation &op) {
  TensorList tensors;
  for (size_t i = 0; i < op.inputCount(); ++i)
    insertChecked(tensors, tensors.size(), op.tensor(i));
  return sequenceOf(std::move(tensors));
}

Results at(Operation &op) {
  const TensorList tensors = elementsOf(op);
  return tensors[positionIn(tensors, op, 1)];
}

Results insert(Operation &op) {
  TensorList tensors = elementsOf(op);
  insertChecked(tensors, positionIn(tensors, op, 2, true), op.tensor(1));
  return sequenceOf(std::move(tensors));
}

Results erase(Operation &op) {
  TensorList tensors = elementsOf(op);
  tensors.erase(positionIn(tensors, op, 1));
  return sequenceOf(std::move(tensors));
}

Results splitToSequence(Operation &op) {
  const Value x = op.in(0);
  const int64_t axis = op.axis(x.rank());
  const int64_t total = x.shape()[axis];
  Axes sizes = op.has(1) ? op.knownIntegers(1) : Axes{1};
  if (!op.has(1) || op.in(1).rank() == 0) {
    const int64_t size = std::min(sizes[0], std::max<int64_t>(total, 1));
    if (size < 1)
      fail("expected a positive size for the parts, found {}", size);
    if (total / size > limits::tensors)
      fail<Unsupported>("a sequence is past the limit of {} tensors", limits::tensors);
    sizes.assign(total / size, size);
    if (total % size != 0)
      sizes.push_back(total % size);
  }
  TensorList tensors;
  for (const Value &piece : splitAxis(x, axis, sizes))
    tensors.append(op.has(1) || op.flag("keepdims") ? piece : squeeze(piece, {axis}));
  return sequenceOf(std::move(tensors));
}

Results concatFromSequence(Operation &op) {
  std::vector<Value> pieces;
  for (const Tensor &tensor : elementsOf(op).all())
    pieces.push_back(tensor.value);
  const int64_t axis = op.integer("axis");
  return op.flag("new_axis") ? stack(pieces, axis) : ir::concat(pieces, axis);
}

Results sequenceMap(Operation &op) {
  const Graph &body = op.graph("body");
  const int64_t length = elementsOf(op).size();
  const std::vector<Item> inputs = op.items();
  std::vector<Item> outputs(body.outputs.size(), sequenceOf({}));
  const Importer::Keep keep(op.importer(), outputs);
  for (int64_t i = 0; i < length; ++i) {
    std::vector<Item> arguments;
    for (const Item &input : inputs) {
      const bool mapped = input.kind == Data::Kind::Sequence;
      if (mapped && input.tensors.size() != length)
        fail("expected sequences of one length, found {} and {}", length, input.tensors.size());
      arguments.push_back(mapped ? Item(input.tensors[i]) : input);
    }
    const std::vector<Item> results = op.importer().inlineGraph(body, std::move(arguments));
    for (size_t k = 0; k < outputs.size(); ++k)
      for (const Tensor &tensor : results[k].tensors.all())
        outputs[k].tensors.append(tensor);
  }
  return outputs;
}

Results optionalElement(Operation &op) {
  if (!op.has(0))
    fail("the optional is empty");
  return op.item(0);
}

} // namespace

Rules sequenceRules() {
  return {
      {"ConcatFromSequence", concatFromSequence},
      {"Optional", [](Operation &op) -> Results { return op.item(0); }},
      {"OptionalGetElement", optionalElement},
      {"OptionalHasElement",
       [](Operation &op) -> Results { return filled(op.function(), DType::Bool, {}, op.has(0)); }},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", [](Operation &) -> Results { return sequenceOf({}); }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength",
       [](Operation &op) -> Results {
         return filled(op.function(), DType::I64, {}, elementsOf(op).size());
       }},
      {"SequenceMap", sequenceMap},
      {"SplitToSequence", splitToSequence},
  };
}

} // namespace quadrel::importer
