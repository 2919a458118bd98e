// The chips that a graph is built for. Where the environment sets QUADREL_TARGET, IPUModel,
// DeviceManager and createIPUTarget start from that chip, whichever one they are asked for.
#pragma once

#include "quadrel/Target.hpp"
#include "quadrel/graph/Basics.hpp"

namespace poplar {

/// All three are simulated alike.
enum class TargetType : std::uint8_t { IPU, IPU_MODEL, CPU };

QUADREL_API std::string toString(TargetType type);

/// A quadrel::Target with Poplar's getters. Tiles are numbered through all of its chips.
class QUADREL_API Target : public quadrel::Target {
public:
  /// One GC200, or QUADREL_TARGET.
  Target();
  Target(const quadrel::Target &target, TargetType type = TargetType::IPU)
      : quadrel::Target(target), type_(type) {}

  /// `arch` is "ipu1", "ipu2", "ipu21" or the name of a target.
  static Target createIPUTarget(unsigned numIPUs, const std::string &arch,
                                const OptionFlags &options = {});
  static Target createIPUTarget(unsigned numIPUs, unsigned tilesPerIPU, const std::string &arch,
                                const OptionFlags &options = {});
  /// One tile of 1 GiB.
  static Target createCPUTarget();
  Target createVirtualTarget(unsigned numIPUs, unsigned tilesPerIPU) const;

  TargetType getTargetType() const { return type_; }
  std::string getTargetArchString() const;
  unsigned getNumIPUs() const { return static_cast<unsigned>(devices); }
  unsigned getTilesPerIPU() const { return static_cast<unsigned>(tiles); }
  unsigned getNumTiles() const { return getNumIPUs() * getTilesPerIPU(); }
  unsigned getNumWorkerContexts() const { return static_cast<unsigned>(workers); }
  unsigned getBytesPerTile() const { return static_cast<unsigned>(tileBytes); }
  std::uint64_t getMemoryBytes() const { return std::uint64_t{getNumTiles()} * getBytesPerTile(); }
  double getTileClockFrequency() const { return clockHz; }
  unsigned getExchangeBytesPerCycle() const { return static_cast<unsigned>(exchangeBytesPerCycle); }
  unsigned getMemcpyBytesPerCycle() const { return static_cast<unsigned>(vectorBytes); }
  /// In bits.
  unsigned getDataPathWidth() const { return getMemcpyBytesPerCycle() * 8; }
  std::size_t getTypeSize(const Type &type) const { return type.size(); }
  unsigned getVectorWidth(const Type &type) const;
  unsigned getFloatVectorWidth() const { return getVectorWidth(FLOAT); }
  unsigned getHalfVectorWidth() const { return getVectorWidth(HALF); }
  std::size_t getAtomicStoreGranularity() const { return 4; }
  std::string getTargetSystemString() const { return name; }
  unsigned getMinIPUSyncDelay() const { return 0; }
  unsigned getMaxIPUSyncDelay() const { return static_cast<unsigned>(syncCycles); }
  /// Whether two neighbouring tiles can share their exchange, to receive at twice the rate.
  bool supportsExchangeBusSharing() const { return pairedBytesPerCycle > exchangeBytesPerCycle; }
  unsigned getTilesPerSharedExchangeBus() const { return 2; }
  /// Fields of the chip's instructions, by which programs divide their work. Nothing here is bound
  /// by them.
  unsigned getRptCountMax() const { return getTargetArchString() == "ipu21" ? 65535 : 4095; }
  unsigned getNumStrideBits() const { return 10; }

