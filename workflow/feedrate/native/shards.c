// Walks the ordinary parts of a user's shards. At anything else these functions stop, and leave
// it to the parsers of `containers/`, which also say what is wrong.
#define _GNU_SOURCE
#include <string.h>
#include <unistd.h>

#include "kernel.h"

enum { BLOCK = 512, NAME = 100 };

static int64_t octal(const uint8_t *field, int size) {
  int64_t value = 0;
  int at = 0;
  while (at < size && field[at] >= '0' && field[at] <= '7') value = value * 8 + field[at++] - '0';
  return at && (at == size || !field[at] || field[at] == ' ') ? value : -1;
}

// The size that a valid header states, or -1.
static int64_t stated_size(const uint8_t *header) {
  int sum = 8 * ' ';
  for (int at = 0; at < BLOCK; at++) sum += header[at];
  for (int at = 148; at < 156; at++) sum -= header[at];
  return sum == octal(header + 148, 8) ? octal(header + 124, 12) : -1;
}

// Whether pax lines state nothing but times, as Python's `tarfile` does for every member.
static int only_times(const uint8_t *lines, int64_t size) {
  while (size > 0) {
    if (size < 10 || lines[0] < '1' || lines[0] > '9' || lines[1] < '0' || lines[1] > '9') return 0;
    int length = (lines[0] - '0') * 10 + lines[1] - '0';
    if (length > size || lines[length - 1] != '\n' || lines[2] != ' ') return 0;
    if (!memchr("acm", lines[3], 3) || memcmp(lines + 4, "time=", 5)) return 0;
    lines += length, size -= length;
  }
  return 1;
}

// Gives how many files it found from `*position` on, and moves that past them. For each, `places`
// gets the offset and size of its data, and `names` a line of at most NAME printable letters.
EXPORT plain_members(int64_t file, int64_t end, int64_t *position, int64_t *places, uint8_t *names,
                     int64_t most) {
  uint8_t header[BLOCK];
  int64_t count = 0;
  for (int64_t at = *position; count < most && pread(file, header, BLOCK, at) == BLOCK;) {
    int64_t size = stated_size(header), offset = at + BLOCK, length = 0;
    if (size < 0 || size > end - offset) break;
    at = offset + (size + BLOCK - 1) / BLOCK * BLOCK;
    if (header[156] == 'x') {
      if (size > BLOCK || pread(file, header, size, offset) != size) break;
      if (!only_times(header, size)) break;
      continue;
    }
    if (header[156] != '5' || size) {
      if ((header[156] && header[156] != '0') || header[345]) break;
      while (length < NAME && header[length] > ' ' && header[length] <= '~') length++;
      if (length < NAME && header[length]) break;
      memcpy(names, header, length);
      names[length] = '\n', names += length + 1;
      places[2 * count] = offset, places[2 * count + 1] = size, count++;
    }
    *position = at;
  }
  return count;
}

#ifdef AVX2  // which implies the instruction for CRC32C
enum { HEAD = 12, TAIL = 4, LANE = 4096 };

static uint64_t word(const uint8_t *data, int size) {
  uint64_t value = 0;
  memcpy(&value, data, size);
  return value;
}

// Of two polynomials, modulo that of CRC32C.
static uint32_t product(uint32_t one, uint32_t other) {
  uint32_t sum = 0;
  for (; one; one <<= 1, other = other >> 1 ^ (0x82F63B78 & -(other & 1)))
    sum ^= other & -(one >> 31);
  return sum;
}

// Three lanes side by side hide the instruction's latency. `shift` moves a CRC on by one lane.
AVX2 static uint32_t extend(uint64_t crc, const uint8_t *data, int64_t size, uint32_t shift) {
  for (; size >= 3 * LANE; data += 3 * LANE, size -= 3 * LANE) {
    uint64_t second = 0, third = 0;
    for (int at = 0; at < LANE; at += 8) {
      crc = _mm_crc32_u64(crc, word(data + at, 8));
      second = _mm_crc32_u64(second, word(data + LANE + at, 8));
      third = _mm_crc32_u64(third, word(data + 2 * LANE + at, 8));
    }
    crc = product(product(crc, shift) ^ second, shift) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) crc = _mm_crc32_u64(crc, word(data, 8));
  while (size--) crc = _mm_crc32_u8(crc, *data++);
  return crc;
}

static int agrees(uint32_t crc, const uint8_t *masked) {
  return (uint32_t)((~crc >> 15 | ~crc << 17) + 0xA282EAD8) == word(masked, 4);
}

typedef struct {
  int64_t file, position, room, left;
  uint8_t *buffer, *next;
} Reader;

// Whether `next` has at least so many bytes now.
static int has(Reader *reader, int64_t size) {
  if (reader->left >= size) return 1;
  ssize_t count = pread(reader->file, reader->buffer, reader->room, reader->position);
  reader->next = reader->buffer, reader->left = count;
  return count >= size;
}

static void pass(Reader *reader, int64_t size) {
  reader->position += size, reader->next += size, reader->left -= size;
}

AVX2 static int64_t walk(Reader *reader, int64_t largest, int64_t *sizes, int64_t most) {
  uint32_t shift = 1u << 31;
  for (int at = 0; at < LANE; at += 8) shift = _mm_crc32_u64(shift, 0);
  for (int64_t count = 0; count < most; count++) {
    if (!has(reader, HEAD)) return count;
    int64_t length = word(reader->next, 8);
    if (length < 0 || length > largest) return count;
    if (!agrees(extend(~0u, reader->next, 8, shift), reader->next + 8)) return count;
    pass(reader, HEAD);
    uint32_t crc = ~0u;
    for (int64_t left = length, piece; left; left -= piece) {
      if (!has(reader, 1)) return count;
      piece = left < reader->left ? left : reader->left;
      crc = extend(crc, reader->next, piece, shift);
      pass(reader, piece);
    }
    if (!has(reader, TAIL) || !agrees(crc, reader->next)) return count;
    pass(reader, TAIL);
    sizes[count] = HEAD + length + TAIL;
  }
  return most;
}
#endif

// Gives how many TFRecord records from `start` on pass both CRCs, and their sizes with the frames.
EXPORT valid_records(int64_t file, int64_t start, int64_t largest, uint8_t *buffer, int64_t room,
                     int64_t *sizes, int64_t most) {
#ifdef AVX2
  Reader reader = {file, start, room, 0, buffer, buffer};
  if (HAS_AVX2()) return walk(&reader, largest, sizes, most);
#endif
  return 0;
}
