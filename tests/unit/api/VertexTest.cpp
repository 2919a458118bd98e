// Hand-written vertices, from codelets/Vertices.cpp and from source text.
#include "tests/unit/api/Bench.hpp"

#include <sstream>

namespace quadrel::test {
namespace {

class Vertices : public Bench {
protected:
  Vertices() : Bench(2), set(graph.addComputeSet("work")) {
    addVertices();
    steps.add(Execute(set));
  }

  int64_t computeCycles() { return checkGraph(graph, {steps}).cycles.compute; }

  ComputeSet set;
};

TEST_F(Vertices, GetTheirFieldsFromAnyTileAndChip) {
  const Tensor in = tensor(FLOAT, {2, 3}, Floats{1, 2, 3, 4, 5, 6});
  const Tensor out = tensor(FLOAT, {4});
  for (unsigned i = 0; i < 3; ++i)
    vertex(set, "Sum", 5 * i, {{"in", in.transpose()[i]}, {"out", out[i]}});
  vertex(set, "Sum", 0, {{"in", in[0].slice(0, 0)}, {"out", out[3]}});
  expect(out, {5, 7, 9, 0});
  verify();
  const Cycles cycles = checkGraph(graph, {steps}).cycles;
  EXPECT_GT(cycles.exchange, 0);
  EXPECT_GT(cycles.link, 0);
}

TEST_F(Vertices, ReadWhatOthersHeldWhenTheComputeSetBegan) {
  const Tensor t = tensor(INT, {3}, Ints{1, 2, 3});
  for (unsigned i = 0; i < 3; ++i)
    vertex(set, "Move", 0, {{"from", t[i]}, {"to", t[(i + 1) % 3]}});
  expect(t, {3, 1, 2});
  verify();
}

TEST_F(Vertices, TemplatesWorkersAndConstants) {
  const Floats values{1, 2, 3, 4, 5, 6, 7, 8};
  const Tensor floats = tensor(FLOAT, {8}, values);
  const Tensor halves = tensor(HALF, {8}, values);
  vertex(set, util::templateVertex("kernels::Scale", FLOAT, "Sign::Plus"), 1,
         {{"values", floats}, {"factor", 0.5}, {"count", 7}});
  vertex(set, "kernels::Scale<half, Sign::Minus>", 2,
         {{"values", halves}, {"factor", 2}, {"count", 8}});
  expect(floats, {0.5, 1, 1.5, 2, 2.5, 3, 3.5, 8});
  expect(halves, {-2, -4, -6, -8, -10, -12, -14, -16});
  verify();
}

TEST_F(Vertices, ListsAndPlainState) {
  const Tensor t = tensor(INT, {2, 3}, Ints{1, 2, 3, 4, 5, 6});
  const Tensor sums = tensor(INT, {2});
  const VertexRef v = vertex(set, "Lists", 3, {{"rows", t}, {"sums", sums}});
  graph.setFieldSize(v["ragged"], 2);
  graph.connect(v["ragged"][1], t.flatten());
  graph.connect(v["ragged"][0], t[1].slice(2, 3));
  graph.setInitialValue(v["weights"], Ints{10, 100});
  graph.setInitialValue(v["offsets"][1], 1000);
  EXPECT_EQ(graph.getFieldSize(v["rows"]), 2);
  EXPECT_EQ(graph.getFieldSize(v["ragged"][1]), 6);
  steps.add(Execute(set));
  expect(sums, {66, 3521});
  verify();
}

TEST_F(Vertices, VectorTypesAndMath) {
  const Tensor squares = tensor(HALF, {4});
  const Tensor powers = tensor(FLOAT, {6});
  vertex(
      set, "Wide", 0,
      {{"in", tensor(HALF, {4}, Floats{1, 4, 0.5, -3})}, {"squares", squares}, {"powers", powers}});
  expect(squares, {1, 16, 0.25, 9});
  expect(powers, {2, std::exp(1), 0.76171875, -65504, 7.9, -1.5}, 1e-6);
  verify();
}

TEST_F(Vertices, Print) {
  vertex(set, "Say", 0, {{"value", 1.5}});
  testing::internal::CaptureStdout();
  run();
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "said 7 1.50\n");
}

TEST_F(Vertices, CostWhatTheirInstructionsDoUnlessEstimated) {
  const Tensor in = graph.addVariable(FLOAT, {3000});
  graph.setTileMapping(in, 0);
  const Tensor out = tensor(FLOAT, {2});
  vertex(set, "Sum", 0, {{"in", in.slice(0, 1000)}, {"out", out[0]}});
  const int64_t shorter = computeCycles();
  EXPECT_GT(shorter, 1000 * 6);
  const VertexRef longer = vertex(set, "Sum", 0, {{"in", in}, {"out", out[1]}});
  EXPECT_NEAR(computeCycles(), 3 * shorter, 0.1 * shorter);
  graph.setPerfEstimate(longer, 100000);
  EXPECT_EQ(computeCycles(), (100000 * 6) + graph.getTarget().vertexCallCycles);
}

TEST_F(Vertices, WorkersShareALoop) {
  const VertexRef v = vertex(set, "kernels::Scale<float,Sign::Plus>", 0,
                             {{"values", tensor(FLOAT, {3})}, {"factor", 2}});
  const auto cyclesOf = [&](unsigned count) {
    graph.setInitialValue(v["count"], count);
    return computeCycles();
  };
  const int64_t trip = cyclesOf(12) - cyclesOf(6);
  EXPECT_GT(trip, 0);
  EXPECT_EQ(cyclesOf(601) - cyclesOf(6), 100 * trip);
  EXPECT_TRUE(checkGraph(graph, {steps}).assumptions.empty());
}

TEST_F(Vertices, FaultsNameTheVertexTheFieldAndTheLine) {
  const Tensor t = tensor(INT, {6});
  const VertexRef v = vertex(set, "Faulty", 1, {{"in", t.slice(0, 3)}, {"out", t.slice(3, 6)}});
  const auto provoke = [&](int mode, unsigned index) {
    graph.setInitialValue(v["mode"], mode);
    graph.setInitialValue(v["index"], index);
    run();
  };
  provoke(0, 2);
  EXPECT_FAILS(RunError, provoke(0, 3), "Vertices.cpp:", "vertex 0 (Faulty) of compute set 'work'",
               "tile 1", "wrote outside its field 'out': at element 3 of 3");
  EXPECT_FAILS(RunError, provoke(1, 0), "Faulty", "wrote to its Input field 'in'");
  EXPECT_FAILS(RunError, provoke(2, 0), "Faulty", "divided an integer by zero");
  EXPECT_FAILS(RunError, provoke(3, 1 << 28), "Faulty", "read outside its field 'in'");
  EXPECT_FAILS(RunError, provoke(4, 0), "Faulty", "assertion");
  EXPECT_FAILS(RunError, provoke(5, 0), "Faulty", "returned false");
}

TEST_F(Vertices, MustWriteAllOfAnOutputThatIsCopied) {
  if (isOnGpu())
    GTEST_SKIP() << "only the simulator checks it";
  const Tensor t = tensor(INT, {6}, Ints{1, 2, 3, 4, 5, 6});
  const VertexRef v = vertex(set, "Faulty", 1, {{"in", t.slice(0, 3)}, {"out", t.slice(3, 6)}});
  expect(t, {1, 2, 3, 1, 5, 6});
  verify();
  graph.setTileMapping(v, 2);
  EXPECT_FAILS(RunError, run(), "vertex 0 (Faulty)", "tile 2", "element 1 of 3", "'out' unwritten");

  const ComputeSet other = graph.addComputeSet();
  vertex(other, "Accumulate", 5, {{"out", tensor(FLOAT, {})}});
  steps = {Execute(other)};
  EXPECT_FAILS(RunError, run(), "Accumulate", "unwritten");
}

TEST_F(Vertices, MayWriteAnyValueToAnOutput) {
  const Tensor bytes = tensor(UNSIGNED_CHAR, {256});
  const Tensor calls = tensor(INT, {});
  vertex(set, "Bytes", 0, {{"out", bytes}, {"calls", calls}});
  expect(ops::reduce(graph, bytes, INT, {0}, ops::Operation::ADD, steps), {255 * 128});
  expect(calls, {1});
  verify();
}

TEST_F(Vertices, RaiseTheExceptionsThatAreTrapped) {
  if (isOnGpu())
    GTEST_SKIP() << "a GPU has no traps";
  const Tensor t = tensor(FLOAT, {3});
  vertex(set, "Quotient", 9, {{"a", t[0]}, {"b", t[1]}, {"out", t[2]}});
  const auto divide = [&](float a, float b, const FloatingPointBehaviour &behaviour) {
    graph.setInitialValue(t, Floats{a, b, 0});
    steps = {};
    setFloatingPointBehaviour(graph, steps, behaviour);
    steps.add(Execute(set));
    run();
  };
  divide(1, 2, {});
  divide(INFINITY, 2, {});
  divide(1, 0, {true, false, true});
  EXPECT_FAILS(RunError, divide(1, 0, {}), "Quotient", "tile 9", "division by zero", "'out'");
  EXPECT_FAILS(RunError, divide(0, 0, {}), "invalid operation", "NaN");
  EXPECT_FAILS(RunError, divide(1e30, 1e-30, {}), "overflow");
}

TEST_F(Vertices, TwoCannotWriteOneElement) {
  const Tensor t = tensor(INT, {4}, Ints{}, "shared");
  vertex(set, "Increment", 0, {{"value", t[2]}});
  vertex(set, "Move", 1, {{"from", t[0]}, {"to", t[2]}});
  EXPECT_FAILS(ConnectionError, run(), "element 2 of 'shared' is written twice",
               "'value' of vertex 0 (Increment)", "'to' of vertex 1 (Move)");
}

TEST_F(Vertices, OfOneTileMayShareAnInOutAndWriteDifferentParts) {
  const Tensor t = graph.addVariable(INT, {3}, "shared");
  graph.setTileMapping(t, 1);
  vertex(set, "Bump", 1, {{"all", t}, {"index", 2}});
  const VertexRef second = vertex(set, "Bump", 1, {{"all", t}, {"index", 0}});
  expect(t, {1, 0, 1});
  verify();
  graph.setInitialValue(second["index"], 2);
  if (!isOnGpu())
    EXPECT_FAILS(RunError, run(), "'shared' is written twice", "vertex 0 (Bump)",
                 "vertex 1 (Bump)");
  graph.setTileMapping(t, 0);
  EXPECT_FAILS(ConnectionError, run(), "'shared' is written twice");
  graph.setTileMapping(second, 0);
  EXPECT_FAILS(ConnectionError, run(), "'shared' is written twice");
}

TEST_F(Vertices, NeedATileAndEveryConnection) {
  const Tensor t = tensor(INT, {4});
  const VertexRef v = graph.addVertex(set, "Move", {{"from", t[0]}});
  EXPECT_FAILS(MappingError, run(), "vertex 0 (Move)", "not mapped");
  graph.setTileMapping(v, 0);
  EXPECT_FAILS(ConnectionError, run(), "field 'to' of vertex 0 (Move)", "not connected");
  EXPECT_FAILS(UnknownField, graph.connect(v["too"], t[1]), "no field 'too'", "'to'");
  EXPECT_FAILS(ConnectionError, graph.connect(v["to"], t), "takes 1 element", "given 4");
  EXPECT_FAILS(TypeError, graph.connect(v["to"], t[1].reinterpret(FLOAT)), "holds int", "float");
  EXPECT_FAILS(ConnectionError, graph.setInitialValue(v["to"], 1), "takes a tensor");
  EXPECT_FAILS(UnknownVertex, graph.addVertex(set, "Mover"), "'Mover'", "'Move'");
  EXPECT_FAILS(UnknownVertex, graph.addVertex(set, "kernels::Scale<int,Sign::Plus>"),
               "template class");
  graph.connect(v["to"], t[1]);
  graph.connect(v["to"], t[2]);
  EXPECT_FAILS(ConnectionError, run(), "'to'", "connected twice");
}

/// These run clang.
class Sources : public Bench {
protected:
  void add(const std::string &body, const std::string &flags = {}) {
    std::istringstream source("#include <quadrel/Vertex.hpp>\nusing namespace quadrel;\n" + body);
    graph.addCodelets(source, flags);
  }

