#include "runtime/cuda/StreamRun.hpp"

#include "runtime/cuda/Bindings.hpp"
#include "runtime/cuda/GpuStorage.hpp"

namespace quadrel::runtime {

void enqueueInOrder(const StreamRun &run, const std::shared_ptr<const BoundBuffers> &buffers,
                    Handle context, const Stream &stream, const Launcher &launch) {
  Retained retained{{buffers}};
  buffers->orderRun(stream);
  const auto retain = [&](const GpuArray &array) {
    if (std::shared_ptr<const void> owner = GpuStorage::of(array).ownerToRetain(stream)) {
      retained.objects.push_back(std::move(owner));
      retained.bytes += array.byteSize();
    }
  };
  std::set<GpuStorage *> reads;
  GpuStorage::Faults faults;
  const auto read = [&](const GpuArray &array) {
    GpuStorage &storage = GpuStorage::of(array);
    if (!reads.insert(&storage).second)
      return;
    storage.requireValues(stream);
    storage.orderRead(stream);
    storage.addFaultsTo(faults);
    retain(array);
  };
  std::ranges::for_each(run.inputs, read);
  for (const RangeCheck &check : run.checksBefore)
    read(check.values);
  for (const GpuArray &array : run.outputs) {
    GpuStorage::of(array).orderWrite(stream);
    retain(array);
  }

  std::shared_ptr<FaultRecord> record;
  if (!run.checksBefore.empty() || !run.checksAfter.empty()) {
    record = std::make_shared<FaultRecord>();
    retained.objects.push_back(record->memory());
  }
  try {
    launch(record.get(), retained);
  } catch (const Error &) {
    // Some of the run may be queued.
    QueuedRun::mark(context, stream, std::move(retained));
    throw;
  }
  const GpuStorage::Run queued = QueuedRun::mark(context, stream, std::move(retained));
  if (record) {
    record->setRun(queued);
    faults.insert(record);
    run.log->add(record);
  }
  buffers->noteRun(queued, stream);
  for (GpuStorage *storage : reads)
    storage->noteRead(queued);
  for (const GpuArray &array : run.outputs)
    GpuStorage::of(array).noteWrite(queued, stream, faults, run.log);
}

} // namespace quadrel::runtime
