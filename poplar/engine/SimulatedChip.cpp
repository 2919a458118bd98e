#include "lib/support/Fail.hpp"
#include "poplar/engine/Chip.hpp"
#include "simulator/RemoteMemory.hpp"
#include "simulator/Simulator.hpp"
#include "simulator/VertexRunner.hpp"

namespace quadrel::mapped {
namespace {

using Bytes = std::vector<std::byte>;

class SimulatedChip final : public Chip {
public:
  SimulatedChip(std::shared_ptr<const tile::Program> program, const simulator::Options &options)
      : simulator_(std::move(program), options) {}

  void begin(size_t entry) override { simulator_.begin({}, entry); }
  const tile::Step *advance() override { return simulator_.advance(); }
  Axes trips() const override { return simulator_.trips(); }
  const tile::Clock &clock() const override { return simulator_.clock(); }

  void write(const tile::ListedExchange &exchange, const std::byte *from) override {
    simulator_.move(exchange, const_cast<std::byte *>(from));
  }
  void read(const tile::ListedExchange &exchange, std::byte *to) override {
    simulator_.move(exchange, to);
  }
  void wait() override {}
  void setTraps(tile::Traps traps) override { simulator_.vertices().traps = traps; }

  Message send(const tile::Move &move) override {
    if (!move.listed)
      return simulator_.remotes().take(move.remote);
    Bytes bytes(move.listed->bufferBytes);
    read(*move.listed, bytes.data());
    return bytes;
  }
  void receive(const tile::Move &move, Message message) override {
    Bytes &bytes = std::get<Bytes>(message);
    if (!move.listed)
      return simulator_.remotes().receive(move, std::move(bytes));
    if (std::ssize(bytes) != move.listed->bufferBytes)
      fail<DeviceError>("a chip is sent {} bytes, where {} are due", bytes.size(),
                        move.listed->bufferBytes);
    write(*move.listed, bytes.data());
  }

private:
  simulator::Simulator simulator_;
};

} // namespace

std::unique_ptr<Chip> makeSimulatedChip(const DeviceProgram &program, int64_t chip,
                                        const Cache &cache, bool isChecked) {
  simulator::Options options = isChecked ? simulator::Options::checked() : simulator::Options();
  options.cache = cache;
  return std::make_unique<SimulatedChip>(
      std::shared_ptr<const tile::Program>(program.system, &program.system->chips[chip]), options);
}

} // namespace quadrel::mapped
