// Reads many spans in one call. See `SpanFiles.read_many`.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "kernel.h"

typedef struct {
  int64_t file, offset, length;
} Span;

static int open_file(const char *root, const char *paths, const int64_t *ends, int64_t file) {
  char path[PATH_MAX];
  size_t start = file ? ends[file - 1] : 0, size = ends[file] - start, prefix = strlen(root);
  if (size >= sizeof path || prefix + size >= sizeof path) return -1;
  memcpy(path, root, prefix);
  memcpy(path + prefix, paths + start, size);
  path[prefix + size] = 0;
  return open(path, O_RDONLY | O_CLOEXEC);
}

// Gives how many spans it has read. It stops at any surprise, and leaves that span to its caller.
// `kept` has a descriptor, or -1, for each of the first `keeps` files. Threads share it.
EXPORT read_spans(const Span *spans, const int64_t *places, int64_t count, uint8_t *target,
                  int64_t room, const char *root, const char *paths, const int64_t *ends,
                  int64_t files, int *kept, int64_t keeps, int64_t whole) {
  for (int64_t n = 0; n < count; n++) {
    Span span = spans[n];
    if (span.length <= 0 || span.file < 0) continue;
    if (span.file >= files || places[n] < 0 || span.length > room - places[n]) return n;
    int keep = !whole && span.file < keeps, none = -1;
    int descriptor = keep ? __atomic_load_n(kept + span.file, __ATOMIC_ACQUIRE) : -1;
    if (descriptor < 0) {
      if ((descriptor = open_file(root, paths, ends, span.file)) < 0) return n;
      keep = keep && __atomic_compare_exchange_n(kept + span.file, &none, descriptor, 0,
                                                 __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    }
    uint8_t surplus;  // which a whole file must not have
    struct iovec pieces[] = {{target + places[n], span.length}, {&surplus, 1}};
    ssize_t done = whole ? readv(descriptor, pieces, 2)
                         : pread(descriptor, target + places[n], span.length, span.offset);
    if (!keep) close(descriptor);
    if (done != span.length) return n;
  }
  return count;
}
