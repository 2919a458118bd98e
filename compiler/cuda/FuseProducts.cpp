#include "compiler/cuda/FuseProducts.hpp"

#include "compiler/cuda/Dataflow.hpp"
#include "compiler/cuda/Product.hpp"
#include "compiler/kernel/Bodies.hpp"
#include "lib/support/Overloaded.hpp"

namespace quadrel::compiler::gpu {
namespace {

/// None unless Hopper's kernel is as good as any other for the product.
std::optional<Product> fusibleProduct(const Context &context, const Kernel &kernel) {
  if (!isAnyOf<ir::Contract, ir::Convolve>(kernel.anchor) || !isHalf(kernel.anchorType) ||
      kernel.inputs.size() > 2)
    return std::nullopt;
  const Product product(context, kernel);
  const bool fillsSteps =
      product.taps == 1 || product.depth * sizeOf(product.type) % engineRowBytes == 0;
  const bool isFit = product.batch == 1 && product.m > 16 && fillsSteps &&
                     product.m * product.n * product.k >= smallProduct && product.isChunked() &&
                     suitsHopper(context, product);
  return isFit ? std::optional(product) : std::nullopt;
}

/// The last value that a value is a term of, through additions whose results nothing else uses.
std::int32_t totalOf(const ScalarBody &body, std::int32_t value) {
  const std::optional<std::int32_t> user = soleUserOf(body, value);
  return user && body.instructions[*user].op == ir::Pointwise::Add ? totalOf(body, *user) : value;
}

/// `value` is where the body of `own` reads the result of `other`.
bool isAddend(const Product &own, const Product &other, std::int32_t value) {
  const ScalarBody &body = own.kernel->body;
  const ScalarBody &its = other.kernel->body;
  return own.readMoments == nullptr && other.readMoments == nullptr &&
         totalOf(body, value) == totalOf(body, sumsOf(body)) &&
         totalOf(its, sumsOf(its)) == its.results[0];
}

bool isGate(const Product &own, const Product &other) {
  // Blocks cannot split the sums of a gate, as a narrow product would need.
  return own.convolve == nullptr && other.convolve == nullptr && own.n >= own.k &&
         own.lhs.tensor == other.lhs.tensor && own.lhs.view == other.lhs.view &&
         own.writtenMoments == nullptr &&
         (own.readMoments == nullptr || other.readMoments == nullptr
              ? own.readMoments == other.readMoments
              : own.readMoments->pieces == other.readMoments->pieces &&
                    own.readMoments->norm.epsilon == other.readMoments->norm.epsilon &&
                    own.readMoments->norm.centred == other.readMoments->norm.centred);
}

/// The kernel with the body of `other` in place of `value`, and `sums` for that one's sums.
Kernel joined(const Kernel &kernel, std::int32_t value, const Kernel &other,
              const Instruction &sums) {
  Kernel both = anchorOnly(kernel);
  both.results = kernel.results;
  both.inputs.push_back(*extraAt(kernel, value));
  BodyWriter body(both);
  const std::int32_t result = body.copy(other, other.body.results, [&](std::int32_t each) {
    return each == sumsOf(other.body) ? std::optional(body.add(sums)) : std::nullopt;
  })[0];
  both.body.results = body.copy(kernel, kernel.body.results, [&](std::int32_t each) {
    return each == value ? std::optional(result) : std::nullopt;
  });
  return both;
}

void fuseInto(size_t step, Dataflow &flow, Context &context) {
  Kernel &kernel = *flow.kernelAt(step);
  const std::optional<Product> own = fusibleProduct(context, kernel);
  for (std::int32_t value = 0; own && value < std::ssize(kernel.body.instructions); ++value) {
    const Operand *extra = extraAt(kernel, value);
    const std::optional<size_t> from =
        extra != nullptr ? flow.producerOf(step, *extra) : std::nullopt;
    const std::optional<Product> other =
        from ? fusibleProduct(context, *flow.kernelAt(*from)) : std::nullopt;
    if (!other || other->type != own->type || other->n != own->n ||
        other->writtenMoments != nullptr || !canTakeShape(*other->kernel, kernel.shape))
      continue;
    Instruction sums{.type = kernel.anchorType, .operands = {own->anchors()}};
    // Adding minus zero changes nothing, and so compiles to nothing.
    if (isAddend(*own, *other, value))
      sums = {.kind = Instruction::Kind::Literal, .literal = Scalar::ofReal(DType::F32, -0.0)};
    else if (!isGate(*own, *other))
      continue;
    flow.move(*from, {step});
    context.inlined.emplace(extra->tensor, anchorOnly(*other->kernel));
    kernel = joined(kernel, value, *other->kernel, sums);
    return;
  }
}

} // namespace

void fuseProducts(KernelProgram &program, Context &context) {
  Dataflow flow(program, context);
  for (size_t step = 0; step < flow.size(); ++step)
    if (flow.kernelAt(step) != nullptr)
      fuseInto(step, flow, context);
  flow.eraseMoved();
}

} // namespace quadrel::compiler::gpu
