// The fused program as plain data: what the graph dialect hands to the tile planner and to the CUDA
// generator. Every tensor is a dense row-major buffer, written once. Reshapes, transposes,
// broadcasts and slices have become the views through which kernels read. No tensor is empty.
#pragma once

#include "compiler/kernel/View.hpp"
#include "lib/ir/Module.hpp"

namespace quadrel::compiler {

/// An index into KernelProgram::tensors.
using TensorId = std::int32_t;

struct TensorInfo {
  /// A kernel's results have the kernel's `shape`.
  TensorType type;
  /// For people: the weight's or the input's name, or the source node that made it.
  std::string name;
  /// Set for a weight: its value in KernelProgram::preparation.
  std::optional<ir::ValueId> prepared;
  /// If set, this tensor takes over the memory of that one, which has the same type of element and
  /// as many, and which no later step reads. It is never an Input or a Resident parameter, nor a
  /// weight. There are four cases:
  ///
  /// - The result of a Scatter with no fused work reuses its data, of which it writes only the
  ///   elements that it updates. Its indices and updates lie elsewhere.
  /// - Another kernel's result reuses a mutable parameter, a loop's carried tensor, or what the
  ///   result of the branch around it reuses. The kernel reads that tensor, if at all, only as a
  ///   contiguous extra.
  /// - A loop's carried tensor reuses its initial value.
  /// - A branch's result reuses a tensor from before the branch, which its blocks may still read.
  ///
  /// A copy between a tensor and one that shares its memory, as of a yield or an output, is
  /// skipped. The copies that are left at the end of a block read no memory that any of them
  /// writes, so they may run in any order. A back end that ignores `reuses` gets the same values.
  std::optional<TensorId> reuses;
};

struct Operand {
  TensorId tensor = -1;
  View view;
};

/// One step of a scalar body.
struct Instruction {
  enum class Kind : std::uint8_t {
    /// The anchor's element. Where a back end has merged anchors, operands[0] says which one's.
    Anchor,
    /// The element of Kernel::extras[operands[0]].
    Extra,
    Literal,
    /// `op` on the earlier instructions in `operands`.
    Apply,
  };
  Kind kind = Kind::Anchor;
  DType type = DType::F32;
  ir::Pointwise op = ir::Pointwise::Add;
  std::vector<std::int32_t> operands;
  Scalar literal;

  auto operator<=>(const Instruction &) const = default;
};

/// Pointwise work on one element. Values of f16 and bf16, the anchor's among them, are carried in
/// f32: they are rounded only by a Convert to their type, before a Bitcast, and when stored.
struct ScalarBody {
  std::vector<Instruction> instructions;
  /// For each of Kernel::results, the instruction that it stores.
  std::vector<std::int32_t> results;

