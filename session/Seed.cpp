// Makes up values for the inputs that a user leaves out.

#include "lib/frontend/ModelState.hpp"
#include "quadrel/Session.hpp"
#include "session/Bind.hpp"

#include <algorithm>
#include <cstring>
#include <random>

namespace quadrel {
namespace {

/// A storage-only type's code for a small value that is finite and not negative.
uint64_t storageCode(DType type, uint64_t random) {
  if (type == DType::F8E8M0)
    return 127;
  if (type >= DType::I2)
    return random & 1;
  return random & (type >= DType::F4E2M1 ? 0x07 : 0x3f);
}

/// One element's bits, from 64 random ones.
uint64_t element(const frontend::Port &port, DType type, uint64_t random) {
  if (isStorageOnly(type))
    return storageCode(type, random);
  if (port.isMask)
    return Scalar::ofInteger(type, 1).bits;
  if (isFloat(type))
    return Scalar::ofReal(type, static_cast<double>(random >> 11) * 0x1p-53).bits;
  if (type == DType::Bool)
    return random & 1;
  if (port.tableRows) {
    const uint64_t rows = std::max<int64_t>(*port.tableRows, 1);
    return std::min(random % rows, Scalar::highest(type).bits);
  }
  // Bytes are pixels or quantised values. A wider integer may be a length, a divisor or a size.
  return sizeOf(type) == 1 ? random & 0xff : 1;
}

Array seeded(const frontend::Port &port, const Array &placeholder, uint64_t seed) {
  Array array(placeholder.type(), placeholder.shape());
  std::mt19937_64 random(seed);
  const int64_t width = sizeOf(array.type());
  for (int64_t offset = 0, end = array.byteSize(); offset < end; offset += width) {
    const uint64_t bits = element(port, array.type(), random());
    std::memcpy(array.data() + offset, &bits, width);
  }
  return array;
}

} // namespace

Inputs seedInputs(const Model &model, const Sizes &sizes, const Inputs &inputs) {
  const frontend::FrontEnd &frontEnd = frontEndOf(model);
  frontEnd.requireSupported();
  Inputs all = session::withPlaceholders(model, sizes, inputs);
  for (auto &[name, data] : all) {
    const size_t index = model.inputIndex(name);
    if (!inputs.contains(name))
      data = seeded(frontEnd.inputs()[index], data.tensor(), index);
  }
  return all;
}

} // namespace quadrel
