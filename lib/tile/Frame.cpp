#include "lib/tile/Frame.hpp"

#include "lib/support/Fail.hpp"
#include "quadrel/graph/Errors.hpp"

#include <algorithm>
#include <cstring>

namespace quadrel::tile {

Image::Image(const Program &program, const ComputeSet &set, const std::vector<uint64_t> &tiles)
    : program_(program), code_(*program.mapping->code), set_(set), tiles_(tiles),
      state_(roundUp(std::ssize(set.calls) * int64_t{sizeof(Frame)}, 16)),
      written_(state_ + roundUp(std::ssize(set.state), 16)), bytes_(written_) {
  for (const Pointer &pointer : set.pointers)
    bytes_ += isWritten(pointer.role) ? sizeof(Reference) : 0;
  for (const VertexCall &call : set.calls)
    workers_ = std::max(workers_, code_.classes[call.vertexClass].workers);
}

uint64_t Image::addressOf(const VertexCall &call, const Pointer &pointer, uint64_t address) const {
  return pointer.address +
         (pointer.role == Role::State ? address + state_ + call.state : tiles_[call.tile]);
}

void Image::write(uint64_t address, std::byte *to) const {
  std::memcpy(to + state_, set_.state.data(), set_.state.size());
  int64_t written = written_;
  for (size_t index = 0; index < set_.calls.size(); ++index) {
    const VertexCall &call = set_.calls[index];
    const int64_t workers = code_.classes[call.vertexClass].workers;
    const int64_t first = program_.mapping->firstAddress[call.tile];
    Frame frame{.state = address + state_ + call.state,
                .stateBytes = static_cast<uint64_t>(call.stateBytes),
                .tile = tiles_[call.tile] + first,
                .tileBytes = static_cast<uint64_t>(program_.target.tileBytes - first),
                .written = address + written,
                .vertexClass = call.vertexClass,
                .workers = static_cast<std::int32_t>(std::max<int64_t>(workers, 1))};
    for (const Pointer &pointer : set_.pointersOf(call)) {
      const Reference extent{addressOf(call, pointer, address),
                             static_cast<uint64_t>(pointer.bytes)};
      std::memcpy(to + state_ + call.state + pointer.slot, &extent.address, sizeof extent.address);
      if (isWritten(pointer.role)) {
        std::memcpy(to + written, &extent, sizeof extent);
        written += sizeof extent;
        ++frame.writtenCount;
      }
    }
    std::memcpy(to + (index * sizeof frame), &frame, sizeof frame);
  }
}

std::string Image::describe(const VertexCall &call) const {
  return describeVertex(call.vertex, code_.classes[call.vertexClass].name, set_.name);
}

void Image::raise(const Fault &fault, uint64_t address) const {
  const VertexCall &call = set_.calls[(fault.frame - address) / sizeof(Frame)];
  const VertexClass &type = code_.classes[call.vertexClass];
  const Site &site = code_.sites[fault.site];
  // Fields that share memory start at one address. A write is blamed on one that takes writes.
  const Pointer *blamed = nullptr;
  for (const Pointer &pointer : set_.pointersOf(call))
    if (addressOf(call, pointer, address) == fault.field &&
        (blamed == nullptr || (isWritten(pointer.role) && !isWritten(blamed->role))))
      blamed = &pointer;

  std::string what;
  if (site.kind == Site::Kind::ReturnsFalse) {
    what = "returned false";
  } else if (site.kind == Site::Kind::Division) {
    what = "divided an integer by zero, or overflowed a division";
  } else if (site.kind == Site::Kind::Abort) {
    what = "failed an assertion, or aborted";
  } else if (blamed == nullptr) {
    what = site.kind == Site::Kind::Write ? "wrote outside its fields and its own variables"
                                          : "read outside its tile's memory";
  } else {
    const Field &field = type.fields[blamed->field];
    const std::string name = nameOf(field, blamed->entry);
    const int64_t size =
        field.isList && blamed->entry < 0 ? sizeof(Reference) : sizeOf(field.type) * field.lanes;
    const int64_t element = static_cast<int64_t>(fault.address - fault.field) / size;
    what = site.kind == Site::Kind::Write && blamed->role == Role::Input
               ? fmt::format("wrote to its Input field '{}'", name)
               : fmt::format("{} outside its field '{}': at element {} of {}",
                             site.kind == Site::Kind::Write ? "wrote" : "read", name, element,
                             blamed->bytes / size);
  }
  fail<RunError>("{}{}{}, on tile {}, {}", site.location, site.location.empty() ? "" : ": ",
                 describe(call), set_.firstTile + call.tile, what);
}

} // namespace quadrel::tile
