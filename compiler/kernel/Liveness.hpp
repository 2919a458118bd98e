// When each buffer of a program holds a value that is still needed. A back end walks its own form
// of the program, in order, and reports what it finds. Steps are numbered from 1:
//
//   1  a = ...            a is live from 1 to 4: every trip reads it
//      loop {             b is live from 2 to 3: every trip writes it anew
//   2    b = f(a)
//   3    c = g(b)
//   4    ...
//      }
//
// The two blocks of a branch are walked one after the other.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace quadrel::compiler {

/// From step `first` to step `last`, both included.
struct LiveInterval {
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  std::int64_t last = -1;

  bool isEmpty() const { return last < first; }
  bool meets(const LiveInterval &other) const { return first <= other.last && other.first <= last; }
};

class LivenessAnalysis {
public:
  /// Starts the next step, and gives its number. Until the first call it is step 0.
  std::int64_t nextStep() { return ++now_; }
  std::int64_t currentStep() const { return now_; }
  /// The current step reads or writes this buffer. Buffers are small numbers of the caller's.
  void use(std::size_t buffer);

  /// The steps that start between these two calls repeat. A buffer that was used before the loop,
  /// and is used in it, lasts to the loop's last step.
  void beginLoop() { loops_.push_back({now_}); }
  void endLoop();

  /// Empty for a buffer that was never used. Every loop must have ended.
  LiveInterval intervalOf(std::size_t buffer) const {
    return buffer < intervals_.size() ? intervals_[buffer] : LiveInterval();
  }

private:
  struct OpenLoop {
    /// The last step before its body.
    std::int64_t entry = 0;
    std::vector<std::size_t> outerBuffers;
  };

  std::int64_t now_ = 0;
  std::vector<LiveInterval> intervals_;
  /// The outermost is first.
  std::vector<OpenLoop> loops_;
};

} // namespace quadrel::compiler
