#include "lib/frontend/Attributes.hpp"
#include "lib/frontend/ModuleText.hpp"
#include "lib/ir/Checks.hpp"
#include "lib/ir/Rebuild.hpp"

#include <nlohmann/json.hpp>

#include <charconv>

namespace quadrel::frontend {
namespace {

using Json = nlohmann::json;
using Body = std::shared_ptr<const ir::Function>;

template <typename Enum> Enum enumeratorNamed(const std::string &name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i)
    if (toString(static_cast<Enum>(i)) == name)
      return static_cast<Enum>(i);
  fail<Unsupported>("'{}' is unknown to this release of Quadrel", name);
}

ir::Op opNamed(const std::string &name) {
  static const auto ops = []<typename... Kinds>(const std::variant<Kinds...> &) {
    return std::map<std::string_view, ir::Op>{{ir::nameOf(Kinds()), Kinds()}...};
  }(ir::Op());
  const auto found = ops.find(name);
  return found != ops.end() ? found->second
                            : ir::Map{enumeratorNamed(name, ir::Pointwise::Barrier)};
}

template <typename Item> const Item &entry(const std::vector<Item> &list, const Json &place) {
  if (!place.is_number_unsigned() || place.get<size_t>() >= list.size())
    fail("it refers to something that it has not defined");
  return list[place.get<size_t>()];
}

/// A real number is stored as text. The JSON library would truncate one where an integer is due.
void requireIntegers(const Json &whole) {
  for (std::vector<const Json *> pending{&whole}; !pending.empty();) {
    const Json &json = *pending.back();
    pending.pop_back();
    if (json.is_number_float())
      fail("its module is malformed: {} is not an integer of 64 bits", json.dump());
    if (json.is_structured())
      for (const Json &item : json)
        pending.push_back(&item);
  }
}

class Reader {
public:
  explicit Reader(ByteRange data) : data_(std::move(data)) {}

  NamedModule read(const Json &whole) {
    requireIntegers(whole);
    for (const Json &weight : whole.at("weights"))
      weights_.push_back(readWeight(weight));
    for (const Json &function : whole.at("functions"))
      readFunction(function);
    if (functions_.empty())
      fail("it holds no function");
    return {whole.at("name"),
            {functions_.back().first, whole.at("resident"), whole.at("updates")},
            whole.value("faults", std::vector<std::string>())};
  }

private:
  template <typename Plain> static void decode(const Json &json, Plain &value) {
    json.get_to(value);
  }
  static void decode(const Json &json, double &real) {
    const std::string text = json;
    if (std::from_chars(text.data(), text.data() + text.size(), real).ec != std::errc())
      fail("expected a number, found '{}'", text);
  }
  static void decode(const Json &json, ir::Combine &combine) {
    combine = enumeratorNamed(json, ir::Combine::LogSumExp);
  }
  static void decode(const Json &json, Scalar &scalar) {
    scalar = {enumeratorNamed(json.at("dtype"), DType::U2), json.at("bits")};
    const int64_t width = scalar.type == DType::Bool ? 1 : 8 * sizeOf(scalar.type);
    if (width < 64 && scalar.bits >> width != 0)
      fail("a value of {} cannot have the bits {:#x}", toString(scalar.type), scalar.bits);
  }
  static void decode(const Json &json, TensorType &type) {
    type = {enumeratorNamed(json.at("dtype"), DType::U2), json.at("shape")};
    ir::checkType("tensor", type.dtype, ir::TypeClass::Computable);
    ir::checkShape("tensor", type.shape);
  }
  static void decode(const Json &json, ir::Window &window) {
    window = {json.at("size"), json.at("stride"), json.at("dilation"), json.at("pad_low"),
              json.at("pad_high")};
  }
  template <typename Item> static void decode(const Json &json, std::vector<Item> &items) {
    for (const Json &item : json)
      decode(item, items.emplace_back());
  }
  void decode(const Json &json, std::shared_ptr<const ir::Weight> &weight) const {
    weight = entry(weights_, json);
  }
  void decode(const Json &json, Body &body) {
    const auto &[function, depth] = entry(functions_, json);
    body = function;
    depth_ = std::max(depth_, depth + 1);
    if (depth_ > ir::maxNesting)
      fail<Unsupported>("its loops and branches are nested more than {} deep", ir::maxNesting);
  }

  std::shared_ptr<const ir::Weight> readWeight(const Json &json) const {
    TensorType type;
    decode(json.at("type"), type);
    const std::string name = json.at("name");
    const int64_t offset = json.at("offset");
    if (offset < 0 || offset % sizeOf(type.dtype) != 0 || offset > data_.size() - type.byteSize())
      fail("the weight '{}' is not within the file's weights", name);
    const auto load = [type, bytes = data_.part(offset, type.byteSize())] {
      return bytes.read().viewAs(type.dtype, type.shape);
    };
    return type.size() <= ir::Weight::smallSize ? std::make_shared<ir::Weight>(load(), name)
                                                : std::make_shared<ir::Weight>(type, name, load);
  }

  ir::Op readOp(const Json &node) {
    const std::string name = node.at("op");
    const Json &stated = node.at("attributes");
    ir::Op op = opNamed(name);
    std::set<std::string> known;
    forEachAttribute(op, [&](const char *key, auto &value, const auto &) {
      known.insert(key);
      // A weight or a body has no default.
      if (stated.contains(key) || requires { value.use_count(); })
        this->decode(stated.at(key), value);
    });
    for (const auto &attribute : stated.items())
      if (!known.contains(attribute.key()))
        fail<Unsupported>("the attribute '{}' of {} is unknown to this release of Quadrel",
                          attribute.key(), name);
    return op;
  }

  void readFunction(const Json &json) {
    const auto function = std::make_shared<ir::Function>();
    std::vector<std::vector<ir::Value>> values;
    const auto valueOf = [&](const Json &id) { return entry(entry(values, id.at(0)), id.at(1)); };
    depth_ = 0;
    for (const Json &node : json.at("nodes")) {
      std::vector<ir::Value> operands;
      for (const Json &operand : node.at("operands"))
        operands.push_back(valueOf(operand));
      std::vector<TensorType> results;
      decode(node.at("results"), results);
      function->setSource(node.at("source"));
      values.push_back(ir::rebuild(*function, readOp(node), operands, results));
    }
    for (const Json &output : json.at("outputs"))
      function->addOutput(valueOf(output.at("value")), output.at("name"));
    functions_.emplace_back(function, depth_);
  }

  ByteRange data_;
  std::vector<std::shared_ptr<const ir::Weight>> weights_;
  /// Each with how deep its bodies nest. `depth_` is that of the one being read.
  std::vector<std::pair<Body, int64_t>> functions_;
  int64_t depth_ = 0;
};

} // namespace

NamedModule readModule(const std::string &text, const ByteRange &data) {
  try {
    return Reader(data).read(Json::parse(text));
  } catch (const Json::exception &error) {
    fail("its module is malformed: {}", error.what());
  }
}

} // namespace quadrel::frontend
