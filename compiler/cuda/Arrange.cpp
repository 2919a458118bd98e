#include "compiler/cuda/Arrange.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

Operand reshaped(const Operand &operand, const Shape &shape) {
  return {operand.tensor, *operand.view.reshaped(shape)};
}

Operand transposed(const Operand &operand, const Axes &permutation) {
  return {operand.tensor, operand.view.transposed(permutation)};
}

void reshapeResult(Kernel &kernel, const Shape &shape) {
  kernel.shape = shape;
  for (Operand &extra : kernel.extras)
    extra = reshaped(extra, shape);
}

struct Setting {
  /// The resident and mutable parameters.
  std::set<TensorId> bound;
  bool isHopper = false;
  bool isTraining = false;
};

class Arranger {
public:
  Arranger(KernelProgram &program, const Setting &setting, std::vector<Step> &steps)
      : program_(program), setting_(setting), steps_(steps) {}

  /// Rewrites the kernel, and appends the kernels that it now needs before it.
  void arrange(Kernel &kernel) {
    sources_ = kernel.sources;
    while (std::holds_alternative<Assemble>(kernel.anchor) && kernel.inputs.size() > mostOperands)
      joinPiecesInGroups(kernel);
    if (std::holds_alternative<ir::Convolve>(kernel.anchor))
      arrangeConvolution(kernel);
    if (std::holds_alternative<ir::WeightGradient>(kernel.anchor))
      arrangeWeightGradient(kernel);
    if (std::holds_alternative<ir::AttentionGradient>(kernel.anchor))
      arrangeAttentionGradient(kernel);
    if (isAnyOf<ir::Contract, ir::GatherContract>(kernel.anchor))
      arrangeContraction(kernel);
    if (std::holds_alternative<ir::PackedContract>(kernel.anchor))
      if (const int64_t k = kernel.inputs[0].view.extent(1); k % chunkOf(kernel.anchorType) == 0)
        kernel.inputs[0] = chunked(kernel.inputs[0], k);
    if (std::holds_alternative<ir::Scatter>(kernel.anchor))
      arrangeScatter(kernel);
    // A row that is strided in memory would use a sliver of each sector that it reads.
    if ((std::holds_alternative<ir::Norm>(kernel.anchor) ||
         std::holds_alternative<ir::Softmax>(kernel.anchor)) &&
        elementCount(kernel.shape) >= 64 * smallTensor && turnOf(kernel.inputs[0].view).rows > 1)
      kernel.inputs[0] = dense(kernel.inputs[0], kernel.shape);
    if (std::holds_alternative<ir::Attention>(kernel.anchor) && kernel.anchorType != DType::F64)
      arrangeAttention(kernel);
  }

private:
  DType typeOf(const Operand &operand) const { return program_.tensors[operand.tensor].type.dtype; }

  bool isWorthCopying(const Kernel &kernel, int64_t sumLength) const {
    return (isFloat(kernel.anchorType) || !kernel.encodings.empty()) &&
           kernel.anchorType != DType::F64 &&
           elementCount(kernel.shape) * sumLength >= smallProduct;
  }

  Operand addTensor(const Operand &like, const Shape &shape, std::optional<ir::ValueId> prepared) {
    const TensorInfo tensor{{typeOf(like), shape}, program_.tensors[like.tensor].name, prepared};
    return {compiler::addTensor(program_, tensor), View::contiguous(shape)};
  }

  /// A dense tensor of `shape` that holds the operand at `origin`, and zeros around it.
  Operand dense(const Operand &operand, const Shape &shape, Axes origin = {}) {
    const DType type = typeOf(operand);
    const Shape inner = operand.view.shape();
    if (inner == shape && operand.view.isContiguous() && operand.view.offset % chunkOf(type) == 0)
      return operand;
    origin.resize(shape.size());
    const Scalar zero = Scalar::ofInteger(type, 0);
    if (const std::optional<ir::Value> weight = asPrepared(program_, operand)) {
      Axes high(shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis)
        high[axis] = shape[axis] - inner[axis] - origin[axis];
      return addTensor(operand, shape,
                       (inner == shape ? *weight : ir::pad(*weight, origin, high, zero)).id);
    }
    Operand result = addTensor(operand, shape, std::nullopt);
    Kernel copy =
        inner == shape && turnOf(operand.view).rows > 1
            ? copyKernel(operand, type, result.tensor)
            : plainKernel(Assemble{{origin}, zero}, {operand}, {type, shape}, result.tensor);
    copy.sources = sources_;
    steps_.emplace_back(std::move(copy));
    return result;
  }

