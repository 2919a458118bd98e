#include "lib/support/Parallel.hpp"

#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>
#include <vector>

namespace quadrel {
namespace {

TEST(Parallel, VisitsEachIndexOnce) {
  for (const size_t count : {0, 1, 1000}) {
    std::vector<int> visits(count);
    inParallel(count, [&](size_t index) { ++visits[index]; });
    inParallelRanges(count, 7, [&](size_t first, size_t last) {
      for (size_t index = first; index < last; ++index)
        visits[index] += 10;
    });
    EXPECT_EQ(visits, std::vector<int>(count, 11));
  }
}

TEST(Parallel, ThrowsWhatATaskThrew) {
  const auto work = [](size_t index) {
    if (index == 99)
      throw std::out_of_range("the last");
  };
  EXPECT_THROW(Threads(0).run([&] { inParallel(100, work); }), std::out_of_range);
}

TEST(Parallel, OneThreadRunsEveryTask) {
  std::vector<std::thread::id> threads(1000);
  Threads(1).run([&] {
    inParallel(threads.size(), [&](size_t index) { threads[index] = std::this_thread::get_id(); });
  });
  EXPECT_EQ(threads, std::vector(threads.size(), std::this_thread::get_id()));
}

} // namespace
} // namespace quadrel