  void execute(const std::string &type, const Tensor &out) {
    const ComputeSet set = graph.addComputeSet();
    vertex(set, type, 0, {{"out", out}});
    steps = {Execute(set)};
    run();
  }
};

TEST_F(Sources, TakeFlags) {
  add("struct V : Vertex { Output<int> out; void compute() { out = N; } };", "-O3 -DN='6 * 7'");
  const Tensor out = tensor(INT, {});
  expect(out, {42});
  execute("V", out);
  verify();
}

TEST_F(Sources, ErrorsShowTheFileAndTheLine) {
  EXPECT_FAILS(CodeletError, add("\nint broken() { return missing; }"), "<source>:4:", "missing");
  EXPECT_FAILS(CodeletError, add("struct V : Vertex { int *p; void compute() {} };"), "<source>:3",
               "field 'p'");
  EXPECT_FAILS(CodeletError, graph.addCodelets("absent.cpp"), "absent.cpp");
  add("struct Heap : Vertex { Output<int> out; void compute() { out = *new volatile int(*out); } "
      "};");
  EXPECT_FAILS(CodeletError, execute("Heap", tensor(INT, {})), "<source>:3", "no heap");
}

TEST_F(Sources, AssemblyIsRefusedByName) {
  EXPECT_FAILS(Unsupported, graph.addCodelets("kernel.S"), "kernel.S", "IPU assembly");
  EXPECT_FAILS(Unsupported,
               add("struct V : Vertex { void compute() { asm(\"get $m0, $WSR\"); } };"),
               "<source>:3", "IPU assembly");
}

} // namespace
} // namespace quadrel::test
