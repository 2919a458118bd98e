#include "stablehlo-import/Importer.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/Extract.hpp"
#include "lib/ir/lowerings/LowBit.hpp"
#include "lib/support/Interrupt.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// Inlining can make a small file into a program of any size.
constexpr int64_t mostOperations = 1 << 21;
constexpr int64_t mostTensors = 1 << 24;

Value word(Function &function, uint64_t bits) {
  return constant(function, Scalar{DType::U64, bits});
}

/// The trips of a loop that counts from one constant up to another, or 1 for any other loop. Its
/// `body` gives the condition first, and `initial` are its operands.
int64_t tripsOf(const Values &next, const Values &initial) {
  const std::optional<Values> test = operandsOf(next[0], Pointwise::Lt);
  const std::optional<Values> sum = test ? operandsOf((*test)[0], Pointwise::Add) : std::nullopt;
  const auto *counter = sum ? std::get_if<Parameter>(&nodeOf((*sum)[0]).op) : nullptr;
  if (counter == nullptr || counter->index >= std::ssize(next) ||
      next[counter->index].id != (*test)[0].id || !isInteger((*sum)[0].dtype()))
    return 1;
  const std::optional<Scalar> first = splatOf(initial[counter->index]);
  const std::optional<Scalar> step = splatOf((*sum)[1]);
  const std::optional<Scalar> end = splatOf((*test)[1]);
  if (!first || !step || !end || step->real() <= 0)
    return 1;
  return static_cast<int64_t>(
      std::clamp<double>(std::ceil((end->real() - first->real()) / step->real()), 1, INT32_MAX));
}

} // namespace

bool isTerminator(const Operation &op) { return op.name == "return" || op.name == "sdy.return"; }

const std::vector<ValueNumber> &resultsOf(const Region &region) {
  if (region.operations.empty() || !isTerminator(region.operations.back()))
    fail("a region does not end in a return");
  return region.operations.back().operands;
}

bool isTransparent(const Operation &op) {
  static const std::set<std::string_view> names{"builtin.unrealized_conversion_cast",
                                                "sdy.manual_computation",
                                                "sdy.propagation_barrier",
                                                "sdy.reshard",
                                                "sdy.sharding_constraint",
                                                "sdy.sharding_group"};
  return names.contains(op.name);
}

DType heldType(DType declared) {
  if (declared == DType::I4 || declared == DType::I2)
    return DType::I8;
  if (declared == DType::U4 || declared == DType::U2)
    return DType::U8;
  return isStorageOnly(declared) ? DType::F32 : declared;
}

Value encoded(Value x, DType declared) {
  return encode(x, declared, {.saturate = false, .mode = Rounding::Mode::Nearest});
}

Value decoded(Value bits, DType declared) { return decode(bits, declared); }

Importer::Importer(std::shared_ptr<const Program> program, Imported &imported)
    : program_(std::move(program)), imported_(imported), scopes_(1),
      values_(program_->valueTypes.size()) {}

Value Importer::reach(Value value) { return reach(value, scopes_.size() - 1); }

Values Importer::reach(Values values) {
  for (Value &value : values)
    value = reach(value);
  return values;
}

Value Importer::reach(Value value, size_t scope) {
  Scope &inside = scopes_[scope];
  if (value.function == inside.function.get())
    return value;
  if (scope == 0)
    fail("a value is used outside its region");
  // As a parameter, it could be neither folded nor left unstored.
  if (const std::optional<Scalar> splat = splatOf(value))
    return full(*inside.function, *splat, value.shape());
  const Value outside = reach(value, scope - 1);
  const auto [entry, isNew] = inside.parameters.try_emplace(outside.id);
  if (isNew) {
    entry->second = inside.function->addParameter(value.type());
    inside.captured.push_back(outside);
  }
  return entry->second;
}

Value Importer::constant(const Attribute::Tensor &tensor) {
  if (tensor.type->tensors.size() != 1)
    fail("expected a tensor as its value");
  const TensorType &type = tensor.type->tensors[0];
  std::shared_ptr<const Weight> &weight = weights_[&tensor];
  if (!weight && type.size() > Weight::smallSize && std::ssize(tensor.bytes) == type.byteSize())
    weight = imported_.weights.emplace_back(std::make_shared<Weight>(
        TensorType{frontend::carrierOf(type.dtype), type.shape}, function().source(),
        [program = program_, &tensor] { return elementsOf(tensor); }));
  if (!weight)
    weight = std::make_shared<Weight>(elementsOf(tensor));
  return broadcast(decoded(ir::constant(function(), weight), type.dtype), type.shape);
}

Value Importer::randomKey() {
  // An odd multiple keeps the uses' keys far from one another's in every run.
  constexpr uint64_t stride = 0xa0761d6478bd642f;
  return reach(*scopes_.back().seed) + word(function(), ++keys_ * stride);
}

