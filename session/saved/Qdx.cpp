#include "session/saved/Qdx.hpp"

#include "lib/frontend/ModuleModel.hpp"
#include "lib/storage/Archive.hpp"
#include "lib/support/Fail.hpp"
#include "onnx-import/Model.hpp"
#include "session/saved/Settings.hpp"
#include "stablehlo-import/Model.hpp"

namespace quadrel::session {
namespace {

/// Also the location of the model's external data.
constexpr const char *weightsSection = "weights";
constexpr const char *settingsSection = "settings.json";
constexpr const char *targetSection = "target.json";
constexpr std::string_view compiledPrefix = "compiled/";

} // namespace

std::pair<std::shared_ptr<const frontend::FrontEnd>, frontend::Saved>
openQdx(const ByteRange &file, const std::filesystem::path &path) {
  const archive::Sections sections = archive::read(file);
  const auto section = [&](const char *name) {
    if (!sections.contains(name))
      fail("it has no section '{}'", name);
    return sections.at(name);
  };

  const auto compiled = std::make_shared<Cache::Entries>();
  for (const auto &[name, bytes] : sections)
    if (name.starts_with(compiledPrefix))
      (*compiled)[name.substr(compiledPrefix.size())] = bytes.text();
  frontend::Saved saved{
      .options = readSettings(section(settingsSection).text(), section(targetSection).text()),
      .compiled = compiled};
  std::swap(saved.sizes, saved.options.sizes);
  if (sections.contains(stablehlo::packedSection))
    return {stablehlo::open(section(stablehlo::packedSection), path), std::move(saved)};
  const ByteRange weights = section(weightsSection);
  return {
      sections.contains(frontend::moduleSection)
          ? frontend::openPackedModule(section(frontend::moduleSection), weights, path)
          : importer::openPacked(section(importer::packedSection), weightsSection, weights, path),
      std::move(saved)};
}

void writeQdx(const std::filesystem::path &path, const frontend::FrontEnd &model,
              const SessionOptions &options, const Cache::Entries &compiled) {
  const frontend::Packed packed = model.pack(weightsSection, archive::alignment);
  const std::string settings = settingsText(options);
  const std::string target = targetText(options.target);
  archive::Contents contents;
  contents[packed.section].push_back(ByteRange::borrow(packed.model));
  contents[settingsSection].push_back(ByteRange::borrow(settings));
  contents[targetSection].push_back(ByteRange::borrow(target));
  contents[weightsSection] = packed.data;
  for (const auto &[name, bytes] : compiled)
    contents[std::string(compiledPrefix) + name].push_back(ByteRange::borrow(bytes));
  archive::write(path, contents);
}

} // namespace quadrel::session
