#include "runtime/cuda/CudaGraph.hpp"

#include "lib/cuda/Background.hpp"
#include "lib/support/Fail.hpp"
#include "runtime/cuda/Communicator.hpp"
#include "runtime/cuda/Range.hpp"
#include "runtime/cuda/TensorMaps.hpp"

#include <algorithm>
#include <array>

namespace quadrel::runtime {
namespace {

using namespace api;

constexpr std::string_view action = "build the CUDA graph";

const cuda::Source &conditionKernel() {
  static const cuda::Source source{"setCondition", R"(
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);
extern "C" __global__ void setCondition(u64 handle, const bool *condition, bool wanted) {
  awaitInputs();
  cudaGraphSetConditional(handle, *condition == wanted);
}
)"};
  return source;
}

Owned newGraph() {
  Handle graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), action);
  return {graph, driver().cuGraphDestroy};
}

bool isKernel(Handle node) {
  int type = 0;
  check(driver().cuGraphNodeGetType(node, &type), action);
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

/// A kernel's arguments at the site's present addresses.
class Arguments {
public:
  Arguments(Site &site, const cuda::KernelLaunch &kernel) {
    for (const cuda::Address &pointer : kernel.pointers)
      pointers_.push_back(site.addresses.of(pointer));
    for (const cuda::TensorMap &map : kernel.maps)
      maps_.push_back(encode(map, site.addresses));
    parameters_.push_back(pointers_.data());
    for (TensorMap &map : maps_)
      parameters_.push_back(&map);
    if (kernel.prefetch && kernel.prefetch->bytes > 0)
      prefetch_ = {site.addresses.of({kernel.prefetch->weight}),
                   static_cast<uint64_t>(kernel.prefetch->bytes)};
    if (kernel.prefetch)
      parameters_.push_back(prefetch_.data());
    params = {.func =
                  site.kernels.function(site.program.sources[kernel.source], kernel.sharedBytes),
              .gridDimX = static_cast<unsigned>(kernel.blocks),
              .blockDimX = static_cast<unsigned>(kernel.threads),
              .sharedMemBytes = static_cast<unsigned>(kernel.sharedBytes),
              .kernelParams = parameters_.data()};
  }
  Arguments(const Arguments &) = delete;
  Arguments &operator=(const Arguments &) = delete;
  ~Arguments() = default;

  KernelNodeParams params;

private:
  std::vector<DevicePointer> pointers_;
  std::vector<TensorMap> maps_;
  std::array<uint64_t, 2> prefetch_{};
  std::vector<void *> parameters_;
};

std::set<cuda::BufferId> portsOf(const cuda::Program &program) {
  std::set<cuda::BufferId> buffers;
  for (const auto *ports : {&program.inputs, &program.outputs})
    for (const cuda::Port &port : *ports)
      if (port.address)
        buffers.insert(port.address->buffer);
  return buffers;
}

/// Adds nodes to one graph. Each method takes the nodes to wait for, and returns its last ones.
class Builder {
public:
  using Nodes = std::vector<Handle>;

  /// The graph is the program's own, the body of a branch or a loop, or one that a caller captures.
  enum class Kind : std::uint8_t { Own, Body, Callers };

  /// The first steps follow the nodes of `entry`.
  Builder(Site &site, const GraphRecipe &recipe, Handle graph, CudaGraph::Nodes &kept,
          Kind kind = Kind::Own, Nodes entry = {})
      : site_(site), recipe_(recipe), graph_(graph), kept_(kept), kind_(kind),
        entry_(std::move(entry)) {}

  Nodes add(const cuda::Block &block) {
    // Uploads overlap kernels only as branches.
    const bool branches =
        kind_ != Kind::Body && (recipe_.branches || site_.program.arrangement.hostBytes > 0);
    std::vector<Nodes> ends;
    std::vector<bool> isFollowed(block.size());
    for (const cuda::Step &step : block) {
      Nodes after;
      const auto follow = [&](size_t earlier) {
        join(after, ends[earlier]);
        isFollowed[earlier] = true;
      };
      if (branches)
        std::ranges::for_each(step.after, follow);
      else if (!ends.empty())
        follow(ends.size() - 1);
      if (after.empty())
        after = entry_;
      if (recipe_.skipsControl && !std::holds_alternative<cuda::Task>(step.action))
        ends.push_back(after);
      else
        ends.push_back(std::visit([&](const auto &what) { return add(what, after); }, step.action));
    }
    Nodes last = block.empty() ? entry_ : Nodes();
    for (size_t i = 0; i < ends.size(); ++i)
      if (!isFollowed[i])
        join(last, ends[i]);
    return last;
  }

  Nodes add(const cuda::Task &task, Nodes after) {
    const Range range(task.name.c_str());
    const Choice &choice = recipe_.choiceOf(task);
    isInBackground_ = task.isBackground;
    for (const cuda::Launch &launch : task.candidates[choice.candidate].launches) {
      const auto *kernel = std::get_if<cuda::KernelLaunch>(&launch);
      after = kernel != nullptr ? add(*kernel, after) : capture(launch, *choice.plan, after);
      keep(launch, after);
    }
    if (recipe_.observe)
      for (Handle node : allNodes())
        if (observed_.insert(node).second && isKernel(node))
          recipe_.observe(task, node);
    return after;
  }

  void countKernels() const { kept_.kernelCount += std::ranges::count_if(allNodes(), isKernel); }

private:
  Nodes allNodes() const {
    size_t count = 0;
    check(driver().cuGraphGetNodes(graph_, nullptr, &count), action);
    Nodes nodes(count);
    if (count > 0)
      check(driver().cuGraphGetNodes(graph_, nodes.data(), &count), action);
    return nodes;
  }

  void keep(const cuda::Launch &launch, const Nodes &nodes) const {
    const auto *kernel = std::get_if<cuda::KernelLaunch>(&launch);
    std::vector<std::pair<cuda::BufferId, DevicePointer>> ports;
    for (const cuda::BufferId buffer : buffersOf(launch))
      if (kernel == nullptr || kind_ == Kind::Body)
        kept_.fixed.insert(buffer);
      else if (ports_.contains(buffer))
        ports.emplace_back(buffer, site_.addresses.buffers[buffer]);
    if (!ports.empty())
      kept_.movable.push_back({nodes.front(), kernel, std::move(ports)});
  }

  static void join(Nodes &nodes, const Nodes &more) {
    for (Handle node : more)
      if (std::ranges::count(nodes, node) == 0)
        nodes.push_back(node);
  }

  Nodes add(const KernelNodeParams &params, const Nodes &after) {
    Handle node = nullptr;
    check(driver().cuGraphAddKernelNode_v2(&node, graph_, nullptr, 0, &params), action);
    if (hasBackground_ && !isInBackground_) {
      constexpr PriorityAttribute urgent{.priority = -1};
      check(driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &urgent),
            action);
    }
    const bool overlaps = site_.program.gpu.arch >= 90 && kind_ != Kind::Body && after != entry_ &&
                          std::ranges::all_of(after, isKernel);
    EdgeData edge;
    if (overlaps)
      edge = {.fromPort = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
              .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    for (Handle earlier : after)
      check(driver().cuGraphAddDependencies_v2(graph_, &earlier, &node, &edge, 1), action);
    return {node};
  }

  Nodes add(const cuda::KernelLaunch &kernel, const Nodes &after) {
    return add(Arguments(site_, kernel).params, after);
  }

  /// The nodes of what `enqueue` adds to the site's stream.
  Nodes capture(const Nodes &after, const std::function<void(Handle)> &enqueue) const {
    if (kind_ != Kind::Callers)
      return captureInto(graph_, after, enqueue);
    // A graph takes one capture at a time, and the caller's is under way.
    const Owned child = newGraph();
    captureInto(child.get(), {}, enqueue);
    Handle node = nullptr;
    check(driver().cuGraphAddChildGraphNode(&node, graph_, after.data(), after.size(), child.get()),
          action);
    return {node};
  }

  Nodes captureInto(Handle graph, const Nodes &after,
                    const std::function<void(Handle)> &enqueue) const {
    Handle stream = site_.stream.handle();
    check(driver().cuStreamBeginCaptureToGraph(stream, graph, after.data(), nullptr, after.size(),
                                               CU_STREAM_CAPTURE_MODE_RELAXED),
          action);
    Nodes ends;
    try {
      enqueue(stream);
      ends = site_.stream.capturePoint().nodes;
    } catch (const Error &) {
      driver().cuStreamEndCapture(stream, &graph);
      throw;
    }
    check(driver().cuStreamEndCapture(stream, &graph), action);
    return ends;
  }

  Nodes capture(const cuda::Launch &call, const LibraryPlan &plan, Nodes after) {
    if (plan.workspaceBytes() > 0)
      join(after, workspaceUsers_);
    Nodes ends = capture(after, [&](Handle) {
      if (!plan.enqueue(call, recipe_.workspace))
        fail<DeviceError>("cannot {}: cuBLASLt or cuDNN refused a call", action);
    });
    if (plan.workspaceBytes() > 0)
      workspaceUsers_ = ends;
    return ends;
  }

  Nodes add(const cuda::Transfer &transfer, const Nodes &after) {
    const Addresses &at = site_.addresses;
    kept_.fixed.insert({transfer.from, transfer.to});
    Nodes ends = capture(after, [&](Handle stream) {
      if (transfer.kind != cuda::Transfer::Kind::Upload)
        return site_.communicator->enqueue(transfer, at, stream);
      check(driver().cuMemcpyHtoDAsync_v2(at.of({transfer.to}), asPointer(at.of({transfer.from})),
                                          site_.program.buffers[transfer.to].byteSize(), stream),
            action);
    });
    observed_.insert(ends.begin(), ends.end());
    return ends;
  }

  uint64_t newCondition() const {
    uint64_t handle = 0;
    check(driver().cuGraphConditionalHandleCreate(&handle, graph_, site_.context, 0, 0), action);
    return handle;
  }

  Nodes setCondition(uint64_t handle, cuda::Address condition, bool wanted, const Nodes &after) {
    kept_.fixed.insert(condition.buffer);
    DevicePointer address = site_.addresses.of(condition);
    std::array<void *, 3> parameters{&handle, &address, &wanted};
    return add(KernelNodeParams{.func = site_.kernels.function(conditionKernel()),
                                .kernelParams = parameters.data()},
               after);
  }

  /// A loop sets its condition again at the end of its body.
  Nodes addBody(const cuda::Block &block, cuda::Address condition, bool wanted, int type,
                Nodes after) {
    ConditionalNodeParams params{.handle = newCondition(), .type = type, .ctx = site_.context};
    after = setCondition(params.handle, condition, wanted, after);
    observed_.insert(after.front());
    Handle node = nullptr;
    check(driver().cuGraphAddNode_v2(&node, graph_, after.data(), nullptr, after.size(), &params),
          action);
    Builder body(site_, recipe_, params.bodies[0], kept_, Kind::Body);
    const Nodes ends = body.add(block);
    if (type == CU_GRAPH_COND_TYPE_WHILE)
      body.setCondition(params.handle, condition, wanted, ends);
    body.countKernels();
    return {node};
  }

  Nodes add(const cuda::Branch &branch, Nodes after) {
    if (!branch.thenBlock.empty())
      after = addBody(branch.thenBlock, branch.condition, true, CU_GRAPH_COND_TYPE_IF, after);
    if (!branch.elseBlock.empty())
      after = addBody(branch.elseBlock, branch.condition, false, CU_GRAPH_COND_TYPE_IF, after);
    return after;
  }

  Nodes add(const cuda::Loop &loop, const Nodes &after) {
    return addBody(loop.body, loop.condition, true, CU_GRAPH_COND_TYPE_WHILE, after);
  }

  Site &site_;
  const GraphRecipe &recipe_;
  Handle graph_;
  CudaGraph::Nodes &kept_;
  Kind kind_;
  Nodes entry_;
  /// The nodes of a body are never updated.
  std::set<cuda::BufferId> ports_ =
      kind_ == Kind::Body ? std::set<cuda::BufferId>() : portsOf(site_.program);
  Nodes workspaceUsers_;
  bool hasBackground_ = hasBackground(site_.program);
  /// Of the task that is being added.
  bool isInBackground_ = false;
  std::set<Handle> observed_;
};

} // namespace

