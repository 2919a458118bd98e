// The GPU's sharding, with no GPU: each rank's program runs in an interpreter on a thread of its
// own, and transfers block as NCCL's may, so a wrong order fails too.

#include "compiler/cuda/shard/Place.hpp"
#include "compiler/graph/Frontend.hpp"
#include "compiler/shard/Batch.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "tests/support/TrainingCases.hpp"
#include "tests/unit/devices/Interpreter.hpp"
#include "tests/unit/devices/suite/Backends.hpp"
#include "tests/unit/devices/suite/Cases.hpp"
#include "tests/unit/devices/suite/HostBuffer.hpp"

#include <gtest/gtest.h>

#include <condition_variable>
#include <future>

namespace quadrel::test {
namespace {

using namespace compiler;
using Kind = Communicate::Kind;

class Network {
public:
  explicit Network(int64_t ranks) : ranks_(ranks) {}

  Array carry(int64_t rank, const Communicate &transfer, const Array &from, const TensorType &to) {
    if (transfer.kind == Kind::Send) {
      send(rank, transfer.peer, {transfer.kind, from});
      return {to.dtype, to.shape};
    }
    Array result;
    if (transfer.kind == Kind::Receive)
      result = receive(transfer.peer, rank, Kind::Send);
    else
      result = combine(transfer, gather(rank, {transfer.kind, from}));
    if (result.type() != to.dtype || result.size() != to.size())
      fail<Error>("the ends of a transfer differ in size");
    return result.viewAs(to.dtype, to.shape);
  }

private:
  using Message = std::pair<Kind, Array>;

  void await(std::unique_lock<std::mutex> &lock, const std::function<bool()> &isReady) {
    changed_.notify_all();
    if (!changed_.wait_for(lock, std::chrono::seconds(60), isReady))
      fail<Error>("the ranks wait for each other");
  }

  void send(int64_t from, int64_t to, const Message &message) {
    std::unique_lock lock(mutex_);
    wires_[{from, to}] = message;
    await(lock, [&] { return !wires_.contains({from, to}); });
  }

  Array receive(int64_t from, int64_t to, Kind kind) {
    std::unique_lock lock(mutex_);
    await(lock, [&] { return wires_.contains({from, to}); });
    const Message message = wires_.extract({from, to}).mapped();
    changed_.notify_all();
    if (message.first != kind)
      fail<Error>("the ranks make different calls");
    return message.second;
  }

  std::vector<Array> gather(int64_t rank, const Message &own) {
    std::vector<Array> all;
    for (int64_t from = 0; from < ranks_; ++from) {
      for (int64_t to = 0; from == rank && to < ranks_; ++to)
        if (to != rank)
          send(from, to, own);
      all.push_back(from == rank ? own.second : receive(from, rank, own.first));
    }
    return all;
  }

  static Array combine(const Communicate &transfer, const std::vector<Array> &all) {
    if (transfer.kind == Kind::Broadcast)
      return all[transfer.peer];
    ir::Function function;
    std::vector<ir::Value> rows;
    rows.reserve(all.size());
    for (const Array &array : all)
      rows.push_back(ir::constant(function, array.viewAs(array.type(), {1, array.size()})));
    const ir::Value stacked = ir::concat(rows, 0);
    const bool sums = transfer.kind == Kind::AllReduce;
    return ir::evaluateConstant(function,
                                (sums ? ir::reduce(ir::Combine::Sum, stacked, {0}) : stacked).id)
        .clone();
  }

  int64_t ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int64_t, int64_t>, Message> wires_;
};

/// Each rank has all of it.
class ReplicatedBuffer final : public runtime::Buffer {
public:
  ReplicatedBuffer(const TensorType &type, int64_t ranks) : Buffer(type), copies(ranks) {
    std::ranges::generate(copies, [&] { return HostBuffer::allocate(type); });
  }

