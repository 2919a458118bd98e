#include "session/Programs.hpp"

#include "compiler/tile/Compile.hpp"
#include "lib/storage/Digest.hpp"
#include "lib/storage/Encoding.hpp"
#include "lib/tile/Listed.hpp"
#include "quadrel/Error.hpp"

namespace quadrel::session {
namespace {

using System = std::shared_ptr<const tile::System>;

/// Large weights are not in it: planning reads none, and a program only refers to them.
std::string keyOf(const ir::Module &module, const FunctionOutline &function, const Target &target,
                  const compiler::Options &options, const compiler::Spreading &spreading) {
  Encoder key;
  key.put("tile program " + buildId() + digest(function.bytes));
  key.put(module.roles());
  key.put(module.updates);
  key.put(module.training);
  key.put(target);
  key.put(spreading);
  forEachField(options, [&]<typename Field>(const Field &field) {
    if constexpr (!isA<std::function, Field>)
      key.put(field);
  });
  return key.take();
}

System find(const Cache &cache, const std::string &key, const Weights &weights) {
  const std::optional<std::string> bytes = cache.find(key);
  try {
    return bytes ? decode<System>(*bytes, weights) : nullptr;
  } catch (const Error &) {
    return nullptr;
  }
}

} // namespace

System systemForTiles(const ir::Module &module, const Target &target,
                      const compiler::Options &options, const compiler::Spreading &spreading,
                      const Cache &cache) {
  const auto compile = [&] {
    return std::make_shared<const tile::System>(
        compiler::compileSystem(module, target, options, spreading));
  };
  if (!cache.saved && !cache.keeps())
    return compile();

  const FunctionOutline outline(*module.function);
  const std::string key = keyOf(module, outline, target, options, spreading);
  System program = find(cache, key, outline.weights);
  if (!program && !options.generateCode) {
    compiler::Options withCode = options;
    withCode.generateCode = true;
    program = find(cache, keyOf(module, outline, target, withCode, spreading), outline.weights);
  }
  if (!program) {
    program = compile();
    if (cache.keeps())
      cache.store(key, encode(program, outline.weights));
  }
  return program;
}

} // namespace quadrel::session
