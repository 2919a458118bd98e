#include "lib/tile/Mesh.hpp"

#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace quadrel::tile {
namespace {

/// The other end of a message.
struct Peer {
  int64_t block = 0;
  int64_t elements = 0;
};

/// A transfer as its senders see it, or as its receivers do. It stays a product: a block is one
/// part from each group, and it has a message for every combination of those parts' peers.
class Ends {
public:
  struct Part {
    int64_t block = 0;
    std::vector<Peer> peers;
  };

  void addGroup(std::vector<Part> parts) {
    count_ *= std::ssize(parts);
    int64_t peers = 0;
    for (const Part &part : parts)
      peers += std::ssize(part.peers);
    messages_ *= peers;
    groups_.push_back(std::move(parts));
  }

  int64_t count() const { return count_; }
  int64_t messages() const { return messages_; }

  /// The block of end `index`, and how many messages it has.
  std::pair<int64_t, int64_t> at(int64_t index) const {
    std::pair<int64_t, int64_t> end{0, 1};
    for (const std::vector<Part> &parts : groups_) {
      const Part &part = parts[index % std::ssize(parts)];
      end = {end.first + part.block, end.second * std::ssize(part.peers)};
      index /= std::ssize(parts);
    }
    return end;
  }

  template <typename Visit>
  void forEachPeer(int64_t index, const Visit &visit, size_t group = 0, Peer sum = {0, 1}) const {
    const int64_t parts = std::ssize(groups_[group]);
    for (const Peer &peer : groups_[group][index % parts].peers) {
      const Peer joined{sum.block + peer.block, sum.elements * peer.elements};
      if (group + 1 == groups_.size())
        visit(joined);
      else
        forEachPeer(index / parts, visit, group + 1, joined);
    }
  }

private:
  std::vector<std::vector<Part>> groups_;
  int64_t count_ = 1;
  int64_t messages_ = 1;
};

int64_t blockOfPart(const Layout &layout, const Axes &axes, int64_t part) {
  int64_t block = 0;
  for (size_t i = axes.size(); i-- > 0;) {
    const Split &split = layout.axes[axes[i]];
    block += part % split.parts * split.blockStride;
    part /= split.parts;
  }
  return block;
}

/// The senders, and the receivers without their replicas.
std::pair<Ends, Ends> endsOf(const Transfer &transfer) {
  Ends senders;
  Ends receivers;
  for (const TransferGroup &group : transfer.groups) {
    std::map<int64_t, std::vector<Peer>> sent;
    std::vector<Ends::Part> receiving;
    for (int64_t part = 0; part + 1 < std::ssize(group.firstRun); ++part) {
      Ends::Part receiver{blockOfPart(transfer.destination, group.axes, part)};
      for (int64_t run = group.firstRun[part]; run < group.firstRun[part + 1]; ++run) {
        const Peer peer{group.runs[run].block, group.runs[run].count};
        receiver.peers.push_back(peer);
        std::vector<Peer> &peers = sent[peer.block];
        if (peers.empty() || peers.back().block != receiver.block)
          peers.push_back({receiver.block});
        peers.back().elements += peer.elements;
      }
      if (!receiver.peers.empty())
        receiving.push_back(std::move(receiver));
    }
    std::vector<Ends::Part> sending;
    sending.reserve(sent.size());
    for (auto &[block, peers] : sent)
      sending.push_back({block, std::move(peers)});
    senders.addGroup(std::move(sending));
    receivers.addGroup(std::move(receiving));
  }
  return {std::move(senders), std::move(receivers)};
}

Axes replicaOffsets(const Layout &layout) {
  Axes offsets{0};
  for (const Replica &replica : layout.replicas) {
    const size_t known = offsets.size();
    for (int64_t copy = 1; copy < replica.count; ++copy)
      for (size_t i = 0; i < known; ++i)
        offsets.push_back(offsets[i] + (copy * replica.blockStride));
  }
  return offsets;
}

/// How far apart the counted lines are. It is a power of two, so that the lines on which the
/// largest transfer of an exchange is counted have all the others too.
int64_t spacingFor(int64_t messages, int64_t mostMessages) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceilDiv(messages, mostMessages)));
}

/// Visits each link of the lines: its line, the place before it, its direction and its bytes.
template <typename Line, typename Visit>
void forEachLink(const std::vector<Line> &lines, const Visit &visit) {
  for (int64_t line = 0; line < std::ssize(lines); ++line) {
    std::array<int64_t, 2> bytes{};
    for (int64_t place = 0; place < std::ssize(lines[line]); ++place)
      for (size_t way = 0; way < bytes.size(); ++way)
        visit(line, place, way, bytes[way] += lines[line][place][way]);
  }
}

} // namespace

