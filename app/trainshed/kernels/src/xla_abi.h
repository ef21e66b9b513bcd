// The part of XLA's foreign function interface that the kernels use, at its version 0.4.
//
// Declared here so that a build needs no TensorFlow. tests/kernels/abi.cc holds these layouts to
// TensorFlow's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainshed::xla {

constexpr int kMajorVersion = 0, kMinorVersion = 4;
constexpr int kInt32 = 4, kFloat32 = 11, kFloat64 = 12, kBfloat16 = 16;
constexpr int kInvalidArgument = 3, kScalarAttribute = 3, kTextAttribute = 4,
              kMetadataExtension = 1;

struct Error;
struct CallFrame;
struct Metadata;
using Handler = Error* (*)(CallFrame*);

struct Extension {
  size_t bytes;
  int type;
  Extension* next;
  Metadata* metadata;  // only in a metadata extension
};

// Most structures open with their size, and with a list of extensions.
struct Header {
  size_t bytes;
  Extension* extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  size_t bytes;
  Version version;
  uint32_t traits;
  int64_t state_type;
};

struct Text {
  const char* data;
  size_t size;
};

struct Scalar {
  int type;
  const void* value;
};

struct Buffer {
  Header header;
  int type;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Buffers {
  Header header;
  int64_t count;
  const int* kinds;
  Buffer** buffers;
};

struct Attributes {
  Header header;
  int64_t count;
  const int* kinds;
  Text** names;
  void** values;
};

struct NewError {
  Header header;
  const char* message;
  int code;
};

struct Registration {
  Header header;
  Text name, platform;
  Handler instantiate, prepare, initialize, execute, record;
  uint32_t traits;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*create_error)(NewError*);
  const void *describe_error, *destroy_error;
  Error* (*register_handler)(Registration*);
};

struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers inputs, outputs;
  Attributes attributes;
};

}  // namespace trainshed::xla
