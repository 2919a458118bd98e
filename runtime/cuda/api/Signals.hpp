#pragma once

namespace quadrel::runtime::api {

/// Makes a loaded library's calls of signal() do nothing. `library` is from dlopen().
///
/// NVRTC has no option for this. While it parses, it takes over SIGINT and SIGTERM, so that either
/// ends the process at once. It then puts the program's handlers back without their flags, so that
/// Ctrl-C no longer interrupts a read from the terminal.
void keepFromSignals(void *library);

} // namespace quadrel::runtime::api
