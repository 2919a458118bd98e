#include "poplar/compiler/Compile.hpp"

#include "lib/support/Fail.hpp"
#include "poplar/compiler/Control.hpp"

namespace quadrel::mapped {
namespace {

void requireRemoteBuffersFit(const Graph &graph) {
  const Target &target = graph.target;
  const int64_t room =
      target.streamingBytes * ceilDiv(target.devices * graph.replicas, target.machineChips);
  int64_t bytes = 0;
  for (const Channel &buffer : graph.remoteBuffers) {
    bytes += graph.replicas * buffer.rows * buffer.rowBytes();
    if (bytes > room)
      fail<DoesNotFit>("remote buffer '{}' does not fit: with it they take {} bytes, and {} has "
                       "{} of Streaming Memory",
                       buffer.name, bytes, target.name, room);
  }
}

class Compiler {
public:
  Compiler(const Graph &graph, const std::vector<NodePtr> &programs, const CompileOptions &options)
      : graph_(graph), programs_(programs), options_(options) {}

  Executable run() {
    requireRemoteBuffersFit(graph_);
    result_ = {.programs = std::ssize(programs_),
               .replicas = graph_.replicas,
               .traps = options_.traps,
               .streams = graph_.streams,
               .remoteBuffers = graph_.remoteBuffers};
    gatherInitialValues();
    result_.forTiles = lower(nullptr);
    if (options_.gpu)
      result_.forGpu = lower(&*options_.gpu);
    finishCode();
    return std::move(result_);
  }

private:
  DeviceProgram lower(const cuda::Gpu *gpu) {
    Schedule scheduled = schedule(graph_, programs_, gpu != nullptr);
    result_.countsCycles = scheduled.countsCycles;
    if (!vertices_ && !scheduled.classes.empty()) {
      classes_ = scheduled.classes;
      vertices_.emplace(graph_, classes_);
    }
    const std::map<Index, Lifetime> lifetimes = lifetimesOf(graph_, scheduled);
    if (gpu == nullptr)
      claimHomes(graph_, lifetimes, scheduled);
    Memory memory(graph_, scheduled, lifetimes);
    Assembler assembler(graph_, graph_.target.tiles * (gpu != nullptr ? graph_.target.devices : 1));
    Statements statements(graph_, scheduled, memory, assembler, vertices_ ? &*vertices_ : nullptr,
                          {gpu, options_.generateCode && !options_.gpu,
                           gpu == nullptr && (graph_.traps || options_.traps.any())});
    std::vector<ChipSteps> entries = lowerControl(graph_, scheduled, statements, assembler);

    DeviceProgram program = initialPortsOf(memory, assembler);
    for (const auto &[name, view] : graph_.hostWrites)
      program.hostWrites[name] = statements.portOf(view, false);
    for (const auto &[name, view] : graph_.hostReads)
      program.hostReads[name] = statements.portOf(view, true);
    std::vector<tile::Mapping> mappings = memory.mappings(assembler.chipTiles());
    for (tile::Mapping &mapping : mappings)
      mapping.code = code_;
    assembler.finish(std::move(entries), std::move(mappings), program);
    return program;
  }

  void gatherInitialValues() {
    std::vector<std::byte> &bytes = result_.initialBytes;
    for (Index index = 0; index < std::ssize(graph_.variables); ++index) {
      const auto given = options_.initialValues.find(index);
      const std::vector<std::byte> &initial =
          given != options_.initialValues.end() ? given->second : graph_.variables[index].initial;
      if (initial.empty() || !options_.generateCode)
        continue;
      bytes.resize(roundUp(std::ssize(bytes), 8));
      initialOffsets_.emplace_back(index, std::ssize(bytes));
      bytes.insert(bytes.end(), initial.begin(), initial.end());
    }
  }

  DeviceProgram initialPortsOf(const Memory &memory, const Assembler &assembler) const {
    std::vector<ByteMove> moves;
    for (const auto &[variable, offset] : initialOffsets_)
      for (ByteMove move : memory.load(variable)) {
        move.from += offset;
        moves.push_back(move);
      }
    DeviceProgram ports{
        .initial = assembler.portOf(moves, {DType::U8, {std::ssize(result_.initialBytes)}})};
    for (Index index = 0; index < std::ssize(graph_.variables); ++index)
      if (graph_.variables[index].isReplicaIndex)
        ports.replicaIndices.push_back(assembler.portOf(memory.load(index), {DType::U32, {}}));
    return ports;
  }

  void finishCode() {
    std::vector<VertexClass> classes = graph_.classes;
    for (const Index index : classes_) {
      const auto [codeBytes, stackBytes] = vertices_->sizeOf(index);
      classes[index].codeBytes = codeBytes;
      classes[index].stackBytes = stackBytes;
    }
    if (vertices_ && options_.generateCode)
      *code_ = options_.gpu ? vertices_->generateForGpu() : vertices_->generateForHost();
    code_->classes = std::move(classes);
  }

  const Graph &graph_;
  const std::vector<NodePtr> &programs_;
  const CompileOptions &options_;
  /// Those of the vertices that run.
  std::set<Index> classes_;
  std::optional<vertex::VertexProgram> vertices_;
  std::shared_ptr<tile::VertexCode> code_ = std::make_shared<tile::VertexCode>();
  /// Each variable with an initial value, and where that is in Executable::initialBytes.
  std::vector<std::pair<Index, int64_t>> initialOffsets_;
  Executable result_;
};

} // namespace

Executable compile(const Graph &graph, const std::vector<NodePtr> &programs,
                   const CompileOptions &options) {
  return Compiler(graph, programs, options).run();
}

} // namespace quadrel::mapped
