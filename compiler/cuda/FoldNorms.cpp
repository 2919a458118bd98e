#include "compiler/cuda/FoldNorms.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/MatrixVector.hpp"
#include "compiler/cuda/Product.hpp"
#include "compiler/kernel/Bodies.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Overloaded.hpp"
#include "quadrel/Error.hpp"

#include <cmath>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// A fold saves the wait for a kernel, and lengthens epilogues. With more elements, that costs as
/// much as the norm did.
constexpr int64_t mostElements = int64_t{1} << 19;
/// Each tile merges its rows' moments anew, so with longer rows a kernel of its own costs less.
constexpr int64_t mostColumns = 1024;
/// Preparing a matrix takes several copies of it in f32.
constexpr int64_t mostWeights = int64_t{1} << 24;
/// How far below the greatest gain the typical one may lie, before small weights would underflow.
constexpr double widestGains = 16;

/// A norm's kernel, as norm(x) * gain + shift.
struct AffineNorm {
  TensorId x = -1;
  TensorId result = -1;
  DType type = DType::F16;
  std::optional<Operand> gain;
  std::optional<Operand> shift;
  /// A power of two by which the gain is divided, so that no weight grows when it is folded in.
  double unit = 1;
};

/// The vector that a body adds to a product's sums, and the value that comes of that.
struct Bias {
  std::int32_t sum = 0;
  Operand vector;
};

/// Writes the body of a product that reads moments.
struct Epilogue : BodyWriter {
  using BodyWriter::apply;

  explicit Epilogue(Kernel &kernel) : BodyWriter(kernel), kernel(kernel) {}

  std::int32_t anchor(std::int32_t which) {
    return add({.type = kernel.anchorType, .operands = {which}});
  }
  std::int32_t apply(ir::Pointwise op, std::int32_t a, std::int32_t b) {
    return apply(op, kernel.anchorType, {a, b});
  }
  /// One of the rows of an f32 weight, which has an element for each column.
  std::int32_t vector(TensorId weight, int64_t row) {
    View view = View::contiguous({1, 1, kernel.shape[2]}).broadcast(kernel.shape);
    view.offset = row * kernel.shape[2];
    return read({weight, view}, DType::F32);
  }

  Kernel &kernel;
  const std::int32_t sums = anchor(0), mean = anchor(1), scale = anchor(2);
};

class Folder {
public:
  Folder(KernelProgram &program, Context &context)
      : steps_(program.main.steps), preparation_(*program.preparation), context_(context) {
    for (size_t step = 0; step < steps_.size(); ++step) {
      forEachOperand(steps_[step], [&](const Operand &operand) { addRead(operand, step); });
      for (const TensorId tensor : resultsOf(steps_[step]))
        writers_[tensor].push_back(step);
    }
    for (const Port &port : program.outputs)
      if (port.operand)
        readers_[port.operand->tensor].insert(elsewhere);
    for (const auto &[attention, appends] : context.appends)
      for (const Kernel *scatter : {&appends.keys, &appends.values})
        for (const Operand &operand : scatter->inputs)
          addRead(operand, elsewhere);
  }

  void run() {
    std::vector<bool> isFolded(steps_.size());
    for (size_t step = 0; step < steps_.size(); ++step)
      isFolded[step] = kernelAt(step) != nullptr && fold(*kernelAt(step));
    size_t step = 0;
    std::erase_if(steps_, [&](const Step &) { return isFolded[step++]; });
  }

private:
  /// Stands for a reader that is no step's own operand.
  static constexpr size_t elsewhere = SIZE_MAX;

  Kernel *kernelAt(size_t step) {
    return step < steps_.size() ? std::get_if<Kernel>(&steps_[step]) : nullptr;
  }

  void addRead(const Operand &operand, size_t step) {
    readers_[operand.tensor].insert(step);
    if (const auto inlined = context_.inlined.find(operand.tensor);
        inlined != context_.inlined.end())
      for (const auto *operands : {&inlined->second.inputs, &inlined->second.extras})
        for (const Operand &inner : *operands)
          addRead(inner, elsewhere);
  }

