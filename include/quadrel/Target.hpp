#pragma once

#include "quadrel/DType.hpp"
#include "quadrel/Export.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace quadrel {

/// The cycles that a pointwise function takes for one vector.
struct FunctionCycles {
  /// As in a target file: "exp", "gelu_tanh".
  std::string name;
  /// `f16` also holds for bf16, and `f32` for every other type.
  double f16 = 1;
  double f32 = 1;
  /// The function has no vector form, so the cycles are for one element.
  bool perElement = false;
};

/// A tile chip. The defaults describe the GC200; docs/targets.md gives each constant's source.
/// A target file names a field in snake case: `tileBytes` is "tile_bytes".
struct QUADREL_API Target {
  std::string name = "gc200";
  std::int64_t devices = 1;
  std::int64_t tiles = 1472;
  std::int64_t tileBytes = 638976;
  double clockHz = 1.325e9;

  std::int64_t workers = 6;
  std::int64_t vectorBytes = 8;
  /// From the start of a vertex to its inner loop, and back.
  std::int64_t vertexCallCycles = 240;

  /// Multiply-adds a cycle in one tile's matrix unit, by operand and partial type. 0 if the unit
  /// does not take the type.
  std::int64_t macsF16 = 64;
  std::int64_t macsF16PartialsF32 = 32;
  std::int64_t macsF32 = 16;
  /// The matrix unit sums this many bytes of input channels in one pass.
  std::int64_t matrixInputBytes = 32;
  /// The weights that the matrix unit holds for one pass, and how fast it loads them.
  std::int64_t matrixWeightBytes = 512;
  std::int64_t matrixLoadBytesPerCycle = 8;
  std::int64_t matrixPassCycles = 29;
  /// Cycles for one operation on one element of a type in `emulatedTypes`.
  std::int64_t emulationCycles = 16;

  /// What a tile sends in a cycle, and receives in the same cycle.
  std::int64_t exchangeBytesPerCycle = 4;
  /// What each of two neighbours receives in a cycle when both get the same data.
  std::int64_t pairedBytesPerCycle = 8;
  /// From a tile to its nearest neighbour, and to the farthest tile.
  std::int64_t nearLatencyCycles = 59;
  std::int64_t farLatencyCycles = 157;
  /// What each message costs beside its bytes.
  std::int64_t messageCycles = 0;
  std::int64_t syncCycles = 118;

  std::int64_t stackBytes = 3168;
  /// Control and host exchange code that every program has.
  std::int64_t baseCodeBytes = 989;
  /// Control code for each step of the program.
  std::int64_t stepCodeBytes = 12;
  std::int64_t codeletBaseBytes = 140;
  std::int64_t instructionBytes = 8;
  /// Exchange code at each end of a message.
  std::int64_t messageCodeBytes = 8;
  std::int64_t vertexStateBytes = 28;

  double hostBytesPerSecond = 5.5e9;
  double hostLatencySeconds = 8.81e-6;

  /// One way between neighbouring chips, and what each chip on the way adds.
  double linkBytesPerSecond = 27.7e9;
  double linkLatencySeconds = 0.524e-6;
  double linkHopSeconds = 0.16e-6;
  /// Links join the chips of a rack. Between racks, a machine has one gateway each way.
  std::int64_t rackChips = 64;
  double gatewayBytesPerSecond = 12.5e9;
  double gatewayLatencySeconds = 8.81e-6;

  /// The chips of a machine share its Streaming Memory, and the bandwidth of that.
  std::int64_t machineChips = 4;
  std::int64_t streamingBytes = 274877906944;
  double machineStreamingBytesPerSecond = 20e9;
  /// What one chip can move.
  double streamingBytesPerSecond = 7.1e9;
  double streamingLatencySeconds = 8.81e-6;
  /// A program that streams gives one tile in this many to its transfers. 0 for none.
  std::int64_t tilesPerIoTile = 46;

  /// As `macsF16`, for bf16, for i8 and u8, and for the floats of 8 bits. Sums have 32 bits.
  std::int64_t macsBf16 = 0;
  std::int64_t macsI8 = 0;
  std::int64_t macsF8 = 0;
  /// The longest that a row stays in the matrix unit. With the rate, it limits the output channels
  /// of a pass.
  std::int64_t matrixRowCycles = 4;
  std::int64_t matrixRowCyclesF32 = 8;
  /// The rows that each worker gives the matrix unit at once. Fewer take as long.
  std::int64_t matrixRows = 1;

  /// Every pointwise function has an entry.
  std::vector<FunctionCycles> pointwiseCycles = defaultPointwiseCycles();
  /// The types that the chip has no unit for, and those that it takes one element at a time.
  std::vector<DType> emulatedTypes = {DType::I64, DType::U64, DType::BF16, DType::F64};
  std::vector<DType> scalarTypes = {DType::Bool, DType::I8,  DType::U8, DType::I16,
                                    DType::U16,  DType::I32, DType::U32};
  /// For one element, between an emulated bf16 and another float.
  double bf16ConvertCycles = 2;
  /// To load an index, test it, and move one element.
  double lookupCycles = 4;
  /// To sum across the vector at the end of a dot product, and store the sum.
  double dotFinishCycles = 2;

  /// The exchange moves aligned words. A tile rearranges anything finer for itself, and takes
  /// `shuffleCycles` for each word or element.
  std::int64_t exchangeWordBytes = 4;
  double shuffleCycles = 1;

  /// If not 0, the tiles form a mesh, and each link carries this much each way. A message then
  /// takes `nearLatencyCycles` and `meshHopCycles` for each link on its way.
  std::int64_t meshLinkBytesPerCycle = 0;
  double meshHopCycles = 1;
  /// Tiles fill the mesh row by row. 0 makes it as nearly square as it can be.
  std::int64_t meshColumns = 0;

  /// The instructions of a loop, of a plain loop body, and of a pipeline through the matrix unit.
  std::int64_t loopInstructions = 4;
  std::int64_t bodyInstructions = 16;
  std::int64_t matrixInstructions = 96;

  /// A built-in target by name, or a JSON file that overrides a base. Throws InputError.
  static Target load(const std::string &nameOrPath);
  static std::vector<std::string> names();
  std::string toJson() const;
  /// Sets a numeric field by its name in a target file. "pointwise_cycles.exp.f16" names one of a
  /// function's costs, and "pointwise_cycles.exp" both. Throws InputError.
  void set(const std::string &field, double value);
  /// Every name that `set` takes.
  static std::vector<std::string> numericFields();

  /// The GC200's.
  static std::vector<FunctionCycles> defaultPointwiseCycles();
};

} // namespace quadrel
