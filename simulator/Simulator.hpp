#pragma once

#include "lib/storage/Cache.hpp"
#include "lib/tile/Cursor.hpp"
#include "runtime/Executable.hpp"
#include "simulator/Bindings.hpp"

namespace quadrel::simulator {

class RemoteMemory;
class TileMemory;
class SuperstepRunner;
class VertexRunner;

struct Options {
  /// Overwrites memory that holds nothing live, so that a wrong plan cannot be right by luck.
  bool poison = false;
  /// Ends a run in an Error unless it copied the bytes that the clock charged it for.
  bool checkBytes = false;
  /// Puts a page that cannot be touched after each tile's memory, and each block of a buffer.
  bool guardPages = false;
  /// Host threads; 0 means one for each core. Results and cycles do not depend on it.
  int threads = 0;
  /// For the codelets' machine code.
  Cache cache;

  /// With every check of the simulator's rules.
  static Options checked() { return {.poison = true, .checkBytes = true, .guardPages = true}; }
};

/// Arrays for a run's outputs. That of an output which overwrites a parameter is empty.
std::vector<Array> makeOutputs(const tile::Program &program);

/// Runs a tile program: each tile has its own memory, and data moves only in exchanges.
class Simulator final : public runtime::Executable, tile::Cursor::Device {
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
  void begin(std::vector<Array> outputs, size_t entry = 0);
  /// As Cursor::advance(). At a meeting, it has made those of its messages that are not listed.
  const tile::Step *advance();
  Axes trips() const { return cursor_.trips(); }
  /// Does a listed exchange between the tiles and a buffer off them.
  void move(const tile::ListedExchange &exchange, std::byte *buffer);
  RemoteMemory &remotes() { return *remotes_; }
  /// For a program that was mapped by hand.
  VertexRunner &vertices() { return *vertices_; }

  /// Of the last run; before the first, of a run with no data.
  const tile::Clock &clock() const { return cursor_.clock; }
  /// In the last run: the bytes that exchanges really copied, and those that the clock charged.
  int64_t copiedBytes() const { return copiedBytes_; }
  int64_t chargedBytes() const { return clock().exchangedBytes(); }

private:
  void loadWeights();
  void requireChargedBytes();
  void take(const tile::Step &step) override;
  Scalar readPredicate(tile::BufferId buffer, DType type) override;
  void release(const tile::Step &step) override;
  void run(const tile::Superstep &step);
  void stream(const tile::HostStream &stream);

  std::shared_ptr<const tile::Program> program_;
  Options options_;
  tile::Cursor cursor_;
  std::unique_ptr<TileMemory> memory_;
  std::unique_ptr<SuperstepRunner> runner_;
  std::unique_ptr<VertexRunner> vertices_;
  std::unique_ptr<RemoteMemory> remotes_;
  std::vector<std::optional<Array>> inputs_;
  Bindings bindings_;
  /// That of the latest step. Scratch does not outlive it.
  int64_t statement_ = 0;
  std::vector<Array> outputs_;
  int64_t copiedBytes_ = 0;
  /// What the steps of this run that reach the host or other chips copied, less what they are
  /// charged for.
  int64_t unchargedBytes_ = 0;
};

} // namespace quadrel::simulator
