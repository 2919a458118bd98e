#include "compiler/tile/system/AllReduce.hpp"

#include "compiler/kernel/Box.hpp"
#include "compiler/kernel/Steps.hpp"
#include "compiler/tile/plan/Indexed.hpp"

namespace quadrel::compiler {
namespace {

/// Up one side of the ladder, and down the other.
Axes ringOf(int64_t chips) {
  Axes ring;
  for (int64_t chip = 0; chip < chips; chip += 2)
    ring.push_back(chip);
  for (int64_t chip = chips - 1 - (chips % 2); chip > 0; chip -= 2)
    ring.push_back(chip);
  return ring;
}

/// The scatter that adds one row to another of a vector.
Space describeAdding(const Shape &frame, DType type, ir::Combine combine, const Target &target) {
  constexpr TensorId indices = 1;
  const Shape row{1, 1, frame[1]};
  const Kernel kernel = plainKernel(ir::Scatter{1, combine},
                                    {{0, View::contiguous({1, frame[0], frame[1]})},
                                     {indices, View::contiguous({1, 1, 1}).broadcast(row)},
                                     {2, View::contiguous(row)}},
                                    {type, {1, frame[0], frame[1]}}, 3);
  return describeInPlace(
      kernel, frame,
      {.target = target,
       .typeOf = [type](TensorId tensor) { return tensor == indices ? DType::I32 : type; },
       .reshape =
           [](const Operand &operand, const Shape &shape) {
             return Operand{operand.tensor, operand.view.reshaped(shape).value()};
           }});
}

class RingLowering {
public:
  RingLowering(int64_t size, DType type, ir::Combine combine, int64_t chip, const Target &target,
               Builder &builder)
      : size_(size), type_(type), chips_(target.devices), chip_(chip), builder_(builder),
        frame_(allReduceVectorType(size, chips_, type).shape),
        layout_(allReduceLayout(size, chips_, target.tiles)),
        vector_(builder.home("vector", sizeOf(type), layout_, chip)),
        adding_(describeAdding(frame_, type, combine, target)), grid_(gridOver(adding_, layout_)),
        call_(adding_.call(grid_.extents(), false)) {}

  Lowered run() {
    lowered_.ops = {{.name = "all-reduce", .plan = "a ring", .tiles = layout_.blocks()}};
    lowered_.codelets = {call_.codelet};
    builder_.declareCodelet(nameOf(call_.codelet));
    for (int64_t step = 0; step < 2 * (chips_ - 1); ++step)
      addStep(step);
    return std::move(lowered_);
  }

private:
  void addStep(int64_t step) {
    std::vector<RemoteMove> moves;
    Builder::Superstep additions{.grid = grid_};
    Axes ring = ringOf(chips_);
    for (const int64_t half : {0, 1}) {
      const int64_t place = std::ranges::find(ring, chip_) - ring.begin();
      const auto chunkFrom = [&](int64_t sender) {
        return (half * chips_) + ((sender + (3 * chips_) - step) % chips_);
      };
      if (const int64_t sent = chunkFrom(place); boxOf(sent).volume() > 0)
        moves.push_back(message(sent, ring[(place + 1) % chips_], vector_, true));
      if (const int64_t received = chunkFrom(place - 1); boxOf(received).volume() > 0)
        moves.push_back(message(received, ring[(place + chips_ - 1) % chips_],
                                step < chips_ - 1 ? addTo(received, additions) : vector_, false));
      std::ranges::reverse(ring);
    }
    if (!moves.empty())
      builder_.meet(0, step, "all-reduce", moves);
    if (!additions.vertices.empty())
      builder_.superstep(0, additions);
  }

  Box boxOf(int64_t chunk) const {
    return {{chunk, 0}, {chunk + 1, std::min(frame_[1], size_ - (chunk * frame_[1]))}};
  }

  /// A chunk is in only one message of a step, so its number is the tag.
  RemoteMove message(int64_t chunk, int64_t peer, tile::BufferId buffer, bool outgoing) {
    const Box box = boxOf(chunk);
    lowered_.remotes.push_back({.kind = tile::Remote::Kind::Message,
                                .name = "chunk",
                                .type = type_,
                                .layout = box.locate(tile::Layout::whole(box.shape()), frame_),
                                .peer = peer,
                                .tag = chunk});
    return {static_cast<std::int32_t>(lowered_.remotes.size() - 1), buffer, outgoing,
            View::contiguous(frame_)};
  }

  /// Returns the buffer whose row the superstep will add to a chunk.
  tile::BufferId addTo(int64_t chunk, Builder::Superstep &step) {
    tile::Layout row = layout_;
    row.axes[0] = {.size = frame_[0], .origin = chunk, .limit = chunk + 1};
    const tile::BufferId received = builder_.temporary("chunk", sizeOf(type_), row);
    const tile::BufferId index =
        builder_.temporary("index", sizeOf(DType::I32), operandLayout(adding_.inputs[0], grid_));
    step.fills.push_back({index, static_cast<uint64_t>(chunk)});
    step.vertices.push_back({0,
                             {vector_, index, received},
                             call_.ownAxes,
                             call_.constants,
                             adding_.work(grid_.extents())});
    if (adding_.heldType)
      step.vertices.back().buffers.push_back(
          builder_.temporary("sums", sizeOf(*adding_.heldType), layout_));
    return received;
  }

  int64_t size_;
  DType type_;
  int64_t chips_;
  int64_t chip_;
  Builder &builder_;
  Shape frame_;
  tile::Layout layout_;
  tile::BufferId vector_;
  Space adding_;
  tile::Layout grid_;
  Call call_;
  Lowered lowered_;
};

} // namespace

TensorType allReduceVectorType(int64_t size, int64_t chips, DType type) {
  return {type, {2 * chips, ceilDiv(size, 2 * chips)}};
}

tile::Layout allReduceLayout(int64_t size, int64_t chips, int64_t tiles) {
  const Shape frame = allReduceVectorType(size, chips, DType::F32).shape;
  return tile::Layout::blocked(frame, {frame[0], ceilDiv(frame[1], tiles)});
}

Lowered lowerAllReduce(int64_t size, DType type, ir::Combine combine, int64_t chip,
                       const Target &target, Builder &builder) {
  return RingLowering(size, type, combine, chip, target, builder).run();
}

} // namespace quadrel::compiler