  void write(const Array &array) override {
    for (const auto &copy : copies)
      copy->write(array);
  }

  Array read() const override {
    Array first = copies.front()->read();
    for (const auto &copy : copies)
      if (bytesOf(copy->read()) != bytesOf(first))
        fail<Error>("the ranks' buffers differ");
    return first;
  }

  std::vector<std::shared_ptr<runtime::Buffer>> copies;
};

class Job final : public runtime::Executable {
public:
  Job(const KernelProgram &whole, Placement placement,
      const std::optional<ir::TrainingStep> &training = {})
      : network_(placement.ranks) {
    if (placement.shard == Shard::Data && batchRowsOf(taskTensorsOf(whole)) < placement.shards)
      placement.shard = Shard::Auto;
    for (; placement.rank < placement.ranks; ++placement.rank) {
      constexpr int64_t memory = int64_t{1} << 40;
      ranks_.push_back(interpret((training ? gpu::placeTraining(whole, *training, placement, memory)
                                           : gpu::place(whole, placement, memory))
                                     .program,
                                 std::bind_front(&Network::carry, &network_, placement.rank)));
    }
  }

  void write(size_t input, const Array &array) override {
    for (const ExecutablePointer &rank : ranks_)
      rank->write(input, array);
  }

  void bind(size_t input, std::shared_ptr<runtime::Buffer> buffer) override {
    for (size_t rank = 0; rank < ranks_.size(); ++rank)
      ranks_[rank]->bind(input, static_cast<ReplicatedBuffer &>(*buffer).copies[rank]);
  }

  void execute() override {
    std::vector<std::future<void>> runs;
    runs.reserve(ranks_.size());
    for (const ExecutablePointer &rank : ranks_)
      runs.push_back(std::async(std::launch::async, [&rank] { rank->execute(); }));
    for (std::future<void> &run : runs)
      run.get();
  }

