#include "poplar/vertex/Codelets.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Fail.hpp"
#include "poplar/vertex/Clang.hpp"
#include "poplar/vertex/Classes.hpp"
#include "poplar/vertex/Llvm.hpp"
#include "quadrel/AtomicFile.hpp"
#include "quadrel/graph/Errors.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/Constants.h>

#include <sstream>

namespace quadrel::vertex {
namespace {

/// It follows the user's source, whose macros it must not meet. A comma after void gives a Done.
constexpr const char *entryPrelude = R"(#line 1 "<entries>"
namespace quadrel_entries {
struct QuadrelDone { operator bool() const { return true; } };
template <typename QuadrelT> bool operator,(QuadrelT result_, QuadrelDone) { return result_; }
template <typename QuadrelT, int = (QuadrelT{}, 0)>
constexpr QuadrelT quadrelInitial(int) { return QuadrelT{}; }
template <typename QuadrelT> constexpr char quadrelInitial(long) { return 0; }
}
// What clang calls for complex numbers. Division is Smith's, which avoids overflow.
#define QUADREL_COMPLEX(T, multiply, divide, size, hypot) \
  extern "C" __attribute__((weak)) _Complex T multiply(T a_, T b_, T c_, T d_) { \
    return {a_ * c_ - b_ * d_, a_ * d_ + b_ * c_}; \
  } \
  extern "C" __attribute__((weak)) _Complex T divide(T a_, T b_, T c_, T d_) { \
    if (__builtin_fabs(c_) < __builtin_fabs(d_)) \
      return divide(b_, -a_, d_, -c_); \
    const T ratio_ = d_ / c_, scale_ = c_ + d_ * ratio_; \
    return {(a_ + b_ * ratio_) / scale_, (b_ - a_ * ratio_) / scale_}; \
  } \
  T quadrelSize(_Complex T) __asm__(size); \
  __attribute__((weak)) T quadrelSize(_Complex T z_) { return hypot(__real__ z_, __imag__ z_); }
QUADREL_COMPLEX(float, __mulsc3, __divsc3, "cabsf", __builtin_hypotf)
QUADREL_COMPLEX(double, __muldc3, __divdc3, "cabs", __builtin_hypot)
)";

std::string entriesOf(const std::vector<FoundClass> &classes) {
  std::string text = entryPrelude;
  for (size_t i = 0; i < classes.size(); ++i)
    text += fmt::format(
        "extern \"C\" bool quadrel_entry_{0}({1} *__restrict vertex_, unsigned worker_) {{\n"
        "  return vertex_->compute({2}), quadrel_entries::QuadrelDone();\n}}\n"
        "extern \"C\" const auto quadrel_initial_{0} = quadrel_entries::quadrelInitial<{1}>(0);\n",
        i, classes[i].spelling, classes[i].isMultiVertex ? "worker_" : "");
  return text;
}

/// Reads the default values of a class's plain fields.
void readInitial(llvm::GlobalVariable &global, tile::VertexClass &type) {
  llvm::Type *byte = llvm::Type::getInt8Ty(global.getContext());
  for (const tile::Field &field : type.fields)
    for (int64_t i = 0; i < field.ownElements * sizeOf(field.type); ++i)
      if (const auto *value =
              llvm::dyn_cast_or_null<llvm::ConstantInt>(llvm::ConstantFoldLoadFromConst(
                  global.getInitializer(), byte, llvm::APInt(64, field.offset + i),
                  global.getDataLayout())))
        type.initial[field.offset + i] = static_cast<char>(value->getZExtValue());
}

[[noreturn]] void refuseAssembly(const std::string &where) {
  fail<Unsupported>("{}: IPU assembly is not supported: write the vertex in C++", where);
}

Codelets compileSource(const Clang &clang, const std::string &path, int64_t workers) {
  const std::string define = fmt::format("-DQUADREL_WORKERS={}", workers);
  Context context;
  const std::vector<FoundClass> found = findVertexClasses(*context.parse(clang.compile(
      path, {define, "-g", "-fstandalone-debug", "-fno-eliminate-unused-debug-types"})));
  Codelets codelets{
      clang.compile(clang.write("entries.cpp", entriesOf(found)),
                    {define, "-gline-tables-only", "-fno-access-control", "-w", "-include", path})};

  const std::unique_ptr<llvm::Module> module = context.parse(codelets.bitcode);
  if (!module->getModuleInlineAsm().empty())
    refuseAssembly(path);
  for (const llvm::Instruction *instruction : instructionsOf(*module))
    if (const auto *call = llvm::dyn_cast<llvm::CallBase>(instruction);
        call != nullptr && call->isInlineAsm())
      refuseAssembly(locationOf(*call));
  for (size_t i = 0; i < found.size(); ++i) {
    tile::VertexClass &type = codelets.classes.emplace_back(found[i].description);
    type.entry = fmt::format("quadrel_entry_{}", i);
    type.workers = found[i].isMultiVertex ? workers : 0;
    readInitial(*module->getNamedGlobal(fmt::format("quadrel_initial_{}", i)), type);
  }
  return codelets;
}

// A saved file is this line, a line with the digest of the rest, and then what transfer() visits:
// each number in decimal and a space, and each string or list after its length.
constexpr std::string_view magic = "quadrel codelets 1\n";

struct Writer {
  std::ostringstream stream;

