// quadrel-exchanges TARGET PATTERN TILES BYTES prints the cycles of one exchange, sync included.
#include "compiler/tile/plan/Transfers.hpp"
#include "lib/tile/Measure.hpp"

#include <cstdio>

namespace {

using namespace quadrel;
using compiler::View;
using tile::Layout;

struct Exchange {
  Layout from, to;
  View view;
};

Exchange exchangeOf(const std::string &pattern, int64_t tiles, int64_t words) {
  if (pattern == "all-to-all") {
    const Shape shape{tiles, tiles, words};
    return {Layout::blocked(shape, {1, tiles, words}), Layout::blocked(shape, {tiles, 1, words}),
            View::contiguous(shape)};
  }
  if (pattern == "shift") {
    // Each of `tiles` tiles gets the block of another.
    const int64_t senders = std::max<int64_t>(tiles, 2);
    return {Layout::blocked({senders, words}, {1, words}),
            Layout::blocked({tiles, words}, {1, words}),
            *View::contiguous({senders, words}).sliced(0, senders - 1, tiles, -1)};
  }
  // One block goes to every tile. Under "scatter" its receivers are not pairs of neighbours.
  Exchange exchange{Layout::whole({words}), Layout::whole({words}), View::contiguous({words})};
  exchange.to.replicas = {{pattern == "scatter" ? tiles | 1 : tiles, 1}};
  return exchange;
}

} // namespace

int main(int count, char **arguments) {
  if (count != 5) {
    std::fputs("usage: quadrel-exchanges TARGET shift|broadcast|scatter|all-to-all TILES BYTES\n",
               stderr);
    return 2;
  }
  const auto [from, to, view] =
      exchangeOf(arguments[2], std::stoll(arguments[3]), std::stoll(arguments[4]) / 4);
  const Target target = Target::load(arguments[1]);
  const auto transfer = std::make_shared<const tile::Transfer>(
      compiler::buildTransfer(to, view, from, 4, target.exchangeWordBytes));
  const tile::Program program{.target = target,
                              .buffers = {{"from", 4, from}, {"to", 4, to}},
                              .ops = {{"exchange"}},
                              .steps = {{tile::Superstep{.copies = {{0, 1, transfer}}}}}};
  std::puts(std::to_string(tile::measure(program).cycles.total()).c_str());
}
