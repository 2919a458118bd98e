#include "stablehlo-import/Model.hpp"

#include "lib/frontend/ModuleModel.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Text.hpp"
#include "stablehlo-import/Importer.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>
#include <mutex>

namespace quadrel::stablehlo {
namespace {

using frontend::Segment;

/// Null unless `attribute` is there, and is a `Kind`.
template <typename Kind> const Kind *as(const Attribute *attribute) {
  return attribute != nullptr ? std::get_if<Kind>(&attribute->value) : nullptr;
}

/// An entry of the dictionary that a function has for one of its arguments or results.
const Attribute *annotation(const Operation &function, std::string_view list, size_t index,
                            std::string_view key) {
  const auto *entries = as<Attribute::List>(function.find(list));
  return entries != nullptr && index < entries->size() ? (*entries)[index]->find(key) : nullptr;
}

/// The function "main", or else the only public one.
std::string_view entryOf(const Program &program) {
  std::vector<std::string_view> names;
  for (const auto &[name, function] : program.functions)
    if (const auto *visibility = as<std::string_view>(function->find("sym_visibility"));
        visibility == nullptr || *visibility != "private")
      names.push_back(name);
  return names.size() == 1 && !program.functions.contains("main") ? names.front() : "main";
}

/// Lists a program's operators and weights, and what Quadrel lacks of it.
class Survey {
public:
  Survey(const Program &program, frontend::Description &description)
      : program_(program), description_(description) {
    for (const char *key : {"mhlo.num_replicas", "mhlo.num_partitions"})
      if (const auto *count = as<int64_t>(program.module.find(key)); count != nullptr && *count > 1)
        lacking_.insert("programs for several devices of XLA's");
    for (const auto &[name, function] : program.functions)
      visit(program.bodyOf(name), true);
    description.unsupported.assign(lacking_.begin(), lacking_.end());
  }

private:
  void visit(const std::vector<ValueNumber> &values) {
    for (const ValueNumber value : values)
      if (const std::string &lack = program_.valueTypes[value]->unsupported; !lack.empty())
        lacking_.insert(lack);
  }

  void visit(const Region &region, bool hasOwnTypes) {
    if (hasOwnTypes)
      visit(region.arguments);
    for (const Operation &op : region.operations) {
      if (isTerminator(op))
        continue;
      const std::string name = ruleNameOf(op);
      ++description_.operators[name];
      if (!isTransparent(op))
        visit(op.results);
      if (!isTransparent(op) && findRule(name) == nullptr)
        lacking_.insert("the operator " + name);
      if (const auto *tensor =
              op.name == "constant" ? as<Attribute::Tensor>(op.find("value")) : nullptr;
          tensor != nullptr && tensor->type->tensors.size() == 1) {
        description_.weightBytes += std::ssize(tensor->bytes);
        description_.weightElements +=
            std::ssize(tensor->bytes) / sizeOf(tensor->type->tensors[0].dtype);
      }
      for (const Region &inner : op.regions)
        visit(inner, !isTransparent(op));
    }
  }

  const Program &program_;
  frontend::Description &description_;
  std::set<std::string> lacking_;
};

/// The ports for a function's arguments or results. They have the program's own names if each is
/// one tensor with a name of its own.
std::vector<frontend::Port> portsOf(const Program &program, const std::vector<ValueNumber> &values,
                                    const std::vector<std::string_view> &names,
                                    std::string_view stem) {
  constexpr size_t longestName = 1024;
  const auto isNamed = [&](std::string_view name) {
    return !name.empty() && name.size() <= longestName;
  };
  const auto isSingle = [&](ValueNumber value) {
    return program.valueTypes[value]->tensors.size() <= 1;
  };
  const bool keepsNames = std::ranges::all_of(names, isNamed) &&
                          std::ranges::all_of(values, isSingle) &&
                          std::set(names.begin(), names.end()).size() == names.size();
  std::vector<frontend::Port> ports;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto nextName = [&] {
      return keepsNames ? std::string(names[i]) : fmt::format("{}{}", stem, ports.size());
    };
    const Type &type = *program.valueTypes[values[i]];
    if (!type.unsupported.empty())
      ports.push_back({{nextName(), "unsupported"}});
    for (const TensorType &tensor : type.tensors)
      ports.push_back(frontend::portOf(nextName(), tensor));
    if (std::ssize(ports) > program.bytes.byteSize())
      fail("it is damaged: its function has more tensors than it could define");
  }
  return ports;
}

class StablehloModel final : public frontend::FrontEnd {
public:
  StablehloModel(const ByteRange &bytes, std::filesystem::path path)
      : program_(readProgram(bytes.read())), path_(std::move(path)), entry_(entryOf(*program_)),
        body_(program_->bodyOf(entry_)), main_(*program_->functions.at(entry_)),
        results_(resultsOf(body_)) {
    std::vector<std::string_view> resultNames;
    for (size_t i = 0; i < results_.size(); ++i) {
      const auto *name = as<std::string_view>(annotation(main_, "res_attrs", i, "jax.result_info"));
      resultNames.push_back(name != nullptr ? *name : "");
    }
    inputs_ = portsOf(*program_, body_.arguments, body_.argumentNames, "arg");
    outputs_ = portsOf(*program_, results_, resultNames, "result");

    constexpr std::string_view stem = "StableHLO_v";
    const std::string_view producer = program_->producer;
    description_.format = producer.starts_with(stem)
                              ? fmt::format("StableHLO {}", producer.substr(stem.size()))
                              : "StableHLO";
    description_.producer = producer;
    description_.graphName = entry_;
    Survey(*program_, description_);
  }

