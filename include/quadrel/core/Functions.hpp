// The ops that are not pointwise. An axis may count from the end.
#pragma once

#include "quadrel/core/Builder.hpp"

#include <functional>

namespace quadrel::core {

using Axes = std::vector<std::int64_t>;

/// Mean, Variance and LogSumExp are for reduce() alone, and Replace for scatter(). The variance is
/// that of the elements themselves, with no correction for a sample.
enum class Combine : std::uint8_t { Sum, Product, Min, Max, Mean, Replace, Variance, LogSumExp };

// Views

/// One extent may be -1, for whatever is left.
QUADREL_API Value reshape(const Value &x, Shape shape);
/// Result axis i is axis permutation[i] of `x`.
QUADREL_API Value transpose(const Value &x, const Axes &permutation);
QUADREL_API Value broadcast(const Value &x, const Shape &shape);
/// `count` elements along `axis`, from `start`. The step may be negative.
QUADREL_API Value slice(const Value &x, std::int64_t axis, std::int64_t start, std::int64_t count,
                        std::int64_t step = 1);
/// Negative padding crops.
QUADREL_API Value pad(const Value &x, const Axes &low, const Axes &high, Number value = 0);
QUADREL_API Value concat(const Values &pieces, std::int64_t axis);

// Places that data decides. An index outside its axis, as a negative one is, reads 0 and writes
// nothing.

/// NumPy's take: the axes of `indices` replace `axis`.
QUADREL_API Value take(const Value &data, const Value &indices, std::int64_t axis);
/// NumPy's take_along_axis.
QUADREL_API Value gather(const Value &data, const Value &indices, std::int64_t axis);
/// `data`, with each update combined into the place along `axis` that its index gives, in order.
/// `indices` broadcast to the shape of `updates`.
QUADREL_API Value scatter(const Value &data, const Value &indices, const Value &updates,
                          std::int64_t axis, Combine combine = Combine::Replace);
/// `start` is an integer scalar.
QUADREL_API Value dynamicSlice(const Value &data, const Value &start, std::int64_t axis,
                               std::int64_t count);
QUADREL_API Value dynamicUpdate(const Value &data, const Value &update, const Value &start,
                                std::int64_t axis);

// Reductions. Sums of f16 and bf16 are carried in f32.

/// With no `axes`, over all of them. With `keepAxes` they stay, with size 1.
QUADREL_API Value reduce(Combine combine, const Value &x, const std::optional<Axes> &axes = {},
                         bool keepAxes = false);
inline Value sum(const Value &x, const std::optional<Axes> &axes = {}, bool keepAxes = false) {
  return reduce(Combine::Sum, x, axes, keepAxes);
}
inline Value mean(const Value &x, const std::optional<Axes> &axes = {}, bool keepAxes = false) {
  return reduce(Combine::Mean, x, axes, keepAxes);
}
/// The i64 index of the first Min or Max along `axis`, which goes.
QUADREL_API Value argReduce(Combine combine, const Value &x, std::int64_t axis);
/// The inclusive running Sum, Product, Min or Max.
QUADREL_API Value scan(Combine combine, const Value &x, std::int64_t axis);
/// The i64 indices that sort along `axis`. The sort is stable, and NaN is the greatest.
QUADREL_API Value sortIndices(const Value &x, std::int64_t axis, bool descending = false);

// Products and windows. An image has its channels last: [N, spatial..., C].

/// As NumPy's.
QUADREL_API Value matmul(const Value &a, const Value &b);
/// x [B, M, K] by the matrix of [E, K, N] that each of B indices chooses, as in a mixture of
/// experts. An index outside [0, E) chooses zeros.
QUADREL_API Value gatherMatmul(const Value &x, const Value &matrices, const Value &indices);
QUADREL_API Value einsum(const std::string &equation, const Values &operands);

/// How a window moves. A list has an entry for each spatial axis, or is empty for the default.
struct Sliding {
  Axes strides;
  Axes dilations;
  Axes padLow;
  Axes padHigh;
};

/// `weights` are [O, window..., C / groups].
QUADREL_API Value convolve(const Value &x, const Value &weights, const Sliding &sliding = {},
                           std::int64_t groups = 1);
/// The gradient of convolve() for its input, given the same weights: [C, window..., O / groups].
QUADREL_API Value convolveTransposed(const Value &x, const Value &weights,
                                     const Sliding &sliding = {}, std::int64_t groups = 1);
/// By Sum or Max.
QUADREL_API Value pool(Combine combine, const Value &x, const Shape &window,
                       const Sliding &sliding = {});

enum class Interpolation : std::uint8_t { Nearest, Linear, Cubic };

/// Resamples each axis whose extent differs in `shape`, as PyTorch's interpolate does.
QUADREL_API Value resize(const Value &x, const Shape &shape, Interpolation mode,
                         bool alignCorners = false);
/// The discrete Fourier transform along `axis`. The last axis of `x` holds a real part, and perhaps
/// an imaginary one; that of the result holds both.
QUADREL_API Value fourier(const Value &x, std::int64_t axis, bool inverse = false);

// Composites, which have kernels of their own

QUADREL_API Value softmax(const Value &x, std::int64_t axis = -1);
/// Over the axes from `firstAxis` on, with no scale and no bias. Unless `centred`, it is RMS norm.
QUADREL_API Value norm(const Value &x, std::int64_t firstAxis = -1, double epsilon = 1e-5,
                       bool centred = true);

struct AttentionOptions {
  /// By default 1 / sqrt(D).
  std::optional<double> scale;
  /// The last query sees every key, and each query before it one fewer.
  bool causal = false;
  /// These broadcast to [B, H, S, T]. The mask is true where a query sees a key.
  std::optional<Value> bias;
  std::optional<Value> mask;
  /// i32 [B]: how many of each sample's keys are in use, from 1 to T. The values after those must
  /// be finite.
  std::optional<Value> lengths;
};

/// q [B, S, H, D], k [B, T, G, D] and v [B, T, G, E] give [B, S, H, E]. G divides H. A query that
/// sees no key gives zeros.
QUADREL_API Value attention(const Value &q, const Value &k, const Value &v,
                            const AttentionOptions &options = {});

// Random f32. An element depends only on `key`, a u64 scalar, and on its row-major index.

QUADREL_API Value randomUniform(const Value &key, const Shape &shape);
QUADREL_API Value randomNormal(const Value &key, const Shape &shape);

// Control. A callback is called while the function is built, and not when it runs. It may use any
// value from around it. The values that it makes leave it only as its results.

using Step = std::function<Values(const Values &carried)>;

/// Applies `step` for as long as `condition` gives true, as a bool scalar. `check` assumes one
/// trip.
QUADREL_API Values whileLoop(const Values &initial,
                             const std::function<Value(const Values &)> &condition,
                             const Step &step);
/// Applies `step` that many times. Its index is an i32 scalar.
QUADREL_API Values
repeat(std::int64_t count, const Values &initial,
       const std::function<Values(const Value &index, const Values &carried)> &step);
/// Runs one of the two, which give values of the same types.
QUADREL_API Values branch(const Value &condition, const std::function<Values()> &ifTrue,
                          const std::function<Values()> &ifFalse);

} // namespace quadrel::core
