#include "lib/frontend/Segment.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>
#include <cstring>

namespace quadrel::frontend {
namespace {

/// A placeholder in the key stands for any values.
bool matches(const Array &key, const Array &given) {
  if (key.type() != given.type() || key.shape() != given.shape())
    return false;
  return key.data() == nullptr || key.size() == 0 ||
         (!isPlaceholder(given) && std::memcmp(key.data(), given.data(), key.byteSize()) == 0);
}

bool matchesAll(const Data &key, const Data &given) {
  return key.kind() == given.kind() && std::ranges::equal(key.tensors(), given.tensors(), matches);
}

} // namespace

std::string Segment::IndexCheck::fault(int64_t position, int64_t index) const {
  return fmt::format("{}: the index {}, at position {} of the input '{}', is out of range for an "
                     "axis of size {}",
                     node, index, position, input, rows);
}

bool Segment::serves(const Bindings &bindings) const {
  return key.growth == bindings.growth && key.buffered == bindings.buffered &&
         bindings.length >= leastLength && bindings.length <= mostLength &&
         std::ranges::equal(key.inputs, bindings.inputs, matchesAll) &&
         std::ranges::equal(key.decisions, bindings.decisions, matches);
}

void Segment::checkIndices(const Bindings &bindings) const {
  for (const IndexCheck &check : indexChecks) {
    const Array &indices = bindings.inputs[check.source.index].tensors()[check.source.element];
    const int64_t count = isPlaceholder(indices) ? 0 : indices.size();
    for (int64_t i = 0; i < count; ++i)
      if (const int64_t index = Scalar::at(indices, i).integer();
          index < -check.rows || index >= check.rows)
        fail("{}", check.fault(i, index));
  }
}

Array Segment::argument(size_t parameter, const Bindings &bindings) const {
  const Source &source = parameters[parameter];
  if (source.kind == Source::Kind::Carried)
    return bindings.carried[source.index];
  if (source.kind == Source::Kind::Length) {
    Array length(DType::I64, {});
    length.as<int64_t>()[0] = bindings.length;
    return length;
  }
  if (source.kind != Source::Kind::Input) {
    // Its multiples lie far apart, so the runs under one seed are not those under the next.
    constexpr uint64_t seedStride = 0xd1342543de82ef95;
    const uint64_t seed = source.kind == Source::Kind::SeededCounter ? bindings.seed : 0;
    Array counter(DType::U64, {});
    counter.as<uint64_t>()[0] = bindings.run + (seed * seedStride);
    return counter;
  }
  const Array &array = bindings.inputs[source.index].tensors()[source.element];
  return array.viewAs(carrierOf(array.type()), array.shape());
}

std::optional<std::vector<Data>> Segment::finish(std::vector<Array> results,
                                                 Bindings &bindings) const {
  if (!faults.empty()) {
    if (const int64_t fault = Scalar::at(results.back(), 0).integer(); fault != 0)
      fail("{}", faults[std::clamp<int64_t>(fault, 1, std::ssize(faults)) - 1]);
    results.pop_back();
  }
  auto next = results.begin();
  if (decision) {
    bindings.decisions.push_back(*next++);
    bindings.carried.insert(bindings.carried.end(), next, results.end());
    return {};
  }
  std::vector<Data> values;
  for (const Output &output : outputs) {
    std::vector<Array> tensors;
    for (const DType type : output.types) {
      tensors.push_back(next->viewAs(type, next->shape()));
      ++next;
    }
    values.emplace_back(output.kind, std::move(tensors));
  }
  return values;
}

void Segment::assume(Bindings &bindings) const {
  if (!decision->assumed)
    fail("{}: its shapes depend on data, and have no worst case to assume; run the model to "
         "measure it",
         decision->node);
  bindings.decisions.push_back(*decision->assumed);
  const auto &results = function().outputs();
  for (size_t i = 1; i < results.size() - (faults.empty() ? 0 : 1); ++i) {
    const TensorType &type = function().type(results[i].value);
    bindings.carried.push_back(placeholder(type.dtype, type.shape));
  }
}

} // namespace quadrel::frontend
