// The seed of the random operators that have none of their own.
#pragma once

#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

/// The seed for all of a session's runs: the option's, or else in a job one that rank 0 draws for
/// every rank. With neither there is none, and each run draws its own, so that the workers which a
/// process forks do not repeat one another. Every rank of a job must call this.
std::optional<std::uint64_t> sessionSeed(const SessionOptions &options);

/// From the operating system.
std::uint64_t drawSeed();

} // namespace quadrel::session
