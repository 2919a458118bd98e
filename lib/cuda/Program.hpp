// A program compiled for a GPU, as plain data: tasks over buffers. Each task has candidates that
// compute the same thing, and the runtime chooses among them.
#pragma once

#include "lib/cuda/Gpu.hpp"
#include "lib/cuda/Preparation.hpp"
#include "lib/ir/Module.hpp"

namespace quadrel::cuda {

/// An index into Program::buffers.
using BufferId = std::int32_t;

struct Buffer {
  DType type = DType::F32;
  /// In elements.
  int64_t size = 0;
  /// Set for a weight: its value in Program::preparation.
  std::optional<ir::ValueId> prepared;
  /// Where it lies in the arena, in bytes, if it lies there.
  int64_t offset = 0;
  /// Whether a weight lies in the host's pinned memory, which the GPU can read too.
  bool isOnHost = false;
  /// A resident or mutable parameter lies in the memory that is bound to it.
  ir::ParameterRole role = ir::ParameterRole::Input;

  bool isBound() const { return role != ir::ParameterRole::Input; }
  bool isInArena() const { return !prepared && !isBound(); }
  int64_t byteSize() const { return size * sizeOf(type); }
};

/// An element of a buffer.
struct Address {
  BufferId buffer = -1;
  int64_t offset = 0;
};

/// A tensor that a library or the copy engine reads. Strides count elements, and the last is 1.
struct Strided {
  Address address;
  Shape shape;
  Axes strides;
};

/// How Hopper's copy engine reads a tensor: in rows of 128 bytes of its last axis.
struct TensorMap {
  Strided tensor;
  /// What one copy takes of each other axis. With a window, the tensor is [N, H, W, C], and this is
  /// the one number of successive places of the window.
  Shape box;
  std::vector<ir::Window> window;
  /// Whether f32 arrives with all of its bits. Otherwise the engine rounds it to TF32.
  bool keepsF32 = false;
};

/// The start of a weight that a later kernel reads, to be brought into the L2 cache meanwhile.
struct Prefetch {
  BufferId weight = -1;
  int64_t bytes = 0;
};

/// A generated kernel. Its parameters are one struct of pointers, then each map, and then the
/// address and the size of its prefetch, if it takes one.
struct KernelLaunch {
  /// An index into Program::sources.
  std::int32_t source = -1;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t sharedBytes = 0;
  std::vector<Address> pointers;
  std::vector<TensorMap> maps;
  std::optional<Prefetch> prefetch;
};

enum class Activation : std::uint8_t { None, Relu, GeluTanh };

/// The end of a library call: result = activation(product + residual + bias). All three are dense,
/// and the bias runs along the last axis.
struct Epilogue {
  BufferId result = -1;
  std::optional<Address> residual;
  std::optional<Address> bias;
  Activation activation = Activation::None;
};

/// cuBLASLt: [B, M, K] by [B, N, K].
struct MatmulCall {
  Strided lhs;
  Strided rhs;
  Epilogue epilogue;
  bool tf32 = false;
  /// The right operand is [B, K, N] instead.
  bool rhsIsDepthMajor = false;
  /// The left operand is [B, K, M] instead.
  bool lhsIsDepthMajor = false;
};

/// cuDNN, on the shapes of ir::Convolve with two or three spatial axes.
struct ConvolutionCall {
  Strided input;
  Strided weights;
  std::vector<ir::Window> window;
  Shape resultShape;
  Epilogue epilogue;
  bool tf32 = false;
  /// Set for an ir::WeightGradient. `weights.address` then holds the cotangent, of `resultShape`,
  /// and the result has the shape of the weights. Nothing is fused.
  bool givesWeights = false;
};

/// cuDNN, on the shapes of ir::Attention with no bias and no mask.
struct AttentionCall {
  Strided queries;
  Strided keys;
  Strided values;
  BufferId result = -1;
  double scale = 1;
};

using Launch = std::variant<KernelLaunch, MatmulCall, ConvolutionCall, AttentionCall>;

/// Every buffer that a launch reads or writes.
std::vector<BufferId> buffersOf(const Launch &launch);

/// One way to do a task: launches in order, of which only the first may be a library call.
struct Candidate {
  std::string name;
  std::vector<Launch> launches;
};

struct Task {
  /// For people: the kind of work, its sizes and the node that it came from.
  std::string name;
  /// The first is the best guess. The last is the plainest, and the others are checked against it.
  std::vector<Candidate> candidates;
  std::vector<BufferId> inputs;
  /// One that is among the inputs too is updated in place.
  std::vector<BufferId> results;
  /// The relative error that a right candidate stays within.
  double tolerance = 0;
  /// The model's nodes that it came from, the anchor's first.
  std::vector<std::string> sources;
  /// Twice its multiply-adds, if it is a product or an attention.
  int64_t flops = 0;
  /// An attention's lengths. Tuning sets them to 0, which stands for all the keys.
  std::optional<BufferId> lengths;
  /// Whether it may run beside the steps that follow it, which then get the GPU first.
  bool isBackground = false;
};

struct Step;
using Block = std::vector<Step>;

/// `condition` is one bool.
struct Branch {
  Address condition;
  Block thenBlock;
  Block elseBlock;
};

/// Runs the body for as long as `condition` is true.
struct Loop {
  Address condition;
  Block body;
};

/// Moves a whole buffer: from the host, or through NCCL between the GPUs of a job's ranks. It is
/// never within a branch or a loop.
struct Transfer {
  enum class Kind : std::uint8_t { Upload, AllReduce, AllGather, Broadcast, Send, Receive };
  Kind kind = Kind::Upload;
  /// -1 if this rank only receives.
  BufferId from = -1;
  /// A send leaves it untouched.
  BufferId to = -1;
  /// The other rank, or the root of a broadcast.
  int64_t peer = 0;
};

struct Step {
  std::variant<Task, Branch, Loop, Transfer> action;
  /// The earlier steps of its block that it waits for, in ascending order: those that write what it
  /// reads, and those that use memory that it overwrites. None follows from the others.
  std::vector<std::int32_t> after;
};

/// Visits tasks in order, those of branches and loops included.
void forEachTask(const Block &block, const std::function<void(const Task &)> &visit);

struct Port {
  std::string name;
  TensorType type;
  /// The first of its consecutive elements; none if it is empty, or an input that nothing reads.
  std::optional<Address> address;
  /// An output that overwrites a mutable parameter has that role, and that parameter's address.
  ir::ParameterRole role = ir::ParameterRole::Input;

