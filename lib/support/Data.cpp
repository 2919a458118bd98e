#include "quadrel/Data.hpp"

#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"

#include <cmath>
#include <utility>

namespace quadrel {
namespace {

/// Whether converting `given` to `stored` did no more than round it.
template <typename From, typename To> bool survives(From given, To stored) {
  if constexpr (std::is_integral_v<From> && std::is_integral_v<To>)
    return std::cmp_equal(given, stored);
  else
    return std::isfinite(stored) || !std::isfinite(given);
}

/// `From` and `To` are the lanes that hold the two types.
template <typename From, typename To> void convertElements(const Array &array, Array &result) {
  constexpr int64_t block = 1024;
  std::array<From, block> given{};
  std::array<To, block> stored{};
  for (int64_t start = 0, size = array.size(); start < size; start += block) {
    const int64_t count = std::min(block, size - start);
    std::byte *to = result.data() + (start * sizeOf(result.type()));
    loadElements(array.type(), array.data() + (start * sizeOf(array.type())), 1, count,
                 given.data());
    storeElements(result.type(), given.data(), count, to);
    loadElements(result.type(), to, 1, count, stored.data());
    for (int64_t i = 0; i < count; ++i)
      if (!survives(given[i], stored[i]))
        fail("element {} is {}, which does not fit {}", start + i, given[i],
             toString(result.type()));
  }
}

} // namespace

const Array &Data::tensor() const {
  if (!isTensor())
    fail("expected a tensor, found {}", toString(*this));
  return tensors_.front();
}

double valueAt(const Array &array, int64_t index) {
  if (isStorageOnly(array.type()))
    fail<Unsupported>("{} is for storage alone; cast it in the model", toString(array.type()));
  if (index < 0 || index >= array.size())
    fail("element {} is outside {}", index, toString(Data(array)));
  return Scalar::at(array, index).real();
}

Array converted(const Array &array, DType type) {
  if (array.type() == type)
    return array;
  if (!(isFloat(array.type()) && isFloat(type)) && !(isInteger(array.type()) && isInteger(type)))
    fail("expected {}, found {}; only floats convert to floats, and integers to integers",
         toString(type), toString(array.type()));
  Array result(type, array.shape());
  withLane(array.type(), [&]<typename From>(From) {
    withLane(type, [&]<typename To>(To) { convertElements<From, To>(array, result); });
  });
  return result;
}

std::string toString(const Data &data) {
  if (data.isTensor())
    return toString(TensorType{data.tensor().type(), data.tensor().shape()});
  return data.isNone() ? "none" : fmt::format("sequence of {}", data.tensors().size());
}

} // namespace quadrel
