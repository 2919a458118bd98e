#include "simulator/VertexRunner.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Parallel.hpp"
#include "quadrel/graph/Errors.hpp"
#include "simulator/NonFinite.hpp"
#include "simulator/OutputCheck.hpp"

#include <cfenv>
#include <csetjmp>
#include <cstring>
#include <mutex>
#include <utility>

namespace quadrel::simulator {
namespace {

using tile::Fault;
using tile::Frame;
using Index = std::int32_t;

/// Less than this is done before other threads would have woken.
constexpr int64_t parallelCycles = 300000;

/// The vertex that this thread is running.
struct Running {
  const Frame *frame = nullptr;
  uint64_t stackTop = 0;
  Fault fault;
  std::jmp_buf escape;
};

thread_local Running *running = nullptr;

constexpr tile::HostServices services{
    [] { return running->frame; },
    [](uint64_t address) -> int {
      return address > reinterpret_cast<uint64_t>(__builtin_frame_address(0)) &&
             address < running->stackTop;
    },
    [](int64_t site, uint64_t address, uint64_t field) {
      running->fault = {site, reinterpret_cast<uint64_t>(running->frame), address, field};
      std::longjmp(running->escape, 1);
    }};

/// Its frame lies between the vertex's and all that the vertex must not write.
[[gnu::noinline]] void call(const NativeCodelet &code, Frame &frame, Running &own) {
  own.stackTop = reinterpret_cast<uint64_t>(__builtin_frame_address(0));
  own.frame = &frame;
  code(std::as_writable_bytes(std::span(&frame, 1)),
       {reinterpret_cast<const int64_t *>(&services), sizeof services / sizeof(int64_t)});
}

/// Vertices own nothing, so it is safe to jump out of one.
Fault runVertex(const NativeCodelet &code, Frame &frame) {
  Running own;
  running = &own;
  if (setjmp(own.escape) == 0)
    call(code, frame, own);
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

/// One run of a compute set, whose image lies in `bytes`.
class Launch {
public:
  Launch(const NativeCodelet &native, const tile::VertexCode &code, const tile::ComputeSet &set,
         const tile::Image &image, std::byte *bytes, tile::Traps traps)
      : native_(native), code_(code), set_(set), image_(image),
        frames_(reinterpret_cast<Frame *>(bytes)), address_(reinterpret_cast<uint64_t>(bytes)),
        trapped_((traps.invalid ? FE_INVALID : 0) | (traps.division ? FE_DIVBYZERO : 0) |
                 (traps.overflow ? FE_OVERFLOW : 0)) {}

  void runEach(size_t first, size_t last) const {
    OutputCheck check(code_, set_, image_, address_);
    for (size_t index = first; index < last; ++index)
      run(index, check);
  }

  /// Of several faults, it throws that of the earliest vertex.
  void runInParallel() const {
    std::mutex mutex;
    std::map<size_t, std::exception_ptr> faults;
    inParallelRanges(set_.calls.size(), 1, [&](size_t first, size_t last) {
      try {
        runEach(first, last);
      } catch (const RunError &) {
        const std::scoped_lock lock(mutex);
        faults[first] = std::current_exception();
      }
    });
    if (!faults.empty())
      std::rethrow_exception(faults.begin()->second);
  }

  /// Runs one vertex at a time, and sees which of the bytes that they share each one changes.
  void runWatched(const std::vector<uint64_t> &tiles) const {
    OutputCheck check(code_, set_, image_, address_);
    std::span<const tile::Sharing> shared;
    std::vector<Watch> watches;
    for (size_t index = 0; index < set_.calls.size(); ++index) {
      if (const Index tile = set_.calls[index].tile;
          index == 0 || tile != set_.calls[index - 1].tile) {
        shared = std::ranges::equal_range(set_.shared, tile, {}, &tile::Sharing::tile);
        watches.clear();
        for (const tile::Sharing &each : shared)
          watches.emplace_back(bytesAt(tiles[tile] + each.address), each.bytes);
      }
      run(index, check);
      for (size_t i = 0; i < watches.size(); ++i)
        if (const Index earlier = watches[i].claimChanges(static_cast<Index>(index)); earlier >= 0)
          fail<RunError>("an element of '{}' is written twice in one compute set: by {}, and by {}",
                         shared[i].tensor, image_.describe(set_.calls[earlier]),
                         image_.describe(set_.calls[index]));
    }
  }

private:
  void run(size_t index, OutputCheck &check) const {
    check.begin(set_.calls[index], frames_[index]);
    if (trapped_ != 0 && std::fetestexcept(trapped_) != 0)
      std::feclearexcept(trapped_);
    do {
      if (const Fault fault = runVertex(native_, frames_[index]); fault.site >= 0)
        image_.raise(fault, address_);
    } while (check.needsAnotherCall());
    if (const int raised = trapped_ != 0 ? std::fetestexcept(trapped_) : 0; raised != 0)
      trap(set_.calls[index], raised);
  }

  /// The host's code may work out values that it then discards, so a flag alone proves nothing.
  void trap(const tile::VertexCall &call, int raised) const {
    for (const tile::Pointer &pointer : set_.pointersOf(call)) {
      if (!isWritten(pointer.role))
        continue;
      const tile::Field &field = code_.classes[call.vertexClass].fields[pointer.field];
      const NonFiniteKinds kinds =
          nonFiniteKindsOf(Array(field.type, {pointer.bytes / sizeOf(field.type)},
                                 bytesAt(image_.addressOf(call, pointer, address_)), nullptr));
      const char *cause = (raised & FE_DIVBYZERO) != 0 ? "a division by zero" : "an overflow";
      const bool isInvalid = (raised & FE_INVALID) != 0 && kinds.nan;
      if (isInvalid || ((raised & ~FE_INVALID) != 0 && kinds.any()))
        fail<RunError>("{}, on tile {}, raised a floating-point exception: {} put {} in '{}'",
                       image_.describe(call), set_.firstTile + call.tile,
                       isInvalid ? "an invalid operation" : cause,
                       kinds.nan ? "a NaN" : "an infinity", nameOf(field, pointer.entry));
    }
  }

  const NativeCodelet &native_;
  const tile::VertexCode &code_;
  const tile::ComputeSet &set_;
  const tile::Image &image_;
  Frame *frames_;
  uint64_t address_;
  int trapped_;
};

} // namespace

VertexRunner::VertexRunner(const tile::Program &program, const TileMemory &memory,
                           const Cache &cache)
    : code_(*program.mapping->code) {
  for (int64_t index = 0; index < program.target.tiles; ++index)
    tiles_.push_back(reinterpret_cast<uint64_t>(memory.tile(index)));
  tile::forEachStep(program.steps, [&](const tile::Step &step) {
    const auto *superstep = std::get_if<tile::Superstep>(&step.action);
    const tile::ComputeSet *set = superstep != nullptr ? superstep->computeSet.get() : nullptr;
    if (set == nullptr || sets_.contains(set))
      return;
    Loaded &loaded = sets_.emplace(set, Loaded{{program, *set, tiles_}}).first->second;
    loaded.bytes.resize(loaded.image.bytes());
    loaded.image.write(reinterpret_cast<uint64_t>(loaded.bytes.data()), loaded.bytes.data());
    for (const tile::TileCount &cycles : set->cycles)
      loaded.cycles += cycles.count;
  });
  if (!sets_.empty())
    native_ = NativeCodelet::compile({tile::vertexEntry, 0, code_.text}, cache);
}

void VertexRunner::run(const tile::ComputeSet &set) {
  Loaded &loaded = sets_.at(&set);
  const Launch launch(*native_, code_, set, loaded.image, loaded.bytes.data(), traps);
  // What was printed before a fault comes out before the error.
  const std::unique_ptr<std::FILE, int (*)(std::FILE *)> flushed(code_.prints ? stdout : nullptr,
                                                                 std::fflush);
  if (!set.shared.empty())
    launch.runWatched(tiles_);
  else if (code_.prints || loaded.cycles < parallelCycles)
    launch.runEach(0, set.calls.size());
  else
    launch.runInParallel();
}

} // namespace quadrel::simulator
