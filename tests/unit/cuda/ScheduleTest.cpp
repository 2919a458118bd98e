#include "compiler/cuda/Schedule.hpp"

#include "tests/support/Case.hpp"

#include <gtest/gtest.h>

namespace quadrel::test {
namespace {

/// Tasks on buffers that overlap in the arena at random, and on a few bound ones.
cuda::Program randomProgram(Random &random) {
  cuda::Program program{.arenaBytes = 400};
  for (int i = 0; i < 30; ++i)
    program.buffers.push_back(
        {.type = DType::U8,
         .size = random.between(1, 40),
         .offset = random.between(0, 360),
         .role = i < 4 ? ir::ParameterRole::Mutable : ir::ParameterRole::Input});
  for (int step = 0; step < 90; ++step) {
    cuda::Task task;
    for (auto *buffers : {&task.inputs, &task.inputs, &task.results})
      buffers->push_back(random.between(0, 29));
    program.main.push_back({task});
  }
  return program;
}

bool overwrites(const cuda::Program &program, const cuda::Step &writer, const cuda::Step &user) {
  const cuda::BufferId result = std::get<cuda::Task>(writer.action).results[0];
  const auto &task = std::get<cuda::Task>(user.action);
  return std::ranges::any_of(
      std::array{task.inputs[0], task.inputs[1], task.results[0]}, [&](cuda::BufferId used) {
        const cuda::Buffer &a = program.buffers[result];
        const cuda::Buffer &b = program.buffers[used];
        return used == result || (a.isInArena() && b.isInArena() && a.offset < b.offset + b.size &&
                                  b.offset < a.offset + a.size);
      });
}

TEST(Schedule, GivesTheFewestEdgesThatOrderEveryConflict) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    cuda::Program program = randomProgram(random);
    compiler::gpu::orderSteps(program);
    const cuda::Block &steps = program.main;
    std::vector<std::set<std::int32_t>> follows(steps.size());
    for (std::int32_t i = 0; i < std::ssize(steps); ++i) {
      std::vector<std::int32_t> expected;
      for (std::int32_t j = i; j-- > 0;)
        if ((overwrites(program, steps[i], steps[j]) || overwrites(program, steps[j], steps[i])) &&
            follows[i].insert(j).second) {
          expected.insert(expected.begin(), j);
          follows[i].insert(follows[j].begin(), follows[j].end());
        }
      ASSERT_EQ(steps[i].after, expected) << "seed " << seed << ", step " << i;
    }
  }
}

} // namespace
} // namespace quadrel::test