  // The matrix unit, whose "conv units" each work out one output channel.
  unsigned getNumConvUnits(const Type &operands, const Type &partials) const;
  unsigned getFp16InFp16OutConvUnitsPerTile() const { return getNumConvUnits(HALF, HALF); }
  unsigned getFp16InFp32OutConvUnitsPerTile() const { return getNumConvUnits(HALF, FLOAT); }
  unsigned getFp32InFp32OutConvUnitsPerTile() const { return getNumConvUnits(FLOAT, FLOAT); }
  unsigned getWeightsPerConvUnit(const Type &type) const {
    return static_cast<unsigned>(matrixInputBytes / type.size());
  }
  unsigned getConvUnitInputLoadElemsPerCycle(const Type &type) const {
    return getVectorWidth(type);
  }
  unsigned getFp16ConvUnitInputLoadElemsPerCycle() const { return getVectorWidth(HALF); }
  unsigned getFp32ConvUnitInputLoadElemsPerCycle() const { return getVectorWidth(FLOAT); }
  unsigned getConvUnitMaxPipelineDepth(const Type &type) const {
    return getWeightsPerConvUnit(HALF) / getVectorWidth(type);
  }
  unsigned getConvUnitCoeffLoadBytesPerCycle() const {
    return static_cast<unsigned>(matrixLoadBytesPerCycle);
  }

  /// The least and the greatest finite value of a type.
  template <typename T> T getTypeLimitsLowestAs(const Type &type) const {
    return static_cast<T>(limitsOf(type).first);
  }
  template <typename T> T getTypeLimitsMaxAs(const Type &type) const {
    return static_cast<T>(limitsOf(type).second);
  }

private:
  static std::pair<long double, long double> limitsOf(const Type &type);

  TargetType type_ = TargetType::IPU;
};

/// A set of simulated chips. Each engine has memories of its own, so attaching always succeeds.
class QUADREL_API Device {
public:
  Device() = default;
  explicit Device(Target target, unsigned id = 0) : target_(std::move(target)), id_(id) {}
  static Device createCPUDevice() { return Device(Target::createCPUTarget()); }

  const Target &getTarget() const { return target_; }
  unsigned getId() const { return id_; }
  /// One for each chip.
  std::vector<unsigned> getDriverIDs() const {
    std::vector<unsigned> ids(target_.getNumIPUs());
    for (unsigned chip = 0; chip < ids.size(); ++chip)
      ids[chip] = chip;
    return ids;
  }
  bool attach() const { return true; }
  void detach() const {}
  bool supportsRemoteBuffers() const { return true; }
  /// The same chips with fewer tiles on each.
  Device createVirtualDevice(unsigned tilesPerIPU) const;

private:
  Target target_;
  unsigned id_ = 0;
};

/// Describes a device, field by field.
struct QUADREL_API IPUModel {
  enum class RelativeSyncDelayType : std::uint8_t { AUTO, NO_DELAY };

  /// `version` is "ipu1", "ipu2", "ipu21" or the name of a target.
  explicit IPUModel(const char *version = "ipu2");
  Device createDevice(const OptionFlags &options = {}) const;

  std::string IPUVersion;
  unsigned numIPUs;
  unsigned tilesPerIPU;
  unsigned numWorkerContexts;
  unsigned memoryBytesPerTile;
  unsigned exchangeBytesPerCycle;
  double tileClockFrequency;

  /// These change nothing: the costs of syncs and exchanges come from the Target.
  unsigned minIPUSyncDelay = 0;
  RelativeSyncDelayType relativeSyncDelay = RelativeSyncDelayType::AUTO;
  bool compileIPUCode = false;
};

/// Hands out simulated devices: one of each power of two, from 1 chip to 256.
class QUADREL_API DeviceManager {
public:
  static DeviceManager createDeviceManager() { return {}; }

  std::vector<Device> getDevices(const OptionFlags &options = {}) const;
  std::vector<Device> getDevices(TargetType type, unsigned numIPUs,
                                 const OptionFlags &options = {}) const;
  Device getDevice(unsigned id, const OptionFlags &options = {}) const;
  std::size_t getNumDevices() const { return getDevices().size(); }
};

/// Convert between floats and the bits of HALF elements, for streams and host reads and writes.
QUADREL_API void copyFloatToDeviceHalf(const quadrel::Target &target, const float *from, void *to,
                                       std::size_t count);
QUADREL_API void copyDeviceHalfToFloat(const quadrel::Target &target, const void *from, float *to,
                                       std::size_t count);

} // namespace poplar

namespace quadrel {
using DeviceTarget = poplar::Target;
using poplar::copyDeviceHalfToFloat;
using poplar::copyFloatToDeviceHalf;
using poplar::Device;
using poplar::DeviceManager;
using poplar::IPUModel;
using poplar::TargetType;
using poplar::toString;
} // namespace quadrel
