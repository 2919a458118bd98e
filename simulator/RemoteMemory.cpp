#include "simulator/RemoteMemory.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/System.hpp"
#include "simulator/IndexedRuns.hpp"

#include <cstring>
#include <utility>

namespace quadrel::simulator {

using Kind = tile::OffChip::Kind;

RemoteMemory::RemoteMemory(const tile::Program &program, const TileMemory &memory,
                           SuperstepRunner &runner, bool poison)
    : program_(program), memory_(memory), runner_(runner),
      background_(poison ? std::byte{0xff} : std::byte{0}), released_(program.steps.size()),
      bytes_(program.remotes.size()), homes_(program.remotes.size()) {
  const auto uses = tile::remoteUsesOf(program);
  for (int64_t remote = 0; remote < std::ssize(uses); ++remote)
    if (const auto kind = program.remotes[remote].kind;
        kind == tile::Remote::Kind::Spill || kind == tile::Remote::Kind::Indexed)
      released_[uses[remote].second].push_back(remote);
}

std::byte *RemoteMemory::bytesOf(int64_t remote) {
  const tile::Remote &info = program_.remotes[remote];
  if (info.kind == tile::Remote::Kind::Home)
    return homes_[remote];
  bytes_[remote].resize(info.bytes(), background_);
  return bytes_[remote].data();
}

void RemoteMemory::load(size_t remote, const Array &prepared) {
  const std::byte *source = prepared.data();
  program_.remotes[remote].load->pull(0, bytesOf(remote), &source);
}

void RemoteMemory::move(const tile::Move &move) {
  std::byte *bytes = bytesOf(move.remote);
  copiedBytes_ += move.outgoing
                      ? move.transfer->pull(0, bytes, memory_.blocksOf(move.buffer).data())
                      : runner_.scatter(bytes, *move.transfer, move.buffer);
}

// A load lands at its start and a store leaves at its wait, so a buffer that is not kept for them
// all that time gives a wrong result.
void RemoteMemory::run(const tile::OffChip &step) {
  for (const tile::Move &each : step.moves)
    if (each.outgoing != (step.kind == Kind::Start))
      move(each);
  if (step.kind == Kind::Lookup || step.kind == Kind::Update)
    copyIndexed(step);
  if (step.kind == Kind::Lookup)
    move(step.moves.back());
}

void RemoteMemory::releaseAfter(int64_t index) {
  for (const int64_t remote : released_[index])
    bytes_[remote] = Bytes();
}

void RemoteMemory::copyIndexed(const tile::OffChip &step) {
  const tile::Remote &asked = program_.remotes[step.moves.front().remote];
  const tile::Remote &moved = program_.remotes[step.moves.back().remote];
  const Array indices(asked.type, {asked.layout.blockElements()},
                      bytesOf(step.moves.front().remote), nullptr);
  std::byte *table = bytesOf(step.number);
  std::byte *elements = bytesOf(step.moves.back().remote);
  const bool writes = step.kind == Kind::Update;
  if (!writes)
    std::memset(elements, 0, moved.bytes());
  const int64_t size = sizeOf(moved.type);
  forEachIndexedRun(program_.remotes[step.number].layout, moved.layout, step.axis, asked.layout,
                    indices, [&](const IndexedRun &run) {
                      std::byte *inTable = table + (run.table * size);
                      std::byte *outside = elements + (run.element * size);
                      std::memcpy(writes ? inTable : outside, writes ? outside : inTable,
                                  run.count * size);
                    });
}

int64_t RemoteMemory::takeCopiedBytes() { return std::exchange(copiedBytes_, 0); }

RemoteMemory::Bytes RemoteMemory::take(std::int32_t message) {
  return std::exchange(bytes_[message], {});
}

void RemoteMemory::receive(const tile::Move &move, Bytes message) {
  const tile::Remote &remote = program_.remotes[move.remote];
  if (std::ssize(message) != remote.bytes())
    fail<DeviceError>("device {} sent {} bytes of '{}', where {} were due", remote.peer,
                      message.size(), remote.name, remote.bytes());
  copiedBytes_ += runner_.scatter(message.data(), *move.transfer, move.buffer);
}

} // namespace quadrel::simulator