  const cuda::Buffer &bufferOf(TensorId tensor) const { return context_.program.buffers[tensor]; }

  bool isWrittenOnce(TensorId tensor) {
    return writers_[tensor].size() == 1 && bufferOf(tensor).isInArena();
  }

  bool isWhole(const Operand &operand) const {
    return operand.view.isContiguous() &&
           elementCount(operand.view.shape()) == bufferOf(operand.tensor).size;
  }

  /// If `value` is `op` of a constant for each column, returns that, and moves to the other
  /// operand.
  std::optional<Operand> peel(const Kernel &kernel, std::int32_t &value, ir::Pointwise op) const {
    const Instruction &instruction = kernel.body.instructions[value];
    if (instruction.kind == Instruction::Kind::Apply && instruction.op == op)
      for (const size_t side : {0, 1})
        if (const Operand *extra = extraAt(kernel, instruction.operands[side]))
          if (const View rows = asRows(extra->view);
              bufferOf(extra->tensor).prepared && rows.stride(0) == 0 && rows.stride(1) == 1) {
            value = instruction.operands[1 - side];
            return Operand{extra->tensor, rows};
          }
    return std::nullopt;
  }

  /// What peel() found, as f32 [1, columns] in the preparation function.
  ir::Value vectorOf(const Operand &operand) const {
    const ir::Value all = ir::flatten({&preparation_, *bufferOf(operand.tensor).prepared});
    const ir::Value own = ir::sliceAxis(all, 0, operand.view.offset, operand.view.extent(1));
    return ir::convert(ir::unsqueeze(own, 0), DType::F32);
  }

  /// None if the gains are not fit to be folded.
  std::optional<double> unitOf(const Operand &gain) const {
    std::vector<double> sizes;
    try {
      sizes = elementsOf<double>(ir::evaluateConstant(preparation_, ir::abs(vectorOf(gain)).id));
    } catch (const InputError &) {
      // A weight that cannot be read is reported when the program is loaded.
      return std::nullopt;
    }
    if (!std::ranges::all_of(sizes, [](double size) { return size < 1024; }))
      return std::nullopt;
    std::ranges::sort(sizes);
    const double median = sizes[sizes.size() / 2];
    if (median < 1.0 / 1024 || median * widestGains < sizes.back())
      return std::nullopt;
    return std::exp2(std::ceil(std::log2(sizes.back())));
  }

  std::optional<AffineNorm> affineNormOf(const Kernel &kernel) {
    if (!isAnyOf<ir::Norm>(kernel.anchor) || kernel.shape.size() != 2 ||
        !isHalf(kernel.anchorType) || kernel.shape[1] > mostColumns ||
        elementCount(kernel.shape) > mostElements || kernel.results.size() != 1 ||
        !isWhole(kernel.inputs[0]))
      return std::nullopt;
    AffineNorm norm{kernel.inputs[0].tensor, kernel.results[0], kernel.anchorType};
    std::int32_t value = kernel.body.results[0];
    norm.shift = peel(kernel, value, ir::Pointwise::Add);
    norm.gain = peel(kernel, value, ir::Pointwise::Mul);
    if (kernel.body.instructions[value].kind != Instruction::Kind::Anchor ||
        !isWrittenOnce(norm.x) || !isWrittenOnce(norm.result))
      return std::nullopt;
    return norm;
  }

  /// Whether the step is a product of so many rows, in which four threads finish a piece of a row.
  bool canTakePart(size_t step, int64_t rows) {
    const Kernel *kernel = kernelAt(step);
    if (kernel == nullptr || !isAnyOf<ir::Contract>(kernel->anchor) ||
        !isHalf(kernel->anchorType) || kernel->results.size() != 1 ||
        !isWrittenOnce(kernel->results[0]))
      return false;
    const Product product(context_, *kernel);
    return product.batch == 1 && product.m == rows && product.n % momentColumns == 0 &&
           4 * widthFor(context_, *kernel, product.n) == momentColumns && rows > 16 &&
           rows * product.n * product.k >= smallProduct && product.isChunked() &&
           suitsHopper(context_, product);
  }

