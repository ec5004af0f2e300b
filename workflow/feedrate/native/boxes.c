// Copies boxes of N dimensions from tiles into windows. See loader/tile_reader.py.
#include "kernel.h"

enum { MOST_AXES = 32 };

#define WIDEN(type)                                 \
  for (int64_t n = 0; n < count; n++) {             \
    type value;                                     \
    memcpy(&value, from + n * sizeof value, sizeof value); \
    to[n] = value;                                  \
  }

// `kind` is the bytes in each integer, and negative if they are signed.
INLINE void widen_plainly(int64_t *restrict to, const uint8_t *from, int64_t count, int64_t kind) {
  if (kind == 1) WIDEN(uint8_t)
  if (kind == 2) WIDEN(uint16_t)
  if (kind == 4) WIDEN(uint32_t)
  if (kind == -1) WIDEN(int8_t)
  if (kind == -2) WIDEN(int16_t)
  if (kind == -4) WIDEN(int32_t)
}

#ifdef AVX2
AVX2 static void widen_avx2(int64_t *restrict to, const uint8_t *from, int64_t count, int64_t kind) {
  widen_plainly(to, from, count, kind);
}
#endif

static void widen(int64_t *to, const uint8_t *from, int64_t count, int64_t kind) {
#ifdef AVX2
  if (HAS_AVX2()) return widen_avx2(to, from, count, kind);
#endif
  widen_plainly(to, from, count, kind);
}

// A box starts at its byte in `source`, and at its value in `target`. Its extents and both strides
// count values. With a `kind`, they become int64. Gives -1 if a box lies outside either buffer.
EXPORT copy_boxes(const uint8_t *source, int64_t size, const int64_t *starts,
                  const int64_t *strides, const int64_t *extents, const int64_t *places,
                  int64_t count, int64_t axes, int64_t item, int64_t kind,
                  const int64_t *target_strides, uint8_t *target, int64_t room) {
  int64_t wide = kind ? 8 : item;
  if (axes > MOST_AXES) return -1;
  for (int64_t n = 0; n < count; n++, strides += axes, extents += axes) {
    int64_t from = 0, to = places[n], last_from = 0, last_to = to, run = 1, outer = axes;
    for (int axis = 0; axis < axes; axis++) {
      last_from += (extents[axis] - 1) * strides[axis];
      last_to += (extents[axis] - 1) * target_strides[axis];
    }
    if (starts[n] < 0 || to < 0 || starts[n] + (last_from + 1) * item > size ||
        (last_to + 1) * wide > room)
      return -1;
    // The last axes make one run, as far as it is in one piece on both sides.
    while (outer && strides[outer - 1] == run && target_strides[outer - 1] == run)
      run *= extents[--outer];
    int64_t at[MOST_AXES], axis;
    memset(at, 0, outer * sizeof *at);
    do {
      const uint8_t *values = source + starts[n] + from * item;
      if (kind)
        widen((int64_t *)target + to, values, run, kind);
      else
        memcpy(target + to * item, values, run * item);
      for (axis = outer - 1; axis >= 0; axis--) {
        from += strides[axis], to += target_strides[axis];
        if (++at[axis] < extents[axis]) break;
        from -= at[axis] * strides[axis], to -= at[axis] * target_strides[axis], at[axis] = 0;
      }
    } while (axis >= 0);
  }
  return 0;
}
