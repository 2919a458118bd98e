#include "lib/storage/Encoding.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/TargetFile.hpp"

#include <sstream>

namespace quadrel {

FunctionOutline::FunctionOutline(const ir::Function &function) {
  Encoder encoder;
  encoder.isOutline_ = true;
  encoder.put(function);
  bytes = encoder.take();
  weights = std::move(encoder.met_);
}

Encoder::Encoder(const Weights &known) {
  for (const auto &weight : known)
    references_.try_emplace({weight.get(), typeid(ir::Weight)}, references_.size() + 1);
}

// Seven bits to a byte, with the sign in the lowest, so that most numbers take one or two.
void Encoder::putNumber(int64_t number) {
  uint64_t bits = (static_cast<uint64_t>(number) << 1) ^ static_cast<uint64_t>(number >> 63);
  for (; bits >= 0x80; bits >>= 7)
    bytes_ += static_cast<char>(bits | 0x80);
  bytes_ += static_cast<char>(bits);
}

void Encoder::putBytes(std::string_view bytes) {
  put(bytes.size());
  bytes_ += bytes;
}

bool Encoder::putReference(const void *object, std::type_index type) {
  if (object == nullptr) {
    putNumber(0);
    return false;
  }
  const auto [entry, isNew] = references_.try_emplace({object, type}, references_.size() + 1);
  putNumber(entry->second);
  return isNew;
}

void Encoder::put(const Target &target) { put(target.toJson()); }

void Encoder::put(const ir::Function &function) {
  put(function.nodes());
  put(function.outputs());
}

void Encoder::put(const ir::Weight &weight) {
  put(weight.type());
  put(weight.name());
  putBytes(isOutline_ && !weight.isSmall() ? std::string_view() : bytesOf(weight.array()));
}

Decoder::Decoder(std::string_view bytes, const Weights &known)
    : bytes_(bytes), elementsLeft_(bytes.size()) {
  for (const auto &weight : known)
    shared_.push_back({typeid(ir::Weight), weight});
}

void Decoder::require(bool holds) {
  if (!holds)
    fail("a compiled program is damaged");
}

int64_t Decoder::getNumber() {
  uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    require(!bytes_.empty() && shift < 64);
    const auto byte = static_cast<std::uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    bits |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80)
      return static_cast<int64_t>(bits >> 1) ^ -static_cast<int64_t>(bits & 1);
  }
}

size_t Decoder::getCount() {
  const size_t count = getNumber();
  require(count <= elementsLeft_);
  elementsLeft_ -= count;
  return count;
}

std::string_view Decoder::getBytes() {
  const size_t size = getNumber();
  require(size <= bytes_.size());
  const std::string_view taken = bytes_.substr(0, size);
  bytes_.remove_prefix(size);
  return taken;
}

std::shared_ptr<const void> Decoder::findShared(size_t index, std::type_index type) const {
  require(index == 0 ||
          (index < shared_.size() && shared_[index].type == type && shared_[index].object));
  return shared_[index].object;
}

void Decoder::get(Target &target) {
  std::istringstream text{std::string(getBytes())};
  target = readTarget(text, {});
}

void Decoder::get(ir::Function &function) {
  std::vector<ir::Node> nodes;
  std::vector<ir::Function::Output> outputs;
  get(nodes);
  get(outputs);
  const auto valueOf = [&](ir::ValueId id) {
    require(id.node >= 0 && id.node < std::ssize(function.nodes()) && id.result >= 0 &&
            id.result < std::ssize(function.node(id).results));
    return ir::Value{&function, id};
  };
  for (ir::Node &node : nodes) {
    if (std::holds_alternative<ir::Parameter>(node.op)) {
      require(node.results.size() == 1);
      function.addParameter(node.results.front(), std::move(node.source));
      continue;
    }
    std::vector<ir::Value> operands;
    std::ranges::transform(node.operands, std::back_inserter(operands), valueOf);
    function.setSource(std::move(node.source));
    function.append(std::move(node.op), operands, std::move(node.results));
  }
  function.setSource({});
  for (ir::Function::Output &output : outputs)
    function.addOutput(valueOf(output.value), std::move(output.name));
}

std::shared_ptr<const ir::Weight> Decoder::getWeight() {
  TensorType type;
  std::string name;
  get(type);
  get(name);
  ir::checkShape("constant", type.shape);
  const std::string_view bytes = getBytes();
  require(type.dtype <= DType::U2 && type.byteSize() == std::ssize(bytes));
  Array array(type.dtype, type.shape);
  bytes.copy(reinterpret_cast<char *>(array.data()), bytes.size());
  return std::make_shared<const ir::Weight>(std::move(array), std::move(name));
}

} // namespace quadrel
