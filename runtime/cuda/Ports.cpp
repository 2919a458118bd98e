#include "runtime/cuda/Ports.hpp"

#include "quadrel/Error.hpp"

#include <algorithm>

namespace quadrel::runtime {

bool isStraight(const cuda::Block &block) {
  return std::ranges::all_of(block, [](const cuda::Step &step) {
    return std::holds_alternative<cuda::Task>(step.action);
  });
}

Ports::Ports(Site &site, CudaGraph &graph) : site_(site), graph_(graph) {
  for (const cuda::Port &port : site.program.inputs)
    inputs_.push_back(describe(port));
  for (const cuda::Port &port : site.program.outputs)
    outputs_.push_back(describe(port));
}

Ports::~Ports() {
  for (const auto *ports : {&inputs_, &outputs_})
    for (const Port &port : *ports)
      if (port.buffer)
        site_.addresses.buffers[*port.buffer] = port.home;
}

Ports::Port Ports::describe(const cuda::Port &port) const {
  if (!port.address || port.isBound())
    return {};
  const cuda::Program &program = site_.program;
  const cuda::BufferId buffer = port.address->buffer;
  const auto liesThere = [&](const cuda::Port &other) {
    return other.address && other.address->buffer == buffer;
  };
  const int64_t sharers = std::ranges::count_if(program.inputs, liesThere) +
                          std::ranges::count_if(program.outputs, liesThere);
  Port found{site_.addresses.of(*port.address), port.type.byteSize()};
  // Where data steers the run, a profile needs the last inputs to be in the arena.
  if (isStraight(program.main) && sharers == 1 &&
      found.bytes == program.buffers[buffer].byteSize() && graph_.canMove(buffer))
    found.buffer = buffer;
  return found;
}

DevicePointer Ports::move(const Port &port, DevicePointer address) {
  constexpr DevicePointer widestAccess = 16;
  if (!port.buffer)
    return port.home;
  return site_.addresses.buffers[*port.buffer] = address % widestAccess == 0 ? address : port.home;
}

void Ports::moveHome() {
  for (const auto *ports : {&inputs_, &outputs_})
    for (const Port &port : *ports)
      move(port, port.home);
  graph_.followAddresses();
}

void Ports::connect(std::span<const DevicePointer> inputs, std::span<const DevicePointer> outputs,
                    const Stream &stream, const std::function<void()> &launch) {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (const DevicePointer at = move(inputs_[i], inputs[i]); at != 0 && at != inputs[i])
      stream.copy(at, inputs[i], inputs_[i].bytes);

  std::vector<DevicePointer> places;
  for (size_t i = 0; i < outputs.size(); ++i) {
    bool overlaps = false;
    for (size_t j = 0; outputs_[i].buffer && j < inputs.size(); ++j)
      overlaps |= overlap(inputs[j], inputs_[j].bytes, outputs[i], outputs_[i].bytes);
    places.push_back(move(outputs_[i], overlaps ? outputs_[i].home : outputs[i]));
  }
  launch();
  for (size_t i = 0; i < outputs.size(); ++i)
    if (places[i] != 0 && places[i] != outputs[i])
      stream.copy(outputs[i], places[i], outputs_[i].bytes);
}

SavedPorts::SavedPorts(Site &site) : site_(site) {
  for (const auto *ports : {&site.program.inputs, &site.program.outputs})
    for (const cuda::Port &port : *ports)
      if (port.address && !port.isBound()) {
        const int64_t bytes = port.type.byteSize();
        copies_.push_back(
            {site.addresses.of(*port.address), bytes, {bytes, "a copy of an input or an output"}});
        site.stream.copy(copies_.back().memory.address(), copies_.back().home, bytes);
      }
}

SavedPorts::~SavedPorts() {
  try {
    restore();
  } catch (const DeviceError &) { // NOLINT(bugprone-empty-catch)
    // The next call meets the same fault.
  }
}

void SavedPorts::restore() const {
  for (const Copy &copy : copies_)
    site_.stream.copy(copy.home, copy.memory.address(), copy.bytes);
  site_.stream.synchronize();
}

} // namespace quadrel::runtime
