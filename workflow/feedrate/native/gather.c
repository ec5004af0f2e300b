// Copies many pieces from one buffer to another. See `ranges.copy`.
#include <string.h>

#include "kernel.h"

// Gives -1 if a piece lies outside either buffer. With no `places`, they are laid back to back.
EXPORT gather(const uint8_t *source, int64_t size, const int64_t *starts, const int64_t *lengths,
              const int64_t *places, int64_t count, uint8_t *target, int64_t room) {
  int64_t end = 0;
  for (int64_t n = 0; n < count; n++) {
    int64_t start = starts[n], length = lengths[n], place = places ? places[n] : end;
    if (length <= 0) continue;
    if (start < 0 || place < 0 || length > size - start || length > room - place) return -1;
    memmove(target + place, source + start, length);
    end = place + length;
  }
  return end;
}
