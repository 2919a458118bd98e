#include "pjrt/Client.hpp"
#include "pjrt/Plugin.hpp"
#include "pjrt/Table.hpp"
#include "quadrel/Error.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>

namespace quadrel::pjrt {
namespace {

Array copyOf(std::string_view text) {
  Array bytes(DType::U8, {std::ssize(text)});
  std::ranges::copy(text, bytes.as<char>().begin());
  return bytes;
}

/// A program, and all that PJRT asks about it.
struct Compiled {
  Compiled(std::string_view program, std::string_view compileOptions)
      : code(copyOf(program)), options(compileOptions),
        fingerprint(std::to_string(std::hash<std::string_view>()(program))),
        model(Model::parse(code)), donations(core::donationsOf(model)) {
    compile();
    for (const Port &output : model.outputs()) {
      types.push_back(elementTypeOf(*output.dtype));
      ranks.push_back(output.shape->size());
      outputLayouts.push_back(rowMajorLayout(output.shape->size()));
      for (const Dimension &dimension : *output.shape)
        extents.push_back(*dimension.size);
    }
    // A program with no results is not compiled, so it may take types that have no shape here.
    for (const Port &input : model.inputs())
      parameterLayouts.push_back(rowMajorLayout(input.shape ? input.shape->size() : 0));
    kinds.resize(std::max(model.inputs().size(), types.size()), memoryKind.data());
    kindSizes.resize(kinds.size(), memoryKind.size());
  }

  void compile() {
    if (model.outputs().empty())
      return;
    try {
      executable = openedDevice().compileOverBuffers(model, donations);
    } catch (const InputError &) {
      // A donation is an offer, so one that cannot be taken up in place is no error.
      if (donations.empty())
        throw;
      executable = openedDevice().compileOverBuffers(model);
    }
  }

  Array code;
  std::string options;
  std::string fingerprint;
  Model model;
  core::Donations donations;
  /// Missing if it has no results, and so nothing to do.
  std::optional<core::Executable> executable;
  std::vector<ElementType> types;
  std::vector<size_t> ranks;
  std::vector<int64_t> extents;
  std::vector<MemoryLayout *> outputLayouts;
  std::vector<MemoryLayout *> parameterLayouts;
  std::vector<const char *> kinds;
  std::vector<size_t> kindSizes;
};

/// The latest executions.
class History {
public:
  /// Notes a run that has just been enqueued, and gives its end. It keeps the host from getting far
  /// ahead of the device.
  core::Event add(const core::Executable &executable) {
    constexpr size_t mostAhead = 16;
    const core::Event end = openedDevice().mark();
    const std::lock_guard lock(mutex_);
    last_ = executable;
    ends_.push_back(end);
    if (ends_.size() > mostAhead) {
      const core::Event oldest = std::move(ends_.front());
      ends_.pop_front();
      oldest.wait();
    }
    return end;
  }

  std::optional<core::Executable> last() {
    const std::lock_guard lock(mutex_);
    return last_;
  }

private:
  std::mutex mutex_;
  std::optional<core::Executable> last_;
  std::deque<core::Event> ends_;
};

/// It is never destroyed: at exit, the GPU's driver may be gone.
History &history() {
  static auto *const instance = new History();
  return *instance;
}

} // namespace

struct Executable {
  std::shared_ptr<const Compiled> compiled;
};

struct LoadedExecutable {
  const Compiled &require() const {
    if (isDeleted)
      throw InputError("the executable has been deleted");
    return *compiled;
  }

