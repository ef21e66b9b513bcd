// Compiles only while xla_abi.h agrees with the header that TensorFlow ships.
#include "xla/ffi/api/c_api.h"
#include "xla_abi.h"

using namespace trainshed::xla;

#define SAME(Ours, ours, Theirs, theirs)                                     \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs)); \
  static_assert(sizeof(Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))

static_assert(kMajorVersion == XLA_FFI_API_MAJOR && kMinorVersion == XLA_FFI_API_MINOR);
static_assert(kInt32 == XLA_FFI_DataType_S32 && kFloat32 == XLA_FFI_DataType_F32);
static_assert(kBfloat16 == XLA_FFI_DataType_BF16);
static_assert(kFloat64 == XLA_FFI_DataType_F64);
static_assert(kInvalidArgument == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(kScalarAttribute == XLA_FFI_AttrType_SCALAR);
static_assert(kTextAttribute == XLA_FFI_AttrType_STRING);
static_assert(kMetadataExtension == XLA_FFI_Extension_Metadata);
static_assert(sizeof(Registration) == sizeof(XLA_FFI_Handler_Register_Args));
static_assert(offsetof(Registration, execute) ==
              offsetof(XLA_FFI_Handler_Register_Args, bundle.execute));

SAME(Header, extension, CallFrame, extension_start);
SAME(Extension, type, InternalExtension, type);
SAME(Extension, metadata, Metadata_Extension, metadata);
SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(Metadata, state_type, Metadata, state_type_id);
SAME(Text, size, ByteSpan, len);
SAME(Scalar, value, Scalar, value);
SAME(Buffer, type, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, shape, Buffer, dims);
SAME(Buffers, count, Args, size);
SAME(Buffers, buffers, Args, args);
SAME(Buffers, buffers, Rets, rets);
SAME(Attributes, count, Attrs, size);
SAME(Attributes, kinds, Attrs, types);
SAME(Attributes, names, Attrs, names);
SAME(Attributes, values, Attrs, attrs);
SAME(NewError, message, Error_Create_Args, message);
SAME(NewError, code, Error_Create_Args, errc);
SAME(Registration, name, Handler_Register_Args, name);
SAME(Registration, platform, Handler_Register_Args, platform);
SAME(Api, create_error, Api, XLA_FFI_Error_Create);
SAME(Api, register_handler, Api, XLA_FFI_Handler_Register);
SAME(CallFrame, api, CallFrame, api);
SAME(CallFrame, inputs, CallFrame, args);
SAME(CallFrame, outputs, CallFrame, rets);
SAME(CallFrame, attributes, CallFrame, attrs);