  /// Whether the step can do without the result of the norm, which has that shape.
  bool canRead(size_t step, const AffineNorm &norm, const Shape &shape) {
    if (!canTakePart(step, shape[0]))
      return false;
    const Kernel &kernel = *kernelAt(step);
    const Product product(context_, kernel);
    const auto isInRows = [&](const Operand &operand) {
      return operand.tensor != norm.result || asRows(operand.view) == View::contiguous(shape);
    };
    const cuda::Buffer &matrix = bufferOf(product.rhs.tensor);
    return product.readMoments == nullptr && kernel.anchorType == norm.type &&
           product.rhs.tensor != norm.result && isInRows(product.lhs) &&
           std::ranges::all_of(kernel.extras, isInRows) &&
           (product.lhs.tensor != norm.result ||
            (matrix.prepared && matrix.size <= mostWeights && isWhole(product.rhs)));
  }

  bool fold(const Kernel &kernel) {
    std::optional<AffineNorm> norm = affineNormOf(kernel);
    if (!norm)
      return false;
    const Shape &shape = kernel.shape;
    const size_t writer = writers_[norm->x].front();
    const std::set<size_t> readers = readers_[norm->result];
    if (!canTakePart(writer, shape[0]) || readers.empty() ||
        !std::ranges::all_of(readers, [&](size_t step) { return canRead(step, *norm, shape); }))
      return false;
    const std::optional<double> unit = norm->gain ? unitOf(*norm->gain) : 1;
    if (!unit)
      return false;
    norm->unit = *unit;

    RowMoments &written = context_.writtenMoments[norm->x];
    if (written.pieces < 0)
      written.pieces = context_.addBuffer(DType::F32, 2 * elementCount(shape) / momentColumns);
    for (const size_t step : readers) {
      Kernel &reader = *kernelAt(step);
      reader = rewritten(reader, *norm);
      std::ranges::copy(kernel.sources, std::back_inserter(reader.sources));
      context_.readMoments[reader.results[0]] = {written.pieces, shape[1],
                                                 std::get<ir::Norm>(kernel.anchor)};
      readers_[norm->x].insert(step);
    }
    return true;
  }

  TensorId addWeight(ir::Value value) {
    const cuda::BufferId buffer = context_.addBuffer(value.dtype(), value.type().size());
    context_.program.buffers[buffer].prepared = value.id;
    return buffer;
  }

  /// Gives the product V in place of W, and returns f32 [2, N]: -sum(V), and shift W + bias.
  TensorId foldIntoMatrix(Kernel &product, const AffineNorm &norm,
                          const std::optional<Bias> &bias) {
    Operand &rhs = product.inputs[1];
    const Shape shape{product.shape[2], rhs.view.extent(1)};
    const ir::Value stored = ir::reshape({&preparation_, *bufferOf(rhs.tensor).prepared}, shape);
    const ir::Value wide = ir::convert(stored, DType::F32);
    ir::Value folded = stored;
    if (norm.gain) {
      folded = ir::convert(wide * ir::scaled(vectorOf(*norm.gain), 1 / norm.unit), norm.type);
      rhs.tensor = addWeight(folded);
    }
    const auto sumOf = [&](ir::Value terms) {
      return ir::reshape(ir::reduce(ir::Combine::Sum, terms, {1}), {1, shape[0]});
    };
    ir::Value offsets =
        bias ? vectorOf(bias->vector) : ir::filled(preparation_, DType::F32, {1, shape[0]}, 0);
    if (norm.shift)
      offsets = offsets + sumOf(wide * vectorOf(*norm.shift));
    return addWeight(ir::concat({-sumOf(ir::convert(folded, DType::F32)), offsets}, 0));
  }

  /// The instruction that adds a bias to the sums, if nothing else uses them, and that bias.
  std::optional<Bias> biasOf(const Kernel &product) const {
    if (const std::optional<std::int32_t> user = soleUserOf(product.body, sumsOf(product.body))) {
      std::int32_t value = *user;
      if (const std::optional<Operand> bias = peel(product, value, ir::Pointwise::Add))
        return Bias{*user, *bias};
    }
    return std::nullopt;
  }

