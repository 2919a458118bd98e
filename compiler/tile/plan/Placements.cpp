#include "compiler/tile/plan/Placements.hpp"

#include "compiler/tile/plan/Spread.hpp"
#include "lib/support/Overloaded.hpp"

#include <utility>

namespace quadrel::compiler {

Placements::Placements(std::function<TensorInfo(TensorId)> infoOf, const Target &target,
                       MemoryPolicy policy, Builder &builder)
    : infoOf_(std::move(infoOf)), target_(target), policy_(policy), builder_(builder) {}

Placements::Tensor &Placements::at(TensorId tensor) const {
  const auto [entry, isNew] = tensors_.try_emplace(tensor);
  if (isNew)
    entry->second.info = infoOf_(tensor);
  return entry->second;
}

void Placements::expect(const KernelProgram &program) {
  for (int64_t port = 0; port < std::ssize(program.inputs); ++port)
    if (program.inputs[port].role != ir::ParameterRole::Input) {
      weightBytes_ += program.inputs[port].type.byteSize();
    } else if (const auto &operand = program.inputs[port].operand) {
      Tensor &tensor = at(operand->tensor);
      tensor.port = port;
      tensor.bytes = ceilDiv(tensor.info.type.byteSize(), target_.tiles);
      liveBytes_ += tensor.bytes;
    }
  tied_ = tiedWeightsOf(program);
  countReads(program.main);
  for (const Port &port : program.outputs)
    if (port.operand)
      countRead(*port.operand);
  for (const auto &[id, tensor] : tensors_)
    if (tensor.firstView && !tensor.port)
      weightBytes_ += tensor.info.type.byteSize();
  weightBytes_ = ceilDiv(weightBytes_, target_.tiles);
}

void Placements::countRead(const Operand &operand) {
  Tensor &tensor = at(operand.tensor);
  ++tensor.readsLeft;
  if (!tensor.comesFromHost())
    return;
  if (tensor.firstView)
    tensor.hasOtherViews |= *tensor.firstView != operand.view;
  else
    tensor.firstView = operand.view;
}

void Placements::expect(const Step &step) {
  const auto countAll = [&](const std::vector<Operand> &operands) {
    for (const Operand &operand : operands)
      countRead(operand);
  };
  std::visit(Overloaded{[&](const Kernel &kernel) {
                          std::vector<Operand> inputs = kernel.inputs;
                          if (readsTied(kernel, tied_))
                            inputs[1].view = inputs[1].view.transposed({0, 2, 1});
                          countAll(inputs);
                          countAll(kernel.extras);
                        },
                        [&](const Branch &branch) {
                          countRead(branch.condition);
                          countReads(branch.thenBlock);
                          countReads(branch.elseBlock);
                        },
                        [&](const Loop &loop) {
                          countAll(loop.initial);
                          countReads(loop.body);
                        }},
             step);
}

void Placements::countReads(const Block &block) {
  for (const Step &step : block.steps)
    expect(step);
  for (const Operand &yield : block.yields)
    countRead(yield);
}

void Placements::bind(TensorId tensor, std::vector<tile::BufferId> buffers) {
  at(tensor) = {.info = info(tensor), .buffers = std::move(buffers), .isBound = true};
}

void Placements::bindLater(TensorId tensor, int64_t bytes, Placer place) {
  bind(tensor, {});
  at(tensor).placer = std::move(place);
  at(tensor).bytesToPlace = bytes;
}

void Placements::setLoad(int64_t liveBytes, int64_t weightBytes) {
  liveBytes_ = liveBytes;
  weightBytes_ = weightBytes;
}

tile::BufferId Placements::weight(TensorId tensor, const tile::Layout &layout, const View &view,
                                  bool pin) {
  const auto &[type, name, prepared, reuses] = info(tensor);
  buffers_.push_back({layout, pin});
  return builder_.weight(name, sizeOf(type.dtype), layout, *prepared, view, pin);
}

tile::BufferId Placements::input(TensorId tensor, const tile::Layout &layout, int64_t port,
                                 const View &view) {
  buffers_.push_back({layout});
  return builder_.input(info(tensor).name, sizeOf(info(tensor).type.dtype), layout, port, view);
}

tile::BufferId Placements::home(const std::string &name, DType type, const tile::Layout &layout,
                                int64_t parameter) {
  buffers_.push_back({.layout = layout, .isHome = true, .isTable = true});
  return builder_.home(name, sizeOf(type), layout, parameter);
}

TensorId Placements::addTensor(TensorType type, std::string name) {
  tensors_[--lastAdded_] = {.info = {std::move(type), std::move(name)}, .readsLeft = 1};
  return lastAdded_;
}

tile::BufferId Placements::scratch(const std::string &name, DType type,
                                   const tile::Layout &layout) {
  buffers_.push_back({layout});
  return builder_.temporary(name, sizeOf(type), layout);
}

tile::BufferId Placements::define(TensorId tensor, const tile::Layout &layout) {
  Tensor &entry = at(tensor);
  if (entry.readsLeft > 0) {
    const int64_t bytes = layout.blockElements() * sizeOf(entry.info.type.dtype);
    entry.bytes += bytes;
    liveBytes_ += bytes;
  }
  return entry.buffers.emplace_back(scratch(entry.info.name, entry.info.type.dtype, layout));
}

tile::Layout Placements::spreadLayout(const Shape &shape, const Shape &coarse, DType type,
                                      bool isWeight) const {
  // Below this, a block's messages take more room than the block.
  int64_t leastBytes = 128;
  if (isWeight)
    leastBytes = std::max(leastBytes, static_cast<int64_t>(policy_.leastWeightShare *
                                                           static_cast<double>(target_.tileBytes)));
  const auto cut = [&](const Shape &within) {
    return spread(shape, within, target_.tiles, leastBytes / sizeOf(type),
                  ceilDiv(target_.exchangeWordBytes, sizeOf(type)));
  };
  // Nesting saves messages, but is not worth a large part of a tile.
  const Shape nested = cut(coarse);
  const Shape even = cut(shape);
  const int64_t waste = (elementCount(nested) - elementCount(even)) * sizeOf(type);
  return tile::Layout::blocked(shape, waste > target_.tileBytes / 32 ? even : nested);
}

tile::BufferId Placements::defineEvenly(TensorId tensor) {
  const TensorType &type = info(tensor).type;
  return define(tensor, spreadLayout(type.shape, type.shape, type.dtype));
}

void Placements::takeOver(TensorId tensor, TensorId from, std::vector<tile::BufferId> buffers) {
  const auto liveBytesOf = [&](TensorId id) { return at(id).readsLeft > 0 ? at(id).bytes : 0; };
  liveBytes_ -= liveBytesOf(tensor) + liveBytesOf(from);
  at(tensor).bytes = std::exchange(at(from).bytes, 0);
  at(tensor).buffers = std::move(buffers);
  liveBytes_ += liveBytesOf(tensor);
}

std::vector<tile::BufferId> Placements::findWhole(const Operand &operand) const {
  const Source source = find(operand);
  const bool isWhole =
      !source.buffers.empty() && source.view.isContiguous() &&
      elementCount(source.view.shape()) == elementCount(layoutOf(source.buffers.front()).shape());
  return isWhole ? source.buffers : std::vector<tile::BufferId>();
}

std::vector<tile::BufferId> Placements::findPieces(const Operand &operand) const {
  const std::vector<tile::BufferId> buffers = findWhole(operand);
  const auto cut = [](const tile::Split &split) {
    return std::tuple(split.step, split.parts, split.blockStride);
  };
  const bool areAlike = std::ranges::all_of(buffers, [&](tile::BufferId buffer) {
    return isAligned(buffer) &&
           std::ranges::equal(layoutOf(buffer).axes, layoutOf(buffers.front()).axes, {}, cut, cut);
  });
  return areAlike ? buffers : std::vector<tile::BufferId>();
}

std::optional<tile::BufferId> Placements::findTable(const Operand &operand) const {
  const std::vector<tile::BufferId> buffers = findWhole(operand);
  return buffers.size() == 1 && isTable(buffers.front()) ? std::optional(buffers.front())
                                                         : std::nullopt;
}

std::optional<tile::BufferId> Placements::findReusedTable(TensorId tensor) const {
  const TensorInfo &own = info(tensor);
  return own.reuses ? findTable({*own.reuses, View::contiguous({own.type.size()})}) : std::nullopt;
}

bool Placements::storesView(const Operand &operand) const {
  const Tensor &tensor = at(operand.tensor);
  return tensor.comesFromHost() && !tensor.hasOtherViews &&
         elementCount(operand.view.shape()) <= tensor.info.type.size();
}

Placements::Source Placements::find(const Operand &operand) const {
  if (const auto stored = storedViews_.find({operand.tensor, operand.view});
      stored != storedViews_.end())
    return {View::contiguous(operand.view.shape()), {stored->second}};
  return {operand.view, at(operand.tensor).buffers};
}

Placements::Source Placements::place(const Operand &operand, const tile::Layout &wanted, bool pin) {
  if (Source source = find(operand); !source.buffers.empty())
    return source;
  Tensor &tensor = at(operand.tensor);
  if (tensor.isBound) {
    if (tensor.placer)
      tensor.buffers = {std::exchange(tensor.placer, nullptr)(wanted, pin)};
    return find(operand);
  }
  const TensorType &type = tensor.info.type;
  const bool asView = storesView(operand);
  const Shape shape = asView ? operand.view.shape() : type.shape;
  const tile::Layout layout =
      pin ? wanted
          : spreadLayout(shape, asView ? coarseFor(shape, wanted, type.dtype, target_) : shape,
                         type.dtype, !tensor.port);
  const View view = asView ? operand.view : View::contiguous(shape);
  const tile::BufferId buffer = tensor.port ? input(operand.tensor, layout, *tensor.port, view)
                                            : weight(operand.tensor, layout, view, pin);
  if (asView)
    storedViews_[{operand.tensor, operand.view}] = buffer;
  else
    tensor.buffers.push_back(buffer);
  return find(operand);
}

int64_t Placements::pinnedBytes(const Operand &operand) const {
  const Tensor &tensor = at(operand.tensor);
  if (!find(operand).buffers.empty() || !(tensor.isBound || storesView(operand)))
    return 0;
  const int64_t bytes = tensor.isBound
                            ? tensor.bytesToPlace
                            : elementCount(operand.view.shape()) * sizeOf(tensor.info.type.dtype);
  // An input lasts a short while, so it may crowd the first tiles a little.
  const int64_t allowance = tensor.port ? target_.tileBytes / 256 : 0;
  return allowance + static_cast<int64_t>(policy_.pinSlack * static_cast<double>(bytes) /
                                          static_cast<double>(target_.tiles));
}

void Placements::finishRead(TensorId tensor) {
  if (--at(tensor).readsLeft == 0)
    liveBytes_ -= at(tensor).bytes;
}

} // namespace quadrel::compiler