  auto operator<=>(const ScalarBody &) const = default;
};

/// No anchor: the kernel is its body alone, over a shape of rank 1 or more.
struct Elementwise {};

/// Pad and Concat: input i is placed at origins[i], and `fill` covers the rest, if there is any.
struct Assemble {
  std::vector<Axes> origins;
  std::optional<Scalar> fill;
};

/// A call between the processes that each run one part of a sharded program. It has no fused work.
/// Its input is the whole of a tensor, and is missing where this process only receives. Its result
/// lies in memory of its own, and that of a Send holds nothing. Such calls keep their order.
///
/// Replicas on tiles all run one program, and call within groups of G whose numbers are `peer`
/// apart. The result is [A, G, C], and has what member j sent at index j. An AllGather sends
/// [A, 1, C] to every member, and an AllToAll sends index j of [A, G, C] to member j.
struct Communicate {
  enum class Kind : std::uint8_t { AllReduce, AllGather, Broadcast, Send, Receive, AllToAll };
  Kind kind = Kind::AllReduce;
  /// The other process, or the root of a broadcast.
  int64_t peer = 0;
};

/// What a kernel computes before its body. The ops mean what Primitives.hpp says, on these shapes.
/// `axis` and `axes` are always 1.
///
///   Contract           [B, M, K], [B, K, N]            -> [B, M, N]
///   PackedContract     [M, K] and the packed matrix    -> [M, N]
///   GatherContract, Convolve, Pool, Attention             as the primitives
///   Reduce, ArgReduce  [A, R, C]                       -> [A, 1, C]; Mean is a Sum and a multiply
///   Scan, Sort         [A, R, C]                       -> [A, R, C]
///   Gather             [A, V, C], [A, I, C]            -> [A, I, C]
///   Scatter            [A, V, C], [A, I, C], [A, I, C] -> [A, V, C]
///   Softmax, Norm      [A, R]                          -> [A, R]
///   NormGradient       [A, R], [A, R]                  -> [A, R]
///   the other gradients                                   as the composites
using Anchor =
    std::variant<Elementwise, Assemble, ir::Contract, ir::Convolve, ir::Pool, ir::Reduce,
                 ir::ArgReduce, ir::Scan, ir::Sort, ir::Gather, ir::Scatter, ir::Softmax, ir::Norm,
                 ir::PackedContract, ir::GatherContract, ir::Attention, ir::WeightGradient,
                 ir::PoolGradient, ir::NormGradient, ir::AttentionGradient, Communicate>;

/// An anchor op, then pointwise work on each element of its result.
struct Kernel {
  Anchor anchor;
  std::vector<Operand> inputs;
  /// The shape of the anchor's result, of the views in `extras`, and of every result.
  Shape shape;
  /// The type of the anchor's result.
  DType anchorType = DType::F32;
  std::vector<Operand> extras;
  /// With nothing fused, it stores the anchor's element.
  ScalarBody body;
  std::vector<TensorId> results;
  /// The model's nodes that it came from, the anchor's first.
  std::vector<std::string> sources;
  /// Set only where BackEndTraits asks for products of 8 bits: what the bytes of each input of a
  /// Contract or a Convolve mean. Integers are summed in i32. Floats of 8 bits come as u8, and are
  /// summed in f32.
  std::vector<DType> encodings;
  /// Set only in a step of training on a GPU. The last so many results are not stored element by
  /// element. Each is f32 [parts, the last axis], whose rows add up to its value's column sums.
  int64_t summedResults = 0;
};

struct Branch;
struct Loop;
using Step = std::variant<Kernel, Branch, Loop>;

/// Steps in order. They may read the tensors of enclosing blocks.
struct Block {
  std::vector<Step> steps;
  /// Each has the shape of the tensor that receives it.
  std::vector<Operand> yields;
};

/// Runs one block, and copies its yields to `results`.
struct Branch {
  /// One bool.
  Operand condition;
  Block thenBlock;
  Block elseBlock;
  std::vector<TensorId> results;
  std::vector<std::string> sources;
};

/// Copies `initial` to `carried`; then, while carried[0] is true, runs the body and copies its
/// yields to `carried`, all at once. Later steps read the loop's results from `carried`.
struct Loop {
  std::vector<Operand> initial;
  std::vector<TensorId> carried;
  Block body;
  int64_t assumedTrips = 1;
  std::vector<std::string> sources;
};

/// An input or an output of the program.
struct Port {
  std::string name;
  TensorType type;
  /// None if the type is empty, or for an input that nothing reads. An input's view is contiguous.
  /// An output may be any view of any tensor: an input, a weight, or a mutable parameter's new
  /// value.
  std::optional<Operand> operand;
  /// For an input.
  ir::ParameterRole role = ir::ParameterRole::Input;
  /// For an output: the input, a mutable one, that it overwrites.
  std::optional<int64_t> overwrites;
};

struct KernelProgram {
  std::vector<TensorInfo> tensors;
  /// Arithmetic on weights, which runs at load. It has no parameters, and a back end may add to it.
  std::shared_ptr<ir::Function> preparation;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// It yields nothing.
  Block main;
};

} // namespace quadrel::compiler
