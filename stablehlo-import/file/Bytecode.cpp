// Reads MLIR's bytecode, of every version up to 6. MLIR's own reader would need a dialect for
// StableHLO, and trusts its input more than a file from anywhere deserves.

#include "lib/ir/Checks.hpp"
#include "stablehlo-import/file/Properties.hpp"
#include "stablehlo-import/file/Tables.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

enum class Section : std::uint8_t {
  Strings = 0,
  Dialects = 1,
  Tables = 2,
  TableOffsets = 3,
  Operations = 4,
  Properties = 8,
};

/// The first version of the format that has each.
namespace since {
constexpr uint64_t dialectVersions = 1;
constexpr uint64_t regionSections = 2;
constexpr uint64_t useOrders = 3;
constexpr uint64_t optionalLocations = 4;
constexpr uint64_t properties = 5;
} // namespace since
constexpr uint64_t newestVersion = 6;

/// The bits of the byte that says which parts an operation has.
namespace has {
constexpr int dictionary = 0x01;
constexpr int results = 0x02;
constexpr int operands = 0x04;
constexpr int successors = 0x08;
constexpr int regions = 0x10;
constexpr int useOrders = 0x20;
constexpr int properties = 0x40;
} // namespace has

/// The values that the regions being read can name. A region declares how many it defines, and has
/// that many numbers after those of the regions around it.
class Numbering {
public:
  void enter(size_t count) {
    regions_.push_back({values_.size(), values_.size()});
    values_.resize(values_.size() + count);
  }
  void leave() {
    values_.resize(regions_.back().first);
    regions_.pop_back();
  }
  void define(ValueNumber value) {
    if (regions_.empty())
      fail("it is damaged: a value lies outside every region");
    entryOf(values_, regions_.back().next++, "value") = value;
  }
  ValueNumber use(uint64_t number) const {
    const std::optional<ValueNumber> &value = entryOf(values_, number, "value");
    if (!value)
      fail("it is damaged: value {} is used before it is defined", number);
    return *value;
  }

private:
  struct Range {
    size_t first;
    size_t next;
  };

  std::vector<std::optional<ValueNumber>> values_;
  std::vector<Range> regions_;
};

class Reader {
public:
  explicit Reader(Program &program)
      : program_(program),
        file_(reinterpret_cast<const char *>(program.bytes.data()), program.bytes.byteSize()) {}

  void read() {
    Cursor file(file_);
    if (file.take(4) != "ML\xefR")
      fail("it is not MLIR's bytecode");
    version_ = file.number();
    program_.producer = file.take(std::min(file.rest().find('\0'), file.rest().size()));
    file.byte();
    if (version_ > newestVersion)
      fail<Unsupported>("its bytecode is of version {}, and this release reads up to {}", version_,
                        newestVersion);
    while (!file.atEnd())
      if (!sections_.insert(nextSection(file)).second)
        fail("it is damaged: it has a section twice");
    readStrings(section(Section::Strings));
    readDialects(section(Section::Dialects));
    if (version_ >= since::properties)
      readProperties(section(Section::Properties));
    tables_.emplace(program_, strings_, dialects_, section(Section::TableOffsets),
                    section(Section::Tables));

    Cursor operations = section(Section::Operations);
    Numbering numbering;
    Region top = readBlock(operations, numbering, 0);
    if (top.operations.size() != 1 || top.operations[0].name != "builtin.module" ||
        top.operations[0].regions.size() != 1)
      fail("it does not hold one module");
    program_.module = std::move(top.operations[0]);
  }

private:
  std::pair<Section, Cursor> nextSection(Cursor &bytes) const {
    constexpr int isAligned = 0x80;
    const std::uint8_t code = bytes.byte();
    const uint64_t size = bytes.number();
    if ((code & isAligned) != 0) {
      const uint64_t alignment = bytes.number();
      if (!std::has_single_bit(alignment))
        fail("it is damaged: a section is aligned to {}", alignment);
      bytes.take(static_cast<uint64_t>(file_.data() - bytes.rest().data()) & (alignment - 1));
    }
    return {static_cast<Section>(code & ~isAligned), Cursor(bytes.take(size))};
  }

  Cursor section(Section which) const {
    if (!sections_.contains(which))
      fail("it is damaged or cut short: it lacks section {}", static_cast<int>(which));
    return sections_.at(which);
  }

  /// The sizes come first, from the last string's to the first's. Each counts a final zero.
  void readStrings(Cursor bytes) {
    std::vector<uint64_t> sizes(bytes.count());
    for (uint64_t &size : sizes)
      size = bytes.number();
    for (size_t i = sizes.size(); i-- > 0;) {
      strings_.push_back(bytes.take(sizes[i] - 1));
      bytes.byte();
    }
  }

  void readDialects(Cursor bytes) {
    const auto nextName = [&](bool isFlagged) {
      const auto [string, flag] = isFlagged ? bytes.flagged() : std::pair(bytes.number(), false);
      return std::pair(entryOf(strings_, string, "string"), flag);
    };
    for (size_t left = bytes.count(); left > 0; --left) {
      const auto [name, hasVersion] = nextName(version_ >= since::dialectVersions);
      dialects_.push_back(name);
      if (hasVersion)
        nextSection(bytes);
    }
    if (version_ >= since::optionalLocations)
      bytes.number();
    while (!bytes.atEnd()) {
      const std::string_view dialect = entryOf(dialects_, bytes.number(), "dialect");
      for (size_t left = bytes.count(); left > 0; --left) {
        constexpr size_t longest = 128;
        const std::string_view name =
            nextName(version_ >= since::properties).first.substr(0, longest);
        ops_.push_back(dialect == "vhlo" ? versionedOp(name)
                                         : VersionedOp{program_.names.emplace_back(fmt::format(
                                               "{}.{}", dialect.substr(0, longest), name))});
      }
    }
    if (std::ranges::count(dialects_, "stablehlo") > 0)
      fail<Unsupported>("it is not a portable artifact, the one form of StableHLO that is the same "
                        "in every release; write it with serialize_portable_artifact, or take "
                        "mlir_module_serialized from jax.export");
  }

