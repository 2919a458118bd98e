#include "lib/frontend/Attributes.hpp"
#include "lib/frontend/ModuleText.hpp"
#include "lib/support/Fail.hpp"

#include <nlohmann/json.hpp>

namespace quadrel::frontend {
namespace {

using Json = nlohmann::json;

class Writer {
public:
  explicit Writer(int64_t alignment) : alignment_(alignment) {}

  Packed write(const NamedModule &named) && {
    encode(named.module.function);
    const Json whole = {{"name", named.name},
                        {"weights", std::move(weights_)},
                        {"functions", std::move(functions_)},
                        {"resident", named.module.resident},
                        {"updates", named.module.updates},
                        {"faults", named.faults}};
    try {
      return {.model = whole.dump(), .data = std::move(data_)};
    } catch (const Json::type_error &) {
      fail("a name in the model is not valid UTF-8");
    }
  }

private:
  template <typename Plain> static Json encode(const Plain &value) { return value; }
  /// JSON has no number for an infinity.
  static Json encode(double real) { return fmt::format("{}", real); }
  static Json encode(ir::Combine combine) { return toString(combine); }
  static Json encode(ir::ValueId id) { return Json::array({id.node, id.result}); }
  static Json encode(const Scalar &scalar) {
    return {{"dtype", toString(scalar.type)}, {"bits", scalar.bits}};
  }
  static Json encode(const TensorType &type) {
    return {{"dtype", toString(type.dtype)}, {"shape", type.shape}};
  }
  static Json encode(const ir::Window &window) {
    return {{"size", window.size},
            {"stride", window.stride},
            {"dilation", window.dilation},
            {"pad_low", window.padLow},
            {"pad_high", window.padHigh}};
  }
  template <typename Item> static Json encode(const std::vector<Item> &items) {
    Json list = Json::array();
    for (const Item &item : items)
      list.push_back(encode(item));
    return list;
  }

  Json encode(const std::shared_ptr<const ir::Weight> &weight) {
    const auto [place, isNew] = places_.try_emplace(weight.get(), weights_.size());
    if (isNew) {
      const int64_t offset = roundUp(size_, alignment_);
      data_.emplace_back(Array(DType::U8, {offset - size_}));
      data_.emplace_back(weight->array().viewAs(DType::U8, {weight->type().byteSize()}));
      size_ = offset + weight->type().byteSize();
      weights_.push_back(
          {{"name", weight->name()}, {"type", encode(weight->type())}, {"offset", offset}});
    }
    return place->second;
  }

  /// A function follows the bodies that it uses.
  Json encode(const std::shared_ptr<const ir::Function> &function) {
    if (const auto place = places_.find(function.get()); place != places_.end())
      return place->second;
    Json nodes = Json::array();
    for (const ir::Node &node : function->nodes())
      nodes.push_back(encodeNode(node));
    Json outputs = Json::array();
    for (const ir::Function::Output &output : function->outputs())
      outputs.push_back({{"name", output.name}, {"value", encode(output.value)}});
    functions_.push_back({{"nodes", std::move(nodes)}, {"outputs", std::move(outputs)}});
    return places_[function.get()] = functions_.size() - 1;
  }

  Json encodeNode(const ir::Node &node) {
    Json stated = Json::object();
    forEachAttribute(node.op, [&](const char *name, const auto &value, const auto &usual) {
      if (value != usual)
        stated[name] = this->encode(value);
    });
    return {{"op", ir::nameOf(node.op)},
            {"attributes", std::move(stated)},
            {"operands", encode(node.operands)},
            {"results", encode(node.results)},
            {"source", node.source}};
  }

  int64_t alignment_;
  Json weights_ = Json::array();
  Json functions_ = Json::array();
  /// Where each weight and each function is in its list.
  std::map<const void *, size_t> places_;
  std::vector<ByteRange> data_;
  int64_t size_ = 0;
};

} // namespace

Packed writeModule(const NamedModule &named, int64_t alignment) {
  return Writer(alignment).write(named);
}

} // namespace quadrel::frontend
