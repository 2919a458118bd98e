#include "tests/unit/emulator/Threads.hpp"

#include "lib/support/Fail.hpp"
#include "tests/unit/emulator/Instructions.hpp"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

namespace quadrel::emulator {
namespace {

constexpr size_t stackBytes = 256 << 10;

enum class State : std::uint8_t { Ready, AwaitsWarp, AwaitsBlock, Done };

struct Fibre {
  ucontext_t context{};
  State state = State::Done;
  std::unique_ptr<char[]> stack;
};

struct Block {
  std::vector<Fibre> fibres{1024};
  ucontext_t scheduler{};
  const std::function<void()> *kernel = nullptr;
  WarpWords brought{};
  WarpWords shared{};
};

Block &current() {
  static Block block;
  return block;
}

void wait(State state) {
  Fibre &fibre = current().fibres[hooks().thread];
  fibre.state = state;
  swapcontext(&fibre.context, &current().scheduler);
}

void enter() {
  (*current().kernel)();
  wait(State::Done);
}

void start(Fibre &fibre) {
  if (!fibre.stack) {
    fibre.stack = std::make_unique_for_overwrite<char[]>(stackBytes);
    getcontext(&fibre.context);
  }
  fibre.context.uc_stack = {.ss_sp = fibre.stack.get(), .ss_size = stackBytes};
  makecontext(&fibre.context, enter, 0);
  fibre.state = State::Ready;
}

/// Lets the fibres pass a barrier, and says whether any was waiting there.
bool release(std::span<Fibre> fibres, State barrier) {
  if (std::ranges::count(fibres, barrier, &Fibre::state) == 0)
    return false;
  for (Fibre &fibre : fibres) {
    if (fibre.state != barrier && (fibre.state != State::Done || barrier == State::AwaitsWarp))
      fail<Error>("the threads of block {} do not all reach one barrier", hooks().block);
    fibre.state = fibre.state == barrier ? State::Ready : State::Done;
  }
  return true;
}

void runWarp(unsigned first) {
  const std::span lanes = std::span(current().fibres).subspan(first, warpSize);
  do {
    current().shared = current().brought;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      if (lanes[lane].state == State::Ready) {
        hooks().thread = first + lane;
        swapcontext(&current().scheduler, &lanes[lane].context);
      }
  } while (release(lanes, State::AwaitsWarp));
}

unsigned long long shuffle(unsigned long long value, unsigned lane) {
  const Words &its = shareInWarp(
      {static_cast<std::uint32_t>(value), static_cast<std::uint32_t>(value >> 32)})[lane];
  return its[0] | std::uint64_t{its[1]} << 32;
}

} // namespace

Hooks &hooks() {
  alignas(1024) static std::array<unsigned char, 256 << 10> shared;
  static Hooks hooks{.shared = shared.data(),
                     .syncThreads = [] { wait(State::AwaitsBlock); },
                     .shuffle = shuffle,
                     .find = findInstruction};
  return hooks;
}

void runBlock(unsigned block, unsigned threads, size_t sharedBytes,
              const std::function<void()> &kernel) {
  const std::span fibres = std::span(current().fibres).first(threads);
  current().kernel = &kernel;
  hooks().block = block;
  std::fill_n(hooks().shared, sharedBytes, 0xff);
  forgetCopies();
  std::ranges::for_each(fibres, start);
  do {
    for (unsigned first = 0; first < threads; first += warpSize)
      runWarp(first);
  } while (release(fibres, State::AwaitsBlock));
}

const WarpWords &shareInWarp(const Words &mine) {
  current().brought[hooks().thread % warpSize] = mine;
  wait(State::AwaitsWarp);
  return current().shared;
}

} // namespace quadrel::emulator
