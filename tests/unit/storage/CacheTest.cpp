#include "lib/storage/Cache.hpp"

#include "lib/storage/Digest.hpp"
#include "tests/unit/storage/Scratch.hpp"

#include <thread>

namespace quadrel::test {
namespace {

class Folder : public Scratch {
protected:
  static constexpr int64_t capacity = 1 << 20;

  int64_t bytesHeld() const {
    int64_t bytes = 0;
    for (const auto &file : fs::directory_iterator(root / "entries"))
      bytes += file.file_size();
    return bytes;
  }

  const CacheFolder folder{root, capacity};
};

TEST_F(Folder, MissesWhatIsDamagedOrMisnamed) {
  const std::string value("two\nlines\0", 10);
  const fs::path file = root / "entries/a.entry";
  folder.store("a", value);
  EXPECT_EQ(folder.find("a"), value);
  fs::copy(file, root / "entries/b.entry");
  EXPECT_EQ(folder.find("b"), std::nullopt);
  for (const size_t size : {fs::file_size(file) + 1, digestLength, size_t{0}}) {
    fs::resize_file(file, size);
    EXPECT_EQ(folder.find("a"), std::nullopt);
  }
  fs::remove(file);
  fs::create_directory(file);
  EXPECT_EQ(folder.find("a"), std::nullopt);
  folder.store("a", value);
  EXPECT_EQ(folder.find("a"), value);
}

TEST_F(Folder, DropsWhatCannotBeWritten) {
  std::ofstream(root / "entries") << "not a folder";
  folder.store("a", "value");
  EXPECT_EQ(folder.find("a"), std::nullopt);
}

TEST_F(Folder, MissesAnEntryThatOthersCouldHaveWritten) {
  const fs::path file = root / "entries/a.entry";
  for (const fs::perms added : {fs::perms::group_write, fs::perms::others_write}) {
    folder.store("a", "value");
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(folder.find("a"), "value");
    fs::permissions(file, added, fs::perm_options::add);
    EXPECT_EQ(folder.find("a"), std::nullopt);
  }
  folder.store("a", "value");
  fs::rename(file, root / "elsewhere");
  fs::create_symlink(root / "elsewhere", file);
  EXPECT_EQ(folder.find("a"), std::nullopt);
}

TEST_F(Folder, StaysBoundedAndKeepsWhatIsUsed) {
  const std::string value(30000, 'x');
  folder.store("used", value);
  std::ofstream(root / "entries/notes.txt") << "not an entry";
  for (int i = 0; i < 100; ++i) {
    const std::string name = std::to_string(i);
    folder.store(name, value);
    // The file system's clock may be too coarse to order them.
    fs::last_write_time(root / "entries" / (name + ".entry"),
                        fs::file_time_type::clock::now() - std::chrono::seconds(1000 - i));
    ASSERT_TRUE(folder.find("used"));
    ASSERT_LE(bytesHeld(), capacity);
  }
  EXPECT_FALSE(folder.find("0"));
  EXPECT_TRUE(folder.find("90"));
  EXPECT_TRUE(fs::exists(root / "entries/notes.txt"));
}

TEST_F(Folder, GivesWholeValuesWhileOthersStoreAndTrim) {
  const auto work = [&](int worker) {
    for (int i = 0; i < 200; ++i) {
      const int key = ((i * 7) + worker) % 40;
      const std::string value(50000, static_cast<char>(key));
      EXPECT_TRUE(folder.find(std::to_string(key)).value_or(value) == value);
      folder.store(std::to_string(key), value);
    }
  };
  {
    std::array<std::jthread, 4> threads;
    for (size_t worker = 0; worker < threads.size(); ++worker)
      threads[worker] = std::jthread(work, worker);
  }
  EXPECT_LE(bytesHeld(), capacity * 3 / 2);
}

TEST_F(Folder, ComesAfterSavedEntriesAndAllAreRecorded) {
  const Cache::Entries saved{{digest("a"), "saved"}};
  Cache{.folder = folder}.store("a", "kept");
  Cache{.folder = folder}.store("b", "kept");
  Cache::Recording recording;
  const Cache cache{
      .saved = std::make_shared<decltype(saved)>(saved), .folder = folder, .recording = &recording};
  for (const char *key : {"a", "b", "c"})
    cache.get(key, [] { return "made"; });
  EXPECT_EQ(recording.entries,
            (decltype(recording.entries){
                {digest("a"), "saved"}, {digest("b"), "kept"}, {digest("c"), "made"}}));
}

TEST(Cache, KeepsInTheProcessOnlyIfAsked) {
  Cache{}.store("forgotten", "value");
  Cache{.keepsInProcess = true}.store("remembered", "value");
  EXPECT_FALSE(Cache{.keepsInProcess = true}.find("forgotten"));
  EXPECT_FALSE(Cache{}.find("remembered"));
  EXPECT_EQ(Cache{.keepsInProcess = true}.find("remembered"), "value");
}

} // namespace
} // namespace quadrel::test
