// Copies from a mapped file, which takes a quarter to two thirds of the time of a read.
//
// If the file has been cut short, or its device fails, touching it raises SIGBUS. That is caught
// here, and the caller then reads in the usual way and gets an error.
#pragma once
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#include "checksum.h"

static struct sigaction earlier;
static __thread sigjmp_buf *volatile copying;

static void on_bus_error(int number, siginfo_t *about, void *context) {
  if (copying) siglongjmp(*copying, 1);
  sigaction(number, &earlier, NULL);  // not ours: the fault repeats, and meets the earlier handler
  if (about->si_code <= 0) raise(number);
}

// False once the program has put a handler of its own in the place of ours.
static int guarded(void) {
  static int installed;
  struct sigaction now = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
  if (!__atomic_exchange_n(&installed, 1, __ATOMIC_ACQ_REL)) sigaction(SIGBUS, &now, &earlier);
  return !sigaction(SIGBUS, NULL, &now) && now.sa_sigaction == on_bus_error;
}

// NULL unless it is on a local file system. Over a network, a fault can cost more than a read.
static uint8_t *map_file(int descriptor, int64_t size) {
#ifdef __linux__
  struct statfs system;
  if (fstatfs(descriptor, &system)) return NULL;
  switch ((unsigned)system.f_type) {
    case 0xEF53:        // ext4
    case 0x58465342:    // XFS
    case 0x9123683E:    // Btrfs
    case 0x01021994:    // tmpfs
    case 0x794C7630: {  // overlayfs
      void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
      return map == MAP_FAILED ? NULL : map;
    }
  }
#endif
  return NULL;
}

#ifdef AVX2
// The processor reads ahead only within a page, so four places at once keep memory busier.
AVX2 static void copy_avx2(uint8_t *to, const uint8_t *from, size_t size) {
  size_t quarter = size / 4 & ~(size_t)63;
  for (size_t start = 0; start < quarter; start += 64)
    for (size_t at = start; at < 4 * quarter; at += quarter) {
      __builtin_prefetch(from + at + 512);
      __builtin_prefetch(to + at + 512);
      for (int half = 0; half < 64; half += 32)
        _mm256_storeu_si256((void *)(to + at + half),
                            _mm256_loadu_si256((const void *)(from + at + half)));
    }
  memcpy(to + 4 * quarter, from + 4 * quarter, size - 4 * quarter);
}
#endif

// With a `library`, it also sets `*sum` to the checksum.
static int copy_mapped(uint8_t *to, const uint8_t *map, int64_t size, int64_t offset,
                       int64_t length, const Library *library, uint64_t *sum) {
  // Past a new end, the rest of that page reads as zeros, and only the next page faults. So that
  // one is touched too, and a span with no page after it is left to the caller.
  int64_t page = sysconf(_SC_PAGESIZE);
  if (offset < 0 || length > size - offset) return 0;
  volatile int64_t next = (offset + length + page - 1) & -page;
  sigjmp_buf escape;
  if (next >= size) return 0;
  if (sigsetjmp(escape, 0)) {
    copying = NULL;
    return 0;
  }
  copying = &escape;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  if (library)
    *sum = checksum(to, map + offset, length, library);
#ifdef AVX2
  else if (length >= 1 << 14 && HAS_AVX2())
    copy_avx2(to, map + offset, length);
#endif
  else
    memcpy(to, map + offset, length);
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  (void)*(const volatile uint8_t *)(map + next);
  copying = NULL;
  return 1;
}
