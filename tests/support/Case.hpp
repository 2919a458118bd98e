#pragma once

#include "lib/ir/Module.hpp"

#include <random>

namespace quadrel::test {

/// Integers must be equal. So must floats that are not finite, with all NaNs alike.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// A function, inputs for it, and how far a device may stray from the reference on each output.
struct Case {
  std::shared_ptr<const ir::Function> function;
  std::vector<Array> inputs;
  std::vector<Tolerance> tolerances;
  /// The type to which the tolerances let a compiler lower f32.
  DType f32As = DType::F32;
  /// As in ir::Module. The inputs of these parameters are the first contents of their buffers.
  std::set<int64_t> resident;
  std::map<int64_t, int64_t> updates;
  /// Set if the tolerances hold only for the first contents, which each run must then start from.
  bool restarts = false;
  std::optional<ir::TrainingStep> training;

  ir::Module module() const { return {function, resident, updates, training}; }
};

/// What one operation may add to the error of a result of size 1. For f32 and f64 it leaves room
/// for long sums and for approximate functions.
double roundingOf(DType type);

/// The largest magnitude of any finite element.
double magnitudeOf(const Array &array);

/// Describes the first elements that differ. Empty if none does.
std::string differences(const Array &found, const Array &expected, Tolerance tolerance);

/// Draws the same numbers from a seed with any standard library.
class Random {
public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  double real(double low, double high) {
    return low + ((high - low) * 0x1p-53 * static_cast<double>(engine_() >> 11));
  }
  bool chance(double probability) { return real(0, 1) < probability; }
  template <typename T> T choose(const std::vector<T> &choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  /// Floats within `scale` of 0, and small integers. Some arrays have many equal elements.
  Array array(const TensorType &type, double scale = 2);
  Array integers(const TensorType &type, int64_t low, int64_t high);

private:
  std::mt19937_64 engine_;
};

/// Builds a Case.
class CaseBuilder {
public:
  explicit CaseBuilder(uint64_t seed = 0, DType f32As = DType::F32) : random(seed) {
    case_.f32As = f32As;
  }

  ir::Function &function() { return *function_; }
  const std::vector<Array> &inputs() const { return case_.inputs; }

  ir::Value inputOf(const Array &array);
  ir::Value input(const TensorType &type, double scale = 2) {
    return inputOf(random.array(type, scale));
  }
  ir::Value weight(const TensorType &type, double scale = 1);
  void output(ir::Value value, Tolerance tolerance);
  /// Allows a few roundings of the output's largest element.
  void output(ir::Value value);
  /// A parameter that is resident, or mutable once update() names it.
  ir::Value buffer(const TensorType &type, double scale = 1);
  /// An output that overwrites a parameter.
  void update(ir::Value parameter, ir::Value value);
  const Case &built() const { return case_; }

  Random random;

private:
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  Case case_{function_};
};

} // namespace quadrel::test
