// The plain types of CANN's graph engine, `ge`. Its enumerations are generated from operators/element_types.py.
#pragma once

namespace ge {

using char_t = char;
using float32_t = float;
using float64_t = double;
using graphStatus = uint32_t;
using Status = uint32_t;

constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF, SUCCESS = 0, FAILED = 0xFFFFFFFF;
constexpr graphStatus GRAPH_PARAM_INVALID = 50331649, GRAPH_PARAM_OUT_OF_RANGE = 50331653, GRAPH_NULL_PTR = 50331654;
constexpr int64_t UNKNOWN_DIM = -1, UNKNOWN_DIM_NUM = -2;
constexpr int32_t kDataTypeSizeBitOffset = 1000;

class AscendString {
public:
    AscendString(const char* text = "") : text_(text ? text : "") {}
    const char* GetString() const { return text_.c_str(); }
    size_t GetLength() const { return text_.size(); }
    bool operator==(const AscendString& other) const { return text_ == other.text_; }
    bool operator!=(const AscendString& other) const { return text_ != other.text_; }
    bool operator<(const AscendString& other) const { return text_ < other.text_; }

private:
    std::string text_;
};

inline const char* GetFormatName(Format format) { return npusim::name_of(format); }
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xFF; }
inline int32_t GetSubFormat(int32_t format) { return format >> 8 & 0xFFFF; }
inline bool HasSubFormat(int32_t format) { return GetSubFormat(format) > 0; }

// A size below a byte is given in bits, after an offset.
inline int GetSizeByDataType(DataType type) {
    int bits = npusim::bits_of(type);
    return !bits ? -1 : bits % 8 ? kDataTypeSizeBitOffset + bits : bits / 8;
}

inline int64_t GetSizeInBytes(int64_t count, DataType type) {
    return count < 0 || !npusim::bits_of(type) ? -1 : (count * npusim::bits_of(type) + 7) / 8;
}

struct TypeUtils {
    static std::string DataTypeToSerialString(DataType type) { return npusim::name_of(type); }
    static std::string FormatToSerialString(Format format) { return npusim::name_of(format); }
    static AscendString DataTypeToAscendString(DataType type) { return npusim::name_of(type); }
    static AscendString FormatToAscendString(Format format) { return npusim::name_of(format); }
    static bool GetDataTypeLength(DataType type, uint32_t& length) {
        if (npusim::bits_of(type)) length = GetSizeByDataType(type);
        return npusim::bits_of(type);
    }
};

class Shape {
public:
    Shape() = default;
    explicit Shape(const std::vector<int64_t>& dims) : dims_(dims) {}
    size_t GetDimNum() const { return dims_.size(); }
    int64_t GetDim(size_t axis) const { return axis < dims_.size() ? dims_[axis] : 0; }
    std::vector<int64_t> GetDims() const { return dims_; }

private:
    std::vector<int64_t> dims_;
};

// Only the functions that a graph compiler calls take these. They compile, and npusim never calls them.
struct TensorDesc {
    Shape GetShape() const;
    Shape GetOriginShape() const;
    DataType GetDataType() const;
    Format GetFormat() const;
    Format GetOriginFormat() const;
};

struct Operator {
    TensorDesc GetInputDesc(uint32_t) const;
    TensorDesc GetOutputDesc(uint32_t) const;
    TensorDesc GetInputDesc(const std::string&) const;
    TensorDesc GetOutputDesc(const std::string&) const;
    TensorDesc GetInputDescByName(const char*) const;
    TensorDesc GetOutputDescByName(const char*) const;
    size_t GetInputsSize() const;
    graphStatus GetName(AscendString&) const;
    graphStatus GetOpType(AscendString&) const;
    template <class T> graphStatus GetAttr(const std::string&, T&) const { return GRAPH_FAILED; }
};

}  // namespace ge

using UINT32 = uint32_t;
using std::map, std::string, std::vector;  // CANN's headers leak these, and operators rely on that

#define FMK_FUNC_HOST_VISIBILITY
#define FMK_FUNC_DEV_VISIBILITY