CudaGraph::CudaGraph(Site &site, const cuda::Block &block, const GraphRecipe &recipe)
    : site_(&site), graph_(newGraph()) {
  Builder builder(site, recipe, graph_.get(), nodes_);
  builder.add(block);
  builder.countKernels();
  instantiate();
}

CudaGraph::CudaGraph(Site &site, const cuda::Task &task, int64_t times, const GraphRecipe &recipe)
    : site_(&site), graph_(newGraph()) {
  Builder builder(site, recipe, graph_.get(), nodes_);
  Builder::Nodes last;
  for (int64_t i = 0; i < times; ++i)
    last = builder.add(task, last);
  instantiate();
}

void CudaGraph::instantiate() {
  Handle executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(
            &executable, graph_.get(),
            hasBackground(site_->program) ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0),
        "instantiate the CUDA graph");
  executable_ = {executable, driver().cuGraphExecDestroy};
}

void CudaGraph::followAddresses() {
  const std::vector<DevicePointer> &addresses = site_->addresses.buffers;
  for (Nodes::Movable &kernel : nodes_.movable) {
    if (std::ranges::all_of(kernel.ports,
                            [&](const auto &port) { return addresses[port.first] == port.second; }))
      continue;
    const Arguments arguments(*site_, *kernel.launch);
    check(driver().cuGraphExecKernelNodeSetParams_v2(executable_.get(), kernel.node,
                                                     &arguments.params),
          "update the CUDA graph");
    for (auto &[buffer, address] : kernel.ports)
      address = addresses[buffer];
  }
}

void CudaGraph::launch(const Stream &stream) const {
  check(driver().cuGraphLaunch(executable_.get(), stream.handle()), "launch the CUDA graph");
}

void addToCapture(Site &site, const cuda::Block &block, const GraphRecipe &recipe,
                  const Stream &stream) {
  const Stream::CapturePoint point = stream.capturePoint();
  CudaGraph::Nodes unused;
  Builder::Nodes last =
      Builder(site, recipe, point.graph, unused, Builder::Kind::Callers, point.nodes).add(block);
  check(driver().cuStreamUpdateCaptureDependencies_v2(
            stream.handle(), last.data(), nullptr, last.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES),
        action);
}

} // namespace quadrel::runtime
