// A program for one chip, with every address and every exchange fixed.
#pragma once

#include "lib/ir/Module.hpp"
#include "lib/tile/Cost.hpp"
#include "quadrel/Report.hpp"

namespace quadrel::tile {

// The parts of a program that was mapped to tiles by hand: see Listed.hpp.
struct ListedExchange;
struct ComputeSet;
struct Mapping;

/// What the exchange moves to or from a buffer that is off the tiles.
int64_t offTileBytesOf(const ListedExchange &exchange);

/// An index into Program::buffers.
using BufferId = std::int32_t;

/// Every block starts on a multiple of this.
constexpr int64_t bufferAlignment = 8;

/// Where a weight or a Home stays. They are packed tile by tile, so each block has an address of
/// its own.
struct Residence {
  /// A weight's value in Program::preparation, and how that gets from the host to the blocks. A
  /// Home has no `load`.
  ir::ValueId prepared;
  std::shared_ptr<const Transfer> load;
  /// Whether vertices read it where it is, so that block i must be on tile i.
  bool pinned = false;
  std::vector<std::int32_t> tiles;
  Axes addresses;
};

/// A tensor's blocks in tile memory. A temporary has block i on tile `firstTile` + i, always at
/// `offset`.
struct Buffer {
  std::string name;
  int64_t elementBytes = 1;
  Layout layout;
  int64_t offset = 0;
  std::optional<Residence> residence;
  int64_t firstTile = 0;
  /// Whether it lies as a temporary does, but in memory that Program::mapping accounts for.
  bool isMapped = false;

  bool isHome() const { return residence && !residence->load; }
  int64_t blockBytes() const {
    return roundUp(layout.blockElements() * elementBytes, bufferAlignment);
  }
  int64_t tileOf(int64_t block) const {
    return residence ? residence->tiles[block] : firstTile + block;
  }
  int64_t addressOf(int64_t block) const {
    return residence ? residence->addresses[block] : offset;
  }
};

struct Codelet {
  /// Also the name of its function.
  std::string name;
  int64_t codeBytes = 0;
  /// LLVM bitcode for any host. Empty in a program that was compiled only to be measured.
  std::string bitcode;
};

/// A call of one codelet on each tile of a grid. Its state is the addresses of `buffers`, then the
/// first index and the count of the tile's part on each of `ownAxes`, then `constants`.
struct Vertex {
  std::int32_t codelet = 0;
  std::vector<BufferId> buffers;
  Axes ownAxes;
  Axes constants;
  /// On the tile with the largest block.
  Work work;
};

/// Sets every element of every block.
struct Fill {
  BufferId buffer = 0;
  uint64_t bits = 0;
};

struct Copy {
  BufferId from = 0;
  BufferId to = 0;
  std::shared_ptr<const Transfer> transfer;
};

/// The tiles synchronise, fill, exchange, then compute. No buffer that the copies read shares
/// memory with one that the superstep writes.
struct Superstep {
  std::vector<Fill> fills;
  std::vector<Copy> copies;
  /// The iteration space's layout: the vertices run on one tile for each of its blocks.
  Layout grid;
  std::vector<Vertex> vertices;
  /// The tile of the grid's first block, and of the first blocks of the buffers that it writes.
  int64_t firstTile = 0;
  /// An exchange and vertices that follow no layout. A superstep with either has none of the above.
  std::shared_ptr<const ListedExchange> listed;
  std::shared_ptr<const ComputeSet> computeSet;
};

/// Moves an input to a buffer, or a buffer to an output.
struct HostCopy {
  int64_t port = 0;
  BufferId buffer = 0;
  std::shared_ptr<const Transfer> transfer;
  /// In place of all the above, in a step with a request.
  std::shared_ptr<const ListedExchange> listed;

  int64_t bytes() const { return listed ? offTileBytesOf(*listed) : transfer->bytes(); }
};

struct HostStream {
  bool toHost = false;
  std::vector<HostCopy> copies;

  int64_t bytes() const {
    int64_t sum = 0;
    for (const HostCopy &copy : copies)
      sum += copy.bytes();
    return sum;
  }
};

/// A box of a tensor, held densely off the chip.
struct Remote {
  enum class Kind : std::uint8_t {
    // In Streaming Memory.
    Weight,
    Home,
    Spill,
    /// The indices or the elements of a Lookup or an Update.
    Indexed,
    /// On its way to or from chip `peer`.
    Message,
  };
  Kind kind = Kind::Spill;
  std::string name;
  DType type = DType::F32;
  /// One block.
  Layout layout;
  /// For a weight, as in a Residence.
  ir::ValueId prepared;
  std::shared_ptr<const Transfer> load;
  int64_t peer = 0;
  /// Tells a message from the others of its meeting.
  int64_t tag = 0;
  /// For a Home.
  int64_t parameter = 0;
  /// If not 0, a message has no `peer`. It is between this chip and its counterparts in a group of
  /// replicas, whose numbers are so far apart. The one that comes in is [A, G, C], with what member
  /// j sent at index j. The one that goes out has the same tag, and is either [A, 1, C], for every
  /// member, or [A, G, C], with what is for member j at index j.
  int64_t replicaStride = 0;

