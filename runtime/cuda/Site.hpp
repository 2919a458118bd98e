#pragma once

#include "runtime/cuda/Kernels.hpp"
#include "runtime/cuda/Library.hpp"
#include "runtime/cuda/Weights.hpp"

namespace quadrel::runtime {

class Communicator;

/// How a task is done: one of its candidates and, if that calls a library, one of its plans.
struct Choice {
  size_t candidate = 0;
  int rank = 0;
  std::shared_ptr<const LibraryPlan> plan;
};

/// A program's place on a GPU: all that its launches run against.
class Site {
public:
  /// Allocates the arena.
  Site(const cuda::Program &program, Handle context, Cache lasting);

  /// Prepares every weight that a task reads, unless the store has it.
  /// Returns the bytes on the GPU of those that no other device has.
  int64_t loadWeights(WeightStore &store);
  /// Nothing if the candidate's library is missing, or has no plan of that rank. Only a candidate
  /// that calls a library has a rank above 0.
  std::optional<Choice> choose(const cuda::Task &task, size_t candidate, int rank);
  void addSources(const cuda::Candidate &candidate, Kernels::Sources &sources) const;

  const cuda::Program &program;
  Handle context;
  Cache cache;
  Stream stream;
  Kernels kernels;
  Addresses addresses;
  /// Set if the program has transfers through NCCL.
  std::shared_ptr<Communicator> communicator;

private:
  Memory arena_;
  std::vector<std::shared_ptr<DeviceWeight>> weights_;
  /// Each is opened when it is first needed, which takes a while.
  std::optional<std::unique_ptr<Library>> cublas_;
  std::optional<std::unique_ptr<Library>> cudnn_;
};

} // namespace quadrel::runtime
