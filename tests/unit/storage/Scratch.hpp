#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace quadrel::test {

namespace fs = std::filesystem;

/// Gives a test an empty folder.
class Scratch : public testing::Test {
protected:
  void SetUp() override {
    fs::create_directories(root);
    fs::permissions(root, fs::perms::owner_all);
  }
  void TearDown() override { fs::remove_all(root); }

  static std::string read(const fs::path &path) {
    return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  }

  const fs::path root = fs::path(testing::TempDir()) / ("quadrel-" + std::to_string(getpid()));
};

} // namespace quadrel::test
