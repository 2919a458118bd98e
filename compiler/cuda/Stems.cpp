#include "compiler/cuda/Stems.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Arrange.hpp"
#include "compiler/cuda/Wgmma.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t mostChannels = 4;
constexpr int64_t mostOutputs = 128;
/// A thread holds a quarter of two windows in registers.
constexpr int64_t mostTerms = 256;

/// The sizes that kernels/stem.cuh explains.
struct Stem {
  Stem(const Kernel &convolution, const Kernel &pool)
      : window(std::get<ir::Convolve>(convolution.anchor).window),
        pooling(std::get<ir::Pool>(pool.anchor).window),
        channels(convolution.inputs[0].view.extent(3)),
        pixelPitch(window[1].stride % 2 == 0 ? channels : roundUp(channels, 2)),
        rowTerms(roundUp(window[1].size * pixelPitch, 8)), outputs(pool.shape[3]) {}

  int64_t terms() const { return window[0].size * rowTerms; }

  const std::vector<ir::Window> &window, &pooling;
  int64_t channels, pixelPitch, rowTerms, outputs;
};

/// What a window reads along an axis for so many results.
int64_t reachOf(const ir::Window &along, int64_t results) {
  return ((results - 1) * along.stride) + along.size;
}

bool isSmallWindow(const std::vector<ir::Window> &window) {
  return window.size() == 2 && std::ranges::all_of(window, [](const ir::Window &along) {
           return along.dilation == 1 && along.stride <= std::min<int64_t>(along.size, 2) &&
                  along.size <= 8;
         });
}

bool formStem(const KernelProgram &program, const Kernel &convolution, const Kernel &pool) {
  const auto &convolve = std::get<ir::Convolve>(convolution.anchor);
  const auto &pooling = std::get<ir::Pool>(pool.anchor);
  const auto isConstant = [&](const Operand &operand) {
    return program.tensors[operand.tensor].prepared.has_value();
  };
  const auto isOfChannels = [&](const Operand &extra) {
    return isConstant(extra) && asRows(extra.view).stride(0) == 0;
  };
  if (pooling.combine != ir::Combine::Max || convolve.groups > 1 ||
      !isSmallWindow(convolve.window) || !isSmallWindow(pooling.window) ||
      !isHalf(convolution.anchorType) || pool.anchorType != convolution.anchorType ||
      pool.inputs[0].view != View::contiguous(convolution.shape) ||
      !asPrepared(program, convolution.inputs[1]) ||
      !std::ranges::all_of(convolution.extras, isOfChannels))
    return false;
  const Stem stem(convolution, pool);
  // Wider pools would have tiles compute their neighbours' pixels many times.
  return stem.channels <= mostChannels && stem.outputs % 8 == 0 && stem.outputs <= mostOutputs &&
         stem.terms() <= mostTerms &&
         std::max(pooling.window[0].size, pooling.window[1].size) <= 3 &&
         multiplyAddsOf(convolution) >= smallProduct;
}

/// [outputs, terms], with zeros for the terms that no tap has.
Operand paddedWeights(KernelProgram &program, const Stem &stem, const Operand &weights) {
  ir::Value padded =
      ir::padAxis(*asPrepared(program, weights), 3, 0, stem.pixelPitch - stem.channels);
  padded = ir::reshape(padded,
                       {stem.outputs, stem.window[0].size, stem.window[1].size * stem.pixelPitch});
  padded = ir::reshape(ir::padAxis(padded, 2, 0, stem.rowTerms - padded.shape()[2]),
                       {stem.outputs, stem.terms()});
  return {addTensor(program, {padded.type(), program.tensors[weights.tensor].name, padded.id}),
          View::contiguous(padded.shape())};
}

struct Tiling {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t count = INT64_MAX;
};