  /// The operand with a last axis of `depth`, strided and in aligned chunks. Its first axis may
  /// broadcast.
  Operand chunked(Operand operand, int64_t depth) {
    Shape shape = operand.view.shape();
    if (shape.back() == depth && asStrided(operand, {0}) &&
        runOf(operand.view) >= chunkOf(typeOf(operand)))
      return operand;
    shape.back() = depth;
    Shape stored = shape;
    if (operand.view.stride(0) == 0) {
      operand.view.axes[0].clear();
      stored[0] = 1;
    }
    const Operand copy = dense(operand, stored);
    return {copy.tensor, copy.view.broadcast(shape)};
  }

  /// Replaces each run of a concat's pieces with one, which a kernel of its own has joined.
  void joinPiecesInGroups(Kernel &kernel) {
    auto &assemble = std::get<Assemble>(kernel.anchor);
    const std::vector<Operand> pieces = std::exchange(kernel.inputs, {});
    const std::vector<Axes> origins = std::exchange(assemble.origins, {});
    for (size_t first = 0; first < pieces.size(); first += mostOperands) {
      const size_t end = std::min(first + mostOperands, pieces.size());
      Assemble join{{origins.begin() + first, origins.begin() + end}, assemble.fill};
      Shape shape = pieces[end - 1].view.shape();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        for (Axes &origin : join.origins)
          origin[axis] -= origins[first][axis];
        shape[axis] += join.origins.back()[axis];
      }
      const Operand joined = addTensor(pieces[first], shape, std::nullopt);
      Kernel group = plainKernel(std::move(join), {pieces.begin() + first, pieces.begin() + end},
                                 {typeOf(joined), shape}, joined.tensor);
      group.sources = sources_;
      steps_.emplace_back(std::move(group));
      kernel.inputs.push_back(joined);
      assemble.origins.push_back(origins[first]);
    }
  }

  void arrangeAttention(Kernel &kernel) {
    const int64_t chunk = chunkOf(kernel.anchorType);
    if (elementCount(kernel.shape) >= smallTensor)
      for (Operand &input : std::span(kernel.inputs).first(3))
        if (runOf(input.view) < chunk && input.view.extent(3) % chunk == 0)
          input = dense(input, input.view.shape());
    if (kernel.shape[1] == 1)
      groupHeads(kernel);
  }

  void arrangeAttentionGradient(Kernel &kernel) {
    for (const std::span heads :
         {std::span(kernel.inputs).first(3), std::span(kernel.inputs).last(2)})
      for (Operand &input : heads)
        if (runOf(input.view) < 8)
          input = dense(input, input.view.shape());
  }

  /// Where there is one query, the heads that share their keys become the queries of one head. A
  /// block then reads those keys once for them all.
  static void groupHeads(Kernel &kernel) {
    const int64_t groups = kernel.inputs[1].view.extent(2);
    const int64_t batch = kernel.shape[0] * groups;
    const int64_t queries = kernel.shape[2] / groups;
    Kernel grouped = kernel;
    grouped.shape = {batch, queries, 1, kernel.shape[3]};
    auto &attention = std::get<ir::Attention>(grouped.anchor);
    attention.causal = false;
    bool isPossible = queries > 1;
    const auto reshape = [&](Operand &operand, int64_t second, int64_t third) {
      const std::optional<View> view =
          operand.view.reshaped({batch, second, third, operand.view.extent(3)});
      isPossible &= view.has_value();
      operand.view = view.value_or(operand.view);
    };
    reshape(grouped.inputs[0], queries, 1);
    for (Operand &memory : std::span(grouped.inputs).subspan(1, 2)) {
      memory = transposed(memory, {0, 2, 1, 3});
      reshape(memory, memory.view.extent(2), 1);
    }
    for (Operand &biasOrMask :
         std::span(grouped.inputs).subspan(3, attention.adjustments(kernel.inputs.size())))
      reshape(biasOrMask, 1, queries);
    if (attention.hasLengths) {
      View &lengths = grouped.inputs.back().view;
      lengths.axes.emplace_back();
      lengths = *lengths.broadcast({kernel.shape[0], groups}).reshaped({batch});
    }
    for (Operand &extra : grouped.extras)
      reshape(extra, queries, 1);
    if (isPossible)
      kernel = std::move(grouped);
  }

  /// A scatter that may not overwrite its data overwrites a copy.
  void arrangeScatter(Kernel &kernel) {
    if (program_.tensors[kernel.results[0]].reuses)
      return;
    const Operand data = kernel.inputs[0];
    kernel.inputs[0] = addTensor(data, kernel.shape, std::nullopt);
    program_.tensors[kernel.results[0]].reuses = kernel.inputs[0].tensor;
    Kernel copy = copyKernel(data, typeOf(data), kernel.inputs[0].tensor);
    copy.sources = sources_;
    steps_.emplace_back(std::move(copy));
  }

  void arrangeContraction(Kernel &kernel) {
    const int64_t k = kernel.inputs[0].view.extent(2);
    if (!isWorthCopying(kernel, k))
      return;
    const int64_t depth = roundUp(k, chunkOf(typeOf(kernel.inputs[0])));
    const bool isGathered = isAnyOf<ir::GatherContract>(kernel.anchor);
    const auto mayStay = [&](const Operand &operand) {
      return !isGathered && setting_.isHopper && setting_.isTraining && kernel.shape[1] >= 32 &&
             !program_.tensors[operand.tensor].prepared && isTurned(operand, typeOf(operand));
    };
    const bool rhsStays = mayStay(transposed(kernel.inputs[1], {0, 2, 1}));
    if (!mayStay(kernel.inputs[0]) || (depth != k && !rhsStays))
      kernel.inputs[0] = chunked(kernel.inputs[0], depth);
    if (rhsStays && kernel.inputs[0].view.extent(2) == k)
      return;
    // A library can read this one where it lies, so only the other candidates copy it.
    if (!isGathered && setting_.bound.contains(kernel.inputs[1].tensor) &&
        isDepthMajor(kernel.inputs[1], typeOf(kernel.inputs[1])))
      return;
    kernel.inputs[1] =
        transposed(chunked(transposed(kernel.inputs[1], {0, 2, 1}), depth), {0, 2, 1});
  }

  void arrangeConvolution(Kernel &kernel) {
    auto &convolve = std::get<ir::Convolve>(kernel.anchor);
    Operand &input = kernel.inputs[0];
    Operand &weights = kernel.inputs[1];
    if (convolve.window.size() == 1) {
      convolve.window.insert(convolve.window.begin(), ir::Window());
      for (Operand &operand : kernel.inputs)
        operand.view.axes.emplace(operand.view.axes.begin() + 1);
      reshapeResult(kernel, {kernel.shape[0], 1, kernel.shape[1], kernel.shape[2]});
    }
    Shape shape = weights.view.shape();
    const int64_t length = elementCount(shape) / shape[0];
    if (convolve.groups > 1 && shape.back() == 1)
      return arrangeDepthwise(kernel, convolve.groups, length);

    // A Contract may read weights that change where they lie, even transposed.
    if (setting_.isTraining && convolve.groups == 1 && contractIfPointwise(kernel, convolve))
      return;
    if (isWorthCopying(kernel, length)) {
      if (hasFewChannels(kernel, convolve)) {
        if (std::ranges::all_of(convolve.window, isOfWholeStrides))
          foldCells(kernel, convolve);
        else if (isFloat(typeOf(input)))
          return foldBands(kernel, convolve);
      } else if (setting_.isTraining && hasThinRows(input, convolve)) {
        foldRows(input, convolve);
        const int64_t depth = input.view.extent(3);
        // Each tap fills a row of the copy engine, which reads it faster for being aligned.
        weights = reshaped(dense(weights, {shape[0], shape[1], 8, 8}), {shape[0], shape[1], 1, 64});
        weights.view = *weights.view.sliced(3, 0, depth, 1);
        return;
      }
      shape = weights.view.shape();
      const int64_t chunk = chunkOf(typeOf(input));
      if (convolve.groups == 1)
        shape.back() = roundUp(shape.back(), chunk);
      if (shape.back() % chunk == 0)
        input = chunked(input, convolve.groups * shape.back());
    }
    weights = dense(weights, shape);
    if (convolve.groups == 1)
      contractIfPointwise(kernel, convolve);
  }

  void arrangeWeightGradient(Kernel &kernel) {
    ir::Convolve &convolve = std::get<ir::WeightGradient>(kernel.anchor).forward;
    if (convolve.window.size() == 1) {
      convolve.window.insert(convolve.window.begin(), ir::Window());
      for (Operand &operand : kernel.inputs)
        operand.view.axes.emplace(operand.view.axes.begin() + 1);
      reshapeResult(kernel, {kernel.shape[0], 1, kernel.shape[1], kernel.shape[2]});
    }
    Operand &image = kernel.inputs[0];
    Operand &g = kernel.inputs[1];
    g = dense(g, g.view.shape());
    const int64_t outputs = kernel.shape.front();
    const int64_t channels = kernel.shape.back();
    const int64_t pixels = elementCount(g.view.shape()) / outputs;
    if (convolve.groups == 1 &&
        std::ranges::count(convolve.window, ir::Window()) == std::ssize(convolve.window)) {
      kernel.inputs = {transposed(reshaped(g, {1, pixels, outputs}), {0, 2, 1}),
                       reshaped(image, {1, pixels, channels})};
      kernel.anchor = ir::Contract();
      reshapeResult(kernel, {1, outputs, channels});
    } else if (!setting_.isHopper || !isHalf(typeOf(g)) || convolve.groups > 1 ||
               outputs % 8 != 0) {
      image = dense(image, image.view.shape());
    } else if (hasThinRows(image, convolve)) {
      foldRows(image, convolve);
    } else {
      image = chunked(image.view.stride(0) == 0 ? dense(image, image.view.shape()) : image,
                      roundUp(channels, 8));
    }
  }

  /// Whether a whole row of the window fits in one of the copy engine's, once pixels are chunks.
  bool hasThinRows(const Operand &image, const ir::Convolve &convolve) const {
    return convolve.groups == 1 && convolve.window.size() == 2 && isHalf(typeOf(image)) &&
           image.view.extent(3) <= 8 && convolve.window[1].dilation == 1 &&
           convolve.window[1].size > 1 && convolve.window[1].size <= 8;
  }

  /// Pads each pixel to a chunk, and the image's sides. A row of the window is then consecutive in
  /// memory, and is read as the channels of one tap. Weights that change need only be padded to
  /// match.
  void foldRows(Operand &image, ir::Convolve &convolve) {
    const ir::Window wide = std::exchange(convolve.window[1], {});
    const Shape shape = image.view.shape();
    image = dense(image, {shape[0], shape[1], wide.padLow + shape[2] + wide.padHigh, 8},
                  {0, 0, wide.padLow, 0});
    image.view = *image.view.sliced(2, 0, wide.outputSize(shape[2]), wide.stride);
    image.view.axes[3] = {{wide.size * 8, 1}};
  }

  /// Threads read a tap's weights for neighbouring channels at once.
  void arrangeDepthwise(Kernel &kernel, int64_t groups, int64_t taps) {
    Operand &weights = kernel.inputs[1];
    const Shape shape = weights.view.shape();
    if (asPrepared(program_, weights) ||
        !weights.view.reshaped({groups, shape[0] / groups, taps})) {
      const Operand byTap =
          dense(transposed(reshaped(weights, {shape[0], taps}), {1, 0}), {taps, shape[0]});
      weights = reshaped(transposed(byTap, {1, 0}), shape);
    }
  }

  static bool contractIfPointwise(Kernel &kernel, const ir::Convolve &convolve) {
    const int64_t k = kernel.inputs[1].view.shape().back();
    const int64_t n = kernel.shape.back();
    const int64_t m = elementCount(kernel.shape) / n;
    if (!std::ranges::all_of(convolve.window,
                             [](const ir::Window &along) { return along == ir::Window(); }) ||
        !asRows(kernel.inputs[0].view).stride(0))
      return false;
    kernel.anchor = ir::Contract();
    kernel.inputs = {reshaped(kernel.inputs[0], {1, m, k}),
                     transposed(reshaped(kernel.inputs[1], {1, n, k}), {0, 2, 1})};
    reshapeResult(kernel, {1, m, n});
    return true;
  }

  static bool isOfWholeStrides(const ir::Window &along) {
    return along.size % along.stride == 0 && along.padLow % along.stride == 0;
  }

  bool hasFewChannels(const Kernel &kernel, const ir::Convolve &convolve) const {
    return convolve.groups == 1 && convolve.window.size() == 2 && convolve.window[1].size > 1 &&
           kernel.inputs[0].view.extent(3) <= 8 && asPrepared(program_, kernel.inputs[1]) &&
           std::ranges::all_of(convolve.window, [](const ir::Window &along) {
             return along.dilation == 1 && (along.stride <= along.size);
           });
  }

  /// [N, H, W, C] as [N, H / down, W / across, down * across * C], padded first if need be.
  Operand cellsOf(Operand image, int64_t down, int64_t across, const Axes &order) {
    const Shape shape = image.view.shape();
    const int64_t height = ceilDiv(shape[1], down);
    const int64_t width = ceilDiv(shape[2], across);
    const Shape split{shape[0], height, down, width, across, shape[3]};
    if (shape[1] % down != 0 || shape[2] % across != 0 || !image.view.reshaped(split))
      image = dense(image, {shape[0], height * down, width * across, shape[3]});
    return reshaped(transposed(reshaped(image, split), order),
                    {shape[0], height, width, down * across * shape[3]});
  }

  /// For a window of whole strides: each cell of one stride by one stride becomes a pixel of more
  /// channels, with the padding made explicit. A row of the window is then consecutive in memory,
  /// and is read as the channels of one tap.
  void foldCells(Kernel &kernel, ir::Convolve &convolve) {
    Operand &input = kernel.inputs[0];
    Operand &weights = kernel.inputs[1];
    const Shape filter = weights.view.shape();
    const int64_t down = convolve.window[0].stride;
    const int64_t across = convolve.window[1].stride;
    const Axes origin{0, convolve.window[0].padLow / down, convolve.window[1].padLow / across, 0};
    const Axes order = input.view.stride(3) == 1 ? Axes{0, 1, 3, 2, 4, 5} : Axes{0, 1, 3, 5, 2, 4};
    const int64_t depth = roundUp(down * across * filter[3], chunkOf(typeOf(input)));
    const int64_t rows = filter[1] / down;
    const int64_t columns = filter[2] / across;
    weights = cellsOf(dense(weights, filter), down, across, order);
    weights = reshaped(dense(weights, {filter[0], rows, columns, depth}),
                       {filter[0], rows, 1, columns * depth});

    input = cellsOf(input, down, across, order);
    const int64_t height = kernel.shape[1] + rows - 1;
    input =
        dense(input,
              {kernel.shape[0], std::max(height, origin[1] + input.view.extent(1)),
               std::max(kernel.shape[2] + columns - 1, origin[2] + input.view.extent(2)), depth},
              origin);
    input.view = *input.view.sliced(1, 0, height, 1)->sliced(2, 0, kernel.shape[2], 1);
    input.view.axes[3] = {{columns * depth, 1}};
    convolve.window = {{.size = rows}, {}};
  }

  /// For any other window, which cells would overhang. A weight of zero over a pixel beside the
  /// window would turn an infinity there into NaN.
  ///
  /// The window's rows are cut into bands of one height, and each pixel gains the channels of the
  /// pixel at its place in each band. In f16, 7 x 7 taps of 3 channels have the bands of rows 0 to
  /// 3 and 3 to 6, and become 4 x 1 taps of 7 x 8. The bands that share a row halve its weights.
  void foldBands(Kernel &kernel, ir::Convolve &convolve) {
    const ir::Window tall = convolve.window[0];
    const ir::Window wide = convolve.window[1];
    const Shape image = kernel.inputs[0].view.shape();
    const DType type = typeOf(kernel.inputs[0]);
    const int64_t depth = roundUp(image[3], chunkOf(type));
    const int64_t rows = ceilDiv(tall.size, depth / image[3]);
    Axes tops;
    for (int64_t top = 0; top < tall.size; top += rows)
      tops.push_back(std::min(top, tall.size - rows));

    const Shape shape{image[0], ((kernel.shape[1] - 1) * tall.stride) + rows,
                      ((kernel.shape[2] - 1) * wide.stride) + wide.size, depth};
    const Operand source = kernel.inputs[0].view.stride(1) && kernel.inputs[0].view.stride(2)
                               ? kernel.inputs[0]
                               : dense(kernel.inputs[0], image);
    const int64_t width = std::min(image[2], shape[2] - wide.padLow);
    Assemble bands{.fill = Scalar::ofInteger(type, 0)};
    std::vector<Operand> pieces;
    for (int64_t band = 0; band < std::ssize(tops); ++band) {
      const int64_t shift = tall.padLow - tops[band];
      const int64_t first = std::max<int64_t>(-shift, 0);
      const int64_t height = std::min(image[1], shape[1] - shift) - first;
      if (height <= 0 || width <= 0)
        continue;
      bands.origins.push_back({0, first + shift, wide.padLow, band * image[3]});
      pieces.push_back(
          {source.tensor, *source.view.sliced(1, first, height, 1)->sliced(2, 0, width, 1)});
    }
    Operand &input = kernel.inputs[0] = addTensor(source, shape, std::nullopt);
    Kernel copy = plainKernel(std::move(bands), std::move(pieces), {type, shape}, input.tensor);
    copy.sources = sources_;
    steps_.emplace_back(std::move(copy));
    input.view = *input.view.sliced(2, 0, kernel.shape[2], wide.stride);
    input.view.axes[3] = {{wide.size * depth, 1}};

    kernel.inputs[1] = weightsOfBands(kernel.inputs[1], tops, rows, depth);
    convolve.window = {{.size = rows, .stride = tall.stride}, {}};
  }

  /// [O, H, W, C] as [O, rows, 1, W * depth]. Each tap is padded with zeros to whole rows of the
  /// copy engine, so that it can read them all as one run.
  Operand weightsOfBands(const Operand &weights, const Axes &tops, int64_t rows, int64_t depth) {
    const Shape filter = weights.view.shape();
    const DType type = typeOf(weights);
    std::vector<double> shares(filter[1]);
    for (const int64_t top : tops)
      for (int64_t row = top; row < top + rows; ++row)
        shares[row] = shares[row] == 0 ? 1 : 0.5;
    ir::Value shared = *asPrepared(program_, weights);
    if (std::ssize(tops) * rows > filter[1])
      shared = shared * ir::alongAxis(ir::realVector(*shared.function, type, shares), 1, 4);
    std::vector<ir::Value> bands;
    for (const int64_t top : tops)
      bands.push_back(ir::sliceAxis(shared, 1, top, rows));
    const int64_t length = filter[2] * depth;
    const int64_t pitch = roundUp(length, engineRowBytes / sizeOf(type));
    ir::Value folded = ir::concat(bands, 3);
    folded = ir::reshape(ir::padAxis(folded, 3, 0, depth - folded.shape()[3]),
                         {filter[0], rows, 1, length});
    folded = ir::padAxis(folded, 3, 0, pitch - length);
    const Operand stored = addTensor(weights, folded.shape(), folded.id);
    return {stored.tensor, *stored.view.sliced(3, 0, length, 1)};
  }

  KernelProgram &program_;
  const Setting &setting_;
  std::vector<Step> &steps_;
  std::vector<std::string> sources_;
};

