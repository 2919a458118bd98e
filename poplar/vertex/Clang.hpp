#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace quadrel::vertex {

/// The folder that holds libquadrel.so's lib, and include and poplar.
std::filesystem::path installation();

/// Runs the machine's clang on a codelet's source, in a scratch folder that lasts as long as it.
class Clang {
public:
  /// Of a Poplar program's flags, those that choose a chip or an optimisation level are dropped.
  explicit Clang(const std::vector<std::string> &flags);
  Clang(const Clang &) = delete;
  Clang &operator=(const Clang &) = delete;
  ~Clang();

  /// Returns the path of a new file in the scratch folder.
  std::string write(const std::string &name, const std::string &text) const;
  /// Unoptimised bitcode. Throws a CodeletError with clang's messages.
  std::string compile(const std::string &path, const std::vector<std::string> &more) const;

private:
  std::vector<std::string> command_;
  std::filesystem::path folder_;
};

/// Throws a CodeletError if it cannot.
std::string readCodeletFile(const std::filesystem::path &path);

/// Splits flags as a shell would, at spaces outside quotes.
std::vector<std::string> splitFlags(const std::string &flags);

} // namespace quadrel::vertex
