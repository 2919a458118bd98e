#include "simulator/Portion.hpp"

#include <cstring>

namespace quadrel::simulator {

Array Portion::of(const Array &whole, const Shape &shape) const {
  if (period == 0)
    return whole;
  Array own(whole.type(), shape);
  const int64_t bytes = period / replicas * sizeOf(whole.type());
  for (int64_t run = 0; run < whole.size() / period; ++run)
    std::memcpy(own.data() + (run * bytes), whole.data() + (((run * replicas) + replica) * bytes),
                bytes);
  return own;
}

void Portion::putBack(const Array &own, Array &whole) const {
  const int64_t bytes = period / replicas * sizeOf(whole.type());
  for (int64_t run = 0; period > 0 && run < whole.size() / period; ++run)
    std::memcpy(whole.data() + (((run * replicas) + replica) * bytes), own.data() + (run * bytes),
                bytes);
}

} // namespace quadrel::simulator