Importer::Scope Importer::nest(const std::function<void()> &build) {
  if (std::ssize(scopes_) > maxNesting)
    fail<Unsupported>("loops and branches nest more than {} deep", maxNesting);
  Scope inside{.seed = scopes_.back().seed};
  inside.function->setSource(function().source());
  scopes_.push_back(std::move(inside));
  build();
  inside = std::move(scopes_.back());
  scopes_.pop_back();
  return inside;
}

Body Importer::lowerBody(const Region &region) {
  std::vector<Function::Output> outputs;
  const Scope scope = nest([&] {
    Values arguments;
    for (const ValueNumber argument : region.arguments)
      for (const TensorType &type : program_->valueTypes[argument]->tensors)
        arguments.push_back(function().addParameter({heldType(type.dtype), type.shape}));
    outputs = outputsOf(lower(region, arguments));
  });
  return {extract(*scope.function, scope.function->parameters(), outputs), scope.captured};
}

Values Importer::loop(Values initial, const std::function<Value(const Values &)> &condition,
                      const Step &step) {
  const size_t count = initial.size();
  initial.insert(initial.begin(), condition(initial));
  if (imported_.takesSeed)
    initial.push_back(randomKey());
  Values next;
  const Scope scope = nest([&] {
    Values carried;
    for (const Value value : initial)
      carried.push_back(function().addParameter(value.type()));
    if (imported_.takesSeed)
      setSeed(carried.back());
    next = reach(step({carried.begin() + 1, carried.begin() + 1 + count}));
    if (next.size() != count)
      fail("the loop carries {} tensors, but its body gives {}", count, next.size());
    next.insert(next.begin(), condition(next));
    if (imported_.takesSeed)
      next.push_back((carried.back() * word(function(), 0x5851f42d4c957f2d)) + word(function(), 1));
  });
  const While op{extract(*scope.function, scope.function->parameters(), outputsOf(next)),
                 tripsOf(next, initial)};
  initial.insert(initial.end(), scope.captured.begin(), scope.captured.end());
  const Values results = ir::loop(op, initial);
  return {results.begin() + 1, results.begin() + 1 + count};
}

Values Importer::repeat(int64_t count, Values initial,
                        const std::function<Values(Value, const Values &)> &step) {
  if (count > INT32_MAX)
    fail<Unsupported>("it would take a loop of {} trips", count);
  initial.push_back(filled(function(), DType::I32, {}, 0));
  Values results = loop(
      initial, [&](const Values &values) { return less(values.back(), count); },
      [&](const Values &values) {
        Values next = step(values.back(), {values.begin(), values.end() - 1});
        next.push_back(values.back() + 1);
        return next;
      });
  results.pop_back();
  return results;
}

// Both branches are built in one scope, so that they have the same parameters.
Values Importer::branch(Value condition, const std::function<Values()> &ifTrue,
                        const std::function<Values()> &ifFalse) {
  std::vector<Function::Output> whenTrue;
  std::vector<Function::Output> whenFalse;
  const Scope scope = nest([&] {
    whenTrue = outputsOf(ifTrue());
    whenFalse = outputsOf(ifFalse());
  });
  const Function &both = *scope.function;
  return ir::branch(
      condition,
      {extract(both, both.parameters(), whenTrue), extract(both, both.parameters(), whenFalse)},
      scope.captured);
}

void Importer::define(const std::vector<ValueNumber> &values, const Values &tensors) {
  auto next = tensors.begin();
  for (const ValueNumber value : values) {
    Values &own = values_[value].emplace();
    for (const TensorType &declared : program_->valueTypes[value]->tensors) {
      if (next == tensors.end())
        fail("expected more than {} tensors", tensors.size());
      if (next->dtype() != heldType(declared.dtype) || next->shape() != declared.shape)
        fail("expected {}, as it declares, found {}", toString(declared), toString(next->type()));
      own.push_back(*next++);
    }
  }
  if (next != tensors.end())
    fail("expected {} tensors, found {}", next - tensors.begin(), tensors.size());
}

Values Importer::tensorsOf(const std::vector<ValueNumber> &values) {
  Values tensors;
  for (const ValueNumber value : values) {
    if (!values_[value])
      fail("it uses a value from outside its function");
    tensors_ += std::ssize(*values_[value]) + 1;
    if (tensors_ > mostTensors)
      fail<Unsupported>("with its calls inlined, the program has more than {} operands",
                        mostTensors);
    for (const Value tensor : *values_[value])
      tensors.push_back(reach(tensor));
  }
  return tensors;
}

