#include "runtime/cuda/Checker.hpp"

#include <array>
#include <cmath>

namespace quadrel::runtime {
namespace {

using namespace api;

// Both kernels take the same parameters. `kind` is the size of an element, or, for a float, minus
// its place among f16, bf16, f32 and f64.

const cuda::Source &randomiseKernel() {
  static const cuda::Source source{"randomise", R"(
extern "C" __global__ void randomise(void *data, u64 count, int kind, u64 seed, f64 *) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    u64 bits = (i + (seed << 40) + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9ull;
    const f32 x = f32(i32(bits >> (32 + (seed >> 63)))) * 0x1p-31f;
    if (kind == -1) static_cast<f16 *>(data)[i] = narrow<f16>(x);
    if (kind == -2) static_cast<bf16 *>(data)[i] = narrow<bf16>(x);
    if (kind == -3) static_cast<f32 *>(data)[i] = x;
    if (kind == -4) static_cast<f64 *>(data)[i] = x;
    for (int byte = 0; byte < kind; ++byte)
      static_cast<u8 *>(data)[i * kind + byte] = byte == 0 && (x > -0.5f || count == 1);
  }
}
)"};
  return source;
}

const cuda::Source &compareKernel() {
  static const cuda::Source source{"compare", R"(
DEVICE f64 valueAt(const void *data, u64 i, int kind) {
  switch (kind) {
  case -1: return widen(static_cast<const f16 *>(data)[i]);
  case -2: return widen(static_cast<const bf16 *>(data)[i]);
  case -3: return static_cast<const f32 *>(data)[i];
  case -4: return static_cast<const f64 *>(data)[i];
  case 1: return static_cast<const i8 *>(data)[i];
  case 2: return static_cast<const i16 *>(data)[i];
  case 4: return static_cast<const i32 *>(data)[i];
  default: return static_cast<const i64 *>(data)[i];
  }
}
extern "C" __global__ void compare(void *data, u64 count, int kind, const void *right, f64 *sums) {
  f64 error = 0, size = 0;
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const f64 found = valueAt(data, i, kind), expected = valueAt(right, i, kind);
    if (isfinite(found) || isfinite(expected)) {
      error += (found - expected) * (found - expected);
      size += expected * expected;
    }
  }
  for (int mask = 16; mask > 0; mask /= 2) {
    error += shuffleXor(error, mask);
    size += shuffleXor(size, mask);
  }
  if (threadIdx.x % 32 == 0) {
    atomicAdd(sums, error);
    atomicAdd(sums + 1, size);
  }
}
)"};
  return source;
}

} // namespace

void Checker::addSources(Kernels::Sources &sources) {
  sources.insert({&randomiseKernel(), &compareKernel()});
}

void Checker::launch(const cuda::Source &source, cuda::BufferId buffer, DevicePointer other) {
  constexpr int64_t threads = 512;
  const DType type = site_.addresses.typeOf(buffer);
  DevicePointer data = site_.addresses.of({buffer});
  int64_t count = site_.program.buffers[buffer].size;
  int kind = isFloat(type) ? static_cast<int>(DType::F16) - static_cast<int>(type) - 1
                           : static_cast<int>(sizeOf(type));
  DevicePointer sums = sums_.address();
  std::array<void *, 5> parameters{&data, &count, &kind, &other, &sums};
  const int64_t blocks =
      std::min<int64_t>(ceilDiv(count, threads), 4 * site_.program.gpu.multiprocessors);
  check(driver().cuLaunchKernel(site_.kernels.function(source), blocks, 1, 1, threads, 1, 1, 0,
                                site_.stream.handle(), parameters.data(), nullptr),
        "check a kernel");
}

void Checker::randomise(cuda::BufferId buffer, bool isPositive) {
  // The seed's top bit asks for positive values.
  if (!site_.program.buffers[buffer].prepared)
    launch(randomiseKernel(), buffer, buffer + (static_cast<uint64_t>(isPositive) << 63));
}

void Checker::poison(const cuda::Task &task) {
  for (const cuda::BufferId result : task.results)
    site_.stream.fill(site_.addresses.of({result}), 0xff, site_.program.buffers[result].byteSize());
  for (const cuda::BufferId result : task.results)
    if (std::ranges::count(task.inputs, result) > 0)
      randomise(result, site_.program.isReproducible);
}

void Checker::expect(const cuda::Task &task) {
  expected_.clear();
  for (const cuda::BufferId result : task.results) {
    const int64_t bytes = site_.program.buffers[result].byteSize();
    site_.stream.copy(expected_.emplace_back(bytes, "checking kernels").address(),
                      site_.addresses.of({result}), bytes);
  }
}

double Checker::error(const cuda::Task &task) {
  double worst = 0;
  for (size_t i = 0; i < task.results.size(); ++i) {
    std::array<double, 2> sums{};
    site_.stream.fill(sums_.address(), 0, sizeof sums);
    launch(compareKernel(), task.results[i], expected_[i].address());
    site_.stream.download(sums.data(), sums_.address(), sizeof sums);
    const double error = sums[0] == 0 ? 0 : std::sqrt(sums[0] / sums[1]);
    if (std::isnan(error))
      return error;
    worst = std::max(worst, error);
  }
  return worst;
}

} // namespace quadrel::runtime
