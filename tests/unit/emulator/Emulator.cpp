#include "tests/unit/emulator/Emulator.hpp"

#include "lib/ir/reference/Evaluate.hpp"
#include "tests/unit/devices/suite/HostBuffer.hpp"
#include "tests/unit/emulator/Module.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace quadrel::emulator {
namespace {

std::vector<const cuda::Candidate *> generatedOf(const cuda::Task &task) {
  std::vector<const cuda::Candidate *> generated;
  for (const cuda::Candidate &candidate : task.candidates)
    if (std::holds_alternative<cuda::KernelLaunch>(candidate.launches.front()))
      generated.push_back(&candidate);
  return generated;
}

Array prepare(const cuda::Program &program, const Module &module, ir::ValueId value) {
  const auto found = program.preparations.find(value);
  if (found == program.preparations.end())
    return ir::evaluateConstant(*program.preparation, value).clone();
  const TensorType &type = program.preparation->type(value);
  Array weight(type.dtype, type.shape);
  Array scratch(DType::U8, {found->second.scratchBytes});
  for (Array *array : {&weight, &scratch})
    std::fill_n(array->data(), array->byteSize(), std::byte{0xff});
  for (const auto &step : found->second.steps)
    if (const auto *upload = std::get_if<cuda::Upload>(&step))
      std::memcpy(scratch.data() + upload->offset,
                  ir::evaluateConstant(*program.preparation, upload->value).data() +
                      upload->firstByte,
                  upload->bytes);
    else
      module.launch(std::get<cuda::Job>(step), scratch.data(), weight.data());
  return weight;
}

class Emulator final : public runtime::Executable {
public:
  Emulator(cuda::Program program, size_t candidate)
      : program_(std::move(program)), candidate_(candidate), module_(program_, sources()),
        arena_(DType::U8, {program_.arenaBytes}) {
    std::memset(arena_.data(), 0xff, program_.arenaBytes);
  }

  void write(size_t input, const Array &array) override {
    if (const std::optional<cuda::Address> &address = program_.inputs.at(input).address)
      std::memcpy(at(*address), array.data(), array.byteSize());
  }

  void bind(size_t input, std::shared_ptr<runtime::Buffer> buffer) override {
    if (const std::optional<cuda::Address> &address = program_.inputs.at(input).address)
      bound_[address->buffer] = std::static_pointer_cast<test::HostBuffer>(std::move(buffer));
  }

  void execute() override { run(program_.main); }

  Array read(size_t output) override {
    const cuda::Port &port = program_.outputs.at(output);
    Array array(port.type.dtype, port.type.shape);
    if (port.address)
      std::memcpy(array.data(), at(*port.address), array.byteSize());
    return array;
  }

private:
  const std::vector<cuda::Launch> &launchesOf(const cuda::Task &task) const {
    const std::vector<const cuda::Candidate *> generated = generatedOf(task);
    return generated[std::min(candidate_, generated.size() - 1)]->launches;
  }

  std::set<std::int32_t> sources() const {
    std::set<std::int32_t> sources;
    forEachTask(program_.main, [&](const cuda::Task &task) {
      for (const cuda::Launch &launch : launchesOf(task))
        sources.insert(std::get<cuda::KernelLaunch>(launch).source);
    });
    return sources;
  }

  std::byte *at(cuda::Address address) {
    const cuda::Buffer &buffer = program_.buffers[address.buffer];
    const int64_t offset = address.offset * sizeOf(buffer.type);
    if (buffer.isBound())
      return bound_.at(address.buffer)->contents.data() + offset;
    if (buffer.isInArena())
      return arena_.data() + buffer.offset + offset;
    const auto [weight, isNew] = weights_.try_emplace(address.buffer);
    if (isNew)
      weight->second = prepare(program_, module_, *buffer.prepared);
    return weight->second.data() + offset;
  }

  bool holds(cuda::Address condition) { return *at(condition) != std::byte(); }

  void run(const cuda::Block &block) {
    for (const cuda::Step &step : block)
      if (const auto *branch = std::get_if<cuda::Branch>(&step.action)) {
        run(holds(branch->condition) ? branch->thenBlock : branch->elseBlock);
      } else if (const auto *loop = std::get_if<cuda::Loop>(&step.action)) {
        while (holds(loop->condition))
          run(loop->body);
      } else {
        for (const cuda::Launch &launch : launchesOf(std::get<cuda::Task>(step.action)))
          run(std::get<cuda::KernelLaunch>(launch));
      }
  }

  void run(const cuda::KernelLaunch &launch) {
    std::vector<std::byte *> pointers;
    pointers.reserve(launch.pointers.size());
    for (const cuda::Address address : launch.pointers)
      pointers.push_back(at(address));
    module_.launch(launch, pointers);
  }

  cuda::Program program_;
  size_t candidate_;
  Module module_;
  Array arena_;
  std::map<cuda::BufferId, Array> weights_;
  std::map<cuda::BufferId, std::shared_ptr<test::HostBuffer>> bound_;
};

} // namespace

cuda::Gpu gpu() { return cuda::Gpu::ofArchitecture("sm_80"); }

std::unique_ptr<runtime::Executable> load(cuda::Program program, size_t candidate) {
  return std::make_unique<Emulator>(std::move(program), candidate);
}

size_t mostCandidates(const cuda::Program &program) {
  size_t most = 0;
  forEachTask(program.main,
              [&](const cuda::Task &task) { most = std::max(most, generatedOf(task).size()); });
  return most;
}

} // namespace quadrel::emulator
