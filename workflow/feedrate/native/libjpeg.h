// Decodes a part of a JPEG with the libjpeg-turbo that Pillow has loaded.
//
// Pillow ships no headers, so the leading members of two structs are laid out here. They are the
// same in every version of the interface. The library tells the rest when it is asked wrongly.
#pragma once
#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Decoder Decoder;

typedef struct {
  void (*on_error)(Decoder *);
  void (*on_message)(Decoder *, int level);
  void *other_handlers[3];
  int code, expected;
  char rest[512];
  jmp_buf escape;
} Errors;

struct Decoder {
  Errors *errors;
  void *managers[3];
  int states[2];
  void *source;
  unsigned width, height;
  int components, stored_colours, wanted_colours;
  unsigned scale_numerator, scale_denominator;
  double gamma;
  int options[12];
  unsigned out_width, out_height;
  int colour_components, out_components;
  char rest[2048];
};

// The functions are in the order of `turbo._FUNCTIONS`.
typedef struct {
  void *(*usual_errors)(Errors *);
  void (*create)(Decoder *, int version, size_t size);
  void (*destroy)(Decoder *);
  void (*from_memory)(Decoder *, const uint8_t *, unsigned long);
  int (*read_header)(Decoder *, int);
  int (*start)(Decoder *);
  void (*keep_columns)(Decoder *, unsigned *left, unsigned *width);
  unsigned (*skip_rows)(Decoder *, unsigned);
  unsigned (*read_rows)(Decoder *, uint8_t **, unsigned);
  int64_t version, size;
} Library;

enum { AS_RGB = 2 };

static void escape(Decoder *decoder) { longjmp(decoder->errors->escape, 1); }

static void escape_if_warned(Decoder *decoder, int level) {
  if (level < 0) escape(decoder);
}

static void catch_errors(const Library *library, Decoder *decoder, Errors *errors) {
  decoder->errors = library->usual_errors(errors);
  errors->on_error = escape;
  errors->on_message = escape_if_warned;
}

static void open_as_rgb(const Library *library, Decoder *decoder, const uint8_t *data,
                        size_t size) {
  library->create(decoder, library->version, library->size);
  library->from_memory(decoder, data, size);
  library->read_header(decoder, 1);
  decoder->wanted_colours = AS_RGB;
}

// Whether the library takes this version and size. If not, `wanted` is its own value of the first
// that is wrong.
static int accepts(const Library *library, int64_t *wanted) {
  Decoder decoder = {0};
  Errors errors;
  catch_errors(library, &decoder, &errors);
  if (setjmp(errors.escape)) {
    *wanted = *(volatile int *)&errors.expected;
    return 0;
  }
  library->create(&decoder, library->version, library->size);
  library->destroy(&decoder);
  return 1;
}

static inline int introduce(Library *library) {
  int64_t unused;
  library->version = library->size = 0;
  accepts(library, &library->version);
  accepts(library, &library->size);
  return library->size <= (int64_t)sizeof(Decoder) && accepts(library, &unused);
}
