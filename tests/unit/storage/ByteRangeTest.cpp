#include "lib/storage/ByteRange.hpp"

#include "quadrel/Error.hpp"
#include "tests/unit/storage/Scratch.hpp"

#include <functional>
#include <thread>

namespace quadrel::test {
namespace {

class OpenFile : public Scratch {
protected:
  /// Writes the file, and waits until a clock of any coarseness would stamp a change differently.
  ByteRange open(const std::string &text) const {
    std::ofstream(path) << text;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return ByteRange::open(path);
  }

  const fs::path path = root / "file";
};

TEST_F(OpenFile, GivesItsPartsAcrossTheEndsOfBlocks) {
  std::string text((3 << 20) + 5, '\0');
  for (size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<char>(i % 251);
  const ByteRange file = open(text);
  for (const int64_t offset : {0, 7, (1 << 20) - 1, (3 << 20) + 5})
    for (const int64_t size : {0, 1, 1 << 20, (1 << 20) + 1, 4 << 20})
      EXPECT_TRUE(file.part(offset, size).text() == text.substr(offset, size));
  EXPECT_EQ(file.part(2, 6).part(3, 9).text(), text.substr(5, 3));
}

TEST_F(OpenFile, OutlivesItsNamesAndPermissions) {
  const std::function<void()> changes[] = {[&] { fs::remove(path); },
                                           [&] { fs::rename(path, root / "moved"); },
                                           [&] { fs::create_hard_link(path, root / "link"); },
                                           [&] { fs::permissions(path, fs::perms::owner_read); },
                                           [&] {
                                             std::ofstream(root / "new") << "new";
                                             fs::rename(root / "new", path);
                                           }};
  for (const auto &change : changes) {
    const ByteRange file = open("old");
    change();
    EXPECT_EQ(file.text(), "old");
    fs::remove(path);
  }
}

TEST_F(OpenFile, RefusesOnceItIsWritten) {
  const std::function<void()> changes[] = {
      [&] { fs::resize_file(path, 1); }, [&] { std::ofstream(path) << "new"; },
      [&] { std::ofstream(path, std::ios::app) << "er"; },
      [&] {
        const fs::file_time_type time = fs::last_write_time(path);
        std::ofstream(path) << "new";
        fs::last_write_time(path, time);
      },
      [&] {
        fs::rename(path, root / "moved");
        std::ofstream(root / "moved") << "new";
      }};
  for (const auto &change : changes) {
    const ByteRange file = open("old");
    change();
    EXPECT_THROW(file.text(), InputError);
  }
}

TEST_F(OpenFile, NeverGivesNewBytesWhileItIsRewritten) {
  const std::string old(3 << 20, 'o');
  for (int trial = 0; trial < 10; ++trial) {
    const ByteRange file = open(old);
    const std::jthread writer([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(300 * trial));
      std::ofstream(path, trial % 2 == 0 ? std::ios::in : std::ios::trunc)
          << std::string(old.size(), 'n');
    });
    const auto readUntilRefused = [&] {
      while (file.text() == old) {
      }
    };
    EXPECT_THROW(readUntilRefused(), InputError);
  }
}

} // namespace
} // namespace quadrel::test
