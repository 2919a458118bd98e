// The primitives of the dataflow layer. Their comments are the contract that the reference
// evaluator and every device keep. Operands never broadcast or convert implicitly, and a node's
// result type is stored with the node. Sums of f16 and bf16 are carried in f32.
#pragma once

#include "lib/ir/Weight.hpp"

#include <limits>
#include <variant>

namespace quadrel::ir {

class Function;

// The overloads below would otherwise hide those for shapes and types.
using quadrel::toString;

/// Integers wrap. Unless noted, operands and the result have one type.
enum class Pointwise : std::uint8_t {
  // One number. Sign and Relu keep a NaN.
  Neg,
  Abs,
  Sign,
  Relu,
  // One float. Round takes a tie to even.
  Floor,
  Ceil,
  Round,
  Sqrt,
  Rsqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Gelu,
  GeluTanh,
  /// Logical on a bool, bitwise on an integer; And, Or and Xor likewise.
  Not,
  /// To the result's type. A float becomes an integer towards zero, saturating, with NaN as 0.
  /// An integer wraps. Anything but zero is true.
  Convert,
  /// To the result's type, which has the same size and is not bool.
  Bitcast,
  // Two numbers. Integer Div truncates, Rem has the dividend's sign, and both give 0 for a divisor
  // of 0. Pow takes floats alone. Min and Max keep a NaN, and also take bools.
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  Pow,
  Min,
  Max,
  And,
  Or,
  Xor,
  // Integers. The count is read as unsigned; at the width or above, every bit is shifted out. Shr
  // is arithmetic on a signed type.
  Shl,
  Shr,
  // The result is bool. With a NaN, only Ne is true.
  Eq,
  Ne,
  Lt,
  Le,
  /// (bool, if true, if false).
  Select,
  /// Its one operand, unchanged. Work on the result is not merged with the same work on the
  /// operand, so a value that a program computes again need not be kept. No kernel holds one.
  Barrier,
};

int arity(Pointwise kind);
/// The enumerator's name in snake case.
std::string_view toString(Pointwise kind);

/// How values combine. Min and Max keep a NaN, and alone take bools.
enum class Combine : std::uint8_t {
  Sum,
  Product,
  Min,
  Max,
  /// Floats, in Reduce alone.
  Mean,
  /// In Scatter alone: the last one wins.
  Replace,
  // Floats, in Reduce alone. Such a Reduce is a composite.
  /// The mean of the squared distances from the mean.
  Variance,
  /// log(sum(exp(x))), with no overflow on the way.
  LogSumExp,
};

inline bool isComposite(Combine kind) { return kind > Combine::Replace; }

std::string_view toString(Combine kind);
/// The value that leaves others unchanged under Sum, Product, Min or Max.
Scalar identityOf(Combine kind, DType type);

/// One spatial axis of a sliding window. Padding is never negative.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padLow = 0;
  int64_t padHigh = 0;

  int64_t span() const { return ((size - 1) * dilation) + 1; }
  int64_t outputSize(int64_t input) const {
    const int64_t room = input + padLow + padHigh - span();
    return room < 0 ? 0 : (room / stride) + 1;
  }
  auto operator<=>(const Window &) const = default;
};

/// An argument of the function.
struct Parameter {
  int64_t index = 0;
};
struct Constant {
  std::shared_ptr<const Weight> weight;
};
/// [N]: 0, 1, 2 and so on.
struct Iota {};
struct Map {
  Pointwise kind = Pointwise::Add;
};
struct Reshape {};
/// Result axis i is operand axis permutation[i].
struct Transpose {
  Axes permutation;
};
/// Keeps the rank, and stretches axes of size 1.
struct Broadcast {};
/// Result index i on an axis reads start + i * step. A step may be negative.
struct Slice {
  Axes starts;
  Axes steps;
};
/// Padding is never negative.
struct Pad {
  Axes low;
  Axes high;
  Scalar value;
};
struct Concat {
  int64_t axis = 0;
};
/// (data, indices) of one shape off `axis`: result[a, i, c] = data[a, indices[a, i, c], c].
/// Indices are i32 or i64; one outside the axis, as a negative one is, gives 0.
struct Gather {
  int64_t axis = 0;
};
/// (data, indices, updates), with updates shaped as indices. The result is data with each
/// updates[a, i, c] combined into [a, indices[a, i, c], c], in the order of i. An index outside the
/// axis is skipped.
struct Scatter {
  int64_t axis = 0;
  Combine combine = Combine::Replace;
};
/// `axes` ascend, and stay in the result with size 1. Over no elements the result is the identity,
/// or NaN for Mean.
struct Reduce {
  Combine combine = Combine::Sum;
  Axes axes;
};
/// The i64 index of the first (or last) Min or Max along `axis`, which stays with size 1. A NaN
/// beats every number.
struct ArgReduce {
  Combine combine = Combine::Max;
  int64_t axis = 0;
  bool last = false;
};
/// The inclusive running Sum, Product, Min or Max along `axis`.
struct Scan {
  Combine combine = Combine::Sum;
  int64_t axis = 0;
};
/// The i64 indices that sort along `axis`. Equal elements keep their order, and NaN is the
/// greatest.
struct Sort {
  int64_t axis = 0;
  bool descending = false;
};
/// [B..., M..., K] x [B..., K, N] -> [B..., M..., N]. The right operand's rank decides the number
/// of B axes.
struct Contract {};
/// [N, spatial..., G * C] * [G * O, window..., C] -> [N, spatial..., G * O], over zero padding.
/// There are one to three spatial axes.
struct Convolve {
  std::vector<Window> window;
  int64_t groups = 1;
};
/// [N, spatial..., C] -> [N, spatial..., C] by Sum or Max; the padding holds the identity.
struct Pool {
  Combine combine = Combine::Max;
  std::vector<Window> window;
};

