#include "simulator/Machine.hpp"

#include "lib/mapped/Frame.hpp"
#include "lib/support/Pages.hpp"
#include "lib/support/Parallel.hpp"
#include "simulator/Jit.hpp"
#include "simulator/Simulator.hpp"

#include <csetjmp>
#include <cstring>

namespace quadrel::simulator {
namespace {

using mapped::Fault;
using mapped::Frame;
using mapped::Index;

/// Less than this is done before other threads would have woken.
constexpr int64_t parallelCycles = 600000;
constexpr int64_t parallelBytes = 1 << 20;

/// The vertex that this thread is running.
struct Running {
  const Frame *frame = nullptr;
  uint64_t stackTop = 0;
  Fault fault;
  std::jmp_buf escape;
};

thread_local Running *running = nullptr;

constexpr mapped::HostServices services{
    [] { return running->frame; },
    [](uint64_t address) -> int {
      return address > reinterpret_cast<uint64_t>(__builtin_frame_address(0)) &&
             address < running->stackTop;
    },
    [](int64_t site, uint64_t address, uint64_t field) {
      running->fault = {site, reinterpret_cast<uint64_t>(running->frame), address, field};
      std::longjmp(running->escape, 1);
    }};

/// Its frame lies between the vertices' and all that they must not write.
[[gnu::noinline]] void callEach(const NativeCodelet &code, std::span<Frame> frames, Running &own) {
  own.stackTop = reinterpret_cast<uint64_t>(__builtin_frame_address(0));
  for (Frame &frame : frames) {
    own.frame = &frame;
    code(std::as_writable_bytes(std::span(&frame, 1)),
         {reinterpret_cast<const int64_t *>(&services), sizeof services / sizeof(int64_t)});
  }
}

/// Stops at the first fault. Vertices own nothing, so it is safe to jump out of one.
Fault runVertices(const NativeCodelet &code, std::span<Frame> frames) {
  Running own;
  running = &own;
  if (setjmp(own.escape) == 0)
    callEach(code, frames, own);
  return std::exchange(running, nullptr)->fault;
}

/// Who has changed each byte of some memory.
class Watch {
public:
  Watch(const std::byte *bytes, int64_t count)
      : bytes_(bytes), known_(bytes, bytes + count), writers_(count, -1) {}

  /// Returns an earlier writer of a byte that has changed since the last call, or -1.
  Index claimChanges(Index writer) {
    constexpr size_t block = 256;
    for (size_t first = 0; first < known_.size(); first += block) {
      const size_t count = std::min(block, known_.size() - first);
      if (std::memcmp(&known_[first], bytes_ + first, count) == 0)
        continue;
      for (size_t i = first; i < first + count; ++i)
        if (std::exchange(known_[i], bytes_[i]) != bytes_[i])
          if (const Index earlier = std::exchange(writers_[i], writer); earlier >= 0)
            return earlier;
    }
    return -1;
  }

private:
  const std::byte *bytes_;
  std::vector<std::byte> known_;
  std::vector<Index> writers_;
};

template <int64_t Bytes>
void copyPieces(std::byte *to, const std::byte *from, const mapped::Move &move) {
  for (int64_t i = 0; i < move.count; ++i)
    std::memcpy(to + (i * move.toStep), from + (i * move.fromStep), Bytes > 0 ? Bytes : move.bytes);
}

class Machine final : public runtime::Machine {
public:
  Machine(const mapped::Executable &executable, const Cache &cache)
      : executable_(executable), stride_(roundUp(executable.report.target.tileBytes, 256) + 256),
        memory_(stride_ * std::ssize(executable.firstAddress), "the tiles") {
    for (int64_t tile = 0; tile < std::ssize(executable.firstAddress); ++tile)
      tiles_.push_back(reinterpret_cast<uint64_t>(memory_.data() + (tile * stride_)));
    if (!executable.supersteps.empty())
      code_ = NativeCodelet::compile({mapped::vertexEntry, 0, executable.code.text}, cache);
    for (const mapped::Superstep &step : executable.supersteps) {
      const mapped::Image image(executable, step, tiles_);
      std::byte *bytes = images_.emplace_back(image.bytes()).data();
      image.write(reinterpret_cast<uint64_t>(bytes), bytes);
    }
    for (const mapped::Library &library : executable.libraries)
      libraries_.push_back(std::make_unique<Simulator>(
          library.onTiles, Options{.memory = memory_.data() + (library.firstTile * stride_),
                                   .tileStride = stride_,
                                   .cache = cache}));
    for (const mapped::Exchange &exchange : executable.exchanges) {
      int64_t &work = exchangeWork_.emplace_back();
      for (const mapped::Move &move : exchange.moves)
        work += move.count * (move.bytes + 64);
    }
  }

