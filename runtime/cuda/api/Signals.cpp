#include "runtime/cuda/api/Signals.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <span>
#include <string_view>

namespace quadrel::runtime::api {
namespace {

sighandler_t leaveAlone(int /*signal*/, sighandler_t /*handler*/) { return SIG_DFL; }

template <typename T> T *at(Elf64_Addr address) {
  return reinterpret_cast<T *>(address); // NOLINT(performance-no-int-to-ptr)
}

} // namespace

// A library calls each function that it imports through a slot, which its relocations name.
void keepFromSignals(void *library) {
  link_map *loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&loaded)) != 0)
    return;
  std::map<Elf64_Sxword, Elf64_Addr> tables;
  for (const Elf64_Dyn *entry = loaded->l_ld; entry->d_tag != DT_NULL; ++entry)
    tables[entry->d_tag] = entry->d_un.d_ptr;
  for (const Elf64_Rela &relocation :
       std::span(at<Elf64_Rela>(tables[DT_JMPREL]), tables[DT_PLTRELSZ] / sizeof(Elf64_Rela))) {
    const Elf64_Sym &symbol = at<Elf64_Sym>(tables[DT_SYMTAB])[ELF64_R_SYM(relocation.r_info)];
    if (std::string_view(at<char>(tables[DT_STRTAB] + symbol.st_name)) != "signal")
      continue;
    const Elf64_Addr slot = loaded->l_addr + relocation.r_offset;
    const auto page = static_cast<Elf64_Addr>(sysconf(_SC_PAGESIZE));
    if (mprotect(at<void>(slot / page * page), page, PROT_READ | PROT_WRITE) == 0)
      *at<decltype(&leaveAlone)>(slot) = leaveAlone;
  }
}

} // namespace quadrel::runtime::api