  bool isBound() const { return role != ir::ParameterRole::Input; }
};

/// CUDA C++ that follows Program::prelude, and defines one kernel.
struct Source {
  /// The kernel's name, which ends in a hash of the text.
  std::string name;
  std::string text;
};

/// How the whole model is laid out.
struct Arrangement {
  /// "pipeline", "tensor" or "data"; empty for one shard.
  std::string sharding;
  int64_t shards = 1;
  int64_t microBatches = 0;
  /// The weights of this rank that stay in the host's memory.
  int64_t hostBytes = 0;
};

struct Program {
  Arrangement arrangement;
  Gpu gpu;
  std::string prelude;
  std::vector<Source> sources;
  std::vector<Buffer> buffers;
  int64_t arenaBytes = 0;
  std::shared_ptr<const ir::Function> preparation;
  /// How the values of `preparation` that are weights are made. One that has no entry is uploaded
  /// as the host has it.
  std::map<ir::ValueId, Preparation> preparations;
  /// The kernel of their jobs, if there are any.
  std::optional<Source> preparer;
  /// Whether tuning may choose only candidates that give the bits of the first, so that results are
  /// the same in every process.
  bool isReproducible = false;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Block main;
};

/// The weights that a run needs, in order of their numbers.
std::vector<BufferId> weightsOf(const Program &program);

/// One translation unit: the tasks as comments, then the kernels of their first candidates.
std::string toString(const Program &program);

} // namespace quadrel::cuda
