// Builds dataflow nodes. Each function checks its arguments, and throws an InputError that names
// the op, what it expected and what it found. An axis may count from the end.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

Value constant(Function &function, std::shared_ptr<const Weight> weight);
Value constant(Function &function, Array array);
Value constant(Function &function, Scalar scalar);
/// A scalar of `like`'s type, in its function.
Value scalarLike(Value like, double value);
Value full(Function &function, Scalar scalar, const Shape &shape);
/// Each element is its index along `axis`.
Value iota(Function &function, DType type, const Shape &shape, int64_t axis);
/// f32 in [0, 1). An element depends only on `key`, a u64 scalar, and on its row-major index.
Value randomUniform(Value key, const Shape &shape);
/// f32 of mean 0 and variance 1, keyed likewise.
Value randomNormal(Value key, const Shape &shape);

/// Any kind but Convert and Bitcast. Operands broadcast as in NumPy.
Value map(Pointwise kind, std::vector<Value> operands);
Value convert(Value x, DType type);
Value bitcast(Value x, DType type);
Value select(Value condition, Value ifTrue, Value ifFalse);
Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);

Shape broadcastShapes(const Shape &a, const Shape &b);
/// `axis` in [0, rank).
int64_t normaliseAxis(int64_t axis, int64_t rank);

Value reshape(Value x, const Shape &shape);
Value transpose(Value x, const Axes &permutation);
Value moveAxis(Value x, int64_t from, int64_t to);
/// Broadcasts as in NumPy, so the rank may grow.
Value broadcast(Value x, const Shape &shape);
Value slice(Value x, const Axes &starts, const Shape &counts, const Axes &steps);
Value sliceAxis(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
/// Negative padding crops.
Value pad(Value x, const Axes &low, const Axes &high, Scalar value);
Value concat(const std::vector<Value> &pieces, int64_t axis);

/// The Gather primitive. Off `axis`, data and indices broadcast against each other.
Value gather(Value data, Value indices, int64_t axis);
/// NumPy's take: `axis` is replaced by all the axes of `indices`.
Value take(Value data, Value indices, int64_t axis);
/// The Scatter primitive. Indices broadcast to the shape of updates.
Value scatter(Value data, Value indices, Value updates, int64_t axis, Combine combine);
/// `count` elements along `axis` from `start`, an integer scalar.
Value dynamicSlice(Value data, Value start, int64_t axis, int64_t count);
Value dynamicUpdate(Value data, Value update, Value start, int64_t axis);

/// The reduced axes stay, with size 1.
Value reduce(Combine combine, Value x, Axes axes);
Value argReduce(Combine combine, Value x, int64_t axis, bool last = false);
Value scan(Combine combine, Value x, int64_t axis);
Value sortIndices(Value x, int64_t axis, bool descending);

/// NumPy's matmul, vectors and broadcast batches included.
Value matmul(Value a, Value b);
/// x [B, M, K] by the matrix of [E, K, N] that each of B indices chooses. An index outside [0, E)
/// chooses zeros.
Value gatherMatmul(Value x, Value matrices, Value indices);
/// Channels last, as the primitives are. Negative padding crops.
Value convolve(Value x, Value weights, std::vector<Window> window, int64_t groups = 1);
Value pool(Combine combine, Value x, std::vector<Window> window);

Value softmax(Value x, int64_t axis);
/// Over all the axes from `firstAxis` on.
Value norm(Value x, int64_t firstAxis, Norm options);
/// `bias` and `mask` broadcast to [B, H, S, T], and `lengths` to [B]. `options.masked` and
/// `options.hasLengths` follow from the operands.
Value attention(Value q, Value k, Value v, std::optional<Value> bias, Attention options,
                std::optional<Value> mask = std::nullopt,
                std::optional<Value> lengths = std::nullopt);

std::vector<Value> call(Function &caller, std::shared_ptr<const Function> body,
                        const std::vector<Value> &arguments);
std::vector<Value> branch(Value condition, If branches, const std::vector<Value> &arguments);
/// The body's outputs say how many of the operands are carried.
std::vector<Value> loop(While loop, const std::vector<Value> &operands);

} // namespace quadrel::ir