  void exchange(Index exchange) override { read(exchange, nullptr); }

  void write(Index exchange, const std::byte *from) override {
    read(exchange, const_cast<std::byte *>(from));
  }

  void read(Index exchange, std::byte *host) override {
    const std::vector<mapped::Move> &moves = executable_.exchanges[exchange].moves;
    const auto apply = [&](size_t first, size_t last) {
      for (size_t index = first; index < last; ++index)
        copy(moves[index], host);
    };
    if (exchangeWork_[exchange] < parallelBytes)
      apply(0, moves.size());
    else
      inParallelRanges(moves.size(), 1, apply);
  }

  void compute(Index superstep) override {
    const mapped::Superstep &step = executable_.supersteps[superstep];
    const std::span frames(reinterpret_cast<Frame *>(images_[superstep].data()), step.calls.size());
    Fault first;
    if (!step.shared.empty()) {
      first = runWatched(step, frames);
    } else if (executable_.code.prints || step.work < parallelCycles) {
      first = runVertices(*code_, frames);
    } else {
      std::mutex mutex;
      inParallelRanges(frames.size(), 1, [&](size_t begin, size_t end) {
        const Fault fault = runVertices(*code_, frames.subspan(begin, end - begin));
        if (fault.site < 0)
          return;
        const std::scoped_lock lock(mutex);
        if (first.site < 0 || fault.frame < first.frame)
          first = fault;
      });
    }
    if (executable_.code.prints)
      std::fflush(stdout);
    if (first.site >= 0)
      mapped::Image(executable_, step, tiles_)
          .raise(first, reinterpret_cast<uint64_t>(frames.data()));
  }

  void callLibrary(Index library) override { libraries_[library]->execute(); }
  void wait() override {}

private:
  /// Runs one vertex at a time, and sees which of the bytes that they share each one changes.
  Fault runWatched(const mapped::Superstep &step, std::span<Frame> frames) const {
    std::span<const mapped::Sharing> shared;
    std::vector<Watch> watches;
    for (size_t call = 0; call < frames.size(); ++call) {
      if (const Index tile = step.calls[call].tile;
          call == 0 || tile != step.calls[call - 1].tile) {
        shared = std::ranges::equal_range(step.shared, tile, {}, &mapped::Sharing::tile);
        watches.clear();
        for (const mapped::Sharing &each : shared)
          watches.emplace_back(memory_.data() + (tile * stride_) + each.address, each.bytes);
      }
      if (const Fault fault = runVertices(*code_, frames.subspan(call, 1)); fault.site >= 0)
        return fault;
      for (size_t i = 0; i < watches.size(); ++i)
        if (const Index earlier = watches[i].claimChanges(static_cast<Index>(call)); earlier >= 0)
          fail<RunError>("an element of '{}' is written twice in one compute set: by {}, and by {}",
                         shared[i].tensor, describe(step, step.calls[earlier]),
                         describe(step, step.calls[call]));
    }
    return {};
  }

  std::string describe(const mapped::Superstep &step, const mapped::VertexCall &call) const {
    return mapped::describeVertex(call.vertex, executable_.classes[call.vertexClass].name,
                                  step.name);
  }

  void copy(const mapped::Move &move, std::byte *host) const {
    const auto start = [&](Index tile) {
      return tile == mapped::hostTile ? host : memory_.data() + (tile * stride_);
    };
    std::byte *to = start(move.toTile) + move.to;
    const std::byte *from = move.fromTile == mapped::immediateTile
                                ? reinterpret_cast<const std::byte *>(&move.from)
                                : start(move.fromTile) + move.from;
    if (move.bytes == 4)
      copyPieces<4>(to, from, move);
    else
      copyPieces<0>(to, from, move);
  }

  const mapped::Executable &executable_;
  int64_t stride_;
  Pages memory_;
  std::vector<uint64_t> tiles_;
  std::shared_ptr<const NativeCodelet> code_;
  std::vector<std::vector<std::byte>> images_;
  std::vector<std::unique_ptr<Simulator>> libraries_;
  Axes exchangeWork_;
};

} // namespace

std::unique_ptr<runtime::Machine> makeMachine(const mapped::Executable &executable,
                                              const Cache &cache) {
  return std::make_unique<Machine>(executable, cache);
}

} // namespace quadrel::simulator
