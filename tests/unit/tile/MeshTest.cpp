// The loads on a mesh's links, against a walk of every message.
#include "lib/tile/Mesh.hpp"

#include "compiler/tile/plan/Transfers.hpp"
#include "lib/tile/Measure.hpp"
#include "tests/unit/tile/RandomLayouts.hpp"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace quadrel::compiler {
namespace {

using tile::Mesh;
using tile::MeshTraffic;

struct Walked {
  std::array<Axes, 4> links;
  int64_t longestWay = 0;

  explicit Walked(const Mesh &mesh) { links.fill(Axes(mesh.rows * mesh.columns)); }

  /// It goes down or up first if `example` has fewer rows than columns.
  void send(const Mesh &mesh, int64_t from, const Axes &receivers, const Axes &example,
            int64_t bytes) {
    std::set<int64_t> rows;
    std::set<int64_t> columns;
    for (const int64_t tile : example) {
      rows.insert(tile / mesh.columns);
      columns.insert(tile % mesh.columns);
    }
    std::set<std::pair<int, int64_t>> crossed;
    for (const int64_t to : receivers) {
      int64_t hops = 0;
      for (int64_t at = from; at != to; ++hops) {
        const int64_t across = (to % mesh.columns) - (at % mesh.columns);
        const int64_t down = (to / mesh.columns) - (at / mesh.columns);
        const bool inRow = rows.size() < columns.size() ? down == 0 : across != 0;
        const bool onwards = (inRow ? across : down) > 0;
        const int64_t next = at + ((inRow ? 1 : mesh.columns) * (onwards ? 1 : -1));
        crossed.emplace((inRow ? 0 : 2) + (onwards ? 0 : 1), std::min(at, next));
        at = next;
      }
      longestWay = std::max(longestWay, hops);
    }
    for (const auto &[way, link] : crossed)
      links[way][link] += bytes;
  }
};

Walked walk(const Mesh &mesh, const Layout &destination, const View &view, const Layout &source,
            const std::vector<int32_t> &tiles) {
  std::map<int32_t, int64_t> owners;
  for (int64_t block = 0; block < source.blocks(); ++block)
    for (const int32_t address : addressesIn(source, block, View::contiguous(source.shape())))
      owners[address] = block;
  owners.erase(untouched);
  std::map<Axes, Axes> replicasOfParts;
  for (int64_t block = 0; block < destination.blocks(); ++block) {
    Axes parts;
    for (const tile::Split &split : destination.axes)
      parts.push_back(split.partOf(block));
    replicasOfParts[parts].push_back(block);
  }
  Walked walked(mesh);
  for (const auto &[parts, replicas] : replicasOfParts)
    for (const int32_t address : addressesIn(destination, replicas.front(), view))
      if (const auto owner = owners.find(address); owner != owners.end())
        walked.send(mesh, tiles.empty() ? owner->second : tiles[owner->second], replicas,
                    replicasOfParts.begin()->second, 4);
  return walked;
}

/// A count of some of the lines has each of them exactly, the first among them, and no other.
void expectSomeLines(const Mesh &mesh, const std::array<Axes, 4> &found, const Walked &walked) {
  for (const size_t way : {0, 2}) {
    std::map<int64_t, std::array<Axes, 2>> lines;
    for (int64_t link = 0; link < mesh.rows * mesh.columns; ++link) {
      auto &[counted, expected] = lines[way == 0 ? link / mesh.columns : link % mesh.columns];
      counted.insert(counted.end(), {found[way][link], found[way + 1][link]});
      expected.insert(expected.end(), {walked.links[way][link], walked.links[way + 1][link]});
    }
    for (const auto &[line, bytes] : lines)
      ASSERT_TRUE(bytes[0] == bytes[1] || (line > 0 && bytes[0] == Axes(bytes[0].size())));
  }
}

TEST(Mesh, LoadsTheLinksThatBruteForceDoes) {
  for (uint64_t seed = 0; seed < 1000 && !HasFatalFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Shape shape = randomShape(random);
    const View view = randomView(random, shape);
    const Layout source = randomLayout(random, shape, false);
    const Layout destination = randomLayout(random, view.shape(), true);
    const Target target{.tiles =
                            std::max(source.blocks(), destination.blocks()) + random.between(0, 5),
                        .meshLinkBytesPerCycle = 4,
                        .meshColumns = random.between(0, 9)};
    std::vector<int32_t> tiles(random.chance(0.3) ? source.blocks() : 0);
    for (int32_t &tile : tiles)
      tile = static_cast<int32_t>(random.between(0, target.tiles - 1));
    const Mesh mesh = Mesh::of(target).value();
    const Walked walked = walk(mesh, destination, view, source, tiles);
    const tile::Transfer transfer = buildTransfer(destination, view, source, 4, 4);

    MeshTraffic all(mesh);
    all.add(transfer, tiles);
    ASSERT_EQ(all.linkBytes(), walked.links);
    ASSERT_EQ(all.longestWay(), walked.longestWay);
    ASSERT_LE(all.longestWay(), mesh.longestWay(target.tiles));
    MeshTraffic some(mesh);
    some.add(transfer, tiles, 5);
    expectSomeLines(mesh, some.linkBytes(), walked);
  }
}

TEST(Mesh, SendsOneCopyOverEachLinkOfAMulticast) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Target target{.tiles = random.between(1, 60),
                        .meshLinkBytesPerCycle = 4,
                        .meshColumns = random.between(0, 9)};
    const Mesh mesh = Mesh::of(target).value();
    MeshTraffic traffic(mesh);
    Walked walked(mesh);
    for (int64_t bytes = 1; bytes < 6; ++bytes) {
      const int64_t from = random.between(0, target.tiles - 1);
      Axes receivers(random.between(0, 6));
      for (int64_t &to : receivers)
        to = random.between(0, target.tiles - 1);
      traffic.add(from, receivers, bytes);
      walked.send(mesh, from, receivers, receivers, bytes);
    }
    ASSERT_EQ(traffic.linkBytes(), walked.links) << seed;
    ASSERT_EQ(traffic.longestWay(), walked.longestWay) << seed;
  }
}

