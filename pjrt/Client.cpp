// The client, its device and that device's memory.
#include "pjrt/Client.hpp"

#include "pjrt/Plugin.hpp"
#include "pjrt/Table.hpp"
#include "quadrel/Error.hpp"
#include "quadrel/Host.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace quadrel::pjrt {

struct Client {};

struct Device {
  /// The options as they stand. The caller holds the lock.
  SessionOptions options() const;

  std::mutex mutex;
  std::map<std::string, std::vector<std::string>> configured;
  std::optional<core::Device> opened;
  /// As it was when a client first asked.
  std::string kind;
};

struct Memory {
  const MemoryFunctions *functions;
  /// A caller's own notes on it.
  std::map<const void *, void *> userData;
};

namespace {

constexpr MemoryFunctions memoryFunctions{
    .struct_size = sizeof(MemoryFunctions),
    .instance_struct_size = sizeof(Memory),
    .get_user_data =
        [](Memory *memory, const void *key) {
          const auto found = memory->userData.find(key);
          return found != memory->userData.end() ? found->second : nullptr;
        },
    .set_user_data = [](Memory *memory, const void *key, void *data,
                        Deleter) { memory->userData[key] = data; }};

std::string environment(const char *name) {
  const char *value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool isGpu(const SessionOptions &options) {
  return !options.device.empty() && std::tolower(options.device.front()) != 's';
}

/// The chip's name, or the GPU's number. A wrong option is reported when the device is used.
std::string_view kindOf(Device &device) {
  const std::lock_guard lock(device.mutex);
  if (device.kind.empty()) {
    try {
      const SessionOptions options = device.options();
      device.kind = isGpu(options) ? options.device : options.target.name;
    } catch (const quadrel::Error &) {
      device.kind = "unknown";
    }
  }
  return device.kind;
}

NamedValue versionNamed(std::string_view name, const std::array<int64_t, 3> &version) {
  return {sizeof(NamedValue),    nullptr,        Text::of(name),
          ValueType::kInt64List, version.data(), version.size()};
}

/// A caller writes its programs in the newest version that both sides know.
List<const NamedValue> pluginAttributes() {
  static constexpr std::array<int64_t, 3> newest{1, 27, 4};
  static constexpr std::array<int64_t, 3> oldest{0, 9, 0};
  static const std::array attributes{versionNamed("stablehlo_current_version", newest),
                                     versionNamed("stablehlo_minimum_version", oldest)};
  return {attributes.data(), attributes.size()};
}

/// Its one option is "cuda_packages": the folders that hold pip's packages from NVIDIA, a line
/// each.
void createClient(Client_Create &call) {
  for (const NamedValue &option : call.create_options.items())
    if (option.name.view() == "cuda_packages" && option.type == ValueType::kString) {
      std::istringstream lines(
          std::string(static_cast<const char *>(option.string_value), option.value_size));
      for (std::string folder; std::getline(lines, folder);)
        addCudaPackages(folder);
    }
  call.client = new Client();
}

Device *deviceNumbered(int number) {
  if (number != 0)
    throw InputError("Quadrel has no device " + std::to_string(number));
  return theDevice();
}

void addDevices(Table &table) {
  static constexpr std::string_view name = "QuadrelDevice(id=0)";
  table.add([](DeviceDescription_Id &call) { call.id = 0; });
  table.add([](DeviceDescription_ProcessIndex &call) { call.process_index = 0; });
  table.add([](DeviceDescription_Attributes &call) { call.num_attributes = 0; });
  table.add([](DeviceDescription_Kind &call) {
    call.device_kind = Text::of(kindOf(*call.device_description));
  });
  table.add([](DeviceDescription_DebugString &call) { call.debug_string = Text::of("quadrel:0"); });
  table.add([](DeviceDescription_ToString &call) { call.to_string = Text::of(name); });
  table.add([](Device_GetDescription &call) { call.device_description = call.device; });
  table.add([](Device_IsAddressable &call) { call.is_addressable = true; });
  table.add([](Device_LocalHardwareId &call) { call.local_hardware_id = 0; });
  table.add([](Device_AddressableMemories &call) { call.memories = {&theMemory(), 1}; });
  table.add([](Device_DefaultMemory &call) { call.memory = theMemory(); });
  table.add([](Device_GetAttributes &call) {
    call.attributes = {};
    call.device_attributes = nullptr;
    call.attributes_deleter = [](void *) {};
  });
  table.add([](Memory_Id &call) { call.id = 0; });
  table.add([](Memory_Kind &call) { call.kind = Text::of(memoryKind); });
  table.add([](Memory_Kind_Id &call) { call.kind_id = 0; });
  table.add([](Memory_DebugString &call) { call.debug_string = Text::of(memoryKind); });
  table.add([](Memory_ToString &call) { call.to_string = Text::of("QuadrelMemory(id=0)"); });
  table.add([](Memory_AddressableByDevices &call) { call.devices = {&theDevice(), 1}; });
}

} // namespace

SessionOptions Device::options() const {
  SessionOptions options;
  for (const auto &[name, variable] :
       {std::pair{"device", "QUADREL_DEVICE"}, {"target", "QUADREL_TARGET"}})
    if (const std::string value = environment(variable);
        !value.empty() && !configured.contains(name))
      options.set(name, value);
  options.change(configured);
  // On a GPU, JAX's default precision for a product of f32 is TF32. The importer names the products
  // that must not have it.
  if (isGpu(options) && !configured.contains("precision"))
    options.precision = Precision::TF32;
  if (options.precision == Precision::TF32)
    options.keepF32.emplace_back(":f32");
  return options;
}

Device *const &theDevice() {
  static Device *const device = new Device();
  return device;
}

Memory *const &theMemory() {
  static Memory *const memory = new Memory{&memoryFunctions};
  return memory;
}

const core::Device &openedDevice() {
  Device &device = *theDevice();
  const std::lock_guard lock(device.mutex);
  if (!device.opened)
    device.opened.emplace(device.options());
  return *device.opened;
}

void configure(const std::map<std::string, std::vector<std::string>> &options) {
  SessionOptions().change(options);
  Device &device = *theDevice();
  const std::lock_guard lock(device.mutex);
  if (device.opened)
    throw InputError("the device is in use already; configure it before its first array");
  for (const auto &[name, values] : options)
    device.configured[name] = values;
}

void addClients(Table &table) {
  table.add([](Plugin_Initialize &) {});
  table.add([](Plugin_Attributes &call) { call.attributes = pluginAttributes(); });
  table.add([](Client_Create &call) { createClient(call); });
  table.add([](Client_Destroy &call) { delete call.client; });
  table.add([](Client_PlatformName &call) { call.platform_name = Text::of("quadrel"); });
  table.add([](Client_ProcessIndex &call) { call.process_index = 0; });
  table.add([](Client_PlatformVersion &call) {
    static const std::string text = "Quadrel " + version();
    call.platform_version = Text::of(text);
  });
  table.add([](Client_Devices &call) { call.devices = {&theDevice(), 1}; });
  table.add([](Client_AddressableDevices &call) { call.addressable_devices = {&theDevice(), 1}; });
  table.add([](Client_LookupDevice &call) { call.device = deviceNumbered(call.id); });
  table.add([](Client_LookupAddressableDevice &call) {
    call.addressable_device = deviceNumbered(call.local_hardware_id);
  });
  table.add(
      [](Client_AddressableMemories &call) { call.addressable_memories = {&theMemory(), 1}; });
  table.add([](Client_DefaultDeviceAssignment &call) {
    if (call.num_replicas != 1 || call.num_partitions != 1 || call.default_assignment_size < 1)
      throw Unsupported("Quadrel is one device, whatever its number of chips");
    call.default_assignment[0] = 0;
  });
  addDevices(table);
}

} // namespace quadrel::pjrt