/// The fewest tiles of the pool's result whose convolved pixels fit in so many slabs of 64.
Tiling tilingOf(const Stem &stem, const Shape &result, int64_t slabs) {
  Tiling best;
  for (int64_t rows = 1; rows <= std::min<int64_t>(result[1], 16); ++rows)
    for (int64_t columns = 1; columns <= std::min<int64_t>(result[2], 16); ++columns) {
      const int64_t count = result[0] * ceilDiv(result[1], rows) * ceilDiv(result[2], columns);
      if (reachOf(stem.pooling[0], rows) * reachOf(stem.pooling[1], columns) <= 64 * slabs &&
          count < best.count)
        best = {rows, columns, count};
    }
  return best;
}

/// The elements between rows of a patch. It puts the first window of a row of results a little
/// beyond the last one of the row before in the banks of shared memory.
int64_t rowPitchOf(const Stem &stem, int64_t columns) {
  const int64_t step = stem.window[1].stride * stem.pixelPitch;
  const auto gapOf = [&](int64_t pitch) {
    return ((stem.window[0].stride * pitch) + (63 * columns * step) + 62) % 64;
  };
  const int64_t least = roundUp(((columns - 1) * step) + stem.rowTerms, 2);
  int64_t best = least;
  for (int64_t pitch = least; pitch < least + 64; pitch += 2)
    best = gapOf(pitch) < gapOf(best) ? pitch : best;
  return best;
}

/// What the image is rounded from, if that is all that is inlined. The kernel then rounds it, and
/// need not wait for a load until it stores the value.
Operand beforeRounding(const Context &context, const Operand &image) {
  const auto found = context.inlined.find(image.tensor);
  if (found == context.inlined.end() || !isConversion(found->second) ||
      !image.view.isContiguous() ||
      elementCount(image.view.shape()) != elementCount(found->second.shape))
    return image;
  const Operand &source = found->second.extras[0];
  const std::optional<View> view = source.view.reshaped(image.view.shape());
  return view && context.typeOf(source) == DType::F32 ? Operand{source.tensor, *view} : image;
}

void writeWindow(Writer &writer, std::string_view name, const std::vector<ir::Window> &window) {
  for (const auto &[axis, along] : {std::pair("Y", window[0]), std::pair("X", window[1])}) {
    writer.integer(fmt::format("{}_SIZE_{}", name, axis), along.size);
    writer.integer(fmt::format("{}_STRIDE_{}", name, axis), along.stride);
    writer.integer(fmt::format("{}_PAD_{}", name, axis), along.padLow);
  }
}

cuda::Candidate candidateOf(Context &context, const Kernel &pool, int64_t slabs, int64_t groups) {
  const Kernel &convolution = context.inlined.at(pool.inputs[0].tensor);
  const Stem stem(convolution, pool);
  const Tiling tiling = tilingOf(stem, pool.shape, slabs);
  const int64_t rowPitch = rowPitchOf(stem, reachOf(stem.pooling[1], tiling.columns));
  const int64_t patchRows = reachOf(stem.window[0], reachOf(stem.pooling[0], tiling.rows));
  const int64_t sharedBytes = (ceilDiv(stem.terms(), 64) * stem.outputs * 128) +
                              (64 * slabs * 2 * (stem.outputs + 8)) + (2 * patchRows * rowPitch);
  const int64_t registers =
      stem.outputs <= 64 && stem.terms() <= 192 ? (groups == 1 ? 168 : 128) : 255;
  const int64_t residents = std::max<int64_t>(
      1, std::min(512 / (groups * registers), context.gpu().sharedBytes / (sharedBytes + 1024)));
  const int64_t blocks = std::min(tiling.count, residents * context.gpu().multiprocessors);

  Writer writer(context);
  const Operand image = beforeRounding(context, pool.inputs[1]);
  for (const auto &[name, shape] : {std::pair("IMAGE", image.view.shape()),
                                    {"CONVOLVED", convolution.shape},
                                    {"POOLED", pool.shape}}) {
    writer.extent(fmt::format("{}_Y", name), shape[1]);
    writer.extent(fmt::format("{}_X", name), shape[2]);
  }
  writeWindow(writer, "WINDOW", stem.window);
  writeWindow(writer, "POOL", stem.pooling);
  writer.extent("TILES", tiling.count);
  writer.extent("BLOCKS", blocks);
  writer.integer("TILE_Y", tiling.rows);
  writer.integer("TILE_X", tiling.columns);
  writer.integer("CHANNELS", stem.channels);
  writer.integer("PIXEL_PITCH", stem.pixelPitch);
  writer.integer("ROW_PITCH", rowPitch);
  writer.integer("ROW_TERMS", stem.rowTerms);
  writer.integer("SLABS", slabs);
  writer.integer("GROUPS", groups);
  writer.integer("RESIDENTS", residents);
  writer.alias("Element", pool.anchorType);
  writer.operand("x", image);
  writer.operand("w", convolution.inputs[1]);
  writer.body("Convolved", convolution, 2);
  writer.epilogue(pool, widthFor(context, pool, stem.outputs));
  writer.include("hopper");
  writer.include("warp");
  writer.code(multiplyHeldFunction(pool.anchorType, stem.outputs, false));
  return {fmt::format("stem {}x{} groups {}", tiling.rows, tiling.columns, groups),
          {writer.finish("stem", blocks, 128 * groups, sharedBytes)}};
}

} // namespace