TEST(Mesh, EstimatesTheOperandsOfAMatmulWithinAFactorOfTwo) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const int64_t minor = random.between(4, 20);
    const int64_t major = random.between(4, 20);
    const int64_t tiles = minor * major;
    const Target target{
        .tiles = tiles, .nearLatencyCycles = 0, .meshLinkBytesPerCycle = 1, .meshHopCycles = 0};
    const Mesh mesh = Mesh::of(target).value();
    // Every tile starts with an element of every block.
    const bool followsMinor = random.chance(0.5);
    const Shape shape{followsMinor ? minor : major, tiles};
    Layout destination = Layout::blocked(shape, {1, tiles});
    destination.axes[0].blockStride = followsMinor ? 1 : minor;
    destination.replicas = {{followsMinor ? major : minor, followsMinor ? minor : 1}};
    MeshTraffic traffic(mesh);
    traffic.add(buildTransfer(destination, View::contiguous(shape),
                              Layout::blocked(shape, {shape[0], 1}), 4, 4),
                {});
    Mesh::Loads loads;
    mesh.addDelivery(loads, 4.0 * tiles, std::span(destination.axes).first(1), tiles);
    const double ratio = mesh.cycles(loads) / traffic.cycles(0);
    EXPECT_TRUE(ratio > 0.5 && ratio < 2)
        << ratio << " for " << major << " x " << minor << ", " << followsMinor;
  }
}

int64_t allToAllCycles(const Target &target) {
  const Shape shape{target.tiles, target.tiles};
  const Layout from = Layout::blocked(shape, {target.tiles, 1});
  const Layout to = Layout::blocked(shape, {1, target.tiles});
  const auto transfer = std::make_shared<const tile::Transfer>(
      buildTransfer(to, View::contiguous(shape), from, 4, 4));
  const tile::Program program{.target = target,
                              .buffers = {{"from", 4, from}, {"to", 4, to}},
                              .ops = {{"exchange"}},
                              .steps = {{tile::Superstep{.copies = {{0, 1, transfer}}}}}};
  return tile::measure(program).cycles.exchange;
}

TEST(Mesh, MakesAnExchangeWaitForItsFullestLinkAndItsLongestWay) {
  Target target{
      .tiles = 64, .nearLatencyCycles = 10, .meshLinkBytesPerCycle = 4, .meshHopCycles = 9};
  // The 4 tiles on the left of a row each send a word to the 32 in the right half.
  EXPECT_EQ(allToAllCycles(target), 10 + (14 * 9) + (4 * 32));
  // With wide links, each tile's own 64 words decide.
  target.meshLinkBytesPerCycle = 1024;
  EXPECT_EQ(allToAllCycles(target), 10 + (14 * 9) + 64);
  // These 16 million messages are too many to count on every line.
  target.tiles = 4096;
  target.meshLinkBytesPerCycle = 4;
  EXPECT_EQ(allToAllCycles(target), 10 + (126 * 9) + (32 * 2048));
}

} // namespace
} // namespace quadrel::compiler