  void readProperties(Cursor bytes) {
    for (size_t left = bytes.atEnd() ? 0 : bytes.count(); left > 0; --left)
      properties_.emplace_back(bytes.take(bytes.number()));
  }

  ValueNumber newValue(uint64_t type) {
    program_.valueTypes.push_back(&tables_->type(type));
    return program_.valueTypes.size() - 1;
  }

  /// The order in which values are used means nothing here.
  static void skipUseOrders(Cursor &bytes, size_t values) {
    for (size_t left = values > 1 ? bytes.count() : 1; left > 0; --left) {
      if (values > 1)
        bytes.number();
      for (size_t uses = bytes.bounded(bytes.flagged().first); uses > 0; --uses)
        bytes.number();
    }
  }

  Region readBlock(Cursor &bytes, Numbering &numbering, int64_t depth) {
    Region region;
    const auto [count, hasArguments] = bytes.flagged();
    for (size_t left = hasArguments ? bytes.count() : 0; left > 0; --left) {
      const auto [type, hasLocation] =
          version_ >= since::optionalLocations ? bytes.flagged() : std::pair(bytes.number(), true);
      numbering.define(region.arguments.emplace_back(newValue(type)));
      region.argumentNames.push_back(hasLocation ? tables_->nameIn(bytes.number()) : "");
    }
    if (hasArguments && version_ >= since::useOrders && bytes.byte() != 0)
      skipUseOrders(bytes, region.arguments.size());
    for (size_t left = bytes.bounded(count); left > 0; --left)
      region.operations.push_back(readOperation(bytes, numbering, depth));
    return region;
  }

  Operation readOperation(Cursor &bytes, Numbering &numbering, int64_t depth) {
    const VersionedOp &kind = entryOf(ops_, bytes.number(), "operator");
    const std::uint8_t parts = bytes.byte();
    Operation op{.name = kind.name, .location = tables_->nameIn(bytes.number())};
    if ((parts & has::dictionary) != 0)
      op.dictionary = &tables_->attribute(bytes.number());
    if ((parts & has::properties) != 0) {
      Cursor numbers = entryOf(properties_, bytes.number(), "properties");
      for (const std::string_view name : kind.properties)
        op.properties.emplace_back(name, &tables_->attribute(numbers.number()));
    }
    for (size_t left = (parts & has::results) != 0 ? bytes.count() : 0; left > 0; --left)
      op.results.push_back(newValue(bytes.number()));
    for (size_t left = (parts & has::operands) != 0 ? bytes.count() : 0; left > 0; --left)
      op.operands.push_back(numbering.use(bytes.number()));
    if ((parts & has::successors) != 0)
      fail("'{}' branches to another block, which StableHLO cannot", op.name);
    if ((parts & has::useOrders) != 0)
      skipUseOrders(bytes, op.results.size());
    if ((parts & has::regions) != 0)
      op.regions = readRegions(bytes, numbering, depth + 1);
    for (const ValueNumber result : op.results)
      numbering.define(result);
    return op;
  }

  std::vector<Region> readRegions(Cursor &outer, Numbering &around, int64_t depth) {
    if (depth > ir::maxNesting)
      fail<Unsupported>("its regions nest more than {} deep", ir::maxNesting);
    const auto [count, isIsolated] = outer.flagged();
    const bool hasSection = isIsolated && version_ >= since::regionSections;
    Cursor inner = hasSection ? nextSection(outer).second : Cursor();
    Cursor &bytes = hasSection ? inner : outer;
    Numbering fresh;
    Numbering &numbering = isIsolated ? fresh : around;

    std::vector<Region> regions;
    for (size_t left = bytes.bounded(count); left > 0; --left) {
      const uint64_t blocks = bytes.number();
      if (blocks > 1)
        fail("a region has {} blocks, where StableHLO has one", blocks);
      numbering.enter(blocks == 1 ? bytes.count() : 0);
      regions.push_back(blocks == 1 ? readBlock(bytes, numbering, depth) : Region());
      numbering.leave();
    }
    return regions;
  }

  Program &program_;
  std::string_view file_;
  uint64_t version_ = 0;
  std::map<Section, Cursor> sections_;
  std::vector<std::string_view> strings_;
  std::vector<std::string_view> dialects_;
  std::vector<VersionedOp> ops_;
  std::vector<Cursor> properties_;
  std::optional<Tables> tables_;
};

} // namespace

std::shared_ptr<const Program> readProgram(Array bytes) {
  const auto program = std::make_shared<Program>();
  program->bytes = std::move(bytes);
  Reader(*program).read();
  for (const Operation &op : program->module.regions[0].operations)
    if (const Attribute *name = op.name == "func" ? op.find("sym_name") : nullptr)
      if (const auto *text = std::get_if<std::string_view>(&name->value))
        program->functions[*text] = &op;
  return program;
}

} // namespace quadrel::stablehlo