  /// Appends the reader's sums, as they would have been on the norm's result, and its bias.
  std::int32_t correctedSums(Epilogue &body, const AffineNorm &norm,
                             const std::optional<Bias> &bias) {
    using enum ir::Pointwise;
    body.kernel.inputs[0].tensor = norm.x;
    const TensorId vectors = foldIntoMatrix(body.kernel, norm, bias);
    const std::int32_t unit = body.literal(Scalar::ofReal(DType::F32, norm.unit));
    const std::int32_t excess = body.apply(Mul, body.mean, body.vector(vectors, 0));
    const std::int32_t centred = body.apply(Add, body.sums, excess);
    const std::int32_t scaled = body.apply(Mul, centred, body.apply(Mul, body.scale, unit));
    return body.apply(Add, scaled, body.vector(vectors, 1));
  }

  /// Appends an element of the norm's result, plus a bias. Its vectors are f32, and so need no
  /// conversion for each element.
  std::int32_t normalised(Epilogue &body, const AffineNorm &norm, const std::optional<Bias> &bias) {
    using enum ir::Pointwise;
    const Shape &shape = body.kernel.shape;
    const std::int32_t x = body.read({norm.x, View::contiguous(shape)}, norm.type);
    const std::int32_t offset =
        body.apply(Neg, norm.type, {body.apply(Mul, body.mean, body.scale)});
    std::int32_t y = body.apply(Add, body.apply(Mul, x, body.scale), offset);
    if (norm.gain)
      y = body.apply(Mul, y, body.vector(addWeight(vectorOf(*norm.gain)), 0));
    std::optional<ir::Value> shift;
    if (norm.shift)
      shift = vectorOf(*norm.shift);
    if (bias)
      shift = ir::plus(vectorOf(bias->vector), shift);
    return shift ? body.apply(Add, y, body.vector(addWeight(*shift), 0)) : y;
  }

  /// The reader, on x and its moments in place of the norm's result.
  Kernel rewritten(const Kernel &reader, const AffineNorm &norm) {
    const ScalarBody &old = reader.body;
    Kernel kernel = anchorOnly(reader);
    kernel.results = reader.results;
    Epilogue body(kernel);
    std::map<std::int32_t, std::int32_t> replacements{{sumsOf(old), body.sums}};
    std::optional<Bias> bias = biasOf(reader);
    if (reader.inputs[0].tensor == norm.result) {
      const std::int32_t replaced = bias ? bias->sum : sumsOf(old);
      replacements[replaced] = correctedSums(body, norm, std::exchange(bias, std::nullopt));
    }
    for (std::int32_t value = 0; value < std::ssize(old.instructions); ++value) {
      const Operand *extra = extraAt(reader, value);
      if (extra == nullptr || extra->tensor != norm.result)
        continue;
      // In (sums + bias) + residual, the bias joins the norm's shift.
      const std::optional<std::int32_t> user = soleUserOf(old, value);
      const bool takesBias = bias && user && user == soleUserOf(old, bias->sum) &&
                             old.instructions[*user].op == ir::Pointwise::Add;
      if (takesBias)
        replacements[bias->sum] = body.sums;
      replacements[value] = normalised(body, norm, takesBias ? bias : std::nullopt);
    }
    kernel.body.results = body.copy(reader, old.results, [&](std::int32_t value) {
      const auto found = replacements.find(value);
      return found != replacements.end() ? std::optional(found->second) : std::nullopt;
    });
    return kernel;
  }

  std::vector<Step> &steps_;
  ir::Function &preparation_;
  Context &context_;
  std::map<TensorId, std::set<size_t>> readers_;
  std::map<TensorId, std::vector<size_t>> writers_;
};

} // namespace

void foldNorms(KernelProgram &program, Context &context) {
  if (context.gpu().arch == 90 && program.preparation)
    Folder(program, context).run();
}

const RowMoments *momentsOf(const std::map<TensorId, RowMoments> &all, const Kernel &kernel) {
  const auto found = kernel.results.empty() ? all.end() : all.find(kernel.results[0]);
  return found != all.end() ? &found->second : nullptr;
}

} // namespace quadrel::compiler::gpu