  std::shared_ptr<const Compiled> compiled;
  std::atomic<bool> isDeleted = false;
};

namespace {

void compile(Client_Compile &call) {
  if (call.program->format.view() != "mlir")
    throw Unsupported("Quadrel takes StableHLO, and the program's format is " +
                      std::string(call.program->format.view()));
  call.executable = new LoadedExecutable{
      std::make_shared<Compiled>(call.program->code.view(), call.compile_options.view())};
}

void execute(LoadedExecutable_Execute &call) {
  const Compiled &compiled = call.executable->require();
  if (call.num_devices != 1 || call.num_args != compiled.model.inputs().size())
    throw InputError("expected " + std::to_string(compiled.model.inputs().size()) +
                     " arguments for one device, found " + std::to_string(call.num_args) + " for " +
                     std::to_string(call.num_devices));
  const std::span<Buffer *const> given(call.argument_lists[0], call.num_args);
  std::vector<core::Buffer> arguments;
  arguments.reserve(given.size());
  for (const Buffer *buffer : given)
    arguments.push_back(buffer->contents());
  const std::span<const int64_t> kept = call.options->non_donatable_input_indices.items();
  std::vector<Buffer *> donated;
  for (const auto &[output, input] : compiled.donations)
    if (std::ranges::count(kept, static_cast<int64_t>(input)) > 0)
      arguments[input] = arguments[input].clone();
    else
      donated.push_back(given[input]);

  Event end;
  if (compiled.executable) {
    std::vector<core::Buffer> results = compiled.executable->enqueue(arguments);
    end.pending = history().add(*compiled.executable);
    for (size_t i = 0; i < results.size(); ++i)
      call.output_lists[0][i] = new Buffer(std::move(results[i]), end);
  }
  for (Buffer *buffer : donated)
    buffer->discard();
  if (call.device_complete_events != nullptr)
    call.device_complete_events[0] = new Event(end);
}

// A serialised executable is the size of its options, those, and its program. Compiled code is in
// Quadrel's own cache.

void serialize(Executable_Serialize &call) {
  const Compiled &compiled = *call.executable->compiled;
  const std::uint64_t size = compiled.options.size();
  auto *text = new std::string(reinterpret_cast<const char *>(&size), sizeof size);
  text->append(compiled.options).append(compiled.code.as<char>().data(), compiled.code.size());
  call.serialized_bytes = Text::of(*text);
  call.serialized_executable = text;
  call.serialized_executable_deleter = [](void *owner) {
    delete static_cast<std::string *>(owner);
  };
}

void deserialize(Executable_DeserializeAndLoad &call) {
  std::string_view text = call.serialized_executable.view();
  std::uint64_t size = UINT64_MAX;
  if (text.size() >= sizeof size) {
    std::memcpy(&size, text.data(), sizeof size);
    text.remove_prefix(sizeof size);
  }
  if (size > text.size())
    throw InputError("it is not an executable that Quadrel serialised");
  call.loaded_executable =
      new LoadedExecutable{std::make_shared<Compiled>(text.substr(size), text.substr(0, size))};
}

void addDescriptions(Table &table) {
  table.add([](Executable_Name &call) { call.executable_name = Text::of("main"); });
  table.add([](Executable_NumReplicas &call) { call.num_replicas = 1; });
  table.add([](Executable_NumPartitions &call) { call.num_partitions = 1; });
  table.add([](Executable_NumOutputs &call) {
    call.num_outputs = call.executable->compiled->types.size();
  });
  // PJRT's word for a size that is not known.
  table.add([](Executable_SizeOfGeneratedCodeInBytes &call) { call.size_in_bytes = -1; });
  table.add([](Executable_Fingerprint &call) {
    call.executable_fingerprint = Text::of(call.executable->compiled->fingerprint);
  });
  table.add([](Executable_OutputElementTypes &call) {
    const std::vector<ElementType> &types = call.executable->compiled->types;
    call.output_types = {types.data(), types.size()};
  });
  table.add([](Executable_OutputDimensions &call) {
    const Compiled &compiled = *call.executable->compiled;
    call.num_outputs = compiled.ranks.size();
    call.dims = compiled.extents.data();
    call.dim_sizes = compiled.ranks.data();
  });
  table.add([](Executable_OutputMemoryKinds &call) {
    const Compiled &compiled = *call.executable->compiled;
    call.num_outputs = compiled.types.size();
    call.memory_kinds = compiled.kinds.data();
    call.memory_kind_sizes = compiled.kindSizes.data();
  });
  table.add([](Executable_ParameterMemoryKinds &call) {
    const Compiled &compiled = *call.executable->compiled;
    call.num_parameters = compiled.model.inputs().size();
    call.memory_kinds = compiled.kinds.data();
    call.memory_kind_sizes = compiled.kindSizes.data();
  });
  table.add([](Layouts_PJRT_Executable_GetOutputLayouts &call) {
    call.num_outputs = call.executable->compiled->outputLayouts.size();
    call.layouts = call.executable->compiled->outputLayouts.data();
  });
  table.add([](Layouts_PJRT_Executable_GetParameterLayouts &call) {
    call.num_parameters = call.executable->compiled->parameterLayouts.size();
    call.layouts = call.executable->compiled->parameterLayouts.data();
  });
  table.add([](Executable_GetCompileOptions &call) {
    call.serialized_bytes = Text::of(call.executable->compiled->options);
    call.serialized_compile_options = nullptr;
    call.serialized_compile_options_deleter = [](void *) {};
  });
  table.add([](LoadedExecutable_AddressableDevices &call) {
    call.addressable_devices = {&theDevice(), 1};
  });
  table.add([](LoadedExecutable_AddressableDeviceLogicalIds &call) {
    static constexpr LogicalIds first{};
    call.addressable_device_logical_ids = {&first, 1};
  });
  table.add([](LoadedExecutable_GetDeviceAssignment &call) {
    // XLA's DeviceAssignmentProto for one replica of one computation, on device 0.
    using namespace std::string_view_literals;
    call.serialized_bytes = Text::of("\x08\x01\x10\x01\x1a\x03\x0a\x01\x00"sv);
    call.serialized_device_assignment = nullptr;
    call.serialized_device_assignment_deleter = [](void *) {};
  });
}

} // namespace

Report lastReport() {
  const std::optional<core::Executable> last = history().last();
  if (!last)
    throw quadrel::Error("nothing has run on the JAX device yet");
  return last->report();
}

void addExecutables(Table &table) {
  table.add([](Client_Compile &call) { compile(call); });
  table.add([](LoadedExecutable_Execute &call) { execute(call); });
  table.add([](Executable_Serialize &call) { serialize(call); });
  table.add([](Executable_DeserializeAndLoad &call) { deserialize(call); });
  table.add([](Executable_Destroy &call) { delete call.executable; });
  table.add([](LoadedExecutable_Destroy &call) { delete call.executable; });
  table.add([](LoadedExecutable_GetExecutable &call) {
    call.executable = new Executable{call.loaded_executable->compiled};
  });
  table.add([](LoadedExecutable_Delete &call) { call.executable->isDeleted = true; });
  table.add([](LoadedExecutable_IsDeleted &call) { call.is_deleted = call.executable->isDeleted; });
  addDescriptions(table);
}

} // namespace quadrel::pjrt
