#include "session/Call.hpp"

#include "runtime/cuda/CudaExecutable.hpp"

namespace quadrel::session {

void writeArguments(Variant &variant, const frontend::Bindings &bindings) {
  const std::vector<ir::ParameterRole> roles = variant.segment.module.roles();
  for (size_t i = 0; i < roles.size(); ++i)
    if (roles[i] == ir::ParameterRole::Input)
      variant.loaded->executable->write(i, variant.segment.argument(i, bindings));
}

std::vector<Array> HostCall::execute(Variant &variant, const frontend::Bindings &bindings,
                                     std::unique_lock<std::mutex> &lock) {
  std::vector<Array> results;
  if (runtime::CudaExecutable *gpu = variant.gpu()) {
    // With no buffers to keep bound, other threads may run the variant meanwhile, so that their
    // copies overlap its kernels.
    if (!variant.keepsState)
      lock.unlock();
    results = gpu->run(variant.argumentsFor(bindings));
    if (!variant.keepsState)
      lock.lock();
  } else {
    runtime::Executable &executable = *variant.loaded->executable;
    writeArguments(variant, bindings);
    executable.execute();
    results.resize(variant.segment.function().outputs().size());
    for (int64_t i = 0; i < std::ssize(results); ++i)
      if (!variant.kept.declared.contains(i))
        results[i] = executable.read(i);
  }
  for (const auto &[output, type] : variant.kept.declared)
    results[output] = frontend::placeholder(type.dtype, type.shape);
  return results;
}

} // namespace quadrel::session
