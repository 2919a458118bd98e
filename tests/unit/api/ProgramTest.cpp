// Control programs, and the engine that runs them.
#include "tests/unit/api/Bench.hpp"

#include <sstream>

namespace quadrel::test {
namespace {

class Programs : public Bench {
protected:
  Programs() { addVertices(); }

  Program increment(const Tensor &value, int step = 1) {
    const ComputeSet set = graph.addComputeSet("increment");
    graph.setInitialValue(vertex(set, "Increment", 7, {{"value", value}})["step"], step);
    return Execute(set);
  }
};

TEST_F(Programs, CopiesReadEverythingFirstAndIgnoreShapes) {
  const Tensor t = tensor(INT, {6}, Ints{1, 2, 3, 4, 5, 6});
  const Tensor u = tensor(INT, {2, 3});
  steps = {Copy(t.slice(0, 5), t.slice(1, 6)), Copy(t, u.transpose()), Copy(t.reverse(0), t)};
  expect(t, {5, 4, 3, 2, 1, 1});
  expect(u, {1, 2, 4, 1, 3, 5});
  verify();
}

TEST_F(Programs, LoopsBranchesAndCalls) {
  const Tensor t = tensor(INT, {8}, Ints{0, 4, 0, 0, 0, 0, 0, 2});
  const Function twice = graph.addFunction(Repeat(2, increment(t[0])));
  steps = {Call(twice),
           Repeat(3, Call(twice)),
           Repeat(0, Abort()),
           RepeatWhileTrue(increment(t[1], -1), t[1], increment(t[2], 10)),
           RepeatWhileFalse(Program(), t[6], increment(t[6])),
           If(t[1], Abort(), increment(t[3])),
           If(t[0], increment(t[4]), Abort()),
           Switch(t[7], {{1, Abort()}, {2, increment(t[5], 5)}}),
           Switch(t[0], {{1, Abort()}}, increment(t[5], 20))};
  expect(t, {8, 0, 30, 1, 1, 25, 1, 2});
  verify();
}

TEST_F(Programs, AreValues) {
  const Tensor t = tensor(INT, {});
  Sequence inner{increment(t)};
  steps.add(inner);
  inner.add(Abort());
  steps.add(steps);
  expect(t, {2});
  verify();
}

TEST_F(Programs, StateLastsBetweenRunsUntilTheNextLoad) {
  const Tensor t = tensor(INT, {}, Ints{5});
  graph.createHostRead("t", t);
  graph.createHostWrite("t", t);
  engine.emplace(graph, std::vector{increment(t), increment(t, 100)});
  EXPECT_FAILS(InputError, engine->run(), "not loaded");
  engine->loadAndRun(device, 0);
  engine->run(1);
  EXPECT_EQ(read("t", t)[0], 106);
  engine->writeTensor("t", Ints{-1});
  engine->run(1);
  EXPECT_EQ(read("t", t)[0], 99);
  engine->load(device);
  EXPECT_EQ(read("t", t)[0], 5);
  EXPECT_FAILS(IndexError, engine->run(2), "no program 2");
  EXPECT_FAILS(StreamError, engine->writeTensor("t", Ints{}), "'t' moves 4 bytes");
  EXPECT_FAILS(StreamError, read("u", t), "no host read named 'u'");
}

TEST_F(Programs, StreamBuffersAdvanceAndWrap) {
  const Tensor t = tensor(INT, {2});
  const DataStream in = graph.addHostToDeviceFIFO("in", INT, 2);
  const DataStream out = graph.addDeviceToHostFIFO("out", INT, 2);
  EXPECT_FAILS(ProgramError, Copy(t, in), "'in' goes from the host");
  EXPECT_FAILS(ProgramError, Copy(in, t[0]), "has 1 elements", "'in' has 2");
  engine.emplace(graph, Repeat(2, Sequence{Copy(in, t), increment(t[1]), Copy(t, out)}),
                 OptionFlags{{"no.such.option", "1"}});
  engine->load(device);
  EXPECT_FAILS(StreamError, engine->run(), "stream 'in' is not connected");
  Ints given{1, 2, 3, 4, 5, 6};
  Ints got;
  EXPECT_FAILS(StreamError, engine->connectStream("in", &given[0], &given[3]), "8 bytes", "of 12");
  engine->connectStream("in", given);
  engine->connectStreamToCallback("out", [&](void *elements) {
    got.insert(got.end(), static_cast<int *>(elements), static_cast<int *>(elements) + 2);
  });
  engine->run();
  engine->run();
  EXPECT_EQ(got, (Ints{1, 3, 3, 5, 5, 7, 1, 3}));
}

TEST_F(Programs, RemoteBuffersMoveTheRowsThatDataNames) {
  const RemoteBuffer buffer = graph.addRemoteBuffer("rows", INT, 2, 4);
  const Tensor rows = tensor(UNSIGNED_INT, {2}, Ints{3, 1});
  const Tensor t = tensor(INT, {2, 2});
  steps = {Copy(buffer, t, rows), Copy(t[0], buffer)};
  graph.createHostWrite("rows", rows);
  expect(t, {30, 31, 10, 11});
  engine.emplace(graph, steps).load(device);
  for (const int row : {1, 3})
    engine->copyToRemoteBuffer(Ints{10 * row, (10 * row) + 1}.data(), "rows", row);
  engine->run();
  verify();
  Ints first(2);
  engine->copyFromRemoteBuffer("rows", first.data(), 0);
  EXPECT_EQ(first, (Ints{30, 31}));
  EXPECT_GT(checkGraph(graph, {steps}).cycles.streaming, 0);
  engine->writeTensor("rows", Ints{0, 4});
  EXPECT_FAILS(StreamError, engine->run(), "'rows' has 4 rows", "no row 4");
}

TEST_F(Programs, PrintTensorHasPoplarsFormat) {
  const Tensor t = tensor(FLOAT, {2, 2}, Floats{5, 4.5, 4, 3.5});
  const Tensor whole = tensor(INT, {5}, Ints{8, 9, 10, 11, 12});
  steps = {PrintTensor("t", t), PrintTensor("row", t[0]), PrintTensor(whole),
           PrintTensor("cut", whole, PrintTensorFmt(4, 1, 0, 0, {}, ',', '{', '}'))};
  std::ostringstream printed;
  engine.emplace(graph, steps).setPrintTensorStream(printed);
  engine->loadAndRun(device);
  EXPECT_EQ(printed.str(), "t: [\n [5.0000000 4.5000000]\n [4.0000000 3.5000000]\n]\n"
                           "row: [5.0000000 4.5000000]\n[ 8  9 10 11 12]\ncut: {8,...,12}\n");
}

TEST_F(Programs, CheckTheRunAndCycleCountAgree) {
  const Tensor t = tensor(FLOAT, {16, 16});
  steps.add(Repeat(3, increment(tensor(INT, {}))));
  linear::matMul(graph, t, t, steps);
  const int64_t cycles = checkGraph(graph, {steps}).cycles.total();
  expect(cycleCount(graph, steps, 0), {static_cast<double>(cycles), 0});
  verify();
  if (isOnGpu())
    return;
  EXPECT_EQ(engine->report().cycles.total(), checkGraph(graph, {steps}).cycles.total());
  std::ostringstream summary;
  engine->printProfileSummary(summary, {{"showExecutionSteps", "true"}});
  for (const char *part : {"Memory Usage:", "Total cycles:", "increment", "matMul"})
    EXPECT_NE(summary.str().find(part), std::string::npos) << part;
}

TEST_F(Programs, AnExecutableIsSavedAndReadBack) {
  const Tensor t = tensor(INT, {2}, Ints{1, 2});
  steps.add(Switch(t[0], {{1, increment(t[1])}}));
  expect(ops::mul(graph, t, 3, steps), {3, 9});
  std::stringstream saved;
  compileGraph(graph, {steps}).serialize(saved);
  std::stringstream cut(saved.str().substr(0, saved.str().size() - 1));
  EXPECT_FAILS(InputError, Executable::deserialize(cut), "damaged");
  engine.emplace(Executable::deserialize(saved)).loadAndRun(device);
  verify();
}

TEST_F(Programs, MisuseIsNamed) {
  const Tensor t = tensor(INT, {4}, Ints{}, "t");
  const Tensor c = graph.addConstant(INT, {4}, 1, "c");
  graph.setTileMapping(c, 0);
  EXPECT_FAILS(TypeError, Copy(t, t.reinterpret(FLOAT)), "int", "float");
  EXPECT_FAILS(ProgramError, Copy(t, t[0]), "4 elements");
  EXPECT_FAILS(ProgramError, If(t, Program(), Program()), "one element", "{4}");
  EXPECT_FAILS(ProgramError, Engine(graph, Copy(t, c)), "the constant 'c'");
  EXPECT_FAILS(ProgramError, Engine(graph, Copy(t, t.slice(0, 2).broadcast(2, 0))), "'t'", "twice");
  EXPECT_FAILS(ProgramError, Engine(Graph(device), Copy(c, t)), "another graph");
  EXPECT_FAILS(RunError, Engine(graph, AbortOnCondition(c[0], "why")).loadAndRun(device), "why");
  EXPECT_FAILS(RunError,
               Engine(graph, Switch::switchWithBoundsChecking(c[0], {})).loadAndRun(device),
               "no case");
  EXPECT_FAILS(Unsupported, checkGraph(graph, {Repeat(~0U, Repeat(1 << 24, Copy(c, t)))}),
               "repeats too often");
}

TEST_F(Programs, AnUnmappedTensorIsNamed) {
  const Tensor half = graph.addVariable(INT, {4}, "half mapped");
  graph.setTileMapping(half.slice(0, 2), 0);
  EXPECT_FAILS(MappingError, Engine(graph, PrintTensor(half)), "'half mapped'", "element 2");
}

TEST_F(Programs, AFullTileIsNamedWithItsTensors) {
  graph.setTileMapping(graph.addVariable(FLOAT, {160000}, "large"), 5);
  EXPECT_FAILS(DoesNotFit, run(), "tile 5", "'large'", "638,976");
  EXPECT_EQ(checkGraph(graph, {steps}).failure->tile, 5);
  engine.emplace(graph, steps, OptionFlags{{"debug.allowOutOfMemory", "true"}});
  EXPECT_FAILS(DoesNotFit, engine->load(device), "tile 5");
}

} // namespace
} // namespace quadrel::test