  Array read(size_t output) override {
    Array first = ranks_.front()->read(output);
    for (const ExecutablePointer &rank : ranks_)
      if (bytesOf(rank->read(output)) != bytesOf(first))
        fail<Error>("the ranks' outputs differ");
    return first;
  }

private:
  Network network_;
  std::vector<ExecutablePointer> ranks_;
};

KernelProgram lower(const ir::Module &module, const Options &options = {}) {
  const auto always = [](const ir::Op &, const std::vector<TensorType> &) { return true; };
  return lowerToKernels(module, options, {always, false, true});
}

Backend sharded(std::string name, Shard shard, int64_t shards, int64_t ranks) {
  const Placement placement{
      .shard = shard, .shards = shards, .ranks = ranks, .usesNccl = ranks > 1};
  return {
      std::move(name),
      [placement](const ir::Module &module, const Options &options) {
        return std::make_unique<Job>(lower(module, options), placement);
      },
      60, "",
      [ranks](const TensorType &type) { return std::make_shared<ReplicatedBuffer>(type, ranks); }};
}

/// Attention and a perceptron, over a batch of 4 with 4 heads.
KernelProgram transformerLayer() {
  CaseBuilder b;
  const ir::Value x = b.input({DType::F32, {4, 9, 64}});
  const ir::Value merged = linear(b, x, 3 * 64);
  const auto heads = [&](int64_t which) {
    return ir::reshape(ir::sliceAxis(merged, 2, which * 64, 64), {4, 9, 4, 16});
  };
  const ir::Value mixed = ir::attention(heads(0), heads(1), heads(2), std::nullopt, {0.25});
  const ir::Value y = ir::norm(x + linear(b, ir::reshape(mixed, x.shape()), 64), -1, {1e-5});
  b.output(y + linear(b, ir::map(ir::Pointwise::Gelu, {linear(b, y, 256)}), 64), {});
  return lower({b.built().function});
}

KernelProgram secondOfFour(Shard shard) {
  return gpu::place(transformerLayer(), {shard, 4, 4, 1, true}, int64_t{1} << 40).program;
}

std::vector<Kind> callsOf(const KernelProgram &program) {
  std::vector<Kind> calls;
  for (const Step &step : program.main.steps)
    if (const Communicate *call = communicationOf(step))
      calls.push_back(call->kind);
  return calls;
}

int64_t weightElementsOf(const KernelProgram &program) {
  int64_t elements = 0;
  for (const Step &step : program.main.steps)
    forEachOperand(step, [&](const Operand &read) {
      const TensorInfo &tensor = program.tensors[read.tensor];
      elements += tensor.prepared ? tensor.type.size() : 0;
    });
  return elements;
}

TEST(Shards, ATensorParallelLayerHasTwoAllReducesAndAShareOfTheWeights) {
  const KernelProgram program = secondOfFour(Shard::Tensor);
  EXPECT_EQ(callsOf(program), (std::vector{Kind::AllReduce, Kind::AllReduce}));
  // The two biases that follow an all-reduce are whole.
  EXPECT_EQ(weightElementsOf(program), (12 * 64 * 64 / 4) + (7 * 64 / 4) + (2 * 64));
}

TEST(Shards, HeadsThatDoNotDivideStillTakeTwoAllReduces) {
  for (int64_t rank = 0; rank < 3; ++rank)
    EXPECT_EQ(callsOf(gpu::place(transformerLayer(), {Shard::Tensor, 3, 3, rank, true}, 1).program),
              (std::vector{Kind::AllReduce, Kind::AllReduce}));
}

TEST(Shards, ABatchIsFollowedWhereItIsNotTheFirstAxis) {
  CaseBuilder b;
  const ir::Value x = ir::transpose(b.input({DType::F32, {4, 9, 64}}), {1, 0, 2});
  b.output(linear(b, ir::norm(linear(b, ir::norm(x, -1, {1e-5}), 64), -1, {1e-5}), 8), {});
  const KernelProgram own =
      gpu::place(lower({b.built().function}), {Shard::Data, 2, 2, 0, true}, 1).program;
  EXPECT_EQ(callsOf(own), std::vector{Kind::AllGather});
  for (const Step &step : own.main.steps)
    if (const auto &kernel = std::get<Kernel>(step);
        std::holds_alternative<ir::Contract>(kernel.anchor))
      EXPECT_EQ(kernel.shape[0] * kernel.shape[1], 9 * 2);
}

TEST(Shards, AutoSharesTheBatchUnlessTheWeightsWouldStream) {
  CaseBuilder b;
  b.output(linear(b,
                  ir::map(ir::Pointwise::Gelu, {linear(b, b.input({DType::F32, {2, 512}}), 2048)}),
                  512),
           {});
  const KernelProgram whole = lower({b.built().function});
  const auto chosen = [](const KernelProgram &program, int64_t budget) {
    return gpu::place(program, {Shard::Auto, 2, 2, 0, true, true, budget}, 0).arrangement.sharding;
  };
  EXPECT_EQ(chosen(transformerLayer(), 1 << 30), "data");
  EXPECT_NE(chosen(whole, 5 << 20), "data");
}

TEST(Shards, DataParallelShardsMeetOnlyAtTheEnd) {
  EXPECT_EQ(callsOf(secondOfFour(Shard::Data)), std::vector{Kind::AllGather});
}

TEST(Shards, AStagePassesOnEachMicroBatchBeforeItTakesTheNext) {
  std::vector<Kind> calls = callsOf(secondOfFour(Shard::Pipeline));
  calls.erase(std::unique(calls.begin(), calls.end()), calls.end());
  std::vector<Kind> expected;
  for (int microBatch = 0; microBatch < 4; ++microBatch)
    expected.insert(expected.end(), {Kind::Receive, Kind::Send});
  expected.push_back(Kind::Broadcast);
  EXPECT_EQ(calls, expected);
}

TEST(Shards, OnlyTheUpdatesOfACacheTravel) {
  CaseBuilder b;
  const ir::Value x = b.input({DType::F32, {4, 1, 64}});
  const ir::Value cache = b.buffer({DType::F32, {4, 500, 64}});
  const ir::Value keys = ir::matmul(x, b.buffer({DType::F32, {64, 64}}));
  const ir::Value next = ir::dynamicUpdate(cache, keys, b.input({DType::I32, {}}), 1);
  b.update(cache, next);
  b.output(linear(b, ir::matmul(x, ir::transpose(next, {0, 2, 1})), 8), {});
  const KernelProgram whole = lower(b.built().module());
  EXPECT_EQ(batchRowsOf(taskTensorsOf(whole)), 4);
  for (const Shard shard : {Shard::Data, Shard::Tensor, Shard::Pipeline})
    for (int64_t rank = 0; rank < 2; ++rank) {
      const KernelProgram kernels =
          gpu::place(whole, {shard, 2, 2, rank, true}, int64_t{1} << 40).program;
      EXPECT_EQ(ownerOf(kernels, kernels.outputs[0].operand->tensor),
                kernels.inputs[1].operand->tensor);
      EXPECT_FALSE(callsOf(kernels).empty());
      for (const Step &step : kernels.main.steps)
        if (communicationOf(step) != nullptr) {
          const auto &call = std::get<Kernel>(step);
          const TensorId moved = call.inputs.empty() ? call.results[0] : call.inputs[0].tensor;
          EXPECT_LE(kernels.tensors[moved].type.size(), 4 * 500);
        }
    }
}

TEST(Shards, AStepOfTrainingGivesTheValuesOfOneDevice) {
  for (const auto &[network, microBatches] : {std::pair{Architecture::Transformer, 1},
                                              {Architecture::Transformer, 2},
                                              {Architecture::Convolutional, 1}}) {
    Case sample = trainingCase(network, 5, 4, microBatches, 2);
    sample.training->recompute = ir::TrainingStep::Recompute::All;
    const KernelProgram whole = lower(sample.module());
    const std::vector<Array> expected = ir::evaluate(*sample.function, sample.inputs);
    const std::vector<ir::ParameterRole> roles = sample.module().roles();
    for (const auto &[shard, ranks] :
         {std::pair{Shard::Data, 2}, {Shard::Tensor, 3}, {Shard::Pipeline, 4}}) {
      Job job(whole, {.shard = shard, .shards = ranks, .ranks = ranks, .usesNccl = true},
              sample.training);
      std::vector<std::shared_ptr<runtime::Buffer>> buffers(roles.size());
      for (size_t i = 0; i < roles.size(); ++i) {
        const Array &array = sample.inputs[i];
        if (roles[i] == ir::ParameterRole::Input) {
          job.write(i, array);
          continue;
        }
        buffers[i] =
            std::make_shared<ReplicatedBuffer>(TensorType{array.type(), array.shape()}, ranks);
        buffers[i]->write(array);
        job.bind(i, buffers[i]);
      }
      job.execute();
      for (int64_t i = 0; i < std::ssize(expected); ++i)
        EXPECT_EQ(differences(sample.updates.contains(i) ? buffers[sample.updates.at(i)]->read()
                                                         : job.read(i),
                              expected[i], sample.tolerances[i]),
                  "")
            << ranks << " ranks, output " << i;
    }
  }
}

TEST(Shards, DataParallelismNeedsABatch) {
  EXPECT_THROW(gpu::place(transformerLayer(), {Shard::Data, 5}, 1), InputError);
}

} // namespace

std::vector<Backend> backends() {
  return {sharded("TensorOnOneCard", Shard::Tensor, 2, 1), sharded("Tensor", Shard::Tensor, 3, 2),
          sharded("Data", Shard::Data, 2, 2), sharded("Pipeline", Shard::Pipeline, 4, 3)};
}

} // namespace quadrel::test
