// Views and mappings, against lists of element numbers that are rearranged by brute force.
#include "tests/unit/api/Bench.hpp"

#include <numeric>
#include <random>

namespace quadrel::test {
namespace {

using Views = Bench;

struct Model {
  Tensor tensor;
  std::vector<double> elements;
};

/// `source` gives, for the indices of an element of `view`, those of one of the model's.
Model derive(const Model &from, const Tensor &view, const std::function<void(Sizes &)> &source) {
  Model made{view};
  for (size_t flat = 0; flat < view.numElements(); ++flat) {
    Sizes at(view.rank());
    for (size_t axis = at.size(), rest = flat; axis-- > 0; rest /= view.dim(axis))
      at[axis] = rest % view.dim(axis);
    source(at);
    size_t index = 0;
    for (size_t axis = 0; axis < at.size(); ++axis)
      index = (index * from.tensor.dim(axis)) + at[axis];
    made.elements.push_back(from.elements.at(index));
  }
  return made;
}

Model rearrange(const Model &model, std::mt19937 &random) {
  const Tensor &t = model.tensor;
  const unsigned axis = random() % t.rank();
  const size_t size = t.dim(axis);
  const size_t cut = random() % size;
  switch (random() % 8) {
  case 0:
    return derive(model, t.slice(cut, size, axis), [&](Sizes &at) { at[axis] += cut; });
  case 1:
    return derive(model, t.subSample(2, axis), [&](Sizes &at) { at[axis] *= 2; });
  case 2:
    return derive(model, t.reverse(axis), [&](Sizes &at) { at[axis] = size - 1 - at[axis]; });
  case 3:
    return derive(model, t.dimRoll(axis), [&](Sizes &at) {
      std::rotate(at.begin(), at.begin() + 1, at.begin() + axis + 1);
    });
  case 4:
    return derive(model, t.broadcast(2, axis), [&](Sizes &at) { at[axis] %= size; });
  case 5:
    return derive(model, concat(t.slice(cut, size, axis), t.slice(0, cut, axis), axis),
                  [&](Sizes &at) { at[axis] = (at[axis] + cut) % size; });
  case 6:
    return derive(model, t.upsample(2, axis), [&](Sizes &at) { at[axis] /= 2; });
  default:
    Sizes shape = t.shape();
    std::ranges::shuffle(shape, random);
    return {t.reshape(shape), model.elements};
  }
}

TEST_F(Views, RandomChainsReadMapAndCloneTheRightElements) {
  Model whole{{}, std::vector<double>(60)};
  std::iota(whole.elements.begin(), whole.elements.end(), 0);
  whole.tensor = tensor(INT, {3, 4, 5}, whole.elements);
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Model model = whole;
    for (int depth = 0; depth < 5; ++depth)
      model = rearrange(model, random);
    const auto &[view, elements] = model;
    expect(view, elements);
    const std::set<double> distinct(elements.begin(), elements.end());
    EXPECT_EQ(view.containsAliases(), distinct.size() < elements.size());

    const Tensor copy = graph.clone(view);
    steps.add(Copy(view, copy));
    expect(copy, elements);
    const auto mapping = graph.getTileMapping(view);
    EXPECT_EQ(graph.getTileMapping(copy), mapping);
    size_t mapped = 0;
    for (size_t tile = 0; tile < mapping.size(); ++tile)
      for (const Interval &interval : mapping[tile])
        for (size_t i = interval.begin(); i < interval.end(); ++i, ++mapped)
          ASSERT_EQ(static_cast<size_t>(elements[i]) / 3 % 8, tile);
    EXPECT_EQ(mapped, elements.size());

    const Tensor aliased = graph.clone(view, "", TensorCloneMethod::PRESERVE_ORDER_AND_ALIASES);
    EXPECT_EQ(aliased.containsAliases(), view.containsAliases());
    EXPECT_EQ(graph.getTileMapping(aliased), mapping);
  }
  verify();
}

TEST_F(Views, HaveTheShapesThatPoplarGives) {
  const Tensor t = tensor(FLOAT, {2, 3, 4});
  EXPECT_EQ(t.expand({0, 0, 3}).shape(), (Sizes{1, 1, 2, 3, 4, 1}));
  EXPECT_EQ(t.expand({1}).squeeze({1}), t);
  EXPECT_EQ(t.flatten(0, 2).shape(), (Sizes{6, 4}));
  EXPECT_EQ(t.dimShufflePartial({0, 2}, {1, 0}).shape(), (Sizes{4, 2, 3}));
  EXPECT_EQ(append(t.slice(0, 1), t[1]), t);
  EXPECT_EQ(t.index({1, 2}), t[1][2]);
  EXPECT_TRUE(t[1].isContiguous());
  EXPECT_TRUE(t.isParallelWriteable());
  EXPECT_TRUE(ops::pad(graph, t, 0, 1, 0).containsConstant());
  EXPECT_EQ(t[1].getDebugStr(), "x");
  EXPECT_FALSE(t[1].transpose().isContiguous());
  EXPECT_FALSE(t[0].intersectsWith(t[1]));
  EXPECT_EQ(graph.getSortedContiguousRegions(t[0].transpose(), {{0, 1}, {3, 4}, {9, 10}}),
            (std::vector<std::vector<Interval>>{{{0, 1}, {3, 4}}, {{9, 10}}}));
}

TEST_F(Views, RefuseWhatIsOutOfRange) {
  const Tensor t = tensor(FLOAT, {2, 3});
  EXPECT_FAILS(IndexError, t[2], "index 2", "{2,3}");
  EXPECT_FAILS(IndexError, t.slice(1, 4, 1), "[1, 4)", "dimension 1");
  EXPECT_FAILS(IndexError, t.dimShuffle({0, 0}), "not a permutation");
  EXPECT_FAILS(IndexError, t.dimShufflePartial({0, 0}, {0, 1}), "{0,0}", "twice");
  EXPECT_FAILS(TensorError, t.reshape({4}), "{2,3} has 6", "{4} has 4");
  EXPECT_FAILS(TensorError, concat(t, t.transpose()), "{2,3} and {3,2}");
  EXPECT_FAILS(TypeError, concat(t, t.reinterpret(INT)), "float and of int");
  EXPECT_FAILS(TensorError, Tensor().shape(), "refers to nothing");
  EXPECT_FAILS(TensorError, graph.addVariable(FLOAT, {size_t{1} << 40, size_t{1} << 40}),
               "too many");
  EXPECT_FAILS(TensorError, graph.addConstant(FLOAT, {3}, Floats{1, 2}, "c"), "'c' has 3",
               "2 values");
  EXPECT_FAILS(TensorError, Graph(device).clone(t), "another graph");
  EXPECT_FAILS(MappingError, graph.setTileMapping(t, 8), "'x'", "tile 8", "8 tiles");
}

TEST_F(Views, LinearMappingsAreEvenAndKeepGrains) {
  const auto mapping = util::calcLinearTileMapping(graph, {10, 5}, 8, 4);
  EXPECT_EQ(mapping,
            (Graph::TileToTensorMapping{
                {{0, 12}}, {{12, 20}}, {{20, 28}}, {{28, 36}}, {{36, 44}}, {{44, 50}}, {}, {}}));
  EXPECT_EQ(util::splitRegionsBetweenWorkers(graph.getTarget(), {{0, 3}, {10, 15}}, 4),
            (std::vector<std::vector<Interval>>{{{0, 3}, {10, 11}}, {{11, 15}}}));
}

TEST(VirtualGraphs, NumberTheirOwnTiles) {
  Graph graph(smallDevice(2));
  Graph second = graph.createVirtualGraph(8, 16).createVirtualGraph(2, 5);
  EXPECT_EQ(second.getTarget().getNumTiles(), 3);
  const Tensor t = second.addVariable(FLOAT, {4}, "t");
  second.setTileMapping(t, 1);
  EXPECT_EQ(graph.getTileMapping(t)[11].size(), 1);
  EXPECT_EQ(graph.getTileMapping(util::cloneToIpu(graph, t, 0))[3].size(), 1);
  EXPECT_FAILS(MappingError, graph.createVirtualGraph(0, 8).getTileMapping(t), "'t'");
  EXPECT_FAILS(MappingError, graph.createVirtualGraph(4, 12), "one chip");
}

TEST(Devices, AreTheChipsThatPoplarNames) {
  EXPECT_EQ(IPUModel("ipu1").createDevice().getTarget().getNumTiles(), 1216);
  EXPECT_EQ(IPUModel().createDevice().getTarget().getBytesPerTile(), 638976);
  const auto devices = DeviceManager::createDeviceManager().getDevices(TargetType::IPU, 4);
  EXPECT_EQ(devices.at(0).getTarget().getNumTiles(), 4 * 1472);
  EXPECT_FAILS(InputError, IPUModel("ipu9"), "ipu9");
}

} // namespace
} // namespace quadrel::test
