// The types that `types=` can ask for, and numbers of those types.
#pragma once

#include <cstdint>

#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

using ValueType = v1::Format::Csv::Column::Type;

// kText for a type that this version does not know.
DType DTypeOf(ValueType type);

inline bool IsInteger(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUint64; }
inline bool IsFloat(DType dtype) { return dtype >= DType::kFloat16 && dtype <= DType::kFloat64; }

// These write one item of `dtype`, which is an integer or a float type. Floats are rounded. They
// return false if the value is out of the type's range, or has a fraction that it cannot hold.
bool StoreNumber(int64_t value, DType dtype, char* item);
bool StoreNumber(uint64_t value, DType dtype, char* item);
bool StoreNumber(double value, DType dtype, char* item);

// A plain number if `dtype` is bool, int64 or float64, and else a tensor without axes.
Element ScalarOf(DType dtype, const char* item);
Element UnsignedScalar(uint64_t value);

}  // namespace headrace
