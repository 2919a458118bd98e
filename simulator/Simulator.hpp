#pragma once

#include "lib/storage/Cache.hpp"
#include "lib/tile/Clock.hpp"
#include "runtime/Executable.hpp"
#include "simulator/Bindings.hpp"

namespace quadrel::simulator {

class RemoteMemory;
class TileMemory;
class SuperstepRunner;

struct Options {
  /// Overwrites memory that holds nothing live, so that a wrong plan cannot be right by luck.
  bool poison = false;
  /// Ends a run in an Error unless it copied the bytes that the clock charged it for.
  bool checkBytes = false;
  /// Puts a page that cannot be touched after each tile's memory, and each block of a buffer.
  bool guardPages = false;
  /// Host threads; 0 means one for each core. Results and cycles do not depend on it.
  int threads = 0;
  /// If set, the program is one step of a larger one, and runs in that one's tile memories: tile i
  /// starts at `memory + i * tileStride`.
  std::byte *memory = nullptr;
  int64_t tileStride = 0;
  /// For the codelets' machine code.
  Cache cache;

  /// With every check of the simulator's rules.
  static Options checked() { return {.poison = true, .checkBytes = true, .guardPages = true}; }
};

/// Arrays for a run's outputs. That of an output which overwrites a parameter is empty.
std::vector<Array> makeOutputs(const tile::Program &program);

/// Runs a tile program: each tile has its own memory, and data moves only in exchanges.
class Simulator final : public runtime::Executable {
public:
  /// Compiles the codelets for this host and loads the weights. The program must fit.
  explicit Simulator(std::shared_ptr<const tile::Program> program, const Options &options = {});
  ~Simulator() override;

  void write(size_t input, const Array &array) override;
  void bind(size_t parameter, std::shared_ptr<runtime::Buffer> buffer) override;
  void execute() override;
  Array read(size_t output) override;

  // A run in parts, for a chip that meets others.
  void attach(const tile::Home &home, Blocks blocks);
  /// The run writes its parts of these arrays, and leaves the rest.
  void begin(std::vector<Array> outputs);
  /// Runs until it has made the messages of a meeting, and returns that; null at the end.
  const tile::OffChip *advance();
  /// The number and the trip of each loop that it is in, from the outermost.
  Axes trips() const;
  RemoteMemory &remotes() { return *remotes_; }

  /// Of the last run; before the first, of a run with no data.
  const tile::Clock &clock() const { return clock_; }
  /// In the last run: the bytes that exchanges really copied, and those that the clock charged.
  int64_t copiedBytes() const { return copiedBytes_; }
  int64_t chargedBytes() const { return clock_.exchangedBytes(); }

private:
  /// A list of steps that the run is in.
  struct Frame {
    const std::vector<tile::Step> *steps = nullptr;
    /// The Branch or the Loop that has them. Null for the program's own.
    const tile::Step *control = nullptr;
    int64_t next = 0;
    int64_t trip = 0;
  };

  void loadWeights();
  void requireChargedBytes();
  /// Does a step, or for a Branch or a Loop enters the steps that come next.
  void start(const tile::Step &step);
  /// At the end of the innermost frame: begins its next trip, or leaves it.
  void endFrame();
  void release(const tile::Step &step);
  void stream(const tile::HostStream &stream);
  bool decide(const tile::Step &step, tile::BufferId predicate);

  std::shared_ptr<const tile::Program> program_;
  Options options_;
  tile::Clock clock_;
  std::unique_ptr<TileMemory> memory_;
  std::unique_ptr<SuperstepRunner> runner_;
  std::unique_ptr<RemoteMemory> remotes_;
  std::vector<std::optional<Array>> inputs_;
  Bindings bindings_;
  std::vector<Frame> frames_;
  std::vector<Array> outputs_;
  int64_t copiedBytes_ = 0;
  /// What the steps of this run that reach the host or other chips copied, less what they are
  /// charged for.
  int64_t unchargedBytes_ = 0;
};

} // namespace quadrel::simulator
