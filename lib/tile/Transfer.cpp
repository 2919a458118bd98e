#include "lib/tile/Transfer.hpp"

namespace quadrel::tile {
namespace {

using Shares = std::vector<Share>;

Shares product(const Shares &left, const Shares &right) {
  Shares all(left.size() * right.size());
  Share *next = all.data();
  for (const Share a : left)
    for (const Share b : right)
      *next++ = {a.block + b.block, a.elements * b.elements, a.messages * b.messages};
  return all;
}

Shares expand(const Transfer &transfer, Shares TransferGroup::*side) {
  Shares all{{0, 1, 1}};
  for (const TransferGroup &group : transfer.groups)
    all = product(all, group.*side);
  return all;
}

Share busiest(const Transfer &transfer, Shares TransferGroup::*side) {
  Share all{0, 1, 1};
  for (const TransferGroup &group : transfer.groups) {
    Share most;
    for (const Share &share : group.*side) {
      most.elements = std::max(most.elements, share.elements);
      most.messages = std::max(most.messages, share.messages);
    }
    all.elements *= most.elements;
    all.messages *= most.messages;
  }
  return all;
}

} // namespace

int64_t Transfer::bytes() const {
  int64_t product = elementBytes;
  for (const Replica &replica : destination.replicas)
    product *= replica.count;
  for (const TransferGroup &group : groups) {
    int64_t elements = 0;
    for (const Share &share : group.received)
      elements += share.elements;
    product *= elements;
  }
  return product;
}

bool Transfer::isEmpty() const {
  return std::ranges::any_of(groups, [](const TransferGroup &group) { return group.runs.empty(); });
}

std::vector<Share> Transfer::receivers() const {
  Shares all = expand(*this, &TransferGroup::received);
  for (const Replica &replica : destination.replicas) {
    Shares copies;
    for (int64_t i = 0; i < replica.count; ++i)
      copies.push_back({i * replica.blockStride, 1, 1});
    all = product(all, copies);
  }
  return all;
}

std::vector<Share> Transfer::senders() const { return expand(*this, &TransferGroup::sent); }
Share Transfer::busiestReceiver() const { return busiest(*this, &TransferGroup::received); }
Share Transfer::busiestSender() const { return busiest(*this, &TransferGroup::sent); }

} // namespace quadrel::tile