  template <typename Number> void operator()(Number &number) {
    stream << static_cast<int64_t>(number) << ' ';
  }
  void operator()(std::string &text) { stream << text.size() << ' ' << text; }
  template <typename T> void size(std::vector<T> &list) { stream << list.size() << ' '; }
};

struct Reader {
  std::istringstream stream;

  int64_t next() {
    int64_t number = 0;
    stream >> number;
    stream.ignore();
    return number;
  }
  template <typename Number> void operator()(Number &number) {
    number = static_cast<Number>(next());
  }
  void operator()(std::string &text) {
    text.resize(next());
    stream.read(text.data(), std::ssize(text));
  }
  template <typename T> void size(std::vector<T> &list) { list.resize(next()); }
};

template <typename Archive> void transfer(Archive &archive, std::vector<Codelets> &all) {
  const auto each = [&](auto &...members) { (archive(members), ...); };
  archive.size(all);
  for (Codelets &codelets : all) {
    archive(codelets.bitcode);
    archive.size(codelets.classes);
    for (tile::VertexClass &type : codelets.classes) {
      each(type.name, type.entry, type.workers, type.initial);
      archive.size(type.fields);
      for (tile::Field &field : type.fields)
        each(field.name, field.role, field.isScalar, field.isList, field.ownElements, field.type,
             field.lanes, field.offset, field.alignment, field.chipBytes, field.entryChipBytes);
    }
  }
}

std::vector<Codelets> readSaved(const std::string &bytes, const std::string &path) {
  const size_t end = bytes.find('\n', magic.size());
  const std::string body = bytes.substr(end + 1);
  if (bytes.substr(magic.size(), end - magic.size()) != digest(body))
    fail<CodeletError>("'{}' is damaged: make it again with popc", path);
  Reader reader{std::istringstream(body)};
  std::vector<Codelets> all;
  transfer(reader, all);
  return all;
}

} // namespace

std::vector<Codelets> loadCodelets(const std::string &path, const std::vector<std::string> &flags,
                                   int64_t workers) {
  if (path.ends_with(".S") || path.ends_with(".s"))
    refuseAssembly(path);
  const std::string bytes = readCodeletFile(path);
  if (bytes.starts_with(magic))
    return readSaved(bytes, path);
  if (path.ends_with(".gp") || bytes.find('\0') != std::string::npos)
    fail<CodeletError>("'{}' is neither C++ source nor a file of Quadrel's popc: compile it again "
                       "from its source",
                       path);
  return {compileSource(Clang(flags), path, workers)};
}

Codelets compileCodeletText(const std::string &text, const std::vector<std::string> &flags,
                            int64_t workers) {
  const Clang clang(flags);
  return compileSource(clang, clang.write("source.cpp", "#line 1 \"<source>\"\n" + text), workers);
}

void saveCodelets(const std::vector<Codelets> &all, const std::string &path) {
  Writer writer;
  std::vector<Codelets> copy = all;
  transfer(writer, copy);
  const std::string body = std::move(writer.stream).str();
  try {
    AtomicFile file(path);
    file.write(fmt::format("{}{}\n{}", magic, digest(body), body));
    file.commit();
  } catch (const Error &error) {
    throw CodeletError(error.what());
  }
}

} // namespace quadrel::vertex
