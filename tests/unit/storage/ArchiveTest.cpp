#include "lib/storage/Archive.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Bytes.hpp"
#include "quadrel/AtomicFile.hpp"
#include "quadrel/Error.hpp"
#include "tests/unit/storage/Scratch.hpp"

namespace quadrel::test {
namespace {

class Archive : public Scratch {
protected:
  using Texts = std::map<std::string, std::string>;

  std::string fileOf(const std::map<std::string, std::vector<std::string_view>> &sections) {
    archive::Contents contents;
    for (const auto &[name, pieces] : sections)
      std::ranges::transform(pieces, std::back_inserter(contents[name]), ByteRange::borrow);
    archive::write(root / "a", contents);
    return read(root / "a");
  }

  static Texts sectionsOf(const std::string &file) {
    Texts texts;
    for (const auto &[name, section] : archive::read(ByteRange::borrow(file))) {
      const Array bytes = section.read();
      EXPECT_EQ((bytesOf(bytes).data() - file.data()) % archive::alignment, 0);
      texts[name] = bytesOf(bytes);
    }
    return texts;
  }

  /// Changes a byte, and mends the checksum.
  static std::string forged(std::string file, size_t at, char byte) {
    file.resize(file.size() - digestLength);
    file[at] = byte;
    return file + archive::checksumOf(ByteRange::borrow(file));
  }
};

TEST(Digest, IsXxh3) { EXPECT_EQ(digest(""), "99aa06d3014798d86001c324468d497f"); }

TEST(Digest, TheBuildHasAnId) { EXPECT_EQ(buildId().size(), digestLength); }

TEST_F(Archive, GivesBackAlignedSectionsAcrossTheEndOfABlock) {
  // The header and the table take 256 bytes.
  for (const size_t beyond : {0, 1, 2}) {
    const std::string large((size_t{4} << 20) - 256 - 64 - 1 + beyond, 'x');
    const std::string file = fileOf({{"a", {"one", "", "two"}}, {"b", {}}, {"c", {large}}});
    EXPECT_TRUE(sectionsOf(file) == (Texts{{"a", "onetwo"}, {"b", ""}, {"c", large}}));
  }
}

TEST_F(Archive, RefusesEveryChangedBitAndEveryCut) {
  const std::string file = fileOf({{"a", {"one"}}, {"b", {"two"}}});
  for (size_t bit = 0; bit < file.size() * 8; ++bit) {
    std::string changed = file;
    changed[bit / 8] ^= static_cast<char>(1 << (bit % 8));
    EXPECT_THROW(sectionsOf(changed), InputError) << bit;
  }
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_THROW(sectionsOf(file.substr(0, size)), InputError) << size;
  EXPECT_THROW(sectionsOf(file + '\0'), InputError);
}

TEST_F(Archive, DoesNotTrustASoundChecksum) {
  const std::string file = fileOf({{"a", {"one"}}, {"b", {"two"}}});
  EXPECT_THROW(sectionsOf(forged(file, 16, 2)), Unsupported);
  // The count of sections; the first one's offset, twice, and its size; the second one's name.
  for (const size_t at : {31, 32, 39, 47, 112})
    EXPECT_THROW(sectionsOf(forged(file, at, 'a')), InputError) << at;
}

using Atomic = Scratch;

TEST_F(Atomic, ReplacesALinksTargetOnlyOnCommit) {
  std::ofstream(root / "file") << "old";
  fs::permissions(root / "file", fs::perms::owner_all);
  fs::create_symlink("file", root / "link");
  for (const bool commits : {false, true}) {
    {
      AtomicFile file(root / "link");
      file.write("new");
      EXPECT_EQ(read(root / "file"), "old");
      if (commits)
        file.commit();
    }
    EXPECT_EQ(read(root / "file"), commits ? "new" : "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(root), {}), 2);
  }
  EXPECT_TRUE(fs::is_symlink(root / "link"));
  EXPECT_EQ(fs::status(root / "file").permissions(), fs::perms::owner_all);
  EXPECT_THROW(AtomicFile(root / "absent/file"), InputError);
  EXPECT_THROW(AtomicFile{root}, InputError);
}

} // namespace
} // namespace quadrel::test