std::optional<Mesh> Mesh::of(const Target &target) {
  if (target.meshLinkBytesPerCycle == 0)
    return std::nullopt;
  const int64_t columns = target.meshColumns > 0
                              ? std::min(target.meshColumns, target.tiles)
                              : static_cast<int64_t>(std::ceil(std::sqrt(target.tiles)));
  return Mesh{columns, ceilDiv(target.tiles, columns), &target};
}

int64_t Mesh::latencyCycles(int64_t hops) const {
  return target->nearLatencyCycles +
         std::llround(static_cast<double>(hops) * target->meshHopCycles);
}

int64_t Mesh::longestWay(int64_t tiles) const {
  const int64_t last = std::clamp<int64_t>(tiles, 1, target->tiles) - 1;
  return std::min(last, columns - 1) + (last / columns);
}

void Mesh::addDelivery(Loads &loads, double bytes, std::span<const Split> axes,
                       int64_t tiles) const {
  const int64_t width = std::min(tiles, columns);
  const int64_t height = ceilDiv(tiles, columns);
  // How many different blocks there are in all, in one row, and in one column.
  int64_t blocks = 1;
  int64_t inRow = 1;
  int64_t inColumn = 1;
  for (const Split &axis : axes) {
    const int64_t period = axis.parts * axis.blockStride;
    // A row may start this far into a part.
    const int64_t lead = axis.blockStride - std::gcd(axis.blockStride, columns);
    blocks *= axis.parts;
    inRow *= std::min(axis.parts, ceilDiv(lead + width, axis.blockStride));
    inColumn *= std::min({axis.parts, period / std::gcd(period, columns),
                          ceilDiv(height * columns, axis.blockStride)});
  }
  inRow = std::clamp<int64_t>(inRow, 1, width);
  inColumn = std::min(inColumn, height);
  // A block that all of a line wants fills nearly every link of it. If each tile wants its own, a
  // quarter of them cross the middle each way, as they do on the trunks.
  const auto branch = [&](int64_t wanted, int64_t length) {
    const auto count = static_cast<double>(wanted);
    return length > 1 ? bytes * count * (1 - (0.75 * count / static_cast<double>(length))) : 0;
  };
  const auto trunk = [&](int64_t lines, int64_t length) {
    return length > 1 ? bytes * static_cast<double>(blocks) / static_cast<double>(4 * lines) : 0;
  };
  const bool branchesAreRows = inRow * height < inColumn * width;
  loads.alongRows += branchesAreRows ? branch(inRow, width) : trunk(height, width);
  loads.alongColumns += branchesAreRows ? trunk(width, height) : branch(inColumn, height);
}

double Mesh::cycles(const Loads &loads) const {
  return std::max(loads.alongRows, loads.alongColumns) /
         static_cast<double>(target->meshLinkBytesPerCycle);
}

std::pair<int64_t, int64_t> MeshTraffic::locate(Trunks trunks, int64_t tile) const {
  const int64_t row = tile / mesh_.columns;
  const int64_t column = tile % mesh_.columns;
  return trunks == Rows ? std::pair(row, column) : std::pair(column, row);
}

MeshTraffic::Trunks MeshTraffic::trunksFor(std::span<const int64_t> receivers) {
  const size_t columns = branchesOf(Rows, 0, receivers).size();
  return branchesOf(Columns, 0, receivers).size() < columns ? Columns : Rows;
}

const std::vector<MeshTraffic::Branch> &MeshTraffic::branchesOf(Trunks trunks, int64_t base,
                                                                std::span<const int64_t> offsets) {
  branches_.clear();
  places_.resize(std::max(mesh_.rows, mesh_.columns));
  for (const int64_t offset : offsets) {
    const auto [place, line] = locate(trunks, base + offset);
    if (places_[line] == 0) {
      branches_.push_back({line, place, place});
      places_[line] = std::ssize(branches_);
    }
    Branch &branch = branches_[places_[line] - 1];
    branch = {line, std::min(branch.first, place), std::max(branch.last, place)};
  }
  for (const Branch &branch : branches_)
    places_[branch.line] = 0;
  std::ranges::sort(branches_, {}, &Branch::line);
  return branches_;
}