/// A function that is called has names that are relative to its call's.
std::string Importer::sourceOf(const Operation &op) const {
  constexpr size_t longest = 200;
  std::string source;
  const auto append = [&](std::string_view name) {
    name.remove_prefix(name.size() - std::min(name.size(), longest));
    if (name.starts_with("jit(") && source.starts_with(name.substr(0, name.find('/'))))
      source.clear();
    source += name;
  };
  for (const Operation *outer : stack_)
    if (outer->name == "call" && !outer->location.empty()) {
      append(outer->location);
      source += '/';
    }
  append(op.location.empty() ? op.name : op.location);
  source.erase(0, source.size() - std::min(source.size(), longest));
  return fmt::format("{}.{}", source, operations_);
}

void Importer::lowerTransparent(const Operation &op) {
  const auto forward = [&](const std::vector<ValueNumber> &from,
                           const std::vector<ValueNumber> &to) {
    if (from.size() < to.size())
      fail("expected {} operands, found {}", to.size(), from.size());
    for (size_t i = 0; i < to.size(); ++i)
      if (const Values tensors = tensorsOf({from[i]});
          program_->valueTypes[to[i]]->unsupported.empty())
        define({to[i]}, tensors);
      else
        values_[to[i]] = tensors;
  };
  if (op.regions.empty())
    return forward(op.operands, op.results);
  forward(op.operands, op.regions[0].arguments);
  lowerOperations(op.regions[0]);
  forward(resultsOf(op.regions[0]), op.results);
}

void Importer::lower(const Operation &op, const Operation &next) {
  if (isTransparent(op))
    return lowerTransparent(op);
  const Rule *rule = findRule(ruleNameOf(op));
  if (rule == nullptr)
    fail("it does not belong here");
  Site site(*this, op, next, tensorsOf(op.operands));
  const std::vector<TensorType> &types = site.types();
  Values results;
  if (std::ranges::all_of(types, [](const TensorType &type) { return type.size() == 0; })) {
    for (const TensorType &type : types)
      results.push_back(full(function(), Scalar{heldType(type.dtype)}, type.shape));
  } else {
    results = rule->lower(site);
    for (size_t i = 0; rule->computes && i < std::min(results.size(), types.size()); ++i)
      if (isStorageOnly(types[i].dtype))
        results[i] = decoded(encoded(results[i], types[i].dtype), types[i].dtype);
  }
  define(op.results, results);
}

void Importer::lowerOperations(const Region &region) {
  resultsOf(region);
  if (std::ssize(stack_) > 4 * maxNesting)
    fail<Unsupported>("calls nest more than {} deep, as a recursion's would", 4 * maxNesting);
  const std::string outer = function().source();
  for (size_t i = 0; i + 1 < region.operations.size(); ++i) {
    const Operation &op = region.operations[i];
    if (std::max(++operations_, std::ssize(function().nodes())) > mostOperations)
      fail<Unsupported>("with its calls inlined, the program has more than {} operations",
                        mostOperations);
    checkInterrupt();
    function().setSource(sourceOf(op));
    stack_.push_back(&op);
    lower(op, region.operations[i + 1]);
    stack_.pop_back();
  }
  function().setSource(outer);
}

Values Importer::lower(const Region &region, const Values &arguments) {
  define(region.arguments, arguments);
  lowerOperations(region);
  return tensorsOf(resultsOf(region));
}

Imported importProgram(const std::shared_ptr<const Program> &program, const Region &main,
                       const std::vector<frontend::Port> &inputs,
                       const std::vector<frontend::Port> &outputs, bool takesSeed) {
  Imported imported{.takesSeed = takesSeed};
  Importer importer(program, imported);
  Function &function = importer.function();
  Values arguments;
  for (const frontend::Port &port : inputs) {
    TensorType type{frontend::carrierOf(*port.dtype), {}};
    for (const Dimension &dimension : *port.shape)
      type.shape.push_back(*dimension.size);
    arguments.push_back(function.addParameter(type, port.name));
  }
  if (takesSeed)
    importer.setSeed(function.addParameter({DType::U64, {}}, "seed"));
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments[i] = decoded(arguments[i], *inputs[i].dtype);

  // An error leaves the operation that it came from on the stack.
  const auto where = [&] {
    return importer.stack_.empty()
               ? "the program"
               : fmt::format("{} '{}'", importer.stack_.back()->name, importer.function().source());
  };
  const Values results = inContext(where, [&] { return importer.lower(main, arguments); });
  if (results.size() != outputs.size() || results.empty())
    fail("the program's function has no results");
  std::vector<Function::Output> named;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!outputs[i].dtype)
      fail("result {} is not one of StableHLO's values", i);
    named.push_back({outputs[i].name, encoded(results[i], *outputs[i].dtype).id});
  }
  imported.function = extract(function, function.parameters(), named);
  return imported;
}

} // namespace quadrel::stablehlo
