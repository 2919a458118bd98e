#include "lib/ir/Weight.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"

#include <utility>

namespace quadrel::ir {

Weight::Weight(Array array, std::string name)
    : type_{array.type(), array.shape()}, name_(std::move(name)), array_(std::move(array)) {}

Weight::Weight(TensorType type, std::string name, std::function<Array()> load)
    : type_(std::move(type)), name_(std::move(name)), load_(std::move(load)) {}

// It takes no lock: loading is parallel work, whose threads may come to need this weight.
Array Weight::load() const {
  Array loaded = load_();
  if (const TensorType found{loaded.type(), loaded.shape()}; found != type_)
    fail("weight '{}': expected {}, found {}", name_, toString(type_), toString(found));
  return loaded;
}

Array Weight::array() const {
  if (const std::scoped_lock lock(mutex_); array_)
    return *array_;
  Array loaded = load();
  if (const std::scoped_lock lock(mutex_); std::exchange(wasRead_, true))
    array_ = loaded;
  return loaded;
}

std::string Weight::digest() const {
  if (const std::scoped_lock lock(mutex_); !digest_.empty())
    return digest_;
  const std::string computed = quadrel::digest(bytesOf(load_ ? load() : array()));
  const std::scoped_lock lock(mutex_);
  return digest_ = computed;
}

void Weight::release() const {
  if (!load_)
    return;
  const std::scoped_lock lock(mutex_);
  array_.reset();
  wasRead_ = false;
}

} // namespace quadrel::ir
