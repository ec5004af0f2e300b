// Reads many spans in one call. See `SpanFiles.read_many`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "mapped.h"

typedef struct {
  int64_t file, offset, length;
} Span;

// A file that stays open. Threads share it. As `spans._KEPT`.
typedef struct {
  int64_t descriptor, size, read;  // -1 until it is opened
  uint8_t *map;
} Kept;

#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

// The root is opened for the second file, since walking down to it costs a part of each open.
typedef struct {
  const char *root, *paths;
  const int64_t *ends;
  int opened, folder;
} Names;

static int open_file(Names *names, int64_t file) {
  char path[PATH_MAX];
  if (++names->opened == 2) names->folder = open(names->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  size_t start = file ? names->ends[file - 1] : 0, size = names->ends[file] - start;
  size_t prefix = names->folder < 0 ? strlen(names->root) : 0;
  if (size >= sizeof path || prefix + size >= sizeof path) return -1;
  memcpy(path, names->root, prefix);
  memcpy(path + prefix, names->paths + start, size);
  path[prefix + size] = 0;
  return openat(names->folder < 0 ? AT_FDCWD : names->folder, path, O_RDONLY | O_CLOEXEC);
}

// Reads suit a cold file better. Once as much as its size has been read, it is likely in memory.
static void count_towards_mapping(Kept *file, int64_t length) {
  int64_t size = LOAD(&file->size);
  int64_t before = __atomic_fetch_add(&file->read, length, __ATOMIC_ACQ_REL);
  if (before < size && before + length >= size) STORE(&file->map, map_file(file->descriptor, size));
}

static int64_t read_each(const Span *spans, const int64_t *places, int64_t count, uint8_t *target,
                         int64_t room, Names *names, int64_t files, Kept *kept, int64_t keeps,
                         int64_t whole, int64_t may_map, const uint64_t *checksums,
                         const Library *library) {
  may_map = may_map && !whole && guarded();
  for (int64_t n = 0; n < count; n++) {
    Span span = spans[n];
    if (span.length <= 0 || span.file < 0) continue;
    if (span.file >= files || places[n] < 0 || span.length > room - places[n]) return n;
    Kept *file = !whole && span.file < keeps ? kept + span.file : NULL;
    uint8_t *to = target + places[n], *map = file && may_map ? LOAD(&file->map) : NULL;
    uint64_t sum;
    if (map && copy_mapped(to, map, file->size, span.offset, span.length, library, &sum)) {
      if (library && sum != checksums[n]) return n;
      continue;
    }

    int64_t descriptor = file ? LOAD(&file->descriptor) : -1, none = -1;
    if (descriptor < 0) {
      if ((descriptor = open_file(names, span.file)) < 0) return n;
      if (file && __atomic_compare_exchange_n(&file->descriptor, &none, descriptor, 0,
                                              __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        STORE(&file->size, lseek(descriptor, 0, SEEK_END));
      else
        file = NULL;
    }
    uint8_t surplus;  // which a whole file must not have
    struct iovec pieces[] = {{to, span.length}, {&surplus, 1}};
    ssize_t done = whole ? readv(descriptor, pieces, 2)
                         : pread(descriptor, to, span.length, span.offset);
    if (!file) close(descriptor);
    if (done != span.length) return n;
    if (library && checksum(NULL, to, span.length, library) != checksums[n]) return n;
    if (file && may_map) count_towards_mapping(file, span.length);
  }
  return count;
}

// Gives how many spans it has read. It stops at any surprise, and leaves that span to its caller.
// `kept` is for the first `keeps` files. With a `library`, each span must have its checksum.
EXPORT read_spans(const Span *spans, const int64_t *places, int64_t count, uint8_t *target,
                  int64_t room, const char *root, const char *paths, const int64_t *ends,
                  int64_t files, Kept *kept, int64_t keeps, int64_t whole, int64_t may_map,
                  const uint64_t *checksums, const Library *library) {
  Names names = {root, paths, ends, .folder = -1};
  count = read_each(spans, places, count, target, room, &names, files, kept, keeps, whole, may_map,
                    checksums, library);
  if (names.folder >= 0) close(names.folder);
  return count;
}

// See `checksums.first_damaged`. Gives -1 if all are whole.
EXPORT first_damaged(const uint8_t *memory, int64_t size, const int64_t *starts,
                     const int64_t *lengths, const uint64_t *checksums, int64_t count,
                     const Library *library) {
  for (int64_t n = 0; n < count; n++) {
    if (lengths[n] <= 0) continue;
    if (starts[n] < 0 || lengths[n] > size - starts[n]) return n;
    if (checksum(NULL, memory + starts[n], lengths[n], library) != checksums[n]) return n;
  }
  return -1;
}

EXPORT close_files(Kept *kept, int64_t keeps) {
  for (Kept *file = kept; file < kept + keeps; file++) {
    if (file->map) munmap(file->map, file->size);
    if (file->descriptor >= 0) close(file->descriptor);
    *file = (Kept){.descriptor = -1};
  }
  return 0;
}
