#include "lib/frontend/ModuleModel.hpp"

#include "lib/frontend/Attributes.hpp"
#include "lib/support/Fail.hpp"

#include <array>

namespace quadrel::frontend {
namespace {

void checkNames(const std::vector<Port> &ports, std::string_view kind) {
  std::set<std::string_view> names;
  for (const Port &port : ports)
    if (!names.insert(port.name).second)
      fail("two {}s are named '{}'", kind, port.name);
}

class ModuleModel final : public FrontEnd {
public:
  ModuleModel(NamedModule named, std::filesystem::path path)
      : named_(std::move(named)), function_(*named_.module.function), path_(std::move(path)),
        description_{.format = "Quadrel module", .producer = "quadrel", .graphName = named_.name} {
    for (const ir::ValueId id : function_.parameters())
      inputs_.push_back(portOf(function_.node(id).source, function_.type(id)));
    for (const ir::Function::Output &output : function_.outputs())
      outputs_.push_back(portOf(output.name, function_.type(output.value)));
    if (!named_.faults.empty()) {
      if (outputs_.empty() || outputs_.back().dtype != DType::I32 ||
          !outputs_.back().shape->empty())
        fail("the function has faults, and no i32 scalar to say which applies");
      outputs_.pop_back();
    }
    if (outputs_.empty())
      fail("the function has no output, and updates nothing");
    checkNames(inputs_, "input");
    checkNames(outputs_, "output");
    for (const int64_t parameter : named_.module.resident)
      makeResident(parameter);
    for (const auto &[output, parameter] : named_.module.updates) {
      makeResident(parameter);
      if (output < 0 || output >= std::ssize(outputs_) ||
          function_.type(function_.outputs()[output].value) != typeOf(parameter))
        fail("the update of '{}' does not have its type", inputs_[parameter].name);
      outputs_[output].overwrites = parameter;
    }
    survey(function_);
  }

  const std::vector<Port> &inputs() const override { return inputs_; }
  const std::vector<Port> &outputs() const override { return outputs_; }
  const Description &description() const override { return description_; }

  /// The session gives parameters their roles, as it does for any model's state.
  Segment import(const Bindings &bindings) const override {
    Segment segment{
        .module = {.function = named_.module.function, .training = named_.module.training},
        .faults = named_.faults,
        .key = {.buffered = bindings.buffered}};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TensorType &type = typeOf(static_cast<int64_t>(i));
      const Data &given = bindings.inputs[i];
      if (!given.isTensor() || TensorType{given.tensor().type(), given.tensor().shape()} != type)
        fail("input '{}': expected {}, found {}", inputs_[i].name, toString(type), toString(given));
      segment.parameters.push_back({Segment::Source::Kind::Input, i});
      segment.key.inputs.emplace_back(placeholder(type.dtype, type.shape));
    }
    for (const Port &output : outputs_)
      segment.outputs.push_back({.types = {*output.dtype}});
    return segment;
  }

  std::vector<std::shared_ptr<const ir::Weight>> weights() const override {
    std::vector<std::shared_ptr<const ir::Weight>> named;
    std::ranges::copy_if(weights_, std::back_inserter(named),
                         [](const auto &weight) { return !weight->name().empty(); });
    return named;
  }

  std::vector<std::filesystem::path> files() const override {
    return path_.empty() ? std::vector<std::filesystem::path>() : std::vector{path_};
  }

  void releaseWeights() const override {
    for (const auto &weight : weights_)
      weight->release();
  }

  Packed pack(const std::string & /*location*/, int64_t alignment) const override {
    Packed packed = writeModule(named_, alignment);
    packed.section = moduleSection;
    return packed;
  }

private:
  const TensorType &typeOf(int64_t parameter) const {
    return function_.type(function_.parameters()[parameter]);
  }

  void makeResident(int64_t parameter) {
    if (parameter < 0 || parameter >= std::ssize(inputs_) || inputs_[parameter].isResident ||
        typeOf(parameter).size() == 0)
      fail("parameter {} cannot be resident: it is missing, empty or listed twice", parameter);
    inputs_[parameter].isResident = true;
  }

  /// Counts the ops and the weights of a function, and of each body that it uses.
  void survey(const ir::Function &function) {
    if (!surveyed_.insert(&function).second)
      return;
    for (const ir::Node &node : function.nodes()) {
      if (const auto *constant = std::get_if<ir::Constant>(&node.op)) {
        if (weights_.insert(constant->weight).second) {
          description_.weightElements += node.results[0].size();
          description_.weightBytes += node.results[0].byteSize();
        }
      } else if (!std::holds_alternative<ir::Parameter>(node.op)) {
        ++description_.operators[std::string(ir::nameOf(node.op))];
      }
      forEachAttribute(node.op, [&]<typename Type>(const char *, const Type &value, const Type &) {
        if constexpr (std::is_same_v<Type, std::shared_ptr<const ir::Function>>)
          survey(*value);
      });
    }
  }

  NamedModule named_;
  const ir::Function &function_;
  std::filesystem::path path_;
  Description description_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::set<const ir::Function *> surveyed_;
  std::set<std::shared_ptr<const ir::Weight>> weights_;
};

} // namespace

Port portOf(const std::string &name, const TensorType &type) {
  static constexpr std::array names{
      "bool",       "int8",         "uint8",          "int16",      "uint16",         "int32",
      "uint32",     "int64",        "uint64",         "float16",    "bfloat16",       "float",
      "double",     "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0",
      "float4e2m1", "int4",         "uint4",          "int2",       "uint2"};
  std::vector<Dimension> shape;
  shape.reserve(type.shape.size());
  for (const int64_t size : type.shape)
    shape.push_back({size});
  return {{name, fmt::format("tensor({})", names.at(static_cast<size_t>(type.dtype))), type.dtype,
           shape}};
}

std::shared_ptr<const FrontEnd> modelOf(NamedModule named) {
  return std::make_shared<ModuleModel>(std::move(named), std::filesystem::path());
}

std::shared_ptr<const FrontEnd> openPackedModule(const ByteRange &module, const ByteRange &data,
                                                 const std::filesystem::path &path) {
  return std::make_shared<ModuleModel>(readModule(module.text(), data), path);
}

} // namespace quadrel::frontend
