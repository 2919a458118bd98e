#include "lib/tile/Cost.hpp"
#include "poplar/api/Access.hpp"

namespace poplar {
namespace {

constexpr unsigned mostChips = 256;

std::optional<quadrel::Target> environmentTarget() {
  const char *name = std::getenv("QUADREL_TARGET");
  return name != nullptr && *name != '\0' ? std::optional(quadrel::Target::load(name))
                                          : std::nullopt;
}

quadrel::Target targetNamed(const std::string &arch) {
  static const std::map<std::string, std::string> chips{
      {"ipu1", "gc2"}, {"ipu2", "gc200"}, {"ipu21", "c600"}};
  const quadrel::Target asked = quadrel::Target::load(chips.contains(arch) ? chips.at(arch) : arch);
  return environmentTarget().value_or(asked);
}

quadrel::Target resized(quadrel::Target target, unsigned chips, unsigned tiles) {
  target.set("devices", chips);
  target.set("tiles", tiles);
  return target;
}

} // namespace

std::string toString(TargetType type) {
  return std::array{"IPU", "IPU_MODEL", "CPU"}[static_cast<int>(type)];
}

Target::Target() : quadrel::Target(environmentTarget().value_or(quadrel::Target())) {}

Target Target::createIPUTarget(unsigned numIPUs, const std::string &arch, const OptionFlags &) {
  const quadrel::Target target = targetNamed(arch);
  return resized(target, numIPUs, target.tiles);
}

Target Target::createIPUTarget(unsigned numIPUs, unsigned tilesPerIPU, const std::string &arch,
                               const OptionFlags &) {
  return createIPUTarget(numIPUs, arch).createVirtualTarget(numIPUs, tilesPerIPU);
}

Target Target::createCPUTarget() {
  return {quadrel::Target{.name = "cpu", .tiles = 1, .tileBytes = 1 << 30}, TargetType::CPU};
}

Target Target::createVirtualTarget(unsigned numIPUs, unsigned tilesPerIPU) const {
  if (numIPUs > devices || tilesPerIPU > tiles)
    fail("{} chips of {} tiles cannot be part of {} chips of {} tiles", numIPUs, tilesPerIPU,
         devices, tiles);
  return {resized(*this, numIPUs, tilesPerIPU), type_};
}

std::string Target::getTargetArchString() const {
  if (type_ == TargetType::CPU)
    return "cpu";
  if (name == "gc2")
    return "ipu1";
  return name == "c600" ? "ipu21" : "ipu2";
}

unsigned Target::getVectorWidth(const Type &type) const {
  return std::max<size_t>(vectorBytes / type.size(), 1);
}

unsigned Target::getNumConvUnits(const Type &operands, const Type &partials) const {
  const auto grain = tile::matrixGrain(dtypeOf(operands), dtypeOf(partials), *this);
  return grain ? static_cast<unsigned>(grain->outputs) : 0;
}

std::pair<long double, long double> Target::limitsOf(const Type &type) {
  if (type.isFloatingPoint()) {
    const long double most = type == HALF ? 65504 : std::numeric_limits<float>::max();
    return {-most, most};
  }
  const DType own = dtypeOf(type);
  if (!isSignedInteger(own))
    return {0, static_cast<long double>(Scalar::highest(own).bits)};
  return {Scalar::lowest(own).integer(), Scalar::highest(own).integer()};
}

Device Device::createVirtualDevice(unsigned tilesPerIPU) const {
  return Device(target_.createVirtualTarget(target_.getNumIPUs(), tilesPerIPU), id_);
}

IPUModel::IPUModel(const char *version) : IPUVersion(version) {
  const Target target = targetNamed(version);
  numIPUs = target.getNumIPUs();
  tilesPerIPU = target.getTilesPerIPU();
  numWorkerContexts = target.getNumWorkerContexts();
  memoryBytesPerTile = target.getBytesPerTile();
  exchangeBytesPerCycle = target.getExchangeBytesPerCycle();
  tileClockFrequency = target.clockHz;
}

Device IPUModel::createDevice(const OptionFlags &) const {
  quadrel::Target target = resized(targetNamed(IPUVersion), numIPUs, tilesPerIPU);
  target.set("workers", numWorkerContexts);
  target.set("tile_bytes", memoryBytesPerTile);
  target.set("exchange_bytes_per_cycle", exchangeBytesPerCycle);
  target.set("clock_hz", tileClockFrequency);
  return Device({target, TargetType::IPU_MODEL});
}

std::vector<Device> DeviceManager::getDevices(const OptionFlags &) const {
  std::vector<Device> devices;
  for (unsigned chips = 1; chips <= mostChips; chips *= 2)
    devices.emplace_back(Target::createIPUTarget(chips, "ipu2"), devices.size());
  return devices;
}

std::vector<Device> DeviceManager::getDevices(TargetType type, unsigned numIPUs,
                                              const OptionFlags &) const {
  std::vector<Device> found;
  for (const Device &device : getDevices())
    if (device.getTarget().getNumIPUs() == numIPUs)
      found.emplace_back(Target(device.getTarget(), type), device.getId());
  return found;
}

Device DeviceManager::getDevice(unsigned id, const OptionFlags &) const {
  const std::vector<Device> devices = getDevices();
  if (id >= devices.size())
    fail("there is no device {}: they are numbered from 0 to {}", id, devices.size() - 1);
  return devices[id];
}

} // namespace poplar