  int64_t bytes() const { return layout.blockElements() * sizeOf(type); }
};

/// Moves what a buffer and a remote have in common, from one to the other.
struct Move {
  std::int32_t remote = 0;
  BufferId buffer = 0;
  bool outgoing = false;
  std::shared_ptr<const Transfer> transfer;
  /// In place of `buffer` and `transfer`, in a step with a request.
  std::shared_ptr<const ListedExchange> listed;

  int64_t bytes() const { return listed ? offTileBytesOf(*listed) : transfer->bytes(); }
};

/// A step that reaches beyond the chip. A Start and its Wait are in one list of steps, with no
/// Branch or Loop between them.
struct OffChip {
  enum class Kind : std::uint8_t {
    /// Queues the moves to or from Streaming Memory. The tiles go on until the Wait with the same
    /// `number` and moves.
    Start,
    Wait,
    /// A Gather from remote `number`: the first moves send the indices out, and the last brings the
    /// elements in.
    Lookup,
    /// A Scatter that replaces elements of remote `number`: the first moves send the indices out,
    /// and the last ones the elements.
    Update,
    /// Exchanges messages with the other chips that have a meeting of this `number`. Every chip has
    /// its meetings written in the order of their numbers. The moves of one message stand together.
    /// If none of the chips has a message, they only wait for one another.
    Meet,
    /// These two let a Meet or a HostStream overlap the steps around it, and have no moves. From a
    /// Post on, the buffers that it fills are reserved, so data may arrive. It is `number` steps
    /// later.
    Post,
    /// The tiles go on past the one that is `number` steps earlier, and wait for it here. Its
    /// buffers are left alone in between.
    Finish,
  };
  Kind kind = Kind::Start;
  int64_t number = 0;
  std::vector<Move> moves;
  /// For people: what a meeting amounts to, such as "all-gather".
  std::string collective;
  /// For a Lookup or an Update: the axis of the elements along which the indices choose. The table
  /// is read as if it had their shape off that axis. The indices broadcast to their shape.
  int64_t axis = 0;

  int64_t bytes() const {
    int64_t sum = 0;
    for (const Move &move : moves)
      sum += move.bytes();
    return sum;
  }
};

struct Step;

/// How a predicate is read. By default it is a bool.
struct Condition {
  DType type = DType::Bool;
  /// In order. A float counts only as 0 or 1.
  Axes values{0};
  bool holdsForValues = false;
};

/// A predicate is one element, on its buffer's first tile. Chips that take a Branch or a Loop
/// together have the same value in their predicates, and give it the same `number`, which is in one
/// order with those of the meetings.
struct Branch {
  BufferId predicate = 0;
  std::vector<Step> thenSteps;
  std::vector<Step> elseSteps;
  int64_t number = 0;
  Condition condition;
};

struct Loop {
  BufferId predicate = 0;
  int64_t assumedTrips = 1;
  std::vector<Step> body;
  int64_t number = 0;
  Condition condition;
  /// Whether it always takes `assumedTrips`. It then has no predicate, and deciding costs nothing.
  bool isCounted = false;
};

struct Step {
  std::variant<Superstep, HostStream, Branch, Loop, OffChip> action;
  /// The entry of Program::ops that it is charged to.
  int64_t op = 0;
  /// Buffers that are dead after it.
  std::vector<BufferId> released;
  /// Unless it is negative, a run pauses after this step, and the caller does what it means by this
  /// number: it moves the step's listed data on or off the chip, for example.
  int64_t request = -1;
  /// In a program that was mapped by hand, the statement that the step is a part of.
  int64_t statement = 0;
  /// Whether it is a further call of an earlier step's code.
  bool sharesCode = false;
};

/// The box of a resident or mutable parameter that a chip keeps from run to run. Its bytes belong
/// to the runtime::Buffer that is bound to the parameter. The homes on all the chips cover the
/// parameter, and hold the same elements where they overlap.
struct Home {
  int64_t parameter = 0;
  /// Whether `place` is an index into Program::remotes. If not it is a BufferId, and block i is on
  /// tile i.
  bool isStreamed = false;
  std::int32_t place = 0;
  /// From the whole parameter on the host to the blocks, and back. Neither is part of a run.
  std::shared_ptr<const Transfer> load;
  std::shared_ptr<const Transfer> store;
};

struct Program {
  Target target;
  std::shared_ptr<const ir::Function> preparation;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<Buffer> buffers;
  std::vector<Codelet> codelets;
  /// Their cycles are zero: the clock fills them in.
  std::vector<OpReport> ops;
  std::vector<std::string> assumptions;
  std::vector<Step> steps;
  std::vector<Remote> remotes;
  /// As in the ir::Module.
  std::vector<ir::ParameterRole> roles;
  std::map<int64_t, int64_t> updates;
  std::vector<Home> homes;
  /// Set if it was mapped by hand.
  std::shared_ptr<const Mapping> mapping;
  /// If a run takes only a part of `steps`: part i is those from entries[i] to entries[i + 1].
  Axes entries;
};

/// Visits each step once, in the order written, and a Branch or a Loop before its own steps.
template <typename Visit> void forEachStep(std::span<const Step> steps, const Visit &visit) {
  for (const Step &step : steps) {
    visit(step);
    if (const auto *branch = std::get_if<Branch>(&step.action)) {
      forEachStep(branch->thenSteps, visit);
      forEachStep(branch->elseSteps, visit);
    } else if (const auto *loop = std::get_if<Loop>(&step.action)) {
      forEachStep(loop->body, visit);
    }
  }
}

} // namespace quadrel::tile
