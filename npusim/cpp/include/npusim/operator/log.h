// Errors go to Python, which shows them if the function fails. Lower levels are off, as they are by default in CANN.
#pragma once

namespace npusim {

void log_text(const char* file, int line, const char* format, ...);

template <class T> auto printable(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) return value.c_str();
    else if constexpr (std::is_same_v<T, ge::AscendString>) return value.GetString();
    else return value;
}

template <class... T> void log_error(const char* file, int line, const T&... parts) {
    log_text(file, line, printable(parts)...);
}

}  // namespace npusim

#define NPUSIM_LOG(...) ::npusim::log_error(__FILE__, __LINE__, __VA_ARGS__)
#define OP_LOGE(context, ...) NPUSIM_LOG(__VA_ARGS__)
#define OP_LOGE_WITHOUT_REPORT OP_LOGE
#define OP_LOGD(...) ((void)0)
#define OP_LOGI OP_LOGD
#define OP_LOGW OP_LOGD
#define OP_EVENT OP_LOGD
#define D_OP_LOGE OP_LOGE
#define D_OP_LOGD OP_LOGD
#define D_OP_LOGI OP_LOGD
#define D_OP_LOGW OP_LOGD
// These repeat a message that has been logged, for another reader.
#define REPORT_INNER_ERR_MSG OP_LOGD
#define REPORT_INNER_ERROR OP_LOGD
#define REPORT_CALL_ERROR OP_LOGD

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define OP_CHECK_IF(condition, log, action) do { if (condition) { log; action; } } while (0)
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer) \
    OP_CHECK_IF((pointer) == nullptr, NPUSIM_LOG("%s is null", #pointer), return ge::GRAPH_FAILED)

#define NPUSIM_EXPECTED(what, name, found, wanted) NPUSIM_LOG("the " what " of %s is %s, but must be %s", name, found, wanted)
#define NPUSIM_BECAUSE(what, name, found, reason) NPUSIM_LOG("the " what " of %s cannot be %s: %s", name, found, reason)

#define OP_LOGE_FOR_INVALID_DTYPE(context, ...) NPUSIM_EXPECTED("type", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_FORMAT(context, ...) NPUSIM_EXPECTED("format", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_LISTSIZE(context, ...) NPUSIM_EXPECTED("length", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPE(context, ...) NPUSIM_EXPECTED("shape", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPEDIM(context, ...) NPUSIM_EXPECTED("rank", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZE(context, ...) NPUSIM_EXPECTED("size", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_STRIDE(context, ...) NPUSIM_EXPECTED("stride", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_VALUE(context, ...) NPUSIM_EXPECTED("value", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_TENSORNUM(context, name, count, wanted) \
    NPUSIM_EXPECTED("length", name, std::to_string(count), wanted)
#define OP_LOGE_WITH_INVALID_ATTR OP_LOGE_FOR_INVALID_VALUE
#define OP_LOGE_WITH_INVALID_ATTR_SIZE OP_LOGE_FOR_INVALID_LISTSIZE
#define OP_LOGE_WITH_INVALID_INPUT_DTYPE OP_LOGE_FOR_INVALID_DTYPE
#define OP_LOGE_WITH_INVALID_INPUT(context, name) NPUSIM_LOG("the input %s is missing", name)

#define OP_LOGE_FOR_INVALID_DTYPE_WITH_REASON(context, ...) NPUSIM_BECAUSE("type", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_DTYPES_WITH_REASON(context, ...) NPUSIM_BECAUSE("types", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_FORMAT_WITH_REASON(context, ...) NPUSIM_BECAUSE("format", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_FORMATS_WITH_REASON(context, ...) NPUSIM_BECAUSE("formats", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPE_WITH_REASON(context, ...) NPUSIM_BECAUSE("shape", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPES_WITH_REASON(context, ...) NPUSIM_BECAUSE("shapes", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPEDIM_WITH_REASON(context, ...) NPUSIM_BECAUSE("rank", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPEDIMS_WITH_REASON(context, ...) NPUSIM_BECAUSE("ranks", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZE_WITH_REASON(context, ...) NPUSIM_BECAUSE("size", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZES_WITH_REASON(context, ...) NPUSIM_BECAUSE("sizes", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_TENSORNUMS_WITH_REASON(context, ...) NPUSIM_BECAUSE("lengths", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_VALUE_WITH_REASON(context, ...) NPUSIM_BECAUSE("value", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_VALUES_WITH_REASON(context, ...) NPUSIM_BECAUSE("values", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_CONFIG_WITH_REASON(context, found, name, configuration, reason) \
    NPUSIM_BECAUSE("value", name, found, reason)

enum { DLOG_DEBUG, DLOG_INFO, DLOG_WARN, DLOG_ERROR };
constexpr int OP = 63;  // the operators' module of the log
inline int CheckLogLevel(int, int level) { return level >= DLOG_ERROR; }

enum { DLOG_TYPE_DEBUG, DLOG_TYPE_SECURITY, DLOG_TYPE_RUN };
inline int AlogCheckDebugLevel(int module, int level) { return CheckLogLevel(module, level); }
#define AlogRecord(module, type, level, ...) (CheckLogLevel(module, level) ? NPUSIM_LOG(__VA_ARGS__) : (void)0)
