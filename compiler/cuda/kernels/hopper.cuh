// Hopper's barriers in shared memory, its tensor copy engine (TMA) and its warpgroup multiply.

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// True for one thread of a whole warp. The assembler knows that, whereas under a test of threadIdx
/// it wraps each request to the copy engine in a loop over the threads.
DEVICE bool isElected() {
  u32 elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, -1;\nselp.b32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected;
}

DEVICE void initBarrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void publishBarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// Arrives, and holds the phase open until that many bytes have landed.
DEVICE void arriveExpecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
/// Waits for the end of a phase of this parity. A new barrier has just ended an odd one.
DEVICE void await(u32 barrier, u32 parity) {
  asm volatile("{\n.reg .pred done;\nagain:\n"
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again;\n}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

DEVICE void arriveInCluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void awaitCluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
/// The same place in the shared memory of another block of the cluster.
DEVICE u32 inBlock(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE void arriveInBlock(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(inBlock(barrier, rank))
               : "memory");
}
DEVICE void send(u32 to, f32 x, f32 y, f32 z, f32 w, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
               "{%1, %2, %3, %4}, [%5];" ::"r"(to),
               "f"(x), "f"(y), "f"(z), "f"(w), "r"(barrier)
               : "memory");
}

/// Copies within the cluster. `to` and `barrier` are places in the block of that rank.
DEVICE void copyToBlock(u32 rank, u32 to, u32 from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
               "[%0], [%1], %2, [%3];" ::"r"(inBlock(to, rank)),
               "r"(from), "r"(bytes), "r"(inBlock(barrier, rank))
               : "memory");
}

DEVICE void prefetchMap(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
/// With `ToPair`, both blocks of the cluster get the box, and a signal, at the same addresses. A
/// box that is read `Once` is the first to leave the L2 cache.
template <bool ToPair = false, int Rank = 3, bool Once = false>
DEVICE void loadBox(u32 to, const TensorMap &map, u32 barrier, int x, int y, int z) {
  // The policies evict_first and evict_normal.
  constexpr u64 POLICY = Once ? 0x12f0000000000000 : 0x1000000000000000;
#define LOAD_BOX(rank, scope, operands)                                                            \
  asm volatile("cp.async.bulk.tensor." rank                                                        \
               ".shared::cluster.global.mbarrier::complete_tx::bytes" scope                        \
               ".L2::cache_hint [%0], [%1, " operands ", %7;" ::"r"(to),                           \
               "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(u16(3)), "l"(POLICY)           \
               : "memory")
  if constexpr (Rank == 3 && ToPair)
    LOAD_BOX("3d", ".multicast::cluster", "{%3, %4, %5}], [%2], %6");
  else if constexpr (Rank == 3)
    LOAD_BOX("3d", "", "{%3, %4, %5}], [%2]");
  else if constexpr (ToPair)
    LOAD_BOX("5d", ".multicast::cluster", "{%3, %4, %4, %4, %5}], [%2], %6");
  else
    LOAD_BOX("5d", "", "{%3, %4, %4, %4, %5}], [%2]");
}
template <int Rank> DEVICE void prefetchBox(const TensorMap &map, int x, int y, int z) {
#define PREFETCH_BOX(rank, coordinates)                                                            \
  asm volatile("cp.async.bulk.prefetch.tensor." rank ".L2.global [%0, " coordinates                \
               "];" ::"l"(&map),                                                                   \
               "r"(x), "r"(y), "r"(z)                                                              \
               : "memory")
  if constexpr (Rank == 3)
    PREFETCH_BOX("3d", "{%1, %2, %3}");
  else
    PREFETCH_BOX("5d", "{%1, %2, %2, %2, %3}");
}
/// Brings bytes into the L2 cache. The address and the size are multiples of 16.
DEVICE void prefetchBytes(const void *address, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}
DEVICE void loadPanel(u32 to, const TensorMap &map, u32 barrier, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
               "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}
/// Successive pixels of an image from the window at (x, y) on, each moved by (dx, dy).
DEVICE void loadPixels(u32 to, const TensorMap &map, u32 barrier, int channel, int x, int y,
                       int image, u16 dx, u16 dy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
               "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy)
               : "memory");
}

DEVICE void loadPixels(u32 to, const TensorMap &map, u32 barrier, int channel, int x, int y, int z,
                       int image, u16 dx, u16 dy, u16 dz) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
               "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(dx),
               "h"(dy), "h"(dz)
               : "memory");
}

/// Describes rows of 128 bytes, swizzled as TMA leaves them, in groups of 8 rows.
DEVICE u64 matrixAt(u32 address) {
  return u64((address & 0x3ffff) >> 4) | u64(1) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}
/// The same for panels of such rows, each of which is one k.
DEVICE u64 turnedMatrixAt(u32 address, int panelBytes = 64 * 128) {
  return matrixAt(address) + (u64((panelBytes >> 4) - 1) << 16);
}
/// Lets the tensor cores and the copy engine see what this thread has stored in shared memory,
/// after the next barrier.
DEVICE void publishToTensorCores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void beginMultiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commitMultiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> DEVICE void awaitMultiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
/// Keeps the compiler from moving uses of the sums across a wait.
template <int A, int B> DEVICE void pin(f32 (&sums)[A][B]) {
  UNROLL for (int i = 0; i < A * B; ++i) { asm volatile("" : "+f"(sums[i / B][i % B])::"memory"); }
}
template <class Word, int A, int B> DEVICE void pin(Word (&sums)[A][B]) {
  UNROLL for (int i = 0; i < A * B; ++i) { asm volatile("" : "+r"(sums[i / B][i % B])::"memory"); }
}

/// A warpgroup waits until another has passed it the turn.
DEVICE void takeTurn(int own) { asm volatile("bar.sync %0, 256;" ::"r"(1 + own) : "memory"); }
DEVICE void passTurn(int to) { asm volatile("bar.arrive %0, 256;" ::"r"(1 + to) : "memory"); }
/// `place` must differ from the numbers of the warpgroups that take turns.
DEVICE void meetInWarpgroup(int place) {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + place) : "memory");
}

template <int Count> DEVICE void shrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count> DEVICE void growRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
