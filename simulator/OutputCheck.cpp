#include "simulator/OutputCheck.hpp"

#include "lib/support/Fail.hpp"
#include "quadrel/graph/Errors.hpp"

#include <cstring>

namespace quadrel::simulator {
namespace {

/// Each of its halves, floats and doubles is a quiet NaN, so adding to an element keeps the mark.
constexpr std::array<uint64_t, 2> marks{0x7ffa7ffa7ffa7ffa, 0x7ffd7ffd7ffd7ffd};

template <typename Element> void fillWith(std::span<std::byte> bytes, uint64_t mark) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Element))
    std::memcpy(&bytes[at], &mark, sizeof(Element));
}

/// The offset of the first element from `at` on that has the mark, or the size.
template <typename Element> size_t findMark(std::span<std::byte> bytes, size_t at, uint64_t mark) {
  while (at < bytes.size() && std::memcmp(&bytes[at], &mark, sizeof(Element)) != 0)
    at += sizeof(Element);
  return at;
}

template <typename Visit> auto withElement(DType type, const Visit &visit) {
  switch (sizeOf(type)) {
  case 1:
    return visit(std::uint8_t{});
  case 2:
    return visit(std::uint16_t{});
  case 4:
    return visit(std::uint32_t{});
  default:
    return visit(uint64_t{});
  }
}

} // namespace

std::span<std::byte> OutputCheck::bytesOf(const tile::Pointer &pointer) const {
  return {bytesAt(image_.addressOf(*call_, pointer, address_)), static_cast<size_t>(pointer.bytes)};
}

const tile::Field &OutputCheck::fieldOf(const tile::Pointer &pointer) const {
  return code_.classes[call_->vertexClass].fields[pointer.field];
}

void OutputCheck::mark() const {
  for (const tile::Pointer *output : outputs_)
    withElement(fieldOf(*output).type, [&]<typename Element>(Element) {
      fillWith<Element>(bytesOf(*output), marks[size_t{isSecondCall_}]);
    });
}

bool OutputCheck::isMarked(const tile::Pointer &pointer, int64_t offset) const {
  return std::memcmp(&bytesOf(pointer)[offset], &marks[size_t{isSecondCall_}],
                     sizeOf(fieldOf(pointer).type)) == 0;
}

void OutputCheck::begin(const tile::VertexCall &call, const tile::Frame &frame) {
  call_ = &call;
  isSecondCall_ = false;
  outputs_.clear();
  others_.clear();
  for (const tile::Pointer &pointer : set_.pointersOf(call))
    if (pointer.role == tile::Role::Output && pointer.isCopy)
      outputs_.push_back(&pointer);
    else if (isWritten(pointer.role))
      others_.push_back(bytesOf(pointer));
  if (outputs_.empty())
    return;
  others_.emplace_back(bytesAt(frame.state), frame.stateBytes);
  saved_.clear();
  for (const std::span<std::byte> bytes : others_)
    saved_.insert(saved_.end(), bytes.begin(), bytes.end());
  mark();
}

bool OutputCheck::needsAnotherCall() {
  if (isSecondCall_) {
    for (const auto &[output, offset] : suspects_)
      if (const int64_t size = sizeOf(fieldOf(*output).type); isMarked(*output, offset))
        fail<RunError>("{}, on tile {}, left element {} of {} of its Output field '{}' unwritten: "
                       "write all of it, or make the field an InOut",
                       image_.describe(*call_), set_.firstTile + call_->tile, offset / size,
                       output->bytes / size, nameOf(fieldOf(*output), output->entry));
    return false;
  }
  suspects_.clear();
  for (const tile::Pointer *output : outputs_)
    withElement(fieldOf(*output).type, [&]<typename Element>(Element) {
      const std::span<std::byte> bytes = bytesOf(*output);
      for (size_t at = 0; (at = findMark<Element>(bytes, at, marks[0])) < bytes.size();
           at += sizeof(Element))
        suspects_.emplace_back(output, at);
    });
  if (suspects_.empty())
    return false;
  const std::byte *next = saved_.data();
  for (const std::span<std::byte> bytes : others_) {
    std::copy_n(next, bytes.size(), bytes.begin());
    next += bytes.size();
  }
  isSecondCall_ = true;
  mark();
  return true;
}

} // namespace quadrel::simulator