// Composites. Each means what decompose() builds for it.

/// Along the last axis.
struct Softmax {};
/// Along the last axis: (x - mean) / sqrt(variance + epsilon), or, if not `centred`,
/// x / sqrt(mean(x * x) + epsilon). It has no scale and no bias.
struct Norm {
  double epsilon = 0;
  bool centred = true;
};
/// (x [M..., K], codes u8 [N, G, C], scales [N, G], zeros u8 [N, G]) -> [M..., N]: x by the
/// transpose of a matrix whose N rows are each G blocks of K / G weights. A block is C bytes, and a
/// byte holds 8 / `bits` codes, the first in its low bits. A weight is (code - zero) * scale, which
/// may be rounded to the type of x and the scales: f16, bf16 or f32.
struct PackedContract {
  /// 2, 4 or 8.
  int64_t bits = 4;
};
/// (x [B, M, K], matrices [E, K, N], indices [B]) -> [B, M, N]: a Contract of x by the matrices
/// that a Gather would choose, as in a mixture of experts. No copy of them is made.
struct GatherContract {};
/// (q [B, S, H, D], k [B, T, G, D], v [B, T, G, E], perhaps a bias, perhaps a mask, perhaps
/// lengths) -> [B, S, H, E]: softmax(hide(scale * q k) + bias) v. Head h reads group h / (H / G).
///
/// The bias and the mask are [B, H, S, T]. The bias has the type of q, or f32 if q is a half. The
/// mask is a bool, and is true where a query sees a key.
///
/// The lengths are i32 [B]. A sample of length n has only its first n keys, and n takes the place
/// of T in `causal`. Its later keys, biases and masks may hold anything, but its later values must
/// be finite. A length outside [1, T] stands for T.
struct Attention {
  /// Adding this to any score that a model produces gives this again.
  static constexpr double absorbing = -1e30;
  /// The least f16 absorbs scores in an f16 model. Scores are carried in f32, so as a bias or a
  /// fill it stands for `absorbing`.
  static constexpr double leastF16 = -65504;
  /// With no more queries than this, as in decoding, reading the keys is most of the work.
  static constexpr int64_t fewQueries = 16;

  double scale = 1;
  /// Query s sees only keys t <= s + T - S.
  bool causal = false;
  /// A query whose scores are all -infinity has weights of 0 rather than NaN.
  bool zeroMaskedRows = false;
  /// So has a query whose softmax is NaN for any other reason.
  bool zeroNaNRows = false;
  /// Whether it has a mask.
  bool masked = false;
  /// What replaces the score of a key that the mask or `causal` hides.
  double fill = -std::numeric_limits<double>::infinity();
  /// The fill is added to such a score instead, so a NaN there shows.
  bool addsFill = false;
  /// Whether the last operand is the lengths.
  bool hasLengths = false;

  /// How many of that many operands are a bias or a mask. They follow v.
  size_t adjustments(size_t operands) const { return operands - (hasLengths ? 4 : 3); }
  bool hasBias(size_t operands) const { return adjustments(operands) > (masked ? 1 : 0); }
  size_t maskIndex(size_t operands) const { return 2 + adjustments(operands); }
};

/// A composite that gives the gradient of `forward`. Its last operand is g, the cotangent of that
/// op's result.
template <typename Forward> struct GradientOf {
  Forward forward;
};
/// (x, g) -> the gradient of a convolution's weights. That of its input is another convolution.
using WeightGradient = GradientOf<Convolve>;
/// (x, g) -> the gradient of x. A window's first maximum takes all; a sum reads only x's shape.
using PoolGradient = GradientOf<Pool>;
/// (x, g) -> the gradient of x.
using NormGradient = GradientOf<Norm>;
/// (the attention's operands, its result, g) -> the gradients of q, k and v. It has no lengths.
///
/// Each gradient is reshaped to [B, R, ...], and they lie side by side along the last axis. R is S
/// if that equals T, as a joint projection of the three wants it, and otherwise 1.
using AttentionGradient = GradientOf<Attention>;

template <typename Kind> inline constexpr bool isGradient = false;
template <typename Forward> inline constexpr bool isGradient<GradientOf<Forward>> = true;

// Control. Bodies are closed: whatever they use is passed to them.

struct Call {
  std::shared_ptr<const Function> body;
};
/// (bool scalar, arguments...). Both branches take the arguments and give the same types.
struct If {
  std::shared_ptr<const Function> thenBody;
  std::shared_ptr<const Function> elseBody;
};
/// (carried..., invariant...) -> carried. The body takes all the operands and gives the next
/// carried values. It runs while the first of them, a bool scalar, is true.
struct While {
  std::shared_ptr<const Function> body;
  /// What `check` assumes, having no data.
  int64_t assumedTrips = 1;
};

using Op =
    std::variant<Parameter, Constant, Iota, Map, Reshape, Transpose, Broadcast, Slice, Pad, Concat,
                 Gather, Scatter, Reduce, ArgReduce, Scan, Sort, Contract, Convolve, Pool, Softmax,
                 Norm, PackedContract, GatherContract, Attention, WeightGradient, PoolGradient,
                 NormGradient, AttentionGradient, Call, If, While>;

/// "contract", "arg_reduce"; for a Map, the name of its kind.
std::string_view nameOf(const Op &op);

} // namespace quadrel::ir
