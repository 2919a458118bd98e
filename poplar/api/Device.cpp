#include "poplar/api/Access.hpp"

namespace quadrel {
namespace {

constexpr unsigned mostChips = 256;

std::optional<Target> environmentTarget() {
  const char *name = std::getenv("QUADREL_TARGET");
  return name != nullptr && *name != '\0' ? std::optional(Target::load(name)) : std::nullopt;
}

Target targetNamed(const std::string &arch) {
  static const std::map<std::string, std::string> chips{
      {"ipu1", "gc2"}, {"ipu2", "gc200"}, {"ipu21", "c600"}};
  const Target asked = Target::load(chips.contains(arch) ? chips.at(arch) : arch);
  return environmentTarget().value_or(asked);
}

Target resized(Target target, unsigned chips, unsigned tiles) {
  target.set("devices", chips);
  target.set("tiles", tiles);
  return target;
}

} // namespace

std::string toString(TargetType type) {
  return std::array{"IPU", "IPU_MODEL", "CPU"}[static_cast<int>(type)];
}

DeviceTarget::DeviceTarget() : Target(environmentTarget().value_or(Target())) {}

DeviceTarget DeviceTarget::createIPUTarget(unsigned numIPUs, const std::string &arch,
                                           const OptionFlags &) {
  const Target target = targetNamed(arch);
  return resized(target, numIPUs, target.tiles);
}

DeviceTarget DeviceTarget::createIPUTarget(unsigned numIPUs, unsigned tilesPerIPU,
                                           const std::string &arch, const OptionFlags &) {
  return createIPUTarget(numIPUs, arch).createVirtualTarget(numIPUs, tilesPerIPU);
}

DeviceTarget DeviceTarget::createCPUTarget() {
  return {Target{.name = "cpu", .tiles = 1, .tileBytes = 1 << 30}, TargetType::CPU};
}

DeviceTarget DeviceTarget::createVirtualTarget(unsigned numIPUs, unsigned tilesPerIPU) const {
  if (numIPUs > devices || tilesPerIPU > tiles)
    fail("{} chips of {} tiles cannot be part of {} chips of {} tiles", numIPUs, tilesPerIPU,
         devices, tiles);
  return {resized(*this, numIPUs, tilesPerIPU), type_};
}

std::string DeviceTarget::getTargetArchString() const {
  if (type_ == TargetType::CPU)
    return "cpu";
  if (name == "gc2")
    return "ipu1";
  return name == "c600" ? "ipu21" : "ipu2";
}

unsigned DeviceTarget::getVectorWidth(const Type &type) const {
  return std::max<size_t>(vectorBytes / type.size(), 1);
}

Device Device::createVirtualDevice(unsigned tilesPerIPU) const {
  return Device(target_.createVirtualTarget(target_.getNumIPUs(), tilesPerIPU), id_);
}

IPUModel::IPUModel(const char *version) : IPUVersion(version) {
  const DeviceTarget target = targetNamed(version);
  numIPUs = target.getNumIPUs();
  tilesPerIPU = target.getTilesPerIPU();
  numWorkerContexts = target.getNumWorkerContexts();
  memoryBytesPerTile = target.getBytesPerTile();
  exchangeBytesPerCycle = target.getExchangeBytesPerCycle();
  tileClockFrequency = target.clockHz;
}

Device IPUModel::createDevice(const OptionFlags &) const {
  Target target = resized(targetNamed(IPUVersion), numIPUs, tilesPerIPU);
  target.set("workers", numWorkerContexts);
  target.set("tile_bytes", memoryBytesPerTile);
  target.set("exchange_bytes_per_cycle", exchangeBytesPerCycle);
  target.set("clock_hz", tileClockFrequency);
  return Device({target, TargetType::IPU_MODEL});
}

std::vector<Device> DeviceManager::getDevices(const OptionFlags &) const {
  std::vector<Device> devices;
  for (unsigned chips = 1; chips <= mostChips; chips *= 2)
    devices.emplace_back(DeviceTarget::createIPUTarget(chips, "ipu2"), devices.size());
  return devices;
}

std::vector<Device> DeviceManager::getDevices(TargetType type, unsigned numIPUs,
                                              const OptionFlags &) const {
  std::vector<Device> found;
  for (const Device &device : getDevices())
    if (device.getTarget().getNumIPUs() == numIPUs)
      found.emplace_back(DeviceTarget(device.getTarget(), type), device.getId());
  return found;
}

Device DeviceManager::getDevice(unsigned id, const OptionFlags &) const {
  const std::vector<Device> devices = getDevices();
  if (id >= devices.size())
    fail("there is no device {}: they are numbered from 0 to {}", id, devices.size() - 1);
  return devices[id];
}

} // namespace quadrel
