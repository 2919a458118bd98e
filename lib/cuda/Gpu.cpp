#include "lib/cuda/Gpu.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Spelling.hpp"

#include <charconv>

namespace quadrel::cuda {

Gpu Gpu::ofArchitecture(std::string_view name) {
  int arch = 0;
  // NVIDIA's tools and PyTorch write sm_90, sm90, 90 and 9.0.
  std::string digits = lowerCase(std::string(name));
  digits.erase(0, digits.starts_with("sm_") ? 3 : digits.starts_with("sm") ? 2 : 0);
  if (digits.size() > 2 && digits[digits.size() - 2] == '.')
    digits.erase(digits.size() - 2, 1);
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), arch);
  if (error != std::errc() || end != digits.data() + digits.size())
    fail("expected an architecture such as sm_90, but found '{}'", name);
  if (arch < 75)
    fail<Unsupported>("Quadrel needs a GPU of sm_75 or later, not {}", name);

  constexpr int64_t kib = 1024;
  constexpr int64_t gib = kib * kib * kib;
  switch (arch) {
  case 75:
    return {"T4", arch, 40, 64 * kib, 16 * gib};
  case 80:
    return {"A100", arch, 108, 163 * kib, 40 * gib};
  case 86:
    return {"A40", arch, 84, 99 * kib, 48 * gib};
  case 90:
    return {"H100", arch, 132, 227 * kib, 80 * gib};
  default:
    return {fmt::format("sm_{}", arch), arch, 128, 99 * kib, 24 * gib};
  }
}

} // namespace quadrel::cuda