void MeshTraffic::spread(Trunks kind, const Branch &reach, int64_t from, int64_t bytes) {
  if (reach.first == from && reach.last == from)
    return;
  if (reach.line >= std::ssize(lines_[kind]))
    lines_[kind].resize(reach.line + 1);
  Line &line = lines_[kind][reach.line];
  line.resize(kind == Rows ? mesh_.columns : mesh_.rows);
  if (reach.last > from) {
    line[from][0] += bytes;
    line[reach.last][0] -= bytes;
  }
  if (reach.first < from) {
    line[reach.first][1] += bytes;
    line[from][1] -= bytes;
  }
}

void MeshTraffic::alongTrunk(Trunks trunks, int64_t from, int64_t first, int64_t last,
                             int64_t bytes) {
  const auto [trunk, place] = locate(trunks, from);
  spread(trunks, {trunk, first, last}, place, bytes);
}

void MeshTraffic::alongBranch(Trunks trunks, int64_t from, const Branch &branch, int64_t bytes) {
  const auto [trunk, place] = locate(trunks, from);
  spread(trunks == Rows ? Columns : Rows, branch, trunk, bytes);
  longestWay_ = std::max(longestWay_, std::abs(place - branch.line) +
                                          std::max(trunk - branch.first, branch.last - trunk));
}

void MeshTraffic::add(int64_t from, std::span<const int64_t> to, int64_t bytes) {
  if (to.empty())
    return;
  const Trunks trunks = trunksFor(to);
  const std::vector<Branch> &branches = branchesOf(trunks, 0, to);
  alongTrunk(trunks, from, branches.front().line, branches.back().line, bytes);
  for (const Branch &branch : branches)
    alongBranch(trunks, from, branch, bytes);
}

// What a trunk's links carry depends only on the senders in it, and what a branch's carry only on
// the receivers in it. So a line that is counted at all is counted exactly.
void MeshTraffic::add(const Transfer &transfer, std::span<const std::int32_t> sourceTiles,
                      int64_t mostMessages) {
  if (transfer.isEmpty())
    return;
  const auto tileOf = [&](int64_t block) -> int64_t {
    return sourceTiles.empty() ? block : sourceTiles[block];
  };
  const auto [senders, receivers] = endsOf(transfer);
  const Axes replicas = replicaOffsets(transfer.destination);
  const Trunks trunks = trunksFor(replicas);

  // By the block of a first replica: the first and the last branch to all its replicas.
  std::vector<std::array<std::int32_t, 2>> reach(transfer.destination.blocks());
  int64_t branchMessages = 0;
  for (int64_t index = 0; index < receivers.count(); ++index) {
    const auto [block, messages] = receivers.at(index);
    const std::vector<Branch> &branches = branchesOf(trunks, block, replicas);
    reach[block] = {static_cast<std::int32_t>(branches.front().line),
                    static_cast<std::int32_t>(branches.back().line)};
    branchMessages += messages * std::ssize(branches);
  }

  const int64_t spacing = spacingFor(std::max(branchMessages, senders.messages()), mostMessages);
  for (int64_t index = 0; index < receivers.count(); ++index)
    for (const Branch &branch : branchesOf(trunks, receivers.at(index).first, replicas))
      if (branch.line % spacing == 0)
        receivers.forEachPeer(index, [&](const Peer &peer) {
          alongBranch(trunks, tileOf(peer.block), branch, peer.elements * transfer.elementBytes);
        });
  for (int64_t index = 0; index < senders.count(); ++index)
    if (const int64_t from = tileOf(senders.at(index).first);
        locate(trunks, from).first % spacing == 0)
      senders.forEachPeer(index, [&](const Peer &peer) {
        const auto [first, last] = reach[peer.block];
        alongTrunk(trunks, from, first, last, peer.elements * transfer.elementBytes);
      });
}

std::array<Axes, 4> MeshTraffic::linkBytes() const {
  std::array<Axes, 4> links;
  links.fill(Axes(mesh_.rows * mesh_.columns));
  forEachLink(lines_[Rows], [&](int64_t row, int64_t column, size_t way, int64_t bytes) {
    links[way][(row * mesh_.columns) + column] = bytes;
  });
  forEachLink(lines_[Columns], [&](int64_t column, int64_t row, size_t way, int64_t bytes) {
    links[2 + way][(row * mesh_.columns) + column] = bytes;
  });
  return links;
}

int64_t MeshTraffic::cycles(int64_t tileCycles) const {
  int64_t fullest = 0;
  for (const std::vector<Line> &lines : lines_)
    forEachLink(lines, [&](int64_t, int64_t, size_t, int64_t bytes) {
      fullest = std::max(fullest, bytes);
    });
  return mesh_.latencyCycles(longestWay_) +
         std::max(tileCycles, ceilDiv(fullest, mesh_.target->meshLinkBytesPerCycle));
}

} // namespace quadrel::tile
