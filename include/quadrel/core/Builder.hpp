#pragma once

#include "quadrel/Model.hpp"

#include <concepts>
#include <functional>
#include <variant>

namespace quadrel::core {

namespace detail {
struct BuilderState;
struct ValueState;
struct WeightState;
} // namespace detail

/// A tensor in a function that is being built. It has a type and a shape, and no elements yet.
/// Copies refer to the same tensor.
class QUADREL_API Value {
public:
  DType dtype() const;
  const Shape &shape() const;
  std::int64_t rank() const { return std::ssize(shape()); }

private:
  friend detail::ValueState;
  explicit Value(std::shared_ptr<const detail::ValueState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::ValueState> state_;
};

using Values = std::vector<Value>;

/// A number that takes the type of the tensor that it meets. A float type rounds it. For any other
/// type, a number that the type cannot hold is an InputError.
struct Number {
  Number(std::floating_point auto real) : value(static_cast<double>(real)) {}
  Number(std::signed_integral auto whole) : value(static_cast<std::int64_t>(whole)) {}
  Number(std::unsigned_integral auto whole) : value(static_cast<std::uint64_t>(whole)) {}

  std::variant<std::int64_t, std::uint64_t, double> value;
};

/// A constant that is not copied, and that many functions may use. A GPU holds it once for all the
/// executables of a Device. `load` is called, on any thread, whenever a compile needs its elements,
/// which `check` never does.
class QUADREL_API Weight {
public:
  Weight(const std::string &name, DType type, const Shape &shape, std::function<Array()> load);

private:
  friend class Builder;
  std::shared_ptr<const detail::WeightState> state_;
};

/// Makes a Model from the free functions of this namespace. Each of those checks its arguments at
/// once, and throws an InputError that names the op. Copies of a builder share it, and one thread
/// uses it at a time.
class QUADREL_API Builder {
public:
  explicit Builder(std::string name = "function");

  /// A parameter that is given anew in each run.
  Value input(const std::string &name, DType type, const Shape &shape) const;
  /// A parameter that stays on the device. Its contents can be replaced with no compile.
  Value resident(const std::string &name, DType type, const Shape &shape) const;
  /// A copy of `array`, which the compiler may fold into other constants.
  Value constant(const Array &array) const;
  Value constant(const Weight &weight) const;
  Value weight(const std::string &name, DType type, const Shape &shape,
               std::function<Array()> load) const {
    return constant(Weight(name, type, shape, std::move(load)));
  }
  Value full(DType type, const Shape &shape, Number value) const;
  /// Each element is its index along `axis`.
  Value iota(DType type, const Shape &shape, std::int64_t axis) const;

  /// Reports and errors call the ops that are made from now on by this name.
  void setSource(const std::string &name) const;

  void output(const std::string &name, const Value &value) const;
  /// Each run overwrites a resident parameter with `next`, in place. The whole run sees the old
  /// contents. If `next` is a scatter or a dynamicUpdate of the parameter, it costs what it writes.
  void update(const Value &parameter, const Value &next) const;
  /// A run in which any element of `condition` is false ends in an InputError with this message.
  void require(const Value &condition, const std::string &message) const;

  /// The function so far. Its outputs are followed by its updates, under their parameters' names. A
  /// Session keeps the resident parameters as its state.
  Model build() const;

private:
  std::shared_ptr<detail::BuilderState> state_;
};

} // namespace quadrel::core