  const std::vector<frontend::Port> &inputs() const override { return inputs_; }
  const std::vector<frontend::Port> &outputs() const override { return outputs_; }
  const frontend::Description &description() const override { return description_; }

  void requireSupported() const override {
    if (!description_.unsupported.empty())
      fail<Unsupported>("Quadrel does not support {}", join(description_.unsupported));
  }

  Segment import(const frontend::Bindings &bindings) const override {
    requireSupported();
    const Imported &imported = importOnce();
    Segment segment{.module = {imported.function}, .key = {.buffered = bindings.buffered}};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TensorType type{*inputs_[i].dtype,
                            imported.function->type(imported.function->parameters()[i]).shape};
      const Data &given = bindings.inputs[i];
      if (!given.isTensor() || TensorType{given.tensor().type(), given.tensor().shape()} != type)
        fail("input '{}': expected {}, found {}", inputs_[i].name, toString(type), toString(given));
      segment.parameters.push_back({Segment::Source::Kind::Input, i});
      segment.key.inputs.emplace_back(frontend::placeholder(type.dtype, type.shape));
    }
    if (imported.takesSeed)
      segment.parameters.push_back({Segment::Source::Kind::SeededCounter});
    for (const Port &output : outputs_)
      segment.outputs.push_back({.types = {*output.dtype}});
    return segment;
  }

  std::vector<std::filesystem::path> files() const override {
    return path_.empty() ? std::vector<std::filesystem::path>() : std::vector{path_};
  }

  void releaseWeights() const override {
    for (const std::shared_ptr<const ir::Weight> &weight : importOnce().weights)
      weight->release();
  }

  frontend::Packed pack(const std::string & /*location*/, int64_t /*alignment*/) const override {
    return {packedSection, ByteRange(program_->bytes).text()};
  }

  /// An argument names the result that takes its buffer, or offers it to any result of its type.
  std::map<size_t, size_t> donations() const {
    std::map<size_t, size_t> donations;
    if (!description_.unsupported.empty() || inputs_.size() != body_.arguments.size() ||
        outputs_.size() != results_.size())
      return donations;
    const auto offer = [&](size_t input, size_t output) {
      return output < results_.size() &&
             program_->valueTypes[body_.arguments[input]]->tensors ==
                 program_->valueTypes[results_[output]]->tensors &&
             donations.emplace(output, input).second;
    };
    std::vector<size_t> donors;
    for (size_t input = 0; input < inputs_.size(); ++input)
      if (const auto *output =
              as<int64_t>(annotation(main_, "arg_attrs", input, "tf.aliasing_output")))
        offer(input, *output);
      else if (const auto *gives =
                   as<int64_t>(annotation(main_, "arg_attrs", input, "jax.buffer_donor"));
               gives != nullptr && *gives != 0)
        donors.push_back(input);
    for (const size_t input : donors)
      for (size_t output = 0; output < results_.size() && !offer(input, output);)
        ++output;
    return donations;
  }

private:
  /// Its shapes are all static, so one function serves every run.
  const Imported &importOnce() const {
    const std::lock_guard lock(mutex_);
    if (!imported_)
      imported_ =
          importProgram(program_, body_, inputs_, outputs_, description_.operators.contains("rng"));
    return *imported_;
  }

  std::shared_ptr<const Program> program_;
  std::filesystem::path path_;
  std::string_view entry_;
  const Region &body_;
  const Operation &main_;
  const std::vector<ValueNumber> &results_;
  std::vector<frontend::Port> inputs_;
  std::vector<frontend::Port> outputs_;
  frontend::Description description_;
  mutable std::mutex mutex_;
  mutable std::optional<Imported> imported_;
};

} // namespace

bool hasMagic(const ByteRange &bytes) { return bytes.startsWith("ML\xefR"); }

std::shared_ptr<const frontend::FrontEnd> open(const ByteRange &bytes,
                                               const std::filesystem::path &path) {
  return std::make_shared<StablehloModel>(bytes, path);
}

std::map<size_t, size_t> donationsOf(const frontend::FrontEnd &model) {
  const auto *own = dynamic_cast<const StablehloModel *>(&model);
  return own != nullptr ? own->donations() : std::map<size_t, size_t>();
}

} // namespace quadrel::stablehlo
