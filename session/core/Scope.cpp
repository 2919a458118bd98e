#include "session/core/Scope.hpp"

#include "lib/ir/Checks.hpp"

namespace quadrel::core::detail {
namespace {

ir::Value seenFrom(Scope &scope, const ValueState &state) {
  if (&scope == state.scope.get())
    return state.value;
  if (!scope.outer)
    fail("a value that was made in a loop or a branch is used outside it; return it instead");
  const ir::Value outside = seenFrom(*scope.outer, state);
  const auto [place, isNew] = scope.captures.try_emplace(outside.id);
  if (isNew)
    place->second = scope.function.addParameter(outside.type());
  return place->second;
}

} // namespace

Site::Site(std::string_view op, const Values &values) {
  if (values.empty())
    fail("{}: expected at least one tensor", op);
  builder_ = ValueState::of(values.front()).builder;
}

ir::Value Site::operator[](const Value &value) const {
  const ValueState &state = ValueState::of(value);
  if (state.builder != builder_)
    fail("values of two builders cannot meet: '{}' and '{}'", builder_->name, state.builder->name);
  return seenFrom(*builder_->current, state);
}

std::optional<ir::Value> Site::operator[](const std::optional<Value> &value) const {
  return value ? std::optional((*this)[*value]) : std::nullopt;
}

std::vector<ir::Value> Site::operator[](const Values &values) const {
  std::vector<ir::Value> all;
  all.reserve(values.size());
  for (const Value &value : values)
    all.push_back((*this)[value]);
  return all;
}

Value Site::wrap(ir::Value value) const {
  return ValueState::wrap({builder_, builder_->current, value});
}

Values Site::wrap(const std::vector<ir::Value> &values) const {
  Values all;
  all.reserve(values.size());
  for (const ir::Value value : values)
    all.push_back(wrap(value));
  return all;
}

std::shared_ptr<Scope> Site::nest(const std::function<void()> &build) const {
  auto scope = std::make_shared<Scope>();
  scope->outer = builder_->current;
  scope->depth = scope->outer->depth + 1;
  if (scope->depth > ir::maxNesting)
    fail<Unsupported>("loops and branches cannot be nested more than {} deep", ir::maxNesting);
  scope->function.setSource(function().source());
  builder_->current = scope;
  try {
    build();
  } catch (...) {
    builder_->current = scope->outer;
    throw;
  }
  builder_->current = scope->outer;
  return scope;
}

Scalar scalarOf(DType type, Number number) {
  ir::checkType("number", type, ir::TypeClass::Computable);
  return std::visit(
      [&]<typename Kind>(Kind value) {
        if (isFloat(type))
          return Scalar::ofReal(type, static_cast<double>(value));
        // A long double holds every integer of 64 bits.
        const auto exact = [](Scalar scalar) -> long double {
          return scalar.type == DType::U64 ? static_cast<long double>(scalar.bits)
                                           : scalar.integer();
        };
        const Scalar scalar = std::is_integral_v<Kind>
                                  ? Scalar::ofInteger(type, static_cast<int64_t>(value))
                                  : Scalar::ofReal(type, static_cast<double>(value));
        if (exact(scalar) != static_cast<long double>(value))
          fail("{} cannot hold the number {}; convert the tensor first", toString(type), value);
        return scalar;
      },
      number.value);
}

} // namespace quadrel::core::detail