InlinedTensors extractStems(KernelProgram &program, const cuda::Gpu &gpu) {
  InlinedTensors stems;
  if (gpu.arch != 90)
    return stems;
  std::vector<int64_t> uses(program.tensors.size());
  for (const Step &step : program.main.steps)
    forEachOperand(step, [&](const Operand &read) { ++uses[read.tensor]; });
  for (const Port &port : program.outputs)
    if (port.operand)
      ++uses[port.operand->tensor];
  std::set<TensorId> overwritten;
  for (const TensorInfo &tensor : program.tensors)
    if (tensor.reuses)
      overwritten.insert(*tensor.reuses);

  std::map<TensorId, const Kernel *> convolutions;
  for (Step &step : program.main.steps) {
    auto *kernel = std::get_if<Kernel>(&step);
    if (kernel != nullptr && isAnyOf<ir::Convolve>(kernel->anchor) && kernel->results.size() == 1 &&
        uses[kernel->results[0]] == 1 && !program.tensors[kernel->results[0]].reuses &&
        !overwritten.contains(kernel->inputs[0].tensor))
      convolutions[kernel->results[0]] = kernel;
    if (kernel == nullptr || !isAnyOf<ir::Pool>(kernel->anchor))
      continue;
    const auto found = convolutions.find(kernel->inputs[0].tensor);
    if (found == convolutions.end() || !formStem(program, *found->second, *kernel))
      continue;
    Kernel &convolution = stems.emplace(found->first, *found->second).first->second;
    convolution.inputs[1] =
        paddedWeights(program, Stem(convolution, *kernel), convolution.inputs[1]);
    // As the pool's own operand, the image may be computed as it is read.
    kernel->inputs.push_back(convolution.inputs[0]);
  }
  std::erase_if(program.main.steps, [&](const Step &step) {
    return std::holds_alternative<Kernel>(step) && stems.contains(resultsOf(step).front());
  });
  return stems;
}

bool isStem(const Kernel &kernel) {
  return isAnyOf<ir::Pool>(kernel.anchor) && kernel.inputs.size() > 1;
}

Candidates stemCandidates(Context &context, const Kernel &pool) {
  Candidates candidates;
  for (const auto &[slabs, groups] : {std::pair(4, 2), {4, 1}, {2, 2}, {2, 1}, {3, 3}})
    candidates.push_back(candidateOf(context, pool, slabs, groups));
  return candidates;
}

} // namespace quadrel::compiler::gpu