void arrangeBlock(KernelProgram &program, const Setting &setting, Block &block) {
  std::vector<Step> steps;
  Arranger arranger(program, setting, steps);
  for (Step &step : block.steps) {
    std::visit(Overloaded{[&](Kernel &kernel) { arranger.arrange(kernel); },
                          [&](Branch &branch) {
                            arrangeBlock(program, setting, branch.thenBlock);
                            arrangeBlock(program, setting, branch.elseBlock);
                          },
                          [&](Loop &loop) { arrangeBlock(program, setting, loop.body); }},
               step);
    steps.push_back(std::move(step));
  }
  block.steps = std::move(steps);
}

} // namespace

std::optional<ir::Value> asPrepared(const KernelProgram &program, const Operand &operand) {
  const TensorInfo &tensor = program.tensors[operand.tensor];
  if (!tensor.prepared || elementCount(operand.view.shape()) != tensor.type.size())
    return std::nullopt;
  std::vector<Factor> factors;
  for (const auto &axis : operand.view.axes)
    factors.insert(factors.end(), axis.begin(), axis.end());
  Shape stored(factors.size());
  Axes permutation;
  for (const Factor factor : factors) {
    permutation.push_back(
        std::ranges::count_if(factors, [&](Factor other) { return other.stride > factor.stride; }));
    stored[permutation.back()] = factor.extent;
  }
  const Shape strides = rowMajorStrides(stored);
  for (size_t i = 0; i < factors.size(); ++i)
    if (elementCount(stored) != tensor.type.size() || strides[permutation[i]] != factors[i].stride)
      return std::nullopt;
  const ir::Value whole{program.preparation.get(), *tensor.prepared};
  return ir::reshape(ir::transpose(ir::reshape(whole, stored), permutation), operand.view.shape());
}

void arrangeOperands(KernelProgram &program, const cuda::Gpu &gpu, bool isTraining) {
  arrangeBlock(program, {boundTensorsOf(program), gpu.arch == 90, isTraining}, program.main);
}

} // namespace quadrel::compiler::gpu
